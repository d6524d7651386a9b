//! The blocked GEMM: the loops around the microkernels, which products, convolutions and pools all share.
//!
//! A convolution is an implicit GEMM, whose rows are windows that are read in place. A single row is a GEMV.
//!
//! ```text
//! convert the left operand if it is not f32, and pack the right one unless it is constant
//! for each batch and part (some rows by some panels), in parallel
//!     locate the segments of each tile's rows
//!     for each stretch of the depth:  the microkernel packs it, if it wants to
//!         for each panel:  microkernel, from the sums that the last stretch carried
//!         after the last stretch the sums go through the epilogue instead
//! ```

use std::cell::Cell;
use std::ops::Range;

use super::bands::Pixels;
use super::blocking::{Problem, Stretch, Tasks, stretches};
use super::cache;
use super::epilogue::Epilogue;
use super::input::Input;
use super::microkernel::{self, Microkernel, Pass, Shape};
use super::streams::{Stream, Streams};
use super::tile::{HEIGHT, Left, Operation, Tiles, Word};
use super::weights::Weights;
use super::window::{Rows, Source};
use crate::frame::{Binder, Frame, Launch, chunks};
use crate::grid::{Grid, Walk};
use crate::simd::{Isa, MAX_LANES};
use crate::vm::View;

/// Each stretch adds to the carried sums once, so a huge depth gets longer ones, lest those sums drift.
const MOST_STRETCHES: usize = 2048;

/// Batches of matrices to multiply.
pub struct Operands {
    pub operation: Operation,
    pub input: Input,
    pub stream: Option<Stream>,
    pub rows: Rows,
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
    microkernel: Box<dyn Microkernel>,
    epilogue: Epilogue,
    streams: Streams,
    tasks: Tasks,
    stretches: Vec<Stretch>,
    /// The bytes of one panel of weights, and those of one of its columns that come before each stretch.
    panel_bytes: usize,
    stretch_starts: Vec<usize>,
    /// The rows that the carried sums are a multiple of.
    unit: usize,
    /// Whether the next launch takes the panels backwards, for a step of a recurrence whose weights overflow the cache.
    /// Taking turns, each step starts on the weights that the last one left there.
    backwards: Option<Cell<bool>>,
    /// Offsets in the scratch memory: of each tile's [`Source`], of the room for those, and of the sums that are carried
    /// from one stretch to the next.
    sources: usize,
    room: usize,
    carried: usize,
}

/// Some rows and panels of one batch.
struct Task<'a> {
    batch: usize,
    rows: Range<usize>,
    panels: Range<usize>,
    backwards: bool,
    streams: &'a Streams,
}

