//! Constant folding: computes, once, whatever depends on constants alone.
//!
//! ```text
//! forwards:   mark each value whose operands are all marked
//! backwards:  from each unmarked reader, find the nearest marked values that are worth their memory
//! for each batch of those:  gather it into a graph without inputs, and run that on a fast device
//! ```
//!
//! Views of constants are left as they are, since they cost nothing and folding one would copy mapped weights.

use std::collections::HashMap;
use std::sync::Arc;

use vitric_ir::{
    Atom, Builder, Composite, Coordinate, Dim, Graph, Node, Op, Program, Result, Tensor, Transfer, Value, view,
};

/// A value of up to this many bytes is folded even if it is larger than the constants that it is made from.
const SMALL: usize = 1 << 20;

/// Values are computed until they reach this many bytes, so that only so much is held twice.
const BATCH: usize = 128 << 20;

/// A value that depends on constants alone.
#[derive(Clone, Copy)]
struct Fixed<'a> {
    node: &'a Node,
    bytes: usize,
    /// The bytes of the largest constant that it is made from.
    source_bytes: usize,
}

/// A copy in which constants stand for the values that depend on constants alone. `compile` makes the program that
/// computes them.
pub fn fold_constants(graph: &Graph, compile: &dyn Fn(&Graph) -> Result<Arc<dyn Program>>) -> Result<Graph> {
    let fixed = fixed_values(graph);
    let wanted = worth_folding(graph, &fixed);
    if wanted.is_empty() {
        return Ok(graph.clone());
    }
    let mut tensors = HashMap::new();
    let mut bytes = 0usize;
    let fills_a_batch = |value: &Value| {
        bytes = bytes.saturating_add(fixed[value.index()].map_or(0, |fixed| fixed.bytes));
        let is_full = bytes >= BATCH;
        if is_full {
            bytes = 0;
        }
        is_full
    };
    for batch in wanted.split_inclusive(fills_a_batch) {
        let mut executor = compile(&subgraph(graph, &fixed, batch)?)?.instantiate()?;
        executor.run(&mut [], Transfer::Host)?;
        for (position, &value) in batch.iter().enumerate() {
            let ty = graph.ty(value);
            let fill = |bytes: &mut [u8]| bytes.copy_from_slice(executor.output(position, bytes.len()));
            tensors.extend(ty.known_shape().map(|shape| (value, Tensor::filled(ty.dtype, shape, fill))));
        }
    }
    graph.rewrite(&mut |rewriter, node| {
        let is_true = |condition: &Tensor| condition.iter().all(|element| element.int() != 0);
        if matches!(node.op, Op::Check(_)) && tensors.get(&node.operands[0]).is_some_and(is_true) {
            return Ok(Some(Vec::new()));
        }
        let tensor = node.results.first().and_then(|result| tensors.get(result));
        Ok(tensor.map(|tensor| vec![rewriter.new.constant(tensor.clone())]))
    })
}

/// Whether a node, given constant operands, has the same result in every call.
fn is_fixed(node: &Node, in_main: bool) -> bool {
    let symbolic = |dim: &Dim| dim.any(&mut |atom| matches!(atom, Atom::Symbol { .. }));
    match &node.op {
        Op::Size(size) => !symbolic(size),
        Op::Slice { start, .. } => !start.iter().any(symbolic),
        Op::Pad(padding) => !padding.iter().flatten().any(symbolic),
        // A bad index is an error only if its region runs.
        Op::Gather { coordinates, .. } | Op::Scatter { coordinates, .. } => {
            coordinates.iter().all(|c| if let Coordinate::Mapped(map) = c { !symbolic(map) } else { in_main })
        }
        Op::VariableRead(_) | Op::If | Op::While | Op::Recurrence { .. } | Op::Custom(_) => false,
        op => !op.has_effect(),
    }
}

