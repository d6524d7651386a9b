//! What a model takes and gives.

use std::fmt;

use itertools::Itertools;
use vitric_ir::{DType, Dim, Graph, Import, Parameter, Structure, Symbol, Tree, Type, Variable};

/// The inputs, outputs and dynamic sizes of a model.
#[derive(Clone, Debug)]
pub struct Signature {
    name: String,
    pub(crate) inputs: Vec<TensorInfo>,
    /// The model's own outputs, and then the new values of the inputs that it changes.
    pub(crate) results: Vec<TensorInfo>,
    outputs: usize,
    pub(crate) sizes: Vec<SizeRange>,
    updated: Vec<usize>,
    has_state: bool,
    structure: Structure,
}

/// The name, dtype and shape of an input, an output or a variable. A plain number has rank 0.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    name: String,
    pub(crate) ty: Type,
    is_number: bool,
}

/// The size of one axis. It is shown as a number, or as a formula over dynamic sizes such as `2*s0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size(Dim);

/// The values that one dynamic size may take.
#[derive(Clone, Debug)]
pub struct SizeRange {
    name: String,
    label: Option<String>,
    pub(crate) symbol: Symbol,
}

/// The structure of a model whose format has no nesting.
fn flat(graph: &Graph, outputs: usize) -> Structure {
    let inputs = graph.inputs.iter().enumerate();
    let parameters = inputs.clone().map(|(at, input)| Structure::parameter(input.name.clone(), false, Tree::Leaf(at)));
    Structure {
        parameters: parameters.collect(),
        result: if outputs == 1 { Tree::Leaf(0) } else { Tree::Tuple((0..outputs).map(Tree::Leaf).collect()) },
        number_inputs: inputs.filter_map(|(at, input)| input.size.as_ref().map(|_| at)).collect(),
        number_outputs: Vec::new(),
    }
}

impl Signature {
    pub(crate) fn of(name: String, import: &Import) -> Self {
        let graph = &import.graph;
        let info = |(name, &value): (&String, _)| TensorInfo {
            name: name.clone(),
            ty: graph.ty(value).clone(),
            is_number: false,
        };
        let range = |(id, symbol): (usize, &Symbol)| SizeRange {
            name: format!("s{id}"),
            label: import.size_names.get(&(id as u32)).cloned(),
            symbol: symbol.clone(),
        };
        let mut inputs =
            graph.inputs.iter().map(|input| &input.name).zip(&graph.main.parameters).map(info).collect_vec();
        let mut results =
            graph.outputs.iter().map(|output| &output.name).zip(&graph.main.results).map(info).collect_vec();
        let outputs = graph.outputs.iter().take_while(|output| output.updates.is_none()).count();
        let structure = import.structure.clone().unwrap_or_else(|| flat(graph, outputs));
        structure.number_inputs.iter().for_each(|&input| inputs[input].is_number = true);
        structure.number_outputs.iter().for_each(|&output| results[output].is_number = true);
        Self {
            name,
            inputs,
            results,
            outputs,
            updated: graph.outputs.iter().filter_map(|output| output.updates).collect(),
            sizes: graph.symbols.iter().enumerate().map(range).collect(),
            has_state: !graph.variables.is_empty(),
            structure,
        }
    }

    /// The name that errors give the function: its own if the model has several, and otherwise [`crate::Model::name`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The source model's own parameters, whose leaves are the inputs. A format without nesting has one for each input.
    pub fn parameters(&self) -> &[Parameter] {
        &self.structure.parameters
    }

    /// The source model's own result, whose leaves are the outputs. A format without nesting gives its only output, or
    /// a tuple of them.
    pub fn result(&self) -> &Tree {
        &self.structure.result
    }

    /// Whether the model has state that carries over from call to call.
    pub fn has_state(&self) -> bool {
        self.has_state
    }

    /// The position in [`Self::inputs`] of each of [`Self::updated_inputs`].
    pub fn updated_positions(&self) -> &[usize] {
        &self.updated
    }

    /// The inputs, in the order that a call takes them. Nested arguments are flattened.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The outputs, flattened. Those that the model does not name are `output0`, `output1` and so on.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.results[..self.outputs]
    }

    /// The inputs that the model changes in place. [`crate::Outputs::updated_inputs`] gives their new values.
    pub fn updated_inputs(&self) -> &[TensorInfo] {
        &self.results[self.outputs..]
    }

    /// The sizes that may differ from call to call.
    pub fn dynamic_sizes(&self) -> &[SizeRange] {
        &self.sizes
    }
}

impl TensorInfo {
    pub(crate) fn of_variable(variable: &Variable) -> Self {
        Self { name: variable.name.clone(), ty: variable.initial.ty(), is_number: false }
    }

    /// The name in the source model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// Whether the source model has a plain integer, float or bool here, and not a tensor.
    pub fn is_number(&self) -> bool {
        self.is_number
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<Size> {
        self.ty.shape.iter().cloned().map(Size).collect()
    }
}

impl Size {
    /// The size, unless it is dynamic.
    pub fn fixed(&self) -> Option<usize> {
        self.0.size()
    }
}

impl SizeRange {
    /// The name that shapes show it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the source model calls it, if it has a name there.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// The least value.
    pub fn min(&self) -> i64 {
        self.symbol.min
    }

    /// The greatest value, if there is one.
    pub fn max(&self) -> Option<i64> {
        Some(self.symbol.max).filter(|&max| max != i64::MAX)
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for SizeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        write!(f, "{}{label}: {}", self.name, self.symbol)
    }
}

/// The names of some inputs or outputs, for a message.
pub(crate) fn names(tensors: &[TensorInfo]) -> String {
    if tensors.is_empty() { "none".into() } else { tensors.iter().map(|info| format!("`{}`", info.name)).join(", ") }
}
