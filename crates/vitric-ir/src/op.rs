//! The operators of the graph: TOSA's, widened to what PyTorch needs.
//!
//! Tensors may have any rank and may be empty. Elementwise operands have equal ranks and dtypes, and an axis whose
//! size is the number 1 broadcasts. Images are channels-last. [`crate::infer`] has each operator's type rule.
#![allow(missing_docs, reason = "each variant describes its fields")]

use crate::{Custom, DType, Dim, Scalar, Tensor};

/// A function of one element. Those from `Floor` on take floats only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    /// Flips every bit of an integer or bool.
    Not,
    /// The leading zero bits of an `i32`.
    Clz,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest whole number, ties to even.
    Round,
    Reciprocal,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Sigmoid,
    Erf,
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    Gelu,
    /// GELU's approximation through tanh.
    GeluTanh,
}

/// What a maximum or minimum does with NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nan {
    /// Any NaN wins.
    Propagate,
    /// The result is NaN only if every operand is.
    Ignore,
}

/// A function of two elements of one type. Integer results wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// True division of floats. Integers round towards zero, and give 0 for a divisor of 0.
    Div,
    /// The exact remainder, with the sign of the dividend. Integers give 0 for a divisor of 0.
    Rem,
    /// C's `pow`, for floats.
    Pow,
    Max(Nan),
    Min(Nan),
    /// Bitwise, on integers or bools.
    And,
    Or,
    Xor,
    /// A count outside `0..bits` shifts every bit out, here and in the shifts below.
    ShiftLeft,
    /// Fills with the sign.
    ShiftRight,
    /// Fills with zeros.
    ShiftRightLogical,
}

/// A comparison of two elements of one type. NaN makes each false.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    Greater,
    GreaterEqual,
}

/// How a float becomes an integer. NaN gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Towards zero, saturating at the limits of the target's [`crate::Numeric::register`] type, then wrapping.
    Truncate,
    /// To nearest even, saturating at the limits of the target.
    Nearest,
}

/// How many elements become one. On bools, `Max` is "any" and `Min` is "all". Narrow floats are combined in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Sum,
    Product,
    Max(Nan),
    Min(Nan),
}

impl Combine {
    /// The function that joins two partial results.
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max(nan) => Binary::Max(nan),
            Self::Min(nan) => Binary::Min(nan),
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        use crate::Numeric;
        match self {
            Self::Sum => Scalar::Int(0).to(dtype),
            Self::Product => Scalar::Int(1).to(dtype),
            Self::Max(Nan::Ignore) | Self::Min(Nan::Ignore) if dtype.is_float() => f64::NAN.into(),
            Self::Max(_) => dtype.limits().0,
            Self::Min(_) => dtype.limits().1,
        }
    }
}

/// One spatial axis of a sliding window. Output `o` and tap `k` meet the input at
/// `o * stride + k * dilation - before`. Whatever lies outside the input is padding, which adds nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    /// The size of the result along this axis.
    pub output: Dim,
}

impl WindowAxis {
    /// Where output position `output` and tap `tap` meet the input.
    pub fn position(&self, output: &Dim, tap: &Dim) -> Dim {
        output * self.stride + tap * self.dilation - self.before
    }
}

/// How a product of two tensors is summed: floats in at least `f32`, integers in `output`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The dtype of the result.
    pub output: DType,
    /// Taken from each element of the two operands before they are multiplied. 0 for floats.
    pub zero_points: [i64; 2],
}

impl From<DType> for Product {
    fn from(output: DType) -> Self {
        Self { output, zero_points: [0; 2] }
    }
}

/// Where a gather reads, or a scatter writes, along one axis of its data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// A function of the position in the gather's result or the scatter's updates, written over [`Dim::vars`] of
    /// that shape. It must stay in range, and in a scatter it must be one-to-one in the variables it uses.
    Mapped(Dim),
    /// The value of the next index operand, which is checked. With `wrap`, a negative one counts from the end.
    Indexed { wrap: bool },
}

