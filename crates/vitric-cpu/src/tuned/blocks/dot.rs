//! The ways to multiply a block in integers, and how each wants its weights packed.
//!
//! A panel has, for each group, its [`Scaling`] and then rows of words, one word for each column. A word holds 4 or 8
//! neighbours in depth. They are interleaved so that a shift and a mask give one *part*: those that meet one word of
//! the rounded row.

use std::ops::Range;

use vitric_ir::DType;

use super::super::pack::{Matrices, Sources};
use super::super::scaling::Scaling;
use crate::simd::{Isa, Vector};

/// What multiplies a word of each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Quads,
    /// Only for weights of 4 bits, whose sums over a block fit `i16`.
    Shorts,
    Pairs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    pub instruction: Instruction,
    /// Of a weight.
    pub bits: usize,
}

/// An [`Instruction`], as a type that a microkernel is compiled for.
pub trait Multiplier {
    /// The elements in a word of the rounded row.
    const HOLDS: usize;

    /// # Safety
    /// The processor must have the instruction.
    unsafe fn add<V: Vector>(sums: V, weights: V, levels: V) -> V;

    /// What the sums of a block start as, given what is to be added to them.
    #[inline(always)]
    fn start<V: Vector>(offset: V) -> V {
        offset
    }

    /// The sums of a block as `i32`.
    #[inline(always)]
    fn finish<V: Vector>(sums: V, _offset: V) -> V {
        sums
    }
}

pub struct Quads;
pub struct Shorts;
pub struct Pairs;

impl Multiplier for Quads {
    const HOLDS: usize = 4;

    #[inline(always)]
    unsafe fn add<V: Vector>(sums: V, weights: V, levels: V) -> V {
        // SAFETY: the caller has seen that the instruction exists.
        unsafe { sums.dot_quads(weights, levels) }
    }
}

impl Multiplier for Shorts {
    const HOLDS: usize = 4;

    #[inline(always)]
    unsafe fn add<V: Vector>(sums: V, weights: V, levels: V) -> V {
        sums.dot_into_shorts(weights, levels)
    }

    #[inline(always)]
    fn start<V: Vector>(_offset: V) -> V {
        V::bits(0)
    }

    #[inline(always)]
    fn finish<V: Vector>(sums: V, offset: V) -> V {
        const ONES: u32 = 0x0001_0001;
        offset.dot_pairs(sums, V::bits(ONES))
    }
}

impl Multiplier for Pairs {
    const HOLDS: usize = 2;

    #[inline(always)]
    unsafe fn add<V: Vector>(sums: V, weights: V, levels: V) -> V {
        sums.dot_pairs(weights, levels)
    }
}

impl Dot {
    pub fn of(isa: Isa, has_nibbles: bool) -> Self {
        let instruction = match () {
            () if isa.has_quads() => Instruction::Quads,
            () if isa.has_short_dot() && has_nibbles => Instruction::Shorts,
            () => Instruction::Pairs,
        };
        Self { instruction, bits: if has_nibbles { 4 } else { 8 } }
    }

    /// The bytes of an element of the rounded row.
    pub fn level_size(self) -> usize {
        if self.instruction == Instruction::Pairs { 2 } else { 1 }
    }

    /// What is added to weights of this dtype as they are packed.
    pub fn bias(self, isa: Isa, dtype: DType) -> i32 {
        match dtype {
            DType::U8 => 0,
            DType::I4 => 8,
            _ => isa.byte_bias(),
        }
    }
}

/// Packs the panel of some columns.
///
/// # Safety
/// The sources must hold the one matrix, densely, and its tables. `to` must have room for a whole panel.
pub unsafe fn pack(
    isa: Isa,
    matrices: &Matrices,
    (scaling, dot): (Scaling, Dot),
    columns: Range<usize>,
    sources: Sources,
    to: *mut u8,
) {
    let (width, length, groups) = (isa.panel(), matrices.depth.count(), matrices.run() / scaling.group);
    let (in_a_word, holds) = (32 / dot.bits, 4 / dot.level_size());
    let group_bytes = width * (scaling.bytes() + scaling.group * dot.bits / 8);
    let bias = dot.bias(isa, matrices.dtype) as u8;
    let shifts: [usize; 8] = std::array::from_fn(|at| at % holds * (32 / holds) + at / holds * dot.bits);
    // SAFETY: each column is a run of `length` bytes in the source, and has a word in each row of the panel.
    unsafe {
        to.write_bytes(0, groups * group_bytes);
        for (lane, column) in columns.enumerate() {
            let source = std::slice::from_raw_parts(sources[0].add(column * length), length);
            for (group, bytes) in source.chunks_exact(length / groups).enumerate() {
                let start = to.add(group * group_bytes);
                scaling.copy(sources, column * groups + group, start, width, lane);
                let words = start.add(width * scaling.bytes()).cast::<u32>().add(lane);
                let is_paired = matrices.dtype == DType::U8;
                for (row, bytes) in bytes.chunks_exact(if is_paired { 4 } else { in_a_word }).enumerate() {
                    let weight = |at: usize| match is_paired {
                        true => bytes[at / 2] >> (at % 2 * 4) & 0xf,
                        false => bytes[at].wrapping_add(bias),
                    };
                    let word = (0..in_a_word).fold(0, |word, at| word | u32::from(weight(at)) << shifts[at]);
                    words.add(row * width).write_unaligned(word);
                }
            }
        }
    }
}
