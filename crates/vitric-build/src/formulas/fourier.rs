//! The FFT, as matrix products.
//!
//! A short transform is one product. A longer one is Cooley and Tukey's, with a product for each of a few large radices.
//! A length that has no such factors, or is known only in a call, goes through Bluestein's convolution.
//!
//! ```text
//! x[first * rest] as [first, rest]:  transform along `first`;  turn each by its twiddle;  transform along `rest`
//! ```

use std::f64::consts::TAU;

use itertools::Itertools;
use vitric_ir::{Dim, Formula, Function, Result};

use super::complex::Complex;
use super::product::product_in;
use crate::{Operand, Tensor};

/// Up to so many points, one product does more arithmetic but is no slower than several.
const SHORT: usize = 256;
/// The radix that products run well at.
const USUAL_RADIX: f64 = 64.0;

/// Cuts an axis, or pads it with zeros.
pub fn fitted<'a>(x: Tensor<'a>, axis: usize, length: &Dim) -> Tensor<'a> {
    x.pad_axis(axis, [Dim::ZERO, (length - x.size(axis)).greater(&Dim::ZERO)], 0).narrow(axis, 0, length)
}

/// Factors of about equal size, none longer than a short transform.
fn radices(mut points: usize) -> Option<Vec<Dim>> {
    let mut radices = Vec::new();
    while points > if radices.is_empty() { SHORT } else { USUAL_RADIX as usize } {
        let wanted = (points as f64).powf((points as f64).log(USUAL_RADIX).ceil().recip());
        let distance = |radix: &usize| (*radix as f64 / wanted).ln().abs();
        let factors = (2..=SHORT).filter(|&radix| points.is_multiple_of(radix));
        let radix = factors.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        radices.push(radix.into());
        points /= radix;
    }
    radices.extend((points > 1 || radices.is_empty()).then(|| points.into()));
    Some(radices)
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
        let sums = match points.size().map(radices) {
            _ if points.at_most(SHORT) => self.by_matrix(x, points, wanted)?,
            Some(Some(radices)) => self.by_radices(x, &radices, wanted)?,
            _ => self.by_convolution(x, points, wanted)?,
        };
        let mut result = if power == 0.0 { sums } else { sums.map(|part| part * points.like(part).pow(-power)) };
        if x.im.is_none() {
            // PyTorch's inverse of a real signal is the conjugate of its transform, and `angle` shows that sign.
            let zero = if self.inverse { -0.0 } else { 0.0 };
            result.im = result.im.map(|im| im.unless(is_real(cx.iota(wanted), points), zero));
        }
        Ok(result.map(|part| part.move_axis(last, axis)))
    }

    /// The points on the unit circle that lie so many steps round, in the dtype of `like`.
    fn roots<'a>(self, steps: Tensor<'a>, points: &Dim, like: Tensor<'a>) -> Complex<'a> {
        let steps = steps % points;
        let angle = steps.like(like) / points * if self.inverse { TAU } else { -TAU };
        // The sine and cosine of a rounded angle would not be 0 at the quarter turns.
        let (on_an_axis, on_the_real_axis) = ((steps * 4 % points).eq(0), is_real(steps, points));
        Complex::new(angle.cos().unless(on_an_axis & !on_the_real_axis, 0), angle.sin().unless(on_the_real_axis, 0))
    }

    /// Here and below, `x` may be shorter than the points, and only the first results are `wanted`.
    fn by_matrix<'a>(self, x: Complex<'a>, points: &Dim, wanted: &Dim) -> Result<Complex<'a>> {
        let cx = x.re.cx;
        let steps = cx.iota(&x.re.size(x.re.last())).along(0, 2) * cx.iota(wanted);
        x.product(self.roots(steps, points, x.re), |a, b| product_in(a.dtype(), a, b))
    }

    fn by_radices<'a>(self, x: Complex<'a>, radices: &[Dim], wanted: &Dim) -> Result<Complex<'a>> {
        let (cx, last, points) = (x.re.cx, x.re.last(), radices.iter().product::<Dim>());
        let [first, others @ ..] = radices else { return Ok(x) };
        if others.is_empty() {
            return self.by_matrix(x, first, wanted);
        }
        let rest: Dim = others.iter().product();
        let rows = x.re.size(last).div_ceil(&rest);
        let swapped = |x: Complex<'a>| x.map(|part| part.transpose(last, last + 1));
        let split = x.map(|part| fitted(part, last, &(&rows * &rest)).split_axis(last, &[rows.clone(), rest.clone()]));
        let twiddles = self.roots(cx.iota(&rest).along(0, 2) * cx.iota(first), &points, x.re);
        let turned = self.by_matrix(swapped(split), first, first)? * twiddles;
        let whole = self.by_radices(swapped(turned), others, &wanted.div_ceil(first))?;
        Ok(swapped(whole).map(|part| part.merge(last..last + 2).narrow(last, 0, wanted)))
    }

    /// `n * k` is `(n^2 + k^2 - (k - n)^2) / 2`, which makes the transform a convolution with a chirp.
    fn by_convolution<'a>(self, x: Complex<'a>, points: &Dim, wanted: &Dim) -> Result<Complex<'a>> {
        let cx = x.re.cx;
        let radices = points.size().and_then(|points| radices((2 * points).next_power_of_two())).unwrap_or_else(|| {
            let root = Formula::call(Function::Pow, [(&(points * 2)).into(), (1.0 / 3.0).into()]);
            vec![Formula::call(Function::Ceil, [root]).to_dim().greater(&Dim::ONE); 3]
        });
        let length: Dim = radices.iter().product();
        let chirp = |at: Tensor<'a>| self.roots(at.square(), &(points * 2), x.re);
        let distance = cx.iota(&length).min(-cx.iota(&length) + &length);
        let filter = chirp(distance).conjugate().map(|part| part.only(distance.lt(points), 0) / &length);
        let [forward, backward] = [false, true].map(|inverse| Self { inverse, half: false });
        let signal = forward.by_radices(x * chirp(cx.iota(&x.re.size(x.re.last()))), &radices, &length)?;
        let product = signal * forward.by_radices(filter, &radices, &length)?;
        Ok(backward.by_radices(product, &radices, wanted)? * chirp(cx.iota(wanted)))
    }
}
