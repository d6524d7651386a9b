//! A whole model: the operators that it uses, its inputs and its outputs.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use itertools::Itertools;
use vitric_build::Context;
use vitric_ir::limits::check_operators;
use vitric_ir::{Dim, ErrorKind, Import, Result, Type, bail, custom, ensure, error};

use crate::call::Item;
use crate::graph::{Reader, Scope, version_of};
use crate::proto::{self, Dimension, Graph, Node, OperatorSet, ValueInfo};
use crate::weights::{Files, dtype};
use crate::{order, rules};

/// The oldest version of the default domain that vitric reads.
pub const OLDEST_OPSET: i64 = 7;
/// And the newest.
pub const NEWEST_OPSET: i64 = 29;
/// What exporters call a dimension that has no name. Two of these need not be equal.
const NAMELESS: [&str; 6] = ["", "?", "*", "-1", "None", "dynamic"];

/// Reads a model. What it uses and vitric lacks is listed in the result.
pub fn read(bytes: Bytes, files: &dyn Files) -> Result<Import> {
    let model = proto::decode(bytes)?;
    let Some(graph) = model.graph.as_ref().filter(|graph| !graph.output.is_empty()) else {
        bail!(File, "the file holds no ONNX graph with an output; download or export it again")
    };
    let opset = version_of(&model.opset_import, "").map_or(String::new(), |version| format!(" opset {version}"));
    let producer =
        if model.producer_name.is_empty() { String::new() } else { format!(", from {}", model.producer_name) };
    let mut import = Import { format: format!("ONNX{opset}{producer}"), ..Import::default() };

    let cx = Context::default();
    let mut reader = Reader::new(&cx, &model, files);
    let results = graph.output.iter().map(|output| output.name.as_str()).collect_vec();
    survey(&reader, order::sorted(&graph.node, &results)?, &model.opset_import, &mut HashSet::new(), &mut import)?;
    let inputs = declare_inputs(&mut reader, graph, &mut import.size_names)?;
    let lowered = import.unsupported.is_empty().then(|| reader.graph(graph, inputs, &Scope::root(&model.opset_import)));
    match (lowered, reader.refusal.take()) {
        (Some(Err(error)), Some((what, place))) if error.kind() == ErrorKind::Unsupported => {
            import.unsupported.entry(what).or_default().push(place);
        }
        (Some(results), _) => declare_outputs(&reader, graph, results?)?,
        (None, _) => {}
    }
    drop(reader);
    Ok(Import { graph: cx.finish(), ..import })
}

/// Counts the operators, and lists all those that have no rule.
fn survey<'a>(
    reader: &Reader<'a>,
    nodes: Vec<&'a Node>,
    opsets: &[OperatorSet],
    seen: &mut HashSet<(&'a str, &'a str, &'a str)>,
    import: &mut Import,
) -> Result<()> {
    let mut pending = vec![(nodes, opsets)];
    let mut count = 0;
    while let Some((nodes, opsets)) = pending.pop() {
        count += nodes.len();
        check_operators(count)?;
        for node in nodes {
            pending.extend(node.subgraphs().map(|graph| (graph.node.iter().collect(), opsets)));
            if let Some(function) = reader.function(node) {
                let is_new = seen.insert((&function.domain, &function.name, &function.overload));
                pending.extend(is_new.then(|| (function.node.iter().collect(), &function.opset_import[..])));
                continue;
            }
            let (operator, domain) = (node.operator(), proto::domain(&node.domain));
            let Some(version) = version_of(opsets, domain) else {
                bail!(Invalid, "`{}` is a {operator}, but the model imports no version of its domain", node.label())
            };
            let versions = if domain.is_empty() { OLDEST_OPSET..=NEWEST_OPSET } else { 1..=1 };
            let lack = match rules::find(&operator) {
                None if custom::registered(&operator).is_none() => {
                    let domain = if domain.is_empty() { "ai.onnx" } else { domain };
                    Some(format!("{} of the domain {domain}, version {version}", node.op_type))
                }
                Some(_) if !versions.contains(&version) => {
                    let (oldest, newest) = versions.into_inner();
                    Some(format!("opset {version}: convert the model to one from {oldest} to {newest}"))
                }
                _ => None,
            };
            lack.into_iter().for_each(|what| import.unsupported.entry(what).or_default().push(node.label().into()));
            *import.operators.entry(operator).or_default() += 1;
        }
    }
    Ok(())
}

/// An input that also has a stored value is a constant.
fn declare_inputs<'a>(
    reader: &mut Reader<'a>,
    graph: &'a Graph,
    size_names: &mut BTreeMap<u32, String>,
) -> Result<Vec<(&'a str, Item<'a>)>> {
    let cx = reader.cx;
    let stored: HashSet<&str> = graph.initializer.iter().map(|weight| weight.name.as_str()).collect();
    let mut size = |dimension: &'a Dimension, named: &mut HashMap<&'a str, Dim>| {
        let name = dimension.dim_param.as_str();
        let known = dimension.dim_value.filter(|&size| size >= 0).map(Dim::new);
        known.or_else(|| named.get(name).cloned()).unwrap_or_else(|| {
            let (id, symbol) = cx.symbol(0, i32::MAX.into());
            if !NAMELESS.contains(&name) {
                size_names.insert(id, name.into());
                named.insert(name, symbol.clone());
            }
            symbol
        })
    };
    let mut declare = |input: &'a ValueInfo| {
        let Some(ty) = input.tensor_type() else { bail!(Unsupported, "it is not a tensor") };
        let Some(shape) = &ty.shape else { bail!(Unsupported, "the file does not give its rank; add its shape") };
        let shape = shape.dim.iter().map(|dimension| size(dimension, &mut reader.named_sizes)).collect();
        let value = cx.build(|b| b.input(input.name.as_str(), Type::new(dtype(ty.elem_type.into())?, shape)))?;
        Ok((input.name.as_str(), Item::Tensor(cx.tensor(value))))
    };
    if let Some(twice) = graph.input.iter().map(|input| &input.name).duplicates().next() {
        bail!(Invalid, "two inputs are named `{twice}`");
    }
    let inputs = graph.input.iter().filter(|input| !stored.contains(input.name.as_str()));
    let declared = inputs.map(|input| declare(input).map_err(|error| error.at(format_args!("input `{}`", input.name))));
    let declared = declared.collect();
    reader.input_symbols = cx.build(|b| b.graph().symbols.len());
    declared
}

fn declare_outputs(reader: &Reader<'_>, graph: &Graph, results: Vec<Item<'_>>) -> Result<()> {
    for (output, result) in graph.output.iter().zip(results).unique_by(|(output, _)| &output.name) {
        let name = output.name.as_str();
        let tensor = result.tensor().map_err(|_| error!(Unsupported, "the output `{name}` is not a tensor"))?;
        ensure!(!reader.is_unsigned_nibbles(tensor), Unsupported, "the output `{name}` has elements of type uint4");
        if let Some(code) = output.tensor_type().map(|ty| ty.elem_type).filter(|&code| code != 0) {
            let (declared, computed) = (dtype(code.into())?, tensor.dtype());
            ensure!(declared == computed, Invalid, "the output `{name}` is declared as {declared}, but is {computed}");
        }
        reader.cx.build(|b| b.output(name, tensor.value));
    }
    Ok(())
}
