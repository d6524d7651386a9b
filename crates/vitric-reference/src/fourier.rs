//! The discrete Fourier transform, in `f64`.

use std::f64::consts::TAU;

use vitric_ir::{Result, Tensor};

use crate::step::{Step, floats};

type Complex = [f64; 2];

/// The point on the unit circle that lies so many steps round, out of so many. It is exact on the axes.
fn root(step: usize, steps: usize) -> Complex {
    match (4 * step / steps, 4 * step % steps) {
        (quarter, 0) => [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]][quarter],
        _ => [libm::cos, libm::sin].map(|function| function(TAU * step as f64 / steps as f64)),
    }
}

/// The sums over every `stride`th of the elements, with as many of the roots. Those whose positions are equal modulo
/// the least factor of their number are summed first.
fn sums(x: &[Complex], roots: &[Complex], stride: usize) -> Vec<Complex> {
    let count = roots.len() / stride;
    let Some(factor) = (2..=count).find(|&factor| count.is_multiple_of(factor)) else { return vec![x[0]] };
    let parts: Vec<_> = (0..factor).map(|first| sums(&x[first * stride..], roots, stride * factor)).collect();
    let sum = |frequency: usize| {
        parts.iter().enumerate().fold([0.0; 2], |[re, im], (first, part)| {
            let ([a, b], [c, d]) = (part[frequency % part.len()], roots[first * frequency % count * stride]);
            [re + (a * c - b * d), im + (a * d + b * c)]
        })
    };
    (0..count).map(sum).collect()
}

impl Step<'_> {
    pub fn fourier(&self, operands: &[Tensor], inverse: bool) -> Result<Tensor> {
        let points = operands[0].shape()[self.shape.len() - 2];
        let [parts, wanted] = [2, 1].map(|from_end| self.shape[self.shape.len() - from_end]);
        let (real, imaginary) = (floats(&operands[0]), operands.get(1).map(floats));
        let element = |at: usize| [real[at], imaginary.as_ref().map_or(0.0, |imaginary| imaginary[at])];
        let turn = |step: usize| root(if inverse { step } else { (points - step) % points }, points);
        let roots: Vec<Complex> = (0..points.min(real.len())).map(turn).collect();
        let mut spectrum = Vec::new();
        self.fill(|position| {
            let (row, within) = (position / (parts * wanted), position % (parts * wanted));
            if within == 0 && points > 0 {
                spectrum = sums(&(row * points..(row + 1) * points).map(element).collect::<Vec<_>>(), &roots, 1);
            }
            Ok(spectrum.get(within % wanted).map_or(0.0, |sum| sum[within / wanted]).into())
        })
    }
}
