//! The scales and zeros of integer weights, as they lie in a panel: for each group, a row of scales, and a row of zeros
//! unless those are all the same.

use vitric_ir::DType;
use vitric_plan::{Body, Scales, Zeros};

use super::pack::Sources;
use crate::simd::Vector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scaling {
    /// How many weights of a column share a scale.
    pub group: usize,
    /// `F32` or `F16`.
    pub dtype: DType,
    /// The zero of all groups, if they have the same.
    pub zero: Option<i8>,
}

impl Scaling {
    pub fn of(body: &Body, scales: &Scales) -> Self {
        let zero = if let Zeros::Uniform(zero) = scales.zeros { Some(zero) } else { None };
        Self { group: scales.group, dtype: body.slots[scales.scales], zero }
    }

    fn rows(self) -> usize {
        if self.zero.is_some() { 1 } else { 2 }
    }

    /// The bytes for one group of one column.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.rows() * self.dtype.size()
    }

    /// Copies a column's entries for one group from the sources to that group's `rows`, which are `width` wide.
    ///
    /// # Safety
    /// The sources must have this `entry`, and the rows this `column`.
    pub unsafe fn copy(self, sources: Sources, entry: usize, rows: *mut u8, width: usize, column: usize) {
        let size = self.dtype.size();
        for (row, table) in sources[1..][..self.rows()].iter().enumerate() {
            // SAFETY: both sides have this element, and a panel is other memory than its source.
            unsafe { rows.add((row * width + column) * size).copy_from_nonoverlapping(table.add(entry * size), size) };
        }
    }

    /// A vector of scales or, a width further on, of zeros.
    ///
    /// # Safety
    /// The rows must have a whole vector from this position on.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, rows: *const u8, position: usize) -> V {
        // SAFETY: the elements have this dtype.
        unsafe {
            match self.dtype {
                DType::F16 => V::load_f16(rows.cast::<u16>().add(position)),
                _ => V::load(rows.cast::<f32>().add(position)),
            }
        }
    }
}
