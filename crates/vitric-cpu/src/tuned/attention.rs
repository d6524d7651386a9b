//! Fused attention, tiled over the queries so that their scores never leave the cache.
//!
//! Unlike flash attention it has no online softmax: whole rows of scores fit the cache, so nothing needs rescaling.
//!
//! ```text
//! pack the keys and the values into panels
//! for each head and block of queries, in parallel
//!     scores = queries * keys'             GEMM microkernels; a causal block stops at its last query
//!     scale, mask and softmax the scores in place
//!     for each panel of the values:  epilogue(scores * panel)
//! ```

use std::ops::Range;

use vitric_ir::Dim;
use vitric_plan::Strided;

use super::cache;
use super::epilogue::{Epilogue, Stages};
use super::finish::Finish;
use super::input::{Element, Input};
use super::scoring::Scoring;
use super::softmax::Softmax;
use super::steps::steps;
use super::tile::{HEIGHT, Left, Sweep, Tiles, evenly};
use super::weights::{Weights, matrices};
use crate::frame::{Binder, Frame, Launch, chunks, extent};
use crate::grid::{Grid, Walk};
use crate::simd::MAX_LANES;
use crate::vm::View;

/// The most values that one sum takes. A longer one would drift.
const STRETCH: usize = 2048;

/// Keys or values, packed as the right operand of a product.
struct Heads {
    weights: Weights,
    /// For each query head of each batch, the number of its matrix.
    numbers: Walk,
}

impl Heads {
    /// The operand's axes are `[B, H / sharing, depth, columns]`.
    fn bind(binder: &mut Binder, operand: &Strided, shape: [usize; 2], sharing: usize) -> Self {
        let space = binder.space();
        let extents = [space[0], space[1] / sharing, shape[0], shape[1]];
        let matrices = matrices(binder.dtype(operand.slot), operand, &extents.map(Dim::from));
        let [batches, heads] = [0, 1].map(|axis| isize::from(operand.strides[axis] != 0));
        let batch_step = batches * (heads * extents[1] as isize).max(1);
        Self {
            weights: Weights::each_call(binder, operand.slot, matrices.expect("the sizes are bound")),
            numbers: Walk::new([(extents[0], batch_step), (extents[1], heads), (sharing, 0)]),
        }
    }

    fn panel(&self, frame: &Frame, head: usize, column: usize) -> *const f32 {
        self.weights.panel(frame, self.numbers.offset(head) as usize, column).cast()
    }
}

pub struct Attention {
    query: Input,
    /// The byte offset of each head of the query.
    heads: Walk,
    keys: Heads,
    values: Heads,
    queries: usize,
    causal: bool,
    safe: bool,
    /// From a dot product to a score: what is done in registers, and the rest.
    stages: Stages,
    scoring: Scoring,
    epilogue: Epilogue,
    /// The queries in a task, and the offset and the pitch of their scores in the scratch memory.
    height: usize,
    scores: usize,
    pitch: usize,
    /// The offset of the sums that are carried from one stretch of the values to the next.
    carried: usize,
}

impl Attention {
    pub fn bind(binder: &mut Binder, attention: &vitric_plan::Attention) -> Self {
        let space = binder.space();
        let keys = extent(&attention.keys);
        let depth = attention.depth;
        let query = Input::bind(binder, &attention.query, &[space[0], space[1], space[2], depth], Element::Float);
        let mut key = attention.key.clone();
        key.strides.swap(2, 3);

        let grid = Scoring::grid(binder, attention);
        let (steps, last) = steps(binder, &grid, 1, &[attention.score]);
        let scoring = Scoring::bind(binder, &grid, last, attention.score);
        let pitch = keys.next_multiple_of(2 * MAX_LANES) + 3 * MAX_LANES;
        let height = (cache() / 2 / (4 * pitch * HEIGHT)).clamp(1, if attention.causal { 5 } else { 11 }) * HEIGHT;
        let height = space[2].div_ceil(space[2].div_ceil(height)).next_multiple_of(HEIGHT);
        Self {
            heads: Walk::new([0, 1].map(|axis| (space[axis], query.strides[axis]))),
            query,
            keys: Heads::bind(binder, &key, [depth, keys], attention.sharing),
            values: Heads::bind(binder, &attention.value, [keys, space[3]], attention.sharing),
            queries: space[2],
            causal: attention.causal,
            safe: attention.safe,
            stages: Stages::new(steps),
            scoring,
            epilogue: Epilogue::bind(binder, &Grid::of_rows(&space)),
            height,
            scores: binder.scratch.take::<f32>(height * pitch),
            pitch,
            carried: binder.scratch.take::<f32>(height * binder.isa.panel()),
        }
    }

