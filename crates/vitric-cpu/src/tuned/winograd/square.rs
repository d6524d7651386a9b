//! Winograd convolution, F(2x2, 3x3) or F(4x4, 3x3): fewer multiplications for 3x3 windows.
//!
//! All steps are in one task, so that the transformed data stays in its cache.
//!
//! ```text
//! for each part (some tiles of the image by some panels), in parallel
//!     transform each tile into its points
//!     for each panel of output channels
//!         for each point:  GEMM of [tiles, channels] with that point's transformed weights
//!         for each tile:   transform back, sum doubtful outputs again, and run the epilogue
//! ```
//!
//! [`super::repair`] says which outputs are doubtful.

use std::cell::Cell;
use std::ops::Range;

use itertools::iproduct;
use vitric_plan::{Body, Conv};

use super::super::epilogue::Epilogue;
use super::super::finish::Finish;
use super::super::input::{Element, Input};
use super::super::streams::{Streams, Upcoming};
use super::super::tile::{Ahead, HEIGHT, Left, Sweep, Tiles, evenly};
use super::super::weights::Weights;
use super::super::window::Axis;
use super::super::{cache, image_extents};
use super::repair::Direct;
use super::transform::{Backward, Forward, MOST_PIXELS, SIDE, Variant};
use super::{CYCLES_PER_TRANSFORMED_VECTOR, WORTH_IT, plane};
use crate::frame::{Binder, Frame, Launch, chunks, part};
use crate::grid::Grid;
use crate::simd::Isa;
use crate::vm::View;

/// The variants that are expected to beat the direct convolution, the best first.
///
/// Transformed weights are up to four times as large, so on a small image it costs more to fetch them than they save.
pub fn worthwhile(isa: Isa, body: &Body, conv: &Conv, outputs: usize) -> Vec<Variant> {
    const BYTES_PER_CYCLE: f64 = 3.5;
    let plain = conv.image.window.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1));
    let inputs = conv.image.channels;
    if !plain {
        return Vec::new();
    }
    // Networks trade pixels for channels, which gives a guess at sizes that are not yet known.
    let [height, width] = [1, 2].map(|axis| body.space[axis].size().unwrap_or(4096 / inputs.max(64)));
    let images = body.space[0].size().unwrap_or(1);
    let lanes = isa.lanes() as f64;
    let cycles = |size: usize, points: usize| {
        let rows = (images * height.div_ceil(size) * width.div_ceil(size) * points) as f64;
        let products = rows / (2.0 * lanes);
        let fetching = (4 * points) as f64 / BYTES_PER_CYCLE;
        let transforms = if size == 1 { 0.0 } else { rows * (inputs + outputs) as f64 / lanes };
        (products.max(fetching) + products.min(fetching) / 4.0) * (inputs * outputs) as f64
            + transforms * CYCLES_PER_TRANSFORMED_VECTOR
    };
    let cost = |variant: &Variant| cycles(variant.outputs(), variant.points());
    let mut variants = vec![Variant::Two, Variant::Four];
    variants.retain(|variant| cost(variant) < WORTH_IT * cycles(1, 9));
    variants.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
    variants
}

pub struct Winograd {
    variant: Variant,
    input: Input,
    weights: Weights,
    epilogue: Epilogue,
    streams: Streams,
    axes: [Axis; 2],
    padding: Vec<f32>,
    /// The tiles down and across one image, and in all.
    tiles: [usize; 3],
    /// How many parts the tiles and the panels are cut into.
    parts: [usize; 2],
    /// The offsets in the scratch memory of a task's transformed input, its products, and a few lines of its output.
    points: usize,
    products: usize,
    pixels: usize,
}

/// The most tiles in a task whose weights do not stay in the cache: enough to keep up with memory.
const STREAMING: usize = 7 * HEIGHT;
/// The most tiles that are transformed back before their pixels are stored.
const BURST: usize = HEIGHT;

