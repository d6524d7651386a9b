//! Dynamic sizes, for the graphs that need no arithmetic on them. MLIR writes those sizes as `?`.
//!
//! Only nodes whose operators do not depend on a dynamic size may touch one. The graph is then legalised at two sizes,
//! and whatever differs between the results is dynamic. If that is more than a type can say, the graph is refused.

use itertools::Itertools;
use vitric_ir::{Combine, Coordinate, DType, Dim, Error, Graph, Node, Op, Result, Tensor, error};

use super::emit::MAX_RANK;
use super::legalise;
use crate::module::{Module, Operation};
use crate::table::Operator;

/// What each symbol is raised by. Neither size is 1, which would broadcast.
const PROBES: [i64; 2] = [1, 2];

fn refusal(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "{what} needs arithmetic on a dynamic size, which TOSA 1.0 lacks, so give the inputs' shapes")
}

fn unknown(sizes: &[Dim]) -> usize {
    sizes.iter().filter(|size| size.known().is_none()).count()
}

/// Whether a node becomes the same operators at all sizes.
fn is_uniform(graph: &Graph, node: &Node) -> bool {
    let shapes = node.operands.iter().chain(&node.results).map(|&value| &graph.ty(value).shape[..]).collect_vec();
    match &node.op {
        Op::Size(size) => size.known().is_some(),
        Op::Slice { start, .. } if unknown(start) > 0 => false,
        Op::ReadSize(_) => false,
        Op::Gather { coordinates, .. } | Op::Scatter { coordinates, .. } if coordinates.iter().any(is_symbolic) => {
            false
        }
        _ if shapes.iter().all(|shape| unknown(shape) == 0) => true,
        _ if shapes.iter().any(|shape| shape.len() > MAX_RANK) => false,
        Op::Reduce { combine, .. } => *combine != Combine::Product || graph.ty(node.results[0]).dtype.is_float(),
        Op::Transpose(_) | Op::Reverse(_) | Op::Concat(_) | Op::ArgReduce { .. } | Op::MatMul(_) | Op::Check(_) => true,
        Op::Reshape(shape) => unknown(shape) <= 1 || shape == shapes[0],
        Op::Pad(padding) => unknown(padding.as_flattened()) == 0,
        Op::Gather { .. } => unknown(shapes[0]) == 0,
        Op::Conv { .. } | Op::Pool { .. } => shapes.iter().all(|shape| unknown(&shape[1..]) == 0),
        Op::Slice { size, .. } => {
            size.iter().zip(shapes[0]).all(|(a, b)| a == b || unknown(&[a.clone(), b.clone()]) == 0)
        }
        op => op.is_elementwise(),
    }
}

fn is_symbolic(coordinate: &Coordinate) -> bool {
    let symbolic = |map: &Dim| {
        map.any(&mut |atom| !matches!(atom, vitric_ir::Atom::Var { extent, .. } if extent.known().is_some()))
    };
    matches!(coordinate, Coordinate::Mapped(map) if symbolic(map))
}

/// As [`legalise`], but the module states no version, and has `?` for each size that is not fixed.
pub fn legalise_dynamic(graph: &Graph, state_as_io: bool) -> Result<(Module, Vec<String>)> {
    let graph = graph.expand_composites(&|_, _| false)?;
    if let Some(node) = graph.main.all_nodes().into_iter().find(|node| !is_uniform(&graph, node)) {
        return Err(refusal(&node.origin));
    }
    let least = graph.symbols.iter().map(|symbol| symbol.min).fold(1, i64::max);
    let probes = PROBES.map(|more| vec![least.saturating_add(more); graph.symbols.len()]);
    let moves = |size: &&Dim| (2..size.evaluate(&probes[1])).contains(&size.evaluate(&probes[0]));
    let used = graph.main.all_nodes().into_iter().flat_map(|node| &node.results).chain(&graph.main.parameters);
    if let Some(size) =
        used.flat_map(|&value| &graph.ty(value).shape).find(|size| size.known().is_none() && !moves(size))
    {
        return Err(refusal(format_args!("the size {size}")));
    }
    let [first, second] = probes.map(|sizes| {
        let probed = legalise(&graph, &sizes, state_as_io);
        probed.map_err(
            |error| if error.kind() == vitric_ir::ErrorKind::Argument { refusal("a condition") } else { error },
        )
    });
    let ((mut module, mut warnings), (other, _)) = (first?, second?);
    if (module.values.len(), module.main.operations.len()) != (other.values.len(), other.main.operations.len()) {
        return Err(refusal("the graph"));
    }
    for (position, theirs) in other.main.operations.iter().enumerate() {
        if module.main.operations[position] != *theirs {
            module.main.operations[position].constant = Some(open_shape(&module, position, theirs)?);
        }
    }
    for (own, theirs) in module.values.iter_mut().zip(&other.values) {
        let sizes = own.ty.sizes.iter_mut().flatten().zip(theirs.ty.sizes.iter().flatten());
        sizes.filter(|(own, theirs)| *own != *theirs).for_each(|(own, _)| *own = None);
    }
    let sums = |node: &&Node| matches!(node.op, Op::Reduce { combine: Combine::Sum, .. } | Op::MatMul(_));
    if graph.main.all_nodes().into_iter().filter(sums).any(|node| graph.ty(node.results[0]).dtype.is_integer()) {
        warnings.push("a sum of integers over a dynamic size must stay within i32".into());
    }
    Ok((Module { version: None, ..module }, warnings))
}

/// A shape with -1 where two differ. That means "the rest" to a SLICE, and once to a RESHAPE.
fn open_shape(module: &Module, position: usize, theirs: &Operation) -> Result<Tensor> {
    let own = &module.main.operations[position];
    let users = module.main.operations.iter().filter(|user| own.outputs.iter().any(|id| user.inputs.contains(id)));
    let place = || users.clone().next().map_or(&own.location, |user| &user.location);
    let (Operator::ConstShape, Some(a), Some(b)) = (own.operator, &own.constant, &theirs.constant) else {
        return Err(refusal(place()));
    };
    let open = a.iter().zip(b.iter()).filter(|(a, b)| a != b).count();
    let takes_it = |user: &Operation| match user.operator {
        Operator::Reshape => open == 1,
        operator => operator == Operator::Slice && user.inputs[1] != own.outputs[0],
    };
    if a.len() != b.len() || !users.clone().all(takes_it) {
        return Err(refusal(place()));
    }
    Ok(Tensor::from_fn(DType::I64, vec![a.len()], |at| if a.get(at) == b.get(at) { a.get(at) } else { (-1).into() }))
}
