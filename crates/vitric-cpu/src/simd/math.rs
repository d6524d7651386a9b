//! Functions of `f32` lanes. The polynomials are minimax fits, lowest power first; `docs/cpu.md` has their errors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::Vector;

/// `ln 2` in two parts. The first has so few bits that its products with exponents are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[power]));
    }
    sum
}

/// `n` and `exp(r) - 1`, where `x = n ln 2 + r`.
#[inline(always)]
fn reduced<V: Vector, const N: usize>(x: V, series: [f32; N]) -> (V, V) {
    let n = (x * V::splat(LOG2_E)).round();
    let r = n.mul_add(V::splat(-LN_2[1]), n.mul_add(V::splat(-LN_2[0]), x));
    (n, polynomial(r, series).mul_add(r * r, r))
}

/// `exp(x)` for a magnitude below 170, or NaN.
#[inline(always)]
fn exp_moderate<V: Vector>(x: V) -> V {
    let (n, rest) = reduced(x, [0.499_999_94, 0.166_665_21, 0.041_668_255, 0.008_368_675, 0.001_382_173_4]);
    (rest + V::splat(1.0)).scale(n)
}

/// Exact for whole numbers.
#[inline(always)]
pub fn exp2<V: Vector>(x: V) -> V {
    // Beyond this, every result is 0 or infinite.
    let limit = V::splat(200.0);
    let x = limit.min(limit.negate().max(x));
    let whole = x.round();
    exp_moderate((x - whole) * V::splat(std::f32::consts::LN_2)).scale(whole)
}

/// `2^x` for a magnitude below 126, or NaN.
#[inline(always)]
#[allow(clippy::approx_constant, reason = "the best fit is not quite the series")]
pub fn exp2_moderate<V: Vector>(x: V) -> V {
    let n = x.round();
    polynomial(x - n, [1.0, 0.693_147, 0.240_222_45, 0.055_507_075, 0.009_671_361, 0.001_327_106_1]).scale_moderate(n)
}

/// `exp(x)`, but 0 below `least`. Those lanes are kept out of the arithmetic, where underflow is very slow.
#[inline(always)]
fn exp_from<V: Vector>(x: V, least: f32) -> V {
    let vanishes = x.less(V::splat(least));
    let zero = V::splat(0.0);
    V::select(vanishes, zero, exp_moderate(V::select(vanishes, zero, x)))
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    exp_from(V::splat(89.0).min(x), -104.0)
}

#[inline(always)]
pub fn expm1<V: Vector>(x: V) -> V {
    let series = [0.5, 0.166_666_67, 0.041_666_49, 0.008_333_208, 0.001_393_267_1, 0.000_199_442_66];
    let (n, rest) = reduced(V::splat(-20.0).max(V::splat(89.0).min(x)), series);
    // Working with half of the power of two keeps the largest results finite.
    let (half, two) = (V::splat(0.5), V::splat(2.0));
    let power = half.scale(n);
    V::select(x.abs().less(V::splat(1e-8)), x, power.mul_add(rest, power - half) * two)
}

#[inline(always)]
pub fn log<V: Vector>(x: V) -> V {
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    let tiny = x.less(V::splat(f32::MIN_POSITIVE));
    let normal = x * V::select(tiny, V::splat(16_777_216.0), one);
    // x = 2^n (1 + f), with 1 + f between the square roots of a half and of two.
    let shifted = normal.add_int(V::bits(FRAC_1_SQRT_2.to_bits().wrapping_neg()));
    let n = shifted.shift_right(23).to_float() - V::select(tiny, V::splat(24.0), zero);
    let f = (shifted & V::bits(0x007f_ffff)).add_int(V::splat(FRAC_1_SQRT_2)) - one;
    // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    let s = f / (f + V::splat(2.0));
    let series = polynomial(s * s, [0.666_667_76, 0.399_775_56, 0.298_720_27]) * (s * s);
    let finite = n.mul_add(V::splat(LN_2[0]), f + s.mul_add(series - f, n * V::splat(LN_2[1])));
    let special = V::select(x.equals(zero), V::splat(f32::NEG_INFINITY), V::splat(f32::NAN));
    V::select(zero.less(x), V::select(x.less(V::splat(f32::INFINITY)), finite, x), special)
}

#[inline(always)]
pub fn log1p<V: Vector>(x: V) -> V {
    let one = V::splat(1.0);
    let sum = x + one;
    let lost = (x - (sum - one)) / sum;
    let corrected = log(sum) + V::select(lost.equals(lost), lost, V::splat(0.0));
    V::select(sum.equals(one), x, corrected)
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let grown = expm1(V::splat(20.0).min(x.abs() + x.abs()));
    (grown / (grown + V::splat(2.0))) | x.sign()
}

#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    let small = exp_from(x | V::splat(-0.0), -104.0);
    let one = V::splat(1.0);
    V::select(x.less(V::splat(0.0)), small, one) / (one + small)
}

#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let size = V::splat(4.0).min(x.abs());
    let border = V::splat(0.875);
    let near = [0.128_379_15, -0.376_125_07, 0.112_819_48, -0.026_771_134, 0.004_999_435, -0.000_602_089_86];
    let near = polynomial(size * size, near).mul_add(size, size);
    // The logarithm of 1 - erf.
    let far = [
        -1.532_824_4,
        -2.430_223_5,
        -0.826_488_26,
        -0.047_160_47,
        0.011_906_211,
        -0.002_777_900_3,
        0.000_559_850_6,
        -6.360_510_5e-5,
    ];
    let far = V::splat(1.0) - exp_moderate(polynomial(size - border, far));
    V::select(size.less(border), near, far) | x.sign()
}

#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    // The binary logarithm of the normal distribution's tail.
    let tail = [
        -0.999_999_94,
        -1.151_107_5,
        -0.459_190_82,
        -0.052_543_283,
        0.007_119_253_7,
        -0.000_163_396,
        -0.000_187_740_98,
        4.533_310_5e-5,
        -4.789_915e-6,
        2.012_648_1e-7,
    ];
    let (limit, zero) = (V::splat(6.0), V::splat(0.0));
    let tail = exp2_moderate(polynomial(limit.min(x.abs()), tail));
    let tail = V::select(x.abs().less(limit), tail, zero);
    x * V::select(x.less(zero), tail, V::splat(1.0) - tail)
}

/// `x * sigmoid(y)`, given `-y / ln 2`. Its error is small beside `x`, though not beside a result that is tiny.
#[inline(always)]
fn gated<V: Vector>(x: V, power: V) -> V {
    let limit = V::splat(100.0);
    let open = x * V::select(power.less(limit), V::splat(1.0), V::splat(0.0));
    open.divide_moderate(V::splat(1.0) + exp2_moderate(limit.min(limit.negate().max(power))))
}

#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    gated(x, x * V::splat(-LOG2_E))
}

#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    // (1 + tanh(y)) / 2 is sigmoid(2 y).
    const SLOPE: f32 = -1.595_769_2 * LOG2_E;
    gated(x, x * polynomial(x * x, [SLOPE, SLOPE * 0.044_715]))
}
