//! The GEMM's microkernels. Each keeps a tile of a few rows and a few vectors in registers, from zero to its store.
//!
//! ```text
//! for each segment, and each word of it
//!     load one row of the panel, as W vectors
//!     for each of the R rows:  sums[row][..] += splat(word of that row) * vectors
//! ```
//!
//! Depthwise convolutions and pools have an element for each column instead, and take one step for each segment.

use std::ops::Range;

use vitric_ir::{Combine, Nan};

use super::epilogue::Finish;
use crate::checked::{Check, Footprint};
use crate::frame::Frame;
use crate::simd::{Isa, MAX_LANES, Routine, Vector, prefetch};
use crate::vm::View;

/// The most rows in a tile. Six leave registers for the weights on every instruction set.
pub const HEIGHT: usize = 6;
/// The most columns in a tile.
pub const WIDEST: usize = 4 * MAX_LANES;

/// Without an instruction for quads, x86 adds two products of bytes in an `i16`. That is exact for weights up to this.
pub const SMALL_WEIGHT: u8 = 64;
/// A pair of `i16` that are both 1.
const TWO_ONES: u32 = 0x0001_0001;

/// For each row of a tile, the byte offset of one contiguous segment of its operand.
pub type Offsets = [isize; HEIGHT];

/// What the 32 bits of an operand hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Float,
    /// Two `i16`.
    Pair,
    /// Four bytes on the left, as [`Vector::dot_quads`] wants them, and four `i8` on the right.
    Quad,
    /// Two `bf16`.
    Brain,
}

impl Word {
    /// The elements in a word.
    pub fn holds(self) -> usize {
        match self {
            Self::Float => 1,
            Self::Pair | Self::Brain => 2,
            Self::Quad => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Each word of a row's segment meets one row of the weights.
    Product(Word),
    /// A row's segment has an element for each column, and meets one row of the weights.
    Depthwise(Word),
    /// The same, without weights.
    Pool(Combine),
}

/// Memory that will be wanted soon. One line is asked for at each step of a product.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const u8,
    pub step: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self { start: (&raw const NOWHERE).cast(), step: 0 };

    /// Has the tiles that share one block of weights fetch the next, whose rows have `bytes`, at an even pace.
    pub fn spread(start: *const u8, bytes: usize, tiles: Tiles) -> Self {
        Self { start, step: bytes.div_ceil(tiles.count).min(64) }
    }

    /// Where the share of one of those tiles starts, if each takes `steps`.
    #[inline(always)]
    pub fn share(self, tile: usize, steps: usize) -> *const u8 {
        self.start.wrapping_add(tile * steps * self.step)
    }
}

/// A prefetch of an address that is not mapped is slow.
static NOWHERE: u8 = 0;

/// To be safe, the segments of the finish's rows and the weights must be readable, and the finish must be valid.
pub struct Tile<'a> {
    pub operation: Operation,
    pub base: *const u8,
    pub segments: &'a [Offsets],
    /// The words in each segment of a product.
    pub depth: usize,
    /// Rows of as many whole vectors as the finish's columns need.
    pub weights: *const f32,
    pub ahead: Ahead,
    pub finish: Finish<'a>,
}

impl<'a> Tile<'a> {
    /// A product of no segments, which would be stored as it is.
    #[inline(always)]
    pub fn new(frame: &'a Frame, columns: usize) -> Self {
        let operation = Operation::Product(Word::Float);
        let base = std::ptr::null();
        let none = View::NONE;
        let finish =
            Finish { frame, corner: [0; 2], rows: 0, columns, carry: none, steps: &[], output: none, bytes: false };
        Self { operation, base, segments: &[], depth: 0, weights: base.cast(), ahead: Ahead::NOTHING, finish }
    }

    /// Computes `some` of the tiles of the grid's rows from `first` on, into successive rows of `output`. Before
    /// each, `aim` gets its number and its first row among the tiles, and points it at its operands.
    ///
    /// One `Tile` is changed in place, because a copy would have to wait for all the stores of the tile before.
    ///
    /// # Safety
    /// Each tile must be safe once it is aimed. `output` must have its rows and columns, which no other task may touch.
    #[inline(always)]
    pub unsafe fn sweep(
        &mut self,
        first: usize,
        tiles: Tiles,
        some: Range<usize>,
        output: View,
        aim: &impl Fn(&mut Self, usize, usize),
    ) {
        self.finish.output = output;
        for number in some {
            let rows = tiles.rows(number);
            (self.finish.corner[0], self.finish.rows) = (first + rows.start, rows.len());
            aim(self, number, rows.start);
            self.finish.frame.check(|check| self.footprint(check));
            // SAFETY: the tile is aimed at operands that it may read, and its output is the next rows of `output`.
            unsafe { self.compute(self.finish.frame.isa) };
            self.finish.output.start = self.finish.output.row(rows.len());
        }
    }

