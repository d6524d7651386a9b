//! Weights that stay narrow in memory. They are widened a stretch at a time or, for a single row, which is bound
//! by the speed of memory, on their way into the sums.

use std::ops::Range;

use vitric_ir::DType;

use super::pack::{Form, Matrices};
use crate::simd::{Routine, Vector, prefetch};

/// How many bytes ahead of itself a stream of weights is fetched.
const LEAD: usize = 4096;

/// What becomes of widened weights.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// They are stored.
    Widen,
    /// They are multiplied by this row, and only the sum of each column is stored.
    Multiply(*const f32),
}

/// Some rows of a narrow panel. To be safe, `to` must have room for what is stored.
pub struct Narrow<'a> {
    pub matrices: &'a Matrices,
    pub panel: *const u8,
    pub width: usize,
    pub rows: Range<usize>,
    pub purpose: Purpose,
    pub to: *mut f32,
}

impl Routine for Narrow<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the panel, and these are its columns.
        unsafe {
            if self.width == 4 * V::LANES {
                self.columns::<V, 4>(0);
            } else if self.width == 2 * V::LANES {
                self.columns::<V, 2>(0);
            } else {
                for first in (0..self.width).step_by(V::LANES) {
                    self.columns::<V, 1>(first);
                }
            }
        }
    }
}

impl Narrow<'_> {
    /// Does `W` vectors of columns.
    #[inline(always)]
    unsafe fn columns<V: Vector, const W: usize>(&self, first: usize) {
        let &Self { matrices, panel, width, ref rows, .. } = self;
        let mut sums = [V::splat(0.0); W];
        // SAFETY: the caller vouches for the panel and the room.
        unsafe {
            let data = panel.add(width * matrices.bytes_before(0));
            /// Visits `$rows`, where the weights of a vector are `$value` of its number and its first byte.
            macro_rules! visit {
                ($rows:expr, $bytes:expr, |$row:ident| $stored:expr, |$vector:pat_param, $at:ident| $value:expr) => {
                    for $row in $rows {
                        let start = data.add(($stored * width + first) * $bytes);
                        (0..W * V::LANES * $bytes).step_by(64).for_each(|at| prefetch(start.wrapping_add(LEAD + at)));
                        let mut weights = sums;
                        for (number, weight) in weights.iter_mut().enumerate() {
                            let ($vector, $at) = (number, start.add(number * V::LANES * $bytes));
                            *weight = $value;
                        }
                        self.spend($row, first, weights, &mut sums);
                    }
                };
            }
            match (matrices.form, matrices.dtype) {
                (Form::Scaled { group }, dtype) => {
                    for number in rows.start / group..rows.end.div_ceil(group) {
                        let rows = rows.start.max(number * group)..rows.end.min((number + 1) * group);
                        let (mut scales, mut zeros) = (sums, sums);
                        for vector in 0..W {
                            let scale = panel.cast::<f32>().add(2 * number * width + first + vector * V::LANES);
                            (scales[vector], zeros[vector]) = (V::load(scale), V::load(scale.add(width)));
                        }
                        if dtype == DType::I4 {
                            visit!(rows, 1, |row| row / 2, |vector, at| {
                                let nibble =
                                    V::load_i8(at.cast()).shift_left(28 - 4 * (row % 2) as i32).shift_right(28);
                                (nibble.to_float() - zeros[vector]) * scales[vector]
                            });
                        } else {
                            visit!(rows, 1, |row| row, |vector, at| {
                                (V::load_i8(at.cast()).to_float() - zeros[vector]) * scales[vector]
                            });
                        }
                    }
                }
                (_, DType::F16) => visit!(rows.clone(), 2, |row| row, |_, at| V::load_f16(at.cast())),
                _ => visit!(rows.clone(), 2, |row| row, |_, at| V::load_bf16(at.cast())),
            }
            if let Purpose::Multiply(_) = self.purpose {
                for (vector, sum) in sums.into_iter().enumerate() {
                    sum.store(self.to.add(first + vector * V::LANES));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn spend<V: Vector, const W: usize>(&self, row: usize, first: usize, weights: [V; W], sums: &mut [V; W]) {
        for (vector, (weight, sum)) in weights.into_iter().zip(sums).enumerate() {
            // SAFETY: the caller vouches for the left operand, or for the room.
            unsafe {
                match self.purpose {
                    Purpose::Multiply(left) => *sum = weight.mul_add(V::splat(*left.add(row)), *sum),
                    Purpose::Widen => {
                        weight.store(self.to.add((row - self.rows.start) * self.width + first + vector * V::LANES));
                    }
                }
            }
        }
    }
}
