//! Convolutions in one, two and three dimensions.

use itertools::izip;
use vitric_ir::{Composite, Dim, Op, Product, Result, WindowAxis, bail, ensure, error};

use super::quantized;
use super::window::{Window, channels_last, per_axis, span};
use crate::argument::Unused;
use crate::tensor::{Tensor, widened};

type Ints = Vec<usize>;

rules! { cx;
    "conv{1,2,3}d"(
        x: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Ints = 1, padding: Ints = 0, dilation: Ints = 1,
        groups: usize = 1
    ) => {
        Layer { x, weight, bias, stride, padding, dilation, groups }.forward(false)?
    };
    "conv{1,2,3}d.padding"(
        x: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Ints = 1, padding: String = "valid",
        dilation: Ints = 1, groups: usize = 1
    ) => {
        ensure!(padding == "same" || padding == "valid", Unsupported, "the padding {padding}");
        Layer { x, weight, bias, stride, padding: vec![0], dilation, groups }.forward(padding == "same")?
    };
    "conv_transpose1d conv_transpose{2,3}d.input"(
        x: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Ints = 1, padding: Ints = 0,
        output_padding: Vec<Dim> = 0, groups: usize = 1, dilation: Ints = 1
    ) => Layer { x, weight, bias, stride, padding, dilation, groups }.transposed(&output_padding)?;
    "convolution _convolution"(
        x: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Ints, padding: Ints, dilation: Ints, transposed: bool,
        output_padding: Vec<Dim>, groups: usize, _benchmark: Unused, _deterministic: Unused, _cudnn_enabled: Unused,
        _allow_tf32: Unused
    ) => {
        let layer = Layer { x, weight, bias, stride, padding, dilation, groups };
        if transposed { layer.transposed(&output_padding)? } else { layer.forward(false)? }
    };
}

struct Layer<'a> {
    x: Tensor<'a>,
    weight: Tensor<'a>,
    bias: Option<Tensor<'a>>,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: usize,
}

impl<'a> Layer<'a> {
    fn taps(&self) -> Result<Ints> {
        let taps: Option<Ints> = self.weight.ranked(3..)?.shape()[2..].iter().map(Dim::size).collect();
        taps.ok_or_else(|| error!(Unsupported, "a kernel of dynamic size"))
    }

    fn window<'l>(&'l self, taps: &'l [usize]) -> Window<'l> {
        Window { taps, stride: &self.stride, padding: &self.padding, dilation: &self.dilation, ceil: false }
    }

    /// With `same`, the input is padded so that the output has its size.
    fn forward(&self, same: bool) -> Result<Tensor<'a>> {
        let taps = self.taps()?;
        let mut window =
            if same { self.window(&taps).axes(taps.len())? } else { self.window(&taps).over(self.x, taps.len())? };
        for (axis, size) in window.iter_mut().rev().zip(self.x.shape().into_iter().rev()).filter(|_| same) {
            (axis.before, axis.output) = ((span(axis) - 1) / 2, size);
        }
        let weights = self.weight.move_axis(1, taps.len() + 1);
        self.apply(weights, &|product| Op::Conv { window: window.clone(), groups: self.groups, product })
    }

    fn transposed(&self, output_padding: &[Dim]) -> Result<Tensor<'a>> {
        let taps = self.taps()?;
        let mut window: Vec<WindowAxis> = self.window(&taps).axes(taps.len())?;
        let Some(first) = self.x.rank().checked_sub(taps.len()) else { bail!(Invalid, "the input's rank is too low") };
        for (axis, size, extra) in
            izip!(&mut window, self.x.shape().split_off(first), per_axis(output_padding, taps.len())?)
        {
            axis.output = (&size - 1) * axis.stride + span(axis) + extra - 2 * axis.before;
            self.x.cx.guard(axis.output.clone(), "a size of {} is too small for the padding", &[&size]);
        }
        // From [groups * inputs, outputs, taps..] to [groups * outputs, taps.., inputs].
        let grouped = self.weight.split_axis(0, &[self.groups.into(), self.weight.size(0) / self.groups]);
        let weights = grouped.move_axis(1, taps.len() + 2).merge(0..2);
        self.apply(weights, &|product| {
            Composite::TransposeConv { window: window.clone(), groups: self.groups, product }.into()
        })
    }

    fn apply(&self, weights: Tensor<'a>, op: &dyn Fn(Product) -> Op) -> Result<Tensor<'a>> {
        let (dtype, axes) = (self.x.cx.result_dtype(), self.weight.rank() - 2);
        Ok(channels_last(self.x.ranked(axes + 1..=axes + 2)?, axes, |x| {
            let plain = || x.cast(dtype).apply(op(widened(dtype).into()), &[weights.cast(dtype)]);
            let product = quantized::product(x, weights, 0, op).unwrap_or_else(plain);
            self.bias.map_or(product, |bias| product + bias)
        }))
    }
}
