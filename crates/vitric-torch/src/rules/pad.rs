//! Padding, and the unfolding of images into columns.

use vitric_ir::{Combine, DType, Dim, Result, bail, ensure};

use super::pool::sliding;
use super::window::Window;
use crate::tensor::{At, Number, Tensor};

type Ints = Vec<usize>;

rules! { cx;
    "pad"(x: Tensor, pad: Vec<Dim>, mode: String = "constant", value: Number = 0) => padded(x, &pad, &mode, value)?;
    "constant_pad_nd"(x: Tensor, pad: Vec<Dim>, value: Number = 0) => padded(x, &pad, "constant", value)?;
    "reflection_pad{1,2,3}d"(x: Tensor, padding: Vec<Dim>) => each_axis(x, &padding, &reflect)?;
    "replication_pad{1,2,3}d"(x: Tensor, padding: Vec<Dim>) => each_axis(x, &padding, &replicate)?;
    "_pad_circular"(x: Tensor, pad: Vec<Dim>) => each_axis(x, &pad, &circular)?;

    "im2col"(x: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) => {
        columns(x, Window { taps: &kernel_size, stride: &stride, padding: &padding, dilation: &dilation, ceil: false },
            0)?
    };
    "col2im"(x: Tensor, output_size: Vec<Dim>, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) => {
        // Unfolding the pixels' own numbers tells where each element goes. Padding goes to one more pixel, the last.
        let window =
            Window { taps: &kernel_size, stride: &stride, padding: &padding, dilation: &dilation, ceil: false };
        let (pixels, channel) = (output_size.iter().product::<Dim>(), x.ranked(2..=3)?.rank() - 2);
        let places = columns(cx.iota(&pixels).reshape(output_size.clone()).unsqueeze(0), window, -1)?;
        let values = x.wide().split_axis(channel, &[x.size(channel) / places.size(0), places.size(0)])
            .merge(channel + 1..channel + 3);
        let zeros = cx.full(values.dtype(), values.shape_with(channel + 1, &pixels + 1), 0);
        let places = At::Signed(places.flatten().cast(DType::I64)).on_axis(channel + 1, &values.shape());
        zeros.scatter(values, places, Some(Combine::Sum)).narrow(channel + 1, 0, pixels)
            .split_axis(channel + 1, &output_size)
    };
}

pub fn padded<'a>(x: Tensor<'a>, amounts: &[Dim], mode: &str, value: Number<'a>) -> Result<Tensor<'a>> {
    match mode {
        "constant" => each_axis(x, amounts, &|x, axis, amounts| constant(x, axis, amounts, value)),
        "reflect" => each_axis(x, amounts, &reflect),
        "replicate" => each_axis(x, amounts, &replicate),
        "circular" => each_axis(x, amounts, &circular),
        _ => bail!(Unsupported, "the mode {mode}"),
    }
}

type PadAxis<'p, 'a> = &'p dyn Fn(Tensor<'a>, usize, [Dim; 2]) -> Tensor<'a>;

/// The amounts come in pairs, from the last axis backwards. A negative one cuts.
fn each_axis<'a>(x: Tensor<'a>, amounts: &[Dim], pad: PadAxis<'_, 'a>) -> Result<Tensor<'a>> {
    let (pairs, odd) = amounts.as_chunks::<2>();
    ensure!(
        odd.is_empty() && pairs.len() <= x.rank(),
        Invalid,
        "{} amounts of padding do not fit {}",
        amounts.len(),
        x.ty()
    );
    let changed = (0..x.rank()).rev().zip(pairs).filter(|(_, pair)| **pair != [Dim::ZERO; 2]);
    Ok(changed.fold(x, |x, (axis, pair)| pad(x, axis, pair.clone())))
}

/// Applies the negative amounts, and gives the others.
fn cut(x: Tensor, axis: usize, amounts: [Dim; 2]) -> (Tensor, [Dim; 2]) {
    let [before, after] = amounts.each_ref().map(|amount| (-amount).greater(&Dim::ZERO));
    let left = x.size(axis) - &before - after;
    x.cx.guard(left.clone(), "negative padding cuts more than the {} elements there are", &[&x.size(axis)]);
    (x.narrow(axis, before, left), amounts.map(|amount| amount.greater(&Dim::ZERO)))
}

fn constant<'a>(x: Tensor<'a>, axis: usize, amounts: [Dim; 2], value: Number<'a>) -> Tensor<'a> {
    let (x, amounts) = cut(x, axis, amounts);
    x.pad_axis(axis, amounts, value)
}

/// `source` brings a position relative to the first element into range. It needs at least `least` elements for that.
fn extended(x: Tensor, axis: usize, [before, after]: [Dim; 2], least: Dim, source: impl FnOnce(Dim) -> Dim) -> Tensor {
    x.cx.guard(x.size(axis) - &least, "this padding needs a size of at least {}, not {}", &[&least, &x.size(axis)]);
    x.view_axis(axis, &[x.size(axis) + &before + after], |at| source(&at[0] - before))
}

fn reflect(x: Tensor, axis: usize, amounts: [Dim; 2]) -> Tensor {
    let (last, least) = (x.size(axis) - 1, amounts[0].greater(&amounts[1]) + 1);
    extended(x, axis, amounts, least, |place| place.greater(&-&place).lesser(&(last * 2 - place)))
}

fn replicate(x: Tensor, axis: usize, amounts: [Dim; 2]) -> Tensor {
    extended(x, axis, amounts, Dim::ONE, |place| place.greater(&Dim::ZERO).lesser(&(x.size(axis) - 1)))
}

fn circular(x: Tensor, axis: usize, amounts: [Dim; 2]) -> Tensor {
    let (x, amounts) = cut(x, axis, amounts);
    let least = amounts[0].greater(&amounts[1]);
    extended(x, axis, amounts, least, |place| (place + x.size(axis)) % x.size(axis))
}

/// From `[.., C, H, W]` to `[.., C * taps, windows]`.
fn columns<'a>(x: Tensor<'a>, window: Window, fill: i64) -> Result<Tensor<'a>> {
    let windows = sliding(x, &window.over(x, 2)?, fill.into());
    let channel = x.rank() - 3;
    Ok(windows.merge(channel + 1..channel + 3).transpose(channel + 1, channel + 2).merge(channel..channel + 2))
}
