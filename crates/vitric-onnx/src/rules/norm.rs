//! Normalisation.

use itertools::Itertools;
use vitric_build::formulas::norm::{affine, normalised, p_norm, variance_and_mean};
use vitric_build::{Tensor, formulas};
use vitric_ir::{Combine, DType, Dim, Result, WindowAxis, ensure};

use super::{Maybe, on};
use crate::call::Unused;

rules! { call;
    "BatchNormalization"(
        x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor;
        epsilon: f64 = 1e-5, training_mode: bool, _momentum: Unused, _spatial: Unused
    ) => {
        ensure!(!training_mode && !call.wants(1), Unsupported, "training mode; export the model for inference");
        let [scale, bias, mean, variance] = [scale, bias, mean, variance].map(|it| it.float().along(x.rank().min(2).saturating_sub(1), x.rank()));
        let factor = scale / (variance + epsilon).sqrt();
        on(x, |x| x * factor + (bias - mean * factor))
    };
    "InstanceNormalization"(x: Tensor, scale: Tensor, bias: Tensor; epsilon: f64 = 1e-5) => {
        let rows = normalised(x, x.ranked(3..)?.rank() - 2, epsilon, true)?;
        affine(rows, [scale, bias].map(|it| Some(it.along(1, x.rank())))).cast(x.dtype())
    };
    "GroupNormalization"(x: Tensor, scale: Tensor, bias: Tensor; num_groups: usize, epsilon: f64 = 1e-5, _stash_type: Unused) => {
        ensure!(num_groups > 0, Invalid, "there are no groups");
        let groups = x.ranked(2..)?.split_axis(1, &[num_groups.into(), x.size(1) / num_groups]);
        let rows = normalised(groups, x.rank() - 1, epsilon, true)?;
        // The scale and the bias were first for each group, and are now for each channel.
        let rows = if call.opset < 21 { rows } else { rows.reshape(x.shape()) };
        affine(rows, [scale, bias].map(|it| Some(it.along(1, rows.rank())))).reshape(x.shape()).cast(x.dtype())
    };
    "LayerNormalization"(x: Tensor, scale: Tensor, bias: Maybe; axis: i64 = -1, epsilon: f64 = 1e-5, stash_type: DType = DType::F32) => {
        let axes = (x.ranked(1..)?.axis(axis)?..x.rank()).collect_vec();
        let result = affine(normalised(x, axes.len(), epsilon, true)?, [Some(scale), bias]).cast(x.dtype());
        let [variance, mean] = variance_and_mean(x.float(), &axes, call.cx.scalar(DType::I64, 0));
        [result, mean.cast(stash_type), (variance + epsilon).rsqrt().cast(stash_type)]
    };
    "RMSNormalization SimplifiedLayerNormalization"(x: Tensor, scale: Tensor; axis: i64 = -1, epsilon: f64 = 1e-5, _stash_type: Unused) => {
        (normalised(x, x.rank() - x.ranked(1..)?.axis(axis)?, epsilon, false)? * scale).cast(scale.dtype())
    };
    "ms:SkipLayerNormalization"(x: Tensor, skip: Tensor, scale: Tensor, shift: Maybe, bias: Maybe; epsilon: f64 = 1e-12) => {
        let [x, skip] = call.operands([x, skip])?;
        after_skip(x, skip, bias, [Some(scale), shift], epsilon, true)?
    };
    "ms:SkipSimplifiedLayerNormalization"(x: Tensor, skip: Tensor, scale: Tensor, bias: Maybe; epsilon: f64 = 1e-12) => {
        let [x, skip] = call.operands([x, skip])?;
        after_skip(x, skip, bias, [Some(scale), None], epsilon, false)?
    };
    "ms:EmbedLayerNormalization"(
        ids: Tensor, segments: Maybe, words: Tensor, places: Tensor, kinds: Maybe, scale: Tensor, shift: Tensor,
        mask: Maybe, positions: Maybe; epsilon: f64 = 1e-12, _mask_index_type: Unused
    ) => {
        let sum = words.take(0, ids.ranked(2..=2)?).float() + places.take(0, positions.unwrap_or(ids.positions(1)));
        let sum = kinds.zip(segments).map_or(sum, |(kinds, segments)| sum + kinds.take(0, segments));
        let lengths = mask.map_or(call.cx.full(DType::I32, vec![ids.size(0)], 0), |mask| mask.eq(1).cast(DType::I32).sum(&[1]).flatten());
        [affine(normalised(sum, 1, epsilon, true)?, [Some(scale), Some(shift)]).cast(words.dtype()), lengths, sum.cast(words.dtype())]
    };
    "MeanVarianceNormalization"(x: Tensor; axes: Vec<i64> = vec![0, 2, 3], epsilon: f64 = 1e-9) => {
        let axes = x.axes(&axes)?.into_iter().sorted().collect_vec();
        let [variance, mean] = variance_and_mean(x.float(), &axes, call.cx.scalar(DType::I64, 0));
        on(x, |x| (x - mean) / (variance.sqrt() + epsilon))
    };
    "LpNormalization"(x: Tensor; axis: i64 = -1, p: usize = 2) => {
        let norm = p_norm(x.float(), p as f64, &[x.ranked(1..)?.axis(axis)?])?;
        on(x, |x| (x / norm).unless(norm.eq(0), 0))
    };
    "LRN"(x: Tensor; size: usize, alpha: f64 = 1e-4, beta: f64 = 0.75, bias: f64 = 1.0) => {
        ensure!(size > 0, Invalid, "the size is 0");
        let channels = WindowAxis { taps: size, stride: 1, dilation: 1, before: (size - 1) / 2, output: x.ranked(2..)?.size(1) };
        let squares = x.float().square().reshape(vec![x.size(0), x.size(1), x.shape()[2..].iter().product::<Dim>()]);
        let sums = formulas::pool::pool(squares.transpose(1, 2), &[channels], Combine::Sum).transpose(1, 2).reshape(x.shape());
        on(x, |x| x / (sums * (alpha / size as f64) + bias).pow(beta))
    };
}

/// The norm of a sum, its mean, the reciprocal of its deviation, and that sum.
fn after_skip<'a>(
    x: Tensor<'a>,
    skip: Tensor<'a>,
    bias: Maybe<'a>,
    weights: [Maybe<'a>; 2],
    epsilon: f64,
    centred: bool,
) -> Result<[Tensor<'a>; 4]> {
    let sum = affine(x.float(), [None, bias]) + skip;
    let mean = if centred { sum.mean(&[sum.last()]) } else { x.cx.full(sum.dtype(), sum.shape_with(sum.last(), 1), 0) };
    let spread = ((sum - mean).square().mean(&[sum.last()]) + epsilon).rsqrt();
    Ok([affine(normalised(sum, 1, epsilon, centred)?, weights).cast(x.dtype()), mean, spread, sum.cast(x.dtype())])
}
