//! The blocked GEMM: the loops around the microkernels, which products, convolutions and pools all share.
//!
//! A convolution is an implicit GEMM, whose rows are windows that are read in place. A single row is a GEMV.
//!
//! ```text
//! convert the left operand if it is not f32, and pack the right one unless it is constant
//! for each batch and part (some rows by some panels), in parallel
//!     locate the segments of each tile's rows
//!     for each stretch of the depth
//!         for each panel                   widened first, if its weights are narrow
//!             for each tile of rows:  microkernel, from the sums that the last stretch carried
//!             after the last stretch the sums go through the epilogue instead
//! ```

use std::ops::Range;
use std::slice::from_raw_parts;

use super::blocking::{Problem, Stretch, Tasks, stretches};
use super::cache;
use super::depthwise::{Lines, RUN, Runs};
use super::epilogue::Epilogue;
use super::input::Input;
use super::matrix_unit::{self, MatrixUnit, Panel};
use super::narrow::{Narrow, Purpose};
use super::pack::Form;
use super::streams::{Stream, Streams, Upcoming};
use super::tile::{Ahead, HEIGHT, Operation, Tile, Tiles, Word};
use super::weights::Weights;
use super::window::{Rows, Source};
use crate::frame::{Binder, Frame, Launch, chunks};
use crate::grid::{Grid, Walk};
use crate::simd::{Isa, MATRIX_SIDE, MAX_LANES, Matrix};
use crate::vm::View;

/// The most words of the depth in one pass, and the most rows in a task: together they fill the cache.
const DEEPEST: usize = 512;
const TALLEST: usize = 44 * HEIGHT;
/// Each stretch adds to the carried sums once, so a huge depth gets longer ones, lest those sums drift.
const MOST_STRETCHES: usize = 2048;

/// Batches of matrices to multiply.
pub struct Operands {
    pub operation: Operation,
    pub input: Input,
    pub stream: Option<Stream>,
    pub rows: Rows,
    /// For a depthwise convolution whose sums need no microkernel.
    pub lines: Option<Lines>,
    /// A pool has none.
    pub weights: Option<Weights>,
    /// The rows and columns of one batch's result.
    pub shape: [usize; 2],
    /// For each batch, the byte offset of its input and the number of its weights.
    pub batches: [Walk; 2],
    /// How far each batch's result lies from the last in the grid: below it, or for a group beside it.
    pub batch_step: [usize; 2],
    /// The bytes of input that each further row brings.
    pub row_bytes: usize,
}

pub struct Product {
    operands: Operands,
    epilogue: Epilogue,
    streams: Streams,
    tasks: Tasks,
    stretches: Vec<Stretch>,
    /// Whether a single row meets floats, which then need no microkernel.
    single: bool,
    /// What takes the place of the microkernels, if anything.
    matrix_unit: Option<MatrixUnit>,
    /// Offsets in the scratch memory: of each tile's [`Source`], of the room for those, of the sums that are carried
    /// from one stretch to the next, and of widened weights.
    sources: usize,
    room: usize,
    carried: usize,
    widened: usize,
}

/// One task's rows, on one panel and one stretch.
struct Pass<'a> {
    batch: usize,
    rows: &'a Range<usize>,
    sources: &'a [Source],
    upcoming: &'a Upcoming,
    columns: Range<usize>,
    stretch: usize,
    carried: *mut f32,
    /// The panel, and the weights that the next pass will read.
    panel: *const u8,
    next: *const u8,
}

