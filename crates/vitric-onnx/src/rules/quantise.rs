//! Quantising and dequantising, and the operators that are a formula of floats between the two.

use itertools::Itertools;
use vitric_build::formulas::quantise::{constant, dequantize, quantize, uniform};
use vitric_build::{MAX, MIN, Tensor};
use vitric_ir::{Binary, Composite, DType, Dim, Numeric, Result, ensure};

use super::Maybe;
use super::activation::leaky;
use super::arithmetic::convert;
use super::index::take;
use super::pool::{average, image_axes};
use super::shape::join;
use crate::call::Unused;
use crate::sizes::single;
use crate::weights::{NIBBLE_BIAS, UINT4, dtype};

rules! { call;
    "QuantizeLinear ms:QuantizeLinear"(
        x: Tensor, scale: Tensor, zero: Maybe;
        axis: i64 = 1, block_size: usize = 0, output_dtype: i64 = 0, saturate: bool = true, precision: i64 = 0
    ) => {
        const INT4: i64 = 22;
        let is_unsigned = zero.map_or(output_dtype == i64::from(UINT4), |zero| call.reader.is_unsigned_nibbles(zero));
        let to = match (zero, output_dtype) {
            (Some(zero), _) => zero.dtype(),
            (None, 0) => DType::U8,
            (None, code) => if is_unsigned || code == INT4 { DType::I4 } else { dtype(code)? },
        };
        let zero = zero.unwrap_or(call.cx.scalar(DType::F32, if is_unsigned { -i32::from(NIBBLE_BIAS) } else { 0 }));
        let [scale, zero] = [spread(scale, x, axis, block_size)?, spread(zero, x, axis, block_size)?];
        let divided_in = if precision == 0 { scale.dtype() } else { dtype(precision)? };
        let result = match to.is_float() {
            true => convert(x.float() / scale + zero, to, saturate),
            false if divided_in == DType::F32 => quantised(x, scale, zero, to),
            false => quantised((x.cast(divided_in).float() / scale).cast(divided_in), call.cx.scalar(DType::F32, 1), zero, to),
        };
        if is_unsigned {
            call.reader.mark_unsigned_nibbles(result);
        }
        result
    };
    "DequantizeLinear ms:DequantizeLinear"(x: Tensor, scale: Tensor, zero: Maybe; axis: i64 = 1, block_size: usize = 0, output_dtype: i64 = 0) => {
        let zero = zero.or_else(|| call.reader.is_unsigned_nibbles(x).then(|| call.cx.scalar(DType::F32, -i32::from(NIBBLE_BIAS))));
        let to = if output_dtype == 0 { scale.dtype() } else { dtype(output_dtype)? };
        dequantised(x, scale, zero, axis, block_size)?.cast(to)
    };
    "DynamicQuantizeLinear"(x: Tensor) => dynamically(x);
    "ms:GatherBlockQuantized"(
        table: Tensor, indices: Tensor, scales: Tensor, zeros: Maybe;
        gather_axis: i64 = 0, quantize_axis: i64 = 1, block_size: usize = 128, bits: usize = 4
    ) => {
        let (axis, blocks) = (table.ranked(2..)?.axis(gather_axis)?, table.axis(quantize_axis)?);
        ensure!(axis != blocks && [4, 8].contains(&bits), Unsupported, "blocks along the axis of the indices, or {bits} bits");
        let blocks = if blocks > axis { blocks + indices.rank() - 1 } else { blocks };
        let is_bytes = table.dtype() == DType::U8;
        let rows = |x| take(call, x, axis, indices).map(|rows| if is_bytes && bits == 4 { nibbles(rows) } else { rows });
        let scales = take(call, scales, axis, indices)?;
        let middle = if is_bytes { 1 << (bits - 1) } else if call.reader.is_unsigned_nibbles(table) { -i32::from(NIBBLE_BIAS) } else { 0 };
        let zeros = zeros.map(rows).transpose()?.map_or(call.cx.scalar(DType::F32, middle), |zeros| zeros.narrow(blocks, 0, scales.size(blocks)));
        dequantised(rows(table)?, scales, Some(zeros), blocks as i64, block_size)?.cast(scales.dtype())
    };

    "ms:QLinearAdd ms:QLinearMul"(
        a: Tensor, a_scale: Tensor, a_zero: Maybe, b: Tensor, b_scale: Tensor, b_zero: Maybe, scale: Tensor, zero: Maybe
    ) => {
        let [left, right] = call.operands([floats(a, a_scale, a_zero)?, floats(b, b_scale, b_zero)?])?;
        levels(if call.operator() == "QLinearAdd" { left + right } else { left * right }, scale, zero, a.dtype())?
    };
    "ms:QLinearSigmoid"(x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe) => {
        levels(floats(x, x_scale, x_zero)?.sigmoid(), scale, zero, x.dtype())?
    };
    "ms:QLinearLeakyRelu"(x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe; alpha: f64 = 0.01) => {
        levels(leaky(floats(x, x_scale, x_zero)?, alpha), scale, zero, x.dtype())?
    };
    "ms:QLinearSoftmax"(x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe; axis: i64 = -1, opset: i64) => {
        let (axis, real) = (x.ranked(1..)?.axis(axis)?, floats(x, x_scale, x_zero)?);
        let rows = if opset < 13 { real.merge(axis..x.rank()) } else { real };
        levels(rows.apply(Composite::Softmax { axis, log: false, safe: false }, &[]).reshape(x.shape()), scale, zero, x.dtype())?
    };
    "ms:QLinearGlobalAveragePool"(x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe; channels_last: bool) => {
        let axes = image_axes(x)?.into_iter().map(|axis| axis - usize::from(channels_last)).collect_vec();
        levels(floats(x, x_scale, x_zero)?.mean(&axes), scale, zero, x.dtype())?
    };
    "ms:QLinearAveragePool"(
        x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe; kernel_shape: Vec<usize>, count_include_pad: bool,
        channels_last: bool, _strides: Unused, _pads: Unused, _auto_pad: Unused, _ceil_mode: Unused
    ) => {
        let channels = if channels_last { x.last() } else { 1 };
        let means = average(call, floats(x, x_scale, x_zero)?.move_axis(channels, 1), kernel_shape, count_include_pad)?;
        levels(means.move_axis(1, channels), scale, zero, x.dtype())?
    };
    "ms:QLinearConcat"(scale: Tensor, zero: Tensor, parts: Vec<Tensor>; axis: i64) => {
        let again = |(x, x_scale, x_zero)| levels(floats(x, x_scale, Some(x_zero))?, scale, Some(zero), zero.dtype());
        join(&parts.into_iter().tuples().map(again).collect::<Result<Vec<_>>>()?, axis)?
    };
}

