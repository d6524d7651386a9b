//! Quantisation as PT2E writes it: float operators between a dequantise and a quantise.

use vitric_build::formulas::product::linear;
use vitric_build::formulas::quantise::{
    self, constant, dequantize, dequantize_groups, in_groups, narrowed, per_block, uniform,
};
use vitric_build::{MAX, MIN, Number, Tensor};
use vitric_ir::{DType, Dim, Numeric, Result, bail, ensure};

use crate::argument::Unused;
use crate::context::Context;

rules! { cx;
    "quantized_decomposed::quantize_per_tensor{,.tensor,.tensor2}"(
        x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: Number, quant_max: Number, _dtype: Unused
    ) => {
        quantize(x, [scale, zero_point].map(|one| one.reshape(Vec::new())), quant_min, quant_max)
    };
    "quantized_decomposed::quantize_per_channel"(
        x: Tensor, scales: Tensor, zero_points: Tensor, axis: i64, quant_min: Number, quant_max: Number, _dtype: Unused
    ) => {
        let axis = x.axis(axis)?;
        quantize(x, [scales, zero_points].map(|vector| vector.along(axis, x.rank())), quant_min, quant_max)
    };
    "quantized_decomposed::quantize_per_token"(
        x: Tensor, scales: Tensor, zero_points: Tensor, quant_min: Number, quant_max: Number, _dtype: Unused
    ) => {
        quantize(x, [scales, zero_points], quant_min, quant_max)
    };
    "quantized_decomposed::quantize_per_channel_group"(
        x: Tensor, scales: Tensor, zero_points: Tensor, quant_min: Number, quant_max: Number, _dtype: Unused,
        group_size: Dim = 128
    ) => {
        let groups = in_groups(x, &group_size)?;
        quantize(groups, [scales, zero_points].map(|part| part.reshape(groups.shape_with(2, 1))), quant_min,
            quant_max).reshape(x.shape())
    };

    "quantized_decomposed::dequantize_per_tensor{,.tensor,.tensor2}"(
        x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: Number, quant_max: Number, _dtype: Unused,
        _out_dtype: Unused
    ) => {
        dequantize(narrowed(x, quant_min, quant_max), scale.reshape(Vec::new()), Some(zero_point.reshape(Vec::new())))
    };
    "quantized_decomposed::dequantize_per_channel"(
        x: Tensor, scales: Tensor, zero_points: Option<Tensor>, axis: i64, quant_min: Number, quant_max: Number,
        _dtype: Unused, _out_dtype: Unused
    ) => {
        let axis = x.axis(axis)?;
        let zero_points = zero_points.map(uniform);
        let along = |vector| if Tensor::rank(vector) == 0 { vector } else { vector.along(axis, x.rank()) };
        dequantize(narrowed(x, quant_min, quant_max), along(scales), zero_points.map(along))
    };
    "quantized_decomposed::dequantize_per_token"(
        x: Tensor, scales: Tensor, zero_points: Tensor, _quant_min: Unused, _quant_max: Unused, _dtype: Unused,
        _output_dtype: Unused
    ) => {
        dequantize(x, scales, Some(zero_points))
    };
    "quantized_decomposed::dequantize_per_channel_group"(
        x: Tensor, scales: Tensor, zero_points: Option<Tensor>, quant_min: Number, quant_max: Number, _dtype: Unused,
        group_size: Dim = 128, _output_dtype: Unused
    ) => dequantize_groups(narrowed(x, quant_min, quant_max), &group_size, scales, zero_points)?;

    "quantized_decomposed::choose_qparams.tensor"(
        x: Tensor, quant_min: f64, quant_max: f64, eps: f64, _dtype: Unused
    ) => {
        let [low, high] = [x.float().reduce_all(MIN).min(0), x.float().reduce_all(MAX).max(0)].map(Tensor::flatten);
        let scale = ((high - low) / (quant_max - quant_min)).max(eps);
        [scale, (quant_min - (low / scale).round()).max(quant_min).min(quant_max).cast(DType::I32)]
    };
    "quantized_decomposed::choose_qparams_symmetric.tensor"(
        x: Tensor, quant_min: f64, quant_max: f64, eps: f64, dtype: DType
    ) => {
        let scale = (x.float().abs().reduce_all(MAX).flatten() / ((quant_max - quant_min) / 2.0)).max(eps);
        [scale, cx.full(DType::I32, scale.shape(), if dtype == DType::U8 { 128 } else { 0 })]
    };
    "quantized_decomposed::choose_qparams_per_token"(x: Tensor, _dtype: Unused) => {
        let scale = x.float().abs().reduce(MAX, &[x.last()]).max(1e-5) / 127;
        [scale, cx.full(DType::F32, scale.shape(), 0)]
    };
    "quantized_decomposed::{choose_qparams_per_token_asymmetric,_choose_qparams_per_token_asymmetric_impl}"(
        x: Tensor, _dtype: Unused
    ) => {
        let [low, high] = [x.reduce(MIN, &[x.last()]).min(0), x.reduce(MAX, &[x.last()]).max(0)].map(Tensor::float);
        let scale = ((high - low) / 255).max(f64::from(f32::EPSILON));
        let [low, high] = [low / scale, high / scale];
        let zero = (-128.0 - low).only(((low - 128) + (high + 127)).gt(0), 127.0 - high).max(-128).min(127).round();
        [scale, if cx.declared.borrow().iter().flatten().all(|it| it.dtype.is_float()) { zero } else { zero.cast(DType::I32) }]
    };
    "torchao::choose_qparams_affine"(
        x: Tensor, mapping_type: String, block_size: Vec<Dim>, target_dtype: DType, quant_min: Option<f64>,
        quant_max: Option<f64>, eps: Option<f64>, _scale_dtype: Unused, zero_point_dtype: Option<DType>,
        keepdim: bool = false
    ) => {
        let (least, most) = target_dtype.limits();
        let range = [quant_min.unwrap_or(least.float()), quant_max.unwrap_or(most.float())];
        let [scale, zero] = affine_factors(extremes_of_blocks(x, &block_size, keepdim)?, &mapping_type, range, eps)?;
        let is_float = zero_point_dtype.map_or(mapping_type != "ASYMMETRIC", DType::is_float);
        [scale, if is_float { zero } else { zero.cast(DType::I32) }]
    };
    "_weight_int8pack_mm"(x: Tensor, mat2: Tensor, scales: Tensor) => {
        linear(x, dequantize(mat2, scales.unsqueeze(1), None), None)?
    };

    "torchao::quantize_affine"(
        x: Tensor, block_size: Vec<Dim>, scale: Tensor, zero_point: Tensor = 0, output_dtype: DType,
        quant_min: Option<Number>, quant_max: Option<Number>
    ) => {
        ensure!(output_dtype.is_integer(), Unsupported, "quantisation to {output_dtype}");
        let [least, most] = <[_; 2]>::from(output_dtype.limits()).map(|limit| cx.scalar(DType::I64, limit));
        quantize(x, [scale, zero_point].map(|factor| per_block(factor, x, &block_size)), quant_min.unwrap_or(least),
            quant_max.unwrap_or(most))
    };
    "torchao::dequantize_affine"(
        x: Tensor, block_size: Vec<Dim>, scale: Tensor, zero_point: Option<Tensor>, _input_dtype: Unused,
        quant_min: Number = -128, quant_max: Number = 127, _output_dtype: Unused
    ) => match &block_size[..] {
        [rows, size] if *rows == 1 && constant(x)
            .is_some() => dequantize_groups(narrowed(x, quant_min, quant_max), size, scale, zero_point)?,
        _ => dequantize(x, per_block(scale, x, &block_size), zero_point.map(|zero| per_block(zero, x, &block_size))),
    };
    "fake_quantize_per_tensor_affine{,.tensor_qparams,_cachemask}"(
        x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: Number, quant_max: Number
    ) => round_trip(cx, x, [scale, zero_point].map(|one| one.reshape(Vec::new())), quant_min, quant_max);
    "fake_quantize_per_channel_affine{,_cachemask}"(
        x: Tensor, scale: Tensor, zero_point: Tensor, axis: i64, quant_min: Number, quant_max: Number
    ) => {
        let axis = x.axis(axis)?;
        round_trip(cx, x, [scale, zero_point].map(|vector| vector.along(axis, x.rank())), quant_min, quant_max)
    };
}

