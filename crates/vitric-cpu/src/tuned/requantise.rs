//! The epilogue of a statically quantised layer, from `i32` sums to bytes, as one straight loop.
//!
//! ```text
//! steps = round(clamp((sum * scale + bias) * multiplier))
//! with a residual:  steps = round(clamp((steps * own scale + (byte - its zero) * its scale) * second multiplier))
//! store steps + zero
//! ```
//!
//! Such layers are often so shallow that taking the steps one by one would cost more than their products. Every
//! rounding is that of the steps: only the clamps move, which changes nothing since all that they pass is monotonic.

use super::steps::{Operand, Plane, Step};
use crate::checked::{Check, Footprint, Mode};
use crate::frame::Frame;
use crate::simd::{Routine, Vector};
use crate::vm::{Block, View};

/// A sum with this is rounded to a whole number, which its low bits then hold.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[derive(Clone, Copy)]
struct Quantiser {
    multiplier: f32,
    /// Of the steps, before the zero is added.
    bounds: [f32; 2],
    zero: f32,
}

#[derive(Clone, Copy)]
struct Residual {
    own_scale: f32,
    bytes: Plane,
    zero: f32,
    scale: f32,
    quantiser: Quantiser,
}

pub struct Requantise {
    scales: Plane,
    biases: Option<Plane>,
    quantiser: Quantiser,
    residual: Option<Residual>,
    output: Plane,
}

/// The steps that have not yet been recognised.
struct Rest<'s>(&'s [Step]);

impl Rest<'_> {
    fn take<T>(&mut self, recognise: impl FnOnce(&Step) -> Option<T>) -> Option<T> {
        let found = recognise(self.0.first()?)?;
        self.0 = &self.0[1..];
        Some(found)
    }

    fn added(&mut self) -> f32 {
        self.take(|step| if let Step::Add(Operand::Constant(row)) = step { Some(f32::from_bits(row[0])) } else { None })
            .unwrap_or(0.0)
    }

    fn factor(&mut self) -> f32 {
        self.take(|step| if let Step::Mul(Operand::Constant(row)) = step { Some(f32::from_bits(row[0])) } else { None })
            .unwrap_or(1.0)
    }

    fn clamp(&mut self) -> Option<[f32; 2]> {
        self.take(|step| if let &Step::Clamp(low, high) = step { Some([low, high]) } else { None })
    }

    fn quantiser(&mut self) -> Option<Quantiser> {
        let activation = self.clamp().unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let multiplier = self.factor();
        self.take(|step| matches!(step, Step::Round).then_some(()))?;
        let (zero, [least, greatest]) = (self.added(), self.clamp()?);
        self.take(|step| matches!(step, Step::ToInt).then_some(()))?;
        let is_plain = multiplier > 0.0
            && multiplier.is_finite()
            && activation[0] <= activation[1]
            && least <= greatest
            && [zero, least, greatest].iter().all(|whole| whole.fract() == 0.0 && whole.abs() < 256.0);
        let bound = |bound: f32| (bound * multiplier).round_ties_even().clamp(least - zero, greatest - zero);
        is_plain.then(|| Quantiser { multiplier, bounds: activation.map(bound), zero })
    }

    fn residual(&mut self, first: Quantiser) -> Option<Residual> {
        self.take(|step| matches!(step, Step::ToFloat).then_some(()))?;
        (self.added() == -first.zero).then_some(())?;
        let own_scale = self.factor();
        let (bytes, zero, scale) = self.take(|step| {
            if let &Step::AddBytes { bytes, zero, scale } = step { Some((bytes, zero, scale)) } else { None }
        })?;
        Some(Residual { own_scale, bytes, zero, scale, quantiser: self.quantiser()? })
    }
}

