//! The operators of TOSA 1.0, and the shape operators of the 1.1 draft. Readers, writers, the validator and the manual
//! all go by this table.

mod attributes;
mod operators;
mod rows;

use std::fmt;

use vitric_ir::DType;

pub use self::attributes::{Attribute, Kind};
pub use self::operators::Operator;
use crate::check::Rule;

/// All that is known of one operator.
pub struct Signature {
    pub inputs: &'static [Operand],
    pub outputs: &'static [Operand],
    /// In the order of the fields of the operator's table in a flatbuffer.
    pub attributes: &'static [Attribute],
    pub(crate) rows: &'static [&'static [Row]],
    /// The shapes of its outputs, and the errors and level limits of its own.
    pub rule: Rule,
}

impl Signature {
    /// The combinations of types that the operator takes.
    pub fn rows(&self) -> impl Iterator<Item = &'static Row> + Clone + use<> {
        self.rows.iter().copied().flatten()
    }
}

/// What says which element type an operand has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// This column of a [`Row`].
    Column(usize),
    Fixed(DType),
    /// It is a shape, not a tensor.
    Shape,
    /// The operator's rule decides.
    Open,
}

/// An input or an output.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub name: &'static str,
    pub element: Element,
    /// The least and the greatest rank.
    pub ranks: (usize, usize),
    /// Whether it must have exactly one element.
    pub single: bool,
    /// Whether it must be a constant, unless the `dynamic` extension is there.
    pub constant: bool,
    /// Whether it stands for any number of operands. It is then the last.
    pub list: bool,
}

/// One combination of types. For an operator with `acc_type`, that is the last.
#[derive(Debug)]
pub struct Row {
    pub types: &'static [DType],
    /// All that the row needs. It is empty if either profile will do.
    pub needs: &'static [Need],
}

/// A profile or an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Int,
    Fp,
    Int16,
    Int4,
    Bf16,
    Fp8E4M3,
    Fp8E5M2,
    Fft,
    Variable,
    ControlFlow,
    Dynamic,
    DoubleRound,
    InexactRound,
    /// From the draft of TOSA 1.1.
    Int64,
    /// From the draft too: `DIM` and the arithmetic on shapes.
    Shape,
    /// In no version of TOSA, but torch-mlir writes it.
    Fp64,
}

impl Need {
    #[rustfmt::skip]
    pub const ALL: &[Self] = &[
        Self::Int, Self::Fp, Self::Int16, Self::Int4, Self::Bf16, Self::Fp8E4M3, Self::Fp8E5M2, Self::Fft,
        Self::Variable, Self::ControlFlow, Self::Dynamic, Self::DoubleRound, Self::InexactRound, Self::Int64,
        Self::Shape, Self::Fp64,
    ];

    /// The profile that this is, or that it extends if it extends only one.
    pub fn profile(self) -> Option<Self> {
        match self {
            Self::Int | Self::Int16 | Self::Int4 | Self::DoubleRound | Self::InexactRound => Some(Self::Int),
            Self::Fp | Self::Bf16 | Self::Fp8E4M3 | Self::Fp8E5M2 | Self::Fft | Self::Fp64 => Some(Self::Fp),
            Self::Variable | Self::ControlFlow | Self::Dynamic | Self::Int64 | Self::Shape => None,
        }
    }

    pub fn is_profile(self) -> bool {
        self.profile() == Some(self)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", if self.is_profile() { "PRO" } else { "EXT" }, format!("{self:?}").to_uppercase())
    }
}
