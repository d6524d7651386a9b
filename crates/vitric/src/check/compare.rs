//! How far one tensor is from another.

use std::fmt;

use itertools::Itertools;
use vitric_ir::{DType, Scalar};

use crate::TensorView;

/// The error that an element may have, as a share of its own magnitude plus the typical one in its tensor.
#[derive(Clone, Copy)]
pub struct Tolerance {
    floats: f64,
    integers: f64,
}

pub enum Difference {
    Shapes { got: Vec<usize>, expected: Vec<usize> },
    Within { error: f64, allowed: f64 },
    Beyond { count: usize, total: usize, allowed: f64, worst: Vec<usize>, got: Scalar, expected: Scalar },
}

/// The median magnitude among a sample of the finite elements that are not 0. Unlike the greatest, neither a mask nor
/// an outlier moves it.
fn typical(tensor: TensorView<'_>) -> f64 {
    const SAMPLE: usize = 1 << 16;
    let positions = (0..tensor.len()).step_by((tensor.len() / SAMPLE) | 1);
    let mut sizes =
        positions.map(|at| tensor.get(at).float().abs()).filter(|x| x.is_finite() && *x > 0.0).collect_vec();
    let middle = sizes.len() / 2;
    if sizes.is_empty() { 1.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

impl Tolerance {
    pub fn stated(tolerance: f64) -> Self {
        Self { floats: tolerance, integers: tolerance }
    }

    /// For a model that computes in these dtypes. It leaves room for the rounding of a few hundred layers.
    pub fn of(dtypes: impl Iterator<Item = DType>) -> Self {
        let allowed = |dtype| match dtype {
            DType::F32 => 1e-3,
            DType::F16 => 5e-2,
            DType::BF16 | DType::F8E4M3 | DType::F8E5M2 => 0.25,
            _ => 1e-9,
        };
        Self { floats: dtypes.map(allowed).fold(0.0, f64::max), integers: 0.0 }
    }

    pub fn compare(self, got: TensorView<'_>, expected: TensorView<'_>) -> Difference {
        if got.shape() != expected.shape() {
            return Difference::Shapes { got: got.shape().to_vec(), expected: expected.shape().to_vec() };
        }
        let (allowed, typical) = (if got.dtype().is_float() { self.floats } else { self.integers }, typical(expected));
        let error = |position: usize| {
            let pair = (got.get(position), expected.get(position));
            let (a, b) = (pair.0.float(), pair.1.float());
            let distance = match pair {
                (Scalar::Int(a), Scalar::Int(b)) => a.abs_diff(b) as f64,
                _ if a == b || a.is_nan() && b.is_nan() => return 0.0,
                _ if !a.is_finite() || !b.is_finite() => return f64::INFINITY,
                _ => (a - b).abs(),
            };
            distance / (b.abs() + typical)
        };
        let (mut count, mut worst) = (0, (0, 0.0));
        for (position, error) in (0..got.len()).map(error).enumerate() {
            count += usize::from(error > allowed);
            worst = if error > worst.1 { (position, error) } else { worst };
        }
        if count == 0 {
            return Difference::Within { error: worst.1, allowed };
        }
        let shape = got.shape();
        let index = (0..shape.len()).map(|axis| worst.0 / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
        let (total, got, expected) = (got.len(), got.get(worst.0), expected.get(worst.0));
        Difference::Beyond { count, total, allowed, worst: index.collect(), got, expected }
    }
}

impl Difference {
    pub fn is_wrong(&self) -> bool {
        !matches!(self, Self::Within { .. })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shapes { got, expected } => write!(f, "the shape is {got:?}, not {expected:?}"),
            Self::Within { error: 0.0, .. } => write!(f, "equal"),
            Self::Within { error, allowed } => {
                write!(f, "agrees, with an error of {error:.1e} where {allowed:.1e} is allowed")
            }
            Self::Beyond { count, total, allowed, worst, got, expected } => write!(
                f,
                "{count} of {total} elements differ by more than {allowed:.1e}; the worst, at {worst:?}, is {got} and not {expected}"
            ),
        }
    }
}