impl Requantise {
    /// The loop that does all of these steps, if they are those of such a layer.
    pub fn of(steps: &[Step], output: Plane) -> Option<Self> {
        let per_column = |operand: &Operand| {
            if let &Operand::Plane(plane) = operand { Some(plane).filter(|it| it.stride == 0) } else { None }
        };
        let mut rest = Rest(steps);
        rest.take(|step| matches!(step, Step::ToFloat).then_some(()))?;
        let scales = rest.take(|step| if let Step::Mul(operand) = step { per_column(operand) } else { None })?;
        let biases = rest.take(|step| if let Step::Add(operand) = step { per_column(operand) } else { None });
        let quantiser = rest.quantiser()?;
        let residual = if rest.0.is_empty() { None } else { Some(rest.residual(quantiser)?) };
        (rest.0.is_empty() && output.size == 1).then_some(Self { scales, biases, quantiser, residual, output })
    }

    /// # Safety
    /// The block must lie in the grid and be no other task's. `sums` must cover it, in whole vectors.
    pub unsafe fn run(&self, frame: &Frame, block: Block, sums: View) {
        // SAFETY: each plane has an element for every point of the grid.
        unsafe { frame.run(&Loop { of: self, frame, block, sums }) }
    }
}

struct Loop<'a> {
    of: &'a Requantise,
    frame: &'a Frame<'a>,
    block: Block,
    sums: View,
}

impl Loop<'_> {
    #[inline(always)]
    fn view(&self, plane: Plane) -> View {
        plane.view(self.frame, self.block[0].start, self.block[1].start)
    }
}

impl Footprint for Loop<'_> {
    fn footprint(&self, check: &Check) {
        let (of, [rows, columns]) = (self.of, self.block.clone().map(|side| side.len()));
        check.rows("sums to requantise", Mode::Read, self.sums, rows, 4 * columns.next_multiple_of(check.lanes()));
        for plane in [of.scales].into_iter().chain(of.biases).chain(of.residual.map(|it| it.bytes)) {
            check.rows("an operand of a requantisation", Mode::Read, self.view(plane), rows, columns * plane.size);
        }
        check.rows("requantised bytes", Mode::Write, self.view(of.output), rows, columns);
    }
}

impl Quantiser {
    /// [`ROUNDER`] more than the steps.
    #[inline(always)]
    fn rounded<V: Vector>(self, x: V) -> V {
        V::splat(self.bounds[1]).min(V::splat(self.bounds[0]).max(x * V::splat(self.multiplier))) + V::splat(ROUNDER)
    }
}

impl Routine for Loop<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Requantise { scales, biases, quantiser, residual, output } = self.of;
        let [rows, columns] = self.block.clone().map(|side| side.len());
        for first in (0..columns).step_by(V::LANES) {
            let count = V::LANES.min(columns - first);
            let (sums, output) = (self.sums.from::<f32>(0, first), self.view(output).from::<u8>(0, first));
            // SAFETY: the planes have `count` elements from this column on. Those of a residual are whole vectors, as
            // are the sums.
            unsafe {
                let scale = V::load_first(self.view(scales).row::<f32>(0).add(first), count);
                let bias = match biases {
                    Some(plane) => V::load_first(self.view(plane).row::<f32>(0).add(first), count),
                    None => V::splat(0.0),
                };
                macro_rules! each_row {
                    (|$row:ident, $rounded:ident| $level:expr) => {
                        for $row in 0..rows {
                            let $rounded = quantiser.rounded(V::load(sums.row($row)).to_float() * scale + bias);
                            $level.store_bytes(output.row($row), count);
                        }
                    };
                }
                let Some(residual) = residual else {
                    each_row!(|row, rounded| rounded + V::splat(quantiser.zero));
                    continue;
                };
                let bytes = self.view(residual.bytes).from::<i8>(0, first);
                each_row!(|row, rounded| {
                    let other =
                        (V::load_i8(bytes.row(row)).to_float() - V::splat(residual.zero)) * V::splat(residual.scale);
                    let sum = (rounded - V::splat(ROUNDER)) * V::splat(residual.own_scale) + other;
                    residual.quantiser.rounded(sum) + V::splat(residual.quantiser.zero)
                });
            }
        }
    }
}
