//! Which scatters can overwrite the tensor that they write into.
//!
//! A lazy value is computed wherever it is read, so a tensor lives until the last reader of anything lazy that is made
//! from it: its *horizon*. A scatter may overwrite it if every other reader's horizon comes earlier, or if that reader
//! is a small part of it, which is then copied out first.

use std::collections::{HashMap, HashSet};

use vitric_ir::{Composite, Graph, Node, Op, Region, Value};

#[derive(Default)]
pub struct Reuse {
    /// For a value that a scatter may overwrite, the result of that scatter.
    pub next: HashMap<Value, Value>,
    /// The parts that must be copied for that, as soon as they are defined.
    pub copied: HashSet<Value>,
}

/// One read of a value.
struct Read<'a> {
    node: &'a Node,
    position: usize,
    horizon: usize,
}

/// Whether a node has read all of its operands by the time that the next one is planned.
fn is_eager(op: &Op) -> bool {
    let multiplies = matches!(op, Op::MatMul(_) | Op::Conv { .. } | Op::Composite(Composite::Attention { .. }));
    multiplies || matches!(op, Op::Scatter { .. } | Op::Reduce { .. } | Op::ArgReduce { .. } | Op::Pool { .. })
}

fn is_small_part(graph: &Graph, node: &Node, whole: Value) -> bool {
    matches!(node.op, Op::Slice { .. } | Op::Gather { .. })
        && node.operands[0] == whole
        && graph.ty(node.results[0]).elements().typical() <= graph.ty(whole).elements().typical() / 4
}

impl Reuse {
    pub fn of(graph: &Graph) -> Self {
        let mut reuse = Self::default();
        let inner =
            graph.main.all_nodes().into_iter().flat_map(|node| node.regions.iter().map(move |it| (it, &node.op)));
        for (region, op) in inner {
            reuse.search(graph, region, if *op == Op::While { &region.parameters } else { &[] });
        }
        let updated = graph.outputs.iter().filter_map(|output| Some(graph.main.parameters[output.updates?]));
        reuse.search(graph, &graph.main, &updated.collect::<Vec<_>>());
        reuse
    }

    /// The last of the values that overwrite one another from this one on.
    pub fn last(&self, value: Value) -> Value {
        std::iter::successors(Some(value), |value| self.next.get(value).copied()).last().unwrap_or(value)
    }

    /// The region may overwrite these of its parameters.
    fn search(&mut self, graph: &Graph, region: &Region, parameters: &[Value]) {
        if !region.nodes.iter().any(|node| matches!(node.op, Op::Scatter { .. })) {
            return;
        }
        let mut horizons: HashMap<Value, usize> = region.results.iter().map(|&result| (result, usize::MAX)).collect();
        let mut reads: HashMap<Value, Vec<Read>> = HashMap::new();
        for (position, node) in region.nodes.iter().enumerate().rev() {
            let lazily =
                node.results.iter().filter_map(|result| horizons.get(result)).copied().fold(position, usize::max);
            let horizon = match node.op {
                Op::VariableWrite(_) => usize::MAX,
                _ if is_eager(&node.op) => position,
                _ => lazily,
            };
            for value in node.reads() {
                let own = horizons.entry(value).or_default();
                *own = horizon.max(*own);
                reads.entry(value).or_default().push(Read { node, position, horizon });
            }
        }
        let owners = region.nodes.iter().filter(|node| matches!(node.op, Op::Scatter { .. } | Op::VariableRead(_)));
        let leaves: HashSet<Value> = region.results.iter().copied().collect();
        for value in
            owners.map(|node| node.results[0]).chain(parameters.iter().copied()).filter(|value| !leaves.contains(value))
        {
            let Some([last, others @ ..]) = reads.get(&value).map(Vec::as_slice) else { continue };
            let late = || others.iter().filter(|read| read.horizon >= last.position);
            let overwrites = matches!(last.node.op, Op::Scatter { .. }) && last.node.operands[0] == value;
            if overwrites && late().all(|read| is_small_part(graph, read.node, value)) {
                self.next.insert(value, last.node.results[0]);
                self.copied.extend(late().map(|read| read.node.results[0]));
            }
        }
    }
}