impl Winograd {
    pub fn bind(binder: &mut Binder, conv: &Conv, weights: Weights, variant: Variant) -> Self {
        let space = binder.space();
        let isa = binder.isa;
        let threads = binder.threads;
        let extents = image_extents(&space, &conv.image);
        let grid = Grid::of_rows(&space);
        let input = Input::bind(binder, &conv.image.pixels, &extents, Element::Float);
        let [down, across] = [1, 2].map(|axis| space[axis].div_ceil(variant.outputs()));
        let count = space[0] * down * across;
        let panels = space[3].div_ceil(isa.panel());
        let channels = conv.image.channels.next_multiple_of(isa.lanes());

        // Weights that do not stay in the cache are fetched once for each part of the tiles, so those must be large.
        let resident = weights.matrices.bytes(isa) <= cache();
        let tile_bytes = variant.points() * (channels + space[3].min(isa.panel())) * size_of::<f32>();
        let most = if resident { (cache() / 2 / tile_bytes / HEIGHT).clamp(2, 8) * HEIGHT } else { STREAMING };
        let mut parts = [count.div_ceil(most), 1];
        if parts[0] < threads && !resident {
            parts[1] = (threads / parts[0]).min(panels);
        }
        parts[0] = parts[0].next_multiple_of(threads.div_ceil(parts[1])).min(count);
        let rows = count.div_ceil(parts[0]);
        let padding = vec![0.0; conv.image.channels];
        binder.lend_padding(&padding);
        let stream = input.stream(&extents, Element::Float, input.strides[1] as usize);
        Self {
            variant,
            axes: Axis::pair(&conv.image, &input.strides),
            streams: if resident { Streams::bind(binder, &grid, stream) } else { Streams::default() },
            input,
            weights,
            epilogue: Epilogue::bind(binder, &grid),
            padding,
            tiles: [down, across, count],
            parts,
            points: binder.scratch.take::<f32>(variant.points() * plane(rows, channels)),
            products: binder.scratch.take::<f32>(variant.points() * plane(rows, isa.panel())),
            pixels: binder.scratch.take::<f32>(BURST * variant.outputs().pow(2) * isa.panel()),
        }
    }

    /// The image that a tile is in, and the row and column of its first output.
    fn place(&self, tile: usize) -> [usize; 3] {
        let ([down, across, _], size) = (self.tiles, self.variant.outputs());
        [tile / across / down, tile / across % down * size, tile % across * size]
    }

    /// The pixels that a tile reads, which are in the image or are the padding.
    #[inline(always)]
    fn input_of(&self, frame: &Frame, tile: usize) -> [[*const f32; SIDE]; SIDE] {
        let ([y, x], [image, top, left]) = (self.axes, self.place(tile).map(|coordinate| coordinate as isize));
        let image = frame.at::<f32>(self.input.origin).wrapping_byte_offset(image * self.input.strides[0]);
        let mut pixels = [[self.padding.as_ptr(); SIDE]; SIDE];
        for (row, line) in (top - y.before..).zip(&mut pixels[..self.variant.side()]).filter(|&(row, _)| y.holds(row)) {
            for (column, pixel) in (left - x.before..).zip(line).filter(|&(column, _)| x.holds(column)) {
                *pixel = image.wrapping_byte_offset(row * y.pitch + column * x.pitch);
            }
        }
        pixels
    }

    /// # Safety
    /// The input must be prepared. The tiles must exist and be no more than a task has, and `pitch` must be the
    /// channels in whole vectors.
    unsafe fn forward(&self, frame: &Frame, tiles: &Range<usize>, pitch: usize) {
        let variant = self.variant;
        for (position, tile) in tiles.clone().enumerate() {
            let pixels = self.input_of(frame, tile);
            let points = frame.own::<f32>(self.points).wrapping_add(position * pitch);
            let plane = plane(tiles.len(), pitch);
            // SAFETY: each pixel is in the image or is the padding, and `bind` reserved the planes.
            unsafe { frame.run(&Forward { variant, pixels: &pixels, channels: self.padding.len(), points, plane }) };
        }
    }

    /// # Safety
    /// [`Self::forward`] must have transformed so many `rows` with this pitch, and `columns` must be one panel.
    unsafe fn multiply(&self, frame: &Frame, rows: usize, pitch: usize, columns: &Range<usize>, upcoming: &Upcoming) {
        let depth = self.padding.len();
        let width = columns.len().next_multiple_of(frame.isa.lanes());
        let tiles = Tiles::new(rows);
        let segments = [evenly(4 * pitch as isize)];
        let panel = self.weights.panel(frame, 0, columns.start).cast::<f32>();
        for point in 0..self.variant.points() {
            let points = View::new(frame.own::<f32>(self.points).wrapping_add(point * plane(rows, pitch)), pitch);
            let products = View::new(frame.own::<f32>(self.products).wrapping_add(point * plane(rows, width)), width);
            let weights = panel.wrapping_add(point * depth * width);
            let sweep = Sweep {
                left: Left::Even(points, &segments),
                depth,
                weights,
                ahead: Ahead::spread(weights.wrapping_add(depth * width).cast(), 4 * width, tiles),
                upcoming: Some(upcoming),
                ..Sweep::new(frame, tiles, width)
            };
            // SAFETY: the planes have these rows, and the panel has these weights.
            unsafe { sweep.all(&Finish::plain(products)) };
        }
    }