    /// # Safety
    /// As for [`Tile`].
    #[inline(always)]
    unsafe fn compute(&self, isa: Isa) {
        // SAFETY: the width is the number of vectors that the columns need.
        unsafe {
            match (self.finish.columns - 1) >> isa.lanes().ilog2() {
                0 => self.of_width::<1>(isa),
                1 => self.of_width::<2>(isa),
                2 => self.of_width::<3>(isa),
                _ => self.of_width::<4>(isa),
            }
        }
    }

    /// A tile with fewer rows than its microkernel computes its last row again.
    ///
    /// # Safety
    /// As for [`Tile`], whose columns must end in the last of `W` vectors.
    #[inline(always)]
    unsafe fn of_width<const W: usize>(&self, isa: Isa) {
        // SAFETY: each microkernel has at least the tile's rows, and is of its operation.
        unsafe {
            match (self.operation, self.finish.rows) {
                (Operation::Product(word), 1) => isa.run(&Multiply::<1, W>(self, word)),
                (Operation::Product(word), 2..=4) => isa.run(&Multiply::<4, W>(self, word)),
                (Operation::Product(word), 5) => isa.run(&Multiply::<5, W>(self, word)),
                (Operation::Product(word), _) => isa.run(&Multiply::<HEIGHT, W>(self, word)),
                _ => isa.run(&Slide::<W>(self)),
            }
        }
    }

    #[inline(always)]
    fn segment(&self, offsets: &Offsets, row: usize) -> *const f32 {
        self.base.wrapping_offset(offsets[row.min(self.finish.rows - 1)]).cast()
    }
}

impl Footprint for Tile<'_> {
    fn footprint(&self, check: &Check) {
        let width = self.finish.columns.next_multiple_of(check.lanes());
        let (segment_bytes, weight_rows) = match self.operation {
            Operation::Product(_) => (self.depth * size_of::<u32>(), self.depth),
            Operation::Depthwise(Word::Quad) => (width, 1),
            Operation::Depthwise(_) => (self.finish.columns * size_of::<u32>(), 1),
            Operation::Pool(_) => (self.finish.columns * size_of::<f32>(), 0),
        };
        for offsets in self.segments {
            for row in 0..self.finish.rows {
                check.reads("the left operand of a tile", self.segment(offsets, row).cast::<u8>(), segment_bytes);
            }
        }
        check.reads("the weights of a tile", self.weights, self.segments.len() * weight_rows * width);
        self.finish.footprint(check);
    }
}

struct Multiply<'a, const R: usize, const W: usize>(&'a Tile<'a>, Word);

impl<const R: usize, const W: usize> Routine for Multiply<'_, R, W> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        if const { W <= V::WIDE } {
            // SAFETY: the tile's columns end in the last of `W` vectors, and weights are packed in quads or bf16 only where
            // those exist. Small weights take the arm that needs no instruction for quads.
            unsafe {
                let sums = match self.1 {
                    Word::Float => self.sums(
                        #[inline(always)]
                        |sum: V, a, b| a.mul_add(b, sum),
                    ),
                    Word::Pair => self.sums(V::dot_pairs),
                    Word::Quad if V::HAS_OCTETS && R > 1 && self.0.finish.frame.isa.has_octets() => {
                        self.sums_by_octets()
                    }
                    Word::Quad if V::HAS_SHORT_DOT && !self.0.finish.frame.isa.has_quads() => self.sums(
                        #[inline(always)]
                        |sum: V, a, b| sum.dot_pairs(V::bits(0).dot_into_shorts(a, b), V::bits(TWO_ONES)),
                    ),
                    Word::Quad if V::HAS_QUADS => self.sums(
                        #[inline(always)]
                        |sum: V, a, b| sum.dot_quads(a, b),
                    ),
                    Word::Brain if V::HAS_BF16 => self.sums(
                        #[inline(always)]
                        |sum: V, a, b| sum.dot_bf16(a, b),
                    ),
                    word => unreachable!("this instruction set has no {word:?}"),
                };
                self.0.finish.apply(sums, matches!(self.1, Word::Pair | Word::Quad));
            }
        }
    }
}

