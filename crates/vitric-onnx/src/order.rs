//! The order in which the nodes of a graph are lowered. Files should list them in one that works, but not all do.

use std::collections::{HashMap, HashSet};

use vitric_ir::{Result, bail, ensure};

use crate::proto::Node;

/// The names that a node reads, with those that its subgraphs take from outside.
pub fn reads(node: &Node) -> Vec<&str> {
    let mut names: Vec<&str> = node.input.iter().map(String::as_str).collect();
    for graph in node.subgraphs() {
        let inputs = graph.input.iter().map(|input| &input.name);
        let weights = graph.initializer.iter().map(|weight| &weight.name);
        let computed = graph.node.iter().flat_map(|inner| &inner.output);
        let own: HashSet<&str> = inputs.chain(weights).chain(computed).map(String::as_str).collect();
        let inner = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| output.name.as_str()));
        names.extend(inner.filter(|name| !own.contains(name)));
    }
    names
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Unneeded,
    Needed,
    Open,
    Done,
}

/// The nodes that the results need, each after those that it reads, and otherwise in the file's order.
pub fn sorted<'p>(nodes: &'p [Node], results: &[&str]) -> Result<Vec<&'p Node>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            let is_new = producers.insert(name.as_str(), position).is_none();
            ensure!(is_new, Invalid, "`{name}` is computed twice, the second time by `{}`", node.label());
        }
    }
    let producers_of = |names: &[&str]| names.iter().filter_map(|name| producers.get(name).copied()).collect();
    let mut sources: Vec<Vec<usize>> = nodes.iter().map(|node| producers_of(&reads(node))).collect();
    let mut visits = vec![Visit::Unneeded; nodes.len()];
    let mut pending: Vec<usize> = producers_of(results);
    while let Some(position) = pending.pop() {
        if std::mem::replace(&mut visits[position], Visit::Needed) == Visit::Unneeded {
            pending.extend(&sources[position]);
        }
    }
    let mut order = Vec::new();
    for first in 0..nodes.len() {
        pending.extend((visits[first] == Visit::Needed).then_some(first));
        while let Some(&position) = pending.last() {
            visits[position] = Visit::Open;
            match sources[position].pop() {
                Some(source) if visits[source] == Visit::Open => {
                    bail!(Invalid, "the graph has a cycle, which goes through `{}`", nodes[source].label())
                }
                Some(source) => pending.extend((visits[source] == Visit::Needed).then_some(source)),
                None => {
                    visits[position] = Visit::Done;
                    order.push(&nodes[position]);
                    pending.pop();
                }
            }
        }
    }
    Ok(order)
}