    /// Transforms back a few tiles that stand side by side, the first of which is at `position` in the planes.
    ///
    /// # Safety
    /// [`Self::multiply`] must have run on these `rows` and columns. The tiles must be this task's own, and at most
    /// [`BURST`].
    unsafe fn backward(
        &self,
        frame: &Frame,
        burst: Range<usize>,
        position: usize,
        rows: usize,
        columns: &Range<usize>,
    ) {
        let (variant, size, [y, x]) = (self.variant, self.variant.outputs(), self.axes);
        let width = columns.len().next_multiple_of(frame.isa.lanes());
        let pixels = frame.own::<f32>(self.pixels);
        let line = burst.len() * size * width;
        let plane = plane(rows, width);
        let [image, top, left] = self.place(burst.start);
        let count = (burst.len() * size).min(x.outputs - left);
        // SAFETY: `bind` reserved the planes and the pixels, and only outputs that exist are stored.
        unsafe {
            for tile in 0..burst.len() {
                let points = frame.own::<f32>(self.products).add((position + tile) * width);
                let pixels = pixels.add(tile * size * width);
                let doubtful = Cell::new(0);
                let backward = Backward { variant, points, plane, width, pixels, line, doubtful };
                frame.run(&backward);
                if backward.doubtful.get() != 0 {
                    self.repair(frame, burst.start + tile, columns.start, &backward);
                }
            }
            for row in 0..size.min(y.outputs - top) {
                let first = (image * y.outputs + top + row) * x.outputs + left;
                self.epilogue.finish(frame, first..first + count, columns, View::new(pixels.add(row * line), width));
            }
        }
    }

    /// Sums again the doubtful outputs of a tile that has been transformed back, in the panel from `column` on.
    ///
    /// # Safety
    /// `backward` must have just run on this tile, and `column` must start its panel.
    unsafe fn repair(&self, frame: &Frame, tile: usize, column: usize, backward: &Backward) {
        let &Backward { variant, width, pixels, line, ref doubtful, .. } = backward;
        let ([_, top, left], [y, x], size) = (self.place(tile), self.axes, variant.outputs());
        let weights = self.weights.panel(frame, 0, column).cast();
        let channels = self.padding.len();
        let mut input = None;
        for (down, across) in iproduct!(0..size.min(y.outputs - top), 0..size.min(x.outputs - left)) {
            let of_pixel = doubtful.get() >> (down * size + across);
            let bits = (0..width / frame.isa.lanes()).map(|vector| (of_pixel >> (vector * MOST_PIXELS) & 1) << vector);
            let vectors = bits.sum::<u64>() as u32;
            if vectors != 0 {
                let input = input.get_or_insert_with(|| self.input_of(frame, tile));
                let window = &std::array::from_fn(|tap| input[down + tap / 3][across + tap % 3]);
                // SAFETY: the window is part of the tile's input, and the panel is that of these columns. The pixel is
                // one of those that the backward transform has just written.
                unsafe {
                    let outputs = pixels.add(down * line + across * width);
                    frame.run(&Direct { variant, window, channels, weights, width, vectors, outputs });
                }
            }
        }
    }

    /// # Safety
    /// The input must be prepared, and no other task may have this number.
    unsafe fn task(&self, frame: &Frame, number: usize) {
        let isa = frame.isa;
        let outputs = self.weights.matrices.columns;
        let across = self.tiles[1];
        let tiles = part(self.tiles[2], self.parts[0], number % self.parts[0]);
        let panels = part(outputs.div_ceil(isa.panel()), self.parts[1], number / self.parts[0]);
        let pitch = self.padding.len().next_multiple_of(isa.lanes());
        // A line of tiles covers several lines of pixels, so those are fetched at least one line of tiles early.
        let lead = across.max(tiles.len());
        let turns = panels.len() * self.variant.points() * Tiles::new(tiles.len()).count;
        let upcoming = self.streams.upcoming(frame, tiles.start + lead..tiles.end + lead, self.tiles[2], turns);
        // SAFETY: the tiles and the panels exist, and are no more than `bind` made room for.
        unsafe {
            self.forward(frame, &tiles, pitch);
            for columns in chunks(panels.start * isa.panel()..outputs.min(panels.end * isa.panel()), isa.panel()) {
                self.multiply(frame, tiles.len(), pitch, &columns, &upcoming);
                let mut first = tiles.start;
                while first < tiles.end {
                    let end = tiles.end.min(first + BURST).min((first / across + 1) * across);
                    self.backward(frame, first..end, first - tiles.start, tiles.len(), &columns);
                    first = end;
                }
            }
        }
    }
}

impl Launch for Winograd {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each task has its own outputs.
        unsafe {
            self.input.prepare(frame);
            frame.tasks(self.parts[0] * self.parts[1], &|frame, number| self.task(frame, number));
        }
    }
}