impl<const R: usize, const W: usize> Multiply<'_, R, W> {
    /// # Safety
    /// As for [`Tile::of_width`].
    #[inline(always)]
    unsafe fn sums<V: Vector>(&self, accumulate: impl Fn(V, V, V) -> V) -> [[V; W]; R] {
        let &Tile { segments, depth, mut weights, mut ahead, .. } = self.0;
        let mut sums = [[V::splat(0.0); W]; R];
        for offsets in segments {
            let mut rows = [std::ptr::null(); R];
            for (row, start) in rows.iter_mut().enumerate() {
                *start = self.0.segment(offsets, row);
            }
            for step in 0..depth {
                // SAFETY: each row's segment has `depth` words. The weights have a row of `W` vectors for each word of
                // each segment.
                unsafe {
                    let right: [V; W] = load_row(weights);
                    for row in 0..R {
                        let left = V::splat(rows[row].add(step).read_unaligned());
                        for column in 0..W {
                            sums[row][column] = accumulate(sums[row][column], left, right[column]);
                        }
                    }
                    weights = weights.add(W * V::LANES);
                }
                prefetch(ahead.start);
                ahead.start = ahead.start.wrapping_add(ahead.step);
            }
        }
        sums
    }

    /// The same sums of quads, two rows by two columns by two words at a time.
    ///
    /// # Safety
    /// As for [`Tile::of_width`], and the processor must have octets.
    #[inline(always)]
    unsafe fn sums_by_octets<V: Vector>(&self) -> [[V; W]; R] {
        let &Tile { segments, depth, mut weights, mut ahead, .. } = self.0;
        let zero = V::splat(0.0);
        let mut squares = [[[zero; 2]; W]; HEIGHT / 2];
        for offsets in segments {
            let rows: [*const f32; HEIGHT] = std::array::from_fn(|row| self.0.segment(offsets, row));
            // SAFETY: as in `sums`. A last word that has no second one is read from a copy that has.
            unsafe {
                for step in (0..depth - depth % 2).step_by(2) {
                    let right = [load_row(weights), load_row(weights.add(W * V::LANES))];
                    Self::add_octets(&mut squares, rows.map(|row| row.add(step)), right);
                    weights = weights.add(2 * W * V::LANES);
                    prefetch(ahead.start);
                    ahead.start = ahead.start.wrapping_add(2 * ahead.step);
                }
                if depth % 2 == 1 {
                    let last = rows.map(|row| [row.add(depth - 1).read_unaligned(), 0.0]);
                    let right = [load_row(weights), [zero; W]];
                    Self::add_octets(&mut squares, last.each_ref().map(|words| words.as_ptr()), right);
                    weights = weights.add(W * V::LANES);
                }
            }
        }
        let in_rows = |row: usize, [first, second]: [V; 2]| first.interleave_halves(second)[row % 2];
        std::array::from_fn(|row| squares[row / 2].map(|halves| in_rows(row, halves)))
    }

    /// # Safety
    /// Each of `rows` must lead to two words, and the processor must have octets.
    #[inline(always)]
    unsafe fn add_octets<V: Vector>(
        squares: &mut [[[V; 2]; W]; HEIGHT / 2],
        rows: [*const f32; HEIGHT],
        [first, second]: [[V; W]; 2],
    ) {
        for column in 0..W {
            let columns = first[column].interleave(second[column]);
            for pair in 0..R.div_ceil(2) {
                for (square, columns) in squares[pair][column].iter_mut().zip(columns) {
                    // SAFETY: this function's own contract.
                    *square = unsafe { square.dot_octets([rows[2 * pair], rows[2 * pair + 1]], columns) };
                }
            }
        }
    }
}

/// # Safety
/// `from` must lead to `W` vectors.
#[inline(always)]
unsafe fn load_row<V: Vector, const W: usize>(from: *const f32) -> [V; W] {
    let mut row = [V::splat(0.0); W];
    for (column, vector) in row.iter_mut().enumerate() {
        // SAFETY: this is one of the `W` vectors.
        *vector = unsafe { V::load(from.add(column * V::LANES)) };
    }
    row
}

struct Slide<'a, const W: usize>(&'a Tile<'a>);

