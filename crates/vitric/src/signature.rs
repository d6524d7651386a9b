//! What a model takes and gives.

use std::fmt;

use itertools::Itertools;
use vitric_ir::{DType, Dim, Graph, Symbol, Type};

/// The inputs, outputs and dynamic sizes of a model.
#[derive(Clone, Debug)]
pub struct Signature {
    pub(crate) inputs: Vec<TensorInfo>,
    /// The model's own outputs, and then the new values of the inputs that it changes.
    pub(crate) results: Vec<TensorInfo>,
    outputs: usize,
    pub(crate) sizes: Vec<SizeRange>,
}

/// The name, dtype and shape of an input or an output. A plain number has rank 0.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    name: String,
    pub(crate) ty: Type,
}

/// The size of one axis. It is shown as a number, or as a formula over dynamic sizes such as `2*s0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size(Dim);

/// The values that one dynamic size may take.
#[derive(Clone, Debug)]
pub struct SizeRange {
    name: String,
    pub(crate) symbol: Symbol,
}

impl Signature {
    pub(crate) fn of(graph: &Graph) -> Self {
        let info = |(name, &value): (&String, _)| TensorInfo { name: name.clone(), ty: graph.ty(value).clone() };
        let range = |(id, symbol): (usize, &Symbol)| SizeRange { name: format!("s{id}"), symbol: symbol.clone() };
        Self {
            inputs: graph.inputs.iter().map(|input| &input.name).zip(&graph.main.parameters).map(info).collect(),
            results: graph.outputs.iter().map(|output| &output.name).zip(&graph.main.results).map(info).collect(),
            outputs: graph.outputs.iter().take_while(|output| output.updates.is_none()).count(),
            sizes: graph.symbols.iter().enumerate().map(range).collect(),
        }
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
    /// The name in the source model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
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
        write!(f, "{}: {}", self.name, self.symbol)
    }
}

/// The names of some inputs or outputs, for a message.
pub(crate) fn names(tensors: &[TensorInfo]) -> String {
    if tensors.is_empty() { "none".into() } else { tensors.iter().map(|info| format!("`{}`", info.name)).join(", ") }
}
