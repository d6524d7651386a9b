//! Functions of floats that keep their special values, and do not overflow on the way.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use vitric_ir::{DType, Result};

use crate::Tensor;

/// The bits of a float, as a signed integer.
pub fn bits(x: Tensor) -> Tensor {
    x.bitcast([DType::I8, DType::I16, DType::I32, DType::I64][x.dtype().size().ilog2() as usize])
}

/// A magnitude with the sign bit of `sign`.
pub fn with_sign<'a>(magnitude: Tensor<'a>, sign: Tensor<'a>) -> Tensor<'a> {
    magnitude.unless(bits(sign).lt(0), -magnitude)
}

/// `sin(pi * x) / (pi * x)`, which is 1 at 0.
pub fn sinc(x: Tensor) -> Tensor {
    ((x * PI).sin() / (x * PI)).unless(x.eq(0), 1)
}

/// `-|a - b|`, which is 0 for equal infinities.
pub fn negative_distance<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Tensor<'a> {
    (-(a - b).abs()).unless(a.eq(b), 0)
}

/// `log(exp(a) + exp(b))`.
pub fn log_add_exp<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Tensor<'a> {
    a.max(b) + negative_distance(a, b).exp().log1p()
}

/// The angle of the point `(x, y)`, as C gives it.
pub fn atan2<'a>(y: Tensor<'a>, x: Tensor<'a>) -> Tensor<'a> {
    let (rise, run) = (y.abs(), x.abs());
    // Equal lengths include two infinities, whose quotient is NaN.
    let acute = (rise / run).atan().unless(rise.eq(run), FRAC_PI_2 / 2.0).unless(rise.eq(0) & run.eq(0), 0);
    with_sign(acute.unless(bits(x).lt(0), PI - acute), y)
}

/// The length of `(a, b)`, without the squares that would overflow or vanish.
pub fn hypot<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Tensor<'a> {
    let (long, short) = (a.abs().max(b.abs()), a.abs().min(b.abs()));
    (long * ((short / long).square() + 1).sqrt())
        .unless(long.eq(0), 0)
        .unless(a.is_infinite() | b.is_infinite(), f64::INFINITY)
}

/// The inverse sine.
pub fn asin(x: Tensor) -> Tensor {
    (x / ((1.0 - x) * (x + 1)).sqrt()).atan()
}

/// The inverse cosine.
pub fn acos(x: Tensor) -> Tensor {
    ((1.0 - x) / (x + 1)).sqrt().atan() * 2
}

/// The hyperbolic sine.
pub fn sinh(x: Tensor) -> Tensor {
    let grown = x.abs().expm1();
    with_sign(((grown + grown / (grown + 1)) * 0.5).unless(x.abs().gt(20), half_exp(x.abs())), x)
}

/// The hyperbolic cosine.
pub fn cosh(x: Tensor) -> Tensor {
    half_exp(x) + half_exp(-x)
}

/// The inverse hyperbolic sine.
pub fn asinh(x: Tensor) -> Tensor {
    with_sign(log_of_large(x.abs(), x.abs() + x.square() / ((x.square() + 1).sqrt() + 1)), x)
}

/// The inverse hyperbolic cosine.
pub fn acosh(x: Tensor) -> Tensor {
    log_of_large(x, x - 1 + (x - 1).sqrt() * (x + 1).sqrt())
}

/// The inverse hyperbolic tangent.
pub fn atanh(x: Tensor) -> Tensor {
    (x.log1p() - (-x).log1p()) * 0.5
}

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)`.
fn half_exp(x: Tensor) -> Tensor {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

/// `log(1 + rest)`, where that tends to `log(2 * x)` and `rest` would overflow.
fn log_of_large<'a>(x: Tensor<'a>, rest: Tensor<'a>) -> Tensor<'a> {
    rest.log1p().unless(x.gt(1e9), x.log() + LN_2)
}

/// `log(cumsum(exp(x)))`.
///
/// Each round doubles the run that an element covers. One shift for a whole row would make its start underflow.
pub fn log_running_sum<'a>(x: Tensor<'a>, axis: usize) -> Result<Tensor<'a>> {
    let cx = x.cx;
    let size = x.size(axis);
    let round = |x: Tensor<'a>, run: Tensor<'a>| {
        let earlier = x.take(axis, (cx.iota(&size) - run).max(0));
        log_add_exp(x, earlier.only(x.positions(axis).ge(run), f64::NEG_INFINITY))
    };
    if let Some(size) = size.known() {
        let runs = (0..62).map(|round| 1i64 << round).take_while(|&run| run < size);
        return Ok(runs.fold(x, |x, run| round(x, cx.scalar(DType::I64, run))));
    }
    let mut step = |state: &[Tensor<'a>]| Ok(vec![round(state[0], state[1]), state[1] * 2]);
    Ok(cx.repeat(&[x, cx.scalar(DType::I64, 1)], &|state| state[1].lt(&size), &mut step)?[0])
}
