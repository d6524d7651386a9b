//! Reductions, row norms and scans.

use std::slice::from_raw_parts;

use vitric_ir::Dim;
use vitric_plan::{Expr, Reduction};

use super::Tiling;
use super::fold::{Direction, Fold};
use crate::frame::{Binder, Frame, Launch, extent};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::simd::MAX_LANES;
use crate::vm::{BLOCK, Compiler, FULL, Program, Varies, View};

pub const EACH_ROW: Varies = [true, false];

pub struct Reduce {
    /// The side that the space is on.
    side: usize,
    tiling: Tiling,
    fold: Fold,
    /// For a grid whose columns are the space.
    stores: Program,
}

/// The program that stores the results of a reduction, which lie in one row.
pub fn store_results(binder: &mut Binder) -> Program {
    Compiler::new(binder, &Grid::split(&binder.space(), 0), [false, true]).stores()
}

impl Reduce {
    pub fn bind(binder: &mut Binder, over: &[Dim], reduction: &Reduction) -> Self {
        let body = binder.body;
        let extents: Vec<usize> = body.space.iter().chain(over).map(extent).collect();
        let rank = body.space.len();
        let along = Grid::split(&extents, rank);
        // Vectors should run the way that the loads do, if there is enough that way to fill them.
        let innermost = extents.iter().rposition(|&size| size > 1).unwrap_or(0);
        let contiguous = body.reachable([reduction.value]).into_iter().any(
            |id| matches!(&body.exprs[id].expr, Expr::Load { index, .. } if index.stride(innermost) == Some(Dim::ONE)),
        );
        let (side, direction, grid, widest) = if along.count(ROWS) < 8 || (contiguous && extents[innermost] >= 16) {
            (ROWS, Direction::Along, along, BLOCK)
        } else {
            let widest = along.count(ROWS).div_ceil(binder.threads).next_multiple_of(MAX_LANES).min(128);
            (COLUMNS, Direction::Across, Grid::new(&extents, rank..extents.len(), 0..rank), widest)
        };
        let fold = Fold::bind(binder, &grid, reduction, direction, FULL);
        Self { side, tiling: Tiling::new(&grid, widest), fold, stores: store_results(binder) }
    }
}

impl Launch for Reduce {
    unsafe fn launch(&self, frame: &Frame) {
        let Self { side, tiling, fold, stores } = self;
        // SAFETY: each strip has its own points, and at most a block of them.
        unsafe {
            tiling.strips(frame, *side, &|frame, points| {
                fold.start(frame, points.len());
                tiling.blocks(*side, &points).for_each(|block| fold.absorb(frame, &block, &[]));
                fold.finish(frame, points.len());
                stores.run(frame, &[0..1, points], &[fold.results(frame, 0)]);
            });
        }
    }
}

pub struct Rows {
    tiling: Tiling,
    folds: Vec<Fold>,
    /// Where the views of the results are.
    results: usize,
    stores: Program,
}

impl Rows {
    pub fn bind(binder: &mut Binder, reductions: &[Reduction]) -> Self {
        let grid = Grid::of_rows(&binder.space());
        Self {
            tiling: Tiling::new(&grid, BLOCK),
            folds: reductions.iter().map(|each| Fold::bind(binder, &grid, each, Direction::Along, EACH_ROW)).collect(),
            results: binder.scratch.take::<View>(reductions.len()),
            stores: Compiler::new(binder, &grid, EACH_ROW).stores(),
        }
    }
}

impl Launch for Rows {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each strip has its own rows, and a reduction uses only the results before it.
        unsafe {
            self.tiling.strips(frame, ROWS, &|frame, rows| {
                let results = frame.own::<View>(self.results);
                for (done, fold) in self.folds.iter().enumerate() {
                    fold.start(frame, rows.len());
                    for block in self.tiling.blocks(ROWS, &rows) {
                        fold.absorb(frame, &block, from_raw_parts(results, done));
                    }
                    fold.finish(frame, rows.len());
                    results.add(done).write(fold.results(frame, 1));
                }
                for block in self.tiling.blocks(ROWS, &rows) {
                    self.stores.run(frame, &block, from_raw_parts(results, self.folds.len()));
                }
            });
        }
    }
}

pub struct Scan {
    tiling: Tiling,
    fold: Fold,
    stores: Program,
}

impl Scan {
    pub fn bind(binder: &mut Binder, reduction: &Reduction) -> Self {
        let grid = Grid::of_rows(&binder.space());
        Self {
            tiling: Tiling::new(&grid, BLOCK),
            fold: Fold::bind(binder, &grid, reduction, Direction::Running, FULL),
            stores: Compiler::new(binder, &grid, FULL).stores(),
        }
    }
}

impl Launch for Scan {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each strip has its own rows.
        unsafe {
            self.tiling.strips(frame, ROWS, &|frame, rows| {
                self.fold.start(frame, rows.len());
                for block in self.tiling.blocks(ROWS, &rows) {
                    self.fold.absorb(frame, &block, &[]);
                    self.stores.run(frame, &block, &[self.fold.results(frame, block[COLUMNS].len())]);
                }
            });
        }
    }
}
