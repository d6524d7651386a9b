//! The microkernel for a processor with matrix registers, which take bytes and `bf16`.
//!
//! A panel of weights already has the layout that they want. The left operand is gathered, since the rows of a
//! convolution's windows do not lie evenly.
//!
//! ```text
//! for each stretch of the depth
//!     copy the task's rows into one matrix, filled up with zeros to whole registers
//!     for each panel:  carried sums += that matrix * panel, 32 rows by 32 columns at a time
//! ```

use super::super::blocking::Stretch;
use super::super::pack::Matrices;
use super::super::tile::{Left, Operation, Sweep, Tiles, WIDEST, Word};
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

impl Microkernel for MatrixUnit {
    fn shape(&self) -> Shape {
        Shape { unit: SIDE, tallest: TALLEST, deepest: DEEPEST, always_carries: true }
    }

    fn reserve(&mut self, binder: &mut Binder, tallest: usize, deepest: usize) {
        // An odd number of cache lines spreads the rows over the cache's sets.
        self.pitch = (deepest.div_ceil(SIDE) | 1) * SIDE;
        self.left = binder.scratch.take::<u32>(tallest.next_multiple_of(SIDE) * self.pitch);
        self.right_tail = binder.scratch.take::<u32>(SIDE * WIDEST);
    }

    unsafe fn pack_left(&self, frame: &Frame, left: &Left, rows: usize, stretch: &Stretch) {
        let (gathered, tiles) = (self.gathered(frame), Tiles::new(rows));
        let (words, depth) = (stretch.words.len(), stretch.rows.len());
        // SAFETY: each tile has the stretch's segments for each of its rows, and `reserve` took the padded matrix.
        unsafe {
            for tile in 0..tiles.count {
                let own = left.of_tile(tile, tiles.rows(tile).start);
                for (within, row) in tiles.rows(tile).enumerate() {
                    for (segment, offsets) in own.offsets.iter().enumerate() {
                        let (from, bytes) = (own.start(offsets, within).cast::<u8>(), words * size_of::<u32>());
                        frame.check(|check| check.reads("the left operand of a matrix unit", from, bytes));
                        gathered.at(row, segment * words).cast::<u8>().copy_from_nonoverlapping(from, bytes);
                    }
                    gathered.at(row, depth).write_bytes(0, depth.next_multiple_of(SIDE) - depth);
                }
            }
            gathered.at(rows, 0).write_bytes(0, (rows.next_multiple_of(SIDE) - rows) * self.pitch);
        }
    }

    unsafe fn multiply(&self, frame: &Frame, pass: &Pass) {
        let &Pass { ref rows, ref columns, carry, carried, .. } = pass;
        let (width, depth) = (columns.len().next_multiple_of(frame.isa.lanes()), pass.stretch.rows.len());
        let weights = pass.panel.wrapping_add(width * self.matrices.bytes_before(pass.stretch.rows.start));
        let right = Matrix { start: weights.cast_mut().cast(), stride: size_of::<u32>() * width };
        let as_matrix = |view: View| Matrix { start: view.start.cast(), stride: view.stride as usize };
        let product = MatrixProduct {
            is_bf16: self.word == Word::Brain,
            left: self.gathered(frame),
            right,
            right_tail: Matrix { start: frame.own(self.right_tail), ..right },
            start: as_matrix(if carry.start.is_null() { View::new(ZEROS.as_ptr().cast_mut(), 0) } else { carry }),
            sums: as_matrix(carried),
            rows: rows.len(),
            columns: width,
            depth,
            ahead: pass.next,
        };
        frame.check(|check| check.reads("the weights of a matrix unit", right.start, depth * width));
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
