//! Winograd convolution along one line, F(4, 4): seven multiplications for four outputs and four taps.
//!
//! A window is cut into groups of four taps. The next group meets the same pixels as the next tile does, so each tile is
//! transformed only once. With a dilation, so many tiles interleave, and make a *block* of neighbouring outputs.
//!
//! ```text
//! for each image and part of its blocks, in parallel
//!     transform each tile into its points
//!     for each panel of output channels
//!         for each point:  GEMM of [tiles, groups * channels] with that point's transformed weights
//!         transform back, sum doubtful outputs again, and run the epilogue
//! ```

mod transform;

use std::ops::Range;

use transform::{MOST_GROUPS, POINTS, TILE};
pub use transform::{planes, transform_weights};
use vitric_plan::Conv;

use super::super::epilogue::Epilogue;
use super::super::finish::Finish;
use super::super::input::{Element, Input};
use super::super::streams::Streams;
use super::super::tile::{Ahead, HEIGHT, Left, Offsets, Sweep, Tiles, evenly};
use super::super::weights::Weights;
use super::super::window::Axis;
use super::super::{cache, image_extents};
use super::{CYCLES_PER_TRANSFORMED_VECTOR, WORTH_IT, plane};
use crate::checked::{Check, Footprint};
use crate::frame::{Binder, Frame, Launch, chunks, part};
use crate::grid::Grid;
use crate::simd::{Isa, MAX_LANES, Routine, Vector};
use crate::vm::View;

const MOST_DILATION: usize = 16;
/// On a shorter line it costs more to fetch the larger weights than they save.
const SHORTEST: usize = 96;
/// The fewest and the most tiles in a task: enough to keep up with weights that come from memory.
const TASK_TILES: [usize; 2] = [8 * HEIGHT, 16 * HEIGHT];

pub fn is_worthwhile(isa: Isa, conv: &Conv, outputs: usize) -> bool {
    let ([down, across], inputs) = (&conv.image.window, conv.image.channels);
    let is_one_line = down.taps == 1 && down.before == 0 && down.output == 1 && conv.image.size[0] == 1;
    let groups = across.taps.div_ceil(TILE);
    let suits = across.stride == 1 && across.dilation <= MOST_DILATION && groups <= MOST_GROUPS;
    let products = (inputs * outputs) as f64 / (2 * isa.lanes()) as f64;
    let transforms = (inputs + outputs) as f64 / isa.lanes() as f64 * CYCLES_PER_TRANSFORMED_VECTOR;
    let cycles = (groups as f64 * products + transforms) * POINTS as f64 / TILE as f64;
    is_one_line && suits && !across.output.at_most(SHORTEST) && cycles < WORTH_IT * across.taps as f64 * products
}

pub struct Winograd {
    input: Input,
    weights: Weights,
    epilogue: Epilogue,
    streams: Streams,
    axis: Axis,
    /// A pixel of zeros.
    padding: Vec<f32>,
    /// The distance between the tiles in a plane of points, and the offsets of a tile's groups there.
    pitch: usize,
    groups: Vec<Offsets>,
    images: usize,
    /// In one image.
    blocks: usize,
    parts: usize,
    /// The offsets in the scratch memory of a task's transformed input, its products, and one panel of its output.
    points: usize,
    products: usize,
    pixels: usize,
}

