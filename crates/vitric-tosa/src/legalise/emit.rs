//! Builds a module out of tensors of fixed size.
//!
//! Constants and reshapes are written only when an operator needs them, so a chain of them leaves at most one
//! operator. Nothing here fails: what TOSA cannot express is noted, and all of it is refused together at the end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use vitric_ir::{Builder, DType, Op, Origin, Scalar, Tensor};

use crate::module::{Block, Declared, Id, Module, Operation, Setting};
use crate::table::{Kind, Operator};

/// The greatest rank of level 8K.
pub const MAX_RANK: usize = 6;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    /// A value of the module, which may have another shape.
    Value(Id),
    /// It may have another shape too.
    Constant(Tensor),
    /// A constant that is a shape.
    Shape(Tensor),
}

/// A tensor that operators can be applied to.
#[derive(Clone)]
pub struct Val<'e> {
    pub e: &'e Emitter,
    pub dtype: DType,
    pub shape: Vec<usize>,
    source: Source,
}

/// For each kind of remark, the operators or inputs that it is about.
pub type Remarks = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Open {
    block: Block,
    written: HashMap<(Source, Vec<usize>), Id>,
}

#[derive(Default)]
pub struct Emitter {
    pub module: RefCell<Module>,
    /// The source of the operators that are being written.
    pub origin: RefCell<Arc<Origin>>,
    pub lacks: RefCell<Remarks>,
    pub warnings: RefCell<Remarks>,
    open: RefCell<Vec<Open>>,
}

pub fn declared(dtype: DType, shape: &[usize]) -> Declared {
    Declared { dtype, sizes: Some(shape.iter().map(|&size| Some(size as i64)).collect()), is_shape: false }
}

pub fn ints(values: impl IntoIterator<Item = usize>) -> Setting {
    Setting::Ints(values.into_iter().map(|value| value as i64).collect())
}

impl Emitter {
    fn remark(&self, remarks: &RefCell<Remarks>, what: &str) {
        remarks.borrow_mut().entry(what.into()).or_default().insert(self.origin.borrow().operator.clone());
    }

    pub fn refuse(&self, what: &str) {
        self.remark(&self.lacks, what);
    }

    pub fn warn(&self, what: &str) {
        self.remark(&self.warnings, what);
    }

    /// Starts a block, which takes all new operators until [`Self::close`].
    pub fn open(&self) {
        self.open.borrow_mut().push(Open::default());
    }

    pub fn close(&self, outputs: Vec<Id>) -> Block {
        Block { outputs, ..self.open.borrow_mut().pop().unwrap_or_default().block }
    }

    fn current<T>(&self, change: impl FnOnce(&mut Open) -> T) -> T {
        change(self.open.borrow_mut().last_mut().expect("operators are written inside a block"))
    }

