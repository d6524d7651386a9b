//! `libvitric`: vitric for C and for TVM FFI. `include/vitric.h` is generated from these sources, so the comments on
//! exported items are written for C.
//!
//! Only the exported symbols are public. Nothing here checks a call's arguments: that is the binder's job.

// The header's first comment states what every function asks of its pointers.
#![allow(unsafe_code, clippy::missing_safety_doc)]

pub mod codes;
mod function;
mod model;
mod operator;
mod pointers;
mod resident;
mod session;
mod status;
#[cfg(unix)]
mod tvm;
mod value;
