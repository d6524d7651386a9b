//! Resizing, and sampling at the points of a grid.

use itertools::Itertools;
use vitric_build::formulas::product::product_in;
use vitric_build::formulas::resize::cubic_weight;
use vitric_build::formulas::sample::{self, Interpolation, Padding};
use vitric_build::{At, Operand, Tensor, stack};
use vitric_ir::{DType, Dim, Result, bail};

use super::{Maybe, choice, expect_length};
use crate::call::Call;

rules! { call;
    "Resize Upsample"(
        x: Tensor, roi: Maybe, scales: Maybe, sizes: Maybe; mode: &str = "nearest", antialias: bool, axes: Vec<i64>,
        coordinate_transformation_mode: &str = "half_pixel", cubic_coeff_a: f64 = -0.75, exclude_outside: bool,
        extrapolation_value: f64 = 0.0, keep_aspect_ratio_policy: &str = "stretch", nearest_mode: &str = "round_prefer_floor"
    ) => {
        // The first versions have the scales in second place, and only one way to place an output.
        let is_early = call.opset < 11;
        let [roi, scales, sizes] = if is_early { [None, roi.or(scales), None] } else { [roi, scales, sizes] }
            .map(|operand| operand.filter(|operand| operand.elements() != 0));
        let axes = if axes.is_empty() { (0..x.rank()).collect() } else { x.axes(&axes)? };
        let method = Method {
            radius: choice("mode", mode, &[("nearest", 0), ("linear", 1), ("bilinear", 1), ("cubic", 2)])?,
            coordinates: if is_early { "asymmetric" } else { coordinate_transformation_mode },
            rounding: if is_early { "early" } else { nearest_mode },
            cubic: cubic_coeff_a,
            antialias,
            exclude_outside,
        };
        let targets = match (sizes, scales) {
            (Some(sizes), _) => to_sizes(call, x, &axes, sizes, keep_aspect_ratio_policy)?,
            (None, Some(scales)) => by_scales(call, x, &axes, scales)?,
            (None, None) => bail!(Invalid, "there are neither scales nor sizes"),
        };
        let roi = roi.filter(|_| method.coordinates == "tf_crop_and_resize").map(|roi| roi.cast(DType::F32).split_axis(0, &[2.into(), axes.len().into()]));
        let mut result = if method.radius == 0 { x } else { x.float() };
        let mut outside = Vec::new();
        for (own, target) in targets.iter().enumerate().rev() {
            let window = roi.map(|roi| [0, 1].map(|side| roi.select(0, side).select(0, own)));
            if window.is_some() || !target.scale.is(1.0) {
                let centres = method.centres(target, window)?;
                outside.extend(window.map(|_| (centres.lt(0) | centres.gt(&(&target.input - 1))).along(target.axis, x.rank())));
                result = method.along(result, target, centres)?;
            }
        }
        let result = outside.into_iter().fold(result, |result, outside| result.unless(outside, extrapolation_value));
        if x.is_float() || method.radius == 0 { result } else { result.round().max(limit(x, 0)).min(limit(x, 1)) }.cast(x.dtype())
    };
    "GridSample ms:GridSample"(x: Tensor, grid: Tensor; align_corners: bool, mode: &str = "linear", padding_mode: &str = "zeros") => {
        use Interpolation::{Cubic, Linear, Nearest};
        let mode = choice("mode", mode.trim_start_matches("bi"), &[("linear", Linear), ("nearest", Nearest), ("cubic", Cubic)])?;
        let paddings = [("zeros", Padding::Zeros), ("border", Padding::Border), ("reflection", Padding::Reflection)];
        let padding = choice("padding_mode", padding_mode, &paddings)?;
        let last = grid.ranked(x.ranked(3..=5)?.rank()..=x.rank())?.last();
        call.cx.guard_equal(&grid.size(last), &(last - 1).into());
        let shape = x.shape_splicing(2..x.rank(), &grid.shape()[1..last]);
        let taps = (2..x.rank()).map(|axis| {
            let coordinates = grid.float().select(last, last - axis).unsqueeze(1);
            sample::Axis { size: x.size(axis), padding, corners: align_corners }.taps(coordinates, mode)
        });
        let leading = Dim::vars(&shape).into_iter().take(2).map(At::Mapped).collect();
        sample::sample(x, leading, taps.collect(), shape).cast(x.dtype())
    };
    "AffineGrid"(theta: Tensor, size: Tensor; align_corners: bool) => {
        let sizes = call.extents(size)?;
        let Some(image) = sizes.get(2..).filter(|image| (2..=3).contains(&image.len())) else { bail!(Invalid, "expected 4 or 5 sizes") };
        let like = theta.ranked(3..=3)?.float();
        let coordinates = image.iter().enumerate().rev().map(|(axis, size)| {
            let twice = call.cx.iota(size).like(like) * 2;
            if align_corners { twice / &(size - 1).greater(&Dim::ONE) - 1 } else { (twice + 1) / size - 1 }.along(axis, image.len())
        });
        let points = coordinates.chain([1.0.like(like)]).map(|it| it.expand(image.to_vec()).flatten()).collect_vec();
        product_in(like.dtype(), stack(&points, 1)?, like.transpose(1, 2))?.split_axis(1, image).cast(theta.dtype())
    };
}

