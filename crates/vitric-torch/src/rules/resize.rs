//! Interpolation to another size, one axis at a time. Coordinates are rounded to `f32` wherever PyTorch's are.

use vitric_build::Tensor;
use vitric_build::formulas::resize::{Axis, cubic_weight};
use vitric_build::formulas::transcendental::sinc;
use vitric_ir::{Dim, Result, bail, ensure};

use crate::context::Context;
use crate::number;

type Sizes = Option<Vec<Dim>>;
type Scale = Option<f64>;
type Scales = Option<Vec<Scale>>;

rules! { cx;
    "upsample_nearest{1,2,3}d.vec _upsample_nearest_exact{1,2,3}d.vec _upsample_inter_area2d.vec"(
        x: Tensor, output_size: Sizes, scale_factors: Scales
    ) => resize(cx, x, output_size, false, scale_factors)?;
    "upsample_{linear1d,bilinear2d,bicubic2d,trilinear3d}.vec _upsample_{bilinear,bicubic,lanczos}2d_aa.vec"(
        x: Tensor, output_size: Sizes, align_corners: bool, scale_factors: Scales
    ) => {
        resize(cx, x, output_size, align_corners, scale_factors)?
    };
    "upsample_nearest1d _upsample_nearest_exact1d"(x: Tensor, output_size: Sizes, scales: Scale) => {
        resize(cx, x, output_size, false, Some(vec![scales]))?
    };
    "upsample_nearest2d _upsample_nearest_exact2d _upsample_inter_area2d"(
        x: Tensor, output_size: Sizes, scales_h: Scale, scales_w: Scale
    ) => resize(cx, x, output_size, false, Some(vec![scales_h, scales_w]))?;
    "upsample_nearest3d _upsample_nearest_exact3d"(
        x: Tensor, output_size: Sizes, scales_d: Scale, scales_h: Scale, scales_w: Scale
    ) => {
        resize(cx, x, output_size, false, Some(vec![scales_d, scales_h, scales_w]))?
    };
    "upsample_linear1d"(x: Tensor, output_size: Sizes, align_corners: bool, scales: Scale) => {
        resize(cx, x, output_size, align_corners, Some(vec![scales]))?
    };
    "upsample_bi{linear,cubic}2d _upsample_{bilinear,bicubic,lanczos}2d_aa"(
        x: Tensor, output_size: Sizes, align_corners: bool, scales_h: Scale, scales_w: Scale
    ) => {
        resize(cx, x, output_size, align_corners, Some(vec![scales_h, scales_w]))?
    };
    "upsample_trilinear3d"(
        x: Tensor, output_size: Sizes, align_corners: bool, scales_d: Scale, scales_h: Scale, scales_w: Scale
    ) => {
        resize(cx, x, output_size, align_corners, Some(vec![scales_d, scales_h, scales_w]))?
    };
}

/// Resizes to the given sizes or by the given factors, with the method in the operator's name.
fn resize<'a>(cx: &'a Context, x: Tensor<'a>, sizes: Sizes, corners: bool, scales: Scales) -> Result<Tensor<'a>> {
    let named = |word| cx.operator.get().contains(word);
    ensure!(named("nearest") || x.is_float(), Unsupported, "interpolation of integers");
    let axes = (2..x.ranked(3..)?.rank()).rev().map(|axis| {
        let factor = scales.as_ref().and_then(|scales| *scales.get(axis - 2)?).filter(|&factor| factor > 0.0);
        let output = match &sizes {
            Some(sizes) => sizes.get(axis - 2).cloned()?,
            None => number::scaled(&x.size(axis), factor?).ok()?,
        };
        Some(Axis { x, axis, input: x.size(axis), output, corners, factor })
    });
    let Some(mut axes) = axes.collect::<Option<Vec<_>>>() else {
        bail!(Invalid, "an axis has neither a size nor a factor")
    };
    let growth =
        axes.iter().map(Axis::fraction).fold(Dim::ZERO, |most, [input, output]| most.greater(&(output - input)));
    // Whole lines are combined far faster than the neighbours within one, so a picture that shrinks loses lines first.
    let shrinks = |axis: &Axis| axis.output.typical() < axis.input.typical();
    let lines_first = if shrinks(&axes[0]) { named("_aa") } else { axes.iter().any(shrinks) };
    if lines_first {
        axes.reverse();
    }
    Ok(axes.into_iter().fold(x, |x, axis| {
        let axis = Axis { x, ..axis };
        match () {
            _ if named("nearest") => axis.nearest(named("exact")),
            _ if named("area") => axis.by_area(&growth),
            _ if axis.input == axis.output && (named("linear") || named("_aa")) => x,
            _ if named("lanczos") => axis.smoothed(3, |distance| sinc(distance) * sinc(distance / 3)),
            _ if named("cubic2d_aa") => axis.smoothed(2, |distance| cubic_weight(distance, -0.5)),
            _ if named("_aa") => axis.smoothed(1, |distance| 1.0 - distance),
            _ if named("cubic") => axis.cubic(),
            _ => axis.linear(),
        }
    }))
}
