//! Keeps the exact results of a direct convolution under Winograd's method.
//!
//! The transforms mix all pixels of a tile, so each output carries a rounding error in proportion to the whole tile's
//! products, and not to those of its own window. That turns a zero into noise, and spreads a NaN or a huge value.
//! [`is_doubtful`] finds the outputs that this may have happened to, and [`Direct`] sums their windows again:
//!
//! ```text
//! if the window is all zeros, or holds a NaN: so is the pixel
//! for each doubtful vector of output channels
//!     for each input channel
//!         recover the nine taps from the transformed weights, which are still in the cache
//!         sum[tap] += pixel[tap][channel] * weight[tap]
//! ```

use super::transform::Variant;
use crate::checked::{Check, Footprint};
use crate::simd::{Routine, Vector};

/// The error of an output is about 2^-24 of its tile's scale. One below this share of that may be nothing but error.
const NOISE: f32 = 1.0 / (1 << 19) as f32;
/// A typical output is 1/40 of the scale. A pixel whose channels are all below this share is drowned by a neighbour.
const DROWNED: f32 = 1.0 / (1 << 8) as f32;

/// What the outputs of one tile are judged by, for one vector of channels.
#[derive(Clone, Copy)]
pub struct Bounds<V> {
    noise: V,
    drowned: V,
}

impl<V: Vector> Bounds<V> {
    /// `scale` is the sum of the magnitudes of the tile's products.
    #[inline(always)]
    pub fn new(scale: V) -> Self {
        // An infinite scale becomes NaN, which no output is above.
        Self { noise: scale.mul_add(V::splat(NOISE), scale * V::splat(0.0)), drowned: scale * V::splat(DROWNED) }
    }
}

/// Whether a pixel's outputs must be summed again.
#[inline(always)]
pub fn is_doubtful<V: Vector>(outputs: V, bounds: Bounds<V>) -> bool {
    !V::all(bounds.noise.at_most(outputs.abs())) || V::all(outputs.abs().at_most(bounds.drowned))
}

/// Sums one pixel directly. To be safe, each pixel of the window must have the channels, `weights` must be a
/// transformed panel of this width, and `outputs` must have room for that width.
pub struct Direct<'a> {
    pub variant: Variant,
    /// In row-major order.
    pub window: &'a [*const f32; 9],
    pub channels: usize,
    pub weights: *const f32,
    pub width: usize,
    /// A bit for each vector of the outputs that is to be summed.
    pub vectors: u32,
    pub outputs: *mut f32,
}

impl Direct<'_> {
    /// The sum of the window's magnitudes.
    ///
    /// # Safety
    /// As for the routine.
    #[inline(always)]
    unsafe fn magnitude<V: Vector>(&self) -> f32 {
        let mut total = V::splat(0.0);
        for at in (0..self.channels).step_by(V::LANES) {
            let mut sum = V::splat(0.0);
            for pixel in self.window {
                // SAFETY: each pixel has the channels, and the last vector is masked.
                sum = sum + unsafe { V::load_first(pixel.add(at), V::LANES.min(self.channels - at)) }.abs();
            }
            total = total + sum;
        }
        total.fold(
            #[inline(always)]
            |a, b| a + b,
        )
    }

    /// The vector of outputs from `column` on.
    ///
    /// # Safety
    /// As for the routine. `column` must start one of the vectors of its width.
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, column: usize) -> V {
        let mut sums = [V::splat(0.0); 9];
        for channel in 0..self.channels {
            // SAFETY: each pixel has this channel. The panel has a plane of `channels` rows for each point, and
            // `column` starts a whole vector of a row.
            unsafe {
                let weights = self.weights.add(channel * self.width + column);
                let taps = self.variant.recover_taps::<V>(weights, self.channels * self.width);
                for tap in 0..9 {
                    sums[tap] = taps[tap].mul_add(V::splat(*self.window[tap].add(channel)), sums[tap]);
                }
            }
        }
        let gains = self.variant.tap_gains();
        let mut total = V::splat(0.0);
        for (tap, sum) in sums.into_iter().enumerate() {
            total = total + sum / V::splat(gains[tap / 3] * gains[tap % 3]);
        }
        total
    }
}

impl Footprint for Direct<'_> {
    fn footprint(&self, check: &Check) {
        self.window.iter().for_each(|&pixel| check.reads("a window that is summed directly", pixel, self.channels));
        check.reads("its transformed weights", self.weights, self.variant.points() * self.channels * self.width);
        check.writes("its outputs", self.outputs, self.width);
    }
}

impl Routine for Direct<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: each column starts a whole vector within `width`, which the panel and the outputs both have.
        unsafe {
            let magnitude = self.magnitude::<V>();
            for vector in (0..self.width / V::LANES).filter(|vector| self.vectors >> vector & 1 == 1) {
                let column = vector * V::LANES;
                let outputs = if magnitude > 0.0 { self.sum::<V>(column) } else { V::splat(magnitude) };
                outputs.store(self.outputs.add(column));
            }
        }
    }
}
