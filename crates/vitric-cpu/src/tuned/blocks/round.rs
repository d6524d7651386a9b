//! Rounds blocks of floats to whole multiples of 1/127 of their greatest magnitude.
//!
//! A vector's worth of blocks goes together, so that their maxima and sums each end up in one vector.

use std::ops::Range;

use vitric_ir::Composite;
use vitric_plan::BLOCK;

use crate::checked::{Check, Footprint, Mode};
use crate::frame::chunks;
use crate::simd::{MAX_LANES, Routine, Vector, fold_each};
use crate::vm::View;

const LEVELS: f32 = 127.0;

/// Blocks that have been rounded.
#[derive(Clone, Copy)]
pub struct Rounded {
    /// The whole numbers, as `i8` or `i16`.
    pub levels: *mut u8,
    pub level_size: usize,
    /// One for each block, as in the next two. It is NaN if an element was not finite.
    pub scales: *mut f32,
    /// Of the levels.
    pub sums: *mut f32,
    /// The bits of the `i32` that takes the weights' zero out of a block's dot product.
    pub offsets: *mut f32,
}

impl Rounded {
    /// Those from one on.
    #[inline(always)]
    pub fn from(self, block: usize) -> Self {
        let [scales, sums, offsets] = [self.scales, self.sums, self.offsets].map(|all| all.wrapping_add(block));
        Self { levels: self.levels.wrapping_add(block * BLOCK * self.level_size), scales, sums, offsets, ..self }
    }

    pub fn footprint(self, check: &Check, mode: Mode, blocks: usize) {
        check.bytes("rounded blocks", mode, self.levels, blocks * BLOCK * self.level_size);
        for summary in [self.scales, self.sums, self.offsets] {
            check.bytes("their summaries", mode, summary.cast(), blocks * size_of::<f32>());
        }
    }
}

/// To be safe, both sides must have these blocks, which count through all rows.
pub struct Round {
    pub from: View,
    pub in_a_row: usize,
    pub blocks: Range<usize>,
    /// Whether the floats are levels already, with a scale of 1.
    pub is_whole: bool,
    /// The packed weight that stands for 0.
    pub stored_zero: i32,
    pub to: Rounded,
}

impl Round {
    #[inline(always)]
    fn starts(&self) -> impl Iterator<Item = *const f32> {
        let (mut row, mut within) = (self.blocks.start / self.in_a_row, self.blocks.start % self.in_a_row);
        self.blocks.clone().map(move |_| {
            let start = self.from.row::<f32>(row).wrapping_add(within * BLOCK);
            (row, within) = if within + 1 == self.in_a_row { (row + 1, 0) } else { (row, within + 1) };
            start.cast_const()
        })
    }

    /// # Safety
    /// `to` must have room for a vector of levels.
    #[inline(always)]
    unsafe fn store<V: Vector>(&self, levels: V, to: *mut u8) {
        // SAFETY: either way, one level is written for each lane.
        unsafe {
            if self.to.level_size == 1 {
                return levels.store_bytes(to, V::LANES);
            }
            let [low, high] = levels.interleave(levels.shift_right(8));
            low.store_bytes(to, V::LANES);
            high.store_bytes(to.add(V::LANES), V::LANES);
        }
    }
}

impl Footprint for Round {
    fn footprint(&self, check: &Check) {
        self.starts().for_each(|start| check.reads("a block that is rounded", start, BLOCK));
        self.to.from(self.blocks.start).footprint(check, Mode::Write, self.blocks.len());
    }
}

impl Routine for Round {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        let mut all = self.starts();
        for blocks in chunks(self.blocks.clone(), V::LANES) {
            let (count, to) = (blocks.len(), self.to.from(blocks.start));
            let mut starts = [std::ptr::null(); MAX_LANES];
            let (mut greatest, mut sums) = ([zero; MAX_LANES], [zero; MAX_LANES]);
            let mut multipliers = [1.0; MAX_LANES];
            // SAFETY: each start is that of a block, and `to` has room for `count` blocks.
            unsafe {
                for (number, start) in all.by_ref().take(count).enumerate() {
                    starts[number] = start;
                    for at in (0..BLOCK).step_by(V::LANES) {
                        greatest[number] = V::load(start.add(at)).abs().max(greatest[number]);
                    }
                }
                let greatest = fold_each(greatest, V::max).max(V::splat(Composite::LEAST_BLOCK));
                if !self.is_whole {
                    (V::splat(LEVELS) / greatest).write(&mut multipliers);
                }
                for number in 0..count {
                    for at in (0..BLOCK).step_by(V::LANES) {
                        let levels = (V::load(starts[number].add(at)) * V::splat(multipliers[number])).round();
                        sums[number] = sums[number] + levels;
                        self.store(levels.to_int(), to.levels.add((number * BLOCK + at) * to.level_size));
                    }
                }
                let sums = fold_each(sums, V::add);
                let scales = if self.is_whole { one } else { greatest / V::splat(LEVELS) };
                sums.mul_add(zero, scales).store_first(to.scales, count);
                sums.store_first(to.sums, count);
                (sums * V::splat(-self.stored_zero as f32)).to_int().store_first(to.offsets, count);
            }
        }
    }
}