/// Whether an operator may be given `int4` and `uint4`.
pub fn takes_nibbles(operator: &str) -> bool {
    ["QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Identity", "Shape"].contains(&operator)
}

/// Both halves of each byte along the last axis, the low one first.
pub fn nibbles(bytes: Tensor) -> Tensor {
    let shifts = (bytes.cx.iota(&2.into()) * 4).cast(DType::I32);
    (bytes.cast(DType::I32).unsqueeze(bytes.rank()).binary(Binary::ShiftRight, shifts) & 0xf)
        .merge(bytes.last()..bytes.rank() + 1)
}

/// A scale or a zero point for all of `x`, for each place along an axis or for each block there, so that it broadcasts.
fn spread<'a>(factor: Tensor<'a>, x: Tensor<'a>, axis: i64, block: usize) -> Result<Tensor<'a>> {
    let factor = uniform(factor);
    if factor.elements() == 1 {
        return single(factor);
    }
    let axis = x.axis(axis)?;
    if block == 0 {
        return Ok(factor.ranked(1..=1)?.along(axis, x.rank()));
    }
    x.cx.guard_equal(&factor.size(axis), &x.size(axis).div_ceil(block));
    Ok(factor.ranked(x.rank()..=x.rank())?.view_axis(axis, &[x.size(axis)], |at| &at[0] / block))
}

fn dequantised<'a>(x: Tensor<'a>, scale: Tensor<'a>, zero: Maybe<'a>, axis: i64, block: usize) -> Result<Tensor<'a>> {
    // Whole blocks of a matrix are written as `[rows, blocks, block]`, the form that becomes a scaled product.
    if block > 1 && x.rank() == 2 && scale.rank() == 2 && x.size(x.axis(axis)?) % block == 0 {
        let axis = x.axis(axis)?;
        let rows = x.transpose(axis, 1);
        let by_block =
            |factor: Tensor<'a>| if factor.rank() == 2 { factor.transpose(axis, 1).unsqueeze(2) } else { factor };
        let blocks = rows.split_axis(1, &[rows.size(1) / block, Dim::from(block)]);
        return Ok(dequantize(blocks, by_block(scale), zero.map(uniform).map(by_block))
            .reshape(rows.shape())
            .transpose(axis, 1));
    }
    Ok(dequantize(x, spread(scale, x, axis, block)?, zero.map(|zero| spread(zero, x, axis, block)).transpose()?))
}

/// `round(x / scale) + zero` within the range of `to`. A constant scale of a computed tensor becomes a multiplier, which
/// fuses into the kernel before. That moves a value only where the rounding of `x` itself could.
pub fn quantised<'a>(x: Tensor<'a>, scale: Tensor<'a>, zero: Tensor<'a>, to: DType) -> Tensor<'a> {
    let bounds = <[_; 2]>::from(to.limits()).map(|bound| x.cx.scalar(DType::I64, bound));
    match constant(scale).and(x.producer()) {
        Some(_) => quantize(x, [scale, zero], bounds, to),
        None => quantize(x.cast(DType::F32) / scale, [x.cx.scalar(DType::F32, 1), zero], bounds, to),
    }
}

/// Dequantises with one scale.
fn floats<'a>(x: Tensor<'a>, scale: Tensor<'a>, zero: Maybe<'a>) -> Result<Tensor<'a>> {
    Ok(dequantize(x, single(scale)?, zero.map(single).transpose()?))
}

/// Quantises with one scale.
pub fn levels<'a>(x: Tensor<'a>, scale: Tensor<'a>, zero: Maybe<'a>, to: DType) -> Result<Tensor<'a>> {
    Ok(quantised(x, single(scale)?, zero.map_or(Ok(x.cx.scalar(to, 0)), single)?, to))
}

/// `u8` levels that span the values and 0, with their scale and zero point.
pub fn dynamically(x: Tensor) -> [Tensor; 3] {
    const STEPS: i32 = 255;
    let (least, most) = (x.reduce_all(MIN).min(0), x.reduce_all(MAX).max(0));
    let scale = ((most - least) / STEPS).unless(most.eq(least), 1);
    let zero = (-least / scale).max(0).min(STEPS).round();
    [quantised(x, scale, zero, DType::U8), scale, zero.cast(DType::U8)]
}
