//! Convolutions of floats, and the windows that they share with pools.

use itertools::Itertools;
use vitric_build::formulas::overlap::columns_to_image;
use vitric_build::formulas::product::product_in;
use vitric_build::formulas::sample::{Axis, sample};
use vitric_build::formulas::window::{channels_last, span};
use vitric_build::{At, Operand, Tensor, concat, widened};
use vitric_ir::{Combine, Composite, DType, Dim, Op, Product, Result, WindowAxis, bail, ensure, error};

use super::activation::swish;
use super::{Maybe, choice, expect_length};
use crate::broadcast::same_dtype;
use crate::call::{Call, Outputs, Unused};

rules! { call;
    "Conv"(
        x: Tensor, weights: Tensor, bias: Maybe;
        group: usize = 1, _kernel_shape: Unused, _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused
    ) => {
        same_dtype(&[x, weights])?;
        let (padded, window) = Geometry::of(call, taps_of(weights)?)?.over(x, 0)?;
        convolve(padded, weights, &window, group, widened(x.dtype()).into(), bias).cast(x.dtype())
    };
    "ConvTranspose"(
        x: Tensor, weights: Tensor, bias: Maybe; group: usize = 1, output_padding: Vec<usize>, output_shape: Vec<usize>,
        _kernel_shape: Unused, _strides: Unused, _dilations: Unused, _pads: Unused, _auto_pad: Unused
    ) => {
        same_dtype(&[x, weights])?;
        ensure!(group > 0, Invalid, "there are no groups");
        let window = Geometry::of(call, taps_of(weights)?)?.backwards(x, output_padding, &output_shape)?;
        // From [groups * inputs, outputs, taps..] to [groups * outputs, taps.., inputs].
        let weights = weights.split_axis(0, &[group.into(), weights.size(0) / group]).move_axis(1, x.rank()).merge(0..2);
        let op = Composite::TransposeConv { window, groups: group, product: widened(x.dtype()).into() };
        channels_last(x, x.rank() - 2, |x| biased(x.apply(op, &[weights]), bias)).cast(x.dtype())
    };
    "CausalConvWithState"(x: Tensor, weights: Tensor, bias: Maybe, past: Maybe; dilation: usize = 1, activation: &str = "none") => {
        let ([taps], Some(channels)) = (&taps_of(weights)?[..], x.ranked(3..=3)?.size(1).size()) else {
            bail!(Unsupported, "dynamic channels, or weights that are not of rank 3")
        };
        ensure!(*taps > 0 && dilation > 0, Invalid, "the size and the dilation of a window must be positive");
        let axis = WindowAxis { taps: *taps, stride: 1, dilation, before: 0, output: x.size(2) };
        let kept = span(&axis) - 1;
        let history = concat(&[past.unwrap_or_else(|| call.cx.full(x.dtype(), x.shape_with(2, kept), 0)), x], 2)?;
        call.cx.guard_equal(&history.size(2), &(x.size(2) + kept));
        let sums = convolve(history, weights, &[axis], channels, widened(x.dtype()).into(), bias);
        let is_gated = choice("activation", activation, &[("none", false), ("silu", true), ("swish", true)])?;
        [if is_gated { swish(sums, 1.0) } else { sums }.cast(x.dtype()), history.narrow(2, x.size(2), kept)]
    };
    "DeformConv"(
        x: Tensor, weights: Tensor, offsets: Tensor, bias: Maybe, mask: Maybe; group: usize = 1, offset_group: usize = 1,
        _kernel_shape: Unused, _strides: Unused, _dilations: Unused, _pads: Unused
    ) => {
        ensure!(group > 0 && offset_group > 0, Invalid, "there are no groups");
        let (_, window) = Geometry::of(call, taps_of(weights)?)?.over(x, 0)?;
        let columns = deformed_columns(x, offsets, mask, &window, offset_group);
        let columns = columns.split_axis(1, &[group.into(), columns.size(1) / group]);
        let filters = weights.merge(1..x.rank()).split_axis(0, &[group.into(), weights.size(0) / group]);
        let product = product_in(x.dtype(), filters, columns)?.merge(1..3);
        let outputs = window.iter().map(|axis| axis.output.clone()).collect_vec();
        biased(product, bias.map(|bias| bias.unsqueeze(1))).split_axis(2, &outputs).cast(x.dtype())
    };
    "Col2Im"(x: Tensor, image: Tensor, block: Tensor; _strides: Unused, _dilations: Unused, _pads: Unused) => {
        let (image, block) = (call.extents(image)?, call.extents(block)?);
        let Some(taps) = block.iter().map(Dim::size).collect() else {
            return Ok(scattered_columns(call, x.ranked(3..=3)?, &image, &block)?.items());
        };
        let shape = [&[Dim::ONE, Dim::ONE], &image[..]].concat();
        let (_, window) = Geometry::of(call, taps)?.over(call.cx.full(x.dtype(), shape, 0), 0)?;
        columns_to_image(x.ranked(3..=3)?.wide(), &window, &image).cast(x.dtype())
    };
}

