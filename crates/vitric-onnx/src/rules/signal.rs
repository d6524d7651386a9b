//! Fourier transforms, their windows, and mel filters.

use std::f64::consts::{LN_10, TAU};

use vitric_build::formulas::complex::Complex;
use vitric_build::formulas::fourier::Transform;
use vitric_build::{Tensor, stack};
use vitric_ir::{DType, Dim, Result, bail};

use super::Maybe;
use crate::call::Call;
use crate::sizes::single;

rules! { call;
    "DFT"(x: Tensor, length: Maybe, axis: Maybe; inverse: bool, onesided: bool) => {
        let usual = call.cx.scalar(DType::I64, if call.opset < 20 { 1 } else { -2 });
        // The last axis holds the parts, and counts when an axis is given from the end.
        let axis = single(axis.unwrap_or(usual))?;
        let axes = call.axes(Some(axis.unless(axis.lt(0), axis + 1)), 0, x.ranked(2..)?.last())?;
        let (rows, axis) = axes.isolated(call, x);
        let transform = Transform { inverse, half: onesided };
        let whole = if inverse && onesided { (rows.size(axis) - 1) * 2 } else { rows.size(axis) };
        let result = transformed(rows, transform, axis, &length.map_or(Ok(whole), |length| call.extent(length))?)?;
        let sizes = (0..x.last()).map(|own| axes.value_for(own, &[result.size(axis)], &x.size(own)));
        result.reshape(call.plain(sizes.chain([result.size(result.last())]).collect()))
    };
    "STFT"(signal: Tensor, step: Tensor, window: Maybe, length: Maybe; onesided: bool = true) => {
        let signal = signal.ranked(2..=3)?.along(0, 3);
        let length = match (window, length) {
            (Some(window), _) => window.ranked(1..=1)?.size(0),
            (None, length) => length.map_or(Ok(signal.size(1)), |length| call.extent(length))?,
        };
        let (step, room) = (call.extent(step)?, signal.size(1) - &length);
        call.cx.guard(room.lesser(&(&step - 1)), "a signal of {} has no frames of {}, {} apart", &[&signal.size(1), &length, &step]);
        let frames = signal.view_axis(1, &[room / &step + 1, length.clone()], |at| &at[0] * &step + &at[1]);
        let frames = window.map_or(frames, |window| frames * window.unsqueeze(1));
        let spectra = transformed(frames, Transform { inverse: false, half: onesided }, 2, &length)?;
        if signal.size(2) == 1 { above_the_cut(spectra, &length) } else { spectra }
    };
    "HannWindow"(size: Tensor; periodic: bool = true, output_datatype: DType = DType::F32) => {
        cosine_sum(call, size, periodic, &[0.5, -0.5], output_datatype)?
    };
    "HammingWindow"(size: Tensor; periodic: bool = true, output_datatype: DType = DType::F32, alpha: Option<f64>, beta: Option<f64>) => {
        let usual = if call.opset < 29 { 25.0 / 46.0 } else { 0.54 };
        cosine_sum(call, size, periodic, &[alpha.unwrap_or(usual), -beta.unwrap_or(1.0 - usual)], output_datatype)?
    };
    "BlackmanWindow"(size: Tensor; periodic: bool = true, output_datatype: DType = DType::F32) => {
        cosine_sum(call, size, periodic, &[0.42, -0.5, 0.08], output_datatype)?
    };
    "MelWeightMatrix"(count: Tensor, points: Tensor, rate: Tensor, lowest: Tensor, highest: Tensor; output_datatype: DType = DType::F32) => {
        const BREAK: f64 = 700.0;
        const PER_DECADE: f64 = 2595.0;
        let (count, points) = (call.extent(count)?, call.extent(points)?);
        let [lowest, highest] = [single(lowest)?, single(highest)?].map(|hertz| (hertz.float() / BREAK).log1p() * (PER_DECADE / LN_10));
        let mels = (highest - lowest) / &(&count + 2) * call.cx.iota(&(&count + 2)) + lowest;
        let edges = ((mels * (LN_10 / PER_DECADE)).expm1() * BREAK * &(&points + 1) / single(rate)?).floor();
        let [left, centre, right] = [0, 1, 2].map(|first| edges.narrow(0, first, &count));
        let bins = call.cx.iota(&(points / 2 + 1)).unsqueeze(1).cast(edges.dtype());
        let slopes = ((bins - left) / (centre - left)).only(bins.lt(centre), (right - bins) / (right - centre));
        slopes.only(bins.ge(left) & bins.lt(right), 0).unless(bins.eq(centre), 1).cast(output_datatype)
    };
}

/// The last axis of the operand and of the result has the real part, and perhaps the imaginary one.
fn transformed<'a>(x: Tensor<'a>, transform: Transform, axis: usize, points: &Dim) -> Result<Tensor<'a>> {
    let Some(parts @ 1..=2) = x.size(x.last()).known() else { bail!(Invalid, "the last size must be 1 or 2") };
    let part = |own| x.float().select(x.last(), own);
    let signal = Complex { re: part(0), im: (parts == 2).then(|| part(1)) };
    let result = transform.along(signal, axis, points, if transform.inverse { 1.0 } else { 0.0 })?;
    let is_real = transform.inverse && transform.half;
    Ok(stack(&[result.re, result.imaginary()][..2 - usize::from(is_real)], x.last())?.cast(x.dtype()))
}

/// The first and the middle frequency of a real signal are real, and so may lie on the branch cut of their phase.
/// PyTorch's phase there is pi, but the `atan2` that it exports gives -pi unless the imaginary part is above 0. So that
/// part is the least normal `f32`, which is far less than the rounding error that other runtimes have there.
fn above_the_cut<'a>(spectra: Tensor<'a>, points: &Dim) -> Tensor<'a> {
    let is_real = (spectra.positions(2) * 2 % points).eq(0);
    spectra.unless(is_real & spectra.positions(3).eq(1), f64::from(f32::MIN_POSITIVE))
}

fn cosine_sum<'a>(
    call: &Call<'a, '_>,
    size: Tensor<'a>,
    periodic: bool,
    terms: &[f64],
    to: DType,
) -> Result<Tensor<'a>> {
    let size = call.extent(size)?;
    let angles = call.cx.iota(&size).cast(if to == DType::F64 { to } else { DType::F32 }) * TAU
        / &(&size - i64::from(!periodic));
    let waves = terms.iter().zip(0..).map(|(&weight, harmonic): (_, i32)| (angles * harmonic).cos() * weight);
    Ok(waves.reduce(std::ops::Add::add).unwrap_or(angles).cast(to))
}