fn limit(x: Tensor, side: usize) -> f64 {
    <[_; 2]>::from(vitric_ir::Numeric::limits(x.dtype()))[side].float()
}

/// What becomes of one axis.
struct Target<'a> {
    axis: usize,
    input: Dim,
    output: Dim,
    /// An `f32` of rank 0.
    scale: Tensor<'a>,
    /// The input's size times the scale, before it is made whole.
    length: Tensor<'a>,
}

fn real<'a>(call: &Call<'a, '_>, size: &Dim) -> Tensor<'a> {
    call.cx.size(size).cast(DType::F32)
}

fn by_scales<'a>(call: &Call<'a, '_>, x: Tensor<'a>, axes: &[usize], scales: Tensor<'a>) -> Result<Vec<Target<'a>>> {
    call.cx.guard_equal(&scales.ranked(1..=1)?.size(0), &axes.len().into());
    let target = |(own, &axis): (usize, &usize)| {
        let (input, scale) = (x.size(axis), call.reader.folded(scales.cast(DType::F32).select(0, own)));
        let length = real(call, &input) * scale;
        Ok(Target { axis, output: call.extent(length.floor())?, input, scale, length })
    };
    axes.iter().enumerate().map(target).collect()
}

fn to_sizes<'a>(
    call: &Call<'a, '_>,
    x: Tensor<'a>,
    axes: &[usize],
    sizes: Tensor<'a>,
    policy: &str,
) -> Result<Vec<Target<'a>>> {
    let sizes = call.extents(sizes)?;
    expect_length("sizes", &sizes, axes.len())?;
    let ratio = |(&axis, size): (&usize, &Dim)| match (size / x.size(axis)).known() {
        _ if *size == x.size(axis) => call.cx.scalar(DType::F32, 1),
        Some(factor) if x.size(axis) * factor == *size => call.cx.scalar(DType::F32, factor),
        _ => call.reader.folded(real(call, size) / real(call, &x.size(axis))),
    };
    let scales = axes.iter().zip(&sizes).map(ratio).collect_vec();
    let common = match policy {
        "stretch" => None,
        "not_larger" => scales.iter().copied().reduce(Tensor::min),
        "not_smaller" => scales.iter().copied().reduce(Tensor::max),
        _ => bail!(Unsupported, "keep_aspect_ratio_policy = `{policy}`"),
    };
    let target = |((&axis, size), scale): ((&usize, Dim), Tensor<'a>)| {
        let input = x.size(axis);
        let Some(scale) = common.map(|scale| call.reader.folded(scale)) else {
            return Ok(Target { axis, input, length: real(call, &size), output: size, scale });
        };
        let length = real(call, &input) * scale;
        Ok(Target { axis, input, output: call.extent((length + 0.5).floor())?, scale, length })
    };
    axes.iter().zip(sizes).zip(scales).map(target).collect()
}

struct Method<'l> {
    /// How far the kernel reaches: 0 for the nearest neighbour, 1 for linear and 2 for cubic interpolation.
    radius: i32,
    coordinates: &'l str,
    rounding: &'l str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

