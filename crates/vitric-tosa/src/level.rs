//! The levels: limits on the size of what a graph asks for.

use std::fmt;

/// The limits that a TOSA file is held to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TosaLevel {
    /// Level 8K, which every implementation of TOSA supports.
    #[default]
    EightK,
    /// Only the limits of the specification's data types.
    None,
}

impl fmt::Display for TosaLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::EightK { "8K" } else { "none" })
    }
}

/// One limit of a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The name in the specification.
    pub name: &'static str,
    eight_k: i64,
    none: i64,
}

impl Limit {
    pub const RANK: Self = Self { name: "MAX_RANK", eight_k: 6, none: 32 };
    pub const KERNEL: Self = Self { name: "MAX_KERNEL", eight_k: 8192, none: i32::MAX as i64 };
    pub const STRIDE: Self = Self { name: "MAX_STRIDE", ..Self::KERNEL };
    pub const SCALE: Self = Self { name: "MAX_SCALE", eight_k: 256, none: 2048 };
    /// Held as the greatest number of bytes. Sizes saturate at `i64::MAX`, so that stands for any greater number.
    pub const SIZE: Self = Self { name: "MAX_LOG2_SIZE", eight_k: i32::MAX as i64, none: i64::MAX - 1 };
    pub const NESTING: Self = Self { name: "MAX_NESTING", eight_k: 6, none: 256 };
    pub const LIST: Self = Self { name: "MAX_TENSOR_LIST_SIZE", eight_k: 64, none: 256 };
    /// From the 1.1 draft.
    pub const SHAPE_LENGTH: Self = Self { name: "MAX_SHAPE_LEN", eight_k: 16, none: 64 };

    /// The greatest value that a level allows.
    pub fn at(self, level: TosaLevel) -> i64 {
        if level == TosaLevel::EightK { self.eight_k } else { self.none }
    }
}
