//! Elementwise kernels, views, gathers and scatters, in which each invocation works alone.
//!
//! ```text
//! map:     for each run of 1, 4 or 8 neighbouring points, in parallel:   load, evaluate, store
//! serial:  for each point, in parallel:  for each step, in order:        load, evaluate, combine, store
//! atomic:  for each point and step, in parallel:                         load, evaluate, combine atomically
//! ```
//!
//! The last two are scatters that combine. Atomics serve the integers, where the order changes nothing.

use vitric_ir::view::unflatten;
use vitric_ir::{Combine, DType};
use vitric_ir::{Dim, Result};

use super::THREADS;
use crate::builder::{Ty, for_range};
use crate::context::{Context, Launch, typical};
use crate::evaluate::{LANES, lanes_for, most_lanes, nested, run_of};
use crate::shader::Course;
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

fn atomic(source: Source, over: &[Dim], combine: Combine) -> Result<Shader> {
    let (points, steps) = (source.points(), over.iter().product::<Dim>());
    let (all, threads) = (&points * steps, source.threads(THREADS));
    source.shader(Launch::covering(&all, threads, threads), |cx| {
        // Neighbouring invocations take neighbouring points, whose elements are usually neighbours too.
        let mut at = unflatten(cx.invocation(&all), &[over, &cx.body.space].concat());
        at.rotate_left(over.len());
        cx.at(vec![at])
            .each_store(|storage, places, values| storage.combine_atomically(&places[0], combine, values[0]));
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