impl Method<'_> {
    /// Where each output lies in the input. `window` is the part of that which is kept, from 0 to 1.
    fn centres<'a>(&self, target: &Target<'a>, window: Option<[Tensor<'a>; 2]>) -> Result<Tensor<'a>> {
        let Target { input, output, scale, length, .. } = target;
        let (at, last) = (scale.cx.iota(output).cast(DType::F32), (&(input - 1)).like(*scale));
        let half_pixel = (at + 0.5) / *scale - 0.5;
        let (has_several, steps) = (scale.cx.size(output).gt(1), (&(output - 1)).like(at));
        Ok(match (self.coordinates, window) {
            ("half_pixel", _) => half_pixel,
            ("half_pixel_symmetric", _) => half_pixel + (1.0 - output.like(at) / *length) * input * 0.5,
            ("pytorch_half_pixel", _) => half_pixel.only(has_several, 0),
            ("tf_half_pixel_for_nn", _) => (at + 0.5) / *scale,
            ("asymmetric", _) => at / *scale,
            ("align_corners", _) => (at * last / steps).only(has_several, 0),
            ("tf_crop_and_resize", Some([start, end])) => {
                (start * last + at * (end - start) * last / steps).only(has_several, (start + end) * 0.5 * last)
            }
            (other, _) => bail!(Unsupported, "coordinate_transformation_mode = `{other}`, or that without `roi`"),
        })
    }

    /// Where each input is repeated a whole number of times, the result is a view.
    fn repeats(&self, target: &Target) -> Option<i64> {
        let is_centred =
            ["half_pixel", "pytorch_half_pixel"].contains(&self.coordinates) && self.rounding.starts_with("round");
        let is_floored = self.coordinates == "asymmetric" && ["floor", "early"].contains(&self.rounding);
        let scale = target.scale.known()?.float();
        (scale >= 1.0 && scale.fract() == 0.0 && (is_centred || is_floored)).then_some(scale as i64)
    }

    fn along<'a>(&self, x: Tensor<'a>, target: &Target<'a>, centres: Tensor<'a>) -> Result<Tensor<'a>> {
        let (cx, axis) = (x.cx, target.axis);
        let at = |places: Tensor<'a>| x.take(axis, places.cast(DType::I32).max(0).min(&(&target.input - 1)));
        if self.radius == 0 {
            if let Some(repeats) = self.repeats(target) {
                return Ok(x.view_axis(axis, std::slice::from_ref(&target.output), |at| &at[0] / repeats));
            }
            return Ok(at(match self.rounding {
                "round_prefer_floor" => (centres - 0.5).ceil(),
                "round_prefer_ceil" => (centres + 0.5).floor(),
                "floor" => centres.floor(),
                "ceil" => centres.ceil(),
                "early" => centres.floor().only(target.scale.ge(1), centres.ceil()),
                other => bail!(Unsupported, "nearest_mode = `{other}`"),
            }));
        }
        let squeeze = if self.antialias { target.scale.min(1) } else { cx.scalar(DType::F32, 1) };
        let weight = |places: Tensor<'a>, centres: Tensor<'a>| {
            let distance = (places - centres).abs().scaled(squeeze);
            let weight = if self.radius == 1 { 1.0 - distance } else { cubic_weight(distance, self.cubic) }
                .only(distance.lt(self.radius), 0);
            if self.exclude_outside { weight.only(places.ge(0) & places.lt(&target.input), 0) } else { weight }
        };
        // A neighbour without weight adds nothing, not even NaN.
        let weighted = |places: Tensor<'a>, weights: Tensor<'a>| {
            let weights = weights.along(axis, x.rank() + weights.rank() - 1);
            (at(places) * weights).unless(weights.eq(0), 0)
        };
        if self.antialias || self.exclude_outside {
            let reach = (f64::from(self.radius) / squeeze).ceil().read_size(1, i32::MAX.into());
            let centres = centres.unsqueeze(1);
            let places = centres.floor() + (cx.iota(&(&reach * 2)) - &(reach - 1));
            let weights = weight(places, centres);
            return Ok(weighted(places, weights / weights.sum(&[1])).sum(&[axis + 1]).squeeze(&[axis + 1]));
        }
        let taps = (1 - self.radius..=self.radius)
            .map(|tap| centres.floor() + tap)
            .map(|places| weighted(places, weight(places, centres)));
        Ok(taps.reduce(std::ops::Add::add).unwrap_or(x))
    }
}
