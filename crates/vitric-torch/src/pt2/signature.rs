//! A program's inputs, weights, state and outputs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::{DType, Dim, ErrorKind, Input, Op, Origin, Output, Result, Type, Value, bail, ensure, error};

use super::nodes::Scope;
use super::schema::{self, InputSpec, OutputSpec};
use super::weights::Weight;
use super::{Reader, structure};
use crate::argument::{Argument, Parameter};
use crate::rules::complex::as_complex;
use crate::storage::{Handle, Placement, Sources};

/// What a write to a tensor from outside the program changes.
#[derive(Clone, Copy)]
enum Owner {
    Input(usize),
    Variable(usize),
    Constant,
}

/// A tensor that exists before the call.
struct Outside<'a> {
    name: &'a str,
    owner: Owner,
    handle: Handle,
    initial: Value,
}

impl<'a> Reader<'a> {
    /// Lowers the whole program, with the named weights as variables. Gives the names of those that it writes to.
    pub(super) fn program(&mut self, variables: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let module = &self.archive.program.graph_module;
        let (graph, signature) = (&module.graph, &module.signature);
        let matches =
            signature.input_specs.len() == graph.inputs.len() && signature.output_specs.len() == graph.outputs.len();
        ensure!(matches, File, "the program's signature does not match its graph");

        let mut scope = Scope::new(graph);
        let mut outside = Vec::new();
        let mut tied = HashMap::new();
        for (spec, input) in signature.input_specs.iter().zip(&graph.inputs) {
            let [Some(name)] = input.names()[..] else {
                if let InputSpec::CustomObj { custom_obj_name } = spec {
                    self.lacks("a custom object, which is a pickle".into(), custom_obj_name);
                }
                if let InputSpec::UserInput {} | InputSpec::ConstantInput {} = spec {
                    self.inputs.constant(input);
                }
                continue;
            };
            let argument = match spec {
                InputSpec::Parameter { parameter_name: stored }
                | InputSpec::Buffer { buffer_name: stored }
                | InputSpec::TensorConstant { tensor_constant_name: stored } => {
                    self.weight(&scope, name, stored, variables, &mut tied, &mut outside)
                }
                InputSpec::UserInput {} => self
                    .input(&scope, name, &mut outside)
                    .inspect(|argument| self.inputs.value(!matches!(argument, Argument::Tensor(_)))),
                _ => Ok(Argument::None),
            };
            let complex = graph.tensor_values.get(name).is_some_and(|meta| schema::is_complex(meta.dtype));
            if complex && argument.is_ok() && matches!(spec, InputSpec::UserInput {}) {
                self.inputs.mark_complex();
            }
            let argument = match argument {
                Ok(Argument::Tensor(pairs)) if complex => as_complex(self.cx, pairs, &Placement::default()),
                Ok(argument) => argument,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    if matches!(spec, InputSpec::UserInput {}) || scope.needed.names.contains(name) {
                        self.lacks(error.to_string(), name);
                    }
                    self.placeholder(&scope, Some(name))
                }
                Err(error) => bail!(File, "{name}: {error}"),
            };
            scope.values.insert(name, argument);
        }
        self.nodes(&mut scope)?;
        // Where an operator checks the same thing, its message is the clearer one, so these come last.
        self.locate("input", "");
        self.guards(&scope)?;
        self.locate("output", "");
        let named = self.outputs(&scope, &outside).map_err(|cause| error!(File, "the outputs: {cause}"))?;
        let written = self.write_back(&outside, named).map_err(|cause| error!(File, "the state: {cause}"))?;
        self.require_strides(&outside);
        Ok(written)
    }

    /// Notes a failure to read a tensor after the last node.
    fn check_reads(&mut self, place: &str) -> Result<()> {
        match self.cx.status() {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.lacks(error.to_string(), place),
            other => other?,
        }
        Ok(())
    }

    /// Makes each call check the strides of the inputs on which the model's results depend.
    fn require_strides(&mut self, outside: &[Outside]) {
        for own in outside {
            let Owner::Input(position) = own.owner else { continue };
            match (self.cx.strided_inputs.borrow().contains(&position), self.cx.placement(own.handle).strides) {
                (false, _) => {}
                (true, Some(strides)) => self.cx.build(|b| b.require_strides(position, strides)),
                (true, None) => self.lacks(
                    "an input with gaps in memory whose strides matter; export with `example.contiguous()`".into(),
                    own.name,
                ),
            }
        }
    }

    /// Sets the origin of the next nodes, which belong to no operator.
    fn locate(&self, role: &str, name: &str) {
        let origin = Origin { operator: role.into(), name: name.into(), ..Origin::default() };
        self.cx.build(|b| b.origin = Arc::new(origin));
    }

    fn input(&mut self, scope: &Scope<'a>, name: &'a str, outside: &mut Vec<Outside<'a>>) -> Result<Argument> {
        let cx = self.cx;
        if let Some(size) = scope.graph.sym_int_values.get(name) {
            let size = self.symbols.input(cx, size)?;
            cx.build(|b| {
                b.input(Input { size: Some(size.clone()), ..name.into() }, Type::new(DType::I64, Vec::new()))
            })?;
            return Ok(Argument::Int(size));
        }
        let Some(meta) = scope.graph.tensor_values.get(name) else {
            let dtype = if scope.graph.sym_bool_values.contains_key(name) { DType::Bool } else { DType::F64 };
            return cx.build(|b| b.input(name, Type::new(dtype, Vec::new()))).map(Argument::Computed);
        };
        let mut shape: Vec<Dim> = meta.sizes.iter().map(|size| self.symbols.input(cx, size)).try_collect()?;
        let mut declared = self.symbols.declared(meta)?;
        if declared.complex {
            shape.push(2.into());
            declared.placement = Placement::default();
        }
        let position = cx.build(|b| b.graph().inputs.len());
        let initial = cx.build(|b| b.input(name, Type::new(declared.dtype, shape)))?;
        let handle =
            cx.allocate(cx.tensor(initial), Placement { sources: Sources::input(position), ..declared.placement });
        outside.push(Outside { name, owner: Owner::Input(position), handle, initial });
        Ok(Argument::Tensor(handle))
    }

    /// `tied` has the tensors so far by the entry that stores them.
    fn weight(
        &mut self,
        scope: &Scope<'a>,
        name: &str,
        stored: &'a str,
        variables: &BTreeSet<String>,
        tied: &mut HashMap<&'a str, (&'a schema::Payload, usize)>,
        outside: &mut Vec<Outside<'a>>,
    ) -> Result<Argument> {
        let cx = self.cx;
        let Some((payload, storage)) = self.archive.payloads.get(stored) else {
            bail!(File, "the archive lacks {stored}")
        };
        let weight = Weight::new(payload, storage)?;
        let mutable = variables.contains(stored);
        let &mut (first, position) = tied.entry(&payload.path_name).or_insert((payload, outside.len()));
        if let Some(&Outside { owner, handle, initial, .. }) = outside.get(position).filter(|_| !storage.is_empty()) {
            if first == payload {
                outside.push(Outside { name: stored, owner, handle, initial });
                return Ok(Argument::Tensor(handle));
            }
            let fixed = !mutable && matches!(owner, Owner::Constant);
            ensure!(fixed, Unsupported, "a mutated buffer that shares its memory with a different view");
        }
        self.locate("weight", stored);
        let (owner, contents) = if mutable {
            let id = weight.dense().map(|initial| cx.build(|b| b.variable(stored, initial)))?;
            (Owner::Variable(id), cx.tensor(cx.build(|b| b.op(Op::VariableRead(id), &[]))?))
        } else {
            (Owner::Constant, weight.constant(cx)?)
        };
        let Some(meta) = scope.graph.tensor_values.get(name) else { bail!(File, "its type is not recorded") };
        let mut declared = self.symbols.declared(meta)?;
        if declared.complex {
            declared.shape.push(Some(2.into()));
            declared.placement = Placement::default();
        }
        ensure!(
            declared.dtype == contents.dtype(),
            File,
            "it is stored as {}, but used as {}",
            contents.dtype(),
            declared.dtype
        );
        let contents = declared.conform(contents)?;
        let handle = cx.allocate(contents, declared.placement);
        outside.push(Outside { name: stored, owner, handle, initial: contents.value });
        cx.status().map(|()| Argument::Tensor(handle))
    }

    /// Declares the model's own outputs, gives their names, and applies the mutations that are written as outputs.
    fn outputs(&mut self, scope: &Scope<'a>, outside: &[Outside]) -> Result<HashSet<String>> {
        let cx = self.cx;
        let module = &self.archive.program.graph_module;
        let mut keys = structure::output_names(module).into_iter();
        let mut named = HashSet::new();
        let results: Vec<Option<Tensor>> = module
            .graph
            .outputs
            .iter()
            .map(|output| match scope.resolve(output)? {
                Argument::Text(_) => Ok(None),
                Argument::Complex(parts) => {
                    let parts: Vec<Tensor> = parts.iter().map(|part| Parameter::bind(cx, part)).try_collect()?;
                    vitric_build::stack(&parts, parts[0].rank()).map(Some)
                }
                other => Parameter::bind(cx, &other),
            })
            .try_collect()?;
        for ((spec, result), output) in module.signature.output_specs.iter().zip(results).zip(&module.graph.outputs) {
            match (spec, result) {
                (OutputSpec::UserOutput {}, result) => {
                    let key = keys.next().flatten().filter(|key| !named.contains(key));
                    let Some(result) = result else {
                        self.outputs.constant(output);
                        continue;
                    };
                    self.outputs.value(!matches!(output, schema::Arg::AsTensor(_)));
                    if scope.resolve(output)?.is_complex() {
                        self.outputs.mark_complex();
                    }
                    let name = key.unwrap_or_else(|| unique(format!("output{}", named.len()), &named));
                    let result = if result.is_number && result.is_float() { result.cast(DType::F64) } else { result };
                    cx.build(|b| b.output(name.as_str(), result.value));
                    named.insert(name);
                }
                (
                    OutputSpec::BufferMutation { buffer_name: name }
                    | OutputSpec::ParameterMutation { parameter_name: name }
                    | OutputSpec::UserInputMutation { user_input_name: name },
                    Some(result),
                ) => {
                    let is_input = matches!(spec, OutputSpec::UserInputMutation { .. });
                    let wanted = |own: &&Outside| own.name == name && matches!(own.owner, Owner::Input(_)) == is_input;
                    match outside.iter().find(wanted).map(|own| (own.handle, cx.tensor(own.initial))) {
                        Some((handle, old)) => {
                            _ = cx.note(cx.write(handle, result.cast(old.dtype()).expand(old.shape())))
                        }
                        None => ensure!(!self.unsupported.is_empty(), File, "{name} is mutated, but is not an input"),
                    }
                }
                (OutputSpec::Token {}, _) => {}
                _ => self.lacks("losses and gradients; export the forward pass alone".into(), "the outputs"),
            }
        }
        self.check_reads("the outputs").map(|()| named)
    }

    /// Hands on what the program wrote to its inputs and weights, and gives the names of those weights.
    fn write_back(&mut self, outside: &[Outside], mut named: HashSet<String>) -> Result<BTreeSet<String>> {
        let cx = self.cx;
        let mut written = BTreeSet::new();
        for own in outside.iter().unique_by(|own| own.initial) {
            let value = cx.read(own.handle).value;
            self.check_reads(own.name)?;
            match own.owner {
                _ if value == own.initial => {}
                Owner::Input(position) => {
                    // A `contiguous()` that had nothing to do at export is not in the graph.
                    if cx.placement(own.handle).strides.is_some() {
                        cx.require_strides(&Sources::input(position));
                    }
                    let name = unique(own.name.into(), &named);
                    named.insert(name.clone());
                    cx.build(|b| b.output(Output { name, updates: Some(position) }, value));
                }
                Owner::Variable(_) if cx.overlaps_itself(own.handle) => {
                    self.lacks("a write to a buffer whose elements overlap; call clone() on it".into(), own.name);
                }
                Owner::Variable(id) => cx.build(|b| b.effect(Op::VariableWrite(id), &[value]))?,
                Owner::Constant => drop(written.insert(own.name.into())),
            }
        }
        Ok(written)
    }
}

fn unique(mut name: String, taken: &HashSet<String>) -> String {
    while taken.contains(&name) {
        name.push('_');
    }
    name
}
