//! The nodes whose weights can be quantised.

use vitric_ir::{Composite, Coordinate, Dim, Graph, Node, Op, Value};

use crate::strided::{Producers, Strided, producers};

/// A smaller table stays floats. Such are positions and token types, whose errors would reach every row.
const LEAST_TABLE: usize = 1 << 19;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Linear,
    Convolution,
    Embedding,
}

pub struct Layer<'g> {
    pub node: &'g Node,
    pub kind: Kind,
    /// A row for each output channel, or each entry of a table.
    pub weights: Strided<'g>,
    /// Whether it is outside all branches and loops, so that its operands can be observed.
    pub is_in_main: bool,
}

impl Layer<'_> {
    pub fn result(&self) -> Value {
        self.node.results[0]
    }

    pub fn name(&self) -> &str {
        let origin = &self.node.origin;
        if origin.module.is_empty() { &origin.name } else { &origin.module }
    }

    /// Whether this is its name, or that of a module around it.
    pub fn is_within(&self, name: &str) -> bool {
        let rest = self.name().strip_prefix(name);
        self.node.origin.name == name || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
    }
}

fn weights_of<'g>(graph: &Graph, producers: &Producers<'g>, node: &Node) -> Option<(Kind, Strided<'g>)> {
    let constant = |operand: usize| Strided::of(graph, producers, node.operands[operand]);
    match &node.op {
        Op::MatMul(_) => {
            let mut matrix = constant(1).filter(|matrix| matrix.axes.len() == 2)?;
            matrix.axes.reverse();
            Some((Kind::Linear, matrix))
        }
        Op::Conv { .. } | Op::Composite(Composite::TransposeConv { .. }) => Some((Kind::Convolution, constant(1)?)),
        Op::Gather { shape, coordinates } => {
            let [Coordinate::Indexed { .. }, Coordinate::Mapped(column)] = &coordinates[..] else { return None };
            let table = constant(0).filter(|table| table.rows() * table.row_length() >= LEAST_TABLE)?;
            let takes_rows = Dim::vars(shape).last() == Some(column)
                && shape.last()?.size() == Some(table.row_length())
                && *graph.ty(node.operands[1]).shape.last()? == 1;
            takes_rows.then_some((Kind::Embedding, table))
        }
        _ => None,
    }
}

/// The layers of a graph whose constants have been folded.
pub fn find(graph: &Graph) -> Vec<Layer<'_>> {
    let producers = producers(graph);
    let main = graph.main.nodes.as_ptr_range();
    let layers = graph.main.all_nodes().into_iter().filter_map(|node| {
        let (kind, weights) = weights_of(graph, &producers, node)?;
        Some(Layer { node, kind, weights, is_in_main: main.contains(&std::ptr::from_ref(node)) })
    });
    layers.collect()
}
