//! Bluestein's FFT of any length. `n * k` is `(n^2 + k^2 - (k - n)^2) / 2`, which makes it a convolution with a chirp.
//!
//! ```text
//! result = chirp * inverse(forward(row * chirp, padded to a power of two) * spectrum of the conjugate chirp)
//! ```

use itertools::izip;

use super::four_step::FourStep;
use super::{Parts, root};
use crate::simd::Isa;

pub struct Bluestein {
    padded: FourStep,
    /// Real and imaginary parts. The filter is a spectrum, which has been divided by its length.
    chirp: [Vec<f32>; 2],
    filter: [Vec<f32>; 2],
}

fn padded_length(points: usize) -> usize {
    (2 * points - 1).next_power_of_two()
}

/// Multiplies as many elements as there are factors.
fn multiply([real, imaginary]: Parts, factors: &[Vec<f32>; 2]) {
    for (a, b, c, d) in izip!(real, imaginary, &factors[0], &factors[1]) {
        (*a, *b) = (*a * c - *b * d, *a * d + *b * c);
    }
}

impl Bluestein {
    /// The floats that [`Self::apply`] works in.
    pub fn room(points: usize, lanes: usize) -> usize {
        2 * padded_length(points) + FourStep::room(padded_length(points), lanes)
    }

    pub fn new(points: usize, isa: Isa) -> Self {
        let length = padded_length(points);
        let padded = FourStep::new(length, isa.lanes());
        let chirp: [Vec<f32>; 2] =
            (0..points).map(|at| root(at * at, 2 * points).into()).unzip::<_, _, Vec<_>, Vec<_>>().into();
        let mirrored = |part: &[f32], sign: f32| -> Vec<f32> {
            (0..length).map(|at| part.get(at.min(length - at)).map_or(0.0, |x| sign * x / length as f32)).collect()
        };
        let [mut real, mut imaginary] = [mirrored(&chirp[0], 1.0), mirrored(&chirp[1], -1.0)];
        padded.apply(isa, [&mut real, &mut imaginary], &mut vec![0.0; FourStep::room(length, isa.lanes())]);
        Self { padded, chirp, filter: [real, imaginary] }
    }

    pub fn apply(&self, isa: Isa, row: Parts, room: &mut [f32]) {
        let points = row[0].len();
        let (real, room) = room.split_at_mut(self.filter[0].len());
        let (imaginary, room) = room.split_at_mut(real.len());
        for (padded, part) in [&mut *real, &mut *imaginary].into_iter().zip(&row) {
            padded[..points].copy_from_slice(part);
            padded[points..].fill(0.0);
        }
        multiply([real, imaginary], &self.chirp);
        self.padded.apply(isa, [real, imaginary], room);
        multiply([real, imaginary], &self.filter);
        self.padded.apply(isa, [imaginary, real], room);
        multiply([real, imaginary], &self.chirp);
        for (part, padded) in row.into_iter().zip([real, imaginary]) {
            part.copy_from_slice(&padded[..points]);
        }
    }
}
