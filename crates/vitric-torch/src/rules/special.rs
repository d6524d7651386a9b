//! The error function and its relatives, and the logarithm of the gamma function.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, PI, SQRT_2, TAU};

use vitric_build::Tensor;
use vitric_build::formulas::transcendental::with_sign;
use vitric_ir::DType;

use super::activation::on;

/// Where `1 - erf(x)` has lost too many digits, and the continued fraction has become short.
const TAIL: f64 = 1.5;

rules! { cx;
    "erf{,_} special_erf"(x: Tensor) => x.float().erf();
    "erfc{,_} special_erfc"(x: Tensor) => erfc(x.float());
    "special_erfcx"(x: Tensor) => on(x, |x| ((1.0 - x.erf()) * x.square().exp()).unless(x.gt(TAIL), scaled_tail(x)));
    "erfinv{,_} special_erfinv"(x: Tensor) => on(x, inverse_erf);
    "special_ndtr"(x: Tensor) => erfc(x.float() * -FRAC_1_SQRT_2) * 0.5;
    "special_ndtri"(x: Tensor) => on(x, |x| {
        let rest = x.min(1.0 - x) * 2;
        with_sign(inverse_erfc(rest, 1.0 - rest) * SQRT_2, x - 0.5)
    });
    "special_log_ndtr"(x: Tensor) => on(x, |x| {
        let t = x.abs() * FRAC_1_SQRT_2;
        let lower = (erfc(t) * 0.5).log().unless(t.gt(TAIL), scaled_tail(t).log() - LN_2 - t.square());
        lower.only(x.lt(0), (erfc(t) * -0.5).log1p())
    });
    "lgamma{,_} special_gammaln"(x: Tensor) => on(x, |x| {
        let direct = log_gamma(x.max(1.0 - x));
        let reflected = PI.ln() - ((x - x.round()).abs() * PI).sin().log() - direct;
        direct.unless(x.lt(0.5), reflected).unless(x.eq(1) | x.eq(2), 0).unless(x.is_infinite(), f64::INFINITY)
    });
}

/// More digits take longer series.
fn terms(x: Tensor, single: i32) -> i32 {
    if x.dtype().size() == 8 { 4 * single } else { single }
}

/// `erfc(x) * exp(x * x)` past [`TAIL`], by Laplace's continued fraction.
fn scaled_tail(x: Tensor) -> Tensor {
    (FRAC_2_SQRT_PI / 2.0) / (1..=terms(x, 24)).rev().fold(x, |rest, term| x + f64::from(term) / 2.0 / rest)
}

fn erfc(x: Tensor) -> Tensor {
    (1.0 - x.erf()).unless(x.gt(TAIL), scaled_tail(x) * (-x.square()).exp())
}

/// In `f32`, by the two polynomials of Giles, "Approximating the erfinv function".
fn inverse_erf(x: Tensor) -> Tensor {
    const CENTRE: [f64; 9] = [
        2.810_226_36e-8,
        3.432_739_39e-7,
        -3.523_387_7e-6,
        -4.391_506_54e-6,
        2.185_808_7e-4,
        -1.253_725_03e-3,
        -4.177_681_64e-3,
        0.246_640_727,
        1.501_409_41,
    ];
    const TAILS: [f64; 9] = [
        -2.002_142_57e-4,
        1.009_505_58e-4,
        1.349_343_22e-3,
        -3.673_428_44e-3,
        5.739_507_73e-3,
        -7.622_461_3e-3,
        9.438_870_47e-3,
        1.001_674_06,
        2.832_976_82,
    ];
    if x.dtype() != DType::F32 {
        return with_sign(inverse_erfc(1.0 - x.abs(), x.abs()), x);
    }
    let distance = -((1.0 - x) * (x + 1)).log();
    let [centre, tails] = [(CENTRE, distance - 2.5), (TAILS, distance.sqrt() - 3)].map(|(coefficients, at)| {
        coefficients[1..].iter().fold(x.cx.scalar(DType::F32, coefficients[0]), |sum, &next| sum * at + next)
    });
    tails.unless(distance.lt(5), centre).unless(x.abs().eq(1), f64::INFINITY) * x
}

/// The `x >= 0` with `erfc(x) = rest` and `erf(x) = value`: Winitzki's estimate, and then Halley's method.
fn inverse_erfc<'a>(rest: Tensor<'a>, value: Tensor<'a>) -> Tensor<'a> {
    const A: f64 = 0.147;
    let logarithm = rest.log() + value.log1p();
    let middle = logarithm * 0.5 + 2.0 / (PI * A);
    let estimate = ((middle.square() - logarithm / A).sqrt() - middle).max(0).sqrt();
    let refine = |x: Tensor<'a>, _| {
        let step = (x.erf() - value).unless(x.gt(TAIL), rest - erfc(x)) * x.square().exp() / FRAC_2_SQRT_PI;
        x - step / (x * step + 1)
    };
    (0..2).fold(estimate, refine).unless(rest.eq(0), f64::INFINITY)
}

/// For `x >= 0.5`: Stirling's series, after the recurrence has moved a small `x` to where that converges.
fn log_gamma(x: Tensor) -> Tensor {
    let shift = terms(x, 4);
    let small = x.lt(shift);
    let z = x.unless(small, x + shift);
    let series = [-1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
    let series = series.iter().fold(x.cx.scalar(x.dtype(), 1.0 / 1188.0), |sum, &next| sum / z.square() + next) / z;
    let passed = (1..shift).fold(x, |product, step| product * (x + step)).only(small, 1);
    (z - 0.5) * z.log() - z + TAU.ln() / 2.0 + series - passed.log()
}
