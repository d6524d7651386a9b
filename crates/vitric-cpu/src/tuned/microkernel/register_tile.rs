//! The microkernel that sweeps [register tiles](super::super::tile) down a panel.

use super::super::finish::Finish;
use super::super::narrow::{Narrow, Purpose};
use super::super::pack::{Form, Matrices};
use super::super::tile::{Ahead, HEIGHT, Operation, Sweep, Tiles};
use super::{Microkernel, Pass, Shape};
use crate::frame::{Binder, Frame};
use crate::simd::Isa;

/// The most words of the depth in one pass, and the most rows in a task: together they fill the cache.
const DEEPEST: usize = 512;
const TALLEST: usize = 44 * HEIGHT;
/// Widened weights that meet fewer rows than this had better stay in the first-level cache, which takes so many.
const FEW_ROWS: usize = 8 * HEIGHT;
const NEARBY_WEIGHTS: usize = 4096;
/// The most pixels in a task of a pool or a depthwise convolution.
const MOST_PIXELS: usize = 5 * HEIGHT;

pub struct RegisterTile {
    operation: Operation,
    matrices: Option<Matrices>,
    tallest: usize,
    deepest: usize,
    /// The offset of widened weights in the scratch memory.
    widened: usize,
}

fn is_narrow(matrices: &Matrices) -> bool {
    !matches!(matrices.form, Form::Words(_))
}

impl RegisterTile {
    pub fn new(isa: Isa, operation: Operation, matrices: Option<&Matrices>, [rows, segments]: [usize; 2]) -> Self {
        let (deepest, tallest) = match operation {
            Operation::Product(_) if matrices.is_some_and(is_narrow) && rows < FEW_ROWS => {
                (NEARBY_WEIGHTS / isa.panel(), FEW_ROWS)
            }
            Operation::Product(_) => (DEEPEST, TALLEST),
            Operation::Depthwise(_) | Operation::Pool(_) => (segments, MOST_PIXELS),
        };
        Self { operation, matrices: matrices.cloned(), tallest, deepest, widened: 0 }
    }

    /// The words that a pass multiplies by, and the bytes of one row of its panel.
    ///
    /// # Safety
    /// As for [`Microkernel::multiply`]. `width` must be that of the pass's panel.
    unsafe fn weights(&self, frame: &Frame, pass: &Pass, width: usize) -> (*const f32, usize) {
        let Some(matrices) = &self.matrices else { return (std::ptr::null(), 0) };
        let rows = pass.stretch.rows.clone();
        if !is_narrow(matrices) {
            return (pass.panel.wrapping_add(width * matrices.bytes_before(rows.start)).cast(), 4 * width);
        }
        let to = frame.own(self.widened);
        // SAFETY: there is room for a stretch.
        unsafe {
            frame.run(&Narrow {
                matrices,
                panel: pass.panel,
                next: pass.next,
                width,
                rows,
                purpose: Purpose::Widen,
                to,
            })
        };
        (to, width * (matrices.bytes_before(2) - matrices.bytes_before(0)) / 2)
    }
}

impl Microkernel for RegisterTile {
    fn shape(&self) -> Shape {
        Shape { unit: HEIGHT, tallest: self.tallest, deepest: self.deepest, always_carries: false, packs_left: false }
    }

    fn reserve(&mut self, binder: &mut Binder, _tallest: usize, deepest: usize) {
        if self.matrices.as_ref().is_some_and(is_narrow) {
            self.widened = binder.scratch.take::<f32>(deepest * binder.isa.panel());
        }
    }

    unsafe fn multiply(&self, frame: &Frame, pass: &Pass) {
        let &Pass { ref rows, ref columns, left, carry, carried, .. } = pass;
        let (tiles, width) = (Tiles::new(rows.len()), columns.len().next_multiple_of(frame.isa.lanes()));
        // SAFETY: the pass lies within the operands and the grid, and its carried sums cover it.
        unsafe {
            let (weights, row_bytes) = self.weights(frame, pass, width);
            let sweep = Sweep {
                operation: self.operation,
                left,
                depth: pass.stretch.words.len(),
                weights,
                ahead: Ahead::spread(pass.next, row_bytes, tiles),
                upcoming: Some(pass.upcoming),
                ..Sweep::new(frame, tiles, if pass.epilogue.is_some() { columns.len() } else { width })
            };
            match pass.epilogue {
                Some(epilogue) => epilogue.sweep(&sweep, [rows.start, columns.start], carry),
                None => sweep.all(&Finish { carry, ..Finish::plain(carried) }),
            }
        }
    }
}
