//! Matrix products, and convolutions as products whose left operand is never written out.

mod accumulator;
pub mod attention;
mod choice;
mod matrix;
mod panel;
mod problem;
mod tile;
mod tiled;
mod vector;

use choice::Choice;
pub use problem::{Contraction, Problem};
use tile::Tile;
pub use vector::takes_prologue;
use vitric_ir::Result;

use super::variants::for_sizes;
use crate::context::typical;
use crate::{Code, Source};

/// The most right operands of one kernel: those of the queries, the keys and the values.
pub const MOST_RESULTS: usize = 3;

pub fn generate(source: Source, contraction: Contraction) -> Result<Code> {
    let problem = Problem::new(source, contraction);
    if let Some(rows) = problem.rows.size().filter(|&rows| rows <= vector::MOST_ROWS) {
        return vector::shader(source, &problem, rows).map(Code::from);
    }
    let choice = Choice::new(source, &problem);
    if problem.is_fixed() {
        return tiled::code(source, &problem, &choice.pick(typical(&problem.rows), []));
    }
    // One row, as in a decoding step, needs no tile. But it is stored element by element, which an image cannot be.
    let to_image = source.body.stores.iter().any(|store| matches!(source.textures.get(store.slot), Some(Some(_))));
    let pick = |rows: usize, picked: &[Option<Tile>]| {
        (rows > 1 || to_image).then(|| choice.pick(rows, picked.iter().flatten()))
    };
    for_sizes(&problem.rows, pick, |tile| match tile {
        Some(tile) => tiled::shader(source, &problem, tile),
        None => vector::shader(source, &problem, 1),
    })
}