impl Product {
    pub fn bind(binder: &mut Binder, operands: Operands) -> Self {
        let (isa, [rows, columns], segments) = (binder.isa, operands.shape, operands.rows.segments());
        let matrices = operands.weights.as_ref().map(|weights| &weights.matrices);
        let narrow = matrices.is_some_and(|matrices| !matches!(matrices.form, Form::Words(_)));
        let run = matrices.map_or(1, |matrices| matrices.run());
        let single = operands.operation == Operation::Product(Word::Float) && rows == 1 && segments == 1;
        let has_unit = !narrow && MatrixUnit::suits(isa, operands.operation, rows, segments * run);
        let (deepest, tallest) = match operands.operation {
            _ if has_unit => (matrix_unit::DEEPEST, 16 * MATRIX_SIDE),
            Operation::Product(_) if single => (run.max(1), HEIGHT),
            Operation::Product(_) if narrow && rows < 8 * HEIGHT => (4096 / isa.panel(), 8 * HEIGHT),
            Operation::Product(_) => (DEEPEST, TALLEST),
            _ if operands.lines.is_some() => (segments, 8 * HEIGHT),
            _ => (segments, 5 * HEIGHT),
        };
        let multiplies = matches!(operands.operation, Operation::Product(_));
        let deepest = deepest.max(segments * run / MOST_STRETCHES / MAX_LANES * MAX_LANES);
        let problem = Problem {
            batches: operands.batches[0].count(),
            rows,
            panels: columns.div_ceil(isa.panel()),
            filled: columns.div_ceil(isa.lanes()) as f64 / (isa.panel() / isa.lanes()) as f64,
            row_bytes: operands.row_bytes,
            unit: operands.lines.map_or(if has_unit { MATRIX_SIDE } else { HEIGHT }, |lines| lines.unit()),
            panel_bytes: if multiplies { 4 * segments * run * isa.panel() } else { 0 },
            tallest: tallest.min((cache() / (4 * operands.rows.room())).max(1) * HEIGHT),
            cost: 2 * segments * run * HEIGHT.div_ceil(rows) + 8,
        };
        let tasks = Tasks::new(&problem, binder.threads);
        let stretches = stretches(segments, run, deepest);
        let [tallest, widest] = tasks.largest;
        let carried = match operands.lines {
            Some(_) => tallest + RUN,
            None => tallest * widest * usize::from(has_unit || stretches.len() > 1),
        };
        let grid = Grid::of_rows(&binder.space());
        // A deep product leaves the processor enough time to fetch by itself.
        let in_order = problem.batches == 1
            && widest == problem.panels
            && (1..=128).contains(&(problem.panel_bytes / 4 / isa.panel()));
        Self {
            epilogue: Epilogue::bind(binder, &grid),
            streams: if in_order { Streams::bind(binder, &grid, operands.stream) } else { Streams::default() },
            sources: binder.scratch.take::<Source>(tallest.div_ceil(HEIGHT)),
            room: binder.scratch.take::<u32>(tallest.div_ceil(HEIGHT) * operands.rows.room()),
            carried: binder.scratch.take::<f32>(carried * isa.panel()),
            widened: binder.scratch.take::<f32>(if narrow && !single { deepest } else { 1 } * isa.panel()),
            single,
            matrix_unit: has_unit.then(|| MatrixUnit::bind(binder, operands.operation, tallest, &stretches)),
            operands,
            tasks,
            stretches,
        }
    }

    /// Converts and packs the operands.
    ///
    /// # Safety
    /// It must be called before the tasks, and not from one of them.
    pub unsafe fn prepare(&self, frame: &Frame) {
        // SAFETY: both need only a frame that fits, and no task is running yet.
        unsafe {
            self.operands.input.prepare(frame);
            self.operands.weights.iter().for_each(|weights| weights.prepare(frame));
        }
    }

    /// Computes any rows of the first batch on this thread, once the operands are prepared.
    ///
    /// # Safety
    /// The rows must exist, the image must hold their windows, and no other task may touch their outputs.
    pub unsafe fn rows(&self, frame: &Frame, rows: Range<usize>) {
        let [tallest, widest] = self.tasks.largest;
        for rows in chunks(rows, tallest) {
            for panels in chunks(0..self.operands.shape[1].div_ceil(frame.isa.panel()), widest) {
                // SAFETY: these are some of the given rows, and neither they nor the panels are more than the largest
                // task has.
                unsafe { self.task(frame, 0, rows.clone(), panels, &Streams::default()) };
            }
        }
    }

