//! Rewrites what was computed for one position so that it is computed for a whole batch, along a new first axis.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use vitric_ir::{Composite, Coordinate, Dim, Node, Op, Result, Value, bail};

use crate::Tensor;
use crate::formulas::segments::reduce_segments;

/// An operand of a node, and whether it has the axis of the batch.
#[derive(Clone, Copy)]
struct Operand<'a> {
    tensor: Tensor<'a>,
    is_batched: bool,
}

impl<'a> Operand<'a> {
    /// With that axis, of size 1 if it is the same throughout.
    fn ranked(&self) -> Tensor<'a> {
        if self.is_batched { self.tensor } else { self.tensor.unsqueeze(0) }
    }

    fn whole(&self, batch: &Dim) -> Tensor<'a> {
        self.ranked().expand(self.ranked().shape_with(0, batch))
    }
}

/// The coordinates of a gather or a scatter over this shape, whose first axis is new.
fn shifted(coordinates: &[Coordinate], shape: &[Dim], data_is_batched: bool) -> Vec<Coordinate> {
    let at = Dim::vars(shape);
    let own = coordinates.iter().map(|coordinate| match coordinate {
        Coordinate::Mapped(map) => Coordinate::Mapped(map.at(&at[1..])),
        indexed => indexed.clone(),
    });
    data_is_batched.then(|| Coordinate::Mapped(at[0].clone())).into_iter().chain(own).collect()
}

/// The result of a node for the whole batch, given its shape for that.
fn batched<'a>(op: &Op, operands: &[Operand<'a>], shape: Vec<Dim>) -> Result<Tensor<'a>> {
    let (batch, x) = (&shape[0].clone(), operands[0].tensor);
    let ranked = |operands: &[Operand<'a>]| operands.iter().map(Operand::ranked).collect_vec();
    let whole = |operands: &[Operand<'a>]| operands.iter().map(|operand| operand.whole(batch)).collect_vec();
    let apply = |op: Op, all: Vec<Tensor<'a>>| all[0].apply(op, &all[1..]);
    let others_are_shared = operands[1..].iter().all(|operand| !operand.is_batched);
    let others = || operands[1..].iter().map(|operand| operand.tensor).collect_vec();
    Ok(match op.clone() {
        _ if op.is_elementwise() => apply(op.clone(), ranked(operands)),
        Op::MatMul(_) | Op::Composite(Composite::Norm { .. }) => apply(op.clone(), ranked(operands)),
        Op::Composite(Composite::Fourier { .. }) => {
            let whole = |it: Tensor<'a>| it.expand(it.shape_with(0, shape[0].clone()));
            apply(op.clone(), ranked(operands).into_iter().map(whole).collect())
        }
        Op::Composite(Composite::Segments { combine }) => {
            let all = whole(operands);
            reduce_segments(all[0], all[1], combine)
        }
        Op::Reshape(_) => x.reshape(shape),
        Op::Transpose(order) => x.permute([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect()),
        _ if op.is_view() => {
            x.view(shape, |at| [&at[..1], &op.source(&x.shape()[1..], &at[1..]).unwrap_or_default()].concat())
        }
        Op::Gather { coordinates, .. } => {
            let coordinates = shifted(&coordinates, &shape, operands[0].is_batched);
            let values = [vec![x], ranked(&operands[1..])].concat().iter().map(|it| it.value).collect_vec();
            x.cx.emit(shape.len(), |b| b.op(Op::Gather { shape, coordinates }, &values))
        }
        Op::Scatter { coordinates, combine } => {
            let all = [whole(&operands[..2]), ranked(&operands[2..])].concat();
            apply(Op::Scatter { coordinates: shifted(&coordinates, &all[1].shape(), true), combine }, all)
        }
        Op::Pad(padding) if others_are_shared => x.apply(Op::Pad([vec![[Dim::ZERO; 2]], padding].concat()), &others()),
        Op::Concat(axis) => apply(Op::Concat(axis + 1), whole(operands)),
        Op::Reduce { combine, axes } => x.reduce(combine, &axes.iter().map(|axis| axis + 1).collect_vec()),
        Op::ArgReduce { axis, greatest, nan } => x.apply(Op::ArgReduce { axis: axis + 1, greatest, nan }, &[]),
        Op::Scan { combine, axis } => x.scan(combine, axis + 1),
        Op::ArgSort { axis, descending } => x.arg_sort(axis + 1, descending),
        Op::Composite(Composite::Softmax { axis, log, safe }) => {
            x.apply(Composite::Softmax { axis: axis + 1, log, safe }, &[])
        }
        Op::Conv { .. } | Op::Pool { .. } | Op::Composite(Composite::TransposeConv { .. }) if others_are_shared => {
            x.merge(0..2).apply(op.clone(), &others()).reshape(shape)
        }
        Op::Composite(Composite::Attention { .. }) => {
            let merged =
                |it: &Operand<'a>| it.ranked().expand(it.ranked().shape_splicing(0..2, &shape[..2])).merge(0..2);
            apply(op.clone(), operands.iter().map(merged).collect()).reshape(shape.clone())
        }
        _ => bail!(Unsupported, "{} over a batch", op.name()),
    })
}

impl<'a> Tensor<'a> {
    /// This tensor for each value of `position`, an integer of rank 0, from 0 up to `batch`.
    pub fn vectorised(self, position: Self, batch: &Dim) -> Result<Self> {
        let cx = self.cx;
        // Values are numbered in the order of their definitions, so only later ones can depend on the position.
        let mut nodes: BTreeMap<Value, Node> = BTreeMap::new();
        let mut pending = vec![self.value];
        while let Some(value) = pending.pop() {
            let is_new = value > position.value && !nodes.contains_key(&value);
            if let Some(node) = is_new.then(|| cx.build(|b| b.producer(value).cloned())).flatten() {
                pending.extend(node.reads());
                nodes.insert(value, node);
            }
        }
        let mut done: HashMap<Value, Self> = HashMap::from([(position.value, cx.iota(batch))]);
        let operand = |done: &HashMap<Value, Self>, value: &Value| match done.get(value) {
            Some(&tensor) => Operand { tensor, is_batched: true },
            None => Operand { tensor: cx.tensor(*value), is_batched: false },
        };
        for (value, node) in nodes.iter().filter(|(_, node)| !node.operands.is_empty() || !node.regions.is_empty()) {
            if node.reads().iter().any(|read| done.contains_key(read)) {
                let operands = node.operands.iter().map(|value| operand(&done, value)).collect_vec();
                let shape = cx.tensor(*value).shape_splicing(0..0, std::slice::from_ref(batch));
                let result = if node.regions.is_empty() {
                    batched(&node.op, &operands, shape)
                } else {
                    Err(vitric_ir::error!(Unsupported, "a branch or a loop over a batch"))
                };
                done.insert(*value, result.map_err(|error| error.at(&node.origin.operator))?);
            }
        }
        Ok(operand(&done, &self.value).whole(batch))
    }
}
