//! The records of a file, as JSON. **The names here are the format, so none may change or go.** Anything added needs a
//! new version of it. They are kept apart from the graph's own types so that those can change: a change there stops
//! this crate from compiling until `encode` and `decode` translate it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vitric_ir as ir;

/// Declares records that refuse fields which they do not know.
macro_rules! records {
    ($($item:item)+) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "snake_case", deny_unknown_fields)]
        $item
    )+};
}

/// A number, or an expression in postfix order.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Number(i64),
    Postfix(String),
}

/// A decimal number, `inf`, `-inf` or `NaN`. It is a string because JSON's numbers lack the last three.
pub type Float = String;
/// Values are numbered from 0 in the order of their definitions.
pub type Value = u32;

records! {
    pub struct About {
        pub name: String,
        pub source: String,
        pub properties: Vec<(String, String)>,
        pub operators: BTreeMap<String, usize>,
        pub structure: Option<Structure>,
        pub tosa: Option<Tosa>,
        /// Since version 2: the name of the first function, which the fields above describe, unless it is the default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub function: Option<String>,
        /// Since version 2.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub more_functions: Vec<Function>,
        /// Since version 2.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub shares_state: bool,
        /// Since version 3: the names of the first function's symbols, by their numbers.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub size_names: BTreeMap<u32, String>,
        /// Since version 3: what a task needs besides the graphs, such as a tokenizer, by name.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub assets: BTreeMap<String, Extent>,
    }

    pub struct Function {
        pub name: String,
        pub operators: BTreeMap<String, usize>,
        pub structure: Option<Structure>,
        /// Since version 3.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub size_names: BTreeMap<u32, String>,
    }

    pub struct Tosa {
        pub form: String,
        pub data: Extent,
    }

    pub struct Structure {
        pub parameters: Vec<Parameter>,
        pub result: Tree,
        pub number_inputs: Vec<usize>,
        pub number_outputs: Vec<usize>,
    }

    pub struct Parameter {
        pub name: String,
        pub keyword: bool,
        pub tree: Tree,
    }

    pub enum Tree {
        Leaf(usize),
        Constant(Constant),
        Tuple(Vec<Tree>),
        List(Vec<Tree>),
        Dict(Vec<(Constant, Tree)>),
        NamedTuple { class: String, fields: Vec<(String, Tree)> },
        Object { class: String, fields: Vec<(String, Tree)> },
    }

    pub enum Constant {
        None,
        Bool(bool),
        Int(i64),
        Float(Float),
        Text(String),
    }

    /// One line of a graph.
    pub enum Line {
        Symbol { min: i64, max: i64 },
        Variable { name: String, initial: Tensor },
        /// Since version 2.
        ZeroVariable { name: String, dtype: DType, shape: Vec<usize> },
        Input {
            name: String,
            dtype: DType,
            shape: Vec<Size>,
            size: Option<Size>,
            /// Since version 2.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            strides: Option<Vec<Size>>,
        },
        Origin { operator: String, name: String, module: String, source: String, #[serde(with = "Rules")] rules: ir::Rules },
        Node(Op, Vec<Value>),
        Open(Vec<(DType, Vec<Size>)>),
        Close(Vec<Value>),
        Output { name: String, value: Value, updates: Option<usize> },
    }

    #[derive(Clone, Copy)]
    pub struct Extent {
        pub offset: u64,
        pub length: u64,
    }

    pub struct Tensor {
        pub dtype: DType,
        pub shape: Vec<usize>,
        pub data: Extent,
    }

    pub enum Op {
        Const(Tensor),
        Size(Size),
        Iota(Size),
        Unary(#[serde(with = "Unary")] ir::Unary),
        Binary(#[serde(with = "Binary")] ir::Binary),
        Compare(#[serde(with = "Compare")] ir::Compare),
        Select,
        Cast { to: DType, #[serde(with = "Rounding")] rounding: ir::Rounding },
        Bitcast(DType),
        Reshape(Vec<Size>),
        Transpose(Vec<usize>),
        Slice { start: Vec<Size>, step: Vec<usize>, size: Vec<Size> },
        Expand(Vec<Size>),
        Reverse(usize),
        Tile(Vec<Size>),
        Pad(Vec<[Size; 2]>),
        Concat(usize),
        Gather { shape: Vec<Size>, coordinates: Vec<Coordinate> },
        Scatter { coordinates: Vec<Coordinate>, combine: Option<Combine> },
        Reduce { combine: Combine, axes: Vec<usize> },
        ArgReduce { axis: usize, greatest: bool, #[serde(with = "Nan")] nan: ir::Nan },
        Scan { combine: Combine, axis: usize },
        ArgSort { axis: usize, descending: bool },
        MatMul(Product),
        Conv { window: Vec<WindowAxis>, groups: usize, product: Product },
        Pool { window: Vec<WindowAxis>, combine: Combine },
        Softmax { axis: usize, log: bool, safe: bool },
        Norm { epsilon: Float, centred: bool },
        Attention { scale: Float, causal: bool },
        TransposeConv { window: Vec<WindowAxis>, groups: usize, product: Product },
        ScaledMatMul,
        /// Since version 2.
        Quantize { to: DType, range: [i64; 2] },
        /// Since version 2.
        Dequantize,
        If,
        While,
        /// Since version 3.
        RoundBlocks { length: u32 },
        /// Since version 3.
        Recurrence { states: usize },
        /// Since version 3.
        Custom { name: String, attributes: String, results: Vec<(DType, Vec<Size>)> },
        /// Since version 4.
        Fourier { inverse: bool, half: bool },
        /// Since version 4.
        Segments { combine: Combine },
        VariableRead(usize),
        VariableWrite(usize),
        ReadSize(u32),
        Guard { holds: Size, message: Message },
        Check(Message),
    }

    pub enum Coordinate {
        Mapped(Size),
        Indexed { wrap: bool },
    }

    pub struct WindowAxis {
        pub taps: u32,
        pub stride: u32,
        pub dilation: u32,
        pub before: u32,
        pub output: Size,
    }

    pub struct Product {
        pub output: DType,
        pub zero_points: [i64; 2],
    }

    pub struct Message {
        pub text: String,
        pub values: Vec<Size>,
    }

    #[derive(Clone, Copy, PartialEq)]
    pub enum DType { Bool, I4, I8, U8, I16, I32, I48, I64, F8e4m3, F8e5m2, F16, Bf16, F32, F64 }

    pub struct Combine(#[serde(with = "Combination")] pub ir::Combine);

    #[serde(remote = "ir::Combine")]
    enum Combination { Sum, Product, Max(#[serde(with = "Nan")] ir::Nan), Min(#[serde(with = "Nan")] ir::Nan) }

    #[serde(remote = "ir::Rules")]
    enum Rules { Torch, Tosa }

    #[serde(remote = "ir::Nan")]
    enum Nan { Propagate, Ignore }

    #[serde(remote = "ir::Rounding")]
    enum Rounding { Truncate, Nearest }

    #[serde(remote = "ir::Compare")]
    enum Compare { Equal, Greater, GreaterEqual }

    #[serde(remote = "ir::Unary")]
    enum Unary {
        Neg, Abs, Not, Clz, Floor, Ceil, Trunc, Round, Reciprocal, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Atan,
        Tanh, Sigmoid, Erf, Gelu, GeluTanh,
    }

    #[serde(remote = "ir::Binary")]
    enum Binary {
        Add, Sub, Mul, Div, Rem, Pow, Max(#[serde(with = "Nan")] ir::Nan), Min(#[serde(with = "Nan")] ir::Nan),
        And, Or, Xor, ShiftLeft, ShiftRight, ShiftRightLogical,
    }
}

pub const DTYPES: [(DType, ir::DType); 14] = [
    (DType::Bool, ir::DType::Bool),
    (DType::I4, ir::DType::I4),
    (DType::I8, ir::DType::I8),
    (DType::U8, ir::DType::U8),
    (DType::I16, ir::DType::I16),
    (DType::I32, ir::DType::I32),
    (DType::I48, ir::DType::I48),
    (DType::I64, ir::DType::I64),
    (DType::F8e4m3, ir::DType::F8E4M3),
    (DType::F8e5m2, ir::DType::F8E5M2),
    (DType::F16, ir::DType::F16),
    (DType::Bf16, ir::DType::BF16),
    (DType::F32, ir::DType::F32),
    (DType::F64, ir::DType::F64),
];

pub fn parse_float(text: &Float) -> ir::Result<f64> {
    text.parse().map_err(|_| ir::error!(File, "`{text}` is not a float"))
}
