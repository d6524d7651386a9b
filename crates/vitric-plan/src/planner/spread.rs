//! Spreads the norms, softmaxes and searches of long rows over the whole device.
//!
//! A `Rows` kernel gives each row to one workgroup. That leaves a GPU idle where rows are few, and reads a
//! channels-last image with a stride where a row is a group of its channels. Such a node becomes reductions, which a
//! device divides as it likes, and elementwise nodes, which fuse with what follows.
//!
//! ```text
//! norm(x[.., channels * pixels]):                  each mean is over the pixels, and then over the channels
//!     centre = first + mean(x - first)             which is exactly `first` for a constant row
//!     (x - centre) * rsqrt(mean((x - centre)^2) + epsilon)
//! softmax(x):
//!     exp(x - max(x)) / sum(exp(x - max(x)))
//! argmax(x):
//!     min(position where x == max(x))
//! ```
//!
//! Each pass has elementwise nodes of its own, so that nothing of the size of `x` is stored between passes.

use vitric_ir::{
    Binary, Builder, Combine, Compare, Composite, DType, Dim, Graph, Nan, Numeric, Op, Result, Rewriter, Scalar, Type,
    Unary, Value,
};

/// One workgroup takes about as long over a row of this length as the dispatches that would replace it.
const LONG_ROW: i64 = 1 << 17;
/// The same for a group of an image's channels, which it reads with a stride.
const LONG_GROUP: i64 = 1 << 14;

/// Whether the rows along an axis are at least so `long`, and too few to fill the device.
pub fn has_few_long_rows(ty: &Type, axis: usize, long: i64, rows_to_fill: usize) -> bool {
    let length = ty.shape[axis].typical();
    length >= long && ty.elements().typical() / length < rows_to_fill as i64
}

/// A copy in which long rows are spread, for a device that is busy only with so many rows.
pub fn spread_rows(graph: &Graph, rows_to_fill: usize) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        let (axis, is_centred) = match node.op {
            Op::ArgReduce { axis, .. } if graph.ty(node.operands[0]).dtype.is_float() => (axis, false),
            Op::Composite(Composite::Norm { centred, .. }) => (graph.ty(node.operands[0]).rank() - 1, centred),
            Op::Composite(Composite::Softmax { axis, .. }) => (axis, false),
            _ => return Ok(None),
        };
        let ty = graph.ty(node.operands[0]);
        let (source, pixels) = source_of(rewriter, node.operands[0]);
        let pixels = pixels.filter(|_| is_centred);
        let length = ty.shape[axis].typical();
        let is_long_group = pixels.is_some() && length >= LONG_GROUP;
        if !is_long_group && !has_few_long_rows(ty, axis, LONG_ROW, rows_to_fill) {
            return Ok(None);
        }
        let mut rows = Rows { source: rewriter.copy_of(source), dtype: ty.dtype.register(), shape: ty.shape.clone() };
        let b = &mut rewriter.new;
        let result = match node.op {
            Op::ArgReduce { greatest, nan, .. } => {
                let position = rows.first_extreme(b, axis, greatest, nan)?;
                let declared = graph.ty(node.results[0]);
                let position = b.reshape(position, declared.shape.clone())?;
                return Ok(Some(vec![b.cast(position, declared.dtype)?]));
            }
            Op::Composite(Composite::Softmax { log, safe, .. }) => rows.softmax(b, axis, log, safe)?,
            Op::Composite(Composite::Norm { epsilon, centred }) => {
                rows.shape.splice(axis.., pixels.unwrap_or_else(|| [Dim::ONE, ty.shape[axis].clone()]));
                rows.norm(b, epsilon, centred)?
            }
            _ => unreachable!("no other operator has rows"),
        };
        let result = b.reshape(result, ty.shape.clone())?;
        Ok(Some(vec![b.cast(result, ty.dtype)?]))
    })
}

/// What `x` is a reshaped or widened form of. If that is an image `[N, C, ..]` of which a row of `x` has whole
/// channels, also how many, and the pixels of each.
fn source_of(rewriter: &Rewriter, x: Value) -> (Value, Option<[Dim; 2]>) {
    let graph = rewriter.old;
    let before = |value: &Value| {
        let node = rewriter.producer(*value)?;
        let from = graph.ty(*node.operands.first()?).dtype;
        let widens = matches!(node.op, Op::Cast(to, _) if from.is_float() && to.holds(from));
        (widens || matches!(node.op, Op::Reshape(_))).then_some(node.operands[0])
    };
    let forms: Vec<Value> = std::iter::successors(Some(x), before).collect();
    let own = &graph.ty(x).shape;
    let length = &own[own.len() - 1];
    let as_image = |form: &Value| {
        let shape = &graph.ty(*form).shape;
        let pixels: Dim = shape.get(2..).filter(|axes| !axes.is_empty() && shape != own)?.iter().product();
        let channels = Dim::from(length.typical().checked_div(pixels.typical())?);
        (&channels * &pixels == *length).then_some([channels, pixels])
    };
    (forms[forms.len() - 1], forms.iter().rev().find_map(as_image))
}

