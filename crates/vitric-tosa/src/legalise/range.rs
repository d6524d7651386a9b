//! Bounds on integers, which show where computing in `i32` is safe.

use vitric_ir::{Binary, Combine, DType, Dim, Numeric, Op, Tensor, Unary};

use super::shapes::MOST_ELEMENTS;

/// The least and the greatest value that the elements of a tensor can have. It always holds 0.
#[derive(Clone, Copy)]
pub struct Range(i128, i128);

impl Range {
    /// Nothing is known.
    const ANY: Self = Self(i64::MIN as i128, i64::MAX as i128);

    pub fn of(dtype: DType) -> Self {
        Self(dtype.limits().0.int().into(), dtype.limits().1.int().into())
    }

    pub fn of_constant(constant: &Tensor) -> Self {
        if !constant.dtype().is_integer() {
            return Self::of(constant.dtype());
        }
        Self::hull(constant.iter().map(|element| element.int().into()))
    }

    fn hull(values: impl IntoIterator<Item = i128>) -> Self {
        values.into_iter().fold(Self(0, 0), |Self(least, greatest), value| Self(least.min(value), greatest.max(value)))
    }

    pub fn fits(self, dtype: DType) -> bool {
        Self::of(dtype).0 <= self.0 && self.1 <= Self::of(dtype).1
    }

    /// No size is beyond `i32`, since no tensor of level 8K is.
    pub fn of_size(size: &Dim) -> Self {
        let (least, greatest) = size.interval();
        Self::hull([least, greatest].map(|end| end.clamp(-MOST_ELEMENTS, MOST_ELEMENTS).into()))
    }

    pub fn ends(self) -> [f64; 2] {
        [self.0 as f64, self.1 as f64]
    }

    fn times(self, other: Self) -> Self {
        Self::hull([self.0, self.1].into_iter().flat_map(|a| [other.0, other.1].map(|b| a.saturating_mul(b))))
    }

    /// The range of an integer result, before any wrapping. No sum has more than `terms` terms.
    pub fn of_result(op: &Op, operands: &[Self], terms: i64) -> Self {
        let hull = |ranges: &[Self]| Self::hull(ranges.iter().flat_map(|range| [range.0, range.1]));
        let (all, many) = (hull(operands), Self(0, terms.into()));
        let combined = |combine| match combine {
            Combine::Sum => all.times(many),
            Combine::Product if all.0 < -1 || all.1 > 1 => Self::ANY,
            _ => hull(&[all, Self(0, 1)]),
        };
        match (op, operands) {
            (Op::Binary(Binary::Add), [a, b]) => Self(a.0 + b.0, a.1 + b.1),
            (Op::Binary(Binary::Sub), [a, b]) => Self(a.0 - b.1, a.1 - b.0),
            (Op::Binary(Binary::Max(_)), [a, b]) => Self(a.0.max(b.0), a.1.max(b.1)),
            (Op::Binary(Binary::Min(_)), [a, b]) => Self(a.0.min(b.0), a.1.min(b.1)),
            (Op::Binary(Binary::Mul), [a, b]) => a.times(*b),
            (Op::Binary(Binary::ShiftLeft), [a, count]) => a.times(Self(1, 1 << count.1.clamp(0, 63))),
            (Op::Binary(Binary::ShiftRightLogical), [a, _]) if a.0 < 0 => Self::ANY,
            (Op::Binary(Binary::Div), [a, b]) if b.0 >= 0 => hull(&[*a]),
            (Op::Binary(Binary::Div) | Op::Unary(Unary::Neg | Unary::Abs), _) => operands[0].times(Self(-1, 1)),
            (Op::Binary(Binary::And | Binary::Or | Binary::Xor) | Op::Unary(Unary::Not | Unary::Clz), _) => {
                let bound = (all.1.max(-1 - all.0).max(32) as u128 + 1).next_power_of_two() as i128;
                Self(-bound, bound - 1)
            }
            (Op::Reduce { combine, .. } | Op::Scan { combine, .. } | Op::Pool { combine, .. }, _) => combined(*combine),
            (Op::Scatter { combine: Some(combine), .. }, _) => combined(*combine),
            (Op::Scatter { .. }, _) => hull(&operands[..2]),
            (Op::Gather { .. }, _) => operands[0],
            (Op::ArgReduce { .. } | Op::ArgSort { .. }, _) => many,
            (Op::MatMul(product) | Op::Conv { product, .. }, [a, b]) => {
                let [a, b] = [(a, 0), (b, 1)].map(|(range, side)| {
                    let zero = i128::from(product.zero_points[side]);
                    Self(range.0 - zero, range.1 - zero)
                });
                a.times(b).times(many)
            }
            (Op::Bitcast(_), _) => Self::ANY,
            _ => all,
        }
    }
}