impl Product {
    pub fn bind(binder: &mut Binder, operands: Operands) -> Self {
        let (isa, [rows, columns], segments) = (binder.isa, operands.shape, operands.rows.segments());
        let matrices = operands.weights.as_ref().map(|weights| &weights.matrices);
        let run = matrices.map_or(1, |matrices| matrices.run());
        let mut microkernel = microkernel::choose(isa, operands.operation, matrices, [rows, segments]);
        let Shape { unit, tallest, deepest, always_carries, packs_left } = microkernel.shape();
        let multiplies = matches!(operands.operation, Operation::Product(_));
        let problem = Problem {
            batches: operands.batches[0].count(),
            rows,
            panels: columns.div_ceil(isa.panel()),
            filled: columns.div_ceil(isa.lanes()) as f64 / (isa.panel() / isa.lanes()) as f64,
            row_bytes: operands.row_bytes,
            unit,
            packs_left,
            panel_bytes: if multiplies { 4 * segments * run * isa.panel() } else { 0 },
            tallest: tallest.min((cache() / (4 * operands.rows.room())).max(1) * HEIGHT),
            cost: 2 * segments * run * HEIGHT.div_ceil(rows) + 8,
        };
        let tasks = Tasks::new(&problem, binder.threads);
        let deepest = deepest.max(segments * run / MOST_STRETCHES / MAX_LANES * MAX_LANES);
        let stretches = stretches(segments, run, deepest);
        let [tallest, widest] = tasks.largest;
        microkernel.reserve(binder, tallest, stretches.iter().map(|stretch| stretch.rows.len()).max().unwrap_or(0));
        let carried = if always_carries || stretches.len() > 1 { tallest * widest * isa.panel() } else { 0 };
        let overflows = matrices.is_some_and(|matrices| matrices.bytes(isa) > binder.threads * cache());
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
            carried: binder.scratch.take::<f32>(carried),
            backwards: (binder.is_step && overflows).then(Cell::default),
            panel_bytes: matrices.map_or(0, |matrices| matrices.panel_start(isa, 0, isa.panel())),
            stretch_starts: stretches
                .iter()
                .map(|it| matrices.map_or(0, |own| own.bytes_before(it.rows.start)))
                .collect(),
            unit,
            microkernel,
            operands,
            tasks,
            stretches,
        }
    }

    /// Finds the segments of a task's tiles, unless its rows are evenly spaced and need no list.
    ///
    /// # Safety
    /// As for [`Self::task`]. `origin` must be the input of its batch.
    unsafe fn locate<'a>(&self, frame: &'a Frame, origin: *const u8, rows: &Range<usize>) -> &'a [Source] {
        let tiles = Tiles::new(rows.len());
        let count = if self.operands.rows.even().is_some() { 0 } else { tiles.count };
        // SAFETY: `bind` reserved a source and its room for each tile.
        let sources = unsafe { frame.slice_mut(frame.own::<Source>(self.sources), count) };
        for (tile, source) in sources.iter_mut().enumerate() {
            let own = tiles.rows(tile);
            let room = frame.own::<u32>(self.room).wrapping_add(tile * self.operands.rows.room());
            // SAFETY: as above, and the rows are the operand's.
            *source =
                unsafe { self.operands.rows.locate(frame, origin, rows.start + own.start..rows.start + own.end, room) };
        }
        sources
    }

    /// The offset from the first panel of the weights that follow those of one panel and stretch of a task.
    fn next_weights(&self, isa: Isa, panels: &Range<usize>, panel: usize, stretch: usize, backwards: bool) -> usize {
        let columns = self.operands.shape[1];
        let (panel, stretch) = match stretch + 1 {
            _ if backwards => (panel.saturating_sub(1), stretch),
            _ if panel + 1 < panels.end => (panel + 1, stretch),
            next if next < self.stretches.len() => (panels.start, next),
            _ => (if panels.end * isa.panel() < columns { panels.end } else { 0 }, 0),
        };
        let width = isa.panel().min(columns - panel * isa.panel()).next_multiple_of(isa.lanes());
        panel * self.panel_bytes + self.stretch_starts[stretch] * width
    }

    /// # Safety
    /// The operands must be prepared. The batch, the rows and the panels must exist and be those of no other task, and
    /// must be no more than the largest task has.
    unsafe fn task(&self, frame: &Frame, Task { batch, rows, panels, backwards, streams }: Task) {
        let &Operands { operation, ref input, ref weights, shape, ref batches, batch_step, .. } = &self.operands;
        let (isa, width) = (frame.isa, frame.isa.panel());
        let origin = frame.at::<u8>(input.origin).wrapping_offset(batches[0].offset(batch));
        // SAFETY: this function's own contract.
        let sources = unsafe { self.locate(frame, origin, &rows) };
        let left = |stretch: &Stretch, skipped: usize| match self.operands.rows.even() {
            Some((stride, segments)) => {
                Left::Even(View { start: origin, stride }.from::<u8>(rows.start, skipped), segments)
            }
            None => Left::Listed { sources, first: stretch.segments.start, count: stretch.segments.len(), skipped },
        };
        let turns = Tiles::new(rows.len()).count * panels.len() * self.stretches.len();
        let upcoming = &streams.upcoming(frame, rows.end..rows.end + rows.len(), shape[0], turns);
        let matrix = batches[1].offset(batch) as usize;
        let first = weights.as_ref().map_or(std::ptr::null(), |weights| weights.panel(frame, matrix, 0));
        let [first_row, first_column] = batch_step.map(|step| step * batch);
        for (number, stretch) in self.stretches.iter().enumerate() {
            let words_before = size_of::<u32>() * stretch.words.start;
            // SAFETY: these are the tiles of the task's rows.
            unsafe { self.microkernel.pack_left(frame, &left(stretch, words_before), rows.len(), stretch) };
            for turn in 0..panels.len() {
                let position = if backwards { panels.end - 1 - turn } else { panels.start + turn };
                let columns = position * width..shape[1].min((position + 1) * width);
                let panel = first.wrapping_add(position * self.panel_bytes);
                let sums = (position - panels.start) * width * rows.len().next_multiple_of(self.unit);
                let sums = frame.own::<f32>(self.carried).wrapping_add(sums);
                let carried = View::new(sums, columns.len().next_multiple_of(isa.lanes()));
                let skipped = match operation {
                    Operation::Product(_) => words_before,
                    Operation::Depthwise(Word::Quad) => columns.start,
                    _ => size_of::<u32>() * columns.start,
                };
                let carry = match operation {
                    _ if number > 0 => carried,
                    Operation::Product(Word::Quad) | Operation::Depthwise(Word::Quad) => View::new(panel.cast_mut(), 0),
                    _ => View::NONE,
                };
                let pass = Pass {
                    rows: first_row + rows.start..first_row + rows.end,
                    columns: first_column + columns.start..first_column + columns.end,
                    left: left(stretch, skipped),
                    stretch,
                    panel,
                    next: first.wrapping_add(self.next_weights(isa, &panels, position, number, backwards)),
                    upcoming,
                    carry,
                    carried,
                    epilogue: (number + 1 == self.stretches.len()).then_some(&self.epilogue),
                };
                // SAFETY: the pass lies within the operands, and `bind` reserved its carried sums.
                unsafe { self.microkernel.multiply(frame, &pass) };
            }
        }
        let columns = first_column + panels.start * width..first_column + shape[1].min(panels.end * width);
        let block = [first_row + rows.start..first_row + rows.end, columns];
        // SAFETY: every pass over the task's block is done.
        unsafe { self.microkernel.finish(frame, &self.epilogue, block, frame.own(self.carried)) };
    }
}

