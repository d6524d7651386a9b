//! Matrix products and convolutions of quantised operands.
//!
//! An integer kernel takes one constant zero point for each operand. Any other is applied to its sums:
//!
//! ```text
//! sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za)
//! ```

use vitric_build::Tensor;
use vitric_build::formulas::norm::affine;
use vitric_build::formulas::product::linear;
use vitric_build::formulas::quantise::{constant, uniform};
use vitric_build::formulas::window::span;
use vitric_ir::{Composite, DType, Dim, Op, Product, Result, ensure};

use super::Maybe;
use super::convolution::{Geometry, convolve, taps_of};
use super::product::transposed;
use super::quantise::{dynamically, levels, nibbles};
use crate::call::{Call, Unused};
use crate::sizes::single;

rules! { call;
    "MatMulInteger"(a: Tensor, b: Tensor, a_zero: Maybe, b_zero: Maybe) => sums(call, [a, b], [a_zero, b_zero])?;
    "QLinearMatMul"(
        a: Tensor, a_scale: Tensor, a_zero: Maybe, b: Tensor, b_scale: Tensor, b_zero: Maybe, scale: Tensor, zero: Tensor
    ) => levels(scaled_product(call, [a, b], [a_scale, b_scale], [a_zero, b_zero])?, scale, Some(zero), zero.dtype())?;
    "ms:MatMulIntegerToFloat"(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Maybe, b_zero: Maybe, bias: Maybe) => {
        affine(scaled_product(call, [a, b], [a_scale, b_scale], [a_zero, b_zero])?, [None, bias]).cast(a_scale.dtype())
    };
    "ms:DynamicQuantizeMatMul"(x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Maybe, bias: Maybe) => {
        let [a, a_scale, a_zero] = dynamically(x);
        affine(scaled_product(call, [a, b], [a_scale, b_scale], [Some(a_zero), b_zero])?, [None, bias])
    };
    "ms:QGemm"(
        a: Tensor, a_scale: Tensor, a_zero: Maybe, b: Tensor, b_scale: Tensor, b_zero: Maybe, bias: Maybe, scale: Maybe, zero: Maybe;
        alpha: f64 = 1.0, transA: bool, transB: bool
    ) => {
        let sums = sums(call, [transposed(a, transA), transposed(b, transB)], [a_zero, b_zero])?;
        let real = rescaled(sums, b_scale.float() * single(a_scale)? * alpha, bias);
        scale.map_or(Ok(real), |scale| levels(real, scale, zero, zero.unwrap_or(a).dtype()))?
    };
    "ConvInteger"(
        x: Tensor, weights: Tensor, x_zero: Maybe, weight_zero: Maybe;
        _group: Unused, _kernel_shape: Unused, _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused
    ) => convolved(call, [x, weights], [x_zero, weight_zero])?;
    "QLinearConv"(
        x: Tensor, x_scale: Tensor, x_zero: Maybe, weights: Tensor, weight_scale: Tensor, weight_zero: Maybe, scale: Tensor,
        zero: Tensor, bias: Maybe;
        _group: Unused, _kernel_shape: Unused, _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused
    ) => {
        let sums = convolved(call, [x, weights], [x_zero, weight_zero])?.move_axis(1, x.last());
        levels(rescaled(sums, weight_scale.float() * single(x_scale)?, bias), scale, Some(zero), zero.dtype())?.move_axis(x.last(), 1)
    };
    "ms:MatMulNBits"(
        x: Tensor, weights: Tensor, scales: Tensor, zeros: Maybe, blocks_of_columns: Maybe, bias: Maybe;
        K: usize, N: usize, bits: usize = 4, block_size: usize, accuracy_level: i64 = 0
    ) => {
        ensure!(blocks_of_columns.is_none() && [4, 8].contains(&bits), Unsupported, "`g_idx`, or {bits} bits");
        ensure!(block_size > 0 && block_size.is_multiple_of(2), Invalid, "the block size is {block_size}");
        let blocks = Blocks { rows: N, count: K.div_ceil(block_size), size: block_size, bits };
        call.cx.guard_equal(&x.ranked(1..)?.size(x.last()), &K.into());
        let rows = x.merge(0..x.last()).pad_axis(1, [Dim::ZERO, (blocks.count * block_size - K).into()], 0);
        let product = blocks.product(rows, weights, scales, zeros, accuracy_level == INT8_ACTIVATIONS)?;
        affine(product, [None, bias]).cast(x.dtype()).reshape(x.shape_with(x.last(), N))
    };
}

