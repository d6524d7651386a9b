//! Combines a register with the elements of a buffer, in row-major order, since two rows may meet in one element.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use vitric_ir::{Combine, DType};

use super::View;
use super::moves::{EACH, Transfer};
use crate::checked::{Check, Footprint, Mode};
use crate::grid::{COLUMNS, ROWS};
use crate::number::{Number, with_number};
use crate::simd::{Routine, Vector};

/// To be safe, the transfer must be, and the guard must be [`View::NONE`] or have an `i32` for each element or row.
pub struct Accumulation {
    pub transfer: Transfer,
    pub guard: View,
    pub by_rows: bool,
    pub dtype: DType,
    pub combine: Combine,
}

impl Accumulation {
    /// # Safety
    /// The position must be in the transfer's shape.
    #[inline(always)]
    unsafe fn is_wanted(&self, row: usize, column: usize) -> bool {
        // SAFETY: the guard has this row and, unless it goes by rows, this column.
        self.guard.start.is_null()
            || unsafe { *self.guard.row::<i32>(row).add(if self.by_rows { 0 } else { column }) != 0 }
    }

    /// # Safety
    /// As for [`Self::is_wanted`].
    #[inline(always)]
    unsafe fn offset(&self, row: usize, column: usize) -> isize {
        let place = &self.transfer.place;
        // SAFETY: each table has an entry for this position.
        unsafe {
            let listed = place.tables[EACH].map_or(0, |table| *table.row::<i64>(row).add(column));
            place.offset(ROWS, row) + place.offset(COLUMNS, column) + listed as isize
        }
    }

    /// # Safety
    /// As for the routine, with elements of `T`.
    #[inline(always)]
    unsafe fn join<T: Number>(&self, join: impl Fn(T, T) -> T) {
        let Transfer { place, register, shape: [rows, columns] } = self.transfer;
        let start = place.start.cast::<T>();
        let has_runs =
            self.by_rows && place.strides[COLUMNS] == 1 && place.tables[COLUMNS..].iter().all(Option::is_none);
        // SAFETY: each position is in the shape, and an element that is wanted lies in its buffer, which no register does.
        unsafe {
            let element = |row: usize, column: usize| {
                if self.is_wanted(row, column) {
                    let total = start.wrapping_offset(self.offset(row, column));
                    *total = join(*total, *register.row::<T>(row).add(column));
                }
            };
            let is_list =
                columns == 1 && place.strides == [0; 2] && place.tables[COLUMNS..].iter().all(Option::is_none);
            if let (true, Some(offsets)) = (is_list && self.guard.start.is_null(), place.tables[ROWS]) {
                // The usual scatter of single elements, with nothing left to decide in its loop.
                for (row, &offset) in from_raw_parts(offsets.row::<i64>(0), rows).iter().enumerate() {
                    let total = start.wrapping_offset(offset as isize);
                    *total = join(*total, *register.row(row));
                }
                return;
            }
            if columns == 1 {
                return (0..rows).for_each(|row| element(row, 0));
            }
            for row in 0..rows {
                if !has_runs {
                    (0..columns).for_each(|column| element(row, column));
                } else if self.is_wanted(row, 0) {
                    let totals = from_raw_parts_mut(start.wrapping_offset(self.offset(row, 0)), columns);
                    for (total, &value) in totals.iter_mut().zip(from_raw_parts(register.row(row), columns)) {
                        *total = join(*total, value);
                    }
                }
            }
        }
    }

    /// All instruction sets share this code, since the places of the elements take most of its time.
    ///
    /// # Safety
    /// As for the routine.
    #[inline(never)]
    unsafe fn any(&self) {
        // SAFETY: the elements have this dtype.
        unsafe {
            with_number!(self.dtype, T => match self.combine {
                Combine::Sum => self.join::<T>(Number::plus),
                Combine::Product => self.join::<T>(Number::times),
                Combine::Max(nan) => self.join::<T>(|total, value| total.greater(value, nan)),
                Combine::Min(nan) => self.join::<T>(|total, value| total.lesser(value, nan)),
            });
        }
    }
}

impl Footprint for Accumulation {
    fn footprint(&self, check: &Check) {
        let (Transfer { place, register, shape: [rows, columns] }, size) = (self.transfer, self.dtype.size());
        check.rows("the values of an accumulation", Mode::Read, register, rows, columns * size);
        if !self.guard.start.is_null() {
            check.rows(
                "their guards",
                Mode::Read,
                self.guard,
                rows,
                size_of::<i32>() * if self.by_rows { 1 } else { columns },
            );
        }
        for (table, [rows, entries]) in place.tables.iter().zip([[1, rows], [1, columns], [rows, columns]]) {
            table
                .iter()
                .for_each(|&table| check.rows("their offsets", Mode::Read, table, rows, size_of::<i64>() * entries));
        }
        let all = (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
        // SAFETY: the guard and the tables have just been tested.
        let offsets =
            all.filter_map(|(row, column)| unsafe { self.is_wanted(row, column).then(|| self.offset(row, column)) });
        if let Some((least, greatest)) = itertools::Itertools::minmax(offsets).into_option() {
            let first = place.start.wrapping_offset(least * size as isize);
            check.bytes("an accumulation", Mode::Write, first, (greatest.abs_diff(least) + 1) * size);
        }
    }
}

impl Routine for Accumulation {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the elements have this dtype.
        unsafe {
            match (self.dtype, self.combine) {
                (DType::F32, Combine::Sum) => self.join::<f32>(Number::plus),
                _ => self.any(),
            }
        }
    }
}
