//! Matrix products, and convolutions as implicit GEMMs, whose left operand is never written out.
//!
//! A [`Problem`] states either as batches of `rows x depth` times `depth x columns`. A few rows go to the GEMV in
//! [`vector`]. More go to the GEMM in [`tiled`], with the [`Tile`] that [`choice`] expects to be fastest. If the number
//! of rows is symbolic, there is a shader for each range of it. Rows that are rounded in blocks go to [`blocks`].

mod accumulator;
pub mod attention;
mod blocks;
mod choice;
pub mod cost;
mod fragments;
mod matrix;
mod packed;
mod panel;
mod pressure;
mod problem;
mod tile;
mod tiled;
mod vector;

pub use blocks::takes_blocks;
use choice::Choice;
pub use problem::{Contraction, Problem};
use tile::Tile;
pub use tile::Unit;
pub use vector::takes_prologue;
use vitric_ir::{Dim, Result};

use super::variants::{for_sizes, with_exception};
use crate::context::typical;
use crate::{Code, Source};

/// The most right operands of one kernel: those of an LSTM's gates.
pub const MOST_RESULTS: usize = 4;

/// A sum of more terms than this is taken in two levels. One `f32` that takes them all would drift.
const DEEP: usize = 1 << 15;

/// What the cost model counts in the kernel that [`generate`] makes, if that has one tile.
pub fn workload(source: Source, contraction: Contraction) -> Option<cost::Workload> {
    let problem = Problem::new(source, contraction);
    let rows =
        problem.rows.size().filter(|&rows| rows > vector::MOST_ROWS && problem.is_fixed() && !problem.in_integers)?;
    let choice = (!vector::takes_rows_apart(source, &problem)).then(|| Choice::new(source, &problem))?;
    Some(choice.workload(&choice.pick(rows, []), rows))
}

pub fn generate(source: Source, contraction: Contraction) -> Result<Code> {
    let problem = Problem::new(source, contraction);
    if problem.in_integers {
        return blocks::code(source, &problem);
    }
    if let Some(rows) = problem.rows.size().filter(|&rows| rows <= vector::MOST_ROWS) {
        return vector::shader(source, &problem, 1, rows).map(Code::from);
    }
    // The GEMV stores element by element, which an image cannot be.
    let to_image = source.body.stores.iter().any(|store| matches!(source.textures.get(store.slot), Some(Some(_))));
    if vector::takes_rows_apart(source, &problem) && !to_image {
        return vector::shader(source, &problem, typical(&problem.rows), 1).map(Code::from);
    }
    let choice = Choice::new(source, &problem);
    if problem.is_fixed() {
        return tiled::code(source, &problem, &choice.pick(typical(&problem.rows), []));
    }
    // One row, as in a decoding step, needs no tile.
    let pick = |rows: usize, picked: &[Option<Tile>]| {
        (rows > 1 || to_image).then(|| choice.pick(rows, picked.iter().flatten()))
    };
    let is_deep = problem.may_be_deep(1) && Dim::from(DEEP).at_most(&problem.depth);
    let code = for_sizes(&problem.rows, pick, |tile| match tile {
        Some(tile) => tiled::shader(source, &problem, tile, is_deep),
        None => vector::shader(source, &problem, 1, 1),
    })?;
    if is_deep || !problem.may_be_deep(1) {
        return Ok(code);
    }
    // Two levels take twice the registers, so only the calls that need them get them.
    let deep = tiled::shader(source, &problem, &choice.pick(typical(&problem.rows), []), true)?;
    Ok(with_exception(code, &(&problem.depth / DEEP), deep))
}
