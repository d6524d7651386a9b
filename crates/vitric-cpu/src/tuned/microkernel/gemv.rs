//! The microkernel for a single row of floats, which takes a whole panel in one pass. A panel has so few
//! results that the epilogue waits for all those of a task.

use super::super::epilogue::Epilogue;
use super::super::narrow::{Narrow, Purpose};
use super::super::pack::Matrices;
use super::super::tile::HEIGHT;
use super::{Microkernel, Pass, Shape};
use crate::frame::{Binder, Frame};
use crate::vm::Block;

pub struct Gemv {
    matrices: Matrices,
}

impl Gemv {
    pub fn new(matrices: &Matrices) -> Self {
        Self { matrices: matrices.clone() }
    }
}

impl Microkernel for Gemv {
    fn shape(&self) -> Shape {
        Shape { unit: 1, tallest: HEIGHT, deepest: self.matrices.run().max(1), always_carries: true, packs_left: false }
    }

    fn reserve(&mut self, _binder: &mut Binder, _tallest: usize, _deepest: usize) {}

    unsafe fn multiply(&self, frame: &Frame, pass: &Pass) {
        let &Pass { ref columns, panel, next, carried, .. } = pass;
        let width = columns.len().next_multiple_of(frame.isa.lanes());
        // SAFETY: the one row is one segment, with a factor for each row of the panel, and has room for carried sums.
        unsafe {
            let left = pass.left.of_tile(0, 0);
            let (purpose, rows) = (Purpose::Multiply(left.start(&left.offsets[0], 0)), pass.stretch.rows.clone());
            frame.run(&Narrow { matrices: &self.matrices, panel, next, width, rows, purpose, to: carried.row(0) });
        }
    }

    unsafe fn finish(&self, frame: &Frame, epilogue: &Epilogue, [rows, columns]: Block, carried: *const f32) {
        // SAFETY: the panels of a single row carry their sums side by side.
        unsafe { epilogue.finish_row(frame, rows.start, columns, carried) }
    }
}
