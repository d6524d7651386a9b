//! Argmax, argmin and argsort. Values become unsigned keys in the wanted order, with NaN at one end.
//!
//! ```text
//! for each strip of rows, in parallel
//!     argmax, argmin:  keep the position of the first least key of each row
//!     argsort:         keep the pairs of key and position that may be wanted, select those that are, sort them, and
//!                      store their positions
//! ```

use std::ops::Range;

use vitric_ir::{DType, Dim, Nan};
use vitric_plan::ExprId;

use super::Tiling;
use super::reduce::store_results;
use crate::frame::{Binder, Frame, Launch, chunks, extent};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::number::{Number, with_number};
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

/// The values of a grid as keys, the least of which comes first.
struct Keys {
    tiling: Tiling,
    value: Program,
    dtype: DType,
    descending: bool,
    /// The key of NaN.
    nan: u64,
}

impl Keys {
    fn bind(binder: &mut Binder, grid: &Grid, value: ExprId, descending: bool, nan_first: bool) -> Self {
        Self {
            tiling: Tiling::new(grid, BLOCK),
            value: Compiler::new(binder, grid, FULL).value(value),
            dtype: binder.body.exprs[value].dtype,
            descending,
            nan: if nan_first { 0 } else { u64::MAX },
        }
    }

    /// Calls `visit` with the row within the strip, the column and the key of each element. That may give the key which
    /// the rest of the row must be below to matter, and elements that surely are not are then passed over.
    ///
    /// # Safety
    /// `rows` must be one of the strips of the tiling.
    unsafe fn visit(
        &self,
        frame: &Frame,
        rows: &Range<usize>,
        mut visit: impl FnMut(usize, usize, u64) -> Option<u64>,
    ) {
        for block in self.tiling.blocks(ROWS, rows) {
            // SAFETY: a block of a strip lies in the grid, and the program has no input. Its result covers the block,
            // and stays until the next run.
            unsafe {
                let values = self.value.run(frame, &block, &[]);
                with_number!(self.dtype, T => for row in 0..rows.len() {
                    let values = frame.slice(values.row::<T>(row), block[COLUMNS].len());
                    self.visit_run(values, |column, key| visit(row, block[COLUMNS].start + column, key));
                });
            }
        }
    }

    #[inline(always)]
    fn visit_run<T: Number>(&self, values: &[T], mut visit: impl FnMut(usize, u64) -> Option<u64>) {
        /// The values that are compared at once, as vectors.
        const GROUP: usize = 16;
        let flip = if self.descending { u64::MAX } else { 0 };
        let mut bar: Option<T> = None;
        for (number, group) in values.chunks(GROUP).enumerate() {
            // A NaN fails these comparisons, and so is visited.
            let is_beyond = |value: T, bar: T| if self.descending { value <= bar } else { value >= bar };
            if let (Some(bar), Ok(group)) = (bar, <&[T; GROUP]>::try_from(group))
                && group.iter().fold(true, |all, &value| all & is_beyond(value, bar))
            {
                continue;
            }
            let mut limit = None;
            for (at, &value) in
                group.iter().enumerate().filter(|&(_, &value)| !bar.is_some_and(|bar| is_beyond(value, bar)))
            {
                limit = visit(number * GROUP + at, if value.is_nan() { self.nan } else { value.rank() ^ flip });
            }
            if limit == Some(0) {
                return;
            }
            bar = limit.filter(|&limit| limit != self.nan).map(|limit| T::of_rank(limit ^ flip)).or(bar);
        }
    }
}

pub struct ArgReduce {
    keys: Keys,
    best: usize,
    positions: usize,
    stores: Program,
}

impl ArgReduce {
    pub fn bind(binder: &mut Binder, length: &Dim, value: ExprId, greatest: bool, nan: Nan) -> Self {
        let grid = Grid::of_rows(&[binder.space(), vec![extent(length)]].concat());
        Self {
            keys: Keys::bind(binder, &grid, value, greatest, nan == Nan::Propagate),
            best: binder.scratch.take::<u64>(BLOCK),
            positions: binder.scratch.take::<i32>(BLOCK),
            stores: store_results(binder),
        }
    }
}

