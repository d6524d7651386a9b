//! The tests that vitric runs on itself, through its public API: a test and a benchmark for every PyTorch operator,
//! and random graphs.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod call;
pub mod fuzz;
pub mod ops;
mod verdict;

pub use verdict::{Target, Verdict};
