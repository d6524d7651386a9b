//! Reads ONNX models.
//!
//! `proto` decodes the file, `model` declares its inputs and outputs, and `graph` hands each node to its rule in
//! `rules`, which writes it as a formula of [`vitric_build`]. ONNX computes sizes with tensors: `sizes` follows those
//! back, so that they become symbolic sizes and cost a call nothing.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod axes;
mod broadcast;
mod call;
mod custom;
mod graph;
mod model;
mod order;
mod proto;
mod rules;
mod sizes;
mod weights;

pub use model::{NEWEST_OPSET, OLDEST_OPSET, read};
pub use rules::operators;
pub use weights::Files;