    /// A new value, which an operator has yet to define.
    pub fn fresh(&self, dtype: DType, shape: &[usize]) -> Val<'_> {
        let name = self.origin.borrow().name.clone();
        let id =
            self.module.borrow_mut().declare(if name.is_empty() { "value" } else { &name }, declared(dtype, shape));
        Val { e: self, dtype, shape: shape.to_vec(), source: Source::Value(id) }
    }

    /// The next input of the open block.
    pub fn input(&self, dtype: DType, shape: &[usize]) -> Val<'_> {
        let input = self.fresh(dtype, shape);
        let id = input.id();
        self.current(|open| open.block.inputs.push(id));
        input
    }

    pub fn constant(&self, tensor: Tensor) -> Val<'_> {
        Val { e: self, dtype: tensor.dtype(), shape: tensor.shape().to_vec(), source: Source::Constant(tensor) }
    }

    /// A constant of the shape `[1]`, as zero points are.
    pub fn number(&self, dtype: DType, value: impl Into<Scalar>) -> Val<'_> {
        self.constant(Tensor::scalar(dtype, value)).reshape(&[1])
    }

    pub fn shape(&self, entries: &[usize]) -> Val<'_> {
        let tensor = Tensor::from_fn(DType::I64, vec![entries.len()], |at| (entries[at] as i64).into());
        Val { e: self, dtype: DType::I64, shape: vec![entries.len()], source: Source::Shape(tensor) }
    }

    /// An operation with the defaults of its attributes after `settings`. It is not yet in a block.
    pub fn operation(
        &self,
        operator: Operator,
        inputs: Vec<Id>,
        outputs: Vec<Id>,
        settings: &[(&'static str, Setting)],
    ) -> Operation {
        let defaults = operator.signature().attributes.iter().filter_map(|attribute| match attribute.kind {
            Kind::Bool => Some((attribute.name, Setting::Bool(false))),
            Kind::Choice { default, .. } => Some((attribute.name, Setting::Choice(default?))),
            _ => None,
        });
        let (settings, location) =
            (settings.iter().cloned().chain(defaults).collect(), self.origin.borrow().to_string());
        Operation { settings, location, ..Operation::new(operator, inputs, outputs, "the lowered graph".into()) }
    }

    pub fn push(&self, operation: Operation) {
        self.current(|open| open.block.operations.push(operation));
    }

    /// Writes an operator that has one output.
    pub fn op(
        &self,
        operator: Operator,
        inputs: &[&Val],
        settings: &[(&'static str, Setting)],
        dtype: DType,
        shape: &[usize],
    ) -> Val<'_> {
        let (inputs, result) = (inputs.iter().map(|input| input.id()).collect(), self.fresh(dtype, shape));
        self.push(self.operation(operator, inputs, vec![result.id()], settings));
        result
    }

    /// The result of one of the graph's operators, if its operands are all constants.
    pub fn fold(&self, op: Op, operands: &[&Val]) -> Option<Val<'_>> {
        let (tensors, mut b) = (operands.iter().map(|x| x.as_constant()).collect::<Option<Vec<_>>>()?, Builder::new());
        let values: Vec<_> = tensors.iter().map(|tensor| b.constant(tensor.clone())).collect();
        b.op(op, &values).ok()?;
        let result = vitric_reference::evaluate(b.graph(), b.graph().main.nodes.last()?, &tensors, &[]).ok()?;
        Some(self.constant(result))
    }
}

impl<'e> Val<'e> {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn as_constant(&self) -> Option<Tensor> {
        let Source::Constant(tensor) = &self.source else { return None };
        Tensor::new(self.dtype, self.shape.clone(), tensor.bytes().clone()).ok()
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    /// A constant of rank 0 with the same dtype.
    pub fn like(&self, value: impl Into<Scalar>) -> Self {
        self.e.constant(Tensor::scalar(self.dtype, value))
    }

    /// The value in the open block, which is written now if it is a constant or has been reshaped.
    pub fn id(&self) -> Id {
        let (e, mut ty, key) = (self.e, declared(self.dtype, &self.shape), (self.source.clone(), self.shape.clone()));
        if let Some(id) = e.current(|open| open.written.get(&key).copied()) {
            return id;
        }
        let (operator, inputs, constant) = match &self.source {
            Source::Value(id) if e.module.borrow().values[*id].ty == ty => return *id,
            Source::Value(id) => (Operator::Reshape, vec![*id, e.shape(&self.shape).id()], None),
            Source::Constant(_) => (Operator::Const, Vec::new(), self.as_constant()),
            Source::Shape(tensor) => (Operator::ConstShape, Vec::new(), Some(tensor.clone())),
        };
        ty.is_shape = operator == Operator::ConstShape;
        if self.len() == 0 && !ty.is_shape {
            e.refuse("an empty tensor");
        }
        let id = e.module.borrow_mut().declare(operator.name().to_lowercase(), ty);
        let operation = e.operation(operator, inputs, vec![id], &[]);
        let location = if constant.is_some() { String::new() } else { operation.location };
        e.push(Operation { constant, location, ..operation });
        e.current(|open| open.written.insert(key, id));
        id
    }
}
