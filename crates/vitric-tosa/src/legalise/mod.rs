//! Turns any graph into a module of strict TOSA 1.0.
//!
//! Sizes are fixed first. Whatever depends on constants alone is computed exactly, in the graph's own dtypes. The rest
//! is narrowed to TOSA's dtypes and composed of its operators.

mod arithmetic;
mod control;
mod dynamic;
mod emit;
mod functions;
mod index;
mod moves;
mod node;
mod patterns;
mod products;
mod range;
mod reduce;
mod requantise;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{DType, Graph, Node, Numeric, Op, Origin, Region, Result, Tensor, Value, byte_size, ensure};

pub use self::dynamic::legalise_dynamic;
use self::emit::{Emitter, Remarks, Val};
use self::range::Range;
use crate::module::{Id, Module, Variable, Version};
use crate::table::Operator;

/// A result of up to this many bytes is folded even if it is larger than its operands.
const SMALL: usize = 1 << 20;

struct Legaliser<'e> {
    e: &'e Emitter,
    graph: &'e Graph,
    sizes: Vec<i64>,
    /// The values that depend on constants alone, and the empty ones, in the graph's dtypes.
    exact: HashMap<Value, Tensor>,
    values: HashMap<Value, Val<'e>>,
    ranges: HashMap<Value, Range>,
    uses: Vec<usize>,
    /// The node that uses a value, if that is its only use. It is known once the node's region has been entered.
    only_users: HashMap<Value, &'e Node>,
    /// The current value of each variable, if they are inputs and outputs.
    state: Option<Vec<Val<'e>>>,
}

/// The dtype that holds a value of the graph. Unsigned bytes need `i16` to keep their values.
fn held_as(dtype: DType) -> DType {
    match dtype {
        DType::I4 => DType::I8,
        DType::U8 => DType::I16,
        DType::I48 | DType::I64 => DType::I32,
        DType::F64 => DType::F32,
        other => other,
    }
}

/// The result of an operator, which may have been computed in a wider dtype, as a value of the graph's `dtype`.
fn settled<'e>(x: &Val<'e>, dtype: DType) -> Val<'e> {
    match dtype {
        DType::U8 => x.cast(DType::I16).mask(255.0),
        _ => x.cast(held_as(dtype)),
    }
}

fn lines(remarks: Remarks) -> Vec<String> {
    remarks.into_iter().map(|(what, places)| format!("{what} ({})", places.iter().format(", "))).collect()
}

/// Gives the module, and what could not be proved to keep the results. `sizes` has the value of each symbol that the
/// inputs determine. With `state_as_io`, variables and inputs that the graph changes become further outputs.
pub fn legalise(graph: &Graph, sizes: &[i64], state_as_io: bool) -> Result<(Module, Vec<String>)> {
    let (graph, e) = (&graph.expand_composites(&|_, _| false)?, Emitter::default());
    let ((exact, values, ranges, only_users), uses, sizes) = (Default::default(), graph.use_counts(), sizes.to_vec());
    let mut legaliser = Legaliser { e: &e, graph, sizes, exact, values, ranges, uses, only_users, state: None };
    e.open();
    let outputs = legaliser.main(state_as_io)?;
    let (main, lacks) = (e.close(outputs), lines(e.lacks.take()));
    ensure!(lacks.is_empty(), Unsupported, "TOSA 1.0 cannot express:\n  {}", lacks.join("\n  "));
    Ok((Module { main, version: Some(Version::RELEASE), ..e.module.take() }, lines(e.warnings.take())))
}

impl<'e> Legaliser<'e> {
    fn dtype(&self, value: Value) -> DType {
        self.graph.ty(value).dtype
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.ty(value).shape.iter().map(|size| size.evaluate(&self.sizes).max(0) as usize).collect()
    }

    /// Remarks are about this input, output or variable from now on.
    fn turn_to(&self, what: &str, name: &str) {
        self.e.origin.replace(Arc::new(Origin {
            operator: format!("{what} `{name}`"),
            name: name.into(),
            ..Origin::default()
        }));
    }

    /// The dtype that the caller sees in place of the graph's.
    fn outer(&self, dtype: DType) -> DType {
        let outer = if dtype == DType::U8 { DType::I8 } else { held_as(dtype) };
        if outer != dtype {
            self.e
                .warn(&format!("{dtype} is passed as {}{outer}", if dtype == DType::U8 { "the bits of " } else { "" }));
        }
        outer
    }

