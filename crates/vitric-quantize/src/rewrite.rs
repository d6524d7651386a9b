//! Builds the quantised graph. Static scales become pairs of a quantise and a dequantise, as other quantisers write
//! them, and the passes turn those into integer products.

use std::collections::HashMap;

use vitric_ir::{Binary, Builder, Composite, Coordinate, DType, Dim, Graph, Node, Op, Result, Rewriter, Tensor, Value};

use crate::layers::{Kind, Layer};
use crate::points::Points;
use crate::ranges::Range;
use crate::scales::{NIBBLE_ZERO, Quantised};
use crate::{Activations, BLOCK};

/// All that has been decided for one graph.
pub struct Recipe<'r> {
    /// By their results.
    pub layers: HashMap<Value, (&'r Layer<'r>, &'r Quantised)>,
    pub activations: Activations,
    pub points: &'r Points,
    pub ranges: &'r HashMap<Value, Range>,
}

/// The new values that stand for old ones after a round trip through integers.
pub type Rounded = HashMap<Value, Value>;

fn round_trip(b: &mut Builder, x: Value, range: Range) -> Result<Value> {
    let [multiplier, scale, zero] =
        [range.scale.recip(), range.scale, range.zero_point].map(|it| b.scalar(DType::F32, it));
    let floats = b.cast(x, DType::F32)?;
    let quantise = Composite::Quantize { to: DType::I8, range: [i8::MIN, i8::MAX].map(i64::from) };
    let integers = b.op(quantise, &[floats, multiplier, zero])?;
    let rounded = b.op(Composite::Dequantize, &[integers, scale, zero])?;
    b.cast(rounded, b.dtype(x))
}

/// `levels * scales` as `dtype`.
fn dequantised(b: &mut Builder, levels: Value, scales: Value, dtype: DType) -> Result<Value> {
    let zero = b.scalar(DType::F32, 0);
    let floats = b.op(Composite::Dequantize, &[levels, scales, zero])?;
    b.cast(floats, dtype)
}

/// Weights that have a scale for each row, as floats.
fn by_rows(b: &mut Builder, weights: &Quantised, dtype: DType) -> Result<Value> {
    let mut shape = vec![1; weights.levels.shape().len()];
    shape[0] = weights.scales.len();
    let scales = b.constant(Tensor::new(DType::F32, shape, weights.scales.bytes().clone())?);
    let levels = b.constant(weights.levels.clone());
    dequantised(b, levels, scales, dtype)
}

/// `x * multipliers`. If `x` has just been multiplied by a constant, such as the weights of a norm, that takes them in.
fn multiplied(b: &mut Builder, x: Value, multipliers: Value) -> Result<Value> {
    let last = |value: Value| b.ty(value).shape.last();
    match b.producer(x).map(|node| (&node.op, &node.operands[..])) {
        Some((reshape @ Op::Reshape(_), &[source])) if last(source) == last(x) => {
            let reshape = reshape.clone();
            let product = multiplied(b, source, multipliers)?;
            b.op(reshape, &[product])
        }
        Some((Op::Binary(Binary::Mul), &[constant, other] | &[other, constant])) if is_constant(b, constant) => {
            let both = b.map(Binary::Mul, &[constant, multipliers])?;
            b.map(Binary::Mul, &[other, both])
        }
        _ => b.map(Binary::Mul, &[x, multipliers]),
    }
}

/// Whether a value is a constant, or one in another shape.
fn is_constant(b: &Builder, value: Value) -> bool {
    b.producer(value).is_some_and(|node| match node.op {
        Op::Reshape(_) => is_constant(b, node.operands[0]),
        _ => b.as_constant(value).is_some(),
    })
}

/// Undoes the factors that smoothing gave to the columns of the weights.
fn compensated(b: &mut Builder, x: Value, weights: &Quantised) -> Result<Value> {
    let Some(multipliers) = &weights.multipliers else { return Ok(x) };
    let multipliers = b.constant(multipliers.clone());
    let multipliers = b.cast(multipliers, b.dtype(x))?;
    multiplied(b, x, multipliers)
}

