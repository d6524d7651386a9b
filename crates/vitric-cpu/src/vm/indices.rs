//! Brings indices that are data into the range of their axis.

use std::cell::Cell;

use crate::simd::{Isa, Routine, Vector};

#[derive(Clone, Copy)]
pub struct IndexRange {
    pub size: i64,
    /// Whether a negative index counts from the end.
    pub wrap: bool,
}

impl IndexRange {
    /// The position that an index stands for, if it is in range.
    #[inline(always)]
    pub fn position(self, index: i64) -> Option<i64> {
        let wrapped = index + (index >> 63 & if self.wrap { self.size } else { 0 });
        ((wrapped as u64) < self.size.max(0) as u64).then_some(wrapped)
    }

    /// Whether each index is its own position, as nearly all are.
    pub fn holds_as_given(self, isa: Isa, indices: &[i64]) -> bool {
        let routine = Search { last: self.size - 1, indices, all_hold: Cell::new(false) };
        // SAFETY: the routine touches only its slice.
        unsafe { isa.run(&routine) };
        routine.all_hold.get()
    }
}

/// It is a routine so that the compiler may use each instruction set's vectors.
struct Search<'a> {
    last: i64,
    indices: &'a [i64],
    all_hold: Cell<bool>,
}

impl Routine for Search<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let mut signs = 0;
        for &index in self.indices {
            signs |= index | self.last.wrapping_sub(index);
        }
        self.all_hold.set(signs >= 0);
    }
}
