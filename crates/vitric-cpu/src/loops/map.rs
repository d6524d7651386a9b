//! Elementwise kernels, which only load, compute and store.
//!
//! ```text
//! map:         for each of its pieces, and each block of that, in parallel:  run the vector program
//! accumulate:  for each strip of the space, in parallel;  for each block of steps, in order:  run it
//! ```

use vitric_ir::{Combine, Dim};

use super::Tiling;
use crate::frame::{Binder, Frame, Launch, extent};
use crate::grid::{COLUMNS, Grid, ROWS, lone_variable};
use crate::simd::MAX_LANES;
use crate::vm::{BLOCK, Compiler, FULL, Program};

pub struct Map {
    pieces: Vec<Piece>,
}

struct Piece {
    tiling: Tiling,
    stores: Program,
}

/// The columns are the last axis, and as many more as every index runs straight through.
fn widest_columns(binder: &Binder) -> Grid {
    let space = binder.space();
    let straight = |split: usize| {
        let grid = Grid::split(&space, split);
        binder.body.indices().all(|index| {
            let irregular = index.terms().iter().filter(|term| lone_variable(&term.factors).is_none());
            let mut atoms = irregular.flat_map(|term| &term.factors);
            grid.walk(COLUMNS, index).stride().is_some()
                && !atoms.any(|atom| atom.any(&mut |leaf| (split..space.len()).any(|axis| leaf.is_var(axis))))
        })
    };
    let last = space.iter().rposition(|&size| size > 1).unwrap_or(0);
    Grid::split(&space, (0..last).rev().take_while(|&split| straight(split)).last().unwrap_or(last))
}

impl Map {
    pub fn bind(binder: &mut Binder) -> Self {
        let pieces = match binder.body.pieces() {
            Some(pieces) => pieces.iter().map(|piece| binder.with_body(piece, Piece::bind)).collect(),
            None => vec![Piece::bind(binder)],
        };
        Self { pieces }
    }
}

impl Launch for Map {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each piece was bound for this frame.
        self.pieces.iter().for_each(|piece| unsafe { piece.launch(frame) });
    }
}

impl Piece {
    fn bind(binder: &mut Binder) -> Self {
        let grid = widest_columns(binder);
        let stores = Compiler::new(binder, &grid, FULL).stores();
        // A transposition uses whole cache lines on both sides only if its blocks have enough rows.
        let widest = if stores.scatters() { BLOCK >> grid.count(ROWS).min(16).ilog2() } else { BLOCK };
        Self { tiling: Tiling::new(&grid, widest), stores }
    }
}

impl Launch for Piece {
    unsafe fn launch(&self, frame: &Frame) {
        let Tiling { counts, block } = self.tiling;
        let [down, across] = [ROWS, COLUMNS].map(|side| counts[side].div_ceil(block[side]));
        let cut = |side, number| self.tiling.cut(side, number);
        // SAFETY: different points store to different elements.
        unsafe {
            frame.ranges(down * across, BLOCK, &|frame, numbers| {
                for number in numbers {
                    self.stores.run(frame, &[cut(ROWS, number / across), cut(COLUMNS, number % across)], &[]);
                }
            });
        }
    }
}

/// The points are one side of a grid, and the steps, which are combined in order, the other.
pub struct Accumulate {
    /// The side of the points.
    side: usize,
    tiling: Tiling,
    stores: Program,
}

impl Accumulate {
    pub fn bind(binder: &mut Binder, over: &[Dim], combine: Combine) -> Self {
        let extents: Vec<usize> = binder.body.space.iter().chain(over).map(extent).collect();
        let rank = binder.body.space.len();
        let across = Grid::new(&extents, rank..extents.len(), 0..rank);
        // The columns should run the way that the updates lie.
        let runs_along = |side: usize| binder.body.indices().any(|index| across.walk(side, index).stride() == Some(1));
        let (side, grid, widest) = if across.count(COLUMNS) > 1 && runs_along(ROWS) && !runs_along(COLUMNS) {
            (ROWS, Grid::split(&extents, rank), BLOCK)
        } else {
            let share = across.count(COLUMNS).div_ceil(binder.threads).next_multiple_of(MAX_LANES);
            (COLUMNS, across, share.clamp(1, BLOCK))
        };
        Self {
            side,
            tiling: Tiling::new(&grid, widest),
            stores: Compiler::new(binder, &grid, FULL).accumulation(combine),
        }
    }
}

impl Launch for Accumulate {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: different points store to different elements.
        unsafe {
            self.tiling.strips(frame, self.side, &|frame, points| {
                for block in self.tiling.blocks(self.side, &points) {
                    self.stores.run(frame, &block, &[]);
                }
            });
        }
    }
}
