//! The microkernel of the block-quantised GEMM. The integer sums of a tile are in registers, and the floats in memory.
//!
//! ```text
//! for each tile of rows, group and block
//!     for each row of words, and each part of them:  integers[row][..] += dot(part, splat(word of that row))
//!     floats[row][..] += float(integers[row][..]) * scale of the row's block * scales of the group
//! ```

#![allow(clippy::needless_range_loop, reason = "an index names the same register in several arrays")]

use vitric_plan::BLOCK;

use super::super::scaling::Scaling;
use super::super::tile::HEIGHT;
use super::dot::{Dot, Instruction, Multiplier, Pairs, Quads, Shorts};
use super::round::Rounded;
use crate::checked::{Check, Footprint, Mode};
use crate::memory::ALIGNMENT;
use crate::simd::{Routine, STREAMS, Vector, prefetch};

const PAGE: usize = 4096;
/// Weights are fetched this far ahead, from [`STREAMS`] pages at once.
const WINDOW: usize = STREAMS * PAGE;

/// Multiplies some rows by one panel. To be safe, the left operand must have their blocks, the panel must be packed for
/// `scaling` and `dot`, and there must be room for the sums of the rows and of one more tile.
pub struct Panel {
    pub left: Rounded,
    pub rows: usize,
    /// In a row.
    pub blocks: usize,
    pub weights: *const u8,
    pub bytes: usize,
    pub scaling: Scaling,
    pub dot: Dot,
    pub sums: *mut f32,
}

impl Footprint for Panel {
    fn footprint(&self, check: &Check) {
        self.left.footprint(check, Mode::Read, self.rows * self.blocks);
        check.reads("a panel of blocks", self.weights, self.bytes);
        check.writes("the sums of blocks", self.sums, (self.rows + HEIGHT) * check.frame.isa.panel());
    }
}

impl Routine for Panel {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: a panel is `V::WIDE` vectors wide.
        unsafe { if const { V::WIDE == 4 } { self.of_width::<V, 4>() } else { self.of_width::<V, 2>() } }
    }
}

/// Asks for the line that stands in for this one in the next window, whose pages are read side by side.
#[inline(always)]
fn fetch_ahead(line: *const u8) {
    let (window, number) = (line.addr() / WINDOW, line.addr() % WINDOW / ALIGNMENT);
    prefetch(line.with_addr((window + 1) * WINDOW + number % STREAMS * PAGE + number / STREAMS * ALIGNMENT));
}

