//! The kinds of `ERROR_IF`.

use std::fmt;

use vitric_ir::{Error, error};

/// A rule that a graph can break. Where Arm's conformance tests have a name for it, this is that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    ArgmaxOutputRankMismatch,
    ArgmaxOutputShapeMismatch,
    AssertShapesNotEqual,
    AxisLargerRank,
    AxisSmallerZero,
    BatchMismatch,
    BorderLargerEqualMax,
    BorderSmallerMin,
    BroadcastShapesMismatch,
    ChannelMismatch,
    ConcatInputDimMismatch,
    ConcatInputRankMismatch,
    ConcatNoInputList,
    ConcatShapeRankZeroInput,
    ConcatShapeSumMismatch,
    CondGraphOutputNotMatchingBool,
    CondGraphOutputShapeNotSizeOne,
    CondIfCondNotMatchingBool,
    CondIfCondShapeNotSizeOne,
    CondIfInputListElseGraphMismatch,
    CondIfInputListThenGraphMismatch,
    CondIfOutputListElseGraphMismatch,
    CondIfOutputListThenGraphMismatch,
    ConvBiasShapeMismatch,
    ConvOutputShapeMismatch,
    ConvOutputShapeNonInteger,
    DilationSmallerOne,
    DimensionMismatch,
    DimensionSmallerOne,
    FFTInputShapeMismatch,
    FFTOutputShapeMismatch,
    IndexOutsideBounds,
    IndexUsedTwice,
    InputListBodyGraphInputMismatch,
    InputListBodyGraphOutputMismatch,
    InputListCondGraphMismatch,
    InputListOutputListMismatch,
    InputRank1WrongRank,
    InputShapeMismatch,
    InputShapeRankMismatch,
    InputSizeStartLengthMismatch,
    InputZeroPointNotZero,
    KernelNotPowerOfTwo,
    KernelSmallerOne,
    MaxDimExceeded,
    MaxSmallerMin,
    OffsetLargerEqualMax,
    OffsetSmallerMin,
    OutputShapeMismatch,
    OutputShapeRankMismatch,
    OutputZeroPointNotZero,
    PadLargerEqualKernel,
    PadOutputShapeMismatch,
    PadSmallerZero,
    PoolingOutputShapeMismatch,
    PoolingOutputShapeNonInteger,
    RankMismatch,
    RescaleI32InputOutputUnsigned,
    RescaleI32InputUnsigned,
    RescaleI32OutputInputUnsigned,
    RescaleI32OutputUnsigned,
    RescaleI48InputOutputUnsigned,
    RescaleI48InputUnsigned,
    RescaleInputUnsignedOutputUnsigned,
    RescalePerChannelRank0,
    ResizeOutputShapeMismatch,
    ResizeOutputShapeNonInteger,
    ScaleDLargerMax,
    ScaleNLargerMax,
    ScaleNotTrue,
    ScaleSmallerEqualZero,
    ScaleTrue,
    ShapeOfAxisNotOne,
    SizeOutputShapeMismatch,
    SizeSmallerEqualZero,
    StartSizeOutsideBounds,
    StartSmallerZero,
    StrideSmallerOne,
    TensorSizeInputOutputMismatch,
    TileMultiplesOutputShapeMismatch,
    TransposePermsOutputShapeMismatch,
    U16InputZeroPointNotValid,
    U16OutputZeroPointNotValid,
    VariableTypeMismatch,
    WeightZeroPointNotZero,
    WrongAttribute,
    WrongInputList,
    WrongInputType,
    WrongOutputList,
    WrongOutputType,
    WrongRank,
}

impl Fault {
    /// What any operator can break, by not fitting its line of the table. Each rule lists the rest.
    pub const COMMON: &[Self] = &[
        Self::WrongInputList,
        Self::WrongOutputList,
        Self::WrongInputType,
        Self::WrongOutputType,
        Self::WrongAttribute,
        Self::WrongRank,
        Self::InputRank1WrongRank,
        Self::DimensionSmallerOne,
        Self::InputShapeMismatch,
        Self::OutputShapeMismatch,
    ];

    pub fn error(self, detail: impl fmt::Display) -> Error {
        error!(Invalid, "ERROR_IF {self:?}: {detail}")
    }
}

/// Returns a [`Fault`]'s error unless the condition holds.
macro_rules! require {
    ($condition:expr, $fault:expr, $($detail:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($fault.error(format_args!($($detail)+)));
        }
    }};
}
pub(crate) use require;
