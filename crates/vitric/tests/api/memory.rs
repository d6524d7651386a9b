#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use vitric::TensorView;

use crate::{devices, digits, pictures};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_repeated_call_allocates_nothing() {
    let [_, fast @ ..] = devices();
    for device in fast {
        let mut function = digits().compile(&device).unwrap().instantiate().unwrap();
        let pixels = pictures(3);
        let arguments = [TensorView::new(&pixels, &[3, 1, 8, 8]).unwrap().into()];
        function.call(&arguments).unwrap();
        let before = ALLOCATIONS.get();
        assert_eq!(function.call(&arguments).unwrap().get("digit").unwrap().as_slice::<i64>().unwrap(), [1, 0, 1]);
        assert_eq!(ALLOCATIONS.get() - before, 0, "{device}");
    }
}