impl Launch for ArgReduce {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each strip has its own rows, and at most a block of them.
        unsafe {
            self.keys.tiling.strips(frame, ROWS, &|frame, rows| {
                let best = frame.slice_mut(frame.own::<u64>(self.best), rows.len());
                let positions = frame.slice_mut(frame.own::<i32>(self.positions), rows.len());
                best.fill(u64::MAX);
                positions.fill(0);
                self.keys.visit(frame, &rows, |row, column, key| {
                    if key < best[row] {
                        (best[row], positions[row]) = (key, column as i32);
                    }
                    Some(best[row]).filter(|&best| best != u64::MAX)
                });
                self.stores.run(frame, &[0..1, rows], &[View::new(positions.as_mut_ptr(), 0)]);
            });
        }
    }
}

pub struct Sort {
    keys: Keys,
    wanted: Range<usize>,
    entries: usize,
    positions: usize,
    stores: Program,
}

impl Sort {
    pub fn bind(binder: &mut Binder, key: ExprId, descending: bool, [start, count]: &[Dim; 2]) -> Self {
        let grid = Grid::of_rows(&binder.space());
        let strip = grid.count(COLUMNS).max(BLOCK);
        Self {
            keys: Keys::bind(binder, &grid, key, descending, descending),
            wanted: extent(start).min(grid.count(COLUMNS))..extent(&(start + count)).min(grid.count(COLUMNS)),
            entries: binder.scratch.take::<u128>(strip),
            positions: binder.scratch.take::<i32>(strip),
            stores: Compiler::new(binder, &grid, FULL).stores(),
        }
    }
}

impl Sort {
    /// Writes the wanted positions of a row, given entries that include theirs.
    fn finish(&self, entries: &mut [u128], positions: &mut [i32]) {
        let Range { start, end } = self.wanted;
        if end < entries.len() {
            entries.select_nth_unstable(end);
        }
        if start > 0 {
            entries[..end].select_nth_unstable(start);
        }
        entries[start..end].sort_unstable();
        positions[start..end]
            .iter_mut()
            .zip(&entries[start..end])
            .for_each(|(position, entry)| *position = *entry as i32);
    }
}

impl Launch for Sort {
    unsafe fn launch(&self, frame: &Frame) {
        /// Entries gather until there are this many more than three times the wanted ones.
        const SPARE: usize = 32;
        if self.wanted.is_empty() {
            return;
        }
        let tiling = &self.keys.tiling;
        let length = tiling.counts[COLUMNS];
        // SAFETY: each strip has its own rows, and is one row or at most a block.
        unsafe {
            tiling.strips(frame, ROWS, &|frame, rows| {
                let entries = frame.slice_mut(frame.own::<u128>(self.entries), rows.len() * length);
                let positions = frame.slice_mut(frame.own::<i32>(self.positions), entries.len());
                // The row that is being read, how many of its entries are kept, and the key that none may reach.
                let (mut current, mut kept, mut limit) = (0, 0, None);
                self.keys.visit(frame, &rows, |row, column, key| {
                    if row != current {
                        self.finish(&mut entries[current * length..][..kept], &mut positions[current * length..]);
                        (current, kept, limit) = (row, 0, None);
                    }
                    if limit.is_none_or(|limit| key < limit) {
                        // With the position below the key, a sort that needs no memory is stable too.
                        entries[row * length + kept] = u128::from(key) << 64 | column as u128;
                        kept += 1;
                        if kept == 3 * self.wanted.end + SPARE {
                            let (_, last, _) = entries[row * length..][..kept].select_nth_unstable(self.wanted.end - 1);
                            (kept, limit) = (self.wanted.end, Some((*last >> 64) as u64));
                        }
                    }
                    limit
                });
                self.finish(&mut entries[current * length..][..kept], &mut positions[current * length..]);
                for block in chunks(self.wanted.clone(), tiling.block[COLUMNS]).map(|columns| [rows.clone(), columns]) {
                    let results = View::new(positions.as_mut_ptr(), length).from::<i32>(0, block[COLUMNS].start);
                    self.stores.run(frame, &block, &[results]);
                }
            });
        }
    }
}
