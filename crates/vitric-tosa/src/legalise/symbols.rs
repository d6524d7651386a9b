//! What is known of a graph's dynamic sizes while it is legalised.

use vitric_ir::{Atom, Coordinate, Dim, Graph, Node, Op};

/// The value of each symbol that is a number, or that other symbols determine.
pub struct Symbols(Vec<Option<Dim>>);

fn is_symbolic(size: &Dim) -> bool {
    size.any(&mut |atom| matches!(atom, Atom::Symbol { .. }))
}

/// The last symbol that `difference == 0` can be solved for, and its value.
fn solve(difference: &Dim) -> Option<(u32, Dim)> {
    difference.terms().iter().rev().find_map(|term| {
        let ([symbol @ Atom::Symbol { id, .. }], -1 | 1) = (&term.factors[..], term.coefficient) else { return None };
        let value = Dim::atom(symbol.clone()) - difference * term.coefficient;
        let grows = value.terms().iter().all(|term| term.coefficient > 0 && term.factors.len() == 1);
        (grows && !value.any(&mut |atom| atom == symbol)).then_some((*id, value))
    })
}

impl Symbols {
    /// `given` has the values of some of the first symbols. Sizes that every call requires to be equal get one
    /// spelling, so that no operator is spent on going from one to the other.
    pub fn new(graph: &Graph, given: &[Option<i64>]) -> Self {
        let value = |id: usize| given.get(id).copied().flatten().map(Dim::new);
        let mut symbols = Self((0..graph.symbols.len()).map(value).collect());
        for node in graph.main.nodes.iter().take_while(|node| !matches!(node.op, Op::ReadSize(_))) {
            let Op::Guard { holds, .. } = &node.op else { continue };
            if let Some(Atom::Min(a, b)) = holds.as_atom()
                && a + b == 0
                && let Some((id, value)) = solve(&symbols.bind(a))
            {
                symbols.set(id, value);
            }
        }
        symbols
    }

    pub fn set(&mut self, id: u32, value: Dim) {
        self.0[id as usize] = Some(value);
        self.0 = self.0.iter().map(|value| value.as_ref().map(|value| self.bind(value))).collect();
    }

    /// An expression without the symbols whose values are known.
    pub fn bind(&self, size: &Dim) -> Dim {
        size.replace(&|atom| if let Atom::Symbol { id, .. } = atom { self.0[*id as usize].clone() } else { None })
    }

    /// The value of each symbol, with 0 for one that is dynamic.
    pub fn numbers(&self) -> Vec<i64> {
        self.0.iter().map(|value| value.as_ref().and_then(Dim::known).unwrap_or(0)).collect()
    }

    /// Whether what a node computes depends on a dynamic size.
    pub fn matter_to(&self, graph: &Graph, node: &Node) -> bool {
        let dynamic = |size: &Dim| is_symbolic(size) && is_symbolic(&self.bind(size));
        let stated = match &node.op {
            Op::Size(size) => dynamic(size),
            Op::Slice { start, .. } => start.iter().any(dynamic),
            Op::Pad(padding) => padding.as_flattened().iter().any(dynamic),
            Op::Gather { coordinates, .. } | Op::Scatter { coordinates, .. } => {
                coordinates.iter().any(|coordinate| matches!(coordinate, Coordinate::Mapped(map) if dynamic(map)))
            }
            _ => false,
        };
        stated || node.operands.iter().chain(&node.results).any(|&value| graph.ty(value).shape.iter().any(dynamic))
    }
}