/// The level of accuracy at which a model lets activations be rounded to 8 bits.
const INT8_ACTIVATIONS: i64 = 4;

/// A zero point that a kernel can take, and otherwise 0 and the zero point as `i32`.
fn split_zero<'a>(zero: Maybe<'a>) -> Result<(i64, Maybe<'a>)> {
    let Some(zero) = zero.map(uniform) else { return Ok((0, None)) };
    let zero = if zero.elements() == 1 { single(zero)? } else { zero };
    Ok(zero.known().map_or_else(|| (0, Some(zero.cast(DType::I32))), |known| (known.int(), None)))
}

fn expect_bytes(operands: [Tensor; 2]) -> Result<()> {
    let [a, b] = operands.map(Tensor::dtype);
    ensure!([a, b].iter().all(|dtype| matches!(dtype, DType::I8 | DType::U8)), Unsupported, "operands of {a} and {b}");
    Ok(())
}

/// A vector for the left operand has a value for each row.
fn by_row(factor: Tensor) -> Tensor {
    if factor.rank() == 1 && factor.size(0) != 1 { factor.unsqueeze(1) } else { factor }
}

fn sums<'a>(call: &Call<'a, '_>, mut operands: [Tensor<'a>; 2], zeros: [Maybe<'a>; 2]) -> Result<Tensor<'a>> {
    expect_bytes(operands)?;
    call.agree(&mut operands, 2);
    let [a, b] = [operands[0].ranked(1..)?, operands[1].ranked(2..)?];
    let ((a_fixed, a_zero), (b_fixed, b_zero)) = (split_zero(zeros[0])?, split_zero(zeros[1])?);
    let is_matrix = b.rank() == 2 && a_zero.is_none_or(|zero| zero.rank() == 0);
    let rank = a.rank().max(b.rank());
    let (left, right) = if is_matrix { (a.merge(0..a.last()), b) } else { (a.with_rank(rank), b.with_rank(rank)) };
    let mut sums = left.apply(Op::MatMul(Product { output: DType::I32, zero_points: [a_fixed, b_fixed] }), &[right]);
    if let Some(zero) = a_zero {
        sums = sums + -(right.cast(DType::I32) - b_fixed).sum(&[right.last() - 1]) * by_row(zero);
    }
    if let Some(zero) = b_zero {
        let steps = left.cast(DType::I32) - a_zero.map_or(call.cx.scalar(DType::I32, a_fixed), by_row);
        sums = sums - steps.sum(&[left.last()]) * zero;
    }
    Ok(if is_matrix { sums.reshape(a.shape_with(a.last(), b.size(1))) } else { sums })
}

/// The product of the dequantised operands, as `f32`.
pub fn scaled_product<'a>(
    call: &Call<'a, '_>,
    operands: [Tensor<'a>; 2],
    scales: [Tensor<'a>; 2],
    zeros: [Maybe<'a>; 2],
) -> Result<Tensor<'a>> {
    Ok(rescaled(sums(call, operands, zeros)?, scales[1].float() * by_row(scales[0]), None))
}

/// The bias is in the units of the sums.
fn rescaled<'a>(sums: Tensor<'a>, scale: Tensor<'a>, bias: Maybe<'a>) -> Tensor<'a> {
    affine(sums.cast(DType::F32), [Some(scale), bias.map(|bias| bias.cast(DType::F32) * scale)])
}

