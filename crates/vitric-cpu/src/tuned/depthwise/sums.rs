//! The sums of one run of a depthwise convolution, for one vector of channels.
//!
//! ```text
//! for each line of the window:  load its taps
//!     for each pixel under the run:  add pixel * tap to every sum whose window holds it
//! ```
//!
//! Where there are products of quads, three lines of bytes are taken as one. Other bytes are summed as floats, which
//! hold such short sums exactly.

use super::super::pack::LINES_IN_QUAD;
use crate::simd::Vector;

/// The outputs in a run: as many as leave registers for the widest window's weights.
pub const RUN: usize = 7;
pub const MOST_TAPS: usize = 7;
/// The most pixels of one line that a run reads: with a stride of 2, and 5 taps.
pub const SPAN: usize = (RUN - 1) * 2 + 5;

/// The byte offset of each pixel under a run, in one line of the window.
pub type Line = [isize; SPAN];

/// One vector of channels.
pub struct Channels {
    /// Where they are in the pixel that the offsets are from.
    pub pixels: *const u8,
    pub lanes: usize,
    /// Where they are in the first row of their panel, whose rows have this `width`.
    pub weights: *const f32,
    pub width: usize,
    /// Whether the weights are quads. Only then are the sums integers.
    pub in_quads: bool,
}

impl Channels {
    /// The sums over the `lines` of the window from the `top`th on. With bytes, those are all of them.
    ///
    /// # Safety
    /// Each listed pixel must have these channels. `TAPS` and `STRIDE` must be those along a line, and `BYTES` must be
    /// right.
    #[inline(always)]
    pub unsafe fn sums<V: Vector, const TAPS: usize, const STRIDE: usize, const BYTES: bool>(
        &self,
        top: usize,
        lines: &[Line],
    ) -> [[V; 1]; RUN] {
        let &Self { pixels, lanes, weights, width, in_quads } = self;
        let pixel = |line: &Line, position: usize| pixels.wrapping_offset(line[position]);
        // SAFETY: for bytes the panel starts with a row of sums. It then has `TAPS` rows for each line, or for each three
        // lines of quads, which are packed only where their products exist.
        unsafe {
            let mut sums = [[if BYTES { V::load(weights) } else { V::splat(0.0) }]; RUN];
            let mut taps = weights.add((usize::from(BYTES) + top * TAPS) * width);
            if in_quads {
                for few in lines.chunks(LINES_IN_QUAD) {
                    // The last stands in for a line that the window lacks, and meets weights of 0 there.
                    let (first, second, third) = (&few[0], &few[few.len() / 2], &few[few.len() - 1]);
                    add_line::<V, TAPS, STRIDE>(
                        &mut sums,
                        (taps, width),
                        #[inline(always)]
                        |at| V::load_triples([pixel(first, at), pixel(second, at), pixel(third, at)]),
                        #[inline(always)]
                        |sum, pixel, weight| sum.dot_quads(pixel, weight),
                    );
                    taps = taps.add(TAPS * width);
                }
                return sums;
            }
            for line in lines {
                add_line::<V, TAPS, STRIDE>(
                    &mut sums,
                    (taps, width),
                    #[inline(always)]
                    |at| {
                        let pixel = pixel(line, at);
                        if BYTES { V::load_i8(pixel.cast()).to_float() } else { V::load_first(pixel.cast(), lanes) }
                    },
                    #[inline(always)]
                    |sum, pixel, weight| pixel.mul_add(weight, sum),
                );
                taps = taps.add(TAPS * width);
            }
            sums
        }
    }
}

/// Adds one line of the window, whose pixels `load` gives by their position under the run.
///
/// # Safety
/// `weights` must have a vector for each tap, `width` apart.
#[inline(always)]
unsafe fn add_line<V: Vector, const TAPS: usize, const STRIDE: usize>(
    sums: &mut [[V; 1]; RUN],
    (weights, width): (*const f32, usize),
    load: impl Fn(usize) -> V,
    accumulate: impl Fn(V, V, V) -> V + Copy,
) {
    let mut taps = [V::splat(0.0); TAPS];
    for (tap, vector) in taps.iter_mut().enumerate() {
        // SAFETY: this function's own contract.
        *vector = unsafe { V::load(weights.add(tap * width)) };
    }
    // Written out, so that which sums each pixel adds to is settled at compile time.
    macro_rules! pixels {
        ($($position:literal)+) => {$(
            if const { $position < (RUN - 1) * STRIDE + TAPS } {
                meet::<V, TAPS, STRIDE, $position>(sums, &taps, load($position), accumulate);
            }
        )+};
    }
    pixels!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
}

/// Adds the pixel at `POSITION` to each sum whose window holds it.
#[inline(always)]
fn meet<V: Vector, const TAPS: usize, const STRIDE: usize, const POSITION: usize>(
    sums: &mut [[V; 1]; RUN],
    taps: &[V; TAPS],
    pixel: V,
    accumulate: impl Fn(V, V, V) -> V,
) {
    for (output, [sum]) in sums.iter_mut().enumerate() {
        if let Some(&weight) = taps.get(POSITION.wrapping_sub(output * STRIDE)) {
            *sum = accumulate(*sum, pixel, weight);
        }
    }
}
