//! The products of one query with keys, and of its weights with values, that are read where they lie.

use std::ops::Range;

use vitric_ir::DType;

use super::stored::{BF16, F16, F32, Stored};
use crate::checked::{Check, Footprint, Mode};
use crate::memory::ALIGNMENT;
use crate::simd::{MAX_LANES, Routine, STREAMS, Vector, prefetch_near};
use crate::vm::View;

/// How many rows ahead each stream is fetched.
const LEAD: usize = 8;

/// What is done with the rows.
#[derive(Clone)]
pub enum Use {
    /// The dot product of each, over this many columns, with the factors is stored.
    Keys(usize),
    /// These columns of each are multiplied by its factor, and their sums are stored.
    Values(Range<usize>),
}

/// The keys or the values of one head. To be safe, the columns must be whole vectors, and `to` must have room for
/// whole vectors.
pub struct Unpacked {
    pub dtype: DType,
    pub rows: View,
    pub count: usize,
    pub used: Use,
    pub factors: *const f32,
    pub to: *mut f32,
}

impl Footprint for Unpacked {
    fn footprint(&self, check: &Check) {
        let size = self.dtype.size();
        match self.used {
            Use::Keys(depth) => {
                check.rows("the keys of a split", Mode::Read, self.rows, self.count, depth * size);
                check.reads("their query", self.factors, depth);
                check.writes("their dot products", self.to, self.count.next_multiple_of(check.lanes()));
            }
            Use::Values(ref columns) => {
                let values = self.rows.from::<u8>(0, columns.start * size);
                check.rows("the values of a split", Mode::Read, values, self.count, columns.len() * size);
                check.reads("their weights", self.factors, self.count);
                check.writes("their sums", self.to, columns.len());
            }
        }
    }
}

impl Routine for Unpacked {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the format is that of the rows' dtype.
        unsafe {
            match self.dtype {
                DType::F16 => self.of::<V, F16>(),
                DType::BF16 => self.of::<V, BF16>(),
                _ => self.of::<V, F32>(),
            }
        }
    }
}

impl Unpacked {
    /// # Safety
    /// As for the routine, whose rows must have the format `S`.
    #[inline(always)]
    unsafe fn of<V: Vector, S: Stored>(&self) {
        // SAFETY: the columns are whole vectors, and each call takes some of them and their place in `to`.
        unsafe {
            match self.used {
                Use::Keys(depth) => self.dot_products::<V, S>(depth),
                Use::Values(ref columns) if columns.len() == 4 * V::LANES => self.sums::<V, S, 4>(columns.start, 0),
                Use::Values(ref columns) if columns.len() == 2 * V::LANES => self.sums::<V, S, 2>(columns.start, 0),
                Use::Values(ref columns) => {
                    for done in (0..columns.len()).step_by(V::LANES) {
                        self.sums::<V, S, 1>(columns.start + done, done);
                    }
                }
            }
        }
    }

    /// Loads a vector of a row, and asks for the same part of a later one.
    ///
    /// # Safety
    /// `row` must have a whole vector of `S` from `column` on.
    #[inline(always)]
    unsafe fn load<V: Vector, S: Stored>(&self, row: *const u8, column: usize) -> V {
        let at = row.wrapping_add(column * S::BYTES);
        if V::LANES * S::BYTES == ALIGNMENT || (column * S::BYTES).is_multiple_of(ALIGNMENT) {
            prefetch_near(at.wrapping_offset(LEAD as isize * self.rows.stride));
        }
        // SAFETY: the row has a vector from this column on.
        unsafe { S::load(at, 0) }
    }

    /// # Safety
    /// As for the routine, whose rows must have the format `S`.
    #[inline(always)]
    unsafe fn dot_products<V: Vector, S: Stored>(&self, depth: usize) {
        let length = self.count.div_ceil(STREAMS).next_multiple_of(V::LANES);
        for done in (0..length).step_by(V::LANES) {
            let mut squares = [[V::splat(0.0); MAX_LANES]; STREAMS];
            for lane in 0..V::LANES {
                let mut sums = [V::splat(0.0); STREAMS];
                let rows: [*mut u8; STREAMS] =
                    std::array::from_fn(|stream| self.rows.row((stream * length + done + lane).min(self.count - 1)));
                for column in (0..depth).step_by(V::LANES) {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        // SAFETY: rows past the last repeat it. Each row has `depth` columns, in whole vectors, and so
                        // have the factors.
                        *sum =
                            unsafe { self.load::<V, S>(row, column).mul_add(V::load(self.factors.add(column)), *sum) };
                    }
                }
                for (square, sum) in squares.iter_mut().zip(sums) {
                    square[lane] = sum;
                }
            }
            for (stream, square) in squares.into_iter().enumerate() {
                if stream * length + done < self.count {
                    // SAFETY: this vector starts below `count`, and `to` has room for that many in whole vectors.
                    unsafe { crate::simd::fold_each(square, V::add).store(self.to.add(stream * length + done)) };
                }
            }
        }
    }

    /// # Safety
    /// As for the routine, whose rows must have the format `S`. Its columns must include `W` vectors from `first` on,
    /// whose sums go to the offset `to`.
    #[inline(always)]
    unsafe fn sums<V: Vector, S: Stored, const W: usize>(&self, first: usize, to: usize) {
        let length = self.count.div_ceil(STREAMS);
        let mut sums = [V::splat(0.0); W];
        // SAFETY: each row is below `count`, so it has a factor and these `W` vectors, for which `to` has room.
        unsafe {
            for done in 0..length {
                for row in (0..STREAMS).map(|stream| stream * length + done).filter(|&row| row < self.count) {
                    let start = self.rows.from::<u8>(row, first * S::BYTES).start;
                    let factor = *self.factors.add(row);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = self.load::<V, S>(start, vector * V::LANES).mul_add(V::splat(factor), *sum);
                    }
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store(self.to.add(to + vector * V::LANES));
            }
        }
    }
}
