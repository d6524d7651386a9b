//! Elementwise kernels, views, gathers and scatters, in which each invocation works alone.
//!
//! ```text
//! map:     for each run of 1, 4 or 8 neighbouring points, in parallel:   load, evaluate, store
//! serial:  for each point, in parallel:  for each step, in order:        load, evaluate, combine, store
//! atomic:  for each point and run of 1 or 8 steps, in parallel:          load, evaluate, join neighbours that go to one
//!                                                                        element, combine atomically
//! ```
//!
//! The last two are scatters that combine. Atomics serve the integers, where the order changes nothing.

use itertools::izip;
use vitric_ir::view::unflatten;
use vitric_ir::{Combine, DType, Dim, Result};

use super::THREADS;
use crate::builder::{Ty, Val, for_range};
use crate::context::{Context, Launch, typical};
use crate::evaluate::{LANES, lanes_for, most_lanes, nested, run_of};
use crate::shader::Course;
use crate::storage::Place;
use crate::{Code, Parameter, Shader, Source};

/// A shader that gives each invocation `lanes` neighbouring points.
pub fn each_run(source: Source, lanes: usize, main: impl FnOnce(&Context, Vec<Vec<Dim>>)) -> Result<Shader> {
    let runs = source.points() / lanes;
    let threads = source.threads(THREADS);
    source.shader(Launch::covering(&runs, threads, threads), |cx| {
        main(cx, run_of(&cx.invocation(&runs), lanes, &cx.body.space));
    })
}

pub fn map(source: Source) -> Result<Shader> {
    let points = source.points();
    let lanes =
        if source.is_plenty(typical(&points) / LANES) { most_lanes(source.body, &points) } else { lanes_for(&points) };
    each_run(source, lanes.min(source.frugality.of(2 * LANES)), |cx, points| cx.at(points).store())
}

/// The most steps of a serial kernel in one dispatch. Older lavapipe silently ends a shader's loops after 65,535.
const MOST_STEPS: usize = 1 << 14;

/// The steps that an invocation takes where there are plenty. Indices often come in order, as those of bags do.
const ATOMIC_RUN: usize = 8;

fn atomic(source: Source, over: &[Dim], combine: Combine) -> Result<Shader> {
    let (points, steps) = (source.points(), over.iter().product::<Dim>());
    let is_plenty = source.is_plenty(typical(&(&points * &steps)) / ATOMIC_RUN) && !steps.at_most(ATOMIC_RUN);
    let run = if is_plenty { source.frugality.of(ATOMIC_RUN) } else { 1 };
    let (all, threads) = (&points * steps.div_ceil(run), source.threads(THREADS));
    source.shader(Launch::covering(&all, threads, threads), |cx| {
        // Neighbouring invocations take neighbouring points, whose elements are usually neighbours too.
        let mut point = unflatten(cx.invocation(&all), &[&[steps.div_ceil(run)], &cx.body.space[..]].concat());
        let first = point.remove(0) * run;
        let (own, is_own): (Vec<Dim>, Vec<Val>) = (0..run).map(|step| cx.clamp(&(&first + step), &steps)).unzip();
        let own = own.into_iter().map(|step| unflatten(step, over)).collect();
        cx.at(nested(&point, own)).each_store(|storage, places, values| {
            let mut pending = (Place { valid: places[0].valid & is_own[0], ..places[0].clone() }, values[0]);
            for (place, &value, &is_own) in izip!(places, values, &is_own).skip(1) {
                let (earlier, total) = pending;
                let valid = place.valid & is_own;
                let joins = valid & earlier.valid & cx.index(&place.index).equals(cx.index(&earlier.index));
                storage.combine_atomically(&Place { valid: earlier.valid & !joins, ..earlier }, combine, total);
                let joined = crate::math::binary(combine.binary(), total, value);
                pending = (Place { valid, ..place.clone() }, joins.select(joined, value));
            }
            storage.combine_atomically(&pending.0, combine, pending.1);
        });
    })
}

pub fn accumulate(source: Source, over: &[Dim], combine: Combine) -> Result<Code> {
    let steps: Dim = over.iter().product();
    let has_atomics = match source.body.slots[source.body.stores[0].slot] {
        DType::I32 => combine != Combine::Product,
        dtype => dtype == DType::I64 && combine == Combine::Sum,
    };
    if has_atomics && steps != 1 {
        return atomic(source, over, combine).map(Code::from);
    }
    let shader = each_run(source, 1, |cx, points| {
        let first = cx.parameter(Parameter::Pass).components()[0].convert(Ty::I32) * MOST_STEPS;
        for_range(first, first + (cx.index(&steps) - first).min(MOST_STEPS), 1, |step| {
            let lanes = cx.at(nested(&points[0], vec![unflatten(cx.variable(step, &steps), over)]));
            lanes.each_store(|storage, places, values| {
                let old = storage.fetch(places).unpack().map(|(old, _)| old).collect::<Vec<_>>();
                storage.store(places, &[crate::math::binary(combine.binary(), old[0], values[0])]);
            });
        });
    })?;
    Ok(Code { course: Course::Repeat { times: steps.div_ceil(MOST_STEPS) }, ..shader.into() })
}
