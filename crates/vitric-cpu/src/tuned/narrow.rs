//! Weights on their way from memory. Narrow ones are widened a stretch at a time. A single row, which is bound by
//! the speed of memory, needs no microkernel: it meets weights of any format as they are loaded.

use std::ops::Range;

use vitric_ir::DType;

use super::pack::{Form, Matrices};
use super::stored::{BF16, F16, F32, I4, I8, Stored};
use crate::memory::ALIGNMENT;
use crate::simd::{Routine, STREAMS, Vector, prefetch, prefetch_near};

/// How many bytes ahead weights are fetched: when they are read in order, and in each of several streams.
const LEAD: usize = 4096;
const STREAM_LEAD: usize = 1024;
/// The bytes that are read from one stream before the next has its turn.
const TURN: usize = 256;

/// What becomes of widened weights.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// They are stored.
    Widen,
    /// They are multiplied by this row, and only the sum of each column is stored.
    Multiply(*const f32),
}

/// Some rows of a panel, or all of them to multiply. To be safe, `to` must have room for what is stored.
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
        // SAFETY: the caller vouches for the panel, and this is its format.
        unsafe {
            match (self.matrices.form, self.matrices.dtype) {
                (Form::Scaled { group, .. }, DType::I4) => self.of::<V, I4>(group),
                (Form::Scaled { group, .. }, _) => self.of::<V, I8>(group),
                (Form::Halves, DType::F16) => self.of::<V, F16>(0),
                (Form::Halves, _) => self.of::<V, BF16>(0),
                _ => self.of::<V, F32>(0),
            }
        }
    }
}

impl Narrow<'_> {
    /// `group` is the number of rows that share a scale, in the formats that have scales.
    #[inline(always)]
    unsafe fn of<V: Vector, S: Stored>(&self, group: usize) {
        // SAFETY: the caller vouches for the panel, and these are its columns.
        unsafe {
            match self.width / V::LANES {
                4 if V::WIDE == 4 => Columns::<V, S, 4>::new(self, 0, group).run(),
                2 if V::WIDE == 2 => Columns::<V, S, 2>::new(self, 0, group).run(),
                vectors => {
                    for vector in 0..vectors {
                        Columns::<V, S, 1>::new(self, vector * V::LANES, group).run();
                    }
                }
            }
        }
    }
}

/// `W` vectors of a panel's columns.
struct Columns<'a, V, S, const W: usize> {
    of: &'a Narrow<'a>,
    first: usize,
    group: usize,
    data: *const u8,
    format: std::marker::PhantomData<(V, S)>,
}

impl<'a, V: Vector, S: Stored, const W: usize> Columns<'a, V, S, W> {
    const SCALED: bool = S::BYTES == 1;

    #[inline(always)]
    fn new(of: &'a Narrow<'a>, first: usize, group: usize) -> Self {
        let data = of.panel.wrapping_add(of.width * of.matrices.bytes_before(0) + first * S::BYTES);
        Self { of, first, group, data, format: std::marker::PhantomData }
    }

    #[inline(always)]
    unsafe fn run(&self) {
        // SAFETY: the caller vouches for the panel and the room.
        unsafe {
            match self.of.purpose {
                Purpose::Widen if S::BYTES < size_of::<f32>() => self.widen(),
                Purpose::Widen => unreachable!("floats are read in place"),
                Purpose::Multiply(left) => match self.of.matrices.form {
                    Form::Scaled { centred: false, .. } if Self::SCALED => self.multiply::<true>(left),
                    _ => self.multiply::<false>(left),
                },
            }
        }
    }

    /// The scales and the zeros of a group, which is 1 and 0 for floats.
    #[inline(always)]
    unsafe fn scales(&self, group: usize) -> [[V; W]; 2] {
        let mut tables = [[V::splat(1.0); W], [V::splat(0.0); W]];
        for (number, table) in tables.iter_mut().enumerate().filter(|_| Self::SCALED) {
            for (vector, value) in table.iter_mut().enumerate() {
                let at = (2 * group + number) * self.of.width + self.first + vector * V::LANES;
                // SAFETY: the caller vouches for the group.
                *value = unsafe { V::load(self.of.panel.cast::<f32>().add(at)) };
            }
        }
        tables
    }

