//! Shorter versions of the costly functions, for results that are rounded to 16 bits.
//!
//! They use the device's own exponential and division, and are good to about a fiftieth of a step of `f16`.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use vitric_ir::Unary;

use super::erf::{interpolate, tanh_argument};
use super::float::{abs, copy_sign, polynomial};
use crate::builder::{Ty, Val};

/// The function of an `f32`, if it has a rough version.
pub fn unary(function: Unary, x: Val) -> Option<Val> {
    match function {
        _ if x.ty != Ty::F32 => None,
        Unary::Exp => Some(x.lt(128.0 / LOG2_E).select(decaying(x), x + f64::INFINITY)),
        Unary::Sigmoid => Some(sigmoid(x)),
        Unary::Tanh => Some(tanh(x)),
        Unary::Gelu => Some(gelu(x)),
        Unary::GeluTanh => Some(x * sigmoid(tanh_argument(x))),
        _ => None,
    }
}

/// The exponential of a number at which that does not overflow. NaN gives 0.
fn decaying(x: Val) -> Val {
    x.gt(-150.0 / LOG2_E).select((x * LOG2_E).rough_exp2(), 0)
}

fn sigmoid(x: Val) -> Val {
    let small = decaying(-abs(x));
    x.lt(0).select(small, x.ge(0).select(x.like(1), x)) / (small + 1)
}

fn tanh(x: Val) -> Val {
    let small = decaying(abs(x) * -2);
    let far = copy_sign((x.like(1) - small) / (small + 1), x);
    abs(x).ge(0.0625).select(far, x * (x * x).mul_add(-1.0 / 3.0, 1))
}

/// The logarithm of the normal distribution's tail is smooth enough for a short polynomial.
fn gelu(x: Val) -> Val {
    /// Beyond this, the tail times `x` is below the least `f16`.
    const FAR: f64 = 6.0;
    let logarithm = interpolate(8, |u| (libm::erfc((u + 1.0) * FAR / 2.0 * FRAC_1_SQRT_2) / 2.0).log2());
    let near = x.rough_abs().rough_min(x.like(FAR));
    let tail = polynomial(near.mul_add(2.0 / FAR, -1), logarithm.into_iter()).rough_exp2();
    // The positive part is a sum, so that NaN and the infinities come out as they do from `x * (1 - tail)`.
    (-near).mul_add(tail, x.rough_abs().mul_add(0.5, x * 0.5))
}