/// Gathers the levels and the scales of some rows of a table.
fn look_up(b: &mut Builder, gather: &Op, index: Value, table: &Quantised) -> Result<Value> {
    let Op::Gather { shape, coordinates } = gather else { unreachable!("an embedding is a gather") };
    let [levels, scales] = [&table.levels, &table.scales].map(|tensor| b.constant(tensor.clone()));
    let levels = b.op(gather.clone(), &[levels, index])?;
    let (shape, group) = match (table.format.group, Dim::vars(shape).pop()) {
        (Some(length), Some(column)) => (shape.clone(), column / length),
        _ => ([&shape[..shape.len() - 1], &[Dim::ONE]].concat(), Dim::ZERO),
    };
    let coordinates = vec![coordinates[0].clone(), Coordinate::Mapped(group)];
    let scales = b.op(Op::Gather { shape, coordinates }, &[scales, index])?;
    let scales = b.cast(scales, DType::F32)?;
    let rows = dequantised(b, levels, scales, DType::F32)?;
    compensated(b, rows, table)
}

impl Recipe<'_> {
    /// An operand whose source has made the round trip.
    fn rounded(&self, rewriter: &mut Rewriter, done: &mut Rounded, operand: Value) -> Result<Value> {
        let (mut source, mut views) = (operand, Vec::new());
        while let Some(view) = rewriter.producer(source).filter(|node| node.op.is_view()) {
            views.push(&view.op);
            source = view.operands[0];
        }
        if let std::collections::hash_map::Entry::Vacant(entry) = done.entry(source) {
            let floats = rewriter.copy_of(source);
            entry.insert(round_trip(&mut rewriter.new, floats, self.ranges[&source])?);
        }
        views.into_iter().rev().try_fold(done[&source], |value, view| rewriter.new.op(view.clone(), &[value]))
    }

    fn linear(&self, b: &mut Builder, layer: &Layer, mut x: Value, weights: &Quantised) -> Result<Value> {
        let is_static = self.points.readers.contains_key(&layer.result());
        if is_static && weights.format.group.is_none() {
            let rows = by_rows(b, weights, b.dtype(x))?;
            let columns = b.transpose(rows, vec![1, 0])?;
            return b.op(layer.node.op.clone(), &[x, columns]);
        }
        x = compensated(b, x, weights)?;
        if self.activations == Activations::Dynamic && layer.weights.row_length().is_multiple_of(BLOCK) {
            x = b.op(Composite::RoundBlocks { length: BLOCK }, &[x])?;
        }
        let zero = if weights.format.four_bits { NIBBLE_ZERO } else { 0 };
        let zero = Tensor::from_fn(weights.scales.dtype(), vec![1, 1], |_| zero.into());
        let [levels, scales, zero] = [&weights.levels, &weights.scales, &zero].map(|tensor| b.constant(tensor.clone()));
        b.op(Composite::ScaledMatMul, &[x, levels, scales, zero])
    }

    /// The result of a node that has just one, as the quantised graph computes it.
    pub fn result(&self, rewriter: &mut Rewriter, done: &mut Rounded, node: &Node) -> Result<Value> {
        let result = node.results[0];
        let mut operands = rewriter.operands(node);
        for &position in self.points.readers.get(&result).into_iter().flatten() {
            operands[position] = self.rounded(rewriter, done, node.operands[position])?;
        }
        let dtype = rewriter.old.ty(result).dtype;
        let b = &mut rewriter.new;
        let Some(&(layer, weights)) = self.layers.get(&result) else { return b.op(node.op.clone(), &operands) };
        let computed = match layer.kind {
            Kind::Linear => self.linear(b, layer, operands[0], weights)?,
            Kind::Embedding => look_up(b, &node.op, operands[1], weights)?,
            Kind::Convolution => {
                let filters = by_rows(b, weights, b.dtype(operands[0]))?;
                b.op(node.op.clone(), &[operands[0], filters])?
            }
        };
        b.cast(computed, dtype)
    }

    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        let mut done = Rounded::new();
        graph.rewrite(&mut |rewriter, node| {
            let [result] = node.results[..] else { return Ok(None) };
            let is_output = self.points.outputs.contains(&result);
            if !is_output && !self.layers.contains_key(&result) && !self.points.readers.contains_key(&result) {
                return Ok(None);
            }
            let mut value = self.result(rewriter, &mut done, node)?;
            if is_output {
                value = round_trip(&mut rewriter.new, value, self.ranges[&result])?;
                done.insert(result, value);
            }
            Ok(Some(vec![value]))
        })
    }
}