    /// # Safety
    /// The operands must be prepared. The batch, the rows and the panels must exist and be those of no other task, and
    /// must be no more than the largest task has.
    unsafe fn task(&self, frame: &Frame, batch: usize, rows: Range<usize>, panels: Range<usize>, streams: &Streams) {
        let Operands { input, weights, shape, batches, .. } = &self.operands;
        let tiles = Tiles::new(rows.len());
        let width = frame.isa.panel();
        let origin = frame.at::<u8>(input.origin).wrapping_offset(batches[0].offset(batch));
        if let (Some(lines), Some(weights)) = (&self.operands.lines, weights) {
            let columns = chunks(panels.start * width..shape[1].min(panels.end * width), width);
            // SAFETY: the rows are the task's, and these columns are one of its panels.
            return columns.for_each(|columns| unsafe { self.runs(frame, lines, weights, rows.clone(), &columns) });
        }
        // SAFETY: `bind` reserved a source and its room for each tile.
        let sources = unsafe { frame.slice_mut(frame.own::<Source>(self.sources), tiles.count) };
        for (tile, source) in sources.iter_mut().enumerate() {
            let own = tiles.rows(tile);
            let room = frame.own::<u32>(self.room).wrapping_add(tile * self.operands.rows.room());
            // SAFETY: as above, and the rows are the operand's.
            *source =
                unsafe { self.operands.rows.locate(frame, origin, rows.start + own.start..rows.start + own.end, room) };
        }

        let turns = tiles.count * panels.len() * self.stretches.len();
        let upcoming = &streams.upcoming(frame, rows.end..rows.end + rows.len(), shape[0], turns);
        let matrix = batches[1].offset(batch) as usize;
        let first = weights.as_ref().map_or(std::ptr::null(), |weights| weights.panel(frame, matrix, 0));
        let panel_bytes = weights.as_ref().map_or(0, |weights| weights.matrices.panel_start(frame.isa, 0, width));
        let height = rows.len().next_multiple_of(if self.matrix_unit.is_some() { MATRIX_SIDE } else { 1 });
        for stretch in 0..self.stretches.len() {
            if let Some(unit) = &self.matrix_unit {
                // SAFETY: these are the sources of the task's rows.
                unsafe { unit.gather(frame, sources, rows.len(), &self.stretches[stretch]) };
            }
            for panel in panels.clone() {
                let (next_panel, next_row) = match self.stretches.get(stretch + 1) {
                    _ if panel + 1 < panels.end => (panel + 1, self.stretches[stretch].rows.start),
                    Some(next) => (panels.start, next.rows.start),
                    None => (if panels.end * width < shape[1] { panels.end } else { 0 }, 0),
                };
                let skipped = weights.as_ref().map_or(0, |weights| weights.matrices.bytes_before(next_row));
                let next_width = width.min(shape[1] - next_panel * width).next_multiple_of(frame.isa.lanes());
                let pass = Pass {
                    batch,
                    rows: &rows,
                    sources,
                    upcoming,
                    columns: panel * width..shape[1].min((panel + 1) * width),
                    stretch,
                    carried: frame.own::<f32>(self.carried).wrapping_add((panel - panels.start) * width * height),
                    panel: first.wrapping_add(panel * panel_bytes),
                    next: first.wrapping_add(next_panel * panel_bytes + skipped * next_width),
                };
                // SAFETY: the pass lies within the operands.
                unsafe { self.pass(frame, &pass) };
            }
        }
    }

    /// # Safety
    /// As for [`Self::task`], with the columns of one panel.
    unsafe fn runs(&self, frame: &Frame, lines: &Lines, weights: &Weights, rows: Range<usize>, columns: &Range<usize>) {
        let origin = frame.at::<f32>(self.operands.input.origin).wrapping_add(columns.start).cast();
        let weights = weights.panel(frame, 0, columns.start).cast();
        let sums = frame.own(self.carried);
        let channels = columns.len();
        let carry = View::new(sums, channels.next_multiple_of(frame.isa.lanes()));
        // SAFETY: the image has the channels of these columns, whose panel this is. `bind` reserved sums for the
        // tallest task and one more run, and the rows lie in the grid.
        unsafe {
            frame.run(&Runs { lines, origin, outputs: rows.clone(), channels, weights, sums });
            self.epilogue.finish(frame, rows, columns, carry);
        }
    }

    /// The words that a pass multiplies by, or the sums of a single row, and the bytes of one row of the panel.
    ///
    /// # Safety
    /// As for [`Self::pass`]. `width` must be that of the pass's panel.
    unsafe fn weights(&self, frame: &Frame, pass: &Pass, width: usize) -> (*const f32, usize) {
        let Some(Weights { matrices, .. }) = &self.operands.weights else { return (std::ptr::null(), 0) };
        let rows = self.stretches[pass.stretch].rows.clone();
        if matches!(matrices.form, Form::Words(_)) && !self.single {
            return (pass.panel.wrapping_add(width * matrices.bytes_before(rows.start)).cast(), 4 * width);
        }
        let to = frame.own(self.widened);
        let Source { base, segments } = pass.sources[0];
        // SAFETY: a source has a segment, and `bind` reserved room for the sums or for a stretch.
        unsafe {
            let left = base.wrapping_offset((*segments)[0]).cast();
            let purpose = if self.single { Purpose::Multiply(left) } else { Purpose::Widen };
            frame.run(&Narrow { matrices, panel: pass.panel, width, rows, purpose, to });
        }
        (to, width * (matrices.bytes_before(2) - matrices.bytes_before(0)) / 2)
    }

