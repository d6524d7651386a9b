//! Turns a valid module into a graph.
//!
//! What TOSA has and the graph lacks is composed of the graph's primitives, which the planner fuses again. Integer
//! overflow, shift counts and indices are REQUIREs by [`vitric_ir::Rules::Tosa`]. Any other is an [`Op::Check`].

pub mod elementwise;
mod fft;
mod layout;
mod quantised;
mod resize;
mod tensor;

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::limits::MAX_IMPLIED_STATE;
use vitric_ir::{
    Binary, Builder, Compare, DType, Dim, Import, Message, Nan, Numeric, Op, Region, Result, Tensor, Type, Value,
    byte_size, ensure,
};
use vitric_mlir::packed;

use crate::check::Checked;
use crate::module::{Block, Id, Module, Operation};
use crate::table::{Need, Operator};

struct Lowering<'a> {
    module: &'a Module,
    checked: &'a Checked,
    b: Builder,
    values: Vec<Option<Value>>,
    /// For each variable that has no first value, another that says whether it has been written.
    written: Vec<Option<usize>>,
    import: Import,
}

/// One operation, as the functions that lower it see it.
struct Site<'a> {
    operation: &'a Operation,
    checked: &'a Checked,
    inputs: &'a [Value],
    /// The type of the first output.
    result: &'a Type,
}

impl Site<'_> {
    /// The entries of an input that is a shape.
    fn entries(&self, input: usize) -> Vec<Dim> {
        self.checked.entries(self.operation.inputs[input]).to_vec()
    }

    fn axis(&self) -> usize {
        self.operation.axis() as usize
    }

    fn nan(&self) -> Nan {
        let ignored = self.operation.chose("nan_mode", "IGNORE");
        if ignored { Nan::Ignore } else { Nan::Propagate }
    }
}

/// A REQUIRE that every element of `x` lies in `least..=greatest`. A constant that does needs no node.
fn require_within(b: &mut Builder, x: Value, least: i64, greatest: i64, what: &str) -> Result<()> {
    let inside = |constant: &Tensor| constant.iter().all(|x| (least as f64..=greatest as f64).contains(&x.float()));
    if b.as_constant(x).is_some_and(inside) {
        return Ok(());
    }
    let x = b.cast(x, b.dtype(x).register())?;
    let (low, high) = (b.scalar_like(x, least), b.scalar_like(x, greatest));
    let sides = [b.map(Compare::GreaterEqual, &[x, low])?, b.map(Compare::GreaterEqual, &[high, x])?];
    let text = if least == greatest { format!("{least}") } else { format!("from {least} to {greatest}") };
    require_all(b, &sides, &format!("{what} must be {text}"))
}

fn require_all(b: &mut Builder, conditions: &[Value], text: &str) -> Result<()> {
    let all = conditions[1..].iter().try_fold(conditions[0], |all, &next| b.map(Binary::And, &[all, next]))?;
    b.effect(Op::Check(Message::new(text, &[])), &[all])
}

/// A constant with the dtype of the operand, if the operand is one, so that later steps can look at its value.
fn widen(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    match b.as_constant(x).filter(|constant| constant.len() == 1).cloned() {
        Some(constant) => Ok(b.scalar(dtype, constant.get(0))),
        None => b.cast(x, dtype),
    }
}

/// A tensor of one element as one of rank 0, which broadcasts to any rank.
fn number(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    widen(b, x, dtype).and_then(|x| b.reshape(x, Vec::new()))
}

fn is_zero(b: &Builder, x: Value) -> bool {
    b.as_constant(x).is_some_and(|constant| constant.iter().all(|element| element.float() == 0.0))
}

fn needs(checked: &Checked) -> Vec<(String, String)> {
    let profiles = checked.needs.iter().filter_map(|need| need.profile()).sorted().dedup().join(", ");
    let extensions = checked.needs.iter().filter(|need| !need.is_profile()).join(", ");
    let or = |text: String, otherwise: String| if text.is_empty() { otherwise } else { text };
    vec![
        ("profiles".into(), or(profiles, format!("{} or {}", Need::Int, Need::Fp))),
        ("extensions".into(), or(extensions, "none".into())),
        ("level".into(), checked.level.to_string()),
    ]
}

