//! Segmented reductions, whose rows are cut at bounds that are data.
//!
//! ```text
//! for each few segments, in parallel, and each strip of columns:  compute their bounds
//!     for each block of their rows:  compute its values;  fold each segment's part into that segment's totals
//!     store the totals
//! ```
//!
//! Rows that are only gathered and summed, as in an embedding bag, are added from where they lie.

use std::ops::Range;

use vitric_ir::{Combine, Dim};
use vitric_plan::{ExprId, Reduction};

use super::fold::{Direction, Fold};
use super::sums::GatheredRows;
use super::{Tiling, reduce};
use crate::frame::{Address, Binder, Frame, Launch, chunks, extent};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

pub struct Segments {
    count: usize,
    /// The first row of each segment, and the row after its last, for a grid whose columns are the segments.
    bounds: [Program; 2],
    tiling: Tiling,
    fold: Fold,
    /// The table whose rows are summed, if that is all, and their offsets.
    gathered: Option<(Address, Program)>,
    stores: Program,
}

impl Segments {
    pub fn bind(binder: &mut Binder, rows: &Dim, bounds: [ExprId; 2], reduction: &Reduction) -> Self {
        let extents = [binder.space(), vec![extent(rows)]].concat();
        let (segments, values) = (Grid::new(&extents, 0..0, 0..1), Grid::new(&extents, 2..3, 1..2));
        Self {
            count: extents[0],
            bounds: bounds.map(|bound| Compiler::new(binder, &segments, FULL).value(bound)),
            tiling: Tiling::new(&values, BLOCK),
            fold: Fold::bind(binder, &values, reduction, Direction::Across, FULL),
            gathered: (reduction.combine == Combine::Sum)
                .then(|| Compiler::new(binder, &values, FULL).gathered_rows(reduction.value))
                .flatten(),
            stores: reduce::store_results(binder),
        }
    }

    /// # Safety
    /// The segments and the columns must exist and be no other task's. They may have at most a block of results, and
    /// several segments must have all their columns.
    unsafe fn task(&self, frame: &Frame, segments: Range<usize>, columns: Range<usize>) {
        let Self { bounds, tiling, fold, gathered, stores, .. } = self;
        let (width, results) = (columns.len(), segments.len() * columns.len());
        // SAFETY: the bounds are `i64`, and the plan keeps them within the rows. Each part lies in the block that is held.
        unsafe {
            let [starts, ends] = bounds.each_ref().map(|bound| {
                frame.slice(bound.run(frame, &[0..1, segments.clone()], &[]).row::<i64>(0), segments.len())
            });
            let last = ends.iter().fold(0, |last, &end| last.max(end as usize));
            let (mut held, mut values) = (0..0, View::NONE);
            fold.start(frame, results);
            for (number, (&start, &end)) in starts.iter().zip(ends).enumerate() {
                let mut rest = start as usize..end as usize;
                while !rest.is_empty() {
                    if !held.contains(&rest.start) {
                        let tallest = if gathered.is_some() { BLOCK } else { tiling.block[ROWS] };
                        held = rest.start..last.min(rest.start + tallest);
                        values = match gathered {
                            Some((_, offsets)) => offsets.run(frame, &[held.clone(), 0..1], &[]),
                            None => fold.values(frame, &[held.clone(), columns.clone()]),
                        };
                    }
                    let (done, rows) = (rest.start - held.start, rest.end.min(held.end) - rest.start);
                    match *gathered {
                        Some((table, _)) => frame.run(&GatheredRows {
                            table: frame.at::<f32>(table).wrapping_add(columns.start),
                            offsets: &frame.slice(values.row(0), held.len())[done..],
                            rows,
                            columns: width,
                            totals: fold.totals(frame).add(number * width),
                        }),
                        None => fold.absorb_part(frame, values.from::<u8>(done, 0), [rows, width], number * width),
                    }
                    rest.start += rows;
                }
            }
            fold.finish(frame, results);
            let first = segments.start * tiling.counts[COLUMNS] + columns.start;
            stores.run(frame, &[0..1, first..first + results], &[fold.results(frame, 0)]);
        }
    }
}

impl Launch for Segments {
    unsafe fn launch(&self, frame: &Frame) {
        let [rows, width] = self.tiling.counts;
        // SAFETY: each task has its own segments. Only one is taken at a time if a row is wider than a block.
        unsafe {
            frame.ranges(self.count, width * rows.div_ceil(self.count.max(1)).max(1), &|frame, own| {
                for segments in chunks(own, self.tiling.block[ROWS]) {
                    self.tiling.cuts(COLUMNS).for_each(|columns| self.task(frame, segments.clone(), columns));
                }
            });
        }
    }
}
