//! What generic scalar code needs of the four register types.

use vitric_ir::Nan;

pub trait Number: Copy + PartialOrd + Default {
    /// The type that many of them are combined in. In `f64`, a long sum of `f32` loses nothing that matters.
    type Wide: Number + From<Self>;

    fn narrow(wide: Self::Wide) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_nan(self) -> bool;
    /// A key that sorts as the number does, with both zeros equal and NaN last.
    fn rank(self) -> u64;
    /// The number that has a rank, which must be that of one.
    fn of_rank(rank: u64) -> Self;

    #[inline(always)]
    fn greater(self, other: Self, nan: Nan) -> Self {
        let replaced = if nan == Nan::Propagate { other } else { self };
        if (other > self) | replaced.is_nan() { other } else { self }
    }

    #[inline(always)]
    fn lesser(self, other: Self, nan: Nan) -> Self {
        let replaced = if nan == Nan::Propagate { other } else { self };
        if (other < self) | replaced.is_nan() { other } else { self }
    }
}

fn rank_integer(value: i64) -> u64 {
    (value ^ i64::MIN) as u64
}

fn rank_float(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits() as i64;
    if value.is_nan() { u64::MAX } else { rank_integer(bits ^ ((bits >> 63) & i64::MAX)) }
}

fn integer_of_rank(rank: u64) -> i64 {
    rank as i64 ^ i64::MIN
}

fn float_of_rank(rank: u64) -> f64 {
    let bits = integer_of_rank(rank);
    f64::from_bits((bits ^ ((bits >> 63) & i64::MAX)) as u64)
}

macro_rules! numbers {
    ($($type:ty => $wide:ty, $plus:expr, $times:expr, $is_nan:expr, $rank:expr, $of_rank:expr;)+) => {$(
        impl Number for $type {
            type Wide = $wide;

            #[inline(always)]
            fn narrow(wide: $wide) -> Self {
                wide as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                $is_nan(self)
            }

            fn rank(self) -> u64 {
                $rank(self.into())
            }

            fn of_rank(rank: u64) -> Self {
                Self::narrow($of_rank(rank))
            }
        }
    )+};
}

numbers! {
    i32 => i64, i32::wrapping_add, i32::wrapping_mul, |_| false, rank_integer, integer_of_rank;
    i64 => i64, i64::wrapping_add, i64::wrapping_mul, |_| false, rank_integer, integer_of_rank;
    f32 => f64, std::ops::Add::add, std::ops::Mul::mul, f32::is_nan, rank_float, float_of_rank;
    f64 => f64, std::ops::Add::add, std::ops::Mul::mul, f64::is_nan, rank_float, float_of_rank;
}

/// Evaluates `body` with `T` standing for the register type `dtype`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            vitric_ir::DType::F32 => {
                type $T = f32;
                $body
            }
            vitric_ir::DType::F64 => {
                type $T = f64;
                $body
            }
            vitric_ir::DType::I64 => {
                type $T = i64;
                $body
            }
            _ => {
                type $T = i32;
                $body
            }
        }
    };
}
pub(crate) use with_number;
