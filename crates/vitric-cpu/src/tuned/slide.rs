//! Register tiles for pools, and for the depthwise convolutions that [`super::depthwise`] does not take.
//!
//! ```text
//! for each tile, and each tap of the window:  totals[row][..] = join(totals[row][..], that row's pixel, the tap's weights)
//! ```

use vitric_ir::{Combine, Nan};

use super::finish::Spot;
use super::tile::{HEIGHT, Operation, Segments, Stripe, Word};
use crate::simd::{Routine, Vector};

/// To be safe, the stripe must be, with columns that end in the last of `W` vectors.
pub struct Slide<'a, const W: usize>(pub &'a Stripe<'a>);

impl<const W: usize> Routine for Slide<'_, W> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        if const { W > V::WIDE } {
            return;
        }
        let operation = self.0.sweep.operation;
        for number in self.0.tiles.clone() {
            // SAFETY: each segment has the tile's columns, and the weights have a row of `W` vectors for each. They are
            // packed in quads only where those exist, and a segment of bytes has room for whole vectors.
            unsafe {
                let (left, spot) = self.0.begin(number);
                /// Joins the taps by an expression of the total so far, the next pixel and its weights.
                macro_rules! taps {
                    ($start:expr, |$total:ident, $x:ident, $weights:pat_param| $join:expr) => {
                        self.totals(
                            &left,
                            spot,
                            $start,
                            #[inline(always)]
                            |$total: V, pixel, vector, $weights| {
                                let $x = spot.load::<V, W>(pixel, vector);
                                $join
                            },
                        )
                    };
                }
                let totals = match operation {
                    Operation::Pool(Combine::Sum) => taps!(0.0, |total, x, _| total + x),
                    Operation::Pool(Combine::Product) => taps!(1.0, |total, x, _| total * x),
                    Operation::Pool(Combine::Max(Nan::Propagate)) => {
                        taps!(f32::NEG_INFINITY, |total, x, _| V::select(x.equals(x), x.max(total), x))
                    }
                    Operation::Pool(Combine::Min(Nan::Propagate)) => {
                        taps!(f32::INFINITY, |total, x, _| V::select(x.equals(x), x.min(total), x))
                    }
                    Operation::Pool(Combine::Max(Nan::Ignore)) => {
                        taps!(f32::NAN, |total, x, _| V::select(x.equals(x), total.max(x), total))
                    }
                    Operation::Pool(Combine::Min(Nan::Ignore)) => {
                        taps!(f32::NAN, |total, x, _| V::select(x.equals(x), total.min(x), total))
                    }
                    Operation::Depthwise(Word::Float) => taps!(0.0, |sum, x, weights| x.mul_add(V::load(weights), sum)),
                    // Each byte meets a quad whose other three weights are 0.
                    Operation::Depthwise(Word::Quad) if V::HAS_QUADS => self.totals(
                        &left,
                        spot,
                        0.0,
                        #[inline(always)]
                        |sum: V, pixel, vector, weights| {
                            sum.dot_quads(V::load_i8(pixel.cast::<i8>().add(vector * V::LANES)), V::load(weights))
                        },
                    ),
                    _ => taps!(0.0, |sum, x, weights| sum.dot_pairs(x, V::load(weights))),
                };
                self.0.finish.apply(totals, spot, matches!(operation, Operation::Depthwise(Word::Pair | Word::Quad)));
            }
        }
    }
}

impl<const W: usize> Slide<'_, W> {
    /// Joins each total with one vector of each segment, given as its start and the vector's number, and its weights.
    /// A tile with fewer rows computes its last again.
    #[inline(always)]
    fn totals<V: Vector>(
        &self,
        left: &Segments,
        spot: Spot,
        start: f32,
        join: impl Fn(V, *const f32, usize, *const f32) -> V,
    ) -> [[V; W]; HEIGHT] {
        let mut totals = [[V::splat(start); W]; HEIGHT];
        let mut weights = self.0.sweep.weights;
        for offsets in left.offsets {
            for (row, totals) in totals.iter_mut().enumerate() {
                let pixel = left.start(offsets, row.min(spot.rows - 1));
                for (vector, total) in totals.iter_mut().enumerate() {
                    *total = join(*total, pixel, vector, weights.wrapping_add(vector * V::LANES));
                }
            }
            weights = weights.wrapping_add(W * V::LANES);
        }
        totals
    }
}
