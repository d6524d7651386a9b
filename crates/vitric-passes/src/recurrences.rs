//! Suits recurrent layers to a processor, whose caches hold few weights and whose threads meet after every kernel.
//!
//! ```text
//! a recurrence with parts that share nothing, such as two directions  ->  one recurrence after the other
//! x * W[:n]', x * W[n:]' in a step, as for an LSTM's gates            ->  slices of x * W'
//! ```

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Dim, Graph, Node, Op, Region, Result, Rewriter, Value};

/// A copy in which the independent parts of each recurrence take their steps in turn.
pub fn separate_recurrences(graph: &Graph) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        let Op::Recurrence { states } = node.op else { return Ok(None) };
        let Some(Parts { parameters, results }) = Parts::of(&node.regions[0], states) else { return Ok(None) };
        let mut values = vec![None; results.len()];
        for part in parameters.iter().unique() {
            let members = |parts: &[usize]| parts.iter().positions(|own| own == part).collect_vec();
            let (taken, given) = (members(&parameters), members(&results));
            for (&position, value) in given.iter().zip(part_alone(rewriter, node, states, &taken, &given)?) {
                values[position] = Some(value);
            }
        }
        Ok(values.into_iter().collect())
    })
}

/// The part that each parameter and each result of a step belongs to.
struct Parts {
    parameters: Vec<usize>,
    results: Vec<usize>,
}

impl Parts {
    /// There are none unless there are several, each with a sequence of its own.
    fn of(body: &Region, states: usize) -> Option<Self> {
        if !body.is_straight() || body.nodes.iter().any(|node| node.op.has_effect()) {
            return None;
        }
        let mut parameters = (0..body.parameters.len()).collect_vec();
        let mut join = |a: usize, b: usize| {
            let (from, to) = (parameters[a], parameters[b]);
            if from != to {
                parameters.iter_mut().filter(|part| **part == from).for_each(|part| *part = to);
            }
        };
        // For each value that depends on parameters, one of them.
        let mut sources: HashMap<Value, usize> = body.parameters.iter().copied().zip(0..).collect();
        for node in &body.nodes {
            let own = node.operands.iter().filter_map(|operand| sources.get(operand).copied()).collect_vec();
            if let Some(&first) = own.first() {
                own.iter().for_each(|&other| join(other, first));
                sources.extend(node.results.iter().map(|&result| (result, first)));
            }
        }
        let results: Vec<usize> =
            body.results.iter().map(|result| sources.get(result).copied()).collect::<Option<_>>()?;
        results[..states].iter().enumerate().for_each(|(state, &next)| join(state, next));
        let results = results.into_iter().map(|source| parameters[source]).collect_vec();
        let are_whole = parameters.iter().all(|part| parameters[states..].contains(part) && results.contains(part));
        (are_whole && !parameters.iter().all_equal()).then_some(Self { parameters, results })
    }
}

/// Adds the recurrence that has these of a node's operands and results, and gives those.
fn part_alone<'a>(
    rewriter: &mut Rewriter<'a>,
    node: &'a Node,
    states: usize,
    taken: &[usize],
    given: &[usize],
) -> Result<Vec<Value>> {
    let (body, operands) = (&node.regions[0], rewriter.operands(node));
    let types = body.parameters.iter().map(|&parameter| rewriter.old.ty(parameter)).collect_vec();
    // The other parts are copied too, with zeros for their parameters, and are then dropped as unused.
    let mut arguments: Vec<Value> =
        types.iter().map(|ty| rewriter.new.full(ty.dtype, ty.shape.clone(), 0)).try_collect()?;
    let parameters = rewriter.new.open_region(taken.iter().map(|&position| types[position].clone()).collect());
    taken.iter().zip(parameters).for_each(|(&position, parameter)| arguments[position] = parameter);
    let results = rewriter.inline(body, &arguments)?;
    let step = rewriter.new.close_region(given.iter().map(|&position| results[position]).collect());
    let op = Op::Recurrence { states: taken.partition_point(|&position| position < states) };
    rewriter.new.node(op, &taken.iter().map(|&position| operands[position]).collect_vec(), vec![step])
}

/// A product of a step with some rows of a matrix of weights.
struct Gate {
    left: Value,
    weights: Value,
    first: Dim,
    rows: Dim,
}

fn gates(graph: &Graph, body: &Region) -> HashMap<Value, Gate> {
    let producers: HashMap<Value, &Node> =
        body.nodes.iter().filter_map(|it| Some((*it.results.first()?, it))).collect();
    let gate = |node: &Node| {
        let (Op::MatMul(_), &[left, right]) = (&node.op, &node.operands[..]) else { return None };
        let transpose = producers.get(&right).filter(|it| it.op == Op::Transpose(vec![1, 0]))?;
        let Node { op: Op::Slice { start, step, size }, operands, .. } = producers.get(&transpose.operands[0])? else {
            return None;
        };
        let is_of_rows = step[..] == [1, 1] && start[1] == 0 && size[1] == graph.ty(operands[0]).shape[1];
        is_of_rows.then(|| {
            (node.results[0], Gate { left, weights: operands[0], first: start[0].clone(), rows: size[0].clone() })
        })
    };
    let together = body.nodes.iter().filter_map(gate).into_group_map_by(|(_, gate)| (gate.left, gate.weights));
    let take_all_rows = |group: &Vec<(Value, Gate)>| {
        group.iter().map(|(_, gate)| gate.rows.clone()).sum::<Dim>() == graph.ty(group[0].1.weights).shape[0]
    };
    together.into_values().filter(take_all_rows).flatten().collect()
}

/// A copy in which the gates of a step are slices of one product.
pub fn join_gates(graph: &Graph) -> Result<Graph> {
    let recurrences = graph.main.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Recurrence { .. }));
    let steps = recurrences.flat_map(|node| &node.regions).enumerate();
    let gates: HashMap<Value, (usize, Gate)> = steps
        .flat_map(|(step, body)| gates(graph, body).into_iter().map(move |(it, gate)| (it, (step, gate))))
        .collect();
    let mut joined = HashMap::new();
    graph.rewrite(&mut |rewriter, node| {
        let Some((step, gate)) = node.results.first().and_then(|result| gates.get(result)) else { return Ok(None) };
        let key = (*step, gate.left, gate.weights, node.op.clone());
        if !joined.contains_key(&key) {
            let [left, weights] = [gate.left, gate.weights].map(|value| rewriter.copy_of(value));
            let right = rewriter.new.transpose(weights, vec![1, 0])?;
            joined.insert(key.clone(), rewriter.new.op(node.op.clone(), &[left, right])?);
        }
        Ok(Some(vec![rewriter.new.slice(joined[&key], 1, gate.first.clone(), 1, gate.rows.clone())?]))
    })
}
