//! Turns the nodes of a graph into calls.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{DType, Dim, ErrorKind, Result, bail, ensure, error};

use super::liveness::{self, Liveness};
use super::schema::{self, Arg, BY_POSITION, Float, Graph, Name, Node, Size};
use super::{Reader, names};
use crate::argument::Argument;
use crate::lower::Declared;
use crate::storage::Placement;

/// A graph, and the values that its names have so far.
pub struct Scope<'a> {
    pub graph: &'a Graph,
    pub values: HashMap<&'a str, Argument>,
    pub needed: Liveness<'a>,
    /// The results of the nodes that were left out, since they are not needed and cannot be lowered.
    left_out: HashSet<&'a str>,
}

/// Makes an integer or a bool of a value.
type Wrap = fn(Dim) -> Argument;

fn float(value: &Float) -> Result<Argument> {
    match value {
        Float::Number(number) => Ok(Argument::Float(*number)),
        Float::Text(text) => text.parse().map(Argument::Float).map_err(|_| error!(File, "{text} is not a number")),
    }
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, values: HashMap::new(), needed: liveness::needed(graph), left_out: HashSet::new() }
    }

    fn get(&self, name: &str) -> Result<Argument> {
        self.values.get(name).cloned().ok_or_else(|| error!(File, "{name} is used, but never defined"))
    }

    pub fn resolve(&self, arg: &Arg) -> Result<Argument> {
        Ok(match arg {
            Arg::AsNone(_) | Arg::AsLayout(schema::STRIDED) => Argument::None,
            Arg::AsTensor(Name { name }) | Arg::AsName(name) => self.get(name)?,
            Arg::AsTensors(tensors) => {
                Argument::List(tensors.iter().map(|tensor| self.get(&tensor.name)).try_collect()?)
            }
            Arg::AsInt(value) => (*value).into(),
            Arg::AsInts(values) => Argument::List(values.iter().map(|&value| value.into()).collect()),
            Arg::AsFloat(value) => float(value)?,
            Arg::AsFloats(values) => Argument::List(values.iter().map(float).try_collect()?),
            Arg::AsComplex { real, imag } => Argument::Complex(Box::new([float(real)?, float(imag)?])),
            Arg::AsBool(value) => (*value).into(),
            Arg::AsBools(values) => Argument::List(values.iter().map(|&value| value.into()).collect()),
            Arg::AsString(text) => text.as_str().into(),
            Arg::AsScalarType(code) => Argument::DType(schema::dtype(*code)?),
            Arg::AsMemoryFormat(code) => schema::memory_format(*code)?.into(),
            Arg::One(inner) => self.resolve(inner)?,
            Arg::Several(items) => Argument::List(items.iter().map(|item| self.resolve(item)).try_collect()?),
            Arg::AsLayout(_) => bail!(Unsupported, "sparse tensors"),
            Arg::AsGraph(_) | Arg::Foreign(_) => {
                bail!(Unsupported, "an argument that is an object")
            }
        })
    }

    /// Whether a node converts a tensor to another device, which makes a copy of it.
    fn changes_device(&self, node: &Node) -> bool {
        let device = |arg: Option<&Arg>| self.graph.tensor_values.get(arg?.names().pop()??)?.device.as_ref();
        let converts = names::operator(node).starts_with("aten.to.") || names::operator(node) == "aten.type_as.default";
        converts && device(node.inputs.first().map(|input| &input.arg)) != device(node.outputs.first())
    }

    /// The expression of an integer or a bool.
    fn expression(&self, name: Option<&str>) -> Option<(&'a Size, Wrap)> {
        let integer = self.graph.sym_int_values.get(name?).map(|size| (size, Argument::Int as _));
        integer.or(self.graph.sym_bool_values.get(name?).map(|truth| (truth, Argument::Bool as _)))
    }
}

impl<'a> Reader<'a> {
    /// Notes something that vitric lacks, and a place where the model needs it.
    pub(super) fn lacks(&mut self, what: String, place: &str) {
        self.unsupported.entry(what).or_default().push(place.into());
    }