impl Winograd {
    pub fn bind(binder: &mut Binder, conv: &Conv, weights: Weights) -> Self {
        let (space, isa, channels) = (binder.space(), binder.isa, conv.image.channels);
        let (extents, grid) = (image_extents(&space, &conv.image), Grid::of_rows(&space));
        let input = Input::bind(binder, &conv.image.pixels, &extents, Element::Float);
        let [_, axis] = Axis::pair(&conv.image, &input.strides);
        let (dilation, groups) = (axis.dilation as usize, (axis.taps as usize).div_ceil(TILE));
        // An odd number of cache lines spreads the tiles over the cache's sets.
        let pitch = (channels.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let blocks = axis.outputs.div_ceil(TILE * dilation);
        let most = (cache() / 2 / (POINTS * pitch * size_of::<f32>())).clamp(TASK_TILES[0], TASK_TILES[1]) / dilation;
        let parts = blocks.div_ceil(most).next_multiple_of(binder.threads.div_ceil(space[0])).min(blocks);
        let tiles = blocks.div_ceil(parts) * dilation;
        let padding = vec![0.0; channels];
        binder.lend_padding(&padding);
        let row_bytes = (pitch * size_of::<f32>()) as isize;
        let group = |number: usize| evenly(row_bytes).map(|row| row + (number * dilation) as isize * row_bytes);
        Self {
            streams: Streams::bind(binder, &grid, input.stream(&extents, Element::Float, 0)),
            epilogue: Epilogue::bind(binder, &grid),
            groups: (0..groups).map(group).collect(),
            points: binder.scratch.take::<f32>(POINTS * plane(tiles + (groups - 1) * dilation, pitch)),
            products: binder.scratch.take::<f32>(POINTS * plane(tiles, isa.panel())),
            pixels: binder.scratch.take::<f32>(TILE * tiles * isa.panel()),
            images: space[0],
            input,
            weights,
            axis,
            padding,
            pitch,
            blocks,
            parts,
        }
    }

    /// # Safety
    /// The input must be prepared, and no other task may have this number.
    unsafe fn task(&self, frame: &Frame, number: usize) {
        let (image, blocks) = (number / self.parts, part(self.blocks, self.parts, number % self.parts));
        let (dilation, length) = (self.axis.dilation as usize, self.axis.outputs);
        let outputs = blocks.start * TILE * dilation..length.min(blocks.end * TILE * dilation);
        let rows = image * length + outputs.start..image * length + outputs.end;
        let line = frame.at::<f32>(self.input.origin).wrapping_byte_offset(image as isize * self.input.strides[0]);
        let part = Part { of: self, frame, line, outputs, tiles: blocks.len() * dilation };
        let (tiles, depth, columns) = (Tiles::new(part.tiles), self.padding.len(), self.weights.matrices.columns);
        let turns = columns.div_ceil(frame.isa.panel()) * POINTS * tiles.count;
        let upcoming = self.streams.upcoming(frame, rows.end..rows.end + rows.len(), self.images * length, turns);
        // SAFETY: the blocks exist, and are no more than `bind` made room for. Each panel has the weights of every point.
        unsafe {
            frame.run(&Forward(&part));
            for columns in chunks(0..columns, frame.isa.panel()) {
                let width = columns.len().next_multiple_of(frame.isa.lanes());
                let panel = self.weights.panel(frame, 0, columns.start).cast::<f32>();
                let of_a_point = self.groups.len() * depth * width;
                for point in 0..POINTS {
                    let next = if point + 1 < POINTS { point + 1 } else { planes(1) };
                    let sweep = Sweep {
                        left: Left::Even(View::new(part.points(point), self.pitch), &self.groups),
                        depth,
                        weights: panel.wrapping_add(point * of_a_point),
                        ahead: Ahead::spread(panel.wrapping_add(next * of_a_point).cast(), 4 * width, tiles),
                        upcoming: Some(&upcoming),
                        ..Sweep::new(frame, tiles, width)
                    };
                    sweep.all(&Finish::plain(View::new(part.products(point, width), width)));
                }
                frame.run(&Backward { part: &part, panel, width });
                self.epilogue.finish(frame, rows.clone(), &columns, View::new(frame.own::<f32>(self.pixels), width));
            }
        }
    }
}

impl Launch for Winograd {
    unsafe fn launch(&self, frame: &Frame) {
        // SAFETY: each task has its own outputs.
        unsafe {
            self.input.prepare(frame);
            frame.tasks(self.images * self.parts, &|frame, number| self.task(frame, number));
        }
    }
}

/// What one task computes.
struct Part<'a> {
    of: &'a Winograd,
    frame: &'a Frame<'a>,
    /// The first pixel of its image.
    line: *const f32,
    outputs: Range<usize>,
    /// Those of its outputs. Its later groups read a few more.
    tiles: usize,
}

