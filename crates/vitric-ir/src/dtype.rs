//! Element types, and single elements.

use std::fmt;

use crate::float::Format;

/// The type of a tensor's elements. Elements are stored in the machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// A signed 4-bit integer, stored as an `i8`.
    I4,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// A signed 48-bit integer, stored as an `i64`.
    I48,
    /// `i64`.
    I64,
    /// An 8-bit float with 4 exponent bits and no infinity.
    F8E4M3,
    /// An 8-bit float with 5 exponent bits.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl DType {
    /// Bytes that one element takes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I4 | Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I48 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Facts about a [`DType`] that only the compiler needs. A trait keeps them out of vitric's public API.
pub trait Numeric: Copy {
    /// Bits that carry the value.
    fn bits(self) -> u32;
    /// The least and the greatest value: the infinities for a float type.
    fn limits(self) -> (Scalar, Scalar);
    /// The type that arithmetic is done in: `Bool`, `I32`, `I64`, `F32` or `F64`.
    fn register(self) -> DType;
    /// Whether every value of `other` is a value of this type too.
    fn holds(self, other: DType) -> bool;
}

impl Numeric for DType {
    fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I4 => 4,
            Self::I48 => 48,
            _ => self.size() as u32 * 8,
        }
    }

    fn limits(self) -> (Scalar, Scalar) {
        match self {
            Self::Bool => (0.into(), 1.into()),
            Self::U8 => (0.into(), 255.into()),
            _ if self.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
            _ => ((i64::MIN >> (64 - self.bits())).into(), (i64::MAX >> (64 - self.bits())).into()),
        }
    }

    fn register(self) -> DType {
        match self {
            Self::Bool | Self::F64 => self,
            Self::I48 | Self::I64 => Self::I64,
            _ if self.is_float() => Self::F32,
            _ => Self::I32,
        }
    }

    fn holds(self, other: DType) -> bool {
        let same_kind = self.is_float() == other.is_float();
        self == other || other == Self::Bool || (same_kind && self != Self::U8 && self.bits() > other.bits())
    }
}

/// One element of any type. A bool is the integer 0 or 1. Floats compare by their bits.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// An integer or a bool.
    Int(i64),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The value as an integer. A float is truncated and saturates; NaN gives 0.
    pub fn int(self) -> i64 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    /// The value as a float.
    pub fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value that `dtype` stores for this one: floats round to nearest even, and integers wrap.
    #[must_use]
    pub fn to(self, dtype: DType) -> Self {
        match (dtype, self) {
            (DType::Bool, _) => Self::Int((self.float() != 0.0).into()),
            (DType::U8, _) => Self::Int(self.int() & 0xff),
            (DType::F64, _) => Self::Float(self.float()),
            (DType::F32, Self::Int(value)) => Self::Float((value as f32).into()),
            (DType::F32, Self::Float(value)) => Self::Float((value as f32).into()),
            _ => match Format::of(dtype) {
                Some(format) => Self::Float(format.decode(format.encode(self.float()))),
                None => Self::Int(self.int() << (64 - dtype.bits()) >> (64 - dtype.bits())),
            },
        }
    }

    /// The bits that `dtype` stores for this value, in the low [`DType::size`] bytes.
    pub fn encode(self, dtype: DType) -> u64 {
        match (dtype, Format::of(dtype)) {
            (DType::F64, _) => self.float().to_bits(),
            (DType::F32, _) => (self.to(dtype).float() as f32).to_bits().into(),
            (_, Some(format)) => format.encode(self.float()).into(),
            (_, None) => self.to(dtype).int() as u64 & (u64::MAX >> (64 - 8 * dtype.size())),
        }
    }

    /// The value that the stored `bits` of a `dtype` element stand for.
    pub fn decode(dtype: DType, bits: u64) -> Self {
        match (dtype, Format::of(dtype)) {
            (DType::F64, _) => Self::Float(f64::from_bits(bits)),
            (DType::F32, _) => Self::Float(f32::from_bits(bits as u32).into()),
            (_, Some(format)) => Self::Float(format.decode(bits as u16)),
            (_, None) => Self::Int(bits as i64).to(dtype),
        }
    }

    fn key(self) -> (bool, u64) {
        match self {
            Self::Int(value) => (false, value as u64),
            Self::Float(value) => (true, value.to_bits()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Scalar {}

impl std::hash::Hash for Scalar {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

macro_rules! scalar_from {
    ($($variant:ident: $($type:ty),+;)+) => {$($(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}
scalar_from!(Int: bool, i32, i64; Float: f32, f64;);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
