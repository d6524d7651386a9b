//! Random numbers. They have PyTorch's distributions, though not its sequence.

use vitric_build::formulas::random::{below, choices, exponential, normal, uniform};
use vitric_build::{Number, Tensor, broadcast};
use vitric_ir::{DType, Dim};

use crate::argument::Unused;
use crate::context::Context;

rules! { cx;
    "rand{,n}"(size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => floats(cx, size);
    "rand{,n}_like"(
        x: Tensor, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused, _memory_format: Unused
    ) => floats(cx, x.shape());
    "randint"(high: Number, size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        whole(cx, size, cx.scalar(DType::I64, 0), high)
    };
    "randint.low"(
        low: Number, high: Number, size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => whole(cx, size, low, high);
    "randint_like"(
        x: Tensor, high: Number, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused, _memory_format: Unused
    ) => whole(cx, x.shape(), cx.scalar(DType::I64, 0), high);
    "randint_like.low_dtype"(
        x: Tensor, low: Number, high: Number, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused,
        _memory_format: Unused
    ) => whole(cx, x.shape(), low, high);
    "randperm"(n: Dim, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        below(cx, vec![n], cx.scalar(DType::I64, i64::MAX)).arg_sort(0, false).cast(cx.result_dtype())
    };
    "uniform{,_}"(x: Tensor, from: Number = 0, to: Number = 1, _generator: Unused) => {
        let share = uniform(cx, x.shape(), x.dtype());
        share * (to.cast(share.dtype()) - from) + from
    };
    "normal_ normal_functional"(x: Tensor, mean: Number = 0, std: Number = 1, _generator: Unused) => {
        normal(cx, x.shape(), x.dtype()) * std + mean
    };
    "normal.{Tensor_Tensor,Tensor_float,float_Tensor}"(mean: Tensor, std: Tensor = 1, _generator: Unused) => {
        std.ge(0).check("a standard deviation is negative");
        normal(cx, broadcast([mean.shape(), std.shape()]), cx.result_dtype()) * std + mean
    };
    "normal.float_float"(
        mean: Number, std: Number, size: Vec<Dim>, _generator: Unused, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => normal(cx, size, cx.result_dtype()) * std + mean;
    "exponential{,_}"(x: Tensor, lambd: Number = 1, _generator: Unused) => exponential(cx, x.shape(), x.dtype()) / lambd;
    "bernoulli"(x: Tensor, _generator: Unused) => coins(cx, x, x);
    "bernoulli.{p,Tensor} bernoulli_.{float,Tensor}"(x: Tensor, p: Tensor = 0.5, _generator: Unused) => coins(cx, x, p);
    "multinomial"(x: Tensor, num_samples: Dim, replacement: bool = false, _generator: Unused) => {
        let (weights, last) = (x.ranked(1..=2)?.float(), x.last());
        (weights.ge(0) & weights.is_finite()).check("a probability is negative, infinite or NaN");
        weights.sum(&[last]).gt(0).check("the probabilities add up to 0");
        if replacement && num_samples != 1 {
            choices(weights, &num_samples)
        } else {
            // In a race of exponential clocks that run at these rates, each finishes next with just that probability.
            cx.guard(x.size(last) - &num_samples, "cannot draw {} of {} without replacement", &[&num_samples, &x.size(last)]);
            let speeds = weights / exponential(cx, x.shape(), weights.dtype());
            if num_samples == 1 { speeds.arg_extreme(last, true) } else { speeds.arg_sort(last, true).narrow(last, 0, num_samples) }
        }
    };
}

/// Uniform or normal, as the operator's name says.
fn floats(cx: &Context, shape: Vec<Dim>) -> Tensor<'_> {
    let draw = if cx.operator.get().starts_with("randn") { normal } else { uniform };
    draw(cx, shape, cx.result_dtype())
}

fn whole<'a>(cx: &'a Context, shape: Vec<Dim>, low: Number<'a>, high: Number<'a>) -> Tensor<'a> {
    let count = high.cast(DType::I64) - low;
    count.gt(0).check("the range of random integers is empty");
    (below(cx, shape, count) + low).cast(cx.result_dtype())
}

/// In the shape and dtype of `x`.
fn coins<'a>(cx: &'a Context, x: Tensor<'a>, probability: Tensor<'a>) -> Tensor<'a> {
    let probability = probability.float();
    (probability.ge(0) & probability.le(1)).check("a probability is not between 0 and 1");
    uniform(cx, x.shape(), probability.dtype()).lt(probability).cast(x.dtype())
}
