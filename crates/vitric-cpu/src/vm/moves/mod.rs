//! Loads and stores: copies between a register and any pattern of elements in a buffer.

mod line;
mod squares;
mod tables;

use line::{element, line};

use super::View;
use crate::checked::{Check, Footprint, Mode};
use crate::frame::Frame;
use crate::grid::{COLUMNS, ROWS};
use crate::memory::ALIGNMENT;
use crate::simd::{Routine, Vector, prefetch};

/// The position in [`Place::tables`] of the offsets for each element.
pub const EACH: usize = 2;
/// The processor cannot foresee the rows that a table picks, so the start of each is asked for so many rows early.
const ROWS_AHEAD: usize = 16;
const BYTES_AHEAD: usize = 256;
/// A shorter run of columns is not worth a copy of its own.
const SHORT_RUN: usize = 8;
/// With fewer columns left, a few short runs cost little.
const MANY_COLUMNS: usize = 32;

/// An [`super::Access`] on one block. Strides and tables count elements.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: *mut u8,
    pub strides: [isize; 2],
    pub tables: [Option<View>; 3],
}

impl Place {
    pub fn of(view: View, size: usize) -> Self {
        Self { start: view.start, strides: [view.stride >> size.ilog2(), 1], tables: [None; 3] }
    }

    /// # Safety
    /// `position` must be within the shape of the transfer on this side.
    #[inline(always)]
    pub unsafe fn offset(&self, side: usize, position: usize) -> isize {
        // SAFETY: a table has an entry for each position on its side.
        let listed = self.tables[side].map_or(0, |table| unsafe { *table.row::<i64>(0).add(position) });
        position as isize * self.strides[side] + listed as isize
    }
}

/// To be safe, every element of the place must lie in its buffer, and the register must have this shape.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub place: Place,
    pub register: View,
    pub shape: [usize; 2],
}

struct Sized<'a, const STORE: bool>(&'a Transfer, usize, View);

impl<const STORE: bool> Footprint for Sized<'_, STORE> {
    fn footprint(&self, check: &Check) {
        let &Self(&Transfer { place, register, shape: [rows, columns] }, size, guard) = self;
        let (what, on_memory, on_register) =
            if STORE { ("a store", Mode::Write, Mode::Read) } else { ("a load", Mode::Read, Mode::Write) };
        check.rows("the register of a load or a store", on_register, register, rows, columns * size);

        let frame = check.frame;
        let table = |number: usize, row: usize, count: usize| {
            // SAFETY: the slice is tested against the bounds, and lies in a register that nothing writes meanwhile.
            place.tables[number].map(|table| unsafe { frame.slice(table.row::<i64>(row), count) })
        };
        let entry = |table: Option<&[i64]>, at: usize| table.map_or(0, |table| table[at] as isize);
        let (by_row, by_column) = (table(ROWS, 0, rows), table(COLUMNS, 0, columns));
        let (mut least, mut greatest) = (isize::MAX, isize::MIN);
        for row in 0..rows {
            let start = row as isize * place.strides[ROWS] + entry(by_row, row);
            let by_element = table(EACH, row, columns);
            // SAFETY: as for the tables.
            let wanted = (!guard.start.is_null()).then(|| unsafe { frame.slice(guard.row::<i32>(row), columns) });
            for column in (0..columns).filter(|&column| wanted.is_none_or(|wanted| wanted[column] != 0)) {
                let offset = start
                    + column as isize * place.strides[COLUMNS]
                    + entry(by_column, column)
                    + entry(by_element, column);
                (least, greatest) = (least.min(offset), greatest.max(offset));
            }
        }
        if least <= greatest {
            check.bytes(
                what,
                on_memory,
                place.start.wrapping_offset(least * size as isize),
                (greatest.abs_diff(least) + 1) * size,
            );
        }
    }
}

impl<const STORE: bool> Routine for Sized<'_, STORE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self(transfer, size, guard) = self;
        // SAFETY: the type is chosen to have the size of the elements.
        unsafe {
            match size {
                1 => transfer.copy::<V, u8, STORE>(guard),
                2 => transfer.copy::<V, u16, STORE>(guard),
                4 => transfer.copy::<V, u32, STORE>(guard),
                _ => transfer.copy::<V, u64, STORE>(guard),
            }
        }
    }
}

impl Transfer {
    /// # Safety
    /// As for [`Transfer`], with elements of `size` bytes.
    pub unsafe fn load(&self, frame: &Frame, size: usize) {
        // SAFETY: the place and the register have the shape of the transfer, and there is no guard.
        unsafe { frame.run(&Sized::<false>(self, size, View::NONE)) }
    }

    /// Stores the elements for which `guard`, unless it is [`View::NONE`], is true.
    ///
    /// # Safety
    /// As for [`Self::load`]. `guard` must have an `i32` for each element, and no other task may touch those stored.
    pub unsafe fn store(&self, frame: &Frame, size: usize, guard: View) {
        // SAFETY: the place and the register have the shape of the transfer, and so has the guard.
        unsafe { frame.run(&Sized::<true>(self, size, guard)) }
    }

