//! Functions of `f32` that are computed in `f64`, without branches, so that the compiler turns them into vectors.
//!
//! The series are Taylor's, and long enough for the one rounding at the end to be all the error that shows. The few
//! arguments outside their reach go to the library.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use super::lanes::{CHUNK, Lanes};
use crate::simd::Vector;

/// A sum with this is rounded to a whole number, which its low bits then hold.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
const FRACTION: u32 = f64::MANTISSA_DIGITS - 1;

#[inline(always)]
fn multiply_add<V: Vector>(a: f64, b: f64, c: f64) -> f64 {
    if V::IS_FUSED { a.mul_add(b, c) } else { a * b + c }
}

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = multiply_add::<V>(sum, x, coefficients[power]);
    }
    sum
}

/// `sign^n / (first + step * n)`, or over the factorial of that.
const fn series<const N: usize>(sign: f64, [first, step]: [usize; 2], is_factorial: bool) -> [f64; N] {
    let (mut coefficients, mut n, mut numerator) = ([0.0; N], 0, 1.0);
    while n < N {
        let (mut factor, mut divisor) = (first + step * n, 1.0);
        while factor > 0 {
            divisor *= factor as f64;
            factor = if is_factorial { factor - 1 } else { 0 };
        }
        coefficients[n] = numerator / divisor;
        (n, numerator) = (n + 1, numerator * sign);
    }
    coefficients
}

/// `sin(x + half_turns * pi)`.
#[inline(always)]
fn sine<V: Vector>(x: f64, half_turns: f64) -> f64 {
    // Pi in two parts. The first has so few bits that its products with the turns are exact.
    const COARSE: f64 = f64::from_bits(PI.to_bits() & !0x1f_ffff);
    const FINE: f64 = (PI - COARSE) + 1.224_646_799_147_353_2e-16;
    let rounded = multiply_add::<V>(x, FRAC_1_PI, half_turns) + ROUNDER;
    let turns = rounded - ROUNDER - half_turns;
    let rest = multiply_add::<V>(turns, -FINE, multiply_add::<V>(turns, -COARSE, x));
    let value = rest * polynomial::<V, 9>(rest * rest, const { series(-1.0, [1, 2], true) });
    f64::from_bits(value.to_bits() ^ rounded.to_bits() << 63)
}

#[inline(always)]
fn arc_tangent<V: Vector>(x: f64) -> f64 {
    let size = x.abs();
    let (is_small, is_large) = (size < SQRT_2 - 1.0, size > SQRT_2 + 1.0);
    let by_size = |small: f64, middle: f64, large: f64| {
        if is_small {
            small
        } else if is_large {
            large
        } else {
            middle
        }
    };
    let rest = by_size(size, size - 1.0, -1.0) / by_size(1.0, size + 1.0, size);
    let angle = rest * polynomial::<V, 15>(rest * rest, const { series(-1.0, [1, 2], false) });
    (by_size(0.0, FRAC_PI_4, FRAC_PI_2) + angle).copysign(x)
}

/// For a finite base that is not negative, and a finite exponent that is positive if the base is 0.
#[inline(always)]
fn power<V: Vector>(base: f64, exponent: f64) -> f64 {
    const ONE: u64 = 1f64.to_bits();
    const LEAST: u64 = (SQRT_2 / 2.0).to_bits();
    // The base is 2^n times a number between the square roots of a half and of two.
    let shifted = base.to_bits().wrapping_add(ONE - LEAST);
    let n = f64::from_bits(ROUNDER.to_bits() + (shifted >> FRACTION)) - (ROUNDER + (ONE >> FRACTION) as f64);
    let near_one = f64::from_bits((shifted & ((1 << FRACTION) - 1)) + LEAST);
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let half_logarithm = ratio * polynomial::<V, 8>(ratio * ratio, const { series(1.0, [1, 2], false) });
    let binary = (exponent * multiply_add::<V>(half_logarithm, 2.0 * LOG2_E, n)).clamp(-300.0, 300.0);
    let rounded = binary + ROUNDER;
    let fraction = polynomial::<V, 11>((binary - (rounded - ROUNDER)) * LN_2, const { series(1.0, [0, 1], true) });
    if base == 0.0 { 0.0 } else { f64::from_bits(fraction.to_bits().wrapping_add(rounded.to_bits() << FRACTION)) }
}

