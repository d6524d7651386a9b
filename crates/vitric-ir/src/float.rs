//! The float formats narrower than `f32`, converted from `f64` with a single rounding.

use crate::DType;

/// The bit layout of a float of at most 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Bits of the exponent field.
    pub exponent: u32,
    /// Bits of the fraction field.
    pub fraction: u32,
    /// Whether the top exponent is kept for infinity and NaN. If not, only the all-ones pattern is NaN, and
    /// values that are too large become NaN.
    pub infinite: bool,
}

impl Format {
    /// The layout of `dtype`, if it is a float narrower than `f32`.
    pub const fn of(dtype: DType) -> Option<Self> {
        let (exponent, fraction, infinite) = match dtype {
            DType::F8E4M3 => (4, 3, false),
            DType::F8E5M2 => (5, 2, true),
            DType::F16 => (5, 10, true),
            DType::BF16 => (8, 7, true),
            _ => return None,
        };
        Some(Self { exponent, fraction, infinite })
    }

    /// What is added to an exponent before it is stored.
    pub const fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// The sign bit.
    pub const fn sign(self) -> u16 {
        1 << (self.exponent + self.fraction)
    }

    /// The first pattern above the finite ones: infinity, or NaN where there is none.
    pub const fn overflow(self) -> u16 {
        self.sign() - if self.infinite { 1 << self.fraction } else { 1 }
    }

    /// The nearest value's bits, ties to even.
    pub fn encode(self, value: f64) -> u16 {
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_nan() {
            return sign | self.overflow() | 1 << (self.fraction - 1);
        }
        let exponent = ((value.to_bits() >> 52) as i32 & 0x7ff) - 1023;
        let exponent = exponent.clamp(1 - self.bias(), self.bias() + 2);
        let steps = (value.abs() * power_of_two(self.fraction as i32 - exponent)).round_ties_even();
        // `steps` includes the hidden bit, so a carry out of the fraction raises the exponent by itself.
        let bits = f64::from((exponent + self.bias() - 1) << self.fraction) + steps;
        sign | (bits as u16).min(self.overflow())
    }

    /// The value of a bit pattern.
    pub fn decode(self, bits: u16) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let value = if self.infinite && magnitude == self.overflow() {
            f64::INFINITY
        } else if magnitude >= self.overflow() {
            f64::NAN
        } else {
            let exponent = (magnitude >> self.fraction).max(1);
            let steps = magnitude - ((exponent - 1) << self.fraction);
            f64::from(steps) * power_of_two(i32::from(exponent) - self.bias() - self.fraction as i32)
        };
        if bits & self.sign() == 0 { value } else { -value }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
