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

macro_rules! numbers {
    ($($type:ty => $wide:ty, $plus:expr, $times:expr, $is_nan:expr, $rank:expr;)+) => {$(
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
        }
    )+};
}

numbers! {
    i32 => i64, i32::wrapping_add, i32::wrapping_mul, |_| false, rank_integer;
    i64 => i64, i64::wrapping_add, i64::wrapping_mul, |_| false, rank_integer;
    f32 => f64, std::ops::Add::add, std::ops::Mul::mul, f32::is_nan, rank_float;
    f64 => f64, std::ops::Add::add, std::ops::Mul::mul, f64::is_nan, rank_float;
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
