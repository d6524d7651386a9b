//! The computation of one node that has one result.

use vitric_ir::{DType, Dim, Error, Graph, Message, Node, Op, Origin, Result, Rules, Scalar, Tensor, bail, ensure};

use crate::grid;

/// What a node is to produce in this call.
pub struct Step<'a> {
    pub origin: &'a Origin,
    pub sizes: &'a [i64],
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// The shape that `dims` stand for in this call.
pub fn resolve(dims: &[Dim], sizes: &[i64]) -> Result<Vec<usize>> {
    let shape: Vec<i64> = dims.iter().map(|size| size.evaluate(sizes)).collect();
    ensure!(shape.iter().all(|&size| size >= 0), Argument, "the shape {shape:?} has a negative size");
    Ok(shape.into_iter().map(|size| size as usize).collect())
}

/// Every element as a float.
pub fn floats(x: &Tensor) -> Vec<f64> {
    match x.dtype() {
        DType::F32 => x.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect(),
        _ => x.iter().map(Scalar::float).collect(),
    }
}

impl<'a> Step<'a> {
    pub fn new(graph: &Graph, node: &'a Node, sizes: &'a [i64]) -> Result<Self> {
        let ty = graph.ty(node.results[0]);
        let origin = &*node.origin;
        let shape = resolve(&ty.shape, sizes).map_err(|error| error.at(origin))?;
        let elements = shape.iter().fold(1, |elements: usize, &size| elements.saturating_mul(size));
        // Asking first turns a result that cannot fit into an error, where making it would end the process.
        let fits = Vec::<Scalar>::new().try_reserve_exact(elements).is_ok();
        ensure!(fits || matches!(node.op, Op::Const(_)), Device, "{origin}: no memory for a result of shape {shape:?}");
        Ok(Self { origin, sizes, dtype: ty.dtype, shape })
    }

    pub fn compute(&self, op: &Op, operands: &[Tensor]) -> Result<Tensor> {
        if self.elements() == 0 {
            return Ok(Tensor::filled(self.dtype, self.shape.clone(), |_| ()));
        }
        match op {
            Op::Const(tensor) => Ok(tensor.clone()),
            Op::Size(size) => Ok(Tensor::scalar(self.dtype, size.evaluate(self.sizes))),
            Op::Iota(_) => self.fill(|position| Ok(Scalar::Int(position as i64))),

            Op::Unary(function) => self.fill(|position| self.unary(*function, operands[0].get(position))),
            Op::Binary(function) => self.zip(operands, |a, b| self.binary(*function, a, b)),
            Op::Compare(relation) => self.zip(operands, |a, b| Ok(crate::element::compare(*relation, a, b).into())),
            Op::Cast(_, rounding) => self.fill(|position| Ok(self.cast(*rounding, operands[0].get(position)))),
            Op::Select => Ok(self.select(operands)),

            Op::Bitcast(_) | Op::Reshape(_) => Tensor::new(self.dtype, self.shape.clone(), operands[0].bytes().clone())
                .map_err(|error| error.at(self.origin)),
            Op::Transpose(order) => Ok(self.transpose(&operands[0], order)),
            Op::Slice { start, step, .. } => self.slice(&operands[0], start, step),
            Op::Expand(_) => Ok(self.take(&operands[0], &grid::broadcast(operands[0].shape(), &self.shape))),
            Op::Reverse(axis) => Ok(self.reverse(&operands[0], *axis)),
            Op::Tile(_) => Ok(self.tile(&operands[0])),
            Op::Pad(padding) => self.pad(&operands[0], &operands[1], padding),
            Op::Concat(axis) => Ok(self.concat(operands, *axis)),
            Op::Gather { coordinates, .. } => self.gather(operands, coordinates),
            Op::Scatter { coordinates, combine } => self.scatter(operands, coordinates, *combine),

            Op::Reduce { combine, .. } => self.reduce(&operands[0], *combine),
            Op::ArgReduce { axis, greatest, nan } => self.arg_reduce(&operands[0], *axis, *greatest, *nan),
            Op::Scan { combine, axis } => self.scan(&operands[0], *combine, *axis),
            Op::ArgSort { axis, descending } => self.arg_sort(&operands[0], *axis, *descending),
            Op::Pool { window, combine } => self.pool(&operands[0], window, *combine),

            Op::MatMul(product) => self.mat_mul(&operands[0], &operands[1], *product),
            Op::Conv { window, groups, product } => self.convolve(operands, window, *groups, *product, false),
            Op::Composite(composite) => self.composite(composite, operands),

            Op::If
            | Op::While
            | Op::Recurrence { .. }
            | Op::Custom(_)
            | Op::VariableRead(_)
            | Op::VariableWrite(_)
            | Op::ReadSize(_)
            | Op::Guard { .. }
            | Op::Check(_) => bail!(Invalid, "{}: {} is not a function of its operands", self.origin, op.name()),
        }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether what PyTorch leaves to wrap is a failed REQUIRE here.
    pub fn strict(&self) -> bool {
        self.origin.rules == Rules::Tosa
    }

    pub fn failure(&self, text: String) -> Error {
        self.origin.failure(&Message::new(text, &[]), &[])
    }

    /// The result whose element at each position, asked for in order, is `element(position)` rounded to the dtype.
    pub fn fill(&self, mut element: impl FnMut(usize) -> Result<Scalar>) -> Result<Tensor> {
        let mut outcome = Ok(());
        let result = Tensor::from_fn(self.dtype, self.shape.clone(), |position| {
            if outcome.is_ok() {
                match element(position) {
                    Ok(value) => return value,
                    Err(error) => outcome = Err(error),
                }
            }
            Scalar::Int(0)
        });
        outcome.map(|()| result)
    }

    fn zip(&self, operands: &[Tensor], function: impl Fn(Scalar, Scalar) -> Result<Scalar>) -> Result<Tensor> {
        let [left, right] = [0, 1].map(|operand| grid::broadcast(operands[operand].shape(), &self.shape));
        self.fill(|position| function(operands[0].get(left[position]), operands[1].get(right[position])))
    }
}
