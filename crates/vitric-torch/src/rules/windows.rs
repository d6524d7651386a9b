//! The windows of signal processing.

use std::f64::consts::TAU;

use vitric_build::{Tensor, widened};
use vitric_ir::Dim;

use crate::argument::Unused;
use crate::context::Context;

rules! { cx;
    "{hann,hamming,blackman,bartlett,kaiser}_window"(
        window_length: Dim, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => window(cx, &window_length, true, [None; 2]);
    "{hann,hamming,blackman,bartlett,kaiser}_window.periodic"(
        window_length: Dim, periodic: bool, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => window(cx, &window_length, periodic, [None; 2]);
    "hamming_window.periodic_alpha"(
        window_length: Dim, periodic: bool, alpha: f64, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => window(cx, &window_length, periodic, [Some(alpha), None]);
    "hamming_window.periodic_alpha_beta"(
        window_length: Dim, periodic: bool, alpha: f64, beta: f64, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => window(cx, &window_length, periodic, [Some(alpha), Some(beta)]);
    "kaiser_window.beta"(
        window_length: Dim, periodic: bool, beta: f64, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => window(cx, &window_length, periodic, [None, Some(beta)]);
}

/// `I0(beta * sqrt(share)) / I0(beta)`, by the series of that Bessel function, whose terms are all positive.
fn kaiser(share: Tensor, beta: f64) -> Tensor {
    let count = 20 + (beta.abs().min(700.0) * 0.75) as i32;
    let next =
        |term: &mut f64, number: i32| Some(std::mem::replace(term, *term * (beta / f64::from(2 * number)).powi(2)));
    let terms: Vec<f64> = (1..=count).scan(1.0, next).collect();
    let total: f64 = terms.iter().sum();
    terms.iter().rev().fold(share.cx.scalar(share.dtype(), 0), |sum, term| sum * share + term / total)
}

/// The window that the operator's name asks for.
fn window<'a>(cx: &'a Context, length: &Dim, periodic: bool, [alpha, beta]: [Option<f64>; 2]) -> Tensor<'a> {
    let (places, period) = (cx.iota(length).cast(widened(cx.result_dtype())), length - i64::from(!periodic));
    let (angles, from_middle) = (places * TAU / &period, places * 2 / &period - 1);
    let values = match cx.operator.get() {
        "hann_window" => 0.5 - angles.cos() * 0.5,
        "hamming_window" => alpha.unwrap_or(0.54) - angles.cos() * beta.unwrap_or(0.46),
        "blackman_window" => (angles * 2).cos() * 0.08 - angles.cos() * 0.5 + 0.42,
        "bartlett_window" => 1.0 - from_middle.abs(),
        _ => kaiser(1.0 - from_middle.square(), beta.unwrap_or(12.0)),
    };
    values.unless(cx.size(length).eq(1), 1)
}