    fn input(&self, what: &str, name: &str, dtype: DType, shape: &[usize]) -> Val<'e> {
        self.turn_to(what, name);
        if shape.contains(&0) {
            self.e.refuse("an empty tensor");
        }
        let input = self.e.input(self.outer(dtype), shape);
        self.turn_to(what, &format!("{name}.bits"));
        settled(&input, dtype)
    }

    /// A value has one name, so one that has its name already is copied.
    fn output(&self, name: &str, x: &Val<'e>, dtype: DType, named: &[Id]) -> Id {
        self.turn_to("output", name);
        let x = x.cast(self.outer(dtype));
        let id = if named.contains(&x.id()) { x.map(Operator::Identity, &[], &[]).id() } else { x.id() };
        self.e.module.borrow_mut().values[id].name = name.into();
        id
    }

    fn main(&mut self, state_as_io: bool) -> Result<Vec<Id>> {
        let graph = self.graph;
        for (input, &parameter) in graph.inputs.iter().zip(&graph.main.parameters) {
            self.values
                .insert(parameter, self.input("input", &input.name, self.dtype(parameter), &self.shape(parameter)));
        }
        let variables = || graph.variables.iter().map(|variable| (&*variable.name, &variable.initial));
        if state_as_io {
            self.state = Some(variables().map(|(name, x)| self.input("state", name, x.dtype(), x.shape())).collect());
        } else {
            variables().for_each(|(name, initial)| self.variable(name, initial));
        }
        // So far only the inputs have been declared.
        let mut named = (0..self.e.module.borrow().values.len()).collect_vec();
        let (first, results) = (named.len(), self.region(&graph.main)?);
        for ((output, &result), x) in graph.outputs.iter().zip(&graph.main.results).zip(results) {
            match output.updates {
                None => named.push(self.output(&output.name, &x, self.dtype(result), &named)),
                Some(_) if state_as_io => {
                    named.push(self.output(&format!("{}.next", output.name), &x, self.dtype(result), &named))
                }
                Some(_) => {
                    self.turn_to("input", &output.name);
                    self.e.warn("a change in place is left out, unless state is passed as inputs and outputs");
                }
            }
        }
        for ((name, initial), x) in variables().zip(self.state.iter().flatten()) {
            named.push(self.output(&format!("{name}.next"), x, initial.dtype(), &named));
        }
        Ok(named.split_off(first))
    }

    fn variable(&self, name: &str, initial: &Tensor) {
        self.turn_to("state", name);
        let dtype = initial.dtype();
        if !Operator::Variable.signature().rows().any(|row| row.types == [dtype]) {
            self.e.refuse(&format!("a variable of {dtype}; pass the state as inputs and outputs"));
        }
        let ty = emit::declared(dtype, initial.shape());
        self.e.module.borrow_mut().variables.push(Variable { name: name.into(), ty, initial: Some(initial.clone()) });
    }

    /// A value as it is held in the module.
    fn value(&self, value: Value) -> Val<'e> {
        let Some(exact) = self.exact.get(&value) else { return self.values[&value].clone() };
        let (dtype, held) = (exact.dtype(), held_as(exact.dtype()));
        if held.bits() < dtype.bits() && dtype.is_integer() && !Range::of_constant(exact).fits(held) {
            self.e.warn("a constant is beyond i32, and saturates");
            let (least, greatest) = held.limits();
            let saturated = |at| exact.get(at).int().clamp(least.int(), greatest.int()).into();
            return self.e.constant(Tensor::from_fn(held, exact.shape().to_vec(), saturated));
        }
        self.e.constant(exact.clone()).cast(held)
    }

    fn range(&self, value: Value) -> Range {
        let (dtype, derived) = (self.dtype(value), || self.ranges.get(&value).copied());
        let unknown = || Range::of(if dtype == DType::U8 { dtype } else { held_as(dtype) });
        self.exact.get(&value).map(Range::of_constant).or_else(derived).unwrap_or_else(unknown)
    }

    /// Constants are all folded first, so that a node can look ahead at the constants of those that use it.
    fn region(&mut self, region: &'e Region) -> Result<Vec<Val<'e>>> {
        for node in &region.nodes {
            self.e.origin.replace(node.origin.clone());
            self.fold(node)?;
            self.only_users.extend(node.operands.iter().filter(|x| self.uses[x.index()] == 1).map(|&x| (x, node)));
        }
        for node in &region.nodes {
            let done = |result: &Value| self.exact.contains_key(result) || self.values.contains_key(result);
            if node.results.is_empty() || !node.results.iter().all(done) {
                self.e.origin.replace(node.origin.clone());
                self.node(node)?;
            }
        }
        Ok(region.results.iter().map(|&result| self.value(result)).collect())
    }

    fn fold(&mut self, node: &Node) -> Result<()> {
        let operands: Option<Vec<Tensor>> =
            node.operands.iter().map(|operand| self.exact.get(operand).cloned()).collect();
        match (&node.op, operands, &node.results[..]) {
            (Op::ReadSize(id), Some(operands), _) => self.sizes[*id as usize] = operands[0].get(0).int(),
            (Op::ReadSize(_), None, _) => {
                let origin = &node.origin;
                vitric_ir::bail!(Unsupported, "TOSA 1.0 cannot express a size that depends on data ({origin})");
            }
            (Op::Guard { holds, message }, ..) if holds.evaluate(&self.sizes) < 0 => {
                return Err(node.origin.failure(message, &self.sizes));
            }
            (Op::If | Op::While | Op::VariableRead(_), ..) => {}
            (_, _, &[result]) if self.shape(result).contains(&0) => {
                self.exact.insert(result, Tensor::filled(self.dtype(result), self.shape(result), |_| ()));
            }
            (op, Some(operands), &[result]) => {
                let most = operands.iter().map(|operand| operand.bytes().len() * 8).fold(SMALL, usize::max);
                let grows = byte_size(self.dtype(result), &self.shape(result)).is_none_or(|bytes| bytes > most);
                if !grows
                    || operands.is_empty()
                    || operands.iter().any(Tensor::is_empty)
                    || matches!(op, Op::Bitcast(_))
                {
                    self.exact.insert(result, vitric_reference::evaluate(self.graph, node, &operands, &self.sizes)?);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
