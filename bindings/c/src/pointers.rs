//! The caller's pointers as Rust values. Null is an error that names the parameter.
//!
//! Each function here is safe to call if its pointer is null or valid, as the header asks of every caller.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use vitric::{Error, ErrorKind, Result};

use crate::status::{VitricStatus, guard};

pub fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Argument, message)
}

fn null(name: &str) -> Error {
    wrong(format!("`{name}` is a null pointer"))
}

pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller gives `count` elements, unless the pointer is null.
    given((!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) }), name)
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller gives text that ends in NUL, unless the pointer is null.
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)
}

/// Writes a result to where the caller wants it, which may hold anything.
pub unsafe fn put<T>(place: *mut T, value: T, name: &str) -> Result<()> {
    // SAFETY: the caller gives room for a `T`, unless the pointer is null.
    given(unsafe { place.cast::<MaybeUninit<T>>().as_mut() }, name)?.write(value);
    Ok(())
}

/// Makes a handle. After a failure it is null, so that freeing it is harmless.
pub unsafe fn create<T>(handle: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> VitricStatus {
    // SAFETY: the caller gives room for a pointer, unless `handle` is null.
    guard(|| unsafe {
        put(handle, ptr::null_mut(), name)?;
        put(handle, Box::into_raw(Box::new(make()?)), name)
    })
}

/// Frees a handle from [`create`].
pub unsafe fn free<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: a handle is a box, which the caller frees once.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}
