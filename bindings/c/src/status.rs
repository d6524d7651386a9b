//! How failures, and panics, reach C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use vitric::{ErrorKind, Result};

/// How a function ended. After any but `VITRIC_STATUS_OK`, `vitric_last_error` says why.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VitricStatus {
    /// It succeeded.
    Ok = 0,
    /// A file cannot be read, or does not hold what it should.
    File = 1,
    /// An argument does not fit, or holds an index that is out of range.
    Argument = 2,
    /// The graph breaks a rule of its format.
    Invalid = 3,
    /// The model is valid, but needs something that vitric or the device lacks.
    Unsupported = 4,
    /// A REQUIRE of the TOSA specification failed, so no result is right.
    Unpredictable = 5,
    /// The device is absent, out of memory or lost.
    Device = 6,
    /// A fault in vitric itself. Free the handle that it happened in.
    Internal = 7,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Text for C, which cannot hold a NUL.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of an exported function. No panic leaves it, and a failure becomes the thread's last error.
pub fn guard(body: impl FnOnce() -> Result<()>) -> VitricStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return VitricStatus::Ok,
        Ok(Err(error)) => (status_of(error.kind()), error.to_string()),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (VitricStatus::Internal, format!("internal error in vitric: {}", cause.unwrap_or("a panic")))
        }
    };
    // A thread that is ending has nowhere left to keep the message.
    LAST_ERROR.try_with(|last| last.replace(c_text(&message))).ok();
    status
}

fn status_of(kind: ErrorKind) -> VitricStatus {
    match kind {
        ErrorKind::File => VitricStatus::File,
        ErrorKind::Argument => VitricStatus::Argument,
        ErrorKind::Invalid => VitricStatus::Invalid,
        ErrorKind::Unsupported => VitricStatus::Unsupported,
        ErrorKind::Unpredictable => VitricStatus::Unpredictable,
        ErrorKind::Device => VitricStatus::Device,
        _ => VitricStatus::Internal,
    }
}

/// The message of this thread's last failure, in UTF-8, or "". It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's release, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn vitric_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_the_last_error_of_its_own_thread() {
        let last = || LAST_ERROR.with_borrow(|text| text.to_str().unwrap().to_owned());
        assert_eq!(guard(|| panic!("a\0b")), VitricStatus::Internal);
        assert_eq!(last(), "internal error in vitric: a\\0b");
        assert_eq!(std::thread::spawn(last).join().unwrap(), "");
    }
}