/// What a node computes. Operands are listed in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Tensor),
    /// The value of a size, as an `i64` of rank 0.
    Size(Dim),
    /// 0, 1, 2 and so on, as an `i64` vector of the given length.
    Iota(Dim),

    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `[condition, if true, if false]`.
    Select,
    /// Converts values. Integers wrap, floats round to nearest even, and anything but 0 is true.
    Cast(DType, Rounding),
    /// The same bits as another type of the same size.
    Bitcast(DType),

    Reshape(Vec<Dim>),
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Transpose(Vec<usize>),
    /// Along each axis, `size` elements from `start`, `step` apart.
    Slice {
        start: Vec<Dim>,
        step: Vec<usize>,
        size: Vec<Dim>,
    },
    /// Broadcasts to a shape of the same rank.
    Expand(Vec<Dim>),
    /// Reverses one axis.
    Reverse(usize),
    /// Repeats the whole tensor along each axis.
    Tile(Vec<Dim>),
    /// `[x, fill]`: puts the rank-0 `fill` before and after each axis, so many times.
    Pad(Vec<[Dim; 2]>),
    /// Joins the operands along one axis.
    Concat(usize),
    /// `[data, indices...]`, with one coordinate for each axis of `data`. Indices broadcast to `shape`.
    /// Without indices, this is any view at all.
    Gather {
        shape: Vec<Dim>,
        coordinates: Vec<Coordinate>,
    },
    /// `[data, updates, indices...]`: `data` with the updates written over it or, in row-major order, combined
    /// with it. Indices broadcast to the shape of `updates`. Which of two plain writes to one place wins is open.
    Scatter {
        coordinates: Vec<Coordinate>,
        combine: Option<Combine>,
    },

    /// The reduced axes, in ascending order, stay with size 1.
    Reduce {
        combine: Combine,
        axes: Vec<usize>,
    },
    /// The position of the first greatest or least element, as `i64`. The axis stays with size 1.
    /// Where NaN is ignored and nothing else is there, the position is 0.
    ArgReduce {
        axis: usize,
        greatest: bool,
        nan: Nan,
    },
    /// Each element combined with all those before it.
    Scan {
        combine: Combine,
        axis: usize,
    },
    /// The positions, as `i64`, that sort an axis. The sort is stable, and NaN is the greatest value.
    ArgSort {
        axis: usize,
        descending: bool,
    },

    /// `[a, b]`: `[.., M, K]` times `[.., K, N]`. The leading axes broadcast.
    MatMul(Product),
    /// `[x, weights]`: `[N, spatial.., C]` with `[O, taps.., C / groups]` gives `[N, spatial.., O]`.
    Conv {
        window: Vec<WindowAxis>,
        groups: usize,
        product: Product,
    },
    /// `[x]`: combines each window of `[N, spatial.., C]`.
    Pool {
        window: Vec<WindowAxis>,
        combine: Combine,
    },

    /// An operator that can also be written with the others.
    Composite(Composite),

    /// `[condition]`, with two regions that have no parameters. The condition is one bool.
    If,
    /// `[initial values...]`, with a region that gives the condition and one that gives the next values.
    While,
    /// `[states..., sequences...]`, of which so many are `states`, with one region. That runs for each row of the
    /// sequences: it takes the states and those rows, and gives the next states and a row of each output. The results are
    /// the last states and the outputs.
    Recurrence {
        states: usize,
    },
    /// Any operands, from which a function of the application computes the results.
    Custom(Custom),
    /// The current value of one of [`crate::Graph::variables`].
    VariableRead(usize),
    /// `[value]`, with no result.
    VariableWrite(usize),
    /// `[value]`, with no result: gives a symbol the value of one integer, which must lie in its range.
    ReadSize(u32),
    /// No operand or result: the call fails with `message` unless `holds >= 0`.
    Guard {
        holds: Dim,
        message: Message,
    },
    /// `[condition]`, with no result: the call fails with the message unless every element is true.
    /// Under [`crate::Rules::Tosa`] this is a REQUIRE, which only the reference device tests.
    Check(Message),
}

