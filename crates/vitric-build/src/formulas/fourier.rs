//! Fourier transforms, with the lengths, the halves and the scales that PyTorch and ONNX give them.

use itertools::Itertools;
use vitric_ir::{Composite, Dim, Result};

use super::complex::Complex;
use crate::{Operand, Tensor};

/// Cuts an axis, or pads it with zeros.
pub fn fitted<'a>(x: Tensor<'a>, axis: usize, length: &Dim) -> Tensor<'a> {
    x.pad_axis(axis, [Dim::ZERO, (length - x.size(axis)).greater(&Dim::ZERO)], 0).narrow(axis, 0, length)
}

/// Whether a step, out of so many in a turn, lands on the real axis.
fn is_real<'a>(steps: Tensor<'a>, points: &Dim) -> Tensor<'a> {
    (steps * 2 % points).eq(0)
}

/// A kind of transform.
#[derive(Clone, Copy)]
pub struct Transform {
    /// Whether it goes from a spectrum to a signal.
    pub inverse: bool,
    /// Whether the signal is real, so that the spectrum's last axis holds only the frequencies that are not negative.
    pub half: bool,
}

impl Transform {
    /// Transforms each axis over so many points, and divides by a `power` of their number.
    pub fn apply<'a>(self, x: Complex<'a>, axes: &[(usize, Dim)], power: f64) -> Result<Complex<'a>> {
        let own = |place: usize| Self { half: self.half && place + 1 == axes.len(), ..self };
        let mut steps = axes.iter().enumerate().map(|(place, axis)| (own(place), axis)).collect_vec();
        if !self.inverse {
            steps.reverse();
        }
        steps.into_iter().try_fold(x, |x, (transform, (axis, points))| transform.along(x, *axis, points, power))
    }

    /// The same for one axis.
    pub fn along<'a>(self, x: Complex<'a>, axis: usize, points: &Dim, power: f64) -> Result<Complex<'a>> {
        let (cx, last) = (x.re.cx, x.re.last());
        cx.guard(points - 1, "a Fourier transform cannot have {} points", &[points]);
        cx.status()?;
        let bins = if self.half { points / 2 + 1 } else { points.clone() };
        let (given, wanted) = if self.inverse { (&bins, points) } else { (points, &bins) };
        let mut x = x.map(|part| fitted(part, axis, given).move_axis(axis, last));
        if self.inverse && self.half {
            // The first frequency and, of an even number, the middle one are their own negatives, and real. Each other
            // one also stands for its negative.
            let is_own = is_real(cx.iota(given), points);
            x = Complex { re: x.re.only(is_own, x.re * 2), im: x.im.map(|im| (im * 2).unless(is_own, 0)) };
        }
        let Self { inverse, half } = self;
        let Complex { re, im } = x.map(|part| fitted(part, last, points));
        let parts = re.apply(Composite::Fourier { inverse, half }, im.as_slice());
        let sums = Complex { re: parts.select(last, 0), im: (!(inverse && half)).then(|| parts.select(last, 1)) };
        let mut result = if power == 0.0 { sums } else { sums.map(|part| part * points.like(part).pow(-power)) };
        if x.im.is_none() {
            // PyTorch's inverse of a real signal is the conjugate of its transform, and `angle` shows that sign.
            let zero = if self.inverse { -0.0 } else { 0.0 };
            result.im = result.im.map(|im| im.unless(is_real(cx.iota(wanted), points), zero));
        }
        Ok(result.map(|part| part.move_axis(last, axis)))
    }
}
