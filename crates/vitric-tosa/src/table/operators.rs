//! One line for each operator.

use vitric_ir::DType;

use super::attributes::{self, AXIS, LOCAL_BOUND, NAN_MODE, attribute, flag};
use super::rows::{
    self, BOOL, FLOAT_PAIRS, FLOATS, FP8, INT8_OR_16, INT32, INT32_ALWAYS, INTEGERS, INTEGERS_ALWAYS, NARROW, PACKED,
};
use super::{Element, Kind, Operand, Row, Signature};
use crate::check::{control, elementwise, layout, rescale, resize, shape, tensor};

const fn operand(name: &'static str, element: Element) -> Operand {
    Operand { name, element, ranks: (0, usize::MAX), single: false, constant: false, list: false }
}

const fn typed(name: &'static str, column: usize) -> Operand {
    operand(name, Element::Column(column))
}

const fn fixed(name: &'static str, dtype: DType) -> Operand {
    operand(name, Element::Fixed(dtype))
}

const fn shape(name: &'static str) -> Operand {
    operand(name, Element::Shape).vector()
}

impl Operand {
    const fn rank(self, rank: usize) -> Self {
        Self { ranks: (rank, rank), ..self }
    }

    const fn with_axes(self) -> Self {
        Self { ranks: (1, usize::MAX), ..self }
    }

    /// A constant vector.
    const fn vector(self) -> Self {
        Self { constant: true, ..self.rank(1) }
    }

    /// A constant vector of one element.
    const fn number(self) -> Self {
        Self { single: true, ..self.vector() }
    }

    const fn list(self) -> Self {
        Self { list: true, ..self }
    }
}

const X: Operand = typed("input", 0);
const Y: Operand = typed("output", 0);
/// An output whose type is not that of the input.
const Z: Operand = typed("output", 1);
const X_ZP: Operand = typed("input_zp", 0).number();
const Y_ZP: Operand = typed("output_zp", 0).number();
const A: Operand = typed("input1", 0);
const B: Operand = typed("input2", 0);
const TRUTH: Operand = fixed("output", DType::Bool);
const AXES: Operand = X.with_axes();
const INDICES: Operand = fixed("indices", DType::I32).rank(2);
const REAL: Operand = typed("input_real", 0).rank(3);
const COMPLEX: &[Operand] = &[typed("output_real", 0).rank(3), typed("output_imag", 0).rank(3)];
const INPUTS: Operand = operand("input_list", Element::Open).list();
const OUTPUTS: Operand = operand("output_list", Element::Open).list();

const fn convolved(rank: usize) -> [Operand; 5] {
    [X.rank(rank), typed("weight", 1).rank(rank), typed("bias", 2).rank(1), X_ZP, typed("weight_zp", 1).number()]
}

const fn sums(rank: usize) -> [Operand; 1] {
    [typed("output", 2).rank(rank)]
}

const MATMUL: &[Operand] =
    &[typed("A", 0).rank(3), typed("B", 0).rank(3), typed("A_zp", 0).number(), typed("B_zp", 0).number()];
const SELECT: &[Operand] = &[fixed("input1", DType::Bool), B, typed("input3", 0)];
const RESCALE: &[Operand] = &[
    X,
    operand("multiplier", Element::Open).vector(),
    fixed("shift", DType::I8).vector(),
    X_ZP,
    typed("output_zp", 1).number(),
];

const SHAPE: &[Operand] = &[shape("output")];
const TWO_SHAPES: &[Operand] = &[shape("input1"), shape("input2")];
const SLICE_SHAPE: &[Operand] =
    &[shape("input"), fixed("start", DType::I32).number(), fixed("size", DType::I32).number()];

const POOLED: &[&[Row]] = &[INT8_OR_16, FP8, FLOATS];
const ORDERED: &[&[Row]] = &[INT32, FLOATS];
const SIGNED: &[&[Row]] = &[INTEGERS, FLOATS];
const INDEXED: &[&[Row]] = &[INTEGERS, FP8, FLOATS];
const MOVED: &[&[Row]] = &[BOOL, INTEGERS, FP8, FLOATS];
const EVERY: &[&[Row]] = &[BOOL, INTEGERS_ALWAYS, PACKED, FP8, FLOATS];