impl Part<'_> {
    #[inline(always)]
    fn tiles_read(&self) -> usize {
        self.tiles + (self.of.groups.len() - 1) * self.of.axis.dilation as usize
    }

    #[inline(always)]
    fn points(&self, point: usize) -> *mut f32 {
        self.frame.own::<f32>(self.of.points).wrapping_add(point * plane(self.tiles_read(), self.of.pitch))
    }

    #[inline(always)]
    fn products(&self, point: usize, width: usize) -> *mut f32 {
        self.frame.own::<f32>(self.of.products).wrapping_add(point * plane(self.tiles, width))
    }

    /// For each of so many tiles, its number and which of the part's outputs is its first.
    #[inline(always)]
    fn firsts(&self, tiles: usize) -> impl Iterator<Item = (usize, usize)> {
        let dilation = self.of.axis.dilation as usize;
        (0..tiles / dilation).flat_map(move |block| {
            (0..dilation).map(move |phase| (block * dilation + phase, block * TILE * dilation + phase))
        })
    }

    /// The pixel that a tap of one of the part's outputs meets, which is in the image or is the padding.
    #[inline(always)]
    fn pixel(&self, output: usize, tap: usize) -> *const f32 {
        let axis = &self.of.axis;
        let position = axis.first(self.outputs.start + output) + tap as isize * axis.dilation;
        if axis.holds(position) {
            self.line.wrapping_byte_offset(position * axis.pitch)
        } else {
            self.of.padding.as_ptr()
        }
    }
}

/// Transforms the input of a part, which must be that of a task.
struct Forward<'a>(&'a Part<'a>);

impl Footprint for Forward<'_> {
    fn footprint(&self, check: &Check) {
        let (part, channels) = (self.0, self.0.of.padding.len());
        for (_, first) in part.firsts(part.tiles_read()) {
            (0..POINTS).for_each(|tap| check.reads("the line of a Winograd tile", part.pixel(first, tap), channels));
        }
        check.writes("its transform", part.points(0), POINTS * plane(part.tiles_read(), part.of.pitch));
    }
}

impl Routine for Forward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (part, channels) = (self.0, self.0.of.padding.len());
        let (start, plane) = (part.points(0), plane(part.tiles_read(), part.of.pitch));
        for (tile, first) in part.firsts(part.tiles_read()) {
            let pixels: [_; POINTS] = std::array::from_fn(|tap| part.pixel(first, tap));
            for at in (0..channels).step_by(V::LANES) {
                let mut vectors = [V::splat(0.0); POINTS];
                // SAFETY: each pixel has the channels, of which the last vector is masked. A tile's points have room for
                // them in whole vectors.
                unsafe {
                    for (vector, pixel) in vectors.iter_mut().zip(pixels) {
                        *vector = V::load_first(pixel.add(at), V::LANES.min(channels - at));
                    }
                    let to = start.add(tile * part.of.pitch + at);
                    transform::forward(
                        &vectors,
                        #[inline(always)]
                        |point, value| value.store(to.add(point * plane)),
                    );
                }
            }
        }
    }
}

/// Transforms back one panel of a part. To be safe, that must be a task's, with its products of this panel and width.
struct Backward<'a> {
    part: &'a Part<'a>,
    panel: *const f32,
    width: usize,
}

impl Footprint for Backward<'_> {
    fn footprint(&self, check: &Check) {
        let &Self { part, panel, width } = self;
        let weights = planes(part.of.axis.taps as usize) * part.of.padding.len() * width;
        check.reads("the weights that repair a Winograd tile", panel, weights);
        check.reads("its products", part.products(0, width), POINTS * plane(part.tiles, width));
        check.writes("its pixels", part.frame.own::<f32>(part.of.pixels), TILE * part.tiles * width);
    }
}

impl Routine for Backward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self { part, panel, width } = self;
        let (start, plane) = (part.products(0, width), plane(part.tiles, width));
        let (pixels, dilation) = (part.frame.own::<f32>(part.of.pixels), part.of.axis.dilation as usize);
        let sizes = [part.of.axis.taps as usize, part.of.padding.len(), width];
        for (tile, first) in part.firsts(part.tiles) {
            for at in (0..width).step_by(V::LANES) {
                let mut products = [V::splat(0.0); POINTS];
                // SAFETY: each plane has a vector here, and so has each output of the tile. The pixels of a window are
                // among those that were transformed.
                unsafe {
                    for (point, product) in products.iter_mut().enumerate() {
                        *product = V::load(start.add(point * plane + tile * width + at));
                    }
                    let (values, mut doubtful) = transform::backward(&products);
                    for (number, value) in values.into_iter().enumerate() {
                        value.store(pixels.add((first + number * dilation) * width + at));
                    }
                    while doubtful != 0 {
                        let output = first + doubtful.trailing_zeros() as usize * dilation;
                        let sum: V = transform::direct(|tap| part.pixel(output, tap), sizes, panel.add(at));
                        sum.store(pixels.add(output * width + at));
                        doubtful &= doubtful - 1;
                    }
                }
            }
        }
    }
}
