//! Takes the first quantise and the last dequantise out of a graph, for targets that have no floats.

use std::collections::HashMap;

use vitric_ir::{Composite, DType, Graph, Node, Op, Result, Value, bail};

/// What the integers of an input or an output stand for: `(integer - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Boundary {
    /// The name of the input or output.
    pub name: String,
    /// Its new dtype.
    pub dtype: DType,
    /// The size of one step.
    pub scale: f64,
    /// The integer that stands for 0.
    pub zero_point: f64,
}

/// The two factors of a quantise or a dequantise, if each is one constant.
fn factors(producers: &HashMap<Value, &Node>, node: &Node) -> Option<[f64; 2]> {
    let number = |operand: usize| match &producers.get(&node.operands[operand])?.op {
        Op::Const(tensor) if tensor.len() == 1 => Some(tensor.get(0).float()),
        _ => None,
    };
    Some([number(1)?, number(2)?])
}

/// A copy whose float inputs and outputs are the integers next to them, with what each of those stands for.
pub fn drop_float_boundary(graph: &Graph) -> Result<(Graph, Vec<Boundary>)> {
    const STEP: &str = "quantise the model with static activations first";
    let graph = &crate::share::share_equal_nodes(graph)?;
    let nodes = &graph.main.nodes;
    let producers: HashMap<Value, &Node> =
        nodes.iter().filter_map(|node| Some((*node.results.first()?, node))).collect();
    let uses = graph.use_counts();
    let (mut copy, mut boundaries) = (graph.clone(), Vec::new());
    let mut note = |name: &str, integers: Value, scale: f64, zero_point: f64| {
        boundaries.push(Boundary { name: name.into(), dtype: graph.ty(integers).dtype, scale, zero_point });
        integers
    };
    for (input, parameter) in graph.inputs.iter().zip(&mut copy.main.parameters) {
        if graph.ty(*parameter).dtype.is_float() {
            let quantises = |node: &&Node| {
                matches!(node.op, Op::Composite(Composite::Quantize { to, .. }) if to.is_integer())
                    && node.operands[0] == *parameter
            };
            let first = nodes.iter().find(quantises).filter(|_| uses[parameter.index()] == 1);
            let Some((first, [multiplier, zero])) = first.and_then(|node| Some((node, factors(&producers, node)?)))
            else {
                bail!(Unsupported, "the input `{}` is not quantised with one fixed scale; {STEP}", input.name)
            };
            *parameter = note(&input.name, first.results[0], multiplier.recip(), zero);
            copy.main.nodes.retain(|node| node.results != first.results);
        }
    }
    for (output, result) in graph.outputs.iter().zip(&mut copy.main.results) {
        if graph.ty(*result).dtype.is_float() {
            let last = producers.get(result).filter(|node| node.op == Composite::Dequantize.into());
            let Some((last, [scale, zero])) = last.and_then(|node| Some((node, factors(&producers, node)?))) else {
                bail!(Unsupported, "the output `{}` is not dequantised with one fixed scale; {STEP}", output.name)
            };
            *result = note(&output.name, last.operands[0], scale, zero);
        }
    }
    copy.remove_unused();
    Ok((copy, boundaries))
}