/// The operand of a norm or a softmax.
struct Rows {
    /// Its elements in row-major order, in any shape, and perhaps in a narrower dtype.
    source: Value,
    dtype: DType,
    /// For a norm, the last two axes make a row.
    shape: Vec<Dim>,
}

impl Rows {
    /// The elements, through nodes that nothing else uses.
    fn elements(&self, b: &mut Builder) -> Result<Value> {
        let x = b.reshape(self.source, self.shape.clone())?;
        b.cast(x, self.dtype)
    }

    /// The elements, less one number for each row if there is one.
    fn less(&self, b: &mut Builder, offset: Option<Value>) -> Result<Value> {
        let x = self.elements(b)?;
        offset.map_or(Ok(x), |offset| b.map(Binary::Sub, &[x, offset]))
    }

    /// The sum over the last axis and then over the one before it. A sum of one term is left out.
    fn sum(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let rank = self.shape.len();
        let over =
            |x: Value, axis: usize| if b.shape(x)[axis] == 1 { Ok(x) } else { b.reduce(Combine::Sum, x, &[axis]) };
        [rank - 1, rank - 2].into_iter().try_fold(x, over)
    }

    fn mean(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let sum = self.sum(b, x)?;
        let count = b.size(&self.shape[self.shape.len() - 2..].iter().product(), self.dtype)?;
        b.map(Binary::Div, &[sum, count])
    }

    /// The first element of each row, or 0 if it is empty.
    fn first(&self, b: &mut Builder) -> Result<Value> {
        let mut x = self.elements(b)?;
        for axis in self.shape.len() - 2..self.shape.len() {
            x = b.slice(x, axis, Dim::ZERO, 1, self.shape[axis].lesser(&Dim::ONE))?;
        }
        self.sum(b, x)
    }

    fn centre(&self, b: &mut Builder) -> Result<Value> {
        let first = self.first(b)?;
        let distances = self.less(b, Some(first))?;
        let mean_distance = self.mean(b, distances)?;
        b.map(Binary::Add, &[first, mean_distance])
    }

    fn norm(&self, b: &mut Builder, epsilon: Scalar, centred: bool) -> Result<Value> {
        let centre = centred.then(|| self.centre(b)).transpose()?;
        let deviations = self.less(b, centre)?;
        let squares = b.map(Binary::Mul, &[deviations, deviations])?;
        let variance = self.mean(b, squares)?;
        let variance = b.map_scalar(Binary::Add, variance, epsilon)?;
        let scale = b.map(Unary::Rsqrt, &[variance])?;
        let deviations = self.less(b, centre)?;
        b.map(Binary::Mul, &[deviations, scale])
    }

    /// The position, or 0 in a row that has no number.
    fn first_extreme(&self, b: &mut Builder, axis: usize, greatest: bool, nan: Nan) -> Result<Value> {
        const NOWHERE: i32 = i32::MAX;
        let x = self.elements(b)?;
        let extreme = b.reduce(if greatest { Combine::Max(nan) } else { Combine::Min(nan) }, x, &[axis])?;
        let x = self.elements(b)?;
        let mut is_it = b.map(Compare::Equal, &[x, extreme])?;
        if nan == Nan::Propagate {
            let is_number = b.map(Compare::Equal, &[x, x])?;
            let is_nan = b.map(Unary::Not, &[is_number])?;
            is_it = b.map(Binary::Or, &[is_it, is_nan])?;
        }
        let positions = b.iota(&self.shape, axis)?;
        let (positions, nowhere) = (b.cast(positions, DType::I32)?, b.scalar(DType::I32, NOWHERE));
        let candidates = b.map(Op::Select, &[is_it, positions, nowhere])?;
        let first = b.reduce(Combine::Min(Nan::Ignore), candidates, &[axis])?;
        b.map_scalar(Binary::Rem, first, NOWHERE)
    }

    fn softmax(&self, b: &mut Builder, axis: usize, log: bool, safe: bool) -> Result<Value> {
        let x = self.elements(b)?;
        let greatest = b.reduce(Combine::Max(Nan::Propagate), x, &[axis])?;
        let powers = |b: &mut Builder| self.less(b, Some(greatest)).and_then(|shifted| b.map(Unary::Exp, &[shifted]));
        let terms = powers(b)?;
        let total = b.reduce(Combine::Sum, terms, &[axis])?;
        let (function, operands) = match log {
            true => (Binary::Sub, [self.less(b, Some(greatest))?, b.map(Unary::Log, &[total])?]),
            false => (Binary::Mul, [powers(b)?, b.map(Unary::Reciprocal, &[total])?]),
        };
        let result = b.map(function, &operands)?;
        if !safe {
            return Ok(result);
        }
        let is_masked = b.map_scalar(Compare::Equal, greatest, f64::NEG_INFINITY)?;
        let zero = b.scalar_like(result, 0);
        b.map(Op::Select, &[is_masked, zero, result])
    }
}