    /// # Safety
    /// As for [`Self::store`], with elements of `T`.
    #[inline(always)]
    unsafe fn copy<V: Vector, T: Copy, const STORE: bool>(&self, guard: View) {
        let Self { place, register, shape: [mut rows, mut columns] } = *self;
        if place.tables[EACH].is_some() || !guard.start.is_null() {
            // SAFETY: the place and the register have the shape of the transfer, and so have the guard and the tables.
            return unsafe { self.one_by_one::<T, STORE>(guard) };
        }
        if columns == 1 && place.tables[ROWS].is_none() && register.stride == size_of::<T>() as isize {
            // SAFETY: the place and the register have the shape of the transfer. Its one column is contiguous in the
            // register, and has one offset.
            return unsafe {
                let start = place.start.cast::<T>().wrapping_offset(place.offset(COLUMNS, 0));
                line::<V, T, STORE>(start, place.strides[ROWS], register.row(0), rows);
            };
        }
        if let (1, Some(offsets), 0) = (columns, place.tables[ROWS], place.strides[ROWS]) {
            // SAFETY: the table has an entry for each row, and the one column has one offset.
            return unsafe {
                let start = place.start.cast::<T>().wrapping_offset(place.offset(COLUMNS, 0));
                for (row, &offset) in std::slice::from_raw_parts(offsets.row::<i64>(0), rows).iter().enumerate() {
                    element::<T, STORE>(start.wrapping_offset(offset as isize), register.row(row));
                }
            };
        }
        let dense = place.strides[ROWS] == place.strides[COLUMNS] * columns as isize
            && register.stride == (columns * size_of::<T>()) as isize;
        if dense && place.tables.iter().all(Option::is_none) {
            (rows, columns) = (1, rows * columns);
        }
        // SAFETY: there are two rows and two columns to compare, and enough of both for a square.
        unsafe {
            let step = |side: usize| place.offset(side, 1) - place.offset(side, 0);
            let is_square = rows.min(columns) >= V::LANES;
            if size_of::<T>() == 4 && is_square && step(COLUMNS).abs() > 1 {
                let upright =
                    if place.strides[ROWS] < 0 && place.tables[ROWS].is_none() { self.flipped() } else { *self };
                if upright.place.offset(ROWS, 1) - upright.place.offset(ROWS, 0) == 1 {
                    return upright.transpose::<V, STORE>();
                }
            }
        }
        let mut column = 0;
        while column < columns {
            // SAFETY: the run is `count` columns from `column` on, all below `columns`, and each row is below `rows`.
            // Rows were merged only if they follow each other on both sides.
            unsafe {
                let (step, count) = self.run_from(column, columns);
                let start = place.start.cast::<T>().wrapping_offset(place.offset(COLUMNS, column));
                let register = register.from::<T>(0, column);
                if count < SHORT_RUN && count < columns - column && self.is_irregular(column + count, columns) {
                    return self.by_table::<T, STORE>(column, columns);
                }
                if count >= SHORT_RUN || count >= rows {
                    let mut asked = if !STORE && place.tables[ROWS].is_some() { 0 } else { rows };
                    for row in 0..rows {
                        while asked < rows.min(row + ROWS_AHEAD) {
                            let ahead = start.wrapping_offset(place.offset(ROWS, asked)).cast::<u8>();
                            let bytes = (count * size_of::<T>()).min(BYTES_AHEAD);
                            (0..bytes).step_by(ALIGNMENT).for_each(|byte| prefetch(ahead.wrapping_add(byte)));
                            asked += 1;
                        }
                        line::<V, T, STORE>(
                            start.wrapping_offset(place.offset(ROWS, row)),
                            step,
                            register.row(row),
                            count,
                        );
                    }
                } else {
                    for at in 0..count {
                        for row in 0..rows {
                            let memory = start.wrapping_offset(place.offset(ROWS, row) + at as isize * step);
                            element::<T, STORE>(memory, register.row::<T>(row).add(at));
                        }
                    }
                }
                column += count;
            }
        }
    }

    /// Whether the run from `first` on is short too, so that looking for runs will not pay.
    ///
    /// # Safety
    /// As for [`Self::run_from`].
    #[inline(always)]
    unsafe fn is_irregular(&self, first: usize, end: usize) -> bool {
        // SAFETY: the columns are among those given.
        end - first >= MANY_COLUMNS && unsafe { self.run_from(first, first + SHORT_RUN).1 < SHORT_RUN }
    }

    /// The distance between the columns from `first` on, and for how many it stays the same.
    ///
    /// # Safety
    /// `first` must be below `end`, which must be at most the columns of the transfer.
    #[inline(always)]
    unsafe fn run_from(&self, first: usize, end: usize) -> (isize, usize) {
        if self.place.tables[COLUMNS].is_none() || first + 1 == end {
            return (self.place.strides[COLUMNS], end - first);
        }
        // SAFETY: both columns are below `end`.
        let step = |to: usize| unsafe { self.place.offset(COLUMNS, to) - self.place.offset(COLUMNS, to - 1) };
        let stride = step(first + 1);
        (stride, (first + 2..end).find(|&column| step(column) != stride).unwrap_or(end) - first)
    }
}
