//! Fourier transforms, whole and short-time.

use vitric_build::formulas::fourier::{Transform, fitted};
use vitric_build::formulas::overlap::overlap_add;
use vitric_build::{Operand, Tensor};
use vitric_ir::{DType, Dim, Result, WindowAxis, bail, ensure};

use super::pad::padded;
use crate::argument::Unused;
use crate::complex::Complex;
use crate::context::Context;

type Dims = Option<Vec<i64>>;

rules! { cx;
    "fft_{,i}{,r}fft"(x: Complex, n: Option<Vec<Dim>>, dim: Dims = -1, norm: String = "backward") => {
        named(cx, x, n, dim, &norm)?
    };
    "fft_{,i}{,r}fft2"(x: Complex, s: Option<Vec<Dim>>, dim: Dims = [-2, -1], norm: String = "backward") => {
        named(cx, x, s, dim, &norm)?
    };
    "fft_{,i}{,r}fftn"(x: Complex, s: Option<Vec<Dim>>, dim: Dims, norm: String = "backward") => {
        named(cx, x, s, dim, &norm)?
    };
    "_fft_c2c"(x: Complex, dim: Vec<i64>, normalization: f64, forward: bool) => {
        Transform { inverse: !forward, half: false }.apply(x, &whole(x, &dim)?, normalization / 2.0)?
    };
    "_fft_r2c"(x: Complex, dim: Vec<i64>, normalization: f64, onesided: bool) => {
        Transform { inverse: false, half: onesided }.apply(x, &whole(x, &dim)?, normalization / 2.0)?
    };
    "_fft_c2r"(x: Complex, dim: Vec<i64>, normalization: f64, last_dim_size: Dim) => {
        let mut axes = whole(x, &dim)?;
        axes.last_mut().into_iter().for_each(|(_, points)| *points = last_dim_size.clone());
        Transform { inverse: true, half: true }.apply(x, &axes, normalization / 2.0)?
    };
    "stft"(
        x: Complex, n_fft: usize, hop_length: Option<usize>, win_length: Option<usize>, window: Option<Tensor>,
        normalized: bool = false, onesided: Option<bool>, _return_complex: Unused, align_to_window: bool = false
    ) => Frames::new(x, n_fft, hop_length, win_length, window, align_to_window)?.spectrum(x, normalized, onesided)?;
    "stft.center"(
        x: Complex, n_fft: usize, hop_length: Option<usize>, win_length: Option<usize>, window: Option<Tensor>,
        center: bool = true, pad_mode: String = "reflect", normalized: bool = false, onesided: Option<bool>,
        _return_complex: Unused, align_to_window: bool = false
    ) => {
        let margin = vec![Dim::from(if center { n_fft / 2 } else { 0 }); 2];
        let extend = |part: Tensor<'_>| padded(cx.tensor(part.value), &margin, &pad_mode, cx.scalar(DType::I64, 0));
        let x = Complex { re: extend(x.re)?, im: x.im.map(extend).transpose()? };
        Frames::new(x, n_fft, hop_length, win_length, window, align_to_window)?.spectrum(x, normalized, onesided)?
    };
    "istft"(
        x: Complex, n_fft: usize, hop_length: Option<usize>, win_length: Option<usize>, window: Option<Tensor>,
        center: bool = true, normalized: bool = false, _onesided: Unused, length: Option<Dim>,
        return_complex: bool = false
    ) => {
        ensure!(!return_complex, Unsupported, "a complex signal");
        let signal = Frames::new(x, n_fft, hop_length, win_length, window, false)?.signal(x, normalized)?;
        let axis = signal.last();
        let margin = if center { n_fft / 2 } else { 0 };
        let length = length.unwrap_or(signal.size(axis) - 2 * margin);
        fitted(signal.narrow(axis, margin, signal.size(axis) - margin), axis, &length)
    };
}

/// Each axis with its own size.
fn whole(x: Complex, dims: &[i64]) -> Result<Vec<(usize, Dim)>> {
    Ok(x.re.axes(dims)?.into_iter().map(|axis| (axis, x.re.size(axis))).collect())
}

