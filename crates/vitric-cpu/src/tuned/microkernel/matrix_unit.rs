//! The microkernel for a processor with matrix registers, which take bytes and `bf16`.
//!
//! A panel of weights already has the layout that they want. So have rows that lie evenly and fill whole registers. The
//! other rows, and all of a convolution's windows, are gathered.
//!
//! ```text
//! for each stretch of the depth
//!     copy those of the task's rows into one matrix, filled up with zeros to whole registers
//!     for each panel:  carried sums += that matrix * panel, 32 rows by 32 columns at a time
//! ```

use super::super::blocking::Stretch;
use super::super::pack::Matrices;
use super::super::tile::{Left, Operation, Sweep, Tiles, WIDEST, Word};
use super::gather::Gather;
use super::{Microkernel, Pass, Shape};
use crate::frame::{Binder, Frame};
use crate::simd::{Isa, MATRIX_SIDE as SIDE, Matrix, MatrixProduct};
use crate::vm::View;

/// The most words of the depth in one pass. The rows of two registers then stay in the first-level cache.
const DEEPEST: usize = 256;
const TALLEST: usize = 16 * SIDE;

static ZEROS: [u32; WIDEST] = [0; WIDEST];

pub struct MatrixUnit {
    matrices: Matrices,
    word: Word,
    /// The offsets in the scratch memory of the gathered rows, and of the last few rows of a panel.
    left: usize,
    right_tail: usize,
    /// The words from one gathered row to the next.
    pitch: usize,
}

impl MatrixUnit {
    /// Whether a product fills enough of the registers to gain from them.
    pub fn suits(isa: Isa, operation: Operation, rows: usize, depth: usize) -> bool {
        let is_narrow = matches!(operation, Operation::Product(Word::Quad | Word::Brain));
        isa.has_matrix_registers() && is_narrow && rows >= SIDE / 2 && depth >= SIDE
    }

    pub fn new(matrices: &Matrices, word: Word) -> Self {
        Self { matrices: matrices.clone(), word, left: 0, right_tail: 0, pitch: 0 }
    }

    fn gathered(&self, frame: &Frame) -> Matrix {
        Matrix { start: frame.own(self.left), stride: size_of::<u32>() * self.pitch }
    }
}

fn as_matrix(view: View) -> Matrix {
    Matrix { start: view.start.cast(), stride: view.stride as usize }
}

/// How many of so many rows fill registers as they lie, and where that is.
fn in_place(left: &Left, rows: usize, stretch: &Stretch) -> (usize, Matrix) {
    match *left {
        Left::Even(view, [_]) if view.stride > 0 && stretch.rows.len().is_multiple_of(SIDE) => {
            (rows - rows % SIDE, as_matrix(view))
        }
        _ => (0, as_matrix(View::NONE)),
    }
}

impl Microkernel for MatrixUnit {
    fn shape(&self) -> Shape {
        Shape {
            unit: SIDE,
            tallest: TALLEST,
            deepest: DEEPEST,
            always_carries: true,
            packs_left: self.matrices.segments > 1,
        }
    }

    fn reserve(&mut self, binder: &mut Binder, tallest: usize, deepest: usize) {
        // A row is followed by a vector of room. An odd number of cache lines spreads the rows over the cache's sets.
        self.pitch = ((deepest.div_ceil(SIDE) + 1) | 1) * SIDE;
        self.left = binder.scratch.take::<u32>(tallest.next_multiple_of(SIDE) * self.pitch);
        self.right_tail = binder.scratch.take::<u32>(SIDE * WIDEST);
    }

    unsafe fn pack_left(&self, frame: &Frame, left: &Left, rows: usize, stretch: &Stretch) {
        let (whole_rows, _) = in_place(left, rows, stretch);
        // SAFETY: each tile has the stretch's segments for each of its rows, and `reserve` took the padded matrix.
        unsafe { frame.run(&Gather { left, rows: whole_rows..rows, stretch, to: self.gathered(frame) }) }
    }

    unsafe fn multiply(&self, frame: &Frame, pass: &Pass) {
        let &Pass { ref rows, ref columns, carry, carried, .. } = pass;
        let (width, depth) = (columns.len().next_multiple_of(frame.isa.lanes()), pass.stretch.rows.len());
        let weights = pass.panel.wrapping_add(width * self.matrices.bytes_before(pass.stretch.rows.start));
        let right = Matrix { start: weights.cast_mut().cast(), stride: size_of::<u32>() * width };
        let (whole_rows, left) = in_place(&pass.left, rows.len(), pass.stretch);
        let product = MatrixProduct {
            is_bf16: self.word == Word::Brain,
            left,
            whole_rows,
            left_tail: self.gathered(frame),
            right,
            right_tail: Matrix { start: frame.own(self.right_tail), ..right },
            start: as_matrix(if carry.start.is_null() { View::new(ZEROS.as_ptr().cast_mut(), 0) } else { carry }),
            sums: as_matrix(carried),
            rows: rows.len(),
            columns: width,
            depth,
            ahead: pass.next,
        };
        frame.check(|check| {
            check.reads("the weights of a matrix unit", right.start, depth * width);
            (0..whole_rows).for_each(|row| check.reads("a row of a matrix unit", left.at(row, 0), depth));
        });
        // SAFETY: the panel has `depth` rows, `reserve` took a register's rows for its tail, and the carried sums are
        // whole registers. The sweep has no segments, so it reads only those.
        unsafe {
            let rest = depth % SIDE;
            if rest > 0 {
                product.right_tail.start.copy_from_nonoverlapping(right.at(depth - rest, 0), rest * width);
                product.right_tail.at(rest, 0).write_bytes(0, (SIDE - rest) * width);
            }
            frame.isa.multiply_matrices(&product);
            if let Some(epilogue) = pass.epilogue {
                let (operation, tiles) = (Operation::Product(self.word), Tiles::new(rows.len()));
                let nothing = Sweep { operation, ..Sweep::new(frame, tiles, columns.len()) };
                epilogue.sweep(&nothing, [rows.start, columns.start], carried);
            }
        }
    }
}
