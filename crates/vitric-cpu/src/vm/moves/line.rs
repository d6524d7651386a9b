//! Copies of one element, and of evenly spaced ones.

use crate::simd::Vector;

/// # Safety
/// Both pointers must lead to an element, and no other task may touch the one that is written.
#[inline(always)]
pub unsafe fn element<T: Copy, const STORE: bool>(memory: *mut T, register: *mut T) {
    // SAFETY: each pointer leads to an element, and the one that is written is not shared.
    unsafe { if STORE { *memory = *register } else { *register = *memory } }
}

/// Copies elements that are `step` apart in memory, and contiguous in the register.
///
/// # Safety
/// Both sides must have `count` elements, and must not overlap.
#[inline(always)]
pub unsafe fn line<V: Vector, T: Copy, const STORE: bool>(memory: *mut T, step: isize, register: *mut T, count: usize) {
    let (from, to) = if STORE { (register, memory) } else { (memory, register) };
    // SAFETY: every arm touches the `count` elements of the register and those `step` apart in memory, and no more: the
    // last vector is masked.
    unsafe {
        match step {
            // Rows are often a few vectors, for which a call to the library costs more than the copy.
            1 if size_of::<T>() == 4 => {
                let from = from.cast::<f32>();
                let to = to.cast::<f32>();
                let whole = count - count % V::LANES;
                for at in (0..whole).step_by(V::LANES) {
                    V::load_first(from.add(at), V::LANES).store(to.add(at));
                }
                if whole < count {
                    V::load_first(from.add(whole), count - whole).store_first(to.add(whole), count - whole);
                }
            }
            1 => to.copy_from_nonoverlapping(from, count),
            0 if !STORE => std::slice::from_raw_parts_mut(register, count).fill(*memory),
            // One part of complex numbers. With the step a constant, the loop gets vectors.
            2 if size_of::<T>() == 4 => {
                (0..count).for_each(|at| element::<T, STORE>(memory.add(2 * at), register.add(at)))
            }
            _ => (0..count).for_each(|at| element::<T, STORE>(memory.offset(at as isize * step), register.add(at))),
        }
    }
}
