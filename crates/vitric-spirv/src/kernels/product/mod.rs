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

pub use choice::TileChoice;
use itertools::Itertools;
pub use problem::{Contraction, Problem};

use vitric_ir::{Dim, Result};

use crate::shader::Course;
use crate::{Code, Source};

pub fn generate(source: Source, contraction: Contraction) -> Result<Code> {
    let problem = Problem::new(source, contraction);
    if let Some(rows) = problem.rows.size().filter(|&rows| rows <= vector::MOST_ROWS) {
        return vector::shader(source, &problem, rows).map(Code::from);
    }
    let choice = TileChoice::new(source, &problem);
    let shaders = choice.tiles.iter().map(|tile| tiled::shader(source, &problem, tile)).try_collect()?;
    Ok(Code { shaders, scratch: Dim::ZERO, course: Course::Best(choice) })
}
