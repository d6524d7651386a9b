//! Which activations get a static scale.
//!
//! The left operand of each layer does. A network that is nothing but layers, sums, pools and clamps can run wholly in
//! integers, so there the operands of the sums and pools do too, and the outputs.

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Binary, Combine, DType, Graph, Node, Op, Value};

use crate::layers::{Kind, Layer};
use crate::strided::{Producers, producers};

#[derive(Default)]
pub struct Points {
    /// By the result of a node: those of its operands that it reads quantised.
    pub readers: HashMap<Value, Vec<usize>>,
    /// The outputs that are quantised.
    pub outputs: Vec<Value>,
    /// What those operands are views of, and the outputs.
    pub values: Vec<Value>,
}

/// What a value is a view of, or else itself.
fn behind_views(producers: &Producers, mut value: Value) -> Value {
    while let Some(node) = producers.get(&value).filter(|node| node.op.is_view()) {
        value = node.operands[0];
    }
    value
}

/// The operands that a node other than a layer takes as integers, unless it cannot be done in them.
fn integer_operands(producers: &Producers, node: &Node) -> Option<Vec<usize>> {
    let is_constant = |operand: &Value| {
        matches!(producers.get(&behind_views(producers, *operand)), Some(Node { op: Op::Const(_), .. }))
    };
    let activations = node.operands.iter().positions(|operand| !is_constant(operand)).collect_vec();
    match (&node.op, &activations[..]) {
        (_, []) => Some(Vec::new()),
        (op, _) if op.is_view() => Some(Vec::new()),
        (Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max(_) | Binary::Min(_)), [0]) => {
            Some(Vec::new())
        }
        (Op::Binary(Binary::Add | Binary::Sub) | Op::Concat(_) | Op::Pad(_), _) => Some(activations),
        (Op::Pool { combine, .. } | Op::Reduce { combine, .. }, _) => {
            (*combine != Combine::Product).then_some(activations)
        }
        _ => None,
    }
}

pub fn choose(graph: &Graph, layers: &[Layer]) -> Points {
    let producers = producers(graph);
    let products = layers.iter().filter(|layer| layer.is_in_main && layer.kind != Kind::Embedding);
    let mut readers: HashMap<Value, Vec<usize>> = products.map(|layer| (layer.result(), vec![0])).collect();
    let others =
        graph.main.nodes.iter().filter(|node| node.results.first().is_some_and(|it| !readers.contains_key(it)));
    let others = others.map(|node| {
        let operands = integer_operands(&producers, node)?;
        (operands.is_empty() || graph.ty(node.results[0]).dtype == DType::F32).then(|| (node.results[0], operands))
    });
    let whole = others.collect::<Option<Vec<_>>>();
    let is_computed = |result: &&Value| graph.ty(**result).dtype == DType::F32 && producers.contains_key(result);
    let outputs = graph.main.results.iter().filter(|_| whole.is_some()).filter(is_computed).copied().collect_vec();
    readers.extend(whole.into_iter().flatten().filter(|(_, operands)| !operands.is_empty()));
    let read = readers.iter().flat_map(|(result, operands)| operands.iter().map(|&at| producers[result].operands[at]));
    let values =
        read.map(|operand| behind_views(&producers, operand)).chain(outputs.clone()).sorted().dedup().collect();
    Points { readers, outputs, values }
}
