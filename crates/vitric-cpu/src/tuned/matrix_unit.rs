//! The GEMM's microkernel for a processor with matrix registers, which take bytes and `bf16`.
//!
//! A panel of weights already has the layout that they want. The left operand is gathered, since the rows of a
//! convolution's windows do not lie evenly.
//!
//! ```text
//! for each stretch of the depth
//!     copy the task's rows into one matrix, filled up with zeros to whole registers
//!     for each panel:  carried sums += that matrix * panel, 32 rows by 32 columns at a time
//! ```

use super::blocking::Stretch;
use super::tile::{Operation, Tiles, WIDEST, Word};
use super::window::Source;
use crate::frame::{Binder, Frame};
use crate::simd::{Isa, MATRIX_SIDE as SIDE, Matrix, MatrixProduct};

/// The most words of the depth in one pass. The rows of two registers then stay in the first-level cache.
pub const DEEPEST: usize = 256;

static ZEROS: [u32; WIDEST] = [0; WIDEST];

pub struct MatrixUnit {
    is_bf16: bool,
    /// The offsets in the scratch memory of the gathered rows, and of the last few rows of a panel.
    left: usize,
    right_tail: usize,
    /// The words from one gathered row to the next.
    pitch: usize,
}

/// What one pass multiplies the gathered rows by.
pub struct Panel {
    pub weights: *const f32,
    pub width: usize,
    pub depth: usize,
    pub ahead: *const u8,
}

impl MatrixUnit {
    /// Whether a product fills enough of the registers to gain from them.
    pub fn suits(isa: Isa, operation: Operation, rows: usize, depth: usize) -> bool {
        let is_narrow = matches!(operation, Operation::Product(Word::Quad | Word::Brain));
        isa.has_matrix_registers() && is_narrow && rows >= SIDE / 2 && depth >= SIDE
    }

    pub fn bind(binder: &mut Binder, operation: Operation, tallest: usize, stretches: &[Stretch]) -> Self {
        let deepest = stretches.iter().map(|stretch| stretch.rows.len()).max().unwrap_or(0);
        // An odd number of cache lines spreads the rows over the cache's sets.
        let pitch = (deepest.div_ceil(SIDE) | 1) * SIDE;
        Self {
            is_bf16: operation == Operation::Product(Word::Brain),
            left: binder.scratch.take::<u32>(tallest.next_multiple_of(SIDE) * pitch),
            right_tail: binder.scratch.take::<u32>(SIDE * WIDEST),
            pitch,
        }
    }

    fn left(&self, frame: &Frame) -> Matrix {
        Matrix { start: frame.own(self.left), stride: size_of::<u32>() * self.pitch }
    }

    /// # Safety
    /// `sources` must have been located for the tiles of so many rows, which are no more than `bind` was told.
    pub unsafe fn gather(&self, frame: &Frame, sources: &[Source], rows: usize, stretch: &Stretch) {
        let Stretch { segments, words, rows: depth } = stretch;
        let (left, tiles) = (self.left(frame), Tiles::new(rows));
        let padding = depth.len().next_multiple_of(SIDE) - depth.len();
        // SAFETY: a source has every segment for each row of its tile, and `bind` reserved the padded matrix.
        unsafe {
            for (tile, source) in sources.iter().enumerate() {
                for (within, row) in tiles.rows(tile).enumerate() {
                    for (number, segment) in segments.clone().enumerate() {
                        let from = source.base.wrapping_offset((*source.segments.add(segment))[within]);
                        let (from, bytes) = (from.wrapping_add(4 * words.start), 4 * words.len());
                        frame.check(|check| check.reads("the left operand of a matrix unit", from, bytes));
                        left.at(row, number * words.len()).cast::<u8>().copy_from_nonoverlapping(from, bytes);
                    }
                    left.at(row, depth.len()).write_bytes(0, padding);
                }
            }
            left.at(rows, 0).write_bytes(0, (rows.next_multiple_of(SIDE) - rows) * self.pitch);
        }
    }

    /// Adds the product of the gathered rows and a panel to `start`, which may be `sums` itself, or one row for all.
    ///
    /// # Safety
    /// The rows must have been gathered for the panel's stretch. `sums` must have them up to a whole register.
    pub unsafe fn multiply(&self, frame: &Frame, rows: usize, panel: &Panel, start: Option<Matrix>, sums: Matrix) {
        let &Panel { weights, width, depth, ahead } = panel;
        let right = Matrix { start: weights.cast_mut().cast(), stride: size_of::<u32>() * width };
        let right_tail = Matrix { start: frame.own(self.right_tail), ..right };
        let start = start.unwrap_or(Matrix { start: ZEROS.as_ptr().cast_mut(), stride: 0 });
        let (left, is_bf16, rest) = (self.left(frame), self.is_bf16, depth % SIDE);
        frame.check(|check| check.reads("the weights of a matrix unit", weights, depth * width));
        // SAFETY: the panel has `depth` rows, `bind` reserved a register's rows for its tail, and `start` is only read.
        unsafe {
            if rest > 0 {
                right_tail.start.copy_from_nonoverlapping(right.at(depth - rest, 0), rest * width);
                right_tail.at(rest, 0).write_bytes(0, (SIDE - rest) * width);
            }
            let product =
                MatrixProduct { is_bf16, left, right, right_tail, start, sums, rows, columns: width, depth, ahead };
            frame.isa.multiply_matrices(&product);
        }
    }
}
