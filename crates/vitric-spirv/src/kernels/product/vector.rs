//! The product of a few rows and a matrix. Each weight is used so seldom that it goes straight to a register.

use itertools::Itertools;
use vitric_ir::{Combine, Dim, Result};

use super::problem::Problem;
use crate::builder::{Var, when};
use crate::context::{Launch, typical};
use crate::kernels::{BUSY, THREADS};
use crate::storage::WIDEST;
use crate::team::Team;
use crate::{Shader, Source, math};

/// The most rows that this kernel takes: what a team combines at once.
pub const MOST_ROWS: usize = 4;

/// The most loads of weights that an invocation has in flight.
const IN_FLIGHT: usize = 4;

/// A team sums each column.
pub fn shader(source: Source, problem: &Problem, rows: usize) -> Result<Shader> {
    let lanes = WIDEST / problem.dtypes[1].size();
    let (items, pieces) = (&problem.batches * &problem.columns, problem.depth.div_ceil(lanes));
    let to_fill = (source.hardware.processors * BUSY).div_ceil(typical(&items)).max(8);
    let size = to_fill.min(typical(&pieces)).next_power_of_two().min(source.threads(THREADS));
    let (threads, together) = (source.threads(THREADS), typical(&pieces).div_ceil(size).min(IN_FLIGHT));
    source.shader(Launch::covering(&items, threads / size, threads), |cx| {
        let team = Team::new(cx, size, 1);
        let (item, is_own) = team.item(&items);
        let (batch, column) = (&item / &problem.columns, &item % &problem.columns);
        let (batch, column) = (cx.settle(&batch, &problem.batches), cx.settle(&column, &problem.columns));
        let [left, right] = problem.operands(cx, &batch);
        let outputs = cx.at((0..rows).map(|row| problem.point(&batch, &row.into(), &column)).collect());
        outputs.prefetch();
        let sums = (0..rows).map(|_| Var::new(math::register(problem.dtypes[0]).zero())).collect_vec();
        cx.for_range(&Dim::ZERO, &pieces.div_ceil(size * together), 1, |turn| {
            let numbers = (0..together).map(|at| (&turn * together + at) * size + &team.member).collect_vec();
            let weights = numbers.iter().map(|number| right.fetch(cx, &column, number, lanes)).collect_vec();
            for (row, sum) in sums.iter().enumerate() {
                let inputs = numbers.iter().flat_map(|number| left.fetch(cx, &row.into(), number, lanes).values());
                let pairs = inputs.zip(weights.iter().flat_map(|piece| piece.values()));
                sum.set(pairs.fold(sum.get(), |sum, (input, weight)| input.mul_add(weight, sum)));
            }
        });
        let sums = team.combine(Combine::Sum, sums.iter().map(|sum| sum.get()).collect());
        when(is_own & team.leads(), || outputs.with(sums).store());
    })
}
