//! The transforms of Winograd's convolution with 3x3 windows.

use std::cell::Cell;

use super::repair::{Bounds, is_doubtful};
use crate::checked::{Check, Footprint, Mode};
use crate::simd::{Routine, Vector};
use crate::vm::View;

/// The size of the square of outputs that one transformed tile gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Two = 2,
    Four = 4,
}

/// The most pixels along one side of a tile's input.
pub const SIDE: usize = 6;
/// The most pixels in a tile's output.
pub const MOST_PIXELS: usize = 16;

/// The larger variant evaluates at 0, at these and their negatives, and at infinity. They lose several times fewer
/// bits than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;

impl Variant {
    pub fn outputs(self) -> usize {
        self as usize
    }

    pub fn side(self) -> usize {
        self.outputs() + 2
    }

    pub fn points(self) -> usize {
        self.side() * self.side()
    }

    /// For each point along one axis, the factor of each tap.
    fn weight_factors(self) -> [[f32; 3]; SIDE] {
        let finite: &[f32] = if self == Self::Two { &[0.0, 1.0, -1.0] } else { &[0.0, A, -A, B, -B] };
        let mut factors = [[0.0, 0.0, 1.0]; SIDE];
        for (factors, &point) in factors.iter_mut().zip(finite) {
            let spread: f32 = finite.iter().filter(|&&other| other != point).map(|other| point - other).product();
            *factors = [1.0, point, point * point].map(|power| power / spread);
        }
        factors
    }

    /// Along one axis, the factor that [`Self::recover_taps`] leaves on each tap.
    pub fn tap_gains(self) -> [f32; 3] {
        let [at_zero, positive, negative, ..] = self.weight_factors();
        [at_zero[0], positive[1] - negative[1], 1.0]
    }

    /// The nine taps, in row-major order and times their gains, that transformed weights were made from. Along each
    /// axis, the points at 0 and at infinity hold the outer taps, and two opposite points differ by the middle one.
    /// A tap of 0 comes back as exactly 0.
    ///
    /// # Safety
    /// Each of the planes, which are `size` apart, must have a vector.
    #[inline(always)]
    pub unsafe fn recover_taps<V: Vector>(self, planes: *const f32, size: usize) -> [V; 9] {
        /// Only the centre is a difference of numbers that were rounded apart, by at most this share of them.
        const ROUNDING: f32 = 2.0 * f32::EPSILON;
        let points = [0, 1, 2, self.side() - 1];
        let mut square = [[V::splat(0.0); 4]; 4];
        for (row, vectors) in points.into_iter().zip(&mut square) {
            for (column, vector) in points.into_iter().zip(vectors) {
                // SAFETY: each point is below `side` on both axes, so this is one of the planes.
                *vector = unsafe { V::load(planes.add((row * self.side() + column) * size)) };
            }
        }
        let [top, above, below, bottom] = square;
        let centre = (above[1] - above[2]) - (below[1] - below[2]);
        let terms =
            (above[1].abs() + above[2].abs() + above[3].abs()) + (below[1].abs() + below[2].abs() + below[3].abs());
        let centre = V::select(centre.abs().at_most(terms * V::splat(ROUNDING)), V::splat(0.0), centre);
        let (left, right) = (above[0] - below[0], above[3] - below[3]);
        [top[0], top[1] - top[2], top[3], left, centre, right, bottom[0], bottom[1] - bottom[2], bottom[3]]
    }

    /// Turns nine planes of `size` weights, one for each tap, into one plane for each point.
    ///
    /// # Safety
    /// There must be room for those, and `size` must be whole vectors.
    #[inline(always)]
    pub unsafe fn transform_weights<V: Vector>(self, planes: *mut f32, size: usize) {
        let factors = self.weight_factors();
        for at in (0..size).step_by(V::LANES) {
            let mut taps = [[V::splat(0.0); 3]; 3];
            for tap in 0..9 {
                // SAFETY: there is a plane for each tap, and `at` starts a whole vector of it.
                taps[tap % 3][tap / 3] = unsafe { V::load(planes.add(tap * size + at)) };
            }
            for row in 0..self.side() {
                let mixed = [mix(taps[0], factors[row]), mix(taps[1], factors[row]), mix(taps[2], factors[row])];
                for (column, &factors) in factors[..self.side()].iter().enumerate() {
                    // SAFETY: as above.
                    unsafe { mix(mixed, factors).store(planes.add((row * self.side() + column) * size + at)) };
                }
            }
        }
    }
}

