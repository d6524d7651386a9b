//! Rewrites from graph to graph, which prepare a model for the fast devices.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod channels;
mod fold;
mod half_precision;
mod integer_io;
mod layout;
mod quantised_products;
mod raise;
mod recurrences;
mod share;
mod signed_bytes;
mod split_projections;
mod upsampling;
mod volume;
mod whole_reductions;

use std::sync::Arc;

pub use fold::fold_constants;
pub use half_precision::{halve_products, rounded_operands};
pub use integer_io::{Boundary, drop_float_boundary};
pub use layout::cancel_transposes;
pub use quantised_products::{form_quantised_products, pack_nibbles};
pub use signed_bytes::sign_bytes;
use vitric_ir::{Composite, DType, Graph, Node, Op, Program, Result, Type};

/// The graph as a fast device wants it. `compile` makes the program that computes its constants.
pub fn optimise(graph: &Graph, compile: &dyn Fn(&Graph) -> Result<Arc<dyn Program>>) -> Result<Graph> {
    // The expansion of a transposed convolution rearranges its weights, which is then folded too.
    let graph = sign_bytes(graph)?.expand_composites(&|_, node| {
        !is_quantisation(node) && !matches!(node.op, Op::Composite(Composite::TransposeConv { .. }))
    })?;
    let graph = volume::flatten_volumes(&graph)?;
    let graph = share::share_equal_nodes(&graph)?;
    let graph = raise::raise_composites(&graph)?;
    fold_constants(&whole_reductions::skip_rearrangements(&graph)?, compile)
}

/// The rewrites that only a processor gains by. They come before [`optimise`], which folds what they do to weights.
pub fn suit_cpu(graph: &Graph) -> Result<Graph> {
    // The tables of an expansion are folded too. Short transforms are faster as one product.
    const SHORT_TRANSFORM: usize = 32;
    let graph = graph.expand_composites(&|graph, node| {
        let has_kernel = |x: &Type| x.dtype == DType::F32 && !x.shape[x.rank() - 1].at_most(SHORT_TRANSFORM);
        !is_fourier(node) || has_kernel(graph.ty(node.operands[0]))
    })?;
    if !graph.main.all_nodes().iter().any(|node| matches!(node.op, Op::Recurrence { .. })) {
        return Ok(graph);
    }
    recurrences::join_gates(&recurrences::separate_recurrences(&graph)?)
}

/// As [`suit_cpu`], for a GPU.
pub fn suit_gpu(graph: &Graph) -> Result<Graph> {
    let graph = sign_bytes(graph)?.expand_composites(&|_, node| !is_quantisation(node) && !is_fourier(node))?;
    let graph = upsampling::fold_upsampling(&graph)?;
    split_projections::split_projections(&channels::pad_channels(&graph)?)
}

/// The graph as TOSA's legaliser wants it: with integer products, with no composites but quantise and softmax, and
/// with few transposes.
pub fn suit_tosa(graph: &Graph) -> Result<Graph> {
    const MOST_UNROLLED: usize = 256;
    let graph = form_quantised_products(graph)?.expand_recurrences(MOST_UNROLLED, &|_| false)?.expand_composites(
        &|_, node| matches!(node.op, Op::Composite(Composite::Quantize { .. } | Composite::Softmax { .. })),
    )?;
    cancel_transposes(&raise::raise_for_integers(&graph)?)
}

/// Once the products are formed, a device gains nothing by these composites: their expansions fuse into its kernels.
fn is_quantisation(node: &Node) -> bool {
    matches!(node.op, Op::Composite(Composite::Quantize { .. } | Composite::Dequantize))
}

fn is_fourier(node: &Node) -> bool {
    matches!(node.op, Op::Composite(Composite::Fourier { .. }))
}
