//! Depthwise convolution with the usual windows. A run of outputs along one line shares each pixel that it loads, where
//! the general microkernel loads it again for every tap.
//!
//! ```text
//! for each run of outputs:  list its pixels, each of which is in the image or is the padding
//!     for each vector of channels:  finish its sums
//! ```

mod sums;

use std::ops::Range;

use itertools::iproduct;
use sums::{Channels, Line, MOST_TAPS, RUN, SPAN};
use vitric_ir::DType;
use vitric_plan::Conv;

use super::bands::Pixels;
use super::blocking::Part;
use super::epilogue::Epilogue;
use super::finish::{Finish, Spot};
use super::input::Input;
use super::pack::Form;
use super::weights::Weights;
use super::window::Axis;
use super::{image_extents, left_element};
use crate::checked::{Check, Footprint};
use crate::frame::{Binder, Frame, Launch, chunks, part};
use crate::grid::Grid;
use crate::simd::{Isa, MAX_LANES, Routine, Vector, replace_each};
use crate::vm::Block;

/// The most channels that are taken together. The lines under a run then stay in the first-level cache.
const MOST_CHANNELS: usize = 128;
/// An image of up to so many pixels is shared out by its channels, as the product before it is.
const FEW_PIXELS: usize = 256;

/// The pixels under a run, for each line of the window.
type Table = [Line; MOST_TAPS];

pub struct Depthwise {
    input: Input,
    weights: Weights,
    axes: [Axis; 2],
    channels: usize,
    /// A pixel that adds nothing.
    padding: Vec<u32>,
    /// That of any run which meets no padding.
    regular: Table,
    epilogue: Epilogue,
    /// Some pixels and some channels.
    parts: Vec<Part>,
}

impl Depthwise {
    pub fn suits(isa: Isa, conv: &Conv, dtype: DType) -> bool {
        let [down, across] = &conv.image.window;
        let is_usual = matches!((across.taps, across.stride, across.dilation), (3 | 5, 1 | 2, 1) | (7, 1, 1));
        // Only the widest vectors load a part of their lanes at no cost.
        let may_be_masked = isa.lanes() == MAX_LANES && dtype.is_float();
        is_usual && down.taps <= MOST_TAPS && (may_be_masked || conv.image.channels.is_multiple_of(isa.lanes()))
    }

    pub fn bind(binder: &mut Binder, conv: &Conv, weights: Weights) -> Self {
        let (space, channels) = (binder.space(), conv.image.channels);
        let (element, nothing) = left_element(binder, &conv.image.pixels, &weights.matrices);
        let input = Input::bind(binder, &conv.image.pixels, &image_extents(&space, &conv.image), element);
        let axes @ [y, x] = Axis::pair(&conv.image, &input.strides);
        let padding = vec![nothing; channels];
        binder.lend_padding(&padding);
        let line =
            |tap: usize| std::array::from_fn(|pixel| tap as isize * y.dilation * y.pitch + pixel as isize * x.pitch);
        Self {
            regular: std::array::from_fn(line),
            epilogue: Epilogue::bind(binder, &Grid::of_rows(&space)),
            parts: parts(binder, space[0] * space[1], space[2], channels),
            input,
            weights,
            axes,
            channels,
            padding,
        }
    }

    fn is_of_bytes(&self) -> bool {
        self.weights.matrices.dtype.is_integer()
    }

    /// # Safety
    /// The operands must be prepared. The pixels and the channels must exist and be no other task's, and the channels
    /// must start a panel.
    unsafe fn task(&self, frame: &Frame, [pixels, channels]: Part) {
        let line = self.axes[1].outputs;
        for channels in chunks(channels, MOST_CHANNELS) {
            let mut first = pixels.start;
            while first < pixels.end {
                let limit = first + self.epilogue.tallest(channels.len());
                let end = pixels.end.min(limit - limit % line % RUN);
                let block = &[first..end, channels.clone()];
                // SAFETY: the block is some of the task's outputs, and no taller than the epilogue takes.
                unsafe {
                    self.epilogue.around(frame, block, |finish| frame.run(&Runs { of: self, frame, block, finish }))
                };
                first = end;
            }
        }
    }
}