pub fn taps_of(weights: Tensor) -> Result<Vec<usize>> {
    let taps: Option<Vec<usize>> = weights.ranked(3..)?.shape()[2..].iter().map(Dim::size).collect();
    taps.ok_or_else(|| error!(Unsupported, "a kernel of dynamic size"))
}

fn biased<'a>(x: Tensor<'a>, bias: Maybe<'a>) -> Tensor<'a> {
    bias.map_or(x, |bias| x + bias)
}

pub fn convolve<'a>(
    x: Tensor<'a>,
    weights: Tensor<'a>,
    window: &[WindowAxis],
    groups: usize,
    product: Product,
    bias: Maybe<'a>,
) -> Tensor<'a> {
    let (op, weights) = (Op::Conv { window: window.to_vec(), groups, product }, weights.move_axis(1, weights.last()));
    channels_last(x, window.len(), |x| biased(x.apply(op, &[weights]), bias))
}

/// `[N, C * taps, outputs]`: the image at each tap of each window, moved by its offset.
fn deformed_columns<'a>(
    x: Tensor<'a>,
    offsets: Tensor<'a>,
    mask: Maybe<'a>,
    window: &[WindowAxis],
    groups: usize,
) -> Tensor<'a> {
    let (cx, axes) = (x.cx, window.len());
    let (taps, outputs): (Vec<Dim>, Vec<Dim>) =
        window.iter().map(|axis| (axis.taps.into(), axis.output.clone())).unzip();
    // The axes are image, group, channel in that, tap and output.
    let shape = vec![x.size(0), groups.into(), x.size(1) / groups, taps.iter().product(), outputs.iter().product()];
    let shared = [&shape[..2], &[Dim::ONE], &shape[3..]].concat();
    let offsets = offsets.float().reshape([&shared[..4], &[axes.into()], &shared[4..]].concat());
    let (tap, output) = (cx.iota(&shape[3]).unsqueeze(1).unravel(&taps), cx.iota(&shape[4]).unravel(&outputs));
    let neighbours = window.iter().enumerate().map(|(own, axis)| {
        let place = output[own] * axis.stride as i64 + tap[own] * axis.dilation as i64 - axis.before as i64;
        Axis::zeros(x.size(2 + own)).linear(offsets.select(4, own) + place)
    });
    let at = Dim::vars(&shape);
    let leading = vec![At::Mapped(at[0].clone()), At::Mapped(&at[1] * &shape[2] + &at[2])];
    let samples = sample(x, leading, neighbours.collect(), shape);
    mask.map_or(samples, |mask| samples * mask.reshape(shared)).merge(1..4)
}

/// Col2Im for a block that only a call knows: each element is added at its place in the padded image.
fn scattered_columns<'a>(call: &Call<'a, '_>, x: Tensor<'a>, image: &[Dim], block: &[Dim]) -> Result<Tensor<'a>> {
    expect_length("block", block, image.len())?;
    let (cx, geometry) = (call.cx, Geometry::of(call, vec![1; image.len()])?);
    let padded = geometry
        .axes
        .iter()
        .zip(image)
        .zip(&geometry.after)
        .map(|((axis, size), &after)| size + axis.before + after)
        .collect_vec();
    let windows =
        geometry.axes.iter().zip(&padded).zip(block).map(|((axis, size), taps)| {
            ((size - (taps - 1) * axis.dilation - 1) / axis.stride + 1).greater(&Dim::ZERO)
        });
    let (windows, taps) = (windows.collect_vec(), block.iter().product::<Dim>());
    cx.guard_equal(&x.size(2), &windows.iter().product());
    let columns = x.wide().split_axis(1, &[x.size(1) / &taps, taps]);
    let (tap, window) = (columns.positions(2).unravel(block), columns.positions(3).unravel(&windows));
    let indexed = geometry.axes.iter().enumerate().map(|(own, axis)| {
        At::Index((window[own] * axis.stride as i64 + tap[own] * axis.dilation as i64).cast(DType::I32))
    });
    let places = Dim::vars(&columns.shape()).into_iter().take(2).map(At::Mapped).chain(indexed).collect();
    let sums =
        cx.full(columns.dtype(), columns.shape_splicing(2..4, &padded), 0).scatter(columns, places, Some(Combine::Sum));
    Ok(geometry
        .axes
        .iter()
        .enumerate()
        .fold(sums, |sums, (own, axis)| sums.narrow(2 + own, axis.before, &image[own]))
        .cast(x.dtype()))
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Listed,
    /// So that the output's size is the input's over the stride. An odd one goes to the end, or else to the start.
    Same {
        at_end: bool,
    },
}

/// The attributes that describe a window.
pub struct Geometry {
    /// With no output size yet, and the listed padding before.
    axes: Vec<WindowAxis>,
    pub after: Vec<usize>,
    padding: Padding,
    ceil: bool,
}

