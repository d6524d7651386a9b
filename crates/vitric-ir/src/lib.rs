//! The graph that every reader produces and every device runs, with its operators and symbolic sizes.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

#[cfg(target_endian = "big")]
compile_error!("weights are mapped from little-endian files, so vitric needs a little-endian processor");

mod builder;
pub mod compare;
pub mod custom;
mod dim;
mod dtype;
mod error;
mod execute;
pub mod expand;
mod float;
mod graph;
mod import;
pub mod infer;
pub mod interrupt;
pub mod limits;
mod op;
mod paths;
mod rewrite;
mod shorthand;
mod structure;
mod tensor;
mod text;
mod verify;
pub mod view;

pub use builder::Builder;
pub use custom::Custom;
pub use dim::{Atom, Dim, Formula, Function, Term};
pub use dtype::{DType, Numeric, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use execute::{DeviceMemory, Executor, Loans, Program, Timing, Transfer};
pub use float::Format;
pub use graph::{Graph, Input, Node, Origin, Output, Region, Rules, Symbol, Type, Value, Variable};
pub use import::Import;
pub use op::{Binary, Combine, Compare, Composite, Coordinate, Message, Nan, Op, Product, Rounding, Unary, WindowAxis};
pub use paths::without_folders;
pub use rewrite::{Rewriter, Rule};
pub use structure::{Constant, Parameter, Structure, Tree};
pub use tensor::{Tensor, byte_size};

/// The name of that variable, which is two `i64`.
pub const RANDOM_STATE: &str = "random_state";
