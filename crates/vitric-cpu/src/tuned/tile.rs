//! Register tiles. Each keeps a few rows and a few vectors of sums in registers, from zero to its store.
//!
//! ```text
//! for each tile of a sweep down one panel
//!     for each segment, and each word of it
//!         load one row of the panel, as W vectors
//!         for each of the R rows:  sums[row][..] += splat(word of that row) * vectors
//! ```
//!
//! Pools and unusual depthwise convolutions are in [`super::slide`].

use std::ops::Range;

use vitric_ir::Combine;

use super::finish::{Finish, Spot};
use super::slide::Slide;
use super::streams::Upcoming;
use super::window::Source;
use crate::checked::Check;
use crate::frame::Frame;
use crate::simd::{MAX_LANES, Routine, Vector, prefetch};
use crate::vm::View;

/// The most rows in a tile. Six leave registers for the weights on every instruction set.
pub const HEIGHT: usize = 6;
/// The most columns in a tile.
pub const WIDEST: usize = 4 * MAX_LANES;

/// Without an instruction for quads, x86 adds two products of bytes in an `i16`. That is exact if the two weights add
/// up to at most this, in either direction.
pub const GREATEST_PAIR: u16 = 128;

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
    fn share(self, tile: usize, steps: usize) -> *const u8 {
        self.start.wrapping_add(tile * steps * self.step)
    }
}

/// A prefetch of an address that is not mapped is slow.
static NOWHERE: u8 = 0;

/// Where the rows of a sweep's tiles are.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    /// Evenly spaced. The offsets of the segments are from a tile's first row.
    Even(View, &'a [Offsets]),
    /// Each tile has its source, of whose segments so many from the `first` on are read, `skipped` bytes in.
    Listed { sources: &'a [Source], first: usize, count: usize, skipped: usize },
}

/// The left operand of one tile.
pub struct Segments<'a> {
    base: *const u8,
    pub offsets: &'a [Offsets],
}

impl Segments<'_> {
    #[inline(always)]
    pub fn start(&self, offsets: &Offsets, row: usize) -> *const f32 {
        self.base.wrapping_offset(offsets[row]).cast()
    }
}

impl Left<'_> {
    /// # Safety
    /// It must have a tile of this number, which starts at this row.
    #[inline(always)]
    pub unsafe fn of_tile(&self, number: usize, row: usize) -> Segments<'_> {
        match *self {
            Self::Even(rows, offsets) => Segments { base: rows.row(row), offsets },
            Self::Listed { sources, first, count, skipped } => {
                let Source { base, segments } = sources[number];
                // SAFETY: a source lists every segment of its tile.
                let offsets = unsafe { std::slice::from_raw_parts(segments.add(first), count) };
                Segments { base: base.wrapping_add(skipped), offsets }
            }
        }
    }
}

/// Tiles, one below the other, that meet the same weights. To be safe, those and the tiles' segments must be readable.
pub struct Sweep<'a> {
    pub frame: &'a Frame<'a>,
    pub operation: Operation,
    pub tiles: Tiles,
    /// At most a panel.
    pub columns: usize,
    pub left: Left<'a>,
    /// The words in each segment of a product.
    pub depth: usize,
    /// Rows of as many whole vectors as the columns need.
    pub weights: *const f32,
    pub ahead: Ahead,
    pub upcoming: Option<&'a Upcoming>,
}

/// Some tiles of a sweep, and the finish of a block that starts at the sweep's row `origin`.
#[derive(Clone)]
pub struct Stripe<'a> {
    pub sweep: &'a Sweep<'a>,
    pub tiles: Range<usize>,
    pub origin: usize,
    pub finish: &'a Finish,
}

impl<'a> Sweep<'a> {
    /// A product of floats that has no segments.
    #[inline(always)]
    pub fn new(frame: &'a Frame, tiles: Tiles, columns: usize) -> Self {
        Self {
            frame,
            operation: Operation::Product(Word::Float),
            tiles,
            columns,
            left: Left::Even(View::NONE, &[]),
            depth: 0,
            weights: std::ptr::null(),
            ahead: Ahead::NOTHING,
            upcoming: None,
        }
    }

