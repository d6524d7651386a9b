//! Reads PyTorch's exported programs, and lowers their ATen operators to vitric's graph.
//!
//! `pt2` and `dialect` each know a kind of file, and turn its nodes into calls.
//! `rules` knows the operators, as formulas over the tensors of `vitric-build`, and nothing of any
//! file. Between them, `lower` binds arguments, makes in-place operators functional and checks the results.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod argument;
mod complex;
mod context;
mod custom;
mod dialect;
mod lower;
mod number;
mod pt2;
mod rules;
mod storage;

pub use dialect::{is_torch_dialect, read_dialect};
pub use pt2::{Selection, read, read_programs};
pub use rules::{alternatives, operators};
