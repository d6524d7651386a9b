//! The GEMV, and weight-only dequantisation for the GEMM.
//!
//! Narrow weights are widened a stretch at a time. A single row, which is bound by the speed of memory, needs no
//! microkernel: it meets weights of any format as they are loaded.
//!
//! ```text
//! for each few vectors of a panel's columns, and each group of rows that shares its scales
//!     to widen:     store (weight - zero) * scale
//!     to multiply:  sums += scale * sum(x * (weight - zero))
//! ```

#![allow(clippy::needless_range_loop, reason = "an index names the same register in several arrays")]

use std::ops::Range;

use vitric_ir::DType;

use super::pack::{Form, Matrices};
use super::stored::{BF16, F16, F32, I4, I8, Stored, U4};
use crate::checked::{Check, Footprint};
use crate::memory::ALIGNMENT;
use crate::simd::{Routine, STREAMS, Vector, prefetch, prefetch_near};

/// How many bytes ahead weights are fetched: when they are read in order, and in each of several streams.
const LEAD: usize = 4096;
const STREAM_LEAD: usize = 1024;

/// The rows of each stream that one partial sum takes, unless that would make more than so many partial sums.
const FIRST_LEVEL: usize = 256;
const FIRST_LEVEL_SUMS: usize = 2048;

/// What becomes of widened weights.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// They are stored.
    Widen,
    /// They are multiplied by this row, and only the sum of each column is stored.
    Multiply(*const f32),
}

/// Some rows of a panel, or all of them to multiply. To be safe, the panel must be packed as `matrices` says and be
/// `width` wide, a row to multiply must have a factor for each of its rows, and `to` must have room for what is stored.
pub struct Narrow<'a> {
    pub matrices: &'a Matrices,
    pub panel: *const u8,
    /// The weights that will be read after these. They are only fetched.
    pub next: *const u8,
    pub width: usize,
    pub rows: Range<usize>,
    pub purpose: Purpose,
    pub to: *mut f32,
}

impl Footprint for Narrow<'_> {
    fn footprint(&self, check: &Check) {
        let &Self { matrices, panel, width, ref rows, purpose, to, .. } = self;
        let end = if matrices.has_nibbles() { rows.end.next_multiple_of(2) } else { rows.end };
        check.reads("a panel that is streamed", panel, width * matrices.bytes_before(end));
        match purpose {
            Purpose::Widen => check.writes("widened weights", to, rows.len() * width),
            Purpose::Multiply(left) => {
                check.reads("the row of a GEMV", left.wrapping_add(rows.start), rows.len());
                check.writes("the sums of a GEMV", to, width);
            }
        }
    }
}

impl Routine for Narrow<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the format is the one that `form` and `dtype` say the panel was packed in.
        unsafe {
            match (self.matrices.form, self.matrices.dtype) {
                (Form::Scaled(scaling), DType::I4) => self.of::<V, I4>(scaling.group),
                (Form::Scaled(scaling), DType::U8) => self.of::<V, U4>(scaling.group),
                (Form::Scaled(scaling), _) => self.of::<V, I8>(scaling.group),
                (Form::Halves, DType::F16) => self.of::<V, F16>(0),
                (Form::Halves, _) => self.of::<V, BF16>(0),
                _ => self.of::<V, F32>(0),
            }
        }
    }
}

