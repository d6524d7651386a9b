//! The anchors that are loops around vector programs.

mod fold;
mod map;
mod order;
mod reduce;

use std::ops::Range;

pub use map::{Map, Serial};
pub use order::{ArgReduce, Sort};
pub use reduce::{Reduce, Rows, Scan};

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
    /// As for [`Frame::tasks`].
    unsafe fn strips(&self, frame: &Frame, side: usize, strip: &dyn Fn(&Frame, Range<usize>)) {
        let (count, size) = (self.counts[side], self.block[side]);
        // SAFETY: the caller vouches for the strips.
        unsafe {
            frame.ranges(count.div_ceil(size), size * self.counts[1 - side], &|frame, strips| {
                chunks(strips.start * size..count.min(strips.end * size), size).for_each(|range| strip(frame, range));
            });
        }
    }
}
