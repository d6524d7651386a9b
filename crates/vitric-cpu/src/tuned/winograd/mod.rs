//! Winograd's convolution, which needs fewer multiplications: for 3x3 windows, and for longer ones along a line.

pub mod line;
mod repair;
pub mod square;
mod transform;

use half::f16;
pub use transform::Variant;
use vitric_ir::{DType, Tensor};
use vitric_plan::{Body, Conv};

use super::pack::Form;
use crate::simd::{Isa, MAX_LANES};

/// With fewer channels, in or out, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
const CYCLES_PER_TRANSFORMED_VECTOR: f64 = 5.0;
/// The share of the direct convolution's estimated time that the method must stay below.
const WORTH_IT: f64 = 0.9;

/// The forms of the weights that are expected to beat the direct convolution, the best first.
pub fn worthwhile(isa: Isa, body: &Body, conv: &Conv) -> Vec<Form> {
    let outputs = body.space[3].size().unwrap_or(0);
    if conv.groups != 1 || conv.image.channels.min(outputs) < FEWEST_CHANNELS {
        return Vec::new();
    }
    let squares = square::worthwhile(isa, body, conv, outputs).into_iter().map(Form::Winograd);
    squares.chain(line::is_worthwhile(isa, conv, outputs).then_some(Form::WinogradLine)).collect()
}

/// The distance between planes of `rows` times `width`. The extra line keeps them in different sets of the cache.
fn plane(rows: usize, width: usize) -> usize {
    (rows * width).next_multiple_of(2 * MAX_LANES) + MAX_LANES
}

/// Whether these weights may be transformed. Infinite or huge ones would turn into NaN. Small whole numbers and binary
/// fractions, as in a filter that counts or copies, have exact sums, which the transforms would round. And where whole
/// taps are masked, a zero can be left from products that cancel, which then give no measure of its error.
pub fn suits(weights: &Tensor) -> bool {
    const FINEST_FRACTION: f64 = 4096.0;
    const MOST_ZEROS_ONE_IN: usize = 16;
    let halves = || weights.bytes().as_chunks().0.iter().map(|&half| u16::from_le_bytes(half));
    let WeightStatistics { zeros, is_moderate } = match weights.dtype() {
        // No finite `f16` is huge.
        DType::F16 => WeightStatistics::of(halves().map(f16::from_bits), |x| x.to_bits() << 1 == 0, f16::is_finite),
        DType::BF16 => WeightStatistics::of_floats(halves().map(|bits| f32::from_bits(u32::from(bits) << 16))),
        _ => WeightStatistics::of_floats(weights.bytes().as_chunks().0.iter().map(|&word| f32::from_le_bytes(word))),
    };
    is_moderate
        && zeros <= weights.len() / MOST_ZEROS_ONE_IN
        && weights.iter().any(|weight| (weight.float() * FINEST_FRACTION).fract() != 0.0)
}

struct WeightStatistics {
    zeros: usize,
    /// Whether none is huge or NaN.
    is_moderate: bool,
}

impl WeightStatistics {
    /// With no early way out, the loop becomes vectors.
    fn of<T: Copy>(
        weights: impl Iterator<Item = T>,
        is_zero: impl Fn(T) -> bool,
        is_moderate: impl Fn(T) -> bool,
    ) -> Self {
        weights.fold(Self { zeros: 0, is_moderate: true }, |so_far, weight| Self {
            zeros: so_far.zeros + usize::from(is_zero(weight)),
            is_moderate: so_far.is_moderate & is_moderate(weight),
        })
    }

    fn of_floats(weights: impl Iterator<Item = f32>) -> Self {
        const HUGE: f32 = 1e30;
        Self::of(weights, |weight| weight == 0.0, |weight| weight.abs() < HUGE)
    }
}
