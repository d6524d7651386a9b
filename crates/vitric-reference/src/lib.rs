//! The plain interpreter: the oracle that the fast devices are compared with, and the constant folder.
//!
//! Each node is computed on its own. Floats are computed in `f64` and rounded once, to the node's dtype. Integers
//! wrap under PyTorch's rules, and fail a REQUIRE under TOSA's.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod backend;
mod composite;
mod element;
mod fourier;
mod grid;
mod layout;
mod machine;
mod product;
mod reduce;
mod step;

use std::sync::Arc;

pub use backend::Reference;
use vitric_ir::{Graph, Node, Program, Result, Tensor};

/// Makes a graph ready to run. There is nothing to compile, so this only checks it.
pub fn compile(graph: Graph) -> Result<Arc<dyn Program>> {
    graph.verify()?;
    Ok(Arc::new(machine::Interpreter::new(graph)))
}

/// The result of a node that has one, and no regions. `sizes` has the value of each symbol.
pub fn evaluate(graph: &Graph, node: &Node, operands: &[Tensor], sizes: &[i64]) -> Result<Tensor> {
    step::Step::new(graph, node, sizes)?.compute(&node.op, operands)
}
