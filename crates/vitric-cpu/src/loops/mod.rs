//! The anchors that are loops around vector programs.

mod fold;
mod map;
mod order;
mod reduce;
mod segments;
mod sums;

use std::ops::Range;

pub use map::{Accumulate, Map};
pub use order::{ArgReduce, Sort};
pub use reduce::{Reduce, Rows, Scan, unrolled};
pub use segments::Segments;

use crate::frame::{Frame, chunks};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::vm::{BLOCK, Block};

/// A grid, cut into blocks.
struct Tiling {
    counts: [usize; 2],
    block: [usize; 2],
}

impl Tiling {
    /// Blocks that are as wide as they can be, up to `widest`.
    fn new(grid: &Grid, widest: usize) -> Self {
        let counts = [grid.count(ROWS), grid.count(COLUMNS)];
        let columns = counts[COLUMNS].clamp(1, widest);
        Self { counts, block: [BLOCK / columns, columns] }
    }

    fn cut(&self, side: usize, number: usize) -> Range<usize> {
        number * self.block[side]..self.counts[side].min((number + 1) * self.block[side])
    }

    /// The pieces that one side is cut into.
    fn cuts(&self, side: usize) -> impl Iterator<Item = Range<usize>> {
        chunks(0..self.counts[side], self.block[side])
    }

    /// The blocks of a strip, which covers the range `strip` of one side and the whole of the other.
    fn blocks(&self, side: usize, strip: &Range<usize>) -> impl Iterator<Item = Block> {
        self.cuts(1 - side).map(move |cut| if side == ROWS { [strip.clone(), cut] } else { [cut, strip.clone()] })
    }

    /// Shares the pieces of one side out among the threads.
    ///
    /// # Safety
    /// No strip may write what another reads or writes, apart from the scratch memory of its thread.
    unsafe fn strips(&self, frame: &Frame, side: usize, strip: &dyn Fn(&Frame, Range<usize>)) {
        // SAFETY: with one grid, the strips are the same.
        unsafe { self.sheets(frame, 1, side, &|frame, _, range| strip(frame, range)) }
    }

    /// As [`Self::strips`] for several equal grids, with the number of the grid.
    ///
    /// # Safety
    /// As for [`Self::strips`].
    unsafe fn sheets(&self, frame: &Frame, sheets: usize, side: usize, strip: &dyn Fn(&Frame, usize, Range<usize>)) {
        let strips = self.counts[side].div_ceil(self.block[side]);
        // SAFETY: each strip of each grid is the item of exactly one task.
        unsafe {
            frame.ranges(sheets * strips, self.block[side] * self.counts[1 - side], &|frame, numbers| {
                numbers.for_each(|number| strip(frame, number / strips, self.cut(side, number % strips)));
            });
        }
    }
}