#[inline(always)]
fn mix<V: Vector>([a, b, c]: [V; 3], factors: [f32; 3]) -> V {
    plus(plus(c * V::splat(factors[2]), factors[1], b), factors[0], a)
}

/// `x * factor + addend`.
#[inline(always)]
fn plus<V: Vector>(addend: V, factor: f32, x: V) -> V {
    x.mul_add(V::splat(factor), addend)
}

/// From `N` pixels to `N` points. The entries past `N` mean nothing, here and in [`to_pixels`].
#[inline(always)]
fn to_points<V: Vector, const N: usize>(d: [V; SIDE]) -> [V; SIDE] {
    if N < SIDE {
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[0], d[0]];
    }
    let (even_a, odd_a) = (plus(d[4], -B * B, d[2]), plus(d[3], -B * B, d[1]));
    let (even_b, odd_b) = (plus(d[4], -A * A, d[2]), plus(d[3], -A * A, d[1]));
    [
        plus(even_a, -A * A, plus(d[2], -B * B, d[0])),
        plus(even_a, A, odd_a),
        plus(even_a, -A, odd_a),
        plus(even_b, B, odd_b),
        plus(even_b, -B, odd_b),
        plus(plus(d[5], -B * B, d[3]), -A * A, odd_a),
    ]
}

/// From `N` points to `N - 2` pixels.
#[inline(always)]
fn to_pixels<V: Vector, const N: usize>(m: [V; SIDE]) -> [V; SIDE] {
    let (sum_a, difference_a) = (m[1] + m[2], m[1] - m[2]);
    if N < SIDE {
        return [m[0] + sum_a, difference_a + m[3], m[0], m[0], m[0], m[0]];
    }
    let (sum_b, difference_b) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + sum_a + sum_b,
        plus(difference_a * V::splat(A), B, difference_b),
        plus(sum_a * V::splat(A * A), B * B, sum_b),
        plus(plus(m[5], A * A * A, difference_a), B * B * B, difference_b),
        m[0],
        m[0],
    ]
}

/// Transforms the input of one tile. To be safe, each pixel must have the channels, and each of the planes, which
/// are `plane` apart, must have room for them in whole vectors.
pub struct Forward<'a> {
    pub variant: Variant,
    pub pixels: &'a [[*const f32; SIDE]; SIDE],
    pub channels: usize,
    pub points: *mut f32,
    pub plane: usize,
}

/// Transforms the products of one tile back. To be safe, each plane must have `width` of them, which is whole
/// vectors, and there must be room for pixels of that width in lines that are `line` apart.
pub struct Backward {
    pub variant: Variant,
    pub points: *const f32,
    pub plane: usize,
    pub width: usize,
    pub pixels: *mut f32,
    pub line: usize,
    /// Gets a bit for each pixel that must be summed again, in row-major order: [`MOST_PIXELS`] for each vector.
    pub doubtful: Cell<u64>,
}

/// The one of the two transforms that turns `N` values into `M`.
#[inline(always)]
fn transform<V: Vector, const N: usize, const M: usize>(line: [V; SIDE]) -> [V; SIDE] {
    if M == N { to_points::<V, N>(line) } else { to_pixels::<V, N>(line) }
}