pub fn lower(module: &Module, checked: Checked) -> Result<Import> {
    let import = Import { operators: checked.operators.clone(), needs: needs(&checked), ..Import::default() };
    let values = vec![None; module.values.len()];
    let mut lowering = Lowering { module, checked: &checked, b: Builder::new(), values, written: Vec::new(), import };
    lowering.prologue()?;
    let outputs = lowering.block(&module.main)?;
    for (&id, value) in module.main.outputs.iter().zip(outputs) {
        lowering.b.output(&*module.values[id].name, value);
    }
    let mut graph = lowering.b.finish();
    if lowering.import.unsupported.is_empty() {
        graph.remove_unused();
    }
    Ok(Import { graph, ..lowering.import })
}

impl Lowering<'_> {
    /// Declares the symbols, variables and inputs, and guards the sizes before anything uses them.
    fn prologue(&mut self) -> Result<()> {
        (0..self.checked.symbols).for_each(|_| _ = self.b.symbol(1, i64::MAX));
        let mut implied = 0u64;
        for variable in &self.module.variables {
            let shape = variable.ty.known_sizes().unwrap_or_default();
            if variable.initial.as_ref().is_none_or(|initial| initial.shape() != shape) {
                implied = implied.saturating_add(byte_size(variable.ty.dtype, &shape).unwrap_or(usize::MAX) as u64);
            }
        }
        ensure!(
            implied <= MAX_IMPLIED_STATE,
            Unsupported,
            "the variables take {implied} bytes, more than the limit of {MAX_IMPLIED_STATE}"
        );
        for variable in &self.module.variables {
            let initial = variable.initial.clone().unwrap_or_else(|| Tensor::scalar(variable.ty.dtype, 0));
            self.b.variable(&variable.name, packed::whole(&initial, &variable.ty.known_sizes().unwrap_or_default())?);
        }
        for variable in &self.module.variables {
            let flag = || self.b.variable(format!("{}.written", variable.name), Tensor::scalar(DType::Bool, false));
            self.written.push(variable.initial.is_none().then(flag));
        }
        for &id in &self.module.main.inputs {
            self.values[id] = Some(self.b.input(&*self.module.values[id].name, self.checked.ty(id).clone())?);
        }
        for (origin, holds, message) in &self.checked.guards {
            self.b.origin = Arc::new(origin.clone());
            self.b.effect(Op::Guard { holds: holds.clone(), message: message.clone() }, &[])?;
        }
        Ok(())
    }

    fn find(&self, ids: &[Id]) -> Vec<Value> {
        ids.iter().map(|&id| self.values[id].expect("readers define each value before its uses")).collect()
    }

    /// Sizes that the guards have made equal may be spelt in two ways. Each value takes the validator's.
    fn respell(&mut self, values: &[Value], like: &[Id]) -> Result<Vec<Value>> {
        values.iter().zip(like).map(|(&value, &id)| self.b.reshape(value, self.checked.ty(id).shape.clone())).collect()
    }

    fn bind(&mut self, ids: &[Id], values: &[Value]) -> Result<()> {
        let values = self.respell(values, ids)?;
        ids.iter().zip(values).for_each(|(&id, value)| self.values[id] = Some(value));
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<Vec<Value>> {
        for operation in &block.operations {
            let origin = Arc::new(self.module.origin(operation));
            self.b.origin = origin.clone();
            let results = self.operation(operation).map_err(|error| error.at(origin))?;
            self.bind(&operation.outputs, &results)?;
        }
        Ok(self.find(&block.outputs))
    }

    /// A region that is given `arguments`, or else has parameters like the operation's outputs.
    fn region(&mut self, block: &Block, arguments: Option<&[Value]>, carried: &[Id], gives: &[Id]) -> Result<Region> {
        let origin = self.b.origin.clone();
        let parameters = self.b.open_region(carried.iter().map(|&id| self.checked.ty(id).clone()).collect());
        self.bind(&block.inputs, arguments.unwrap_or(&parameters))?;
        let results = self.block(block)?;
        self.b.origin = origin;
        let results = self.respell(&results, gives)?;
        Ok(self.b.close_region(results))
    }

    fn operation(&mut self, operation: &Operation) -> Result<Vec<Value>> {
        let inputs = self.find(&operation.inputs);
        let outputs = &operation.outputs[..];
        let blocks = &operation.blocks;
        match operation.operator {
            Operator::CondIf => {
                let branches = blocks.iter().map(|block| self.region(block, Some(&inputs[1..]), &[], outputs));
                let branches = branches.try_collect()?;
                self.b.node(Op::If, &inputs[..1], branches)
            }
            Operator::WhileLoop => {
                let test = self.region(&blocks[0], None, outputs, &blocks[0].outputs)?;
                let body = self.region(&blocks[1], None, outputs, outputs)?;
                let inputs = self.respell(&inputs, outputs)?;
                self.b.node(Op::While, &inputs, vec![test, body])
            }
            Operator::VariableWrite => {
                if let Some(flag) = self.written[operation.variable] {
                    let yes = self.b.scalar(DType::Bool, true);
                    self.b.effect(Op::VariableWrite(flag), &[yes])?;
                }
                self.b.node(Op::VariableWrite(operation.variable), &inputs, Vec::new())
            }
            Operator::VariableRead => {
                if let Some(flag) = self.written[operation.variable] {
                    let written = self.b.op(Op::VariableRead(flag), &[])?;
                    require_all(&mut self.b, &[written], "a variable without a first value must be written first")?;
                }
                self.b.node(Op::VariableRead(operation.variable), &[], Vec::new())
            }
            Operator::Custom => {
                let [domain, name] = ["domain_name", "operator_name"].map(|name| operation.text(name));
                if vitric_ir::custom::registered(&format!("{domain}.{name}")).is_some() {
                    let tensors = (0..inputs.len()).map(|at| serde_json::json!({ "tensor": at })).collect::<Vec<_>>();
                    let bytes: &[u8] = operation.bytes("implementation_attrs");
                    let custom = vitric_ir::Custom {
                        name: format!("{domain}.{name}"),
                        attributes: serde_json::json!({ "args": tensors, "kwargs": { "implementation_attrs": bytes } })
                            .to_string(),
                        results: outputs.iter().map(|&output| self.checked.ty(output).clone()).collect(),
                    };
                    return self.b.node(Op::Custom(custom), &inputs, Vec::new());
                }
                let uses = self.import.unsupported.entry(format!("CUSTOM `{name}` of the domain `{domain}`"));
                uses.or_default().push(operation.place.clone());
                let types = outputs.iter().map(|&output| self.checked.ty(output));
                types.map(|ty| self.b.full(ty.dtype, ty.shape.clone(), 0)).collect()
            }
            draft if draft.is_draft() => {
                outputs.iter().map(|&shape| layout::shape(&mut self.b, self.checked.entries(shape))).collect()
            }
            _ => {
                let site =
                    Site { operation, checked: self.checked, inputs: &inputs, result: self.checked.ty(outputs[0]) };
                pure(&mut self.b, &site)
            }
        }
    }
}

/// Lowers an operator that is a function of its inputs.
fn pure(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    use Operator as O;
    let result = match site.operation.operator {
        O::FFT2d | O::RFFT2d => return fft::transform(b, site),
        O::ArgMax => tensor::argmax(b, site),
        O::AvgPool2d => tensor::average_pool(b, site),
        O::MaxPool2d => tensor::max_pool(b, site),
        O::Conv2d | O::Conv3d | O::DepthwiseConv2d | O::TransposeConv2d => tensor::convolution(b, site),
        O::MatMul => tensor::matmul(b, site),
        O::ReduceAll | O::ReduceAny | O::ReduceMax | O::ReduceMin | O::ReduceProduct | O::ReduceSum => {
            tensor::reduce(b, site)
        }
        O::Const
        | O::ConstShape
        | O::Identity
        | O::Concat
        | O::Pad
        | O::Reshape
        | O::Reverse
        | O::Slice
        | O::Tile
        | O::Transpose
        | O::Gather
        | O::Scatter => layout::lower(b, site),
        O::Resize => resize::resize(b, site),
        O::Rescale => quantised::rescale(b, site),
        O::Table => quantised::table(b, site),
        _ => elementwise::lower(b, site),
    };
    Ok(vec![result?])
}
