//! The four-step FFT of one row, seen as a matrix, so that vectors always run across its columns.
//!
//! ```text
//! for each strip of columns:  transform them;  turn each element by its twiddle;  store them transposed
//! for each strip of the transpose's columns:  transform them, which gives the frequencies in order
//! ```

use super::stockham::{Columns, Complex, LARGEST_RADIX};
use super::{Parts, root};
use crate::frame::chunks;
use crate::simd::{MAX_LANES, Vector, transposed};

pub struct FourStep {
    first: Columns,
    second: Columns,
    /// A strip for each vector of the columns.
    twiddles: Vec<f32>,
}

/// The rows and columns that waste the fewest lanes, and are then the nearest to a square.
fn sides(points: usize, lanes: usize) -> [usize; 2] {
    let points = points.max(1);
    let vectors = |rows: usize| rows * (points / rows).div_ceil(lanes) + points / rows * rows.div_ceil(lanes);
    let divisors = (1..=points.isqrt()).rev().filter(|&rows| points.is_multiple_of(rows));
    let rows = divisors.min_by_key(|&rows| vectors(rows)).unwrap_or(1);
    [rows, points / rows]
}

impl FourStep {
    pub fn suits(points: usize) -> bool {
        let without = |mut rest: usize, factor: usize| {
            while rest.is_multiple_of(factor) {
                rest /= factor;
            }
            rest
        };
        (2..=LARGEST_RADIX).fold(points.max(1), without) == 1
    }

    /// The floats that [`Self::run`] works in: two strips, and the strips of the transpose.
    pub fn room(points: usize, lanes: usize) -> usize {
        let [rows, columns] = sides(points, lanes);
        2 * lanes * (2 * rows.max(columns) + rows.div_ceil(lanes) * columns)
    }

    pub fn new(points: usize, lanes: usize) -> Self {
        let [rows, columns] = sides(points, lanes);
        let mut twiddles = vec![0.0; 2 * rows * columns.next_multiple_of(lanes)];
        for (number, own) in twiddles.chunks_exact_mut(2 * lanes).enumerate() {
            for lane in 0..lanes {
                [own[lane], own[lanes + lane]] = root(number % rows * (number / rows * lanes + lane), rows * columns);
            }
        }
        Self { first: Columns::new(rows), second: Columns::new(columns), twiddles }
    }

    #[inline(always)]
    pub fn run<V: Vector>(&self, [real, imaginary]: Parts, room: &mut [f32]) {
        let (rows, columns, element) = (self.first.length, self.second.length, 2 * V::LANES);
        let (strip, room) = room.split_at_mut(element * rows.max(columns));
        let (spare, transpose) = room.split_at_mut(strip.len());
        for (own, twiddles) in chunks(0..columns, V::LANES).zip(self.twiddles.chunks_exact(element * rows)) {
            for row in 0..rows {
                let lanes = row * columns + own.start..row * columns + own.end;
                Complex { re: V::read_first(&real[lanes.clone()]), im: V::read_first(&imaginary[lanes]) }
                    .write(strip, row);
            }
            let done = self.first.run::<V>([strip, spare]);
            for (some, target) in chunks(0..rows, V::LANES).zip(transpose.chunks_exact_mut(element * columns)) {
                let mut squares = [[V::splat(0.0); MAX_LANES]; 2];
                for (lane, row) in some.enumerate() {
                    let turned = Complex::<V>::read(done, row).times(Complex::read(twiddles, row));
                    (squares[0][lane], squares[1][lane]) = (turned.re, turned.im);
                }
                for (part, square) in squares.into_iter().enumerate() {
                    for (lane, vector) in transposed(square)[..V::LANES].iter().enumerate() {
                        if lane < own.len() {
                            vector.write(&mut target[(own.start + lane) * element + part * V::LANES..]);
                        }
                    }
                }
            }
        }
        for (own, strip) in chunks(0..rows, V::LANES).zip(transpose.chunks_exact_mut(element * columns)) {
            let done = self.second.run::<V>([strip, spare]);
            for column in 0..columns {
                let (value, lanes) =
                    (Complex::<V>::read(done, column), column * rows + own.start..column * rows + own.end);
                value.re.write_some(&mut real[lanes.clone()]);
                value.im.write_some(&mut imaginary[lanes]);
            }
        }
    }
}