    /// The dot products of some queries of one head with at least the first `seen` keys, after the steps.
    ///
    /// # Safety
    /// The operands must be prepared, and the head and the queries must exist. `scores` must have a row for each query,
    /// with room for all keys.
    unsafe fn dot_products(&self, frame: &Frame, head: usize, queries: &Range<usize>, seen: usize, scores: View) {
        let keys = &self.keys.weights.matrices;
        let width = frame.isa.panel();
        let start = frame.at::<u8>(self.query.origin).wrapping_offset(self.heads.offset(head));
        let query = View { start, stride: self.query.strides[2] };
        let tiles = Tiles::new(queries.len());
        let segments = [evenly(query.stride)];
        let first = head * self.queries + queries.start;
        let left = Left::Even(query.from::<u8>(queries.start, 0), &segments);
        let reached = keys.columns.min(seen.next_multiple_of(width));
        // SAFETY: the queries and the keys exist, and `bind` reserved their scores.
        unsafe {
            for columns in chunks(0..reached, width) {
                let weights = self.keys.panel(frame, head, columns.start);
                let sweep = Sweep { left, depth: keys.run(), weights, ..Sweep::new(frame, tiles, columns.len()) };
                sweep.all(&self.stages.finish(frame, [first, columns.start], scores.from::<f32>(0, columns.start)));
            }
            self.stages.take_others(frame, &[first..first + queries.len(), 0..reached], scores);
        }
    }

    /// Stores one panel of some rows of the grid: the first `seen` values, summed by their `weights`.
    ///
    /// # Safety
    /// The values must be prepared. The rows must be this task's own, `columns` must be one panel, and `weights` must
    /// have `seen` columns for each row.
    unsafe fn mix_values(
        &self,
        frame: &Frame,
        head: usize,
        rows: Range<usize>,
        columns: &Range<usize>,
        seen: usize,
        weights: View,
    ) {
        let tiles = Tiles::new(rows.len());
        let segments = [evenly(weights.stride)];
        let width = columns.len().next_multiple_of(frame.isa.lanes());
        let carried = View::new(frame.own::<f32>(self.carried), width);
        for start in (0..seen.max(1)).step_by(STRETCH) {
            let carry = if start == 0 { View::NONE } else { carried };
            let sweep = Sweep {
                left: Left::Even(weights.from::<f32>(0, start), &segments),
                depth: STRETCH.min(seen - start),
                weights: self.values.panel(frame, head, columns.start).wrapping_add(start * width),
                ..Sweep::new(frame, tiles, columns.len())
            };
            // SAFETY: the weights have `seen` columns in these rows, the panel has a row for each key, and `bind`
            // reserved a panel of carried sums for each query of a task. The rows and columns that are stored are in
            // the grid.
            unsafe {
                if start + STRETCH < seen {
                    sweep.all(&Finish { carry, ..Finish::plain(carried) });
                } else {
                    self.epilogue.sweep(&sweep, [rows.start, columns.start], carry);
                }
            }
        }
    }

    /// # Safety
    /// The operands must be prepared. The queries must exist, be at most `height`, and be those of no other task.
    unsafe fn task(&self, frame: &Frame, head: usize, queries: Range<usize>) {
        let (keys, values) = (self.keys.weights.matrices.columns, self.values.weights.matrices.columns);
        let seen = if self.causal { keys.min(queries.end.next_multiple_of(MAX_LANES)) } else { keys };
        let scores = View::new(frame.own::<f32>(self.scores), self.pitch);
        let first = head * self.queries + queries.start;
        // SAFETY: the queries exist, and are no more than `bind` made room for.
        unsafe {
            self.dot_products(frame, head, &queries, seen, scores);
            self.scoring.apply(frame, first..first + queries.len(), 0..seen, scores);
            frame.run(&Softmax { scores, rows: queries.len(), columns: seen, safe: self.safe });
            for columns in chunks(0..values, frame.isa.panel()) {
                self.mix_values(frame, head, first..first + queries.len(), &columns, seen, scores);
            }
        }
    }
}

impl Launch for Attention {
    unsafe fn launch(&self, frame: &Frame) {
        let parts = self.queries.div_ceil(self.height);
        // SAFETY: each task has its own outputs.
        unsafe {
            self.query.prepare(frame);
            self.keys.weights.prepare(frame);
            self.values.weights.prepare(frame);
            frame.tasks(self.heads.count() * parts, &|frame, number| {
                let first = number % parts * self.height;
                self.task(frame, number / parts, first..self.queries.min(first + self.height));
            });
        }
    }
}