    /// Lowers all nodes of a graph. One that cannot be lowered is noted, and gives placeholders.
    pub(super) fn nodes(&mut self, scope: &mut Scope<'a>) -> Result<()> {
        for (position, node) in scope.graph.nodes.iter().enumerate() {
            let outputs = node.outputs.iter().flat_map(Arg::names).collect_vec();
            let mut operands = node.inputs.iter().flat_map(|input| input.arg.names()).flatten();
            if operands.any(|name| scope.left_out.contains(name)) {
                scope.left_out.extend(outputs.into_iter().flatten());
                continue;
            }
            let origin = Arc::new(names::origin(node));
            self.cx.build(|b| b.origin = origin.clone());
            let in_dead_graph = self.is_dead;
            let is_dead = !scope.needed.nodes[position];
            self.is_dead |= is_dead;
            let results = self.node(scope, node, &outputs);
            self.is_dead = in_dead_graph;
            let results = match self.cx.status().and(results) {
                Ok(results) => results,
                // Once there is a placeholder, a size that does not fit may be its doing.
                Err(error) if error.kind() == ErrorKind::Argument && self.unsupported.is_empty() => {
                    bail!(File, "{origin}: {error}")
                }
                Err(error) if error.kind() == ErrorKind::File => return Err(error.at(origin)),
                Err(_) if is_dead => {
                    scope.left_out.extend(outputs.into_iter().flatten());
                    continue;
                }
                Err(error) if in_dead_graph => return Err(error),
                Err(error) => {
                    let what =
                        [origin.operator.clone(), error.to_string()].iter().filter(|text| !text.is_empty()).join(": ");
                    let place =
                        [&origin.module, &origin.source, &origin.name].into_iter().find(|text| !text.is_empty());
                    let place = place.map_or("the model", |place| place);
                    self.lacks(what, place);
                    outputs.iter().map(|&name| self.placeholder(scope, name)).collect_vec()
                }
            };
            for (name, result) in outputs.into_iter().zip(results) {
                if let Some(name) = name {
                    let result = self.bind_symbols(scope, name, result);
                    scope.values.insert(name, result);
                }
            }
        }
        Ok(())
    }

    fn node(&mut self, scope: &Scope<'a>, node: &'a Node, outputs: &[Option<&str>]) -> Result<Vec<Argument>> {
        let operator = names::operator(node);
        if super::HIGHER_ORDER.contains(&operator) {
            return self.higher_order(scope, node, outputs);
        }

        let given = node.inputs.iter().map(|input| {
            let name = (input.kind != Some(BY_POSITION) && !input.name.is_empty()).then_some(input.name.as_str());
            scope.resolve(&input.arg).map(|argument| (name, argument))
        });
        let (mut operator, mut given): (_, Vec<_>) = (operator, given.try_collect()?);
        if scope.changes_device(node) {
            operator = "aten._to_copy.default";
            given.truncate(1);
        }
        let mut declared = self.declarations(scope, outputs)?;
        // PyTorch 2.11 can record one more axis for an LSTM's last states than the operator gives.
        for state in
            declared.iter_mut().flatten().filter(|state| operator == "aten.lstm.input" && state.shape.len() == 4)
        {
            state.shape.remove(1);
            state.placement = Placement::default();
        }
        let results = self.cx.call(operator, given, &declared)?;
        ensure!(results.len() == outputs.len() || outputs.iter().all(Option::is_none), Invalid, "it lacks a result");
        Ok(results)
    }

    /// What the file says of those results that are tensors.
    pub(super) fn declarations(
        &mut self,
        scope: &Scope<'a>,
        outputs: &[Option<&str>],
    ) -> Result<Vec<Option<Declared>>> {
        let metas = outputs.iter().map(|&name| scope.graph.tensor_values.get(name?));
        metas.map(|meta| meta.map(|meta| self.symbols.declared(meta)).transpose()).collect()
    }

    /// Gives the file's symbols that depend on data the values that a result shows them to have.
    pub(super) fn bind_symbols(&mut self, scope: &Scope<'a>, name: &str, result: Argument) -> Argument {
        match (&result, scope.graph.sym_int_values.get(name), scope.graph.tensor_values.get(name)) {
            (Argument::Tensor(handle), _, Some(meta)) => {
                meta.sizes.iter().zip(self.cx.shape(*handle)).for_each(|(size, value)| self.symbols.bind(size, &value));
            }
            (Argument::Int(value), Some(size), _) => self.symbols.bind(size, value),
            (Argument::Computed(value), Some(size), _) => {
                let (min, max) = self.symbols.range(size);
                let value = self.cx.tensor(*value).read_size(min.min(max), max);
                self.symbols.bind(size, &value);
                return Argument::Int(value);
            }
            _ => {}
        }
        result
    }

    /// A value of the declared type, so that the rest of the model can still be checked.
    pub(super) fn placeholder(&mut self, scope: &Scope<'a>, name: Option<&str>) -> Argument {
        let cx = self.cx;
        let mut size = |size| self.symbols.value(size).unwrap_or_else(|| cx.symbol(0, i64::MAX).1);
        let result = match (name.and_then(|name| scope.graph.tensor_values.get(name)), scope.expression(name)) {
            (Some(meta), _) => {
                let dtype = schema::dtype(meta.dtype).unwrap_or(DType::F32);
                // No rule may take it for a constant.
                let zeros =
                    cx.iota(&Dim::ONE).cast(dtype).reshape(Vec::new()).expand(meta.sizes.iter().map(size).collect());
                let part = Argument::Tensor(cx.allocate(zeros, Placement::default()));
                if schema::is_complex(meta.dtype) { Argument::Complex(Box::new([part.clone(), part])) } else { part }
            }
            (_, Some((expression, argument))) => argument(size(expression)),
            _ => Argument::Float(1.0),
        };
        cx.status().map_or(Argument::None, |()| result)
    }
}