    /// # Safety
    /// The pass must be one that [`Self::task`] makes, after those of the stretches before it.
    #[inline(always)]
    unsafe fn pass(&self, frame: &Frame, pass: &Pass) {
        let Operands { operation, batch_step, .. } = self.operands;
        let Stretch { segments, words, rows: steps } = &self.stretches[pass.stretch];
        let tiles = Tiles::new(pass.rows.len());
        let width = pass.columns.len().next_multiple_of(frame.isa.lanes());
        // SAFETY: the pass is of this product, and `width` is that of its panel.
        let (weights, row_bytes) = unsafe { self.weights(frame, pass, width) };
        let ahead = Ahead::spread(pass.next, row_bytes, tiles);
        let skipped = match operation {
            Operation::Product(_) => 4 * words.start,
            Operation::Depthwise(Word::Quad) => pass.columns.start,
            _ => 4 * pass.columns.start,
        };
        let carried = View::new(pass.carried, width);
        let mut carry = match operation {
            _ if pass.stretch > 0 => carried,
            _ if self.single => View::new(weights.cast_mut(), 0),
            Operation::Product(Word::Quad) | Operation::Depthwise(Word::Quad) => View::new(pass.panel.cast_mut(), 0),
            _ => View::NONE,
        };
        let is_last = pass.stretch + 1 == self.stretches.len();
        if let Some(unit) = &self.matrix_unit {
            let as_matrix = |view: View| Matrix { start: view.start.cast(), stride: view.stride as usize };
            let panel = Panel { weights, width, depth: steps.len(), ahead: pass.next };
            let start = (!carry.start.is_null()).then(|| as_matrix(carry));
            // SAFETY: `task` has gathered this stretch, and `bind` reserved carried sums in whole registers.
            unsafe { unit.multiply(frame, pass.rows.len(), &panel, start, as_matrix(carried)) };
            if !is_last {
                return;
            }
            carry = carried;
        }
        // Without a depth, a tile only takes the sums that are carried through the epilogue.
        let depth = if self.single || self.matrix_unit.is_some() { 0 } else { words.len() };
        let segments = if self.matrix_unit.is_some() { &(0..0) } else { segments };
        let mut tile = Tile { operation, depth, weights, ahead, ..Tile::new(frame, width) };
        tile.finish.carry = carry;
        let aim = |tile: &mut Tile, number: usize, row: usize| {
            pass.upcoming.fetch_some();
            let source = pass.sources[number];
            // SAFETY: `locate` has listed every segment of the tile.
            tile.segments = unsafe { from_raw_parts(source.segments.add(segments.start), segments.len()) };
            tile.base = source.base.wrapping_add(skipped);
            (tile.ahead.start, tile.finish.carry.start) = (ahead.share(number, steps.len()), carry.row(row));
        };
        let [row, column] = batch_step.map(|step| step * pass.batch);
        let columns = column + pass.columns.start..column + pass.columns.end;
        // SAFETY: these are the batch's own rows and columns of the grid, and `bind` reserved the carried sums.
        unsafe {
            if !is_last {
                tile.sweep(0, tiles, 0..tiles.count, carried, &aim);
            } else {
                self.epilogue.sweep(&mut tile, row + pass.rows.start, tiles, &columns, aim);
            }
        }
    }
}

impl Launch for Product {
    unsafe fn launch(&self, frame: &Frame) {
        let parts = &self.tasks.parts;
        // SAFETY: each task has its own outputs.
        unsafe {
            self.prepare(frame);
            frame.tasks(self.operands.batches[0].count() * parts.len(), &|frame, number| {
                let [rows, panels] = parts[number % parts.len()].clone();
                if !rows.is_empty() {
                    self.task(frame, number / parts.len(), rows, panels, &self.streams);
                }
            });
        }
    }

    fn first_read(&self, isa: Isa, threads: usize) -> Option<Vec<Range<usize>>> {
        self.operands.weights.as_ref()?.first_read(isa, &self.tasks.parts, threads)
    }
}