/// Cuts so many `lines` of so many pixels into tasks.
fn parts(binder: &Binder, lines: usize, line: usize, channels: usize) -> Vec<Part> {
    const WORTH_A_TASK: usize = 4096;
    let (panel, pixels) = (binder.isa.panel(), lines * line);
    let wanted = (pixels * channels / WORTH_A_TASK).clamp(1, if binder.threads == 1 { 1 } else { 4 * binder.threads });
    let panels = channels.div_ceil(panel);
    let across = if pixels <= FEW_PIXELS { wanted.min(binder.threads).min(panels) } else { 1 };
    let unit = if lines >= wanted.div_ceil(across) || line <= 2 * RUN { line } else { RUN };
    let down = wanted.div_ceil(across).min(pixels.div_ceil(unit));
    let scaled = |range: Range<usize>, unit: usize, most: usize| range.start * unit..most.min(range.end * unit);
    let cut = |(column, row)| {
        [
            scaled(part(pixels.div_ceil(unit), down, row), unit, pixels),
            scaled(part(panels, across, column), panel, channels),
        ]
    };
    iproduct!(0..across, 0..down).map(cut).collect()
}

impl Pixels for Depthwise {
    unsafe fn prepare(&self, frame: &Frame) {
        // SAFETY: both need only a frame that fits, and no task is running yet.
        unsafe {
            self.input.prepare(frame);
            self.weights.prepare(frame);
        }
    }

    unsafe fn compute(&self, frame: &Frame, pixels: Range<usize>) {
        // SAFETY: the contract is the same.
        unsafe { self.task(frame, [pixels, 0..self.channels]) }
    }
}

impl Launch for Depthwise {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each task has its own outputs.
        unsafe {
            self.prepare(frame);
            frame.tasks(self.parts.len(), &|frame, number| self.task(frame, self.parts[number].clone()));
        }
    }
}

/// Computes a block. To be safe, its pixels and channels must exist, those must start a panel, and the finish must be
/// valid for it.
struct Runs<'a> {
    of: &'a Depthwise,
    frame: &'a Frame<'a>,
    block: &'a Block,
    finish: Finish,
}

/// The pixels under one run.
struct Run<'a> {
    /// Its place in the block, and its outputs.
    first: usize,
    count: usize,
    /// What the offsets are from.
    corner: *const u8,
    /// The lines of the window that count, from the `top`th on.
    top: usize,
    lines: &'a [Line],
}