    /// # Safety
    /// As for [`Self::some`].
    pub unsafe fn all(&self, finish: &Finish) {
        // SAFETY: these are its tiles.
        unsafe { self.some(0..self.tiles.count, finish) }
    }

    /// # Safety
    /// The sweep must be safe, and have these tiles. The finish must be valid for the block that they make.
    pub unsafe fn some(&self, tiles: Range<usize>, finish: &Finish) {
        let stripe = Stripe { sweep: self, origin: self.tiles.rows(tiles.start).start, tiles, finish };
        self.frame.check(|check| stripe.footprint(check));
        // SAFETY: the width is the number of vectors that the columns need.
        unsafe {
            match (self.columns - 1) >> self.frame.isa.lanes().ilog2() {
                0 => stripe.of_width::<1>(),
                1 => stripe.of_width::<2>(),
                2 => stripe.of_width::<3>(),
                _ => stripe.of_width::<4>(),
            }
        }
    }
}

impl Stripe<'_> {
    /// # Safety
    /// As for [`Sweep::some`], with columns that end in the last of `W` vectors.
    #[inline(always)]
    unsafe fn of_width<const W: usize>(&self) {
        let &Sweep { frame, operation, tiles, .. } = self.sweep;
        let Operation::Product(word) = operation else {
            // SAFETY: the contract is the same.
            return unsafe { frame.isa.run(&Slide::<W>(self)) };
        };
        let border = tiles.taller.clamp(self.tiles.start, self.tiles.end);
        for alike in [self.tiles.start..border, border..self.tiles.end].into_iter().filter(|alike| !alike.is_empty()) {
            let (height, stripe) = (tiles.rows(alike.start).len(), &Stripe { tiles: alike, ..*self });
            let sweep = self.sweep;
            // SAFETY: each routine is for tiles of this height.
            unsafe {
                match height {
                    1 => frame.isa.run(&Multiply::<1, W> { stripe, sweep, word }),
                    2 => frame.isa.run(&Multiply::<2, W> { stripe, sweep, word }),
                    3 => frame.isa.run(&Multiply::<3, W> { stripe, sweep, word }),
                    4 => frame.isa.run(&Multiply::<4, W> { stripe, sweep, word }),
                    5 => frame.isa.run(&Multiply::<5, W> { stripe, sweep, word }),
                    _ => frame.isa.run(&Multiply::<HEIGHT, W> { stripe, sweep, word }),
                }
            }
        }
    }

    /// The left operand of one of its tiles, and where that lies in the block. It fetches a share of what comes next.
    ///
    /// # Safety
    /// The sweep must be safe, and have this tile.
    #[inline(always)]
    pub unsafe fn begin(&self, number: usize) -> (Segments<'_>, Spot) {
        let (sweep, rows) = (self.sweep, self.sweep.tiles.rows(number));
        if let Some(upcoming) = sweep.upcoming {
            upcoming.fetch_some();
        }
        let spot = Spot { corner: [rows.start - self.origin, 0], rows: rows.len(), columns: sweep.columns };
        // SAFETY: this function's own contract.
        (unsafe { sweep.left.of_tile(number, rows.start) }, spot)
    }

    fn footprint(&self, check: &Check) {
        let &Sweep { operation, tiles, columns, left, depth, weights, .. } = self.sweep;
        let width = columns.next_multiple_of(check.lanes());
        let (segment_bytes, weight_rows) = match operation {
            Operation::Product(_) => (depth * size_of::<u32>(), depth),
            Operation::Depthwise(Word::Quad) => (width, 1),
            Operation::Depthwise(_) => (columns * size_of::<u32>(), 1),
            Operation::Pool(_) => (columns * size_of::<f32>(), 0),
        };
        for number in self.tiles.clone() {
            // SAFETY: the sweep has this tile.
            let own = unsafe { left.of_tile(number, tiles.rows(number).start) };
            for offsets in own.offsets {
                for row in 0..tiles.rows(number).len() {
                    check.reads("the left operand of a tile", own.start(offsets, row).cast::<u8>(), segment_bytes);
                }
            }
            check.reads("the weights of a tile", weights, own.offsets.len() * weight_rows * width);
        }
        self.finish.footprint(check, tiles.rows(self.tiles.end - 1).end - self.origin, columns);
    }
}

