//! One way, or a few, to run each anchor.

mod map;

mod product;
mod reduce;
mod rows;
mod scan;
mod sort;
mod window;

pub use product::TileChoice;
use product::attention;
use sort::Sort;
use vitric_ir::{DType, Dim, Result};
use vitric_plan::{Anchor, Reduction, Target};

use crate::builder::Val;
use crate::context::Context;
use crate::{Code, Hardware, Source, math};

/// The size of a workgroup where nothing speaks for another.
const THREADS: usize = 128;

/// The invocations that keep one multiprocessor busy.
const BUSY: usize = 1024;

pub fn candidates(source: Source) -> usize {
    if matches!(source.body.anchor, Anchor::MatMul(_) | Anchor::Conv(_)) { 12 } else { 1 }
}

pub fn generate(source: Source) -> Result<Code> {
    let shader = match &source.body.anchor {
        Anchor::Map => map::map(source),
        Anchor::Serial { over } => return map::serial(source, over),
        Anchor::Reduce { over, reduction } => return reduce::reduce(source, over, reduction),
        Anchor::ArgReduce { length, value, greatest, nan } => reduce::position(source, length, *value, *greatest, *nan),
        Anchor::Rows(reductions) => rows::rows(source, reductions),
        Anchor::Scan(reduction) => scan::scan(source, reduction),
        Anchor::Sort { key, descending } => return Sort { key: *key, descending: *descending }.generate(source),
        Anchor::MatMul(product) => return product::generate(source, product.into()),
        Anchor::Conv(conv) => return product::generate(source, conv.into()),
        Anchor::Depthwise(conv) => window::depthwise(source, conv),
        Anchor::Pool { image, combine } => window::pool(source, image, *combine),
        Anchor::Attention(anchor) => attention::shader(source, anchor),
    };
    shader.map(Code::from)
}

impl Target for Hardware {
    fn attention(&self, dtype: DType, depth: usize, value_depth: usize) -> bool {
        attention::Blocking::new(self, dtype, [depth, value_depth], [1, 1]).is_some()
    }

    fn scaled_weights(&self, _group: usize) -> bool {
        true
    }
}

impl Source<'_> {
    /// The number of points in the space.
    fn points(&self) -> Dim {
        self.body.space.iter().product()
    }

    /// The axes of the space but the last, how many rows they make, and the last.
    fn rows(&self) -> (&[Dim], Dim, Dim) {
        let (length, outer) = self.body.space.split_last().unwrap_or((const { &Dim::ONE }, &[]));
        (outer, outer.iter().product(), length.clone())
    }
}

impl Context<'_> {
    /// The result of a reduction over no elements.
    fn identity(&self, reduction: &Reduction) -> Val {
        let dtype = self.body.exprs[reduction.value].dtype;
        math::constant(reduction.combine.identity(dtype), dtype)
    }
}

/// `start`, combined with each of `values`.
fn fold(reduction: &Reduction, start: Val, values: Vec<Val>) -> Val {
    values.into_iter().fold(start, |sum, value| math::binary(reduction.combine.binary(), sum, value))
}
