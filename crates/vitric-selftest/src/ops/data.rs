//! The tensors that a test's operands hold.

use fastrand::Rng;
use itertools::Itertools;
use vitric_ir::{DType, Dim, Numeric, Scalar, Tensor};
use vitric_testgen::Data;

use super::Test;
use super::notation::{Contents, Operand, Sizes, Value, is_dynamic};

/// The sizes of a test. They leave a remainder for every width of vector.
pub const LARGE: Sizes = [13, 17, 20];
/// The sizes that a resize goes down to.
pub const SMALL: Sizes = [4, 3, 20];

pub fn shape_at(shape: &[Dim], sizes: &Sizes) -> Vec<usize> {
    shape.iter().map(|size| size.evaluate(sizes) as usize).collect()
}

impl Test {
    /// Whether an operand can be a weight: any but the one that the operator works on, if it keeps its size.
    pub(super) fn is_weight(&self, position: usize, resized: bool) -> bool {
        let main = usize::from(self.case.arguments[0].0 == Some("weight"));
        position != main && !(resized && self.case.operands()[position].sizes().into_iter().any(is_dynamic))
    }

    /// The operands of one of some successive calls. Weights are the same in all, and everything else is new.
    pub(super) fn data(&self, sizes: &Sizes, seed: u64, call: usize) -> Vec<Tensor> {
        let seed = self.case.seed(seed);
        let operands = self.case.operands().into_iter().enumerate().map(|(position, operand)| {
            let call = if self.is_weight(position, true) { 0 } else { call };
            let mut random = Rng::with_seed(seed ^ (call << 16 | position) as u64).fork();
            operand.fill(&mut random, operand.element.unwrap_or(self.dtype), sizes)
        });
        operands.collect()
    }
}

fn number(value: &Value, sizes: &Sizes) -> Scalar {
    match value {
        Value::Int(size) => size.evaluate(sizes).into(),
        Value::Float(number) => (*number).into(),
        _ => f64::NAN.into(),
    }
}

/// A number from `low` up to `high`, as far as the dtype has those.
fn between(random: &mut Rng, dtype: DType, [low, high]: [f64; 2]) -> Scalar {
    if dtype.is_float() {
        return (low + random.f64() * (high - low)).into();
    }
    let (least, most) = dtype.limits();
    let [low, high] = [low.ceil(), high.ceil() - 1.0].map(|bound| (bound as i64).clamp(least.int(), most.int()));
    random.i64(low..=high.max(low)).into()
}

/// Each run of `length` numbers has those below `length`, in an order of its own.
fn permutations(random: &mut Rng, length: usize, count: usize) -> Vec<i64> {
    let mut numbers = (0..length as i64).cycle().take(count).collect_vec();
    numbers.chunks_mut(length.max(1)).for_each(|row| random.shuffle(row));
    numbers
}

impl Operand {
    fn fill(&self, random: &mut Rng, dtype: DType, sizes: &Sizes) -> Tensor {
        let shape = shape_at(&self.stored_shape(), sizes);
        let count = shape.iter().product::<usize>();
        let row = shape.last().copied().unwrap_or(1);
        let signed = dtype.limits().0.float() < 0.0;
        let unit = if dtype.is_float() { 0.25 } else { 1.0 };
        match &self.contents {
            Contents::Ordinary => Data::Real.tensor(random, dtype, shape),
            Contents::Whole => Data::Whole.tensor(random, dtype, shape),
            Contents::Odd => Data::Extreme.tensor(random, dtype, shape),
            Contents::Nonzero => Tensor::from_fn(dtype, shape, |_| {
                let sign = if signed && random.bool() { -1.0 } else { 1.0 };
                (sign * between(random, dtype, [0.5, 5.0]).float()).into()
            }),
            Contents::Distinct => {
                let order = permutations(random, count, count);
                let least = if signed { count as i64 / -2 } else { 0 };
                Tensor::from_fn(dtype, shape, |at| ((order[at] + least) as f64 * unit).into())
            }
            Contents::Sorted => {
                let start = if signed { -3 } else { 0 };
                Tensor::from_fn(dtype, shape, |at| {
                    (((at % row * 2) as i64 + start + random.i64(0..2)) as f64 * unit).into()
                })
            }
            Contents::Permutation => {
                let order = permutations(random, row, count);
                Tensor::from_fn(dtype, shape, |at| order[at].into())
            }
            Contents::Position => Tensor::from_fn(dtype, shape, |at| (at as i64).into()),
            Contents::Regular | Contents::Definite => {
                let noise = (0..count).map(|_| random.f64() - 0.5).collect_vec();
                let is_definite = matches!(self.contents, Contents::Definite);
                Tensor::from_fn(dtype, shape, |at| {
                    let (first, i, j) = (at - at % (row * row), at / row % row, at % row);
                    let mirrored = if is_definite { first + j * row + i } else { at };
                    // One element of each row outweighs all the others together.
                    let dominant = if is_definite { i } else { (i + 1) % row };
                    (f64::from(j == dominant) + (noise[at] + noise[mirrored]) / (2 * row) as f64).into()
                })
            }
            Contents::Range(bounds) => {
                let bounds = bounds.each_ref().map(|bound| number(bound, sizes).float());
                Tensor::from_fn(dtype, shape, |_| between(random, dtype, bounds))
            }
            Contents::Cycle(numbers) => Tensor::from_fn(dtype, shape, |at| number(&numbers[at % numbers.len()], sizes)),
        }
    }
}
