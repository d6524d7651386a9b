//! One way, or a few, to run each anchor.

mod map;
mod probe;
mod product;
mod reduce;
mod rows;
mod scan;
mod sort;
mod total;
mod variants;
mod window;

use product::attention;
pub use product::cost;
use sort::Sort;
use total::Total;
use vitric_ir::{DType, Dim, Result};
use vitric_plan::{Anchor, Reduction, Target};

use crate::context::Context;
use crate::{Code, Hardware, Source, math};

/// The size of a workgroup where nothing speaks for another.
const THREADS: usize = 128;

/// The invocations that keep one multiprocessor busy.
const BUSY: usize = 1024;

pub fn candidates(source: Source) -> usize {
    match source.body.anchor {
        Anchor::MatMul(_) | Anchor::Conv(_) => 12,
        Anchor::Depthwise(_) | Anchor::Pool { .. } => window::CANDIDATES,
        Anchor::Attention(_) => attention::CANDIDATES,
        _ => 1,
    }
}

pub fn workload(source: Source) -> Option<cost::Workload> {
    match &source.body.anchor {
        Anchor::MatMul(product) => product::workload(source, product.into()),
        Anchor::Conv(conv) => product::workload(source, conv.into()),
        _ => None,
    }
}

pub fn generate(source: Source) -> Result<Code> {
    let shader = match &source.body.anchor {
        Anchor::Map => map::map(source),
        Anchor::Accumulate { over, combine } => return map::accumulate(source, over, *combine),
        Anchor::Reduce { over, reduction } => return reduce::reduce(source, over, reduction),
        Anchor::Segments { rows, bounds, reduction } => reduce::segments(source, rows, *bounds, reduction),
        Anchor::ArgReduce { length, value, greatest, nan } => reduce::position(source, length, *value, *greatest, *nan),
        Anchor::Rows(reductions) => return rows::rows(source, reductions),
        Anchor::Scan(reduction) => scan::scan(source, reduction),
        Anchor::Sort { key, descending, .. } => return Sort { key: *key, descending: *descending }.generate(source),
        Anchor::Fourier { .. } => unreachable!("a GPU runs its expansion"),
        Anchor::MatMul(product) => return product::generate(source, product.into()),
        Anchor::Conv(conv) => return product::generate(source, conv.into()),
        Anchor::Depthwise(conv) => return window::depthwise(source, conv),
        Anchor::Pool { image, combine } => return window::pool(source, image, *combine),
        Anchor::Attention(anchor) => return attention::generate(source, anchor),
    };
    shader.map(Code::from)
}

impl Target for Hardware {
    fn attention(&self, dtype: DType, depth: usize, value_depth: usize) -> bool {
        attention::fits(self, dtype, [depth, value_depth])
    }

    fn scaled_weights(&self, _group: usize) -> bool {
        true
    }

    fn integer_blocks(&self, dtype: DType, rows: &Dim, depth: usize) -> bool {
        product::takes_blocks(self, dtype, rows, depth)
    }

    fn siblings(&self) -> usize {
        product::MOST_RESULTS - 1
    }

    fn prologue(&self, rows: usize, depth: usize) -> bool {
        product::takes_prologue(self, rows, depth)
    }

    fn is_wide(&self) -> bool {
        true
    }

    fn skips_keys(&self) -> bool {
        true
    }

    fn rows_to_fill(&self) -> Option<usize> {
        Some(self.processors)
    }

    fn overlaps(&self) -> bool {
        true
    }
}

impl Source<'_> {
    /// The number of points in the space.
    fn points(&self) -> Dim {
        self.body.space.iter().product()
    }

    /// Whether so many invocations are more than the device runs at once.
    fn is_plenty(&self, invocations: usize) -> bool {
        invocations > self.hardware.processors * BUSY
    }

    /// The axes of the space but the last, how many rows they make, and the last.
    fn rows(&self) -> (&[Dim], Dim, Dim) {
        let (length, outer) = self.body.space.split_last().unwrap_or((const { &Dim::ONE }, &[]));
        (outer, outer.iter().product(), length.clone())
    }
}

impl Context<'_> {
    /// The total of a reduction over no elements.
    fn total(&self, reduction: &Reduction, compensated: bool) -> Total {
        let dtype = self.body.exprs[reduction.value].dtype;
        Total::new(reduction.combine, math::constant(reduction.combine.identity(dtype), dtype), compensated)
    }
}