fn fixed_values(graph: &Graph) -> Vec<Option<Fixed<'_>>> {
    let mut fixed: Vec<Option<Fixed<'_>>> = vec![None; graph.types.len()];
    let main = graph.main.nodes.as_ptr_range();
    for node in
        graph.main.all_nodes().into_iter().filter(|node| is_fixed(node, main.contains(&std::ptr::from_ref(node))))
    {
        let ty = graph.ty(node.results[0]);
        let sources = node.operands.iter().map(|operand| Some(fixed[operand.index()]?.source_bytes));
        if let (Some(shape), Some(sources)) = (ty.known_shape(), sources.collect::<Option<Vec<usize>>>()) {
            let bytes = shape.iter().product::<usize>() * ty.dtype.size();
            let source_bytes =
                if matches!(node.op, Op::Const(_)) { bytes } else { sources.into_iter().max().unwrap_or(0) };
            fixed[node.results[0].index()] = Some(Fixed { node, bytes, source_bytes });
        }
    }
    fixed
}

/// How a value is read.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// Element by element, so it can be computed on the way.
    Lazily,
    /// Through strides, so anything more than a view would be stored on every call.
    Strided,
    /// Only as a constant.
    Whole,
}

/// Whether reading a node's result costs no more than reading a constant.
fn is_free(op: &Op, reading: Reading) -> bool {
    match (op, reading) {
        (Op::Const(_), _) | (Op::Iota(_), Reading::Lazily) => true,
        (_, Reading::Whole) => false,
        _ => op.is_view(),
    }
}

/// Whether a fixed value moves evenly along each axis through what it is a view of.
fn has_strides(graph: &Graph, fixed: &[Option<Fixed<'_>>], mut value: Value) -> bool {
    let mut at = Dim::vars(&graph.ty(value).shape);
    let rank = at.len();
    while let Some(Fixed { node, .. }) = fixed[value.index()].filter(|fixed| fixed.node.op.is_view()) {
        value = node.operands[0];
        match node.op.source(&graph.ty(value).shape, &at).filter(|at| !view::is_tangled(at)) {
            Some(source) => at = source,
            None => return false,
        }
    }
    let index = view::flatten(&at, &graph.ty(value).shape);
    (0..rank).all(|axis| index.stride(axis).is_some_and(|stride| Dim::ZERO.at_most(stride)))
}

/// The fixed values that the rest of the graph uses, or the nearest ones behind them that are worth their memory.
fn worth_folding(graph: &Graph, fixed: &[Option<Fixed<'_>>]) -> Vec<Value> {
    let mut pending: Vec<(Value, Reading)> = graph.main.results.iter().map(|&x| (x, Reading::Lazily)).collect();
    for node in graph.main.all_nodes() {
        if node.results.first().is_none_or(|result| fixed[result.index()].is_none()) {
            let reading = match node.op {
                Op::MatMul(_) | Op::Conv { .. } => Reading::Strided,
                Op::Composite(Composite::ScaledMatMul) => Reading::Whole,
                _ => Reading::Lazily,
            };
            let yielded = node.regions.iter().flat_map(|region| &region.results);
            pending.extend(node.operands.iter().chain(yielded).map(|&value| (value, reading)));
        }
    }
    let mut wanted = Vec::new();
    let mut seen = vec![[false; 3]; fixed.len()];
    while let Some((value, reading)) = pending.pop() {
        let Some(Fixed { node, bytes, source_bytes }) = fixed[value.index()] else { continue };
        if std::mem::replace(&mut seen[value.index()][reading as usize], true) {
            continue;
        }
        let is_free = is_free(&node.op, reading) && (reading != Reading::Strided || has_strides(graph, fixed, value));
        if !is_free && (reading != Reading::Lazily || bytes <= SMALL.max(source_bytes)) {
            wanted.push(value);
        } else {
            pending.extend(node.operands.iter().map(|&operand| (operand, reading)));
        }
    }
    wanted.sort();
    wanted.dedup();
    wanted
}

/// A graph without inputs whose outputs are `wanted`.
fn subgraph(graph: &Graph, fixed: &[Option<Fixed<'_>>], wanted: &[Value]) -> Result<Graph> {
    let (mut builder, mut copies) = (Builder::new(), HashMap::new());
    for node in
        graph.main.all_nodes().into_iter().filter(|node| node.results.iter().any(|x| fixed[x.index()].is_some()))
    {
        builder.origin = node.origin.clone();
        let operands: Vec<Value> = node.operands.iter().map(|operand| copies[operand]).collect();
        copies.insert(node.results[0], builder.op(node.op.clone(), &operands)?);
    }
    wanted.iter().for_each(|value| builder.output("folded", copies[value]));
    let mut subgraph = builder.finish();
    subgraph.remove_unused();
    Ok(subgraph)
}