impl<const W: usize> Routine for Slide<'_, W> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        /// A pool's taps, joined by an expression of the total so far and the next value.
        macro_rules! pool {
            ($start:expr, |$total:ident, $x:ident| $join:expr) => {
                self.totals(
                    $start,
                    #[inline(always)]
                    |$total: V, $x: V, _| $join,
                )
            };
        }
        if const { W <= V::WIDE } {
            // SAFETY: each segment has the tile's columns, which end in the last of `W` vectors, and the weights have a
            // row of `W` vectors for each. They are packed in quads only where those exist.
            unsafe {
                let totals = match self.0.operation {
                    Operation::Pool(Combine::Sum) => pool!(0.0, |total, x| total + x),
                    Operation::Pool(Combine::Product) => pool!(1.0, |total, x| total * x),
                    Operation::Pool(Combine::Max(Nan::Propagate)) => {
                        pool!(f32::NEG_INFINITY, |total, x| V::select(x.equals(x), x.max(total), x))
                    }
                    Operation::Pool(Combine::Min(Nan::Propagate)) => {
                        pool!(f32::INFINITY, |total, x| V::select(x.equals(x), x.min(total), x))
                    }
                    Operation::Pool(Combine::Max(Nan::Ignore)) => {
                        pool!(f32::NAN, |total, x| V::select(x.equals(x), total.max(x), total))
                    }
                    Operation::Pool(Combine::Min(Nan::Ignore)) => {
                        pool!(f32::NAN, |total, x| V::select(x.equals(x), total.min(x), total))
                    }
                    Operation::Depthwise(Word::Float) => self.totals(
                        0.0,
                        #[inline(always)]
                        |sum, x: V, weight| x.mul_add(V::load(weight), sum),
                    ),
                    Operation::Depthwise(Word::Quad) => self.bytes(),
                    _ => self.totals(
                        0.0,
                        #[inline(always)]
                        |sum: V, x, weight| sum.dot_pairs(x, V::load(weight)),
                    ),
                };
                self.0.finish.apply(totals, self.0.operation == Operation::Depthwise(Word::Quad));
            }
        }
    }
}

impl<const W: usize> Slide<'_, W> {
    /// Joins each total with one vector of each segment, given as its start and the vector's number, and its weights.
    #[inline(always)]
    fn taps<V: Vector>(&self, start: f32, join: impl Fn(V, *const f32, usize, *const f32) -> V) -> [[V; W]; HEIGHT] {
        let tile = self.0;
        let mut totals = [[V::splat(start); W]; HEIGHT];
        let mut weights = tile.weights;
        for offsets in tile.segments {
            for (row, totals) in totals.iter_mut().enumerate() {
                let pixel = tile.segment(offsets, row);
                for (column, total) in totals.iter_mut().enumerate() {
                    *total = join(*total, pixel, column, weights.wrapping_add(column * V::LANES));
                }
            }
            weights = weights.wrapping_add(W * V::LANES);
        }
        totals
    }

    /// # Safety
    /// As for [`Tile::of_width`].
    #[inline(always)]
    unsafe fn totals<V: Vector>(&self, start: f32, join: impl Fn(V, V, *const f32) -> V) -> [[V; W]; HEIGHT] {
        self.taps(
            start,
            #[inline(always)]
            |total, pixel, column, weights| {
                // SAFETY: `pixel` is a segment of one of the tile's rows, so it has the tile's columns.
                join(total, unsafe { self.0.finish.load::<V, W>(pixel, column) }, weights)
            },
        )
    }

    /// Segments of bytes, with room after them for a vector. Each meets a quad whose other three weights are 0.
    ///
    /// # Safety
    /// As for [`Tile::of_width`], and the processor must have quads.
    #[inline(always)]
    unsafe fn bytes<V: Vector>(&self) -> [[V; W]; HEIGHT] {
        // SAFETY: a segment has room for `W` vectors of bytes, the weights have a vector here, and the processor has
        // quads.
        self.taps(
            0.0,
            #[inline(always)]
            |sum: V, pixel, column, weights| unsafe {
                sum.dot_quads(V::load_i8(pixel.cast::<i8>().add(column * V::LANES)), V::load(weights))
            },
        )
    }
}

/// Rows, cut into as few tiles as can be, of nearly equal height.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub count: usize,
    height: usize,
    taller: usize,
}

impl Tiles {
    pub fn new(rows: usize) -> Self {
        let count = rows.div_ceil(HEIGHT).max(1);
        Self { count, height: rows / count, taller: rows % count }
    }

    #[inline(always)]
    pub fn rows(&self, tile: usize) -> Range<usize> {
        let start = |tile: usize| tile * self.height + tile.min(self.taller);
        start(tile)..start(tile + 1)
    }
}

/// The offsets of rows that are `stride` bytes apart.
pub fn evenly(stride: isize) -> Offsets {
    std::array::from_fn(|row| row as isize * stride)
}