/// Each line is `Variant "NAME": inputs, outputs, attributes, rows, rule;`.
macro_rules! operators {
    ($($variant:ident $name:literal: $inputs:expr, $outputs:expr, $attributes:expr, $rows:expr, $rule:expr;)+) => {
        /// An operator. A flatbuffer has them in this order, and names their attribute tables as here.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operator { $($variant),+ }

        impl Operator {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in the specification.
            pub fn name(self) -> &'static str {
                [$($name),+][self as usize]
            }

            pub fn signature(self) -> &'static Signature {
                const TABLE: &[Signature] = &[$(
                    Signature { inputs: $inputs, outputs: $outputs, attributes: $attributes, rows: $rows, rule: $rule }
                ),+];
                &TABLE[self as usize]
            }
        }
    };
}

operators! {
    ArgMax "ARGMAX": &[AXES], &[fixed("output", DType::I32)], &[AXIS, NAN_MODE], POOLED, tensor::ARGMAX;
    AvgPool2d "AVG_POOL2D":
        &[X.rank(4), X_ZP, Y_ZP], &[Y.rank(4)], attributes::AVG_POOL, &[rows::AVG_POOL], tensor::AVG_POOL;
    Conv2d "CONV2D": &convolved(4), &sums(4), &attributes::convolution(2), &[rows::CONVOLUTION], tensor::CONVOLUTION;
    Conv3d "CONV3D": &convolved(5), &sums(5), &attributes::convolution(3), &[rows::CONVOLUTION], tensor::CONVOLUTION;
    DepthwiseConv2d "DEPTHWISE_CONV2D":
        &convolved(4), &sums(4), &attributes::convolution(2), &[rows::CONVOLUTION], tensor::CONVOLUTION;
    FFT2d "FFT2D":
        &[REAL, typed("input_imag", 0).rank(3)], COMPLEX, &[flag("inverse"), LOCAL_BOUND], &[rows::FFT], tensor::FFT;
    MatMul "MATMUL": MATMUL, &[Z.rank(3)], &[], &[rows::MATMUL], tensor::MATMUL;
    MaxPool2d "MAX_POOL2D": &[X.rank(4)], &[Y.rank(4)], &attributes::pool(NAN_MODE), POOLED, tensor::MAX_POOL;
    RFFT2d "RFFT2D": &[REAL], COMPLEX, &[LOCAL_BOUND], &[rows::FFT], tensor::RFFT;
    TransposeConv2d "TRANSPOSE_CONV2D":
        &convolved(4), &sums(4), attributes::TRANSPOSE_CONV, &[rows::CONVOLUTION], tensor::TRANSPOSE_CONV;

    Clamp "CLAMP": &[X], &[Y], attributes::CLAMP, &[NARROW, FLOATS], elementwise::CLAMP;
    Erf "ERF": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Sigmoid "SIGMOID": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Tanh "TANH": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;

    Add "ADD": &[A, B], &[Y], &[], &[INT32_ALWAYS, FLOATS], elementwise::BROADCAST;
    ArithmeticRightShift "ARITHMETIC_RIGHT_SHIFT": &[A, B], &[Y], &[flag("round")], &[INTEGERS], elementwise::BROADCAST;
    BitwiseAnd "BITWISE_AND": &[A, B], &[Y], &[], &[INTEGERS], elementwise::BROADCAST;
    BitwiseOr "BITWISE_OR": &[A, B], &[Y], &[], &[INTEGERS], elementwise::BROADCAST;
    BitwiseXor "BITWISE_XOR": &[A, B], &[Y], &[], &[INTEGERS], elementwise::BROADCAST;
    IntDiv "INTDIV": &[A, B], &[Y], &[], &[INT32_ALWAYS], elementwise::BROADCAST;
    LogicalAnd "LOGICAL_AND": &[A, B], &[Y], &[], &[BOOL], elementwise::BROADCAST;
    LogicalLeftShift "LOGICAL_LEFT_SHIFT": &[A, B], &[Y], &[], &[INTEGERS_ALWAYS], elementwise::BROADCAST;
    LogicalRightShift "LOGICAL_RIGHT_SHIFT": &[A, B], &[Y], &[], &[INTEGERS_ALWAYS], elementwise::BROADCAST;
    LogicalOr "LOGICAL_OR": &[A, B], &[Y], &[], &[BOOL], elementwise::BROADCAST;
    LogicalXor "LOGICAL_XOR": &[A, B], &[Y], &[], &[BOOL], elementwise::BROADCAST;
    Maximum "MAXIMUM": &[A, B], &[Y], &[NAN_MODE], ORDERED, elementwise::BROADCAST;
    Minimum "MINIMUM": &[A, B], &[Y], &[NAN_MODE], ORDERED, elementwise::BROADCAST;
    Mul "MUL":
        &[A, B, fixed("shift", DType::I8).number()], &[Z], &[], &[rows::MUL, FLOAT_PAIRS], elementwise::BROADCAST;
    Pow "POW": &[A, B], &[Y], &[], &[FLOATS], elementwise::BROADCAST;
    Sub "SUB": &[A, B], &[Y], &[], &[INT32_ALWAYS, FLOATS], elementwise::BROADCAST;
    Table "TABLE": &[X, typed("table", 0).vector()], &[Z], &[], &[rows::TABLE], elementwise::TABLE;

    Abs "ABS": &[X], &[Y], &[], ORDERED, elementwise::UNARY;
    BitwiseNot "BITWISE_NOT": &[X], &[Y], &[], &[INTEGERS], elementwise::UNARY;
    Ceil "CEIL": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Clz "CLZ": &[X], &[Y], &[], &[INT32], elementwise::UNARY;
    Cos "COS": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Exp "EXP": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Floor "FLOOR": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Log "LOG": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    LogicalNot "LOGICAL_NOT": &[X], &[Y], &[], &[BOOL], elementwise::UNARY;
    Negate "NEGATE": &[X, X_ZP, Y_ZP], &[Y], &[], SIGNED, elementwise::NEGATE;
    Reciprocal "RECIPROCAL": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Rsqrt "RSQRT": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;
    Sin "SIN": &[X], &[Y], &[], &[FLOATS], elementwise::UNARY;

    Select "SELECT": SELECT, &[Y], &[], &[BOOL, INTEGERS, FLOATS], elementwise::BROADCAST;
    Equal "EQUAL": &[A, B], &[TRUTH], &[], ORDERED, elementwise::BROADCAST;
    Greater "GREATER": &[A, B], &[TRUTH], &[], ORDERED, elementwise::BROADCAST;
    GreaterEqual "GREATER_EQUAL": &[A, B], &[TRUTH], &[], ORDERED, elementwise::BROADCAST;

    ReduceAll "REDUCE_ALL": &[AXES], &[Y], &[AXIS], &[BOOL], tensor::REDUCE;
    ReduceAny "REDUCE_ANY": &[AXES], &[Y], &[AXIS], &[BOOL], tensor::REDUCE;
    ReduceMax "REDUCE_MAX": &[AXES], &[Y], &[AXIS, NAN_MODE], SIGNED, tensor::REDUCE;
    ReduceMin "REDUCE_MIN": &[AXES], &[Y], &[AXIS, NAN_MODE], SIGNED, tensor::REDUCE;
    ReduceProduct "REDUCE_PRODUCT": &[AXES], &[Y], &[AXIS], &[FLOATS], tensor::REDUCE;
    ReduceSum "REDUCE_SUM": &[AXES], &[Y], &[AXIS], ORDERED, tensor::REDUCE;

    Concat "CONCAT": &[AXES.list()], &[Y], &[AXIS], &[BOOL, INT8_OR_16, INT32, FP8, FLOATS], layout::CONCAT;
    Pad "PAD": &[AXES, shape("padding"), typed("pad_const", 0).number()], &[Y], &[], MOVED, layout::PAD;
    Reshape "RESHAPE": &[X, shape("shape")], &[Y], &[], MOVED, layout::RESHAPE;
    Reverse "REVERSE": &[AXES], &[Y], &[AXIS], MOVED, layout::REVERSE;
    Slice "SLICE": &[AXES, shape("start"), shape("size")], &[Y], &[], MOVED, layout::SLICE;
    Tile "TILE": &[AXES, shape("multiples")], &[Y], &[], MOVED, layout::TILE;
    Transpose "TRANSPOSE": &[AXES], &[Y], &[attribute("perms", Kind::Ints(None))], MOVED, layout::TRANSPOSE;
    Gather "GATHER": &[typed("values", 0).rank(3), INDICES], &[Y.rank(3)], &[], INDEXED, layout::GATHER;
    Scatter "SCATTER":
        &[typed("values_in", 0).rank(3), INDICES, X.rank(3)], &[Y.rank(3)], &[], INDEXED, layout::SCATTER;

    Resize "RESIZE":
        &[X.rank(4), shape("scale"), shape("offset"), shape("border")], &[Z.rank(4)], &[attributes::RESIZE_MODE],
        &[rows::RESIZE, FLOAT_PAIRS], resize::RESIZE;
    Cast "CAST": &[X], &[Z], &[attribute("input_unsigned", Kind::Later)], &[rows::CAST], elementwise::UNARY;
    Rescale "RESCALE": RESCALE, &[Z], attributes::RESCALE, &[rows::RESCALE], rescale::RESCALE;

    Const "CONST": &[], &[Y], &[], EVERY, control::DECLARED;
    Identity "IDENTITY": &[X], &[Y], &[], EVERY, elementwise::UNARY;
    Custom "CUSTOM": &[INPUTS], &[OUTPUTS], attributes::CUSTOM, &[rows::UNTYPED], control::DECLARED;
    CondIf "COND_IF":
        &[operand("condition", Element::Open), INPUTS], &[OUTPUTS], attributes::BRANCHES, &[rows::CONTROL],
        control::COND_IF;
    WhileLoop "WHILE_LOOP": &[INPUTS], &[OUTPUTS], attributes::LOOP, &[rows::CONTROL], control::WHILE_LOOP;
    Variable "VARIABLE": &[], &[], &[], &[rows::VARIABLE], control::DECLARED;
    VariableWrite "VARIABLE_WRITE": &[X], &[], &[], &[rows::VARIABLE], control::VARIABLE;
    VariableRead "VARIABLE_READ": &[], &[Y], &[], &[rows::VARIABLE], control::VARIABLE;
    ConstShape "CONST_SHAPE": &[], SHAPE, &[], &[rows::UNTYPED], control::DECLARED;

    Dim "DIM": &[AXES], SHAPE, &[AXIS], &[rows::DIM], shape::DIM;
    ConcatShape "CONCAT_SHAPE": &[shape("input").list()], SHAPE, &[], &[rows::SHAPE], shape::CONCAT;
    AddShape "ADD_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    SubShape "SUB_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    MulShape "MUL_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    SliceShape "SLICE_SHAPE": SLICE_SHAPE, SHAPE, &[], &[rows::SHAPE], shape::SLICE;
    Exp2Shape "EXP2_SHAPE": &[shape("input")], SHAPE, &[], &[rows::SHAPE], shape::UNARY;
    Log2CeilShape "LOG2_CEIL_SHAPE": &[shape("input")], SHAPE, &[], &[rows::SHAPE], shape::UNARY;
    Log2FloorShape "LOG2_FLOOR_SHAPE": &[shape("input")], SHAPE, &[], &[rows::SHAPE], shape::UNARY;
    MaxShape "MAX_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    MinShape "MIN_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    ModShape "MOD_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    DivCeilShape "DIV_CEIL_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    DivFloorShape "DIV_FLOOR_SHAPE": TWO_SHAPES, SHAPE, &[], &[rows::SHAPE], shape::BINARY;
    AssertEqualShape "ASSERT_EQUAL_SHAPE":
        TWO_SHAPES, &[], &[flag("allow_broadcast")], &[rows::SHAPE], shape::ASSERT_EQUAL;
}

impl Operator {
    /// Whether it is new in the 1.1 draft.
    pub fn is_draft(self) -> bool {
        self as usize > Self::ConstShape as usize
    }

    /// Its number in a flatbuffer. Three operators that are not in this table come between 1.0 and `DIM`.
    pub fn number(self) -> i64 {
        self as i64 + if self.is_draft() { 4 } else { 1 }
    }
}
