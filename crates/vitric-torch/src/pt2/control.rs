//! Higher-order operators, whose arguments include graphs.

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::{Op, Result, bail, ensure};

use super::nodes::Scope;
use super::schema::{Arg, Graph, Node};
use super::{Reader, names};
use crate::argument::{Argument, Parameter};
use crate::lower::Declared;
use crate::storage::Placement;

/// The higher-order operators that are supported.
pub const HIGHER_ORDER: [&str; 6] = [
    "higher_order.cond",
    "higher_order.map_impl",
    "higher_order.scan",
    "higher_order.while_loop",
    "higher_order.wrap_with_autocast",
    "higher_order.wrap_with_set_grad_enabled",
];

/// The graphs among a node's arguments.
pub fn subgraphs(node: &Node) -> Vec<&Graph> {
    node.inputs
        .iter()
        .filter_map(|input| if let Arg::AsGraph(inner) = &input.arg { Some(&inner.graph) } else { None })
        .collect()
}

fn items(argument: &Argument) -> Vec<Argument> {
    if let Argument::List(items) = argument { items.clone() } else { vec![argument.clone()] }
}

impl<'a> Reader<'a> {
    pub(super) fn higher_order(
        &mut self,
        scope: &Scope<'a>,
        node: &'a Node,
        outputs: &[Option<&str>],
    ) -> Result<Vec<Argument>> {
        let cx = self.cx;
        let plain = node.inputs.iter().filter(|input| !matches!(input.arg, Arg::AsGraph(_)));
        let arguments: Vec<Argument> = plain.map(|input| scope.resolve(&input.arg)).try_collect()?;
        let tensors = |argument| Vec::<Tensor>::bind(cx, argument);
        let declared = self.declarations(scope, outputs)?;
        ensure!(
            node.target.contains("wrap_with") || !arguments.iter().any(Argument::is_complex),
            Unsupported,
            "complex numbers"
        );
        // A view is brought up to date when it is read, which must not happen inside a region.
        if !node.target.contains("wrap_with") {
            arguments.iter().flat_map(Argument::handles).for_each(|handle| _ = cx.read(handle));
        }
        let sources = cx.sources(&arguments);
        let operator = names::operator(node).trim_start_matches("higher_order.");
        let results = match (operator, &subgraphs(node)[..], &arguments[..]) {
            // The casts of autocast are not nodes. Each rule takes them from the declared dtype of its result.
            ("wrap_with_set_grad_enabled", [graph], [_, operands @ ..])
            | ("wrap_with_autocast", [graph], [_, _, _, _, operands @ ..]) => return self.inline(graph, operands),
            ("cond", [first, second], [predicate, operands]) => {
                let predicate = Tensor::bind(cx, predicate)?.truth();
                cx.branch(predicate, &mut |taken| self.body(if taken { first } else { second }, &[], operands))?
            }
            ("while_loop", [condition, step], [carried, extra]) => {
                let carried = tensors(carried)?;
                let truth = |results: Vec<Tensor<'a>>| results.into_iter().map(Tensor::truth).collect();
                let condition = cx.region(&carried, &mut |state| self.body(condition, state, extra).map(truth))?;
                let step = cx.region(&carried, &mut |state| self.body(step, state, extra))?;
                cx.control(Op::While, &carried, [condition, step])?
            }
            ("map_impl", [step], [inputs, extra]) => {
                cx.scan(&[], &tensors(inputs)?, &mut |rows| self.body(step, rows, extra))?
            }
            ("scan", [step], [carried, inputs, extra]) => {
                cx.scan(&tensors(carried)?, &tensors(inputs)?, &mut |state| self.body(step, state, extra))?
            }
            _ => bail!(Unsupported, "these arguments"),
        };
        ensure!(results.len() == declared.len(), File, "it has {} results, not {}", results.len(), declared.len());
        let result = |(result, declared): (Tensor, Option<Declared>)| match declared {
            Some(declared) => {
                let result = declared.conform(result)?;
                Ok(Argument::Tensor(cx.allocate(result, Placement { sources: sources.clone(), ..declared.placement })))
            }
            None => Ok(Argument::Computed(result.value)),
        };
        results.into_iter().zip(declared).map(result).collect()
    }

    /// Lowers a graph where it stands.
    fn inline(&mut self, graph: &'a Graph, arguments: &[Argument]) -> Result<Vec<Argument>> {
        let mut scope = Scope::new(graph);
        let parameters = graph.inputs.iter().flat_map(Arg::names).collect_vec();
        ensure!(
            parameters.len() == arguments.len(),
            File,
            "a graph of {} inputs is given {}",
            parameters.len(),
            arguments.len()
        );
        for (name, argument) in parameters.into_iter().zip(arguments) {
            if let Some(name) = name {
                let argument = self.bind_symbols(&scope, name, argument.clone());
                scope.values.insert(name, argument);
            }
        }
        let origin = self.cx.build(|b| b.origin.clone());
        self.nodes(&mut scope)?;
        self.cx.build(|b| b.origin = origin);
        graph.outputs.iter().map(|output| scope.resolve(output).map(|result| items(&result))).flatten_ok().collect()
    }

    /// Lowers a graph as the inside of a region. It is given `state` and then the list `extra`.
    fn body(&mut self, graph: &'a Graph, state: &[Tensor<'a>], extra: &Argument) -> Result<Vec<Tensor<'a>>> {
        let cx = self.cx;
        let mark = self.symbols.mark();
        let sources = cx.sources(std::slice::from_ref(extra));
        let names = graph.inputs.iter().flat_map(Arg::names).chain(std::iter::repeat(None));
        let outside = items(extra).into_iter().map(|argument| match argument {
            Argument::Tensor(handle) => Argument::Computed(cx.read(handle).value),
            other => other,
        });
        // Each tensor gets a storage of its own, so that no value of the region is seen from outside it.
        let mut given = Vec::new();
        let arguments = state.iter().map(|tensor| Argument::Computed(tensor.value)).chain(outside).zip(names);
        let arguments =
            arguments.map(|(argument, name)| match (argument, name.and_then(|name| graph.tensor_values.get(name))) {
                (Argument::Computed(value), Some(meta)) => {
                    let placement = Placement { sources: sources.clone(), ..self.symbols.placement(meta) };
                    let handle = cx.allocate(cx.tensor(value), placement);
                    given.push((handle, value));
                    Argument::Tensor(handle)
                }
                (other, _) => other,
            });
        let arguments = arguments.collect_vec();
        let results = self.inline(graph, &arguments);
        self.symbols.forget_since(&mark);
        let intact = given.into_iter().all(|(handle, value)| cx.read(handle).value == value);
        ensure!(intact, Unsupported, "a body that writes to its inputs");
        results?.iter().map(|result| Tensor::bind(cx, result)).collect()
    }
}
