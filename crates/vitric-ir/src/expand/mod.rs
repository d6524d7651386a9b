//! Each [`Composite`] written with simpler operators. An expansion may hold other composites.

mod attention;
mod fourier;
mod quantised;
mod recurrence;
mod rows;
mod segments;
mod transpose_conv;

use crate::{Builder, Composite, Dim, Graph, Node, Op, Result, Value};

pub use quantised::unpack_nibbles;

impl Composite {
    /// The least magnitude that [`Self::RoundBlocks`] divides a block by, so that the quotients stay finite.
    pub const LEAST_BLOCK: f32 = 1e-30;

    /// The last two axes of the result of a [`Self::Fourier`] over so many points.
    pub fn spectrum(points: &Dim, inverse: bool, half: bool) -> [Dim; 2] {
        match (inverse, half) {
            (_, false) => [2.into(), points.clone()],
            (false, true) => [2.into(), points / 2 + 1],
            (true, true) => [Dim::ONE, points.clone()],
        }
    }

    /// Adds the nodes that compute this operator, and gives their result.
    pub fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Value> {
        match *self {
            Self::Softmax { axis, log, safe } => rows::softmax(b, operands[0], axis, log, safe),
            Self::Norm { epsilon, centred } => rows::norm(b, operands[0], epsilon, centred),
            Self::Attention { scale, causal } => attention::expand(b, operands, scale, causal),
            Self::TransposeConv { ref window, groups, product } => {
                transpose_conv::expand(b, operands[0], operands[1], window, groups, product)
            }
            Self::ScaledMatMul => quantised::scaled_mat_mul(b, operands),
            Self::Quantize { to, range } => quantised::quantize(b, operands, to, range),
            Self::RoundBlocks { length } => quantised::round_blocks(b, operands[0], length),
            Self::Fourier { inverse, half } => fourier::expand(b, operands, inverse, half),
            Self::Segments { combine } => segments::expand(b, operands[0], operands[1], combine),
            Self::Dequantize => quantised::dequantize(b, operands),
        }
    }
}

impl Graph {
    /// A copy in which every composite is expanded, except those that `keep` accepts.
    pub fn expand_composites(&self, keep: &dyn Fn(&Graph, &Node) -> bool) -> Result<Graph> {
        let expands = |graph: &Graph, node: &Node| matches!(node.op, Op::Composite(_)) && !keep(graph, node);
        let mut graph = self.clone();
        while graph.main.all_nodes().into_iter().any(|node| expands(&graph, node)) {
            graph = graph.rewrite(&mut |rewriter, node| match &node.op {
                Op::Composite(composite) if expands(rewriter.old, node) => {
                    let operands = rewriter.operands(node);
                    Ok(Some(vec![composite.expand(&mut rewriter.new, &operands)?]))
                }
                _ => Ok(None),
            })?;
        }
        Ok(graph)
    }
}
