//! Reductions, also of segments, argmax and argmin: a strided loop in each member of a team, and then an all-reduce.
//!
//! ```text
//! for each point, or run of neighbouring points, and each split, a team:
//!     each member:  for its steps, which interleave with the others':  total += value
//!     the team joins its totals, and its leader stores the result
//! with several splits, a second dispatch reduces their totals in the same way
//! ```
//!
//! Sums of floats are compensated, so that the mean of equal numbers is that number wherever any sum could give it.

use itertools::Itertools;
use vitric_ir::view::unflatten;
use vitric_ir::{Combine, Dim, Nan, Result};
use vitric_plan::{Expr, ExprId, Reduction};

use super::{BUSY, THREADS, Total};
use crate::builder::{Ty, Val, Var, int, when};
use crate::context::{Context, Launch, typical, typical_length};
use crate::evaluate::{lanes_for, nested, run_of};
use crate::shader::Course;
use crate::storage::Place;
use crate::team::Team;
use crate::{Code, Parameter, Shader, Source, math};

/// This many neighbouring invocations should read neighbouring elements.
const COALESCED: usize = 32;

/// The most steps of one invocation whose loads are in flight together.
const IN_FLIGHT: usize = 8;

/// The steps of one invocation that take about as long as another dispatch.
const WORTH_A_PASS: usize = 16;

/// Whether `value` loads neighbouring elements as a variable counts up.
fn is_contiguous(source: Source, value: ExprId, variable: usize) -> bool {
    source.body.reachable([value]).into_iter().any(|id| match &source.body.exprs[id].expr {
        Expr::Load { index, .. } => index.stride(variable).is_some_and(|stride| stride == 1),
        _ => false,
    })
}

/// Whether the elements that one point combines are neighbours in memory.
fn reads_along(source: Source, value: ExprId, over: &[Dim]) -> bool {
    let last = over.iter().rposition(|size| *size != 1);
    last.is_some_and(|last| is_contiguous(source, value, source.body.space.len() + last))
}

/// Whether neighbouring points combine elements that are neighbours in memory.
fn reads_across(source: Source, value: ExprId) -> bool {
    source.body.space.len().checked_sub(1).is_some_and(|last| is_contiguous(source, value, last))
}

/// How a workgroup is divided into teams.
#[derive(Clone, Copy)]
struct TeamShape {
    /// The members of each.
    size: usize,
    /// How far apart their thread numbers are.
    spacing: usize,
}

/// The teams for so many `items` of so many `steps`.
fn teams(source: Source, items: &Dim, steps: &Dim, along: bool) -> TeamShape {
    let spacing = if along { 1 } else { typical(items).next_power_of_two().min(COALESCED) };
    let to_fill = (source.hardware.processors * BUSY).div_ceil(typical(items)).max(if along { COALESCED } else { 1 });
    let wanted = to_fill.min(typical_length(steps).div_ceil(2)).next_power_of_two();
    TeamShape { size: wanted.min(source.threads(512) / spacing), spacing }
}

/// A shader in which a team `find`s a result for each item, and its leader `keep`s that.
fn each_item<Found>(
    source: Source,
    items: &Dim,
    TeamShape { size, spacing }: TeamShape,
    find: impl FnOnce(&Context, &Team, &Dim) -> Found,
    keep: impl FnOnce(&Context, Dim, Found),
) -> Result<Shader> {
    let threads = source.threads(THREADS.max(size * spacing));
    source.shader(Launch::covering(items, threads / size, threads), |cx| {
        let team = Team::new(cx, size, spacing);
        let (item, is_own) = team.item(items);
        let result = find(cx, &team, &item);
        when(is_own & team.leads(), || keep(cx, item, result));
    })
}

/// Stores the results of the run of points of this `number`.
fn store(cx: &Context, number: &Dim, results: Vec<Val>) {
    cx.at(run_of(number, results.len(), &cx.body.space)).with(results).store();
}

/// The steps that one team takes: those of one `split` of so many `splits`.
struct Share<'a> {
    steps: &'a Dim,
    split: Dim,
    splits: usize,
}

/// The totals of so many points `abreast`. A step gives as many `values` for each, point by point.
fn combined(
    cx: &Context,
    team: &Team,
    reduction: &Reduction,
    Share { steps, split, splits }: Share,
    abreast: usize,
    values: impl Fn(Dim) -> Vec<Val>,
) -> Vec<Total> {
    let totals = (0..abreast).map(|_| cx.total(reduction, true)).collect_vec();
    let stride = splits * team.size;
    let together =
        if cx.hardware.software { 2 } else { cx.frugality.of(IN_FLIGHT) }.min(typical(steps).div_ceil(stride));
    cx.for_range(&(split * team.size + &team.member), steps, together * stride, |first| {
        let next = (0..together).map(|turn| cx.clamp(&(&first + turn * stride), steps));
        for (values, inside) in next.map(|(step, inside)| (values(step), inside)).collect_vec() {
            let each = values.chunks(values.len() / abreast);
            totals.iter().zip(each).for_each(|(total, values)| total.absorb(values.to_vec(), inside));
        }
    });
    totals.iter().for_each(|total| total.share(team));
    totals
}

