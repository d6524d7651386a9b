//! A graph as text, for people to read.

use std::fmt;

use itertools::Itertools;

use crate::{Binary, Composite, Graph, Node, Op, Product, Region, Rounding, Symbol, Value, WindowAxis};

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.min, self.max) {
            (i64::MIN, i64::MAX) => f.write_str("any integer"),
            (min, i64::MAX) => write!(f, "at least {min}"),
            (i64::MIN, max) => write!(f, "at most {max}"),
            (min, max) => write!(f, "from {min} to {max}"),
        }
    }
}

fn zero_points(product: &Product) -> String {
    if product.zero_points == [0; 2] { String::new() } else { format!("zero points: {:?}", product.zero_points) }
}

fn slide(window: &[WindowAxis]) -> String {
    let list = |field: fn(&WindowAxis) -> usize| window.iter().map(field).join("x");
    let (taps, stride) = (list(|axis| axis.taps), list(|axis| axis.stride));
    format!(
        "taps: {taps}, stride: {stride}, dilation: {}, before: {}",
        list(|axis| axis.dilation),
        list(|axis| axis.before)
    )
}

/// What the operator's name and result type leave unsaid.
fn attributes(op: &Op) -> String {
    let spelt = match op {
        Op::Reshape(_) | Op::Expand(_) | Op::Iota(_) | Op::Bitcast(_) | Op::Unary(_) | Op::Compare(_) => String::new(),
        Op::Binary(Binary::Max(nan) | Binary::Min(nan)) => format!("({nan:?})"),
        Op::Binary(_) => String::new(),
        Op::Guard { holds, .. } => format!("({holds} >= 0)"),
        Op::Custom(custom) => format!("({:?}, {})", custom.name, custom.attributes),
        Op::Check(message) => format!("({:?})", message.text),
        Op::Cast(_, Rounding::Truncate) => String::new(),
        Op::Cast(_, Rounding::Nearest) => "(nearest)".into(),
        Op::MatMul(product) => format!("({})", zero_points(product)),
        Op::Conv { window, groups, product } | Op::Composite(Composite::TransposeConv { window, groups, product }) => {
            format!("({}, groups: {groups}, {})", slide(window), zero_points(product))
        }
        Op::Pool { window, combine } => format!("({combine:?}, {})", slide(window)),
        Op::Composite(composite) => format!("{composite:?}"),
        other => format!("{other:?}"),
    };
    let fields = spelt.trim_start_matches(char::is_alphanumeric);
    let inner = fields
        .get(1..fields.len().saturating_sub(1))
        .unwrap_or_default()
        .trim_start_matches("{ ")
        .trim_matches([' ', ',']);
    if inner.is_empty() { String::new() } else { format!(" {{{inner}}}") }
}

impl Graph {
    fn typed(&self, values: &[Value]) -> String {
        values.iter().map(|&value| format!("{value}: {}", self.ty(value))).join(", ")
    }

    fn write_node(&self, f: &mut fmt::Formatter<'_>, node: &Node, indent: usize) -> fmt::Result {
        let defined = if node.results.is_empty() { String::new() } else { self.typed(&node.results) + " = " };
        write!(f, "{:indent$}{defined}{}({})", "", node.op.name(), node.operands.iter().format(", "))?;
        f.write_str(&attributes(&node.op))?;
        if !node.origin.operator.is_empty() {
            write!(f, "  # {}", node.origin)?;
        }
        writeln!(f)?;
        node.regions.iter().try_for_each(|region| {
            writeln!(f, "{:indent$}  region({}):", "", self.typed(&region.parameters))?;
            self.write_nodes(f, region, indent + 4)?;
            writeln!(f, "{:indent$}    yield {}", "", region.results.iter().format(", "))
        })
    }

    fn write_nodes(&self, f: &mut fmt::Formatter<'_>, region: &Region, indent: usize) -> fmt::Result {
        region.nodes.iter().try_for_each(|node| self.write_node(f, node, indent))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, symbol) in self.symbols.iter().enumerate() {
            writeln!(f, "size s{id}: {symbol}")?;
        }
        for (id, variable) in self.variables.iter().enumerate() {
            writeln!(f, "variable {id} {:?}: {}", variable.name, variable.initial.ty())?;
        }
        for (input, parameter) in self.inputs.iter().zip(&self.main.parameters) {
            writeln!(f, "input {:?} = {}", input.name, self.typed(&[*parameter]))?;
        }
        self.write_nodes(f, &self.main, 0)?;
        let mut outputs = self.outputs.iter().zip(&self.main.results);
        outputs.try_for_each(|(output, result)| writeln!(f, "output {:?} = {result}", output.name))
    }
}
