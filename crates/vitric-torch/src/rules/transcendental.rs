//! Roots, exponentials, logarithms, trigonometry, and functions of a float's bits.

use std::f64::consts::{LOG2_E, LOG10_E, PI};

use vitric_build::formulas::arithmetic::join_floats;
use vitric_build::formulas::transcendental::{
    acos, acosh, asin, asinh, atan2, atanh, bits, cosh, hypot, log_add_exp, negative_distance, sinc, sinh, with_sign,
};
use vitric_build::{Tensor, common};
use vitric_ir::{DType, Numeric};

use super::activation::on;

rules! { cx;
    "sqrt{,_}"(x: Tensor) => x.float().sqrt();
    "rsqrt{,_}"(x: Tensor) => x.float().rsqrt();
    "reciprocal{,_}"(x: Tensor) => x.float().recip();
    "hypot{,_}"(x: Tensor, other: Tensor) => join_floats([x, other], hypot);
    "exp{,_}"(x: Tensor) => x.float().exp();
    "exp2{,_} special_exp2"(x: Tensor) => exp2(x.float());
    "expm1{,_} special_expm1"(x: Tensor) => x.float().expm1();
    "log{,_}"(x: Tensor) => x.float().log();
    "log2{,_}"(x: Tensor) => exact_at_powers(x.float(), 2.0, LOG2_E);
    "log10{,_}"(x: Tensor) => exact_at_powers(x.float(), 10.0, LOG10_E);
    "log1p{,_} special_log1p"(x: Tensor) => x.float().log1p();
    "logaddexp"(x: Tensor, other: Tensor) => join_floats([x, other], log_add_exp);
    "logaddexp2"(x: Tensor, other: Tensor) => {
        join_floats([x, other], |a, b| a.max(b) + exp2(negative_distance(a, b)).log1p() * LOG2_E)
    };
    "logit{,_} special_logit"(x: Tensor, eps: Option<f64>) => on(x, |x| {
        let x = eps.filter(|&eps| eps >= 0.0).map_or(x, |eps| x.min(1.0 - eps).unless(x.lt(eps), eps));
        (x / (1.0 - x)).log()
    });
    "xlogy{,_}.{Tensor,Scalar_Other} xlogy.Scalar_Self special_xlogy{,.self_scalar,.other_scalar}"(
        x: Tensor, other: Tensor
    ) => {
        join_floats([x, other], |a, b| (a * b.log()).unless(a.eq(0) & b.eq(b), 0))
    };
    "special_xlog1py{,.self_scalar,.other_scalar}"(x: Tensor, other: Tensor) => {
        join_floats([x, other], |a, b| (a * b.log1p()).unless(a.eq(0) & b.eq(b), 0))
    };
    "special_entr"(x: Tensor) => on(x, |x| (-x * x.log()).unless(x.eq(0), 0).unless(x.lt(0), f64::NEG_INFINITY));

    "sin{,_}"(x: Tensor) => x.float().sin();
    "cos{,_}"(x: Tensor) => x.float().cos();
    "tan{,_}"(x: Tensor) => on(x, |x| x.sin() / x.cos());
    "sinc{,_} special_sinc"(x: Tensor) => sinc(x.float());
    "{asin,arcsin}{,_}"(x: Tensor) => on(x, asin);
    "{acos,arccos}{,_}"(x: Tensor) => on(x, acos);
    "{atan,arctan}{,_}"(x: Tensor) => x.float().atan();
    "{atan2,arctan2}{,_}"(x: Tensor, other: Tensor) => join_floats([x, other], atan2);
    "sinh{,_}"(x: Tensor) => on(x, sinh);
    "cosh{,_}"(x: Tensor) => on(x, cosh);
    "{asinh,arcsinh}{,_}"(x: Tensor) => on(x, asinh);
    "{acosh,arccosh}{,_}"(x: Tensor) => on(x, acosh);
    "{atanh,arctanh}{,_}"(x: Tensor) => on(x, atanh);
    "deg2rad{,_}"(x: Tensor) => x.float() * (PI / 180.0);
    "rad2deg{,_}"(x: Tensor) => x.float() * (180.0 / PI);
    "angle"(x: Tensor) => on(x, |x| x.only(x.is_nan(), 0).unless(bits(x).lt(0) & x.eq(x), PI));

    "signbit"(x: Tensor) => if x.is_float() { bits(x.float()).lt(0) } else { x.wide().lt(0) };
    "copysign{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => join_floats([x, other], |a, b| with_sign(a.abs(), b));
    "ldexp.Tensor ldexp_"(x: Tensor, other: Tensor) => ldexp(x.cast(cx.result_dtype()).float(), other);
    "frexp.Tensor"(x: Tensor) => frexp(x.float());
    "nextafter{,_}"(x: Tensor, other: Tensor) => {
        let [from, to] = common([x, other]);
        let next = (bits(from) + 1).only(from.lt(to) ^ from.lt(0), bits(from) - 1).bitcast(from.dtype());
        let least = ((bits(to) & bits(to).dtype().limits().0) | 1).bitcast(from.dtype());
        next.unless(from.eq(0), least).unless(from.eq(to), to).unless(from.is_nan() | to.is_nan(), f64::NAN)
    };
}

/// A whole exponent is applied in three steps, since its power may overflow where the result does not.
fn ldexp<'a>(x: Tensor<'a>, exponent: Tensor<'a>) -> Tensor<'a> {
    if exponent.is_float() {
        return x * exp2(exponent.cast(x.cx.result_dtype()).float());
    }
    let most = if x.dtype() == DType::F64 { 3000 } else { 360 };
    let exponent = exponent.cast(x.dtype()).max(-most).min(most);
    let third = (exponent / 3).trunc();
    x * exp2(third) * exp2(third) * exp2(exponent - third * 2)
}

fn exp2(x: Tensor) -> Tensor {
    x.cx.scalar(x.dtype(), 2).pow(x)
}

/// A logarithm that is whole at powers of its base, since models take the floor of it to choose a level or a bucket.
fn exact_at_powers(x: Tensor, base: f64, per_natural: f64) -> Tensor {
    let logarithm = x.log() * per_natural;
    logarithm.unless(x.cx.scalar(x.dtype(), base).pow(logarithm.round()).eq(x), logarithm.round())
}

/// A fraction in `0.5..1` and a power of two.
fn frexp(x: Tensor) -> [Tensor; 2] {
    let (fraction_bits, half): (i64, i64) = if x.dtype() == DType::F64 { (52, 1022) } else { (23, 126) };
    // A GPU may flush subnormal numbers in any arithmetic. Their bits, read as an integer, are a normal multiple of them.
    let stored = bits(x);
    let magnitude = stored & stored.dtype().limits().1;
    let tiny = magnitude.lt(1i64 << fraction_bits);
    let word = stored.unless(tiny, bits(magnitude.cast(x.dtype())) | (stored ^ magnitude));
    let field = word & ((2 * half + 3) << fraction_bits);
    let exponent = field / (1i64 << fraction_bits) - half - tiny.cast(word.dtype()) * (half + fraction_bits);
    let fraction = ((word ^ field) | (half << fraction_bits)).bitcast(x.dtype());
    let ordinary = x.is_finite() & magnitude.ne(0);
    [fraction.only(ordinary, x), exponent.only(ordinary, 0)]
}
