//! Short ways to add common nodes. They leave out a node that would change nothing.

use itertools::Itertools;

use crate::{
    Binary, Builder, Combine, Compare, Composite, Coordinate, DType, Dim, Op, Result, Rounding, Scalar, Tensor, Unary,
    Value, ensure,
};

macro_rules! into_op {
    ($($kind:ident),+) => {$(
        impl From<$kind> for Op {
            fn from(function: $kind) -> Self {
                Self::$kind(function)
            }
        }
    )+};
}
into_op!(Unary, Binary, Compare, Composite);

impl Builder {
    /// A constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(Tensor::scalar(dtype, value))
    }

    /// A constant of rank 0 with the dtype of `like`.
    pub fn scalar_like(&mut self, like: Value, value: impl Into<Scalar>) -> Value {
        self.scalar(self.dtype(like), value)
    }

    /// The value of a size, with rank 0.
    pub fn size(&mut self, size: &Dim, dtype: DType) -> Result<Value> {
        match size.known() {
            Some(number) => Ok(self.scalar(dtype, number)),
            None => self.op(Op::Size(size.clone()), &[]).and_then(|value| self.cast(value, dtype)),
        }
    }

    /// The `i64` position along one axis of `shape`, with size 1 on the other axes.
    pub fn iota(&mut self, shape: &[Dim], axis: usize) -> Result<Value> {
        let line = self.op(Op::Iota(shape[axis].clone()), &[])?;
        self.reshape(line, (0..shape.len()).map(|a| if a == axis { shape[a].clone() } else { Dim::ONE }).collect())
    }

    /// An elementwise node, whose operands are first brought to one rank by leading axes of size 1.
    pub fn map(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        let rank = operands.iter().map(|&operand| self.rank(operand)).max().unwrap_or(0);
        let operands: Vec<Value> = operands.iter().map(|&operand| self.with_rank(operand, rank)).try_collect()?;
        self.op(op, &operands)
    }

    /// An elementwise node whose second operand is a number.
    pub fn map_scalar(&mut self, op: impl Into<Op>, x: Value, number: impl Into<Scalar>) -> Result<Value> {
        let number = self.scalar_like(x, number);
        self.map(op, &[x, number])
    }

    /// Converts as PyTorch does: a float is truncated on its way to an integer.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.op(Op::Cast(dtype, Rounding::Truncate), &[x]) }
    }

    /// [`Op::Reshape`].
    pub fn reshape(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        if self.ty(x).shape == shape { Ok(x) } else { self.op(Op::Reshape(shape), &[x]) }
    }

    /// Adds leading axes of size 1 until `x` has at least `rank`.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        self.reshape(x, [vec![Dim::ONE; rank.saturating_sub(self.rank(x))], self.shape(x)].concat())
    }

    /// [`Op::Transpose`].
    pub fn transpose(&mut self, x: Value, order: Vec<usize>) -> Result<Value> {
        if order.iter().copied().eq(0..self.rank(x)) { Ok(x) } else { self.op(Op::Transpose(order), &[x]) }
    }

    /// Moves one axis to another place, and keeps the order of the rest.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        ensure!(from.max(to) < self.rank(x), Invalid, "{} has no axis {}", self.ty(x), from.max(to));
        let mut order = (0..self.rank(x)).filter(|&axis| axis != from).collect_vec();
        order.insert(to, from);
        self.transpose(x, order)
    }

    /// Broadcasts to `shape`, which may have a higher rank.
    pub fn expand(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        let x = self.with_rank(x, shape.len())?;
        if self.ty(x).shape == shape { Ok(x) } else { self.op(Op::Expand(shape), &[x]) }
    }

    /// A tensor that holds one value everywhere.
    pub fn full(&mut self, dtype: DType, shape: Vec<Dim>, value: impl Into<Scalar>) -> Result<Value> {
        let value = self.scalar(dtype, value);
        self.expand(value, shape)
    }

    /// [`Op::Slice`] along one axis.
    pub fn slice(&mut self, x: Value, axis: usize, first: Dim, step: usize, length: Dim) -> Result<Value> {
        let mut size = self.shape(x);
        ensure!(axis < size.len(), Invalid, "{} has no axis {axis}", self.ty(x));
        if first == 0 && step == 1 && length == size[axis] {
            return Ok(x);
        }
        let (mut start, mut steps) = (vec![Dim::ZERO; size.len()], vec![1; size.len()]);
        (start[axis], steps[axis], size[axis]) = (first, step, length);
        self.op(Op::Slice { start, step: steps, size }, &[x])
    }

    /// [`Op::Pad`] with a number.
    pub fn pad(&mut self, x: Value, padding: Vec<[Dim; 2]>, fill: impl Into<Scalar>) -> Result<Value> {
        if padding.iter().flatten().all(|amount| *amount == 0) {
            return Ok(x);
        }
        let fill = self.scalar_like(x, fill);
        self.op(Op::Pad(padding), &[x, fill])
    }

    /// Any view of `x`: `source` turns a position in `shape` into the position in `x` that it shows.
    pub fn view(&mut self, x: Value, shape: Vec<Dim>, source: impl FnOnce(&[Dim]) -> Vec<Dim>) -> Result<Value> {
        let coordinates = source(&Dim::vars(&shape)).into_iter().map(Coordinate::Mapped).collect();
        self.op(Op::Gather { shape, coordinates }, &[x])
    }

    /// [`Op::Reduce`] over axes in any order.
    pub fn reduce(&mut self, combine: Combine, x: Value, axes: &[usize]) -> Result<Value> {
        let axes = axes.iter().copied().sorted().collect_vec();
        if axes.is_empty() { Ok(x) } else { self.op(Op::Reduce { combine, axes }, &[x]) }
    }
}
