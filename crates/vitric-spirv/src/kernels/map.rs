//! Kernels in which each invocation works alone.

use vitric_ir::view::unflatten;
use vitric_ir::{Dim, Result};

use super::THREADS;
use crate::context::{Context, Launch};
use crate::evaluate::{lanes_for, nested, run_of};
use crate::{Shader, Source};

/// A shader that gives each invocation `lanes` neighbouring points.
pub fn each_run(source: Source, lanes: usize, main: impl FnOnce(&Context, Vec<Vec<Dim>>)) -> Result<Shader> {
    let (runs, threads) = (source.points() / lanes, source.threads(THREADS));
    source.shader(Launch::covering(&runs, threads, threads), |cx| {
        main(cx, run_of(&cx.invocation(&runs), lanes, &cx.body.space));
    })
}

pub fn map(source: Source) -> Result<Shader> {
    each_run(source, lanes_for(&source.points()), |cx, points| cx.at(points).store())
}

pub fn serial(source: Source, over: &[Dim]) -> Result<Shader> {
    each_run(source, 1, |cx, points| {
        cx.for_range(&Dim::ZERO, &over.iter().product(), 1, |step| {
            cx.at(nested(&points[0], vec![unflatten(step, over)])).store();
        });
    })
}
