//! Tensors that are too large for the cache, and that a kernel passes through from start to end. The part that
//! comes next is fetched a few lines at a time between tiles, so that memory and arithmetic are busy together.

use std::cell::Cell;
use std::ops::Range;

use vitric_plan::Expr;

use super::cache;
use crate::frame::{Address, Binder, Frame};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::memory::ALIGNMENT;
use crate::simd::prefetch;

const MOST: usize = 4;

#[derive(Clone, Copy)]
pub struct Stream {
    pub start: Address,
    pub bytes: usize,
    /// How far a window reaches beyond its own share of the bytes.
    pub lead: usize,
}

#[derive(Default)]
pub struct Streams(Vec<Stream>);

impl Streams {
    /// The input, and whatever the epilogue loads or stores in the order of the grid.
    pub fn bind(binder: &Binder, grid: &Grid, input: Option<Stream>) -> Self {
        let body = binder.body;
        let loads = body.exprs.iter().filter_map(|typed| match &typed.expr {
            Expr::Load { slot, index } => Some((*slot, index)),
            _ => None,
        });
        let accesses = body.stores.iter().map(|store| (store.slot, &store.index)).chain(loads);
        let dense = accesses.filter(|(_, index)| grid.strides(index) == Some([grid.count(COLUMNS) as isize, 1]));
        let dense = dense.map(|(slot, index)| Stream {
            start: binder.address(slot, index.offset() as isize),
            bytes: grid.count(ROWS) * grid.count(COLUMNS) * binder.dtype(slot).size(),
            lead: 0,
        });
        let streams: Vec<Stream> = input.into_iter().chain(dense).take(MOST).collect();
        let cached = streams.iter().map(|stream| stream.bytes).sum::<usize>() <= binder.threads * cache();
        Self(if cached { Vec::new() } else { streams })
    }

    /// Arranges for `part` out of `whole` of each stream to be fetched over so many `turns`.
    #[inline]
    pub fn upcoming(&self, frame: &Frame, part: Range<usize>, whole: usize, turns: usize) -> Upcoming {
        let mut upcoming = Upcoming { count: self.0.len(), spans: [(std::ptr::null(), 0); MOST], turn: Cell::new(0) };
        for (span, stream) in upcoming.spans.iter_mut().zip(&self.0) {
            let [start, end] =
                [part.start, part.end].map(|at| stream.bytes.min(stream.bytes / whole * at + stream.lead));
            *span = (frame.at::<u8>(stream.start).wrapping_add(start), (end - start).div_ceil(turns * ALIGNMENT));
        }
        upcoming
    }
}

pub struct Upcoming {
    count: usize,
    /// The start of each, and the lines that one turn fetches.
    spans: [(*const u8, usize); MOST],
    turn: Cell<usize>,
}

impl Upcoming {
    #[inline(always)]
    pub fn fetch_some(&self) {
        let turn = self.turn.replace(self.turn.get() + 1);
        for &(start, lines) in &self.spans[..self.count] {
            (turn * lines..(turn + 1) * lines).for_each(|line| prefetch(start.wrapping_add(line * ALIGNMENT)));
        }
    }
}