impl Narrow<'_> {
    /// `group` is the number of rows that share a scale, in the formats that have scales.
    ///
    /// # Safety
    /// As for the routine, whose panel must have the format `S`.
    #[inline(always)]
    unsafe fn of<V: Vector, S: Stored>(&self, group: usize) {
        // SAFETY: each set of columns is whole vectors within the panel's width.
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

    /// # Safety
    /// As for [`Narrow`], whose panel must have these columns in the format `S`.
    #[inline(always)]
    unsafe fn run(&self) {
        // SAFETY: the purpose says which of the routine's contracts holds.
        unsafe {
            match self.of.purpose {
                Purpose::Widen if S::BYTES < size_of::<f32>() => self.widen(),
                Purpose::Widen => unreachable!("floats are read in place"),
                Purpose::Multiply(left) => match self.of.matrices.form {
                    Form::Scaled(scaling) if Self::SCALED && scaling.zero != Some(0) => self.multiply::<true>(left),
                    _ => self.multiply::<false>(left),
                },
            }
        }
    }

    /// The scales and the zeros of a group, which is 1 and 0 for floats.
    ///
    /// # Safety
    /// The panel must have this group.
    #[inline(always)]
    unsafe fn scales(&self, group: usize) -> [[V; W]; 2] {
        let mut tables = [[V::splat(1.0); W], [V::splat(0.0); W]];
        if Self::SCALED
            && let Form::Scaled(scaling) = self.of.matrices.form
        {
            let rows = self.of.panel.wrapping_add(group * scaling.bytes() * self.of.width);
            for vector in 0..W {
                let column = self.first + vector * V::LANES;
                // SAFETY: the panel starts with the rows of each group, and these columns are within their width.
                unsafe {
                    tables[0][vector] = scaling.load(rows, column);
                    tables[1][vector] = match scaling.zero {
                        Some(zero) => V::splat(zero.into()),
                        None => scaling.load(rows, self.of.width + column),
                    };
                }
            }
        }
        tables
    }

    /// A row, less its zeros if it is `SHIFTED`. The memory `lead` bytes further on is asked for.
    ///
    /// # Safety
    /// The panel must have this row.
    #[inline(always)]
    unsafe fn row<const SHIFTED: bool>(&self, row: usize, mut zeros: [V; W], lead: usize) -> [V; W] {
        let start = self.data.wrapping_add(row / S::ROWS * self.of.width * S::BYTES);
        (0..W * V::LANES * S::BYTES)
            .step_by(ALIGNMENT)
            .for_each(|at| prefetch_near(start.wrapping_add(lead).wrapping_add(at)));
        for (vector, zero) in zeros.iter_mut().enumerate() {
            // SAFETY: the panel has this row, and these columns are within its width.
            let weight = unsafe { S::load::<V>(start.add(vector * V::LANES * S::BYTES), row) };
            *zero = if Self::SCALED && SHIFTED { weight - *zero } else { weight };
        }
        zeros
    }

    /// The rows, cut where their scales change, each with the number of its group.
    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let rows = self.of.rows.clone();
        let group = if Self::SCALED { self.group } else { rows.end.max(1) };
        (rows.start / group..rows.end.div_ceil(group))
            .map(move |number| (number, rows.start.max(number * group)..rows.end.min((number + 1) * group)))
    }

    /// # Safety
    /// As for [`Narrow`], whose panel must have these columns in the format `S`.
    #[inline(always)]
    unsafe fn widen(&self) {
        let Narrow { width, to, .. } = *self.of;
        for (group, rows) in self.groups() {
            // SAFETY: the groups and the rows are the panel's, and `to` has a row of `width` for each of the routine's
            // rows.
            unsafe {
                let [scales, zeros] = self.scales(group);
                for row in rows {
                    let to = to.add((row - self.of.rows.start) * width + self.first);
                    for (vector, weight) in self.row::<true>(row, zeros, LEAD).into_iter().enumerate() {
                        (if Self::SCALED { weight * scales[vector] } else { weight }).store(to.add(vector * V::LANES));
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for [`Narrow`], whose panel must have these columns in the format `S`.
    #[inline(always)]
    unsafe fn multiply<const SHIFTED: bool>(&self, left: *const f32) {
        let Narrow { matrices, panel, next, width, to, .. } = *self.of;
        let (first_weights, first_of_next) = (panel.addr() + width * matrices.bytes_before(0), next.addr());
        let to_next = first_of_next.wrapping_sub(first_weights);
        let mut sums = [V::splat(0.0); W];
        // SAFETY: the streams and the rest together take each of the routine's rows once, for which the panel has
        // weights and `left` a factor. `to` has a sum for each column.
        unsafe {
            for (group, rows) in self.groups() {
                if Self::SCALED
                    && let Form::Scaled(scaling) = matrices.form
                {
                    let next = panel.wrapping_add(to_next).wrapping_add(scaling.bytes() * group * width);
                    (0..scaling.bytes() * width).step_by(ALIGNMENT).for_each(|at| prefetch(next.wrapping_add(at)));
                }
                let ([scales, zeros], mut part) = (self.scales(group), [V::splat(0.0); W]);
                // A panel that is one group is read as several streams, each of which goes on in the next panel.
                let length = if rows == self.of.rows { rows.len() / STREAMS / S::ROWS * S::ROWS } else { 0 };
                let row_bytes = width * S::BYTES / S::ROWS;
                let ending = length.saturating_sub(STREAM_LEAD / row_bytes);
                let beyond = to_next.wrapping_add(STREAM_LEAD).wrapping_sub(length * row_bytes);
                // The sums have two levels, since one that took every row would drift.
                let mut done = 0;
                let first_level = FIRST_LEVEL.max(length / FIRST_LEVEL_SUMS);
                while done < length {
                    let end = length.min(done + first_level);
                    let mut recent = [[V::splat(0.0); W]; STREAMS];
                    for done in done..end {
                        let lead = if done < ending { STREAM_LEAD } else { beyond };
                        for stream in 0..STREAMS {
                            self.add::<SHIFTED>(left, stream * length + done, zeros, lead, &mut recent[stream]);
                        }
                    }
                    for stream in 0..STREAMS {
                        for vector in 0..W {
                            part[vector] = part[vector] + recent[stream][vector];
                        }
                    }
                    done = end;
                }
                for row in rows.start + STREAMS * length..rows.end {
                    self.add::<SHIFTED>(left, row, zeros, LEAD, &mut part);
                }
                for vector in 0..W {
                    sums[vector] = part[vector].mul_add(scales[vector], sums[vector]);
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store(to.add(self.first + vector * V::LANES));
            }
        }
    }

    /// # Safety
    /// The panel must have this row, and `left` a factor for it.
    #[inline(always)]
    unsafe fn add<const SHIFTED: bool>(
        &self,
        left: *const f32,
        row: usize,
        zeros: [V; W],
        lead: usize,
        sums: &mut [V; W],
    ) {
        // SAFETY: the panel has this row, and `left` has a factor for it.
        let (weights, factor) = unsafe { (self.row::<SHIFTED>(row, zeros, lead), V::splat(*left.add(row))) };
        for vector in 0..W {
            sums[vector] = weights[vector].mul_add(factor, sums[vector]);
        }
    }
}
