//! Products with weights that stay integers in memory.

use itertools::Itertools;
use vitric_ir::{Builder, Composite, DType, Dim, Graph, Node, Op, Result, Rewriter, Tensor, Value};

use super::Planner;
use super::products::is_tuned_float;
use super::projections::Projection;
use crate::{BLOCK, Scales, Strided, Target, Zeros};

/// How many weights share a scale, if the device has an anchor for this scaled product.
pub fn group(graph: &Graph, node: &Node, target: &dyn Target) -> Option<usize> {
    let [x, weights, scales] = [0, 1, 2].map(|operand| graph.ty(node.operands[operand]));
    let depth = weights.shape[1].size()? * if weights.dtype == DType::U8 { 2 } else { 1 };
    let group = depth.checked_div(scales.shape[1].size()?)?;
    (is_tuned_float(x.dtype) && group > 0 && weights.shape[0] != 0 && target.scaled_weights(group)).then_some(group)
}

fn sums_in_integers(graph: &Graph, node: &Node, target: &dyn Target) -> bool {
    let x = graph.ty(node.operands[0]);
    x.shape[1].size().is_some_and(|depth| target.integer_blocks(x.dtype, &x.shape[0], depth))
        && group(graph, node, target).is_some_and(|group| group.is_multiple_of(BLOCK))
}

/// The zero point of all groups, if they have the same one and it is a small whole number.
fn uniform(zeros: &Tensor) -> Option<i8> {
    let zero = zeros.iter().all_equal_value().ok()?.float();
    Some(zero as i8).filter(|&whole| f64::from(whole) == zero)
}

/// Zero points that are [`uniform`], or else as many as the scales.
fn spread_zeros(b: &mut Builder, scales: Value, zeros: Value) -> Value {
    let (Some(scales), Some(tensor)) = (b.as_constant(scales), b.as_constant(zeros)) else { return zeros };
    if tensor.len() != 1 || uniform(tensor).is_some() {
        return zeros;
    }
    let spread = Tensor::from_fn(tensor.dtype(), scales.shape().to_vec(), |_| tensor.get(0));
    b.constant(spread)
}

/// A rule after which each scaled product has constant weights, and blocks are rounded only for those that are summed
/// in integers.
pub fn prepare(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<Vec<Value>>> {
    let Op::Composite(composite @ (Composite::ScaledMatMul | Composite::RoundBlocks { .. })) = &node.op else {
        return Ok(None);
    };
    let mut operands = rewriter.operands(node);
    let has_constant_weights = operands[1..].iter().all(|&value| rewriter.new.as_constant(value).is_some());
    if *composite != Composite::ScaledMatMul || !has_constant_weights {
        return Ok(Some(vec![composite.expand(&mut rewriter.new, &operands)?]));
    }
    let rounding = Op::from(Composite::RoundBlocks { length: BLOCK });
    if let Some(rounded) = rewriter.producer(node.operands[0]).filter(|before| before.op == rounding)
        && sums_in_integers(rewriter.old, node, target)
    {
        operands[0] = rewriter.new.op(rounding, &rewriter.operands(rounded))?;
    }
    operands[3] = spread_zeros(&mut rewriter.new, operands[2], operands[3]);
    Ok(Some(vec![rewriter.new.op(Composite::ScaledMatMul, &operands)?]))
}

impl Planner<'_> {
    /// What a product that is summed in integers reads in place of its left operand.
    fn integer_source(&self, node: &Node) -> Option<Value> {
        let before = self.facts(node.operands[0]).producer?;
        let source = *before.operands.first()?;
        let is_whole = match before.op {
            Op::Composite(Composite::RoundBlocks { .. }) => true,
            Op::Cast(..) => self.ty(source).dtype == DType::I8,
            _ => false,
        };
        (is_whole && sums_in_integers(self.graph, node, self.target)).then_some(source)
    }

    pub(super) fn scaled_mat_mul(&mut self, node: &Node) {
        let [x, weights, scales, zeros] = [0, 1, 2, 3].map(|operand| node.operands[operand]);
        let group = group(self.graph, node, self.target).expect("it has an anchor");
        let source = self.integer_source(node);
        let projection = Projection {
            space: self.shape(node.results[0]),
            left: source.unwrap_or(x),
            left_shape: self.shape(x),
            zero_points: [0; 2],
            accumulator: DType::F32,
        };
        let zero = match self.facts(zeros).producer {
            Some(Node { op: Op::Const(tensor), .. }) => uniform(tensor),
            _ => None,
        };
        self.project(node, projection, |planner, draft| {
            let mut slot = |value: Value| draft.slot(planner.dense(value), planner.ty(value).dtype);
            let (slot, scales, zeros) =
                (slot(weights), slot(scales), zero.map_or_else(|| Zeros::Table(slot(zeros)), Zeros::Uniform));
            let [columns, length] = [0, 1].map(|axis| &planner.shape(weights)[axis]);
            let stride = |size: &Dim, stride: &Dim| if *size == 1 { Dim::ZERO } else { stride.clone() };
            let b =
                Strided { slot, offset: Dim::ZERO, strides: vec![stride(length, &Dim::ONE), stride(columns, length)] };
            (b, Some(Scales { scales, zeros, group, in_integers: source.is_some() }))
        });
    }
}