/// To be safe, the stripe must be, with tiles of `R` rows whose columns end in the last of `W` vectors.
struct Multiply<'a, const R: usize, const W: usize> {
    stripe: &'a Stripe<'a>,
    sweep: &'a Sweep<'a>,
    word: Word,
}

impl<const R: usize, const W: usize> Routine for Multiply<'_, R, W> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        if const { W > V::WIDE } {
            return;
        }
        let (sweep, isa) = (self.sweep, self.sweep.frame.isa);
        for number in self.stripe.tiles.clone() {
            // SAFETY: the tile is the stripe's, and weights are packed in quads or bf16 only where those exist. Weights
            // in small pairs take the arm that needs no instruction for quads.
            unsafe {
                let (left, spot) = self.stripe.begin(number);
                let ahead = Ahead { start: sweep.ahead.share(number, left.offsets.len() * sweep.depth), ..sweep.ahead };
                macro_rules! sums {
                    (|$sum:ident, $a:ident, $b:ident| $next:expr) => {
                        self.sums(
                            &left,
                            ahead,
                            #[inline(always)]
                            |$sum: V, $a: V, $b: V| $next,
                        )
                    };
                }
                let sums = match self.word {
                    Word::Float => sums!(|sum, a, b| a.mul_add(b, sum)),
                    Word::Pair => sums!(|sum, a, b| sum.dot_pairs(a, b)),
                    Word::Quad if V::HAS_OCTETS && R > 1 && isa.has_octets() => self.sums_by_octets(&left, ahead),
                    Word::Quad if V::HAS_SHORT_DOT && !isa.has_quads() => sums!(|sum, a, b| sum.dot_small_quads(a, b)),
                    Word::Quad if V::HAS_QUADS => sums!(|sum, a, b| sum.dot_quads(a, b)),
                    Word::Brain if V::HAS_BF16 => sums!(|sum, a, b| sum.dot_bf16(a, b)),
                    word => unreachable!("this instruction set has no {word:?}"),
                };
                self.stripe.finish.apply(sums, Spot { rows: R, ..spot }, matches!(self.word, Word::Pair | Word::Quad));
            }
        }
    }
}

impl<const R: usize, const W: usize> Multiply<'_, R, W> {
    /// # Safety
    /// As for the routine, with the left operand of one of its tiles.
    #[inline(always)]
    unsafe fn sums<V: Vector>(
        &self,
        left: &Segments,
        mut ahead: Ahead,
        accumulate: impl Fn(V, V, V) -> V,
    ) -> [[V; W]; R] {
        let &Sweep { depth, mut weights, .. } = self.sweep;
        let mut sums = [[V::splat(0.0); W]; R];
        for offsets in left.offsets {
            let mut rows = [std::ptr::null(); R];
            for (row, start) in rows.iter_mut().enumerate() {
                *start = left.start(offsets, row);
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
    /// As for [`Self::sums`], and the processor must have octets.
    #[inline(always)]
    unsafe fn sums_by_octets<V: Vector>(&self, left: &Segments, mut ahead: Ahead) -> [[V; W]; R] {
        let &Sweep { depth, mut weights, .. } = self.sweep;
        let zero = V::splat(0.0);
        let mut squares = [[[zero; 2]; W]; HEIGHT / 2];
        for offsets in left.offsets {
            let rows: [*const f32; HEIGHT] = std::array::from_fn(|row| left.start(offsets, row.min(R - 1)));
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