impl Panel {
    /// # Safety
    /// As for the routine, whose panel must be `W` vectors wide.
    #[inline(always)]
    unsafe fn of_width<V: Vector, const W: usize>(&self) {
        // SAFETY: `Dot::of` chooses only an instruction that the processor has.
        unsafe {
            match (self.dot.instruction, self.dot.bits) {
                (Instruction::Quads, 4) if V::HAS_QUADS => self.tiles::<V, Quads, 4, W>(),
                (Instruction::Quads, _) if V::HAS_QUADS => self.tiles::<V, Quads, 8, W>(),
                (Instruction::Shorts, _) if V::HAS_SHORT_DOT => self.tiles::<V, Shorts, 4, W>(),
                (_, 4) if !V::HAS_SHORT_DOT => self.tiles::<V, Pairs, 4, W>(),
                _ => self.tiles::<V, Pairs, 8, W>(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::of_width`], with the multiplier and the bits that the panel is packed for.
    #[inline(always)]
    unsafe fn tiles<V: Vector, M: Multiplier, const BITS: usize, const W: usize>(&self) {
        /// With 16 registers, a taller tile leaves none for the parts of the weights.
        const LOW: usize = 5;
        let mut first = 0;
        while first < self.rows {
            // SAFETY: the tile starts at one of the rows.
            first += unsafe {
                match self.rows - first {
                    1 | 2 => self.tile::<V, M, BITS, 1, W>(first),
                    _ if W == 2 => self.tile::<V, M, BITS, LOW, W>(first),
                    _ => self.tile::<V, M, BITS, HEIGHT, W>(first),
                }
            };
        }
    }

    /// Stores the sums of `R` rows, of which those past the last repeat it, and gives `R`.
    ///
    /// # Safety
    /// As for [`Self::tiles`], and `first` must be one of the rows.
    #[inline(always)]
    unsafe fn tile<V: Vector, M: Multiplier, const BITS: usize, const R: usize, const W: usize>(
        &self,
        first: usize,
    ) -> usize {
        let &Self { left, scaling, .. } = self;
        let width = W * V::LANES;
        let floats = |row: usize, column: usize| self.sums.wrapping_add((first + row) * width + column * V::LANES);
        let mut starts = [0; R];
        let (mut weights, mut tables, mut left_in_group) = (self.weights, self.weights, 0);
        // SAFETY: the rows have `blocks` blocks. The panel has the tables of a group before its first block, and words
        // for every block. The sums have room for a tile from any of the rows.
        unsafe {
            for (row, start) in starts.iter_mut().enumerate() {
                *start = (first + row).min(self.rows - 1) * self.blocks;
                (0..W).for_each(
                    #[inline(always)]
                    |column| V::splat(0.0).store(floats(row, column)),
                );
            }
            for block in 0..self.blocks {
                let before = weights;
                if left_in_group == 0 {
                    (tables, weights) = (weights, weights.add(width * scaling.bytes()));
                    left_in_group = scaling.group / BLOCK;
                }
                left_in_group -= 1;
                let after = weights.add(width * BLOCK * BITS / 8);
                if first == 0 {
                    (0..after.addr() - before.addr())
                        .step_by(ALIGNMENT)
                        .for_each(|at| fetch_ahead(before.wrapping_add(at)));
                }
                let integers = self.block::<V, M, BITS, R, W>(weights.cast(), &starts, block);
                weights = after;
                for column in 0..W {
                    let scales = scaling.load::<V>(tables, column * V::LANES);
                    for row in 0..R {
                        let at = starts[row] + block;
                        let sum = M::finish(integers[row][column], V::splat(*left.offsets.add(at))).to_float();
                        let scale = scales * V::splat(*left.scales.add(at));
                        sum.mul_add(scale, V::load(floats(row, column))).store(floats(row, column));
                    }
                }
                if scaling.zero.is_none() {
                    for column in 0..W {
                        let [scales, zeros] = [column * V::LANES, width + column * V::LANES];
                        let shifts = (scaling.load::<V>(tables, scales) * scaling.load(tables, zeros)).negate();
                        for row in 0..R {
                            let at = starts[row] + block;
                            let total = V::splat(*left.sums.add(at) * *left.scales.add(at));
                            total.mul_add(shifts, V::load(floats(row, column))).store(floats(row, column));
                        }
                    }
                }
            }
        }
        R
    }

    /// The integer sums of one block of each row, given the number of each row's first block.
    ///
    /// # Safety
    /// As for [`Self::tiles`]. The rows must have this block, and `weights` must be its words.
    #[inline(always)]
    unsafe fn block<V: Vector, M: Multiplier, const BITS: usize, const R: usize, const W: usize>(
        &self,
        weights: *const f32,
        starts: &[usize; R],
        block: usize,
    ) -> [[V; W]; R] {
        let parts = 32 / BITS / M::HOLDS;
        let mask = V::bits(((1 << BITS) - 1) * if M::HOLDS == 4 { 0x0101_0101 } else { 0x0001_0001 });
        let mut sums = [[V::splat(0.0); W]; R];
        let mut levels = [std::ptr::null::<f32>(); R];
        // SAFETY: a block is `BLOCK / HOLDS` words of each row, and `BLOCK * BITS / 32` rows of the panel.
        unsafe {
            for row in 0..R {
                let at = starts[row] + block;
                levels[row] = self.left.levels.cast::<f32>().add(at * (BLOCK / M::HOLDS));
                sums[row] = [M::start(V::splat(*self.left.offsets.add(at))); W];
            }
            for word in 0..BLOCK * BITS / 32 {
                for part in 0..parts {
                    let mut right = [mask; W];
                    for (column, vector) in right.iter_mut().enumerate() {
                        let whole = V::load(weights.add((word * W + column) * V::LANES));
                        *vector = if parts == 1 { whole } else { whole.shift_right((part * BITS) as i32) & mask };
                    }
                    for row in 0..R {
                        let left = V::splat(*levels[row].add(word * parts + part));
                        for column in 0..W {
                            sums[row][column] = M::add(sums[row][column], right[column], left);
                        }
                    }
                }
            }
        }
        sums
    }
}
