//! What happens to an anchor's result, in up to three stages. Each stores to the buffer if no other follows it, and
//! otherwise to a block that stays in the first-level cache.
//!
//! ```text
//! in the microkernel's registers:  its `Finish`
//! a tile at a time:                the other `Step`s
//! a block at a time:               a vector program for whatever is left
//! ```

use std::ops::Range;

use itertools::Itertools;
use vitric_ir::DType;
use vitric_plan::Store;

use super::finish::{Finish, PerColumn, Row};
use super::requantise::Requantise;
use super::stepper::Stepper;
use super::steps::{Operand, Plane, Step, steps};
use super::tile::{HEIGHT, Sweep, Tiles};
use crate::frame::{Binder, Frame, chunks};
use crate::grid::Grid;
use crate::simd::MAX_LANES;
use crate::vm::{BLOCK, Block, Compiler, FULL, Program, View};

/// The elements of a block, which shares the first-level cache with the microkernel's operands.
const BETWEEN_STAGES: usize = BLOCK / 2;

/// Steps, of which the first few are what a [`Finish`] does.
pub struct Stages {
    to_float: bool,
    scales: Option<Operand>,
    biases: Option<Operand>,
    residual: Option<Plane>,
    bounds: Option<[f32; 2]>,
    /// Only if there are no other steps.
    requantise: Option<Requantise<Plane>>,
    others: Vec<Step>,
}

impl Operand {
    fn is_per_column(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Plane(Plane { stride: 0, .. }))
    }
}

impl Stages {
    pub fn new(steps: Vec<Step>) -> Self {
        let mut steps = steps.into_iter().peekable();
        let to_float = steps.next_if(|step| matches!(step, Step::ToFloat)).is_some();
        let mut operand = |wanted: fn(&Step) -> bool| match steps.next_if(wanted) {
            Some(Step::Add(operand) | Step::Mul(operand)) => Some(operand),
            _ => None,
        };
        let scales = operand(|step| matches!(step, Step::Mul(operand) if operand.is_per_column()));
        let biases = operand(|step| matches!(step, Step::Add(operand) if operand.is_per_column()));
        let residual = match operand(|step| matches!(step, Step::Add(Operand::Plane(_)))) {
            Some(Operand::Plane(plane)) => Some(plane),
            _ => None,
        };
        let bounds = match steps.next_if(|step| matches!(step, Step::Clamp(..))) {
            Some(Step::Clamp(low, high)) => Some([low, high]),
            _ => None,
        };
        Self { to_float, scales, biases, residual, bounds, requantise: None, others: steps.collect() }
    }

    /// Those that do all of a store in registers, if it ends in a requantisation, and where it goes.
    fn requantising(binder: &Binder, grid: &Grid, store: &Store) -> Option<(Self, Plane)> {
        let (requantise, output, source) = Requantise::of(binder, grid, store)?;
        let (steps, last) = steps(binder, grid, 0, &[source]);
        let stages = Self { requantise: Some(requantise), ..Self::new(steps) };
        (last == Some(source) && stages.others.is_empty()).then_some((stages, output))
    }

    /// The first stage of the block that starts at this row and column of the grid.
    #[inline(always)]
    pub fn finish(&self, frame: &Frame, [row, column]: [usize; 2], output: View) -> Finish {
        let per_column = |operand: &Option<Operand>| match operand {
            Some(Operand::Plane(plane)) => PerColumn { start: plane.view(frame, 0, column).row(0), step: 1 },
            Some(Operand::Constant(row)) => PerColumn { start: row.as_ptr().cast(), step: 0 },
            _ => PerColumn::NONE,
        };
        Finish {
            to_float: self.to_float,
            requantise: self.requantise.as_ref().map(|own| own.of_block(|plane| plane.view(frame, row, column))),
            scales: per_column(&self.scales),
            biases: per_column(&self.biases),
            residual: self.residual.map_or(View::NONE, |plane| plane.view(frame, row, column)),
            bounds: self.bounds,
            ..Finish::plain(output)
        }
    }

    /// The second stage, in place.
    ///
    /// # Safety
    /// The block must lie in the grid, and `values` must cover it and be this task's own.
    pub unsafe fn take_others(&self, frame: &Frame, block: &Block, values: View) {
        if !self.others.is_empty() {
            let steps = &self.others;
            // SAFETY: this function's own contract.
            unsafe { frame.run(&Stepper { frame, steps, block, input: values, output: values }) };
        }
    }
}

/// The stage that stores.
enum Outlet {
    Finish(Plane),
    Steps(Plane),
    Program(Program),
}

pub struct Epilogue {
    stages: Stages,
    outlet: Outlet,
    /// The offset of the block in the scratch memory.
    block: usize,
}

