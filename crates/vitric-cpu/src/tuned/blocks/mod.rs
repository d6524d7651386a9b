//! The block-quantised GEMM and GEMV: weights of 8 or 4 bits meet rows that are rounded to `i8`, a block at a time.
//!
//! Each block has a scale of its own on both sides, so it is summed in integers and then added to a sum of floats.
//!
//! ```text
//! round each block of the left operand, and keep its scale and its sum
//! for each part (some rows by some panels), in parallel;  for each panel and tile of rows
//!     for each block:  sums += (dot(levels, weights) - zero * sum of the levels) * scale of the block * scale of the group
//!     the sums go through the epilogue
//! ```

mod dot;
mod kernel;
mod round;

use std::ops::Range;

pub use dot::{Dot, pack};
use kernel::Panel;
use round::{Round, Rounded};
use vitric_ir::DType;
use vitric_plan::{BLOCK, MatMul};

use super::blocking::{Problem, Tasks};
use super::epilogue::Epilogue;
use super::input::{Element, Input};
use super::scaling::Scaling;
use super::tile::HEIGHT;
use super::weights::Weights;
use crate::frame::{Address, Binder, Frame, Launch, chunks, extent};
use crate::grid::Grid;
use crate::simd::{Isa, MAX_LANES};
use crate::vm::View;

/// The most rows in a task.
const TALLEST: usize = 22 * HEIGHT;

pub struct Blocks {
    input: Input,
    /// Whether the left operand is `i8` already.
    is_whole: bool,
    weights: Weights,
    scaling: Scaling,
    dot: Dot,
    rows: usize,
    /// In a row.
    blocks: usize,
    /// In the shared memory, as the fields of [`Rounded`].
    levels: Address,
    summaries: [Address; 3],
    /// The offset of a task's sums in the scratch memory.
    sums: usize,
    tasks: Tasks,
    epilogue: Epilogue,
}

impl Blocks {
    pub fn bind(binder: &mut Binder, product: &MatMul, weights: Weights, scaling: Scaling, dot: Dot) -> Self {
        let (space, depth, width) = (binder.space(), extent(&product.depth), binder.isa.panel());
        let (rows, panels, blocks) = (space[0], space[1].div_ceil(width), depth / BLOCK);
        let problem = Problem {
            packs_left: false,
            batches: 1,
            rows,
            panels,
            filled: panels as f64,
            row_bytes: depth,
            panel_bytes: weights.matrices.panel_start(binder.isa, 0, width),
            unit: HEIGHT,
            tallest: TALLEST,
            cost: depth * HEIGHT.div_ceil(rows),
        };
        let tasks = Tasks::new(&problem, binder.threads);
        Self {
            input: Input::bind(binder, &product.a, &[rows, depth], Element::Float),
            is_whole: binder.dtype(product.a.slot) == DType::I8,
            levels: binder.share::<u8>(rows * depth * dot.level_size()),
            summaries: [(); 3].map(|()| binder.share::<f32>(rows * blocks)),
            sums: binder
                .scratch
                .take::<f32>((tasks.largest[0] + HEIGHT + if rows == 1 { tasks.largest[1] } else { 0 }) * width),
            epilogue: Epilogue::bind(binder, &Grid::of_rows(&space)),
            weights,
            scaling,
            dot,
            rows,
            blocks,
            tasks,
        }
    }

    fn rounded(&self, frame: &Frame) -> Rounded {
        let [scales, sums, offsets] = self.summaries.map(|address| frame.at(address));
        Rounded { levels: frame.at(self.levels), level_size: self.dot.level_size(), scales, sums, offsets }
    }

    /// # Safety
    /// The left operand must be rounded. The rows and panels must be one of the parts, and no other task's.
    unsafe fn task(&self, frame: &Frame, rows: Range<usize>, panels: Range<usize>) {
        let (width, all_sums) = (frame.isa.panel(), frame.own::<f32>(self.sums));
        let own = panels.start * width..self.weights.matrices.columns.min(panels.end * width);
        // A panel of a single row has so few results that the epilogue waits for all those of the task.
        let is_single = self.rows == 1;
        for columns in chunks(own.clone(), width) {
            let first = columns.start;
            let panel = Panel {
                left: self.rounded(frame).from(rows.start * self.blocks),
                rows: rows.len(),
                blocks: self.blocks,
                weights: self.weights.panel(frame, 0, first),
                bytes: self.weights.matrices.panel_start(frame.isa, 0, width),
                scaling: self.scaling,
                dot: self.dot,
                sums: all_sums.wrapping_add(if is_single { first - own.start } else { 0 }),
            };
            // SAFETY: `bind` reserved these sums and one more tile, and the part lies in the grid.
            unsafe {
                frame.run(&panel);
                if !is_single {
                    self.epilogue.finish(frame, rows.clone(), &columns, View::new(panel.sums, width));
                }
            }
        }
        if is_single && !rows.is_empty() {
            // SAFETY: the sums of the part lie side by side.
            unsafe { self.epilogue.finish_row(frame, 0, own, all_sums) };
        }
    }
}

impl Launch for Blocks {
    unsafe fn launch(&self, frame: &Frame) {
        let stored_zero =
            i32::from(self.scaling.zero.unwrap_or(0)) + self.dot.bias(frame.isa, self.weights.matrices.dtype);
        let all = self.rows * self.blocks;
        // SAFETY: each task rounds its own blocks, and after that has its own outputs.
        unsafe {
            self.input.prepare(frame);
            frame.ranges(all.div_ceil(MAX_LANES), MAX_LANES * BLOCK, &|frame, runs| {
                frame.run(&Round {
                    from: View { start: frame.at(self.input.origin), stride: self.input.strides[0] },
                    in_a_row: self.blocks,
                    blocks: runs.start * MAX_LANES..all.min(runs.end * MAX_LANES),
                    is_whole: self.is_whole,
                    stored_zero,
                    to: self.rounded(frame),
                });
            });
            frame.tasks(self.tasks.parts.len(), &|frame, number| {
                let [rows, panels] = self.tasks.parts[number].clone();
                self.task(frame, rows, panels);
            });
        }
    }

    fn first_read(&self, isa: Isa, threads: usize) -> Option<Vec<Range<usize>>> {
        self.weights.first_read(isa, &self.tasks.parts, threads)
    }
}
