//! A kernel: one anchor, with scalar expressions before and after it.
//!
//! A kernel visits every point of its `space`. Axis `i` of the space is the variable `i` of every [`Dim`] in it, and
//! the axes that an anchor loops over are the variables that follow. At each point the anchor gives its results,
//! and the stores write expressions of them. Different points never store to the same element, except in a
//! scatter whose indices repeat. A kernel whose space is empty does nothing.
#![allow(missing_docs, reason = "each variant describes its fields")]

use std::sync::Arc;

use vitric_ir::{Binary, Combine, Compare, DType, Dim, Message, Nan, Origin, Scalar, Unary, WindowAxis};

use crate::BufferId;

/// A position in [`Body::exprs`].
pub type ExprId = usize;
/// A position in [`Body::slots`] and [`Kernel::buffers`].
pub type Slot = usize;

/// One scalar operation. Its operands come earlier in the body.
///
/// Only the register types occur: `Bool`, `I32`, `I64`, `F32` and `F64`. On bools the only functions are `Not`,
/// `And`, `Or` and `Xor`, and there is no comparison.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Const(Scalar),
    /// The value of an index expression, as `I32` or `I64`.
    Index(Dim),
    /// An element, widened to its register type. The index is always within the buffer, with one exception: it can
    /// be 0 in an empty buffer, and any value will then do.
    Load {
        slot: Slot,
        index: Dim,
    },
    /// One of the anchor's results.
    Result(usize),
    Unary(Unary, ExprId),
    Binary(Binary, ExprId, ExprId),
    Compare(Compare, ExprId, ExprId),
    /// The condition, the value if it is true, and the value if it is false.
    Select(ExprId, ExprId, ExprId),
    /// To another register type, as Rust's `as` converts. A bool gives 0 or 1. The target is never `Bool`.
    Convert(ExprId),
    /// The value that a narrower dtype with the same register type would hold, as by [`Scalar::to`].
    Narrow(DType, ExprId),
    /// An `I32` or `I64` that is data, made safe to index with: `vitric_ir::Atom::Data` names this expression.
    /// With `wrap`, `size` is first added to a negative index. One outside `0..size` becomes 0 and, if there is a
    /// `check`, fails the run: the device reports that position in [`Kernel::checks`], with the index as it was given.
    Checked {
        index: ExprId,
        size: Dim,
        wrap: bool,
        check: Option<usize>,
    },
}

/// An expression and its register type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Typed {
    pub expr: Expr,
    pub dtype: DType,
}

/// Writes `value`, narrowed to the slot's dtype as by [`Scalar::to`], unless `guard` is false.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub slot: Slot,
    pub index: Dim,
    pub value: ExprId,
    pub guard: Option<ExprId>,
}

/// An operand that a tuned anchor reads by itself. Offset and strides are in elements, and hold no variable.
/// An axis of size 1 has stride 0, even where the anchor promises stride 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    pub slot: Slot,
    pub offset: Dim,
    pub strides: Vec<Dim>,
}

/// Combines `value` over some variables, starting from [`Combine::identity`]. The value is never a bool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub combine: Combine,
    pub value: ExprId,
}

/// The space is `[batch.., M, N]`, and result 0 is the sum over `depth` of `(a - zero) * (b - zero)`.
///
/// Both operands are `F32`, `F16` or `BF16`, summed in `F32`, or both are `I8`, summed in `I32`. Both can be
/// `F64` if the [`crate::Target`] says so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatMul {
    /// Strides for `[batch.., M, K]`. The last is 1.
    pub a: Strided,
    /// Strides for `[batch.., K, N]`. One of the last two is 1, unless the buffer is constant.
    pub b: Strided,
    pub depth: Dim,
    pub zero_points: [i32; 2],
    /// If set, `a` holds floats, and `b` is a constant of `I8` or `I4` that stands for `(b - zero) * scale`. Or it is a
    /// dense one of `U8`, each of which holds two neighbours in depth, the first in its low half.
    pub scales: Option<Scales>,
    /// More right operands for the same `a`, which give results 1 and on. They and `b` are constants of one kind.
    pub siblings: Vec<Sibling>,
    /// How the kernel computes the left operand itself. If the number of rows is fixed it must, and `a` only gives the
    /// dtype. If it is symbolic, `a` holds the same, and the kernel can save waiting for that when there is one row.
    pub prologue: Option<Prologue>,
}

/// One more right operand of a [`MatMul`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sibling {
    pub b: Strided,
    pub scales: Option<Scales>,
}

/// A few rows, such as those of a norm, that are the same for all batches of a [`MatMul`]. The variable after those
/// of the space runs along them. As in [`Anchor::Rows`], result `i` is reduction `i` in these expressions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Prologue {
    pub reductions: Vec<Reduction>,
    pub value: ExprId,
}

/// How many neighbours in a row of a left operand are rounded together, for [`Scales::in_integers`].
pub const BLOCK: usize = 32;

/// The constants that turn integer weights into floats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scales {
    /// Dense `F32` or `F16`, `[N, depth / group]`.
    pub scales: Slot,
    pub zeros: Zeros,
    pub group: usize,
    /// Whether each [`BLOCK`] is summed in integers. The left operand is then `I8`, or else the kernel rounds it as
    /// `vitric_ir::Composite::RoundBlocks` does.
    pub in_integers: bool,
}

/// The zero points of scaled weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zeros {
    /// One for all.
    Uniform(i8),
    /// One for each scale, of the same dtype.
    Table(Slot),
}

impl Zeros {
    /// The slot that they are in, if any.
    pub fn slot(self) -> Option<Slot> {
        if let Self::Table(slot) = self { Some(slot) } else { None }
    }
}