impl Epilogue {
    pub fn bind(binder: &mut Binder, grid: &Grid) -> Self {
        let body = binder.body;
        let block = binder.scratch.take::<f32>(BETWEEN_STAGES);
        let only_store = body.stores.iter().exactly_one().ok().filter(|store| store.guard.is_none());
        if let Some((stages, output)) = only_store.and_then(|store| Stages::requantising(binder, grid, store)) {
            return Self { stages, outlet: Outlet::Finish(output), block };
        }
        let (steps, last) = steps(binder, grid, 0, &body.stored().collect_vec());
        let stages = Stages::new(steps);
        let direct = only_store
            .filter(|store| Some(store.value) == last)
            .and_then(|store| Plane::of(binder, grid, store.slot, &store.index, &[DType::F32, DType::I32]));
        let outlet = match direct {
            Some(output) if stages.others.is_empty() => Outlet::Finish(output),
            Some(output) => Outlet::Steps(output),
            None => Outlet::Program(Compiler::new(binder, grid, FULL).given(last).stores()),
        };
        Self { stages, outlet, block }
    }

    /// The most rows that [`Self::around`] takes of so many columns.
    pub fn tallest(&self, columns: usize) -> usize {
        match self.outlet {
            Outlet::Finish(_) => u32::MAX as usize,
            _ => BETWEEN_STAGES / columns.next_multiple_of(MAX_LANES),
        }
    }

    /// Has `compute` apply a finish to the results of a block, and then does the rest.
    ///
    /// # Safety
    /// The block must lie in the grid, be no other task's, and be no taller than [`Self::tallest`].
    #[inline(always)]
    pub unsafe fn around(&self, frame: &Frame, block: &Block, compute: impl FnOnce(Finish)) {
        let (corner, columns) = ([block[0].start, block[1].start], block[1].len());
        let results = match &self.outlet {
            Outlet::Finish(plane) => plane.view(frame, corner[0], corner[1]),
            Outlet::Program(_) => View::new(frame.own::<f32>(self.block), columns),
            _ => View::new(frame.own::<f32>(self.block), columns.next_multiple_of(MAX_LANES)),
        };
        compute(self.stages.finish(frame, corner, results));
        // SAFETY: a plane has an element for each point of the grid, and `bind` reserved the results of the block.
        unsafe {
            match &self.outlet {
                Outlet::Finish(_) => {}
                Outlet::Steps(plane) => {
                    let (steps, output) = (&self.stages.others, plane.view(frame, corner[0], corner[1]));
                    frame.run(&Stepper { frame, steps, block, input: results, output });
                }
                Outlet::Program(stores) => {
                    self.stages.take_others(frame, block, results);
                    stores.run(frame, block, &[results]);
                }
            }
        }
    }

    /// Computes and stores the tiles of a sweep, whose first row and column are at `corner` in the grid.
    ///
    /// # Safety
    /// The sweep must be safe, lie in the grid and be no other task's. `carry` must cover it, or be [`View::NONE`].
    pub unsafe fn sweep(&self, sweep: &Sweep, [row, column]: [usize; 2], carry: View) {
        let tiles = sweep.tiles;
        for group in chunks(0..tiles.count, self.tallest(sweep.columns) / HEIGHT) {
            let rows = tiles.rows(group.start).start..tiles.rows(group.end - 1).end;
            let block = [row + rows.start..row + rows.end, column..column + sweep.columns];
            let carry = carry.from::<f32>(rows.start, 0);
            // SAFETY: the group is no taller than a block, and its finish covers it.
            unsafe { self.around(sweep.frame, &block, |finish| sweep.some(group, &Finish { carry, ..finish })) };
        }
    }

    /// Stores results, within one panel, that are already in memory.
    ///
    /// # Safety
    /// The rows and columns must lie in the grid and be no other task's, and the results must cover them.
    pub unsafe fn finish(&self, frame: &Frame, rows: Range<usize>, columns: &Range<usize>, results: View) {
        let nothing = Sweep::new(frame, Tiles::new(rows.len()), columns.len());
        // SAFETY: the sweep has no segments, so it reads only what it carries.
        unsafe { self.sweep(&nothing, [rows.start, columns.start], results) }
    }

    /// Stores the `f32` results of one row, across any number of panels.
    ///
    /// # Safety
    /// As for [`Self::finish`]. The columns must start a vector.
    pub unsafe fn finish_row(&self, frame: &Frame, row: usize, columns: Range<usize>, results: *const f32) {
        for some in chunks(columns.clone(), BETWEEN_STAGES) {
            let (results, count) = (results.wrapping_add(some.start - columns.start), some.len());
            // SAFETY: one row of these columns fits a block, which the results and the finish cover.
            unsafe { self.around(frame, &[row..row + 1, some], |finish| frame.run(&Row { finish, results, count })) };
        }
    }
}
