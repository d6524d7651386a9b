//! What all rules share while one model is lowered.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;

use vitric_build::Tensor;
use vitric_ir::{DType, Dim, Graph, Symbol};

use crate::lower::Declared;
use crate::storage::Store;

/// The graph under construction, with what only PyTorch has. It derefs to the graph's [`vitric_build::Context`].
#[derive(Default)]
pub struct Context {
    graph: vitric_build::Context,
    /// Which tensors share memory.
    pub store: RefCell<Store>,
    /// The inputs whose strides decide what the model computes.
    pub strided_inputs: RefCell<BTreeSet<usize>>,
    /// The value at export of each symbol for which the model records one.
    pub size_hints: RefCell<HashMap<u32, i64>>,
    /// The counts of boxes that non-maximum suppression keeps.
    pub kept_boxes: RefCell<Vec<Dim>>,
    /// For each level of `vmap` that has been entered, what stands for the position in its batch.
    pub batch_positions: RefCell<HashMap<i64, vitric_ir::Value>>,
    /// The current call's operator, without namespace or overload.
    pub operator: Cell<&'static str>,
    /// What the model says of the current call's results.
    pub declared: RefCell<Vec<Option<Declared>>>,
}

impl Deref for Context {
    type Target = vitric_build::Context;

    fn deref(&self) -> &Self::Target {
        &self.graph
    }
}

impl Context {
    /// How many results the current call has.
    pub fn results(&self) -> usize {
        self.declared.borrow().len()
    }

    /// A size of the current call's first result, if the model knows it beforehand.
    pub fn declared_size(&self, axis: usize) -> Option<Dim> {
        self.declared.borrow().first()?.as_ref()?.shape.get(axis)?.clone()
    }

    /// Zeros for a result that only the backward pass would use, and whose shape depends on PyTorch's device.
    pub fn zeros_as_declared(&self, result: usize) -> Tensor<'_> {
        match self.declared.borrow().get(result) {
            Some(Some(Declared { dtype, shape, .. })) => {
                self.full(*dtype, shape.iter().map(|size| size.clone().unwrap_or_default()).collect(), 0)
            }
            _ => self.scalar(DType::F32, 0),
        }
    }

    /// The number in the name of an operator such as `max_pool2d`.
    pub fn spatial_axes(&self) -> usize {
        self.operator.get().chars().find_map(|letter| letter.to_digit(10)).unwrap_or(0) as usize
    }

    /// For each symbol, its value at export or else a usual one.
    pub fn example_sizes(&self) -> Vec<i64> {
        /// Any size will do that is neither 0 nor 1.
        const USUAL: i64 = 7;
        let hints = self.size_hints.borrow();
        let example =
            |(id, &Symbol { min, max }): (u32, &Symbol)| hints.get(&id).copied().unwrap_or(USUAL.min(max).max(min));
        self.build(|b| (0..).zip(&b.graph().symbols).map(example).collect())
    }

    /// Ends the lowering.
    pub fn finish(self) -> Graph {
        self.graph.finish()
    }
}