/// A channels-last image and the window that slides over it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    /// Strides for `[N, H, W, C]`. The last is 1.
    pub pixels: Strided,
    /// `[H, W]`.
    pub size: [Dim; 2],
    pub channels: usize,
    pub window: [WindowAxis; 2],
}

/// The space is `[N, H, W, O]`, and result 0 is the convolution, with the dtypes of a [`MatMul`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub image: Image,
    /// Strides for `[O, KH, KW, C / groups]`. The last is 1, unless the buffer is constant.
    pub weights: Strided,
    pub groups: usize,
    pub zero_points: [i32; 2],
}

/// How many neighbouring queries share their [`Attention::margins`].
pub const MARGIN_QUERIES: usize = 16;

/// The space is `[B, H, S, E]`, variable 4 runs over the keys, and result 0 is the sum of the values, weighted by
/// the softmax of `score`, which is 0 if there is no key. The operands are `F32`, `F16` or `BF16`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Strides for `[B, H, S, D]`. The last is 1, here and for the next two.
    pub query: Strided,
    /// Strides for `[B, H / sharing, T, D]`.
    pub key: Strided,
    /// Strides for `[B, H / sharing, T, E]`.
    pub value: Strided,
    /// `D`.
    pub depth: usize,
    /// `T`.
    pub keys: Dim,
    /// How many neighbouring query heads use one key head.
    pub sharing: usize,
    /// The scaled and masked score, from result 1, which is the dot product of a query and a key.
    pub score: ExprId,
    /// The same before `causal` hides anything.
    pub open_score: ExprId,
    /// Whether `score` is negative infinity for every key after the query's own position.
    pub causal: bool,
    /// How many keys at the start, and how many at the end, the query is sure not to see. Both are `I32` and not
    /// negative. They depend only on the batch and on the query's position divided by [`MARGIN_QUERIES`].
    pub margins: Option<[ExprId; 2]>,
    /// Whether the result is 0, and not NaN, where every score is negative infinity. If not, and there is no key, it
    /// may be either.
    pub safe: bool,
}

/// What a kernel is built around.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Anchor {
    /// Nothing: each point stands alone.
    #[default]
    Map,
    /// No result. At each point, and for every point of `over` in row-major order, the one store combines its value with
    /// the element that is there. That has a register type other than `Bool`.
    Accumulate {
        over: Vec<Dim>,
        combine: Combine,
    },
    /// Result 0 is the reduction over `over`. A sum of floats is taken in about twice their precision.
    Reduce {
        over: Vec<Dim>,
        reduction: Reduction,
    },
    /// The space is `[segments, columns]`, and result 0 is as for [`Self::Reduce`], over one more variable: those of the
    /// `rows` that lie from the first of the `bounds` up to the second. They are `I64`, in order, within `0..=rows`, and
    /// depend only on the segment. The value does not depend on that.
    Segments {
        rows: Dim,
        bounds: [ExprId; 2],
        reduction: Reduction,
    },
    /// Result 0 is an `I32`: as `vitric_ir::Op::ArgReduce` over one more variable, of this `length`.
    ArgReduce {
        length: Dim,
        value: ExprId,
        greatest: bool,
        nan: Nan,
    },
    /// Result `i` is reduction `i` over the last axis of the space, and may use the results before it.
    Rows(Vec<Reduction>),
    /// Result 0 is the reduction along the last axis of the space, up to and including this point.
    Scan(Reduction),
    /// Result 0 is an `I32`: where, along the last axis, the key is that `vitric_ir::Op::ArgSort` puts at this point.
    Sort {
        key: ExprId,
        descending: bool,
        /// The first point of a row that anything reads, and how many do. The others need not be stored.
        wanted: [Dim; 2],
    },
    /// The space is `[rows.., parts, frequencies]`, and result 0 is as `vitric_ir::Composite::Fourier` of `F32`. One more
    /// variable runs over the `points` of a row.
    Fourier {
        points: Dim,
        real: ExprId,
        imaginary: Option<ExprId>,
        inverse: bool,
    },
    MatMul(MatMul),
    Conv(Conv),
    /// A convolution with one input and one output channel in each group.
    Depthwise(Conv),
    /// The space is `[N, H, W, C]`, and result 0 combines each window of an `F32`, `F16` or `BF16` image.
    Pool {
        image: Image,
        combine: Combine,
    },
    Attention(Attention),
}

/// A kernel's code, apart from the buffers that it is run on. Equal bodies can share compiled code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub space: Vec<Dim>,
    pub anchor: Anchor,
    /// The dtype that each buffer is read or written as.
    pub slots: Vec<DType>,
    pub exprs: Vec<Typed>,
    pub stores: Vec<Store>,
    /// Whether no other kind of kernel reads its constant operands, so that packing them for it alone costs no memory.
    pub owns_weights: bool,
}

/// What it means when an [`Expr::Checked`] fails.
#[derive(Clone, Debug)]
pub enum Check {
    Index { origin: Arc<Origin>, axis: usize, size: Dim },
    Condition { origin: Arc<Origin>, message: Message },
}

impl Check {
    /// The error for a check that failed on this `index`.
    pub fn failure(&self, index: i64, sizes: &[i64]) -> vitric_ir::Error {
        match self {
            Self::Index { origin, axis, size } => origin.bad_index(index, *axis, size.evaluate(sizes)),
            Self::Condition { origin, message } => origin.failure(message, sizes),
        }
    }
}

/// A body bound to buffers.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub body: Body,
    /// The buffer in each slot.
    pub buffers: Vec<BufferId>,
    pub checks: Vec<Check>,
    /// The source of the anchor or, without one, of the value that is stored.
    pub origin: Arc<Origin>,
    /// Neighbouring kernels with the same number do not depend on each other, and share no memory that they write.
    pub wave: usize,
}
