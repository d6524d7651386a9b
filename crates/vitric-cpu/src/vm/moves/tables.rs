//! Transfers whose elements have no pattern, and are looked up one by one.

use super::line::element;
use super::{EACH, Transfer};
use crate::grid::{COLUMNS, ROWS};
use crate::vm::View;

impl Transfer {
    /// Copies the columns from `first` to `end`, each from its entry in their table.
    ///
    /// # Safety
    /// As for [`Self::run_from`], with elements of `T`.
    #[inline(never)]
    pub(super) unsafe fn by_table<T: Copy, const STORE: bool>(&self, first: usize, end: usize) {
        let Self { place, register, shape: [rows, _] } = *self;
        let table = place.tables[COLUMNS].expect("columns without a table are one run");
        // SAFETY: the table has an entry for each column, and the place and the register have the shape of the transfer.
        unsafe {
            let offsets = std::slice::from_raw_parts(table.row::<i64>(0), end);
            for row in 0..rows {
                let (start, register) =
                    (place.start.cast::<T>().wrapping_offset(place.offset(ROWS, row)), register.row::<T>(row));
                for (column, &offset) in offsets.iter().enumerate().skip(first) {
                    let memory = start.wrapping_offset(column as isize * place.strides[COLUMNS] + offset as isize);
                    element::<T, STORE>(memory, register.add(column));
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::copy`].
    #[inline(never)]
    pub(super) unsafe fn one_by_one<T: Copy, const STORE: bool>(&self, guard: View) {
        let Self { place, register, shape: [rows, columns] } = *self;
        for row in 0..rows {
            // SAFETY: the tables and the guard have the shape of the transfer. Only elements whose guard is true are
            // touched, and those lie in their buffer.
            unsafe {
                let start = place.start.cast::<T>().wrapping_offset(place.offset(ROWS, row));
                if let ([_, None, Some(table)], true) = (place.tables, guard.start.is_null()) {
                    let offsets = table.row::<i64>(row);
                    let register = register.row::<T>(row);
                    let step = place.strides[COLUMNS];
                    for column in 0..columns {
                        element::<T, STORE>(
                            start.wrapping_offset(column as isize * step + *offsets.add(column) as isize),
                            register.add(column),
                        );
                    }
                    continue;
                }
                for column in (0..columns).filter(|&at| guard.start.is_null() || *guard.row::<i32>(row).add(at) != 0) {
                    let listed = place.tables[EACH].map_or(0, |table| *table.row::<i64>(row).add(column));
                    let memory = start.wrapping_offset(place.offset(COLUMNS, column) + listed as isize);
                    element::<T, STORE>(memory, register.row::<T>(row).add(column));
                }
            }
        }
    }
}
