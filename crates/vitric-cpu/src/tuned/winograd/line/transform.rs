//! The transforms of F(4, 4), which evaluates polynomials at [`FINITE`] and at infinity, and the direct sum that repairs
//! an output that [`is_doubtful`].

use super::super::repair::{Bounds, is_doubtful};
use crate::simd::Vector;

/// The outputs of a tile, and the taps of a group.
pub const TILE: usize = 4;
pub const POINTS: usize = 2 * TILE - 1;
const FINITE: [f32; POINTS - 1] = [0.0, 1.0, -1.0, 0.5, -0.5, 2.0];
/// The most groups in a window.
pub const MOST_GROUPS: usize = 4;

/// For each point, the factor of each pixel: the coefficients of the polynomial whose roots are the other finite points.
const OF_PIXELS: [[f32; POINTS]; POINTS] = {
    let mut rows = [[0.0; POINTS]; POINTS];
    let mut point = 0;
    while point < POINTS {
        rows[point][0] = 1.0;
        let mut root = 0;
        while root < FINITE.len() {
            let mut power = if root == point { 0 } else { POINTS };
            while power > 0 {
                power -= 1;
                let lower = if power == 0 { 0.0 } else { rows[point][power - 1] };
                rows[point][power] = lower - FINITE[root] * rows[point][power];
            }
            root += 1;
        }
        point += 1;
    }
    rows
};

/// For each output, the factor of each point: its power.
const OF_POINTS: [[f32; POINTS]; TILE] = {
    let mut rows = [[1.0; POINTS]; TILE];
    let mut at = 0;
    while at < TILE * POINTS {
        let (power, point) = (at / POINTS, at % POINTS);
        rows[power][point] = match (power, point == FINITE.len()) {
            (_, true) => (power + 1 == TILE) as u8 as f32,
            (0, false) => 1.0,
            _ => rows[power - 1][point] * FINITE[point],
        };
        at += 1;
    }
    rows
};

/// The transformed weights hold a group's outer taps exactly, at 0 and at infinity. The inner two get planes of their own.
const PLANES_OF_A_GROUP: usize = POINTS + 2;
/// For each tap of a group, its plane and what that is to be multiplied by.
const TAP_PLANES: [(usize, f32); TILE] = [(0, OF_PIXELS[0][0]), (POINTS, 1.0), (POINTS + 1, 1.0), (POINTS - 1, 1.0)];

/// The planes of weights for so many taps. Each of a group's planes is followed by the same of the other groups.
pub fn planes(taps: usize) -> usize {
    PLANES_OF_A_GROUP * taps.div_ceil(TILE)
}

/// The sum of the products. A factor of 0 leaves its term out, at no cost once it is inlined.
#[inline(always)]
fn mix<V: Vector, const N: usize>(terms: &[V; N], factors: &[f32; N]) -> V {
    let mut sum = None;
    for at in 0..N {
        sum = match sum {
            _ if factors[at] == 0.0 => sum,
            None => Some(terms[at] * V::splat(factors[at])),
            Some(sum) => Some(terms[at].mul_add(V::splat(factors[at]), sum)),
        };
    }
    sum.unwrap_or(V::splat(0.0))
}

/// Turns planes of `size` weights, one for each of so many taps, into [`planes`].
///
/// # Safety
/// There must be room for those, `size` must be whole vectors, and the taps must make at most [`MOST_GROUPS`].
#[inline(always)]
pub unsafe fn transform_weights<V: Vector>(planes: *mut f32, taps: usize, size: usize) {
    let mut factors = [[0.0; TILE]; PLANES_OF_A_GROUP];
    for (number, &point) in FINITE.iter().enumerate() {
        let spread: f32 = FINITE.iter().filter(|&&other| other != point).map(|other| point - other).product();
        factors[number] = OF_POINTS.map(|powers| powers[number] / spread);
    }
    (1..TILE).for_each(|tap| factors[TAP_PLANES[tap].0][tap] = 1.0);
    let groups = taps.div_ceil(TILE);
    for at in (0..size).step_by(V::LANES) {
        let mut all = [[V::splat(0.0); TILE]; MOST_GROUPS];
        // SAFETY: each plane has a vector at `at`, and those of all taps are read before any is written.
        unsafe {
            for tap in 0..taps {
                all[tap / TILE][tap % TILE] = V::load(planes.add(tap * size + at));
            }
            for (plane, factors) in factors.iter().enumerate() {
                for (group, own) in all[..groups].iter().enumerate() {
                    mix(own, factors).store(planes.add((plane * groups + group) * size + at));
                }
            }
        }
    }
}

/// Calls `store` with the number and the value of each point.
#[inline(always)]
pub fn forward<V: Vector>(pixels: &[V; POINTS], store: impl Fn(usize, V)) {
    macro_rules! points {
        ($($point:literal)+) => { $(store($point, mix(pixels, &const { OF_PIXELS[$point] }));)+ };
    }
    points!(0 1 2 3 4 5 6);
}

/// The outputs of a tile, and a bit for each that is doubtful.
#[inline(always)]
pub fn backward<V: Vector>(products: &[V; POINTS]) -> ([V; TILE], u32) {
    /// The greatest factor that each point has in any output.
    const GAINS: [f32; POINTS] = [1.0, 1.0, 1.0, 1.0, 1.0, OF_POINTS[TILE - 1][POINTS - 2], 1.0];
    macro_rules! outputs {
        ($($output:literal)+) => { [$(mix(products, &const { OF_POINTS[$output] })),+] };
    }
    let outputs = outputs!(0 1 2 3);
    let mut magnitudes = *products;
    for magnitude in &mut magnitudes {
        *magnitude = magnitude.abs();
    }
    let (scale, mut doubtful) = (mix(&magnitudes, &GAINS), 0);
    if !V::all(scale.equals(V::splat(0.0))) {
        let bounds = Bounds::new(scale);
        for (number, &output) in outputs.iter().enumerate() {
            doubtful |= u32::from(is_doubtful(output, bounds)) << number;
        }
    }
    (outputs, doubtful)
}

/// One vector of one output, from the pixel that `window` gives for each of so many taps.
///
/// # Safety
/// Each pixel must have the `channels`. `weights` must lead to a vector in the first row of [`planes`] of rows of `width`.
#[inline(always)]
pub unsafe fn direct<V: Vector>(
    window: impl Fn(usize) -> *const f32,
    [taps, channels, width]: [usize; 3],
    weights: *const f32,
) -> V {
    let mut total = V::splat(0.0);
    for tap in 0..taps {
        let ((plane, gain), pixel) = (TAP_PLANES[tap % TILE], window(tap));
        let rows = weights.wrapping_add((plane * taps.div_ceil(TILE) + tap / TILE) * channels * width);
        let mut sum = V::splat(0.0);
        for channel in 0..channels {
            // SAFETY: the pixel has this channel, and the plane a row for it.
            sum = unsafe { V::load(rows.add(channel * width)).mul_add(V::splat(*pixel.add(channel) * gain), sum) };
        }
        total = total + sum;
    }
    total
}