    /// A row, less its zeros if it is `SHIFTED`. The memory `lead` bytes further on is asked for.
    #[inline(always)]
    unsafe fn row<const SHIFTED: bool>(&self, row: usize, mut zeros: [V; W], lead: usize) -> [V; W] {
        let start = self.data.wrapping_add(row / S::ROWS * self.of.width * S::BYTES);
        (0..W * V::LANES * S::BYTES).step_by(ALIGNMENT).for_each(|at| prefetch_near(start.wrapping_add(lead + at)));
        for (vector, zero) in zeros.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the row.
            let weight = unsafe { S::load::<V>(start.add(vector * V::LANES * S::BYTES), row) };
            *zero = if Self::SCALED && SHIFTED { weight - *zero } else { weight };
        }
        zeros
    }

    /// The group of a row, and the row at which that ends.
    #[inline(always)]
    fn group_of(&self, row: usize) -> (usize, usize) {
        match Self::SCALED {
            false => (0, usize::MAX),
            true if row < self.group => (0, self.group),
            true => (row / self.group, (row + 1).next_multiple_of(self.group)),
        }
    }

    #[inline(always)]
    unsafe fn widen(&self) {
        let Narrow { ref rows, width, to, .. } = *self.of;
        let mut start = rows.start;
        while start < rows.end {
            let (group, end) = self.group_of(start);
            // SAFETY: the caller vouches for the rows and the room.
            unsafe {
                let [scales, zeros] = self.scales(group);
                for row in start..end.min(rows.end) {
                    let to = to.add((row - rows.start) * width + self.first);
                    for (vector, weight) in self.row::<true>(row, zeros, LEAD).into_iter().enumerate() {
                        (if Self::SCALED { weight * scales[vector] } else { weight }).store(to.add(vector * V::LANES));
                    }
                }
            }
            start = end;
        }
    }

    /// Reads the rows as several streams, each of which goes on in the next panel.
    #[inline(always)]
    unsafe fn multiply<const SHIFTED: bool>(&self, left: *const f32) {
        let Narrow { matrices, panel, width, to, .. } = *self.of;
        let (depth, row_bytes) = (self.of.rows.end, width * S::BYTES / S::ROWS);
        let turn = (TURN * S::ROWS / (W * V::LANES * S::BYTES)).clamp(if Self::SCALED { 8 } else { 1 }, 16);
        let length = depth.div_ceil(STREAMS).next_multiple_of(turn);
        let panel_bytes = width * matrices.bytes_before(depth);
        let mut sums = [V::splat(0.0); W];
        for done in (0..length).step_by(turn) {
            let ending = (length - done) * row_bytes <= STREAM_LEAD;
            let lead = STREAM_LEAD + if ending { panel_bytes.saturating_sub(length * row_bytes) } else { 0 };
            for stream in 0..STREAMS {
                let mut start = stream * length + done;
                let stop = depth.min(start + turn);
                while start < stop {
                    let (group, end) = self.group_of(start);
                    if Self::SCALED && start + self.group == end {
                        let next = panel.wrapping_add(panel_bytes + 8 * group * width);
                        (0..if SHIFTED { 8 } else { 4 } * width)
                            .step_by(ALIGNMENT)
                            .for_each(|at| prefetch(next.wrapping_add(at)));
                    }
                    // SAFETY: the caller vouches for the rows and the left operand.
                    unsafe { self.add::<SHIFTED>(left, start..end.min(stop), group, lead, &mut sums) };
                    start = end;
                }
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            // SAFETY: the caller vouches for the room.
            unsafe { sum.store(to.add(self.first + vector * V::LANES)) };
        }
    }

    /// Adds the products of some rows of one group to the sums.
    #[inline(always)]
    unsafe fn add<const SHIFTED: bool>(
        &self,
        left: *const f32,
        rows: Range<usize>,
        group: usize,
        lead: usize,
        sums: &mut [V; W],
    ) {
        // SAFETY: the caller vouches for the rows and the left operand.
        unsafe {
            let [scales, zeros] = self.scales(group);
            let mut part = if Self::SCALED { [V::splat(0.0); W] } else { *sums };
            for row in rows {
                let (weights, factor) = (self.row::<SHIFTED>(row, zeros, lead), V::splat(*left.add(row)));
                for vector in 0..W {
                    part[vector] = weights[vector].mul_add(factor, part[vector]);
                }
            }
            for vector in 0..W {
                let part = part[vector];
                sums[vector] = if Self::SCALED { part.mul_add(scales[vector], sums[vector]) } else { part };
            }
        }
    }
}