fn convolved<'a>(call: &Call<'a, '_>, [x, weights]: [Tensor<'a>; 2], zeros: [Maybe<'a>; 2]) -> Result<Tensor<'a>> {
    expect_bytes([x, weights])?;
    let (geometry, groups) = (Geometry::of(call, taps_of(weights)?)?, call.attribute("group", Some(1))?);
    let ((x_fixed, x_zero), (weight_fixed, weight_zero)) = (split_zero(zeros[0])?, split_zero(zeros[1])?);
    let fill = x_zero.map_or(Ok(call.cx.scalar(DType::I32, x_fixed)), single)?;
    let (mut x, mut window) = geometry.over(x, fill)?;
    // A kernel pads with its own zero point, so another one is written out.
    for (own, axis) in window.iter_mut().enumerate().filter(|_| x_zero.is_some()) {
        let reach = (&axis.output - 1) * axis.stride + span(axis) - axis.before;
        x = x.pad_axis(
            2 + own,
            [std::mem::take(&mut axis.before).into(), (reach - x.size(2 + own)).greater(&Dim::ZERO)],
            fill,
        );
    }
    let product = |weights, zero| {
        convolve(x, weights, &window, groups, Product { output: DType::I32, zero_points: [x_fixed, zero] }, None)
    };
    let mut sums = product(weights, weight_fixed);
    let mut steps = weights.cast(DType::I32) - weight_fixed;
    if let Some(zero) = weight_zero {
        sums = sums - product(call.cx.full(weights.dtype(), weights.shape(), 1), 0) * zero.along(1, x.rank());
        steps = steps - zero.along(0, x.rank());
    }
    Ok(x_zero.map_or(sums, |zero| sums + -steps.merge(1..x.rank()).sum(&[1]).along(1, x.rank()) * zero))
}

/// Weights whose rows are cut into blocks, each with its own scale and zero point.
struct Blocks {
    rows: usize,
    count: usize,
    size: usize,
    bits: usize,
}

/// The same elements in another shape. A constant stays one, so that its bytes are never copied.
fn reshaped(x: Tensor, shape: [usize; 2]) -> Tensor {
    let stored =
        constant(x).and_then(|own| vitric_ir::Tensor::new(own.dtype(), shape.into(), own.bytes().clone()).ok());
    stored.map_or_else(
        || x.reshape(shape.map(Dim::from).into()),
        |stored| x.cx.tensor(x.cx.build(|b| b.constant(stored))),
    )
}

impl Blocks {
    /// `x` times the transpose of the weights.
    fn product<'a>(
        &self,
        x: Tensor<'a>,
        weights: Tensor<'a>,
        scales: Tensor<'a>,
        zeros: Maybe<'a>,
        rounds: bool,
    ) -> Result<Tensor<'a>> {
        const ROUNDED_TOGETHER: usize = 32;
        const MIDDLE_BYTE: i32 = 128;
        let (cx, depth) = (x.cx, self.count * self.size);
        ensure!(weights.dtype() == DType::U8, Unsupported, "weights that are packed as {}", weights.dtype());
        let weights = reshaped(weights, [self.rows, depth * self.bits / 8]);
        let scales = reshaped(scales, [self.rows, self.count]);
        let zeros = match zeros {
            None => cx.full(scales.dtype(), vec![Dim::ONE; 2], 1 << (self.bits - 1)),
            Some(packed) if packed.dtype() == DType::U8 && self.bits == 4 => {
                nibbles(reshaped(packed, [self.rows, self.count.div_ceil(2)])).narrow(1, 0, self.count)
            }
            Some(plain) => reshaped(plain, [self.rows, self.count]),
        }
        .cast(scales.dtype());
        if !matches!(scales.dtype(), DType::F32 | DType::F16) {
            let levels = if self.bits == 4 { nibbles(weights) } else { weights }
                .split_axis(1, &[self.count.into(), self.size.into()]);
            cx.expect_result(Some(x.dtype()));
            return linear(x, ((levels.float() - zeros.unsqueeze(2)) * scales.unsqueeze(2)).merge(1..3), None);
        }
        let (weights, zeros) = match self.bits {
            4 => (weights, zeros),
            _ => ((weights ^ MIDDLE_BYTE).bitcast(DType::I8), zeros - MIDDLE_BYTE),
        };
        let rounds = rounds && x.dtype() == DType::F32 && self.size.is_multiple_of(ROUNDED_TOGETHER);
        let x = if rounds { x.apply(Composite::RoundBlocks { length: ROUNDED_TOGETHER }, &[]) } else { x };
        Ok(x.apply(Composite::ScaledMatMul, &[weights, scales, zeros]))
    }
}