/// An operator with an expansion in [`crate::expand`]. A device runs either.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Composite {
    /// `[x]`. A row of negative infinities gives NaN, or zeros with `safe`.
    Softmax { axis: usize, log: bool, safe: bool },
    /// `[x]`: divides the last axis by `sqrt(mean(x * x) + epsilon)`, after taking away its mean if `centred`.
    Norm { epsilon: Scalar, centred: bool },
    /// `[query, key, value]` or `[query, key, value, mask]`: `[B, H, S, D]`, `[B, G, T, D]` and `[B, G, T, E]` give
    /// `[B, H, S, E]`. `H / G` neighbouring heads share a key head. The mask broadcasts to `[B, H, S, T]`: a bool
    /// says which scores count, and a float is added to them. With `causal`, query `s` sees the keys up to `s`.
    /// A query that sees no key gives zeros.
    Attention { scale: Scalar, causal: bool },
    /// `[x, weights]`, laid out as for [`Op::Conv`], whose window it runs backwards: input position `i` and tap `k`
    /// add to the output at `i * stride + k * dilation - before`.
    TransposeConv { window: Vec<WindowAxis>, groups: usize, product: Product },
    /// `[x, weights, scales, zeros]`: `[M, K]` times the transpose of `(weights - zeros) * scales`. The weights are
    /// `i8` or `i4`, `[N, K]`, or `u8`, `[N, K / 2]`, with one from 0 to 15 in each half of a byte, the low half first.
    /// The scales are `f32` or `f16`, `[N, G]`: one for each `K / G` neighbouring weights. The zeros are like them, or
    /// `[1, 1]`.
    ScaledMatMul,
    /// `[x]`: rounds each block of so many neighbours along the last axis to whole multiples of 1/127 of its greatest
    /// magnitude. A [`Self::ScaledMatMul`] of the result can be summed in integers.
    RoundBlocks { length: usize },
    /// `[x, multiplier, zero]`, all `f32`: `round(x * multiplier) + zero`, kept within `range` and cast to `to`. The
    /// multiplier is the reciprocal of the scale. It and the zero point have rank 0, or broadcast to `x`. An integer
    /// `to` must hold the range, and a float one gives the same whole numbers, as fake quantisation needs them.
    Quantize { to: DType, range: [i64; 2] },
    /// `[x, scale, zero]`: `(x - zero) * scale` as `f32`, for `x` of any dtype. The scale and the zero point are `f32`,
    /// and have rank 0 or broadcast to `x`.
    Dequantize,
    /// `[real]` or `[real, imaginary]`, of `f32` or `f64`: the discrete Fourier transform of each row, not scaled. `[.., N]`
    /// gives `[.., 2, N]`, the real parts first. With `half`, a forward transform gives only its first `N / 2 + 1`
    /// frequencies, and an inverse one only its real part, `[.., 1, N]`. `N` is at least 1.
    Fourier { inverse: bool, half: bool },
    /// `[rows, bounds]`: `[N, C]` and `[S + 1]` of `i64` give `[S, C]`, whose row `s` combines the rows from bound `s` up to
    /// the next. The bounds are clamped to `0..=N`, and must not decrease. The rows are not bools.
    Segments { combine: Combine },
}

/// The text of a failure, in which each `{}` stands for the next of `values`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    pub text: String,
    pub values: Vec<Dim>,
}

impl Message {
    pub fn new(text: impl Into<String>, values: &[&Dim]) -> Self {
        Self { text: text.into(), values: values.iter().map(|&value| value.clone()).collect() }
    }

    /// The text, with `show` of each value in its place.
    pub fn render<T: ToString>(&self, show: impl Fn(&Dim) -> T) -> String {
        self.values.iter().fold(self.text.clone(), |text, value| text.replacen("{}", &show(value).to_string(), 1))
    }
}

impl Op {
    /// The operator's name in the text form.
    pub fn name(&self) -> String {
        let spelt = match self {
            Self::Const(_) => "Const".into(),
            Self::Unary(function) => format!("{function:?}"),
            Self::Binary(function) => format!("{function:?}"),
            Self::Compare(relation) => format!("{relation:?}"),
            Self::Composite(composite) => format!("{composite:?}"),
            other => format!("{other:?}"),
        };
        let mut name = String::new();
        for letter in spelt.chars().take_while(char::is_ascii_alphanumeric) {
            if letter.is_ascii_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    /// Whether each element of the result depends only on the operands' elements at the same place.
    pub fn is_elementwise(&self) -> bool {
        use Op::{Binary, Bitcast, Cast, Compare, Select, Unary};
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Select | Cast(..) | Bitcast(_))
    }

    /// Whether the node must run, in its place, even if nothing uses its results.
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::VariableWrite(_) | Self::ReadSize(_) | Self::Guard { .. } | Self::Check(_))
    }
}
