//! Reductions, row norms and scans. Each runs its strips in parallel.
//!
//! ```text
//! reduction:  for each block along the reduced axes:  fold it in;  then store the totals
//! row norm:   for each reduction:  fold the rows, given the totals before it;  then store each block of the rows
//! scan:       for each block of the rows:  fold it in, and store its running totals
//! ```

use std::ops::Range;

use vitric_ir::{Combine, Dim};
use vitric_plan::{Anchor, Body, Expr, Reduction, data_in};

use super::Tiling;
use super::fold::{Direction, Fold};
use crate::frame::{Binder, Frame, Launch, extent};
use crate::grid::{COLUMNS, Grid, ROWS};
use crate::simd::MAX_LANES;
use crate::vm::{BLOCK, Compiler, FULL, Program, Varies, View};

pub const EACH_ROW: Varies = [true, false];
const EACH_COLUMN: Varies = [false, true];

pub struct Reduce {
    /// The side that the space is on.
    side: usize,
    /// The grid is this many of the tiling, one below the other, each for its own points.
    sheets: usize,
    tiling: Tiling,
    fold: Fold,
    /// For a grid whose columns are the space.
    stores: Program,
}

/// The program that stores the results of a reduction, which lie in one row.
pub fn store_results(binder: &mut Binder) -> Program {
    Compiler::new(binder, &Grid::split(&binder.space(), 0), EACH_COLUMN).stores()
}

/// A reduction of a few terms at many points as a map, if that is faster. Each term then has indices of its own, which
/// vary along the rows or along the columns where together they would vary along both.
pub fn unrolled(body: &Body) -> Option<Body> {
    const MOST_TERMS: usize = 32;
    const MOST_EXPRESSIONS: usize = 2048;
    const LEAST_POINTS: usize = 256;
    let Anchor::Reduce { reduction, .. } = &body.anchor else { return None };
    let terms = body.anchor.depth().size().filter(|&terms| terms <= MOST_TERMS)?;
    let gathers = body.indices().any(|index| !data_in(index).is_empty());
    // Only an interpolation can do without the precision that other sums of floats have.
    let is_exact = body.exprs[reduction.value].dtype.is_integer()
        || matches!(reduction.combine, Combine::Max(_) | Combine::Min(_));
    let is_short = terms * body.reachable([reduction.value]).len() <= MOST_EXPRESSIONS;
    let is_wide = body.space.iter().map(extent).product::<usize>() >= LEAST_POINTS;
    (is_short && is_wide && (is_exact || (gathers && reduction.combine == Combine::Sum))).then(|| body.unrolled())?
}

impl Reduce {
    pub fn bind(binder: &mut Binder, over: &[Dim], reduction: &Reduction) -> Self {
        let body = binder.body;
        let extents: Vec<usize> = body.space.iter().chain(over).map(extent).collect();
        let rank = body.space.len();
        let along = Grid::split(&extents, rank);
        let exprs = body.reachable([reduction.value]).into_iter().map(|id| &body.exprs[id].expr);
        let loads: Vec<&Dim> =
            exprs.filter_map(|expr| if let Expr::Load { index, .. } = expr { Some(index) } else { None }).collect();
        // Vectors should run the way that the loads do, if there is enough that way to fill them.
        let innermost = extents.iter().rposition(|&size| size > 1).unwrap_or(0);
        let contiguous = extents.get(innermost) >= Some(&MAX_LANES)
            && loads.iter().any(|index| index.stride(innermost) == Some(Dim::ONE));
        // A window that is clamped to its image mixes the outer axes with its taps, so those must share a side.
        let clamped = loads.iter().any(|index| (rank..extents.len()).any(|tap| index.stride(tap).is_none()));
        let split = if clamped && extents[..rank].last() >= Some(&8) { rank - 1 } else { 0 };

        let (side, direction, grid, widest) = if split == 0 && (along.count(ROWS) < 8 || contiguous) {
            (ROWS, Direction::Along, along, BLOCK)
        } else {
            let grid = Grid::new(&extents, (0..split).chain(rank..extents.len()), split..rank);
            let share = if split == 0 { grid.count(COLUMNS).div_ceil(binder.threads) } else { BLOCK };
            (COLUMNS, Direction::Across, grid, share.next_multiple_of(MAX_LANES).min(128))
        };
        let sheets = extents[..split].iter().product();
        let mut tiling = Tiling::new(&grid, widest);
        tiling.counts[ROWS] /= sheets;
        let fold = Fold::bind(binder, &grid, reduction, direction, FULL);
        Self { side, sheets, tiling, fold, stores: store_results(binder) }
    }
}

impl Launch for Reduce {
    unsafe fn launch(&self, frame: &Frame) {
        let &Self { side, sheets, ref tiling, ref fold, ref stores } = self;
        let shift = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        // SAFETY: each strip has its own points, and at most a block of them.
        unsafe {
            tiling.sheets(frame, sheets, side, &|frame, sheet, points| {
                fold.start(frame, points.len());
                for [rows, columns] in tiling.blocks(side, &points) {
                    fold.absorb(frame, &[shift(rows, sheet * tiling.counts[ROWS]), columns], &[]);
                }
                fold.finish(frame, points.len());
                stores.run(frame, &[0..1, shift(points, sheet * tiling.counts[side])], &[fold.results(frame, 0)]);
            });
        }
    }
}

pub struct Rows {
    /// The side of the grid that counts the rows. It is the columns where neighbouring rows are neighbours in memory,
    /// as in a softmax over channels.
    side: usize,
    tiling: Tiling,
    folds: Vec<Fold>,
    /// Where the views of the results are.
    results: usize,
    stores: Program,
}

impl Rows {
    pub fn bind(binder: &mut Binder, reductions: &[Reduction]) -> Self {
        /// So many rows side by side are still in the cache for their next pass.
        const ABREAST: usize = 256;
        let space = binder.space();
        let last = space.len() - 1;
        let runs_along = |axis: usize| binder.body.indices().any(|index| index.stride(axis) == Some(Dim::ONE));
        let lie_abreast = last > 0 && space[last - 1] >= MAX_LANES && runs_along(last - 1) && !runs_along(last);
        let (side, grid, widest, direction, results) = match lie_abreast {
            true => (COLUMNS, Grid::new(&space, last..last + 1, 0..last), ABREAST, Direction::Across, EACH_COLUMN),
            false => (ROWS, Grid::of_rows(&space), BLOCK, Direction::Along, EACH_ROW),
        };
        Self {
            side,
            tiling: Tiling::new(&grid, widest),
            folds: reductions.iter().map(|each| Fold::bind(binder, &grid, each, direction, results)).collect(),
            results: binder.scratch.take::<View>(reductions.len()),
            stores: Compiler::new(binder, &grid, results).stores(),
        }
    }
}

impl Launch for Rows {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each strip has its own rows, and a reduction uses only the results before it.
        unsafe {
            self.tiling.strips(frame, self.side, &|frame, rows| {
                let results = frame.own::<View>(self.results);
                for (done, fold) in self.folds.iter().enumerate() {
                    fold.start(frame, rows.len());
                    for block in self.tiling.blocks(self.side, &rows) {
                        fold.absorb(frame, &block, frame.slice(results, done));
                    }
                    fold.finish(frame, rows.len());
                    frame.slice_mut(results, self.folds.len())[done] =
                        fold.results(frame, usize::from(self.side == ROWS));
                }
                for block in self.tiling.blocks(self.side, &rows) {
                    self.stores.run(frame, &block, frame.slice(results, self.folds.len()));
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
