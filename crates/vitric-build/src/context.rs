//! The graph that formulas add their nodes to.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use vitric_ir::{Builder, DType, Dim, Error, Formula, Function, Message, Op, Result, Scalar, Value};

use crate::tensor::Tensor;

/// The graph under construction.
///
/// So that a rule can be written as a formula, adding a node never fails. The first failure is kept for
/// [`Self::status`], and the rule goes on with a stand-in of the right rank.
#[derive(Default)]
pub struct Context {
    builder: RefCell<Builder>,
    failure: RefCell<Option<Error>>,
    /// The formula behind each `f64` that the host computes.
    pub(crate) formulas: RefCell<HashMap<Value, Formula>>,
    result_dtype: Cell<Option<DType>>,
    pub(crate) draws: RefCell<Option<crate::formulas::random::Draws>>,
}

impl Context {
    /// Gives access to the builder. `work` must not use this context.
    pub fn build<R>(&self, work: impl FnOnce(&mut Builder) -> R) -> R {
        work(&mut self.builder.borrow_mut())
    }

    /// Keeps the failure, if it is the first.
    pub fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.failure.borrow_mut().get_or_insert(error)).ok()
    }

    /// Takes the first failure since this was last asked.
    pub fn status(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Adds the nodes for a tensor of the given rank.
    pub fn emit(&self, rank: usize, work: impl FnOnce(&mut Builder) -> Result<Value>) -> Tensor<'_> {
        let stand_in = || vitric_ir::Tensor::filled(DType::F32, vec![1; rank], |_| ());
        let value = self.note(self.build(work));
        self.tensor(value.unwrap_or_else(|| self.build(|b| b.constant(stand_in()))))
    }

    /// A value of the graph, as a tensor.
    pub fn tensor(&self, value: Value) -> Tensor<'_> {
        Tensor { cx: self, value, is_number: false }
    }

    /// Says which dtype the model gives the result of the operator that is lowered next.
    pub fn expect_result(&self, dtype: Option<DType>) {
        self.result_dtype.set(dtype);
    }

    /// The dtype of the current operator's result, or `f32`. Products compute in it, whatever their operands are.
    pub fn result_dtype(&self) -> DType {
        self.result_dtype.get().unwrap_or(DType::F32)
    }

    /// A constant of rank 0.
    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Tensor<'_> {
        let value: Scalar = value.into();
        self.tensor(self.build(|b| b.scalar(dtype, value)))
    }

    /// A tensor that holds one value everywhere.
    pub fn full(&self, dtype: DType, shape: Vec<Dim>, value: impl Into<Scalar>) -> Tensor<'_> {
        self.scalar(dtype, value).expand(shape)
    }

    /// The value of a size, as an `i64` of rank 0.
    pub fn size(&self, size: &Dim) -> Tensor<'_> {
        self.emit(0, |b| b.size(size, DType::I64))
    }

    /// A float as a tensor of rank 0. The host rounds it to `dtype`, so no device needs `f64` for that.
    pub fn float(&self, formula: &Formula, dtype: DType) -> Tensor<'_> {
        let of = |function| self.size(&Formula::call(function, [formula.clone()]).to_dim());
        let tensor = match (formula, dtype) {
            (Formula::Float(bits), _) => return self.scalar(dtype, f64::from_bits(*bits)),
            (Formula::Call(Function::Float, whole), _) => self.size(&whole[0].to_dim()).cast(dtype),
            (_, DType::F64) => of(Function::F64Bits).bitcast(dtype),
            (_, DType::Bool) => !of(Function::Not).truth(),
            _ if dtype.is_float() => of(Function::F32Bits).cast(DType::I32).bitcast(DType::F32).cast(dtype),
            _ => of(Function::Trunc).cast(dtype),
        };
        if dtype == DType::F64 {
            self.formulas.borrow_mut().insert(tensor.value, formula.clone());
        }
        tensor
    }

    /// 0, 1, 2 and so on, as `i64`.
    pub fn iota(&self, length: &Dim) -> Tensor<'_> {
        self.emit(1, |b| b.op(Op::Iota(length.clone()), &[]))
    }

    /// Requires `holds >= 0`, at once or at each call. Each `{}` in the text stands for the next of `values`.
    pub fn guard(&self, holds: Dim, text: &str, values: &[&Dim]) {
        self.note(self.build(|b| b.guard(holds, Message::new(text, values))));
    }

    /// Requires two sizes to be equal.
    pub fn guard_equal(&self, a: &Dim, b: &Dim) {
        self.guard((a - b).lesser(&(b - a)), "the sizes {} and {} must be equal", &[a, b]);
    }

    /// A new size in `min..=max`.
    pub fn symbol(&self, min: i64, max: i64) -> (u32, Dim) {
        self.build(|b| {
            let id = b.symbol(min, max);
            (id, b.graph().symbol(id))
        })
    }

    /// Ends the lowering.
    pub fn finish(self) -> vitric_ir::Graph {
        let mut graph = self.builder.into_inner().finish();
        graph.remove_unused();
        self.draws.into_inner().iter().for_each(|draws| draws.drop_if_unused(&mut graph));
        graph
    }
}
