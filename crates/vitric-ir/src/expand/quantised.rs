//! Affine quantisation, and the product over quantised weights.

use crate::{Binary, Builder, Combine, Composite, DType, Dim, Nan, Op, Result, Scalar, Tensor, Unary, Value};

pub fn quantize(b: &mut Builder, operands: &[Value], to: DType, [least, greatest]: [i64; 2]) -> Result<Value> {
    let (x, multiplier, zero) = (operands[0], operands[1], operands[2]);
    let steps = b.map(Binary::Mul, &[x, multiplier])?;
    let whole = b.map(Unary::Round, &[steps])?;
    let level = b.map(Binary::Add, &[whole, zero])?;
    let level = b.map_scalar(Binary::Max(Nan::Propagate), level, least)?;
    let level = b.map_scalar(Binary::Min(Nan::Propagate), level, greatest)?;
    b.cast(level, to)
}

pub fn dequantize(b: &mut Builder, operands: &[Value]) -> Result<Value> {
    let (x, scale, zero) = (operands[0], operands[1], operands[2]);
    let is_symmetric = b.as_constant(zero).is_some_and(|zero| zero.shape().is_empty() && zero.get(0).float() == 0.0);
    let level = b.cast(x, DType::F32)?;
    let steps = if is_symmetric { level } else { b.map(Binary::Sub, &[level, zero])? };
    b.map(Binary::Mul, &[steps, scale])
}

pub fn round_blocks(b: &mut Builder, x: Value, length: usize) -> Result<Value> {
    let (dtype, shape) = (b.dtype(x), b.shape(x));
    let blocks = b.reshape(x, vec![b.ty(x).elements() / length, length.into()])?;
    let blocks = b.cast(blocks, DType::F32)?;
    let magnitudes = b.map(Unary::Abs, &[blocks])?;
    let greatest = b.reduce(Combine::Max(Nan::Propagate), magnitudes, &[1])?;
    let greatest = b.map_scalar(Binary::Max(Nan::Propagate), greatest, Composite::LEAST_BLOCK)?;
    let levels = b.scalar(DType::F32, 127);
    let multiplier = b.map(Binary::Div, &[levels, greatest])?;
    let steps = b.map(Binary::Mul, &[blocks, multiplier])?;
    let whole = b.map(Unary::Round, &[steps])?;
    let scale = b.map(Binary::Div, &[greatest, levels])?;
    let rounded = b.map(Binary::Mul, &[whole, scale])?;
    let rounded = b.cast(rounded, dtype)?;
    b.reshape(rounded, shape)
}

/// The two halves of each byte, the low one first, along the last axis.
pub fn unpack_nibbles(b: &mut Builder, bytes: Value) -> Result<Value> {
    let mut shape = b.shape(bytes);
    let last = shape.len() - 1;
    shape[last] = &shape[last] * 2;
    let twice = b.view(bytes, shape.clone(), |at| [&at[..last], &[&at[last] / 2]].concat())?;
    let shifts = b.constant(Tensor::from_fn(DType::U8, vec![2], |half| Scalar::Int(4 * half as i64)));
    let shifts = b.view(shifts, vec![shape[last].clone()], |at| vec![&at[0] % 2])?;
    let shifted = b.map(Binary::ShiftRight, &[twice, shifts])?;
    b.map_scalar(Binary::And, shifted, 0xf)
}

pub fn scaled_mat_mul(b: &mut Builder, operands: &[Value]) -> Result<Value> {
    let (x, mut weights) = (operands[0], operands[1]);
    if b.dtype(weights) == DType::U8 {
        weights = unpack_nibbles(b, weights)?;
    }
    let shape = b.shape(weights);
    let groups = b.shape(operands[2]).remove(1);
    let weights = b.reshape(weights, vec![shape[0].clone(), groups.clone(), &shape[1] / &groups])?;
    let mut per_group = |factor: Value| {
        let factor = b.cast(factor, DType::F32)?;
        b.reshape(factor, [b.shape(factor), vec![Dim::ONE]].concat())
    };
    let (scales, zeros) = (per_group(operands[2])?, per_group(operands[3])?);
    let weights = b.cast(weights, DType::F32)?;
    let weights = b.map(Binary::Sub, &[weights, zeros])?;
    let weights = b.map(Binary::Mul, &[weights, scales])?;
    let weights = b.cast(weights, b.dtype(x))?;
    let weights = b.reshape(weights, shape)?;
    let weights = b.transpose(weights, vec![1, 0])?;
    b.op(Op::MatMul(b.dtype(x).into()), &[x, weights])
}
