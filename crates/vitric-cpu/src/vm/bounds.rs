//! Brings indices that are data into the range of their axis.

use std::cell::Cell;

use crate::simd::{Isa, Routine, Vector};

#[derive(Clone, Copy)]
pub struct Bounds {
    pub size: i64,
    /// Whether a negative index counts from the end.
    pub wrap: bool,
}

impl Bounds {
    #[inline(always)]
    fn wrapped(self, index: i64) -> i64 {
        index + (index >> 63 & if self.wrap { self.size } else { 0 })
    }

    #[inline(always)]
    pub fn holds(self, index: i64) -> bool {
        (self.wrapped(index) as u64) < self.size.max(0) as u64
    }

    /// Writes each index, or 0 for one that is out of range. It gives whether none is.
    pub fn apply(self, isa: Isa, given: &[i64], safe: &mut [i64]) -> bool {
        let routine = Bounding { bounds: self, given, safe: Cell::new(safe), all_hold: Cell::new(false) };
        // SAFETY: the routine touches only its slices.
        unsafe { isa.run(&routine) };
        routine.all_hold.get()
    }
}

/// It is a routine so that the compiler may use each instruction set's vectors.
struct Bounding<'a> {
    bounds: Bounds,
    given: &'a [i64],
    safe: Cell<&'a mut [i64]>,
    all_hold: Cell<bool>,
}

impl Routine for Bounding<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (bounds, mut outside) = (self.bounds, 0);
        for (safe, &index) in self.safe.take().iter_mut().zip(self.given) {
            let mask = -i64::from(bounds.holds(index));
            *safe = bounds.wrapped(index) & mask;
            outside |= !mask;
        }
        self.all_hold.set(outside == 0);
    }
}
