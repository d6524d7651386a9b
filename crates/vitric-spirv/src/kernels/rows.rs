//! Softmax and norms: a team for each row, which it goes over once for each reduction and once to store.

use vitric_ir::view::unflatten;
use vitric_ir::{Dim, Result};
use vitric_plan::Reduction;

use super::{BUSY, THREADS, fold};
use crate::builder::{Operand, Ty, Val, Var, when};
use crate::context::{Launch, typical, typical_length};
use crate::evaluate::{Lanes, lanes_for, nested, run_of};
use crate::team::Team;
use crate::{Shader, Source};

/// Up to this many steps for each member, a row is unrolled. It is then loaded once, and stays in registers.
const UNROLLED: usize = 4;

pub fn rows(source: Source, reductions: &[Reduction]) -> Result<Shader> {
    let (outer, rows, length) = source.rows();
    let lanes = lanes_for(&length);
    let steps = &length / lanes;
    let is_large = typical(&(&rows * &steps)) > source.hardware.processors * BUSY;
    let size = typical_length(&steps)
        .min(typical(&steps).max(THREADS))
        .div_ceil(if is_large { UNROLLED } else { 1 })
        .next_power_of_two()
        .min(source.threads(512));
    let threads = source.threads(THREADS.max(size));
    let unrolled = steps.size().map(|steps| steps.div_ceil(size)).filter(|&turns| turns <= UNROLLED);
    source.shader(Launch::covering(&rows, threads / size, threads), |cx| {
        let team = Team::new(cx, size, 1);
        let (row, is_own) = team.item(&rows);
        let row = unflatten(row, outer);
        let over_row = |results: &[Val], visit: &dyn Fn(Lanes, Val)| {
            let at = |step: Dim| {
                cx.at(nested(&row, run_of(&step, lanes, std::slice::from_ref(&length)))).with_shared(results)
            };
            let Some(turns) = unrolled else {
                return cx.for_range(&team.member, &steps, size, |step| visit(at(step), true.of(Ty::Bool)));
            };
            for turn in 0..turns {
                let (step, inside) = cx.clamp(&(&team.member + turn * size), &steps);
                visit(at(step), inside);
            }
        };
        if unrolled.is_some() {
            over_row(&[], &|lanes, _| lanes.prefetch());
        }
        let mut results = Vec::new();
        for reduction in reductions {
            let sum = Var::new(cx.identity(reduction));
            over_row(&results, &|mut lanes, inside| {
                let before = sum.get();
                sum.set(inside.select(fold(reduction, before, lanes.value(reduction.value)), before));
            });
            results.extend(team.combine(reduction.combine, vec![sum.get()]));
        }
        over_row(&results, &|lanes, inside| when(is_own & inside, || lanes.store()));
    })
}
