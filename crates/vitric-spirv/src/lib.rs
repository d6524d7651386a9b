//! Turns a kernel and a description of a device into SPIR-V.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod hardware;

pub use hardware::{FloatControls, Hardware, MatrixShape};