impl Pixels for Product {
    unsafe fn prepare(&self, frame: &Frame) {
        // SAFETY: both need only a frame that fits, and no task is running yet.
        unsafe {
            self.operands.input.prepare(frame);
            self.operands.weights.iter().for_each(|weights| weights.prepare(frame));
        }
    }

    unsafe fn compute(&self, frame: &Frame, pixels: Range<usize>) {
        let ([tallest, widest], streams) = (self.tasks.largest, &Streams::default());
        for rows in chunks(pixels, tallest) {
            for panels in chunks(0..self.operands.shape[1].div_ceil(frame.isa.panel()), widest) {
                // SAFETY: these are some of the given rows, and neither they nor the panels are more than the largest
                // task has.
                unsafe { self.task(frame, Task { batch: 0, rows: rows.clone(), panels, backwards: false, streams }) };
            }
        }
    }
}

impl Launch for Product {
    unsafe fn launch(&self, frame: &Frame) {
        let parts = &self.tasks.parts;
        let count = self.operands.batches[0].count() * parts.len();
        let backwards = self.backwards.as_ref().is_some_and(|next| next.replace(!next.get()));
        let share = count.div_ceil(frame.pool.threads());
        // SAFETY: each task has its own outputs. Going backwards only mirrors each thread's share of them.
        unsafe {
            self.prepare(frame);
            frame.tasks(count, &|frame, number| {
                let first = number - number % share;
                let number = if backwards { count.min(first + share) - 1 - (number - first) } else { number };
                let [rows, panels] = parts[number % parts.len()].clone();
                if !rows.is_empty() {
                    self.task(
                        frame,
                        Task { batch: number / parts.len(), rows, panels, backwards, streams: &self.streams },
                    );
                }
            });
        }
    }

    fn first_read(&self, isa: Isa, threads: usize) -> Option<Vec<Range<usize>>> {
        self.operands.weights.as_ref().filter(|_| self.backwards.is_none())?.first_read(isa, &self.tasks.parts, threads)
    }
}