/// The same for a base of either sign, whose exponent must be whole if it is negative.
#[inline(always)]
fn signed_power<V: Vector>(base: f64, exponent: f64) -> f64 {
    let (size, half) = (power::<V>(base.abs(), exponent), exponent * 0.5);
    if half.floor() == half { size } else { size.copysign(base) }
}

/// Below this quotient of two `f32`, its whole part and that times the divisor are exact in `f64`.
const EXACT_QUOTIENT: f32 = (1 << 26) as f32;

/// # Safety
/// As for [`Lanes`], with an output and so many inputs of `f32`.
#[inline(always)]
unsafe fn apply<const INPUTS: usize>(
    lanes: &Lanes,
    reaches: impl Fn(f32, f32) -> bool,
    fast: impl Fn(f64, f64) -> f64,
    library: fn(f32, f32) -> f32,
) {
    lanes.each::<f32, f32, f32>(
        CHUNK,
        #[inline(always)]
        |output, a, b, _| {
            // SAFETY: each pointer leads to a chunk. The inputs are read before the output is written.
            let (a, b): ([f32; CHUNK], [f32; CHUNK]) = unsafe { (*a.cast(), *if INPUTS == 1 { a } else { b }.cast()) };
            let (mut results, mut reaches_all) = ([0.0; CHUNK], true);
            for lane in 0..CHUNK {
                results[lane] = fast(a[lane].into(), b[lane].into()) as f32;
                reaches_all &= reaches(a[lane], b[lane]);
            }
            if !reaches_all {
                for lane in (0..CHUNK).filter(|&lane| !reaches(a[lane], b[lane])) {
                    results[lane] = library(a[lane], b[lane]);
                }
            }
            // SAFETY: as above.
            unsafe { output.cast::<[f32; CHUNK]>().write(results) };
        },
    );
}

/// One of the functions here.
#[derive(Clone, Copy)]
pub enum Wide {
    Sin,
    Cos,
    Atan,
    Pow,
    Rem,
}

impl Wide {
    /// # Safety
    /// As for [`Lanes`], with an output and the function's inputs of `f32`.
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(self, lanes: &Lanes) {
        let is_near = |x: f32, _| x.abs() < 1e6;
        let is_plain = |x: f32, y: f32| {
            x.is_finite() & y.is_finite() & ((x != 0.0) | (y > 0.0)) & (x.is_sign_positive() | (y.floor() == y))
        };
        // SAFETY: each arm names the inputs that its function has.
        unsafe {
            match self {
                Self::Sin => apply::<1>(
                    lanes,
                    is_near,
                    #[inline(always)]
                    |x, _| sine::<V>(x, 0.0),
                    |x, _| libm::sin(x.into()) as f32,
                ),
                Self::Cos => apply::<1>(
                    lanes,
                    is_near,
                    #[inline(always)]
                    |x, _| sine::<V>(x, 0.5),
                    |x, _| libm::cos(x.into()) as f32,
                ),
                Self::Atan => apply::<1>(
                    lanes,
                    |_, _| true,
                    #[inline(always)]
                    |x, _| arc_tangent::<V>(x),
                    |x, _| x,
                ),
                Self::Pow => apply::<2>(lanes, is_plain, signed_power::<V>, libm::powf),
                Self::Rem => apply::<2>(
                    lanes,
                    |x, y| y.is_finite() & ((x / y).abs() < EXACT_QUOTIENT),
                    #[inline(always)]
                    |x, y| (x - (x / y).trunc() * y).copysign(x),
                    |x, y| x % y,
                ),
            }
        }
    }
}