/// The transform that the operator's name asks for.
fn named<'a>(cx: &'a Context, x: Complex<'a>, sizes: Option<Vec<Dim>>, dims: Dims, norm: &str) -> Result<Complex<'a>> {
    let name = cx.operator.get();
    let transform = Transform { inverse: name.starts_with("fft_i"), half: name.contains("rfft") };
    let count = sizes.as_ref().map_or(x.re.rank(), Vec::len) as i64;
    let mut axes = whole(x, &dims.unwrap_or((-count..0).collect()))?;
    if let Some((_, points)) = axes.last_mut().filter(|_| transform.inverse && transform.half) {
        *points = (&*points - 1) * 2;
    }
    axes.iter_mut()
        .zip(sizes.unwrap_or_default())
        .filter(|(_, size)| *size != -1)
        .for_each(|((_, points), size)| *points = size);
    let power = match norm {
        "ortho" => 0.5,
        "forward" | "backward" => f64::from((norm == "backward") == transform.inverse),
        _ => bail!(Unsupported, "the normalisation {norm}"),
    };
    transform.apply(x, &axes, power)
}

/// The overlapping frames of a short-time transform.
struct Frames<'a> {
    points: usize,
    hop: usize,
    window: Tensor<'a>,
}

impl<'a> Frames<'a> {
    fn new(
        x: Complex<'a>,
        points: usize,
        hop: Option<usize>,
        length: Option<usize>,
        window: Option<Tensor<'a>>,
        aligned: bool,
    ) -> Result<Self> {
        ensure!(!aligned, Unsupported, "align_to_window");
        let window = window
            .map_or_else(|| 1.like(x.re).expand(vec![length.unwrap_or(points).into()]), |window| window.like(x.re));
        let spare = Dim::from(points) - window.size(0);
        Ok(Self {
            points,
            hop: hop.unwrap_or(points / 4),
            window: window.pad_axis(0, [&spare / 2, spare.div_ceil(2)], 0),
        })
    }

    /// From `[.., time]` to `[.., frequency, frame]`.
    fn spectrum(&self, x: Complex<'a>, normalized: bool, onesided: Option<bool>) -> Result<Complex<'a>> {
        let axis = x.re.last();
        let points = Dim::from(self.points);
        let room = x.re.size(axis) - &points;
        x.re.cx.guard(room.clone(), "a signal of {} samples is shorter than a frame", &[&x.re.size(axis)]);
        let frames = x.map(|part| {
            part.view_axis(axis, &[&room / self.hop + 1, points.clone()], |at| &at[0] * self.hop + &at[1]) * self.window
        });
        let transform = Transform { inverse: false, half: onesided.unwrap_or(x.im.is_none()) };
        Ok(transform
            .along(frames, axis + 1, &points, f64::from(normalized) / 2.0)?
            .map(|part| part.transpose(axis, axis + 1)))
    }

    /// Adds up the frames' signals where they overlap, and undoes the window.
    fn signal(&self, spectrum: Complex<'a>, normalized: bool) -> Result<Tensor<'a>> {
        let axis = spectrum.re.ranked(2..)?.rank() - 2;
        let points = Dim::from(self.points);
        let count = spectrum.re.size(axis + 1);
        let spectrum = spectrum.map(|part| part.transpose(axis, axis + 1));
        let frames = Transform { inverse: true, half: true }
            .along(spectrum, axis + 1, &points, if normalized { 0.5 } else { 1.0 })?
            .re;
        let hop = WindowAxis { taps: self.points, stride: self.hop, dilation: 1, before: 0, output: count.clone() };
        ensure!(self.hop > 0, Invalid, "the hop length is 0");
        let length = (&count - 1) * self.hop + &points;
        let overlap = |frames: Tensor<'a>| overlap_add(frames, [frames.rank() - 2, frames.rank() - 1], &hop, &length);
        Ok(overlap(frames * self.window) / overlap(self.window.square().expand(vec![count.clone(), points.clone()])))
    }
}
