//! Brings rows that lie anywhere, as the windows of a convolution do, into one matrix for the matrix registers.

use std::ops::Range;

use super::super::blocking::Stretch;
use super::super::tile::{Left, Tiles};
use crate::checked::{Check, Footprint};
use crate::simd::{MATRIX_SIDE as SIDE, Matrix, Routine, Vector};

/// Copies the last `rows` of a task into the same rows of a matrix, and fills that up with zeros to whole registers. To
/// be safe, `left` must have the stretch for all of the task's rows, and the matrix a vector of room after each row.
pub struct Gather<'a> {
    pub left: &'a Left<'a>,
    pub rows: Range<usize>,
    pub stretch: &'a Stretch,
    pub to: Matrix,
}

impl Gather<'_> {
    /// Calls `visit` with the start of each segment, its row, and its first word there.
    #[inline(always)]
    fn each(&self, visit: impl Fn(*const f32, usize, usize)) {
        let tiles = Tiles::new(self.rows.end);
        for tile in (0..tiles.count).filter(|&tile| tiles.rows(tile).end > self.rows.start) {
            // SAFETY: `left` has all of the task's tiles.
            let own = unsafe { self.left.of_tile(tile, tiles.rows(tile).start) };
            for (within, row) in tiles.rows(tile).enumerate().filter(|(_, row)| *row >= self.rows.start) {
                for (segment, offsets) in own.offsets.iter().enumerate() {
                    visit(own.start(offsets, within), row, segment * self.stretch.words.len());
                }
            }
        }
    }
}

impl Footprint for Gather<'_> {
    fn footprint(&self, check: &Check) {
        let bytes = self.stretch.words.len() * size_of::<u32>();
        self.each(|from, _, _| check.reads("the left operand of a matrix unit", from.cast::<u8>(), bytes));
        let last = self.to.at(self.rows.end.next_multiple_of(SIDE) - 1, 0);
        check.writes("its gathered rows", last, self.stretch.rows.len() + SIDE);
    }
}

impl Routine for Gather<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        if const { V::LANES != SIDE } {
            unreachable!("matrix registers come with the widest vectors");
        }
        let (words, depth) = (self.stretch.words.len(), self.stretch.rows.len());
        // SAFETY: the last vector of a segment is masked. Its zeros end within the room, or are overwritten by the next.
        unsafe {
            self.each(
                #[inline(always)]
                |from, row, first| {
                    for word in (0..words).step_by(SIDE) {
                        V::load_first(from.add(word), SIDE.min(words - word))
                            .store(self.to.at(row, first + word).cast());
                    }
                },
            );
            for row in self.rows.clone() {
                V::splat(0.0).store(self.to.at(row, depth).cast());
            }
            for row in self.rows.end..self.rows.end.next_multiple_of(SIDE) {
                self.to.at(row, 0).write_bytes(0, depth.next_multiple_of(SIDE));
            }
        }
    }
}