/// Where one team for each point would leave the device idle for long, several take a split each, and a second pass
/// combines those.
pub fn reduce(source: Source, over: &[Dim], reduction: &Reduction) -> Result<Code> {
    let length: Dim = over.iter().product();
    let points = source.points();
    let along = reads_along(source, reduction.value, over);
    let lanes = if along { lanes_for(&length) } else { 1 };
    // Where neighbours in memory belong to neighbouring points, a vector holds one element for each of several.
    let is_large = source.is_plenty(typical(&points).saturating_mul(typical(&length)) / IN_FLIGHT);
    let abreast = if !along && is_large && reads_across(source, reduction.value) { lanes_for(&points) } else { 1 };
    let runs = &points / abreast;
    let steps = length / lanes;
    let shape = teams(source, &runs, &steps, along);
    let idle = source.hardware.processors * BUSY / (typical(&runs) * shape.size);
    let splits = idle.min(typical(&steps) / (shape.size * WORTH_A_PASS)).max(1);
    let items = &runs * splits;
    let find = |cx: &Context, team: &Team, item: &Dim| {
        let own = run_of(&(item % &runs), abreast, &cx.body.space);
        let split = if splits == 1 { Dim::ZERO } else { item / &runs };
        combined(cx, team, reduction, Share { steps: &steps, split, splits }, abreast, |step| {
            let places = own.iter().flat_map(|point| nested(point, run_of(&step, lanes, over)));
            cx.at(places.collect()).value(reduction.value)
        })
    };
    let store_totals =
        |cx: &Context, run: Dim, totals: Vec<Total>| store(cx, &run, totals.iter().map(Total::result).collect());
    if splits == 1 {
        return each_item(source, &items, shape, find, store_totals).map(Code::from);
    }
    // A compensated sum passes on its error too.
    let dtype = source.body.exprs[reduction.value].dtype;
    let width = if reduction.combine == Combine::Sum && dtype.is_float() { 2 } else { 1 };
    let places = |item: Dim, count: usize| (0..count).map(move |number| &item * count + number);
    let pass_on = |cx: &Context, item: Dim, totals: Vec<Total>| {
        let terms = totals.iter().flat_map(Total::terms).collect_vec();
        cx.scratch(Parameter::Next, dtype).store(&places(item, terms.len()).map(Place::from).collect_vec(), &terms);
    };
    let gather = |cx: &Context, team: &Team, point: &Dim| {
        let partial = |split: Dim| cx.scratch(Parameter::Previous, dtype).load(places(split * &points + point, width));
        combined(cx, team, reduction, Share { steps: &splits.into(), split: Dim::ZERO, splits: 1 }, 1, partial)
    };
    let shaders = vec![
        each_item(source, &items, shape, find, pass_on)?,
        each_item(source, &points, teams(source, &points, &splits.into(), false), gather, store_totals)?,
    ];
    Ok(Code { shaders, scratch: &points * splits * width * dtype.size(), course: Course::InTurn })
}

/// A team for each run of columns of each segment, whose steps are the rows between its bounds.
pub fn segments(source: Source, rows: &Dim, bounds: [ExprId; 2], reduction: &Reduction) -> Result<Shader> {
    let space = &source.body.space;
    let along = space[1] == 1;
    let abreast = if reads_across(source, reduction.value) { lanes_for(&space[1]) } else { 1 };
    let runs = source.points() / abreast;
    let find = |cx: &Context, team: &Team, run: &Dim| {
        let own = run_of(run, abreast, space);
        let mut first = cx.at(nested(&own[0], vec![vec![Dim::ZERO]]));
        let [start, end] = bounds.map(|bound| first.value(bound)[0].convert(Ty::I32));
        let (steps, start) = (cx.variable(end - start, rows + 1), cx.variable(start, rows + 1));
        combined(cx, team, reduction, Share { steps: &steps, split: Dim::ZERO, splits: 1 }, abreast, |step| {
            let row = cx.pin(&(&start + step), rows);
            let places = own.iter().flat_map(|point| nested(point, vec![vec![row.clone()]]));
            cx.at(places.collect()).value(reduction.value)
        })
    };
    let usual_steps = typical_length(rows).div_ceil(typical(&space[0]));
    each_item(source, &runs, teams(source, &runs, &usual_steps.into(), along), find, |cx, run, totals| {
        store(cx, &run, totals.iter().map(Total::result).collect());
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
    let find = |cx: &Context, team: &Team, point: &Dim| {
        let point = &unflatten(point.clone(), &cx.body.space);
        let best = [math::register(cx.body.exprs[value].dtype).zero(), int(NOWHERE)].map(Var::new);
        cx.for_range(&team.member, length, team.size, |step| {
            let here = vec![cx.at(nested(point, vec![vec![step.clone()]])).value(value)[0], cx.index(&step)];
            best.iter().zip(better(best.map(Var::get).into(), here)).for_each(|(best, found)| best.set(found));
        });
        let found = team.join(best.map(Var::get).into(), better)[1];
        found.equals(NOWHERE).select(int(0), found)
    };
    let points = source.points();
    let along = reads_along(source, value, std::slice::from_ref(length));
    each_item(source, &points, teams(source, &points, length, along), find, |cx, point, found| {
        store(cx, &point, vec![found]);
    })
}
