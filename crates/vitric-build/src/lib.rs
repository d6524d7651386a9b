//! Writes a graph as formulas over tensors, for the readers of models.
//!
//! A [`Context`] holds the graph. A [`Tensor`] is one of its values, with arithmetic that broadcasts, views, gathers
//! and reductions. [`formulas`] has the operators that frameworks have in common. Nothing here knows a file format, an
//! operator's schema or mutable storage.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod context;
pub mod formulas;
mod loops;
mod tensor;
mod vectorise;

pub use context::Context;
pub use loops::Body;
pub use tensor::{At, MAX, MIN, Number, Operand, Tensor, broadcast, common, concat, op_math, position, stack, widened};
