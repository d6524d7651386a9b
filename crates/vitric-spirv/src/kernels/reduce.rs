//! Reductions: a team for each point.

use vitric_ir::view::unflatten;
use vitric_ir::{Dim, Nan, Result};
use vitric_plan::{Expr, ExprId, Reduction};

use super::{BUSY, THREADS, fold};
use crate::builder::{Val, Var, int, when};
use crate::context::{Context, Launch, typical};
use crate::evaluate::{lanes_for, nested, run_of};
use crate::team::Team;
use crate::{Shader, Source, math};

/// This many neighbouring invocations should read neighbouring elements.
const COALESCED: usize = 32;

/// Whether the elements that one point combines are neighbours in memory.
fn reads_along(source: Source, value: ExprId, over: &[Dim]) -> bool {
    let Some(last) = over.iter().rposition(|size| *size != 1) else { return false };
    source.body.reachable([value]).into_iter().any(|id| match &source.body.exprs[id].expr {
        Expr::Load { index, .. } => index.stride(source.body.space.len() + last).is_some_and(|stride| stride == 1),
        _ => false,
    })
}

/// A shader in which a team finds the result at each point, in `steps` that its members share.
fn each_point(
    source: Source,
    steps: &Dim,
    along: bool,
    find: impl FnOnce(&Context, &Team, &[Dim]) -> Val,
) -> Result<Shader> {
    let points = source.points();
    let spacing = if along { 1 } else { typical(&points).next_power_of_two().min(COALESCED) };
    let to_fill = (source.hardware.processors * BUSY).div_ceil(typical(&points)).max(if along { COALESCED } else { 1 });
    let size = to_fill.min(typical(steps).div_ceil(2)).next_power_of_two().min(source.threads(512) / spacing);
    let threads = source.threads(THREADS.max(size * spacing));
    source.shader(Launch::covering(&points, threads / size, threads), |cx| {
        let team = Team::new(cx, size, spacing);
        let (item, is_own) = team.item(&points);
        let point = unflatten(item, &cx.body.space);
        let result = find(cx, &team, &point);
        when(is_own & team.leads(), || cx.at(vec![point]).with(vec![result]).store());
    })
}

pub fn reduce(source: Source, over: &[Dim], reduction: &Reduction) -> Result<Shader> {
    let (length, along) = (over.iter().product::<Dim>(), reads_along(source, reduction.value, over));
    let lanes = if along { lanes_for(&length) } else { 1 };
    let steps = length / lanes;
    each_point(source, &steps, along, |cx, team, point| {
        let sum = Var::new(cx.identity(reduction));
        cx.for_range(&team.member, &steps, team.size, |step| {
            let values = cx.at(nested(point, run_of(&step, lanes, over))).value(reduction.value);
            sum.set(fold(reduction, sum.get(), values));
        });
        team.combine(reduction.combine, vec![sum.get()])[0]
    })
}

/// The position of the first greatest or least element.
pub fn position(source: Source, length: &Dim, value: ExprId, greatest: bool, nan: Nan) -> Result<Shader> {
    const NOWHERE: i32 = i32::MAX;
    let beats = |a: Val, b: Val| {
        let by_nan = if nan == Nan::Propagate { a.is_nan() & !b.is_nan() } else { b.is_nan() & !a.is_nan() };
        by_nan | if greatest { a.gt(b) } else { a.lt(b) }
    };
    // Each candidate is an element and its position.
    let better = |a: Vec<Val>, b: Vec<Val>| {
        let by_value = beats(b[0], a[0]) | (!beats(a[0], b[0]) & b[1].lt(a[1]));
        let second = a[1].equals(NOWHERE) | (!b[1].equals(NOWHERE) & by_value);
        vec![second.select(b[0], a[0]), second.select(b[1], a[1])]
    };
    each_point(source, length, reads_along(source, value, std::slice::from_ref(length)), |cx, team, point| {
        let best = [math::register(cx.body.exprs[value].dtype).zero(), int(NOWHERE)].map(Var::new);
        cx.for_range(&team.member, length, team.size, |step| {
            let here = vec![cx.at(nested(point, vec![vec![step.clone()]])).value(value)[0], cx.index(&step)];
            best.iter().zip(better(best.map(Var::get).into(), here)).for_each(|(best, found)| best.set(found));
        });
        let found = team.join(best.map(Var::get).into(), better)[1];
        found.equals(NOWHERE).select(int(0), found)
    })
}
