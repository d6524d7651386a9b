//! Stockham's FFT of as many columns as a vector has lanes, which needs no shuffle and leaves the frequencies in order.
//!
//! ```text
//! for each radix r of the length, from one strip to the other;  m = what is left of the length / r
//!     for each p below m, and each q below the product s of the radices so far
//!         to[q + s * (r * p + k)] = twiddle(p * k) * sum over j of from[q + s * (p + j * m)] * root(j * k)
//! ```

use super::root;
use crate::simd::Vector;

/// The greatest prime factor that a length may have.
pub const LARGEST_RADIX: usize = 13;

/// One complex number in each lane. In a strip, the real parts of each are followed by the imaginary ones.
#[derive(Clone, Copy)]
pub struct Complex<V> {
    pub re: V,
    pub im: V,
}

impl<V: Vector> Complex<V> {
    #[inline(always)]
    pub fn read(strip: &[f32], at: usize) -> Self {
        let own = &strip[2 * at * V::LANES..][..2 * V::LANES];
        Self { re: V::read(own), im: V::read(&own[V::LANES..]) }
    }

    #[inline(always)]
    pub fn write(self, strip: &mut [f32], at: usize) {
        let own = &mut strip[2 * at * V::LANES..][..2 * V::LANES];
        self.re.write(own);
        self.im.write(&mut own[V::LANES..]);
    }

    #[inline(always)]
    fn splat([re, im]: [f32; 2]) -> Self {
        Self { re: V::splat(re), im: V::splat(im) }
    }

    #[inline(always)]
    fn sum_and_difference(self, other: Self) -> [Self; 2] {
        [
            Self { re: self.re + other.re, im: self.im + other.im },
            Self { re: self.re - other.re, im: self.im - other.im },
        ]
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re.mul_add(other.im, self.im * other.re) }
    }
}

struct Stage {
    radix: usize,
    /// The `radix` roots of unity.
    roots: Vec<[f32; 2]>,
    /// `radix` for each `p`.
    twiddles: Vec<[f32; 2]>,
}

pub struct Columns {
    pub length: usize,
    stages: Vec<Stage>,
}

impl Columns {
    /// No prime factor of the length may be above [`LARGEST_RADIX`].
    pub fn new(length: usize) -> Self {
        let (mut stages, mut left) = (Vec::new(), length);
        while let Some(radix) = [4].into_iter().chain(2..=LARGEST_RADIX).find(|&radix| left.is_multiple_of(radix)) {
            let roots = (0..radix).map(|step| root(step, radix)).collect();
            let twiddles = (0..left).map(|at| root(at / radix * (at % radix), left)).collect();
            stages.push(Stage { radix, roots, twiddles });
            left /= radix;
        }
        Self { length, stages }
    }

    /// Transforms the first of two strips, and gives the one that has the result.
    #[inline(always)]
    pub fn run<'a, V: Vector>(&self, [mut from, mut to]: [&'a mut [f32]; 2]) -> &'a [f32] {
        let mut stride = 1;
        for Stage { radix, roots, twiddles } in &self.stages {
            let apart = self.length / radix;
            for (p, twiddles) in twiddles.chunks_exact(*radix).enumerate() {
                let (first, first_result) = (stride * p, stride * radix * p);
                for q in 0..stride {
                    macro_rules! read {
                        ($j:expr) => {
                            Complex::<V>::read(from, first + q + $j * apart)
                        };
                    }
                    macro_rules! turn_and_write {
                        ($k:expr, $sum:expr) => {
                            $sum.times(Complex::splat(twiddles[$k])).write(to, first_result + q + $k * stride)
                        };
                    }
                    match radix {
                        4 => {
                            let [even_sum, even_difference] = read!(0).sum_and_difference(read!(2));
                            let [odd_sum, odd_difference] = read!(1).sum_and_difference(read!(3));
                            let quarter_turn = Complex { re: odd_difference.im, im: odd_difference.re.negate() };
                            let [zeroth, second] = even_sum.sum_and_difference(odd_sum);
                            let [first, third] = even_difference.sum_and_difference(quarter_turn);
                            zeroth.write(to, first_result + q);
                            turn_and_write!(1, first);
                            turn_and_write!(2, second);
                            turn_and_write!(3, third);
                        }
                        2 => {
                            let [sum, difference] = read!(0).sum_and_difference(read!(1));
                            sum.write(to, first_result + q);
                            turn_and_write!(1, difference);
                        }
                        _ => {
                            for (k, &twiddle) in twiddles.iter().enumerate() {
                                let (mut sum, mut step) = (read!(0), 0);
                                for j in 1..*radix {
                                    step += k;
                                    step -= if step >= *radix { *radix } else { 0 };
                                    [sum, _] = sum.sum_and_difference(read!(j).times(Complex::splat(roots[step])));
                                }
                                sum.times(Complex::splat(twiddle)).write(to, first_result + q + k * stride);
                            }
                        }
                    }
                }
            }
            (from, to, stride) = (to, from, stride * radix);
        }
        from
    }
}
