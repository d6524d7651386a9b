//! Transfers that transpose.

use super::line::element;
use super::{Place, Transfer};
use crate::grid::{COLUMNS, ROWS};
use crate::simd::{MAX_LANES, Vector, transposed};
use crate::vm::View;

impl Transfer {
    /// The same transfer of elements of 4 bytes, from its last row to its first. The rows must have no table.
    #[inline(always)]
    pub(super) fn flipped(&self) -> Self {
        let (Self { place, register, shape }, last) = (*self, self.shape[ROWS] - 1);
        let start = place.start.wrapping_offset(last as isize * place.strides[ROWS] * size_of::<f32>() as isize);
        let place = Place { start, strides: [-place.strides[ROWS], place.strides[COLUMNS]], ..place };
        Self { place, register: View { start: register.row(last), stride: -register.stride }, shape }
    }

    /// Copies elements of 4 bytes whose rows are mostly neighbours in memory, in squares that are turned in registers.
    /// The last square on each side overlaps the one before it.
    ///
    /// # Safety
    /// As for [`Self::copy`], without a table for each element, and with at least a vector's lanes on each side.
    #[inline(always)]
    pub(super) unsafe fn transpose<V: Vector, const STORE: bool>(&self) {
        let Self { place, register, shape: [rows, columns] } = *self;
        let firsts = |count: usize| (0..count).step_by(V::LANES).map(move |first| first.min(count - V::LANES));
        for column in firsts(columns) {
            for row in firsts(rows) {
                // SAFETY: the square lies in the transfer, and is moved as vectors only where its rows are neighbours.
                unsafe {
                    let in_memory = |down: usize, across: usize| {
                        let offset = place.offset(ROWS, row + down) + place.offset(COLUMNS, column + across);
                        place.start.cast::<f32>().wrapping_offset(offset)
                    };
                    let in_register = |down: usize| register.row::<f32>(row + down).add(column);
                    let corner = place.offset(ROWS, row);
                    if (1..V::LANES).any(|down| place.offset(ROWS, row + down) != corner + down as isize) {
                        for at in 0..V::LANES * V::LANES {
                            let (down, across) = (at % V::LANES, at / V::LANES);
                            element::<u32, STORE>(in_memory(down, across).cast(), in_register(down).add(across).cast());
                        }
                        continue;
                    }
                    let mut square = [V::splat(0.0); MAX_LANES];
                    for (line, vector) in square.iter_mut().enumerate().take(V::LANES) {
                        *vector = V::load(if STORE { in_register(line) } else { in_memory(0, line) });
                    }
                    for (line, vector) in transposed(square).into_iter().enumerate().take(V::LANES) {
                        vector.store(if STORE { in_memory(0, line) } else { in_register(line) });
                    }
                }
            }
        }
    }
}