/// The least and the greatest element of each block. Without `keepdim`, an axis that is one block is dropped.
fn extremes_of_blocks<'a>(x: Tensor<'a>, block: &[Dim], keepdim: bool) -> Result<[Tensor<'a>; 2]> {
    ensure!(block.len() == x.rank(), Invalid, "the block {block:?} does not have the rank of {}", x.ty());
    let counts: Vec<Dim> = x.shape().iter().zip(block).map(|(size, block)| size / block).collect();
    let split = x.reshape(counts.iter().zip(block).flat_map(|(count, size)| [count.clone(), size.clone()]).collect());
    let within: Vec<usize> = (0..x.rank()).map(|axis| 2 * axis + 1).collect();
    let kept = counts.iter().zip(block).filter(|(count, size)| keepdim || **count != 1 || **size == 1);
    let shape: Vec<Dim> = kept.map(|(count, _)| count.clone()).collect();
    Ok([MIN, MAX].map(|extreme| split.reduce(extreme, &within).reshape(shape.clone())))
}

/// The scale and the zero point that torchao chooses. Like torchao, it rounds each step to the dtype of the extremes.
fn affine_factors<'a>(
    [low, high]: [Tensor<'a>; 2],
    mapping: &str,
    [least, most]: [f64; 2],
    eps: Option<f64>,
) -> Result<[Tensor<'a>; 2]> {
    let (low, high) = (low.min(0), high.max(0));
    let least_normal = if low.dtype() == DType::F16 { 2f64.powi(-14) } else { f32::MIN_POSITIVE.into() };
    let scale = match mapping {
        "SYMMETRIC" => high.max(-low) / ((most - least) / 2.0),
        "SYMMETRIC_NO_CLIPPING_ERR" => (low / least).max(high / most),
        "ASYMMETRIC" => (high - low) / (most - least),
        other => bail!(Unsupported, "the mapping {other}"),
    };
    let scale = scale.max(eps.unwrap_or(least_normal));
    let middle = || low.cx.full(low.dtype(), low.shape(), ((most + least + 1.0) / 2.0).trunc());
    Ok([scale, if mapping == "ASYMMETRIC" { (least - (low / scale).round()).max(least).min(most) } else { middle() }])
}

/// To the dtype of the call's result.
fn quantize<'a>(x: Tensor<'a>, factors: [Tensor<'a>; 2], least: Number<'a>, most: Number<'a>) -> Tensor<'a> {
    quantise::quantize(x, factors, [least, most], x.cx.result_dtype())
}

/// Quantises and dequantises. A second result is the mask that only the backward pass uses.
fn round_trip<'a>(
    cx: &'a Context,
    x: Tensor<'a>,
    [scale, zero]: [Tensor<'a>; 2],
    least: Number<'a>,
    most: Number<'a>,
) -> Vec<Tensor<'a>> {
    let rounded = (quantise::quantize(x, [scale, zero], [least, most], DType::F32) - zero) * scale;
    [rounded].into_iter().chain((1..cx.results()).map(|result| cx.zeros_as_declared(result))).collect()
}