impl Geometry {
    pub fn of(call: &Call, taps: Vec<usize>) -> Result<Self> {
        let list = |name: &str, length: usize, default: usize| -> Result<Vec<usize>> {
            let given: Vec<usize> = call.attribute(name, None)?;
            let list = if given.is_empty() { vec![default; length] } else { given };
            expect_length(name, &list, length).map(|()| list)
        };
        let count = taps.len();
        let (strides, dilations, mut pads) =
            (list("strides", count, 1)?, list("dilations", count, 1)?, list("pads", 2 * count, 0)?);
        let stated: Vec<usize> = call.attribute("kernel_shape", None)?;
        ensure!(
            stated.is_empty() || stated == taps,
            Invalid,
            "`kernel_shape` is {stated:?}, but the weights have {taps:?}"
        );
        let is_positive = count > 0 && !taps.iter().chain(&strides).chain(&dilations).contains(&0);
        ensure!(is_positive, Invalid, "a window's size, stride and dilation must be positive");
        let auto_pad = call.attribute("auto_pad", Some("NOTSET"))?;
        let [upper, lower] = [true, false].map(|at_end| Padding::Same { at_end });
        let choices = [
            ("NOTSET", Padding::Listed),
            ("", Padding::Listed),
            ("VALID", Padding::Listed),
            ("SAME_UPPER", upper),
            ("SAME_LOWER", lower),
        ];
        if auto_pad == "VALID" {
            pads.fill(0);
        }
        let axis = |own: usize| WindowAxis {
            taps: taps[own],
            stride: strides[own],
            dilation: dilations[own],
            before: pads[own],
            output: Dim::ZERO,
        };
        Ok(Self {
            axes: (0..count).map(axis).collect(),
            after: pads[count..].to_vec(),
            padding: choice("auto_pad", auto_pad, &choices)?,
            ceil: call.attribute("ceil_mode", None)?,
        })
    }

    /// The padding before and after an axis of this size.
    pub fn pads(&self, own: usize, size: &Dim) -> [Dim; 2] {
        let axis = &self.axes[own];
        let Padding::Same { at_end } = self.padding else { return [axis.before.into(), self.after[own].into()] };
        let total = ((size.div_ceil(axis.stride) - 1) * axis.stride + span(axis) - size).greater(&Dim::ZERO);
        if at_end { [&total / 2, total.div_ceil(2)] } else { [total.div_ceil(2), &total / 2] }
    }

    /// The windows over `[N, C, spatial..]`. Where the padding before an axis is dynamic, `fill` is put into `x`.
    pub fn over<'a>(&self, mut x: Tensor<'a>, fill: impl Operand<'a> + Copy) -> Result<(Tensor<'a>, Vec<WindowAxis>)> {
        let mut window = self.axes.clone();
        x.ranked(window.len() + 2..=window.len() + 2)?;
        for (own, axis) in window.iter_mut().enumerate() {
            let size = x.size(2 + own);
            let [before, after] = self.pads(own, &size);
            let room = &size + &before + after - span(axis);
            // No window may start in the padding at the end.
            let last = match self.padding {
                Padding::Same { .. } => size.div_ceil(axis.stride) - 1,
                Padding::Listed if self.ceil => {
                    room.div_ceil(axis.stride).lesser(&((&size + &before - 1) / axis.stride))
                }
                Padding::Listed => room / axis.stride,
            };
            x.cx.guard(last.clone(), "a size of {} is too small for a window of {}", &[&size, &span(axis).into()]);
            (axis.before, axis.output) = (before.size().unwrap_or(0), last + 1);
            x = x.pad_axis(2 + own, [before - axis.before, Dim::ZERO], fill);
        }
        x.cx.status().map(|()| (x, window))
    }

    /// The windows of a transposed convolution of `x`.
    pub fn backwards(&self, x: Tensor, mut extra: Vec<usize>, sizes: &[usize]) -> Result<Vec<WindowAxis>> {
        let mut window = self.axes.clone();
        let count = window.len();
        x.ranked(count + 2..=count + 2)?;
        extra.resize(count, 0);
        let sizes = &sizes[sizes.len().saturating_sub(count)..];
        for (own, axis) in window.iter_mut().enumerate() {
            let size = x.size(2 + own);
            let whole = (&size - 1) * axis.stride + span(axis) + extra[own];
            let wanted = sizes.get(own).map(|&size| Dim::from(size));
            let Some(wanted) = wanted.or((self.padding != Padding::Listed).then(|| &size * axis.stride)) else {
                axis.output = whole - axis.before - self.after[own];
                x.cx.guard(axis.output.clone(), "a size of {} is too small for the padding", &[&size]);
                continue;
            };
            let Some(total) = (whole - &wanted).greater(&Dim::ZERO).size() else {
                bail!(Unsupported, "`output_shape` with dynamic sizes")
            };
            let at_end = self.padding == Padding::Same { at_end: true };
            (axis.before, axis.output) = (if at_end { total / 2 } else { total.div_ceil(2) }, wanted);
        }
        x.cx.status().map(|()| window)
    }
}
