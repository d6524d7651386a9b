//! Folds what scales and shifts each channel after a convolution, such as a batch norm, into its filters and one bias.
//!
//! An integer target rescales each sum once, by a positive factor, so it could not apply them itself.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use vitric_ir::{Binary, DType, Graph, Node, Op, Result, Value};

use crate::strided::{Producers, Strided, producers, tensor_of};

/// `scale * sum + shift` for each channel, and the results of the nodes that compute it.
struct Affine {
    scale: Vec<f32>,
    shift: Vec<f32>,
    steps: Vec<Value>,
}

struct Search<'g> {
    graph: &'g Graph,
    producers: Producers<'g>,
    only_users: HashMap<Value, &'g Node>,
}

impl Search<'_> {
    /// One number for each channel, if a value is a constant that varies along no other axis.
    fn per_channel(&self, value: Value, axis: usize, channels: usize) -> Option<Vec<f32>> {
        let constant = Strided::of(self.graph, &self.producers, value)?;
        let is_plain = constant.axes.iter().enumerate().all(|(own, &(size, _))| own == axis || size == 1);
        is_plain.then(|| constant.read().into_iter().cycle().take(channels).collect())
    }

    fn after(&self, convolution: &Node, channels: usize) -> Affine {
        let mut affine = Affine { scale: vec![1.0; channels], shift: vec![0.0; channels], steps: Vec::new() };
        let mut value = convolution.results[0];
        let mut axis = self.graph.ty(value).rank() - 1;
        while let Some(user) = self.only_users.get(&value).filter(|user| user.operands[0] == value) {
            match &user.op {
                Op::Transpose(order) => axis = order.iter().position(|&own| own == axis).unwrap_or(axis),
                Op::Binary(function @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)) => {
                    let keeps_shape = self.graph.ty(user.results[0]) == self.graph.ty(value);
                    let Some(numbers) = self.per_channel(user.operands[1], axis, channels).filter(|_| keeps_shape)
                    else {
                        break;
                    };
                    for (scale, shift, number) in itertools::izip!(&mut affine.scale, &mut affine.shift, numbers) {
                        (*scale, *shift) = match function {
                            Binary::Add => (*scale, *shift + number),
                            Binary::Sub => (*scale, *shift - number),
                            Binary::Mul => (*scale * number, *shift * number),
                            _ => (*scale / number, *shift / number),
                        };
                    }
                    affine.steps.push(user.results[0]);
                }
                _ => break,
            }
            value = user.results[0];
        }
        affine
    }
}

/// A copy in which each `f32` convolution has taken in the affine steps that follow it.
pub fn fold_into_filters(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    let users = graph.main.nodes.iter().flat_map(|node| node.operands.iter().map(move |&operand| (operand, node)));
    let only_users = users.filter(|(operand, _)| uses[operand.index()] == 1).collect();
    let search = Search { graph, producers: producers(graph), only_users };
    let mut folded = HashSet::new();
    graph.rewrite(&mut |rewriter, node| {
        if node.results.first().is_some_and(|result| folded.contains(result)) {
            return Ok(Some(vec![rewriter.copy_of(node.operands[0])]));
        }
        let is_f32_convolution = matches!(node.op, Op::Conv { .. }) && graph.ty(node.operands[0]).dtype == DType::F32;
        let Some(filters) =
            is_f32_convolution.then(|| Strided::of(graph, &search.producers, node.operands[1])).flatten()
        else {
            return Ok(None);
        };
        let Affine { scale, shift, steps } = search.after(node, filters.rows());
        if scale.iter().all(|&scale| scale == 1.0) {
            return Ok(None);
        }
        folded.extend(steps);
        let length = filters.row_length();
        let scaled = filters.read().iter().enumerate().map(|(at, weight)| weight * scale[at / length]).collect_vec();
        let x = rewriter.copy_of(node.operands[0]);
        let b = &mut rewriter.new;
        let [filters, bias] =
            [tensor_of(filters.shape(), &scaled), tensor_of(vec![shift.len()], &shift)].map(|it| b.constant(it));
        let sums = b.op(node.op.clone(), &[x, filters])?;
        Ok(Some(vec![b.map(Binary::Add, &[sums, bias])?]))
    })
}