/// Applies a transform down the columns of a square of `N`, and then along the `M` rows that gives.
#[inline(always)]
fn both_ways<V: Vector, const N: usize, const M: usize>(
    mut load: impl FnMut(usize, usize) -> V,
    store: impl Fn(usize, usize, V),
) {
    let mut square = [[V::splat(0.0); SIDE]; SIDE];
    for column in 0..N {
        let mut line = [V::splat(0.0); SIDE];
        for (row, vector) in line[..N].iter_mut().enumerate() {
            *vector = load(row, column);
        }
        for (row, vector) in square[..M].iter_mut().zip(transform::<V, N, M>(line)) {
            row[column] = vector;
        }
    }
    for (row, &line) in square[..M].iter().enumerate() {
        for (column, &vector) in transform::<V, N, M>(line)[..M].iter().enumerate() {
            store(row, column, vector);
        }
    }
}

impl Forward<'_> {
    /// # Safety
    /// As for the routine. `N` must be the variant's side.
    #[inline(always)]
    unsafe fn sized<V: Vector, const N: usize>(&self) {
        let &Self { pixels, channels, points, plane, .. } = self;
        for at in (0..channels).step_by(V::LANES) {
            let count = V::LANES.min(channels - at);
            // SAFETY: each pixel has `count` channels from `at` on, and each of the `N * N` planes has room for a whole
            // vector there.
            unsafe {
                both_ways::<V, N, N>(
                    #[inline(always)]
                    |row, column| V::load_first(pixels[row][column].add(at), count),
                    #[inline(always)]
                    |row, column, point| point.store(points.add((row * N + column) * plane + at)),
                );
            }
        }
    }
}

impl Backward {
    /// # Safety
    /// As for the routine. `N` must be the variant's side, and `M` its outputs.
    #[inline(always)]
    unsafe fn sized<V: Vector, const N: usize, const M: usize>(&self) {
        let &Self { points, plane, width, pixels, line, .. } = self;
        for (vector, at) in (0..width).step_by(V::LANES).enumerate() {
            let mut magnitudes = [V::splat(0.0); 2];
            // SAFETY: each of the `N * N` planes has a vector at `at`, and so has each of the `M * M` pixels.
            unsafe {
                both_ways::<V, N, M>(
                    #[inline(always)]
                    |row, column| {
                        let product = V::load(points.add((row * N + column) * plane + at));
                        magnitudes[row % 2] = magnitudes[row % 2] + product.abs();
                        product
                    },
                    #[inline(always)]
                    |row, column, pixel| pixel.store(pixels.add(row * line + column * width + at)),
                );
                let scale = magnitudes[0] + magnitudes[1];
                if V::all(scale.equals(V::splat(0.0))) {
                    continue;
                }
                let bounds = Bounds::new(scale);
                for row in 0..M {
                    for column in 0..M {
                        if is_doubtful(V::load(pixels.add(row * line + column * width + at)), bounds) {
                            self.doubtful.set(self.doubtful.get() | 1 << (vector * MOST_PIXELS + row * M + column));
                        }
                    }
                }
            }
        }
    }
}

impl Footprint for Forward<'_> {
    fn footprint(&self, check: &Check) {
        let side = self.variant.side();
        for &pixel in self.pixels[..side].iter().flat_map(|line| &line[..side]) {
            check.reads("the image of a Winograd tile", pixel, self.channels);
        }
        let row_bytes = self.channels.next_multiple_of(check.lanes()) * size_of::<f32>();
        check.rows("its transform", Mode::Write, View::new(self.points, self.plane), self.variant.points(), row_bytes);
    }
}

impl Routine for Forward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the size is the variant's.
        unsafe { if self.variant == Variant::Two { self.sized::<V, 4>() } else { self.sized::<V, 6>() } }
    }
}

impl Footprint for Backward {
    fn footprint(&self, check: &Check) {
        let &Self { variant, points, plane, width, pixels, line, .. } = self;
        let bytes = width * size_of::<f32>();
        check.rows(
            "the products of a Winograd tile",
            Mode::Read,
            View::new(points.cast_mut(), plane),
            variant.points(),
            bytes,
        );
        check.rows("its pixels", Mode::Write, View::new(pixels, line), variant.outputs(), variant.outputs() * bytes);
    }
}

impl Routine for Backward {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the sizes are the variant's.
        unsafe { if self.variant == Variant::Two { self.sized::<V, 4, 2>() } else { self.sized::<V, 6, 4>() } }
    }
}
