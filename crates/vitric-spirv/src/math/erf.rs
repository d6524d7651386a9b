//! The error function and GELU.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use super::exponential::{exp, sigmoid};
use super::float::{abs, by_width, copy_sign, polynomial};
use crate::builder::Val;

/// The coefficients, constant first, of the polynomial that meets `function` at Chebyshev's nodes in `-1..1`.
pub fn interpolate(terms: usize, function: impl Fn(f64) -> f64) -> Vec<f64> {
    let angles = (0..terms).map(|node| PI * (node as f64 + 0.5) / terms as f64);
    let samples: Vec<(f64, f64)> = angles.map(|angle| (angle, function(angle.cos()))).collect();
    let mut sum = vec![0.0; terms];
    // Two neighbouring Chebyshev polynomials. That of degree -1 is the one of degree 1.
    let (mut previous, mut current) = (vec![0.0; terms], vec![0.0; terms]);
    (previous[1], current[0]) = (1.0, 1.0);
    for degree in 0..terms {
        let projection: f64 = samples.iter().map(|(angle, value)| value * (degree as f64 * angle).cos()).sum();
        let weight = projection * if degree == 0 { 1.0 } else { 2.0 } / terms as f64;
        sum.iter_mut().zip(&current).for_each(|(sum, coefficient)| *sum += weight * coefficient);
        let raised = std::iter::once(&0.0).chain(&current);
        let next = raised.zip(&previous).map(|(raised, previous)| 2.0 * raised - previous).collect();
        previous = std::mem::replace(&mut current, next);
    }
    sum
}

/// `1 - erf(z)` for `z >= 0`, with a small relative error. It is `exp(-z * z) * t` times a smooth function of
/// `t = 2 / (2 + z)`.
fn erfc(z: Val) -> Val {
    // The result has underflowed by then.
    let far = by_width(z, 10.5, 26.0);
    let least = 2.0 / (2.0 + far);
    let (centre, radius) = ((1.0 + least) / 2.0, (1.0 - least) / 2.0);
    let smooth = interpolate(by_width(z, 11, 25), |u| {
        let t = centre + radius * u;
        let z = 2.0 / t - 2.0;
        libm::erfc(z) * (z * z).exp() * z.mul_add(z, -(z * z)).exp() / t
    });
    let t = z.like(2) / (z.min(far) + 2);
    exp(-(z * z)) * t * polynomial(t.mul_add(1.0 / radius, -centre / radius), smooth.into_iter())
}

pub fn erf(x: Val) -> Val {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let taylor =
        (0..by_width(x, 11, 19)).map(|n| (-1f64).powi(n) * FRAC_2_SQRT_PI / (factorial(n) * f64::from(2 * n + 1)));
    abs(x).lt(1).select(x * polynomial(x * x, taylor), copy_sign(x.like(1) - erfc(abs(x)), x))
}

pub fn gelu(x: Val) -> Val {
    let tail = erfc(abs(x) * FRAC_1_SQRT_2) * 0.5;
    x * x.lt(0).select(tail, x.like(1) - tail)
}

/// Twice the `u` of GELU's `(1 + tanh(u)) / 2`. That is `sigmoid(2 * u)`, in which nothing cancels.
pub fn tanh_argument(x: Val) -> Val {
    x * (x * x).mul_add(0.044_715, 1) * (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
}

pub fn gelu_tanh(x: Val) -> Val {
    x * sigmoid(tanh_argument(x))
}
