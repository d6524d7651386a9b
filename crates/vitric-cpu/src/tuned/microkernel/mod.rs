//! The innermost part of the blocked GEMM. Each microkernel has its own tile shape, and its own way to pack its operands.
//!
//! | microkernel | tile | left operand | right operand |
//! | --- | --- | --- | --- |
//! | [`RegisterTile`] | up to 6 rows by a panel | in place | words in place; narrow weights widened a stretch at a time |
//! | [`Gemv`] | 1 row by a panel | in place | streamed as it is stored |
//! | [`MatrixUnit`] | 32 by 32 | in place, or gathered and padded | words in place, with a padded tail |

mod gather;
mod gemv;
mod matrix_unit;
mod register_tile;

use std::ops::Range;

use gemv::Gemv;
use matrix_unit::MatrixUnit;
use register_tile::RegisterTile;

use super::blocking::Stretch;
use super::epilogue::Epilogue;
use super::pack::{Form, Matrices};
use super::streams::Upcoming;
use super::tile::{Left, Operation, Word};
use crate::frame::{Binder, Frame};
use crate::simd::Isa;
use crate::vm::{Block, View};

/// How a microkernel wants a product to be cut.
pub struct Shape {
    /// The rows that stay together, and the most that a task should have.
    pub unit: usize,
    pub tallest: usize,
    /// The most words of the depth in one pass.
    pub deepest: usize,
    /// Whether even the sums of a single stretch go through memory, in whole units of rows.
    pub always_carries: bool,
    /// Whether each task copies all of its rows.
    pub packs_left: bool,
}

/// One task's rows, on one panel and one stretch.
pub struct Pass<'a> {
    /// In the grid.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub left: Left<'a>,
    pub stretch: &'a Stretch,
    /// The panel, and the weights that the next pass will read.
    pub panel: *const u8,
    pub next: *const u8,
    pub upcoming: &'a Upcoming,
    /// The sums so far, unless that is [`View::NONE`].
    pub carry: View,
    /// Where the sums go, in rows of whole vectors. After the last stretch there is an epilogue for them instead.
    pub carried: View,
    pub epilogue: Option<&'a Epilogue>,
}

pub trait Microkernel: Send {
    fn shape(&self) -> Shape;

    /// Reserves the memory that it packs into, for tasks of up to so many rows and stretches of up to so many words.
    fn reserve(&mut self, binder: &mut Binder, tallest: usize, deepest: usize);

    /// Packs a stretch of so many rows, before any pass over it.
    ///
    /// # Safety
    /// `left` must have the tiles of these rows, and neither they nor the stretch may exceed what was reserved.
    unsafe fn pack_left(&self, _frame: &Frame, _left: &Left, _rows: usize, _stretch: &Stretch) {}

    /// # Safety
    /// The pass must lie within the operands, and follow [`Self::pack_left`] of its stretch. Its outputs and its
    /// carried sums must be no other task's.
    unsafe fn multiply(&self, frame: &Frame, pass: &Pass);

    /// Runs the epilogue on a task's whole block, if the passes have left that undone.
    ///
    /// # Safety
    /// This must follow the last pass over the block, whose first panel's sums are `carried` here.
    unsafe fn finish(&self, _frame: &Frame, _epilogue: &Epilogue, _block: Block, _carried: *const f32) {}
}

/// The microkernel for so many rows of so many segments. A pool has no matrices.
pub fn choose(
    isa: Isa,
    operation: Operation,
    matrices: Option<&Matrices>,
    [rows, segments]: [usize; 2],
) -> Box<dyn Microkernel> {
    match matrices {
        Some(matrices) if operation == Operation::Product(Word::Float) && rows == 1 && segments == 1 => {
            Box::new(Gemv::new(matrices))
        }
        Some(matrices @ Matrices { form: Form::Words(word), .. })
            if MatrixUnit::suits(isa, operation, rows, segments * matrices.run()) =>
        {
            Box::new(MatrixUnit::new(matrices, *word))
        }
        _ => Box::new(RegisterTile::new(isa, operation, matrices, [rows, segments])),
    }
}