impl Runs<'_> {
    /// The pixels in each line of a run.
    #[inline(always)]
    fn span(&self) -> usize {
        let x = self.of.axes[1];
        (RUN - 1) * x.stride as usize + x.taps as usize
    }

    #[inline(always)]
    fn each(&self, visit: impl Fn(&Run)) {
        let (of, [y, x], pixels) = (self.of, self.of.axes, &self.block[0]);
        let origin = self.frame.at::<u8>(of.input.origin).cast_const();
        let mut listed: Table = [[0; SPAN]; MOST_TAPS];
        let (mut first, line) = (pixels.start, pixels.start / x.outputs);
        let [mut image, mut row, mut column] = [line / y.outputs, line % y.outputs, first % x.outputs];
        while first < pixels.end {
            let count = RUN.min(x.outputs - column).min(pixels.end - first);
            let (top, left) = (y.first(row), x.first(column));
            let corner = origin.wrapping_offset(image as isize * of.input.strides[0] + top * y.pitch + left * x.pitch);
            let is_inside = |tap: usize| y.holds(top + tap as isize * y.dilation);
            let mut taps = 0..y.taps as usize;
            // The weights for bytes start with a row that expects every tap.
            if !of.is_of_bytes() {
                let first = taps.clone().find(|&tap| is_inside(tap)).unwrap_or(0);
                taps = first..taps.rfind(|&tap| is_inside(tap)).map_or(0, |last| last + 1);
            }
            let is_clear = x.clear(column..column + RUN) && (!of.is_of_bytes() || y.clear(row..row + 1));
            if !is_clear {
                let padding = of.padding.as_ptr().expose_provenance().wrapping_sub(corner.addr()) as isize;
                for tap in taps.clone() {
                    for (pixel, offset) in listed[tap][..self.span()].iter_mut().enumerate() {
                        let is_there = is_inside(tap) & x.holds(left + pixel as isize);
                        *offset = if is_there { of.regular[tap][pixel] } else { padding };
                    }
                }
            }
            let table = if is_clear { &of.regular } else { &listed };
            visit(&Run { first: first - pixels.start, count, corner, top: taps.start, lines: &table[taps] });
            first += count;
            [image, row, column] = match column + count {
                next if next < x.outputs => [image, row, next],
                _ if row + 1 < y.outputs => [image, row + 1, 0],
                _ => [image + 1, 0, 0],
            };
        }
    }

    /// # Safety
    /// As for the routine, and `BYTES` must be right.
    #[inline(always)]
    unsafe fn all<V: Vector, const BYTES: bool>(&self) {
        let (of, channels, panel) = (self.of, &self.block[1], V::WIDE * V::LANES);
        let (x, matrices) = (of.axes[1], &of.weights.matrices);
        let first_panel = of.weights.panel(self.frame, 0, channels.start).cast::<f32>();
        let panel_rows = matrices.column_bytes() / size_of::<u32>();
        let in_quads = BYTES && V::HAS_QUADS && matches!(matrices.form, Form::Triples { .. });
        let are_integers = in_quads || (BYTES && !self.finish.to_float);
        self.each(
            #[inline(always)]
            |run| {
                for at in (0..channels.len()).step_by(V::LANES) {
                    let (before, channel) = (at - at % panel, channels.start + at);
                    let lanes = if V::LANES == MAX_LANES { V::LANES.min(channels.end - channel) } else { V::LANES };
                    let vector = Channels {
                        pixels: run.corner.wrapping_add(channel * if BYTES { 1 } else { size_of::<f32>() }),
                        lanes,
                        weights: first_panel.wrapping_add(before * panel_rows + at % panel),
                        width: panel.min(of.channels - channels.start - before).next_multiple_of(V::LANES),
                        in_quads,
                    };
                    // SAFETY: each listed pixel has the channels, which are whole vectors unless they are masked. The
                    // constants are the window's own, since `Depthwise::suits` accepts no others. The finish covers the run.
                    unsafe {
                        // The window is chosen this far in so that all share one copy of the finish.
                        let mut sums = match (x.taps, x.stride) {
                            (3, 1) => vector.sums::<V, 3, 1, BYTES>(run.top, run.lines),
                            (3, _) => vector.sums::<V, 3, 2, BYTES>(run.top, run.lines),
                            (5, 1) => vector.sums::<V, 5, 1, BYTES>(run.top, run.lines),
                            (5, _) => vector.sums::<V, 5, 2, BYTES>(run.top, run.lines),
                            _ => vector.sums::<V, 7, 1, BYTES>(run.top, run.lines),
                        };
                        if are_integers && !in_quads {
                            replace_each(&mut sums, V::to_int);
                        }
                        let spot = Spot { corner: [run.first, at], rows: run.count, columns: lanes };
                        self.finish.apply(sums, spot, are_integers);
                    }
                }
            },
        );
    }
}

impl Footprint for Runs<'_> {
    fn footprint(&self, check: &Check) {
        let (of, [pixels, channels]) = (self.of, self.block);
        let size = if of.is_of_bytes() { 1 } else { size_of::<f32>() };
        self.each(|run| {
            for &offset in run.lines.iter().flat_map(|offsets| &offsets[..self.span()]) {
                let pixel = run.corner.wrapping_offset(offset).wrapping_add(channels.start * size);
                check.reads("the image of a depthwise run", pixel, channels.len() * size);
            }
        });
        let bytes = of.weights.matrices.panel_start(self.frame.isa, 0, channels.len().next_multiple_of(check.lanes()));
        check.reads("the weights of a depthwise run", of.weights.panel(self.frame, 0, channels.start), bytes);
        self.finish.footprint(check, pixels.len(), channels.len());
    }
}

impl Routine for Runs<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the constant says what the image holds.
        unsafe { if self.of.is_of_bytes() { self.all::<V, true>() } else { self.all::<V, false>() } }
    }
}
