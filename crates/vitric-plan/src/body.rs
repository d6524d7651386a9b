//! Questions about a kernel's body, and substitutions in it.

use itertools::Itertools;
use vitric_ir::{Atom, Dim};

use crate::{Anchor, Body, Conv, Expr, ExprId, Image, MatMul, Slot, Strided};

/// The expressions whose values an index uses.
pub fn data_in(index: &Dim) -> Vec<ExprId> {
    let mut found = Vec::new();
    index.any(&mut |atom| {
        if let Atom::Data { id, .. } = atom {
            found.push(*id as usize);
        }
        false
    });
    found
}

impl Expr {
    /// The expressions that this one uses, apart from those inside its index.
    pub(crate) fn arguments(&mut self) -> Vec<&mut ExprId> {
        match self {
            Self::Const(_) | Self::Index(_) | Self::Load { .. } | Self::Result(_) => Vec::new(),
            Self::Unary(_, x) | Self::Convert(x) | Self::Narrow(_, x) | Self::Checked { index: x, .. } => vec![x],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(condition, a, b) => vec![condition, a, b],
        }
    }

    /// The expressions that this one uses, those inside its index among them.
    pub fn operands(&self) -> Vec<ExprId> {
        match self {
            Self::Index(index) | Self::Load { index, .. } => data_in(index),
            other => other.clone().arguments().into_iter().map(|id| *id).collect(),
        }
    }
}

impl Strided {
    fn dims(&mut self) -> impl Iterator<Item = &mut Dim> {
        self.strides.iter_mut().chain([&mut self.offset])
    }
}

impl Image {
    fn dims(&mut self) -> impl Iterator<Item = &mut Dim> {
        self.pixels.dims().chain(&mut self.size).chain(self.window.iter_mut().map(|axis| &mut axis.output))
    }

    fn taps(&self) -> usize {
        self.window[0].taps * self.window[1].taps
    }
}

impl Anchor {
    /// A word for the kind of anchor.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Accumulate { .. } => "accumulate",
            Self::Reduce { .. } => "reduce",
            Self::Segments { .. } => "segments",
            Self::ArgReduce { .. } => "argreduce",
            Self::Rows(_) => "rows",
            Self::Scan(_) => "scan",
            Self::Sort { .. } => "sort",
            Self::Fourier { .. } => "fft",
            Self::MatMul(_) => "matmul",
            Self::Conv(_) => "conv",
            Self::Depthwise(_) => "depthwise",
            Self::Pool { .. } => "pool",
            Self::Attention(_) => "attention",
        }
    }

    /// How many elements are combined into each result.
    pub fn depth(&self) -> Dim {
        match self {
            Self::Map | Self::Rows(_) | Self::Scan(_) | Self::Segments { .. } | Self::Sort { .. } => Dim::ONE,
            Self::Accumulate { over, .. } | Self::Reduce { over, .. } => over.iter().product(),
            Self::ArgReduce { length, .. } | Self::Fourier { points: length, .. } => length.clone(),
            Self::MatMul(product) => product.depth.clone(),
            Self::Conv(Conv { image, groups, .. }) | Self::Depthwise(Conv { image, groups, .. }) => {
                (image.taps() * image.channels / groups).into()
            }
            Self::Pool { image, .. } => image.taps().into(),
            Self::Attention(attention) => attention.keys.clone(),
        }
    }

    fn dims(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Map | Self::Rows(_) | Self::Scan(_) => Vec::new(),
            Self::Segments { rows, .. } => vec![rows],
            Self::Sort { wanted, .. } => wanted.iter_mut().collect(),
            Self::Accumulate { over, .. } | Self::Reduce { over, .. } => over.iter_mut().collect(),
            Self::ArgReduce { length, .. } | Self::Fourier { points: length, .. } => vec![length],
            Self::MatMul(MatMul { a, b, depth, siblings, .. }) => {
                let siblings = siblings.iter_mut().flat_map(|sibling| sibling.b.dims());
                a.dims().chain(b.dims()).chain(siblings).chain([depth]).collect()
            }
            Self::Conv(conv) | Self::Depthwise(conv) => conv.image.dims().chain(conv.weights.dims()).collect(),
            Self::Pool { image, .. } => image.dims().collect(),
            Self::Attention(a) => {
                a.query.dims().chain(a.key.dims()).chain(a.value.dims()).chain([&mut a.keys]).collect()
            }
        }
    }
}

impl Body {
    /// The index of every load and store, and every [`Expr::Index`].
    pub fn indices(&self) -> impl Iterator<Item = &Dim> {
        let read = self.exprs.iter().filter_map(|typed| match &typed.expr {
            Expr::Index(index) | Expr::Load { index, .. } => Some(index),
            _ => None,
        });
        read.chain(self.stores.iter().map(|store| &store.index))
    }

    /// A copy in which `change` has been applied to every size, stride and index.
    #[must_use]
    pub fn map_dims(&self, mut change: impl FnMut(&Dim) -> Dim) -> Self {
        let mut body = self.clone();
        let in_exprs = body.exprs.iter_mut().filter_map(|typed| match &mut typed.expr {
            Expr::Index(dim) | Expr::Load { index: dim, .. } | Expr::Checked { size: dim, .. } => Some(dim),
            _ => None,
        });
        let in_stores = body.stores.iter_mut().map(|store| &mut store.index);
        for dim in in_exprs.chain(in_stores).chain(&mut body.space).chain(body.anchor.dims()) {
            *dim = change(dim);
        }
        body
    }

    /// The expressions that `roots` need, themselves included, in an order in which they can be computed.
    pub fn reachable(&self, roots: impl IntoIterator<Item = ExprId>) -> Vec<ExprId> {
        let mut needed = vec![false; self.exprs.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for id in (0..self.exprs.len()).rev() {
            if needed[id] {
                self.exprs[id].expr.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        needed.into_iter().positions(|needed| needed).collect()
    }

    /// The expressions that the stores use directly.
    pub fn stored(&self) -> impl Iterator<Item = ExprId> {
        self.stores.iter().flat_map(|store| data_in(&store.index).into_iter().chain([store.value]).chain(store.guard))
    }

    /// Whether a store writes to this slot. Every other slot is only read.
    pub fn writes(&self, slot: Slot) -> bool {
        self.stores.iter().any(|store| store.slot == slot)
    }
}
