//! Turns a graph into few kernels with no copies between them, and plans their memory.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod body;
mod copies;
mod demand;
mod host_call;
mod kernel;
mod memory;
mod owners;
mod pieces;
mod plan;
mod planner;
mod text;
mod traffic;
mod undo;
mod unroll;

pub use body::data_in;
pub use demand::{Demand, is_wasteful};
pub use host_call::HostCall;
pub use kernel::{
    Anchor, Attention, BLOCK, Body, Check, Conv, Expr, ExprId, Image, Kernel, MARGIN_QUERIES, MatMul, Prologue,
    Reduction, Scales, Sibling, Slot, Store, Strided, Typed, Zeros,
};
pub use memory::Placement;
pub use owners::find_owners;
pub use plan::{Buffer, BufferId, Home, Machine, Plan, ROW_ALIGNMENT, Row, Segment, Step};
pub use planner::{plan, untuned_products};
pub use undo::{Progress, Undo};
use vitric_ir::{DType, Dim};

/// The optional anchors that a device has kernels for. The planner expands what it declines.
pub trait Target {
    /// Whether it runs an [`Anchor::Attention`] with these head sizes (`D` and `E`).
    fn attention(&self, _dtype: DType, _depth: usize, _value_depth: usize) -> bool {
        false
    }

    /// Whether it runs a [`MatMul`] with [`Scales`], for groups of this size.
    fn scaled_weights(&self, _group: usize) -> bool {
        false
    }

    /// Whether it runs those that are [`Scales::in_integers`], in a model of this dtype, for so many rows and so deep.
    fn integer_blocks(&self, _dtype: DType, _rows: &Dim, _depth: usize) -> bool {
        false
    }

    /// Whether it runs an [`Anchor::Fourier`].
    fn fourier(&self) -> bool {
        false
    }

    /// Whether it runs a [`MatMul`] of `F64`.
    fn doubles(&self) -> bool {
        false
    }

    /// Whether it needs far more parallel work than a processor, so that long accumulations are better done with integer
    /// atomics, and the first few of a long sort better found through the extremes of blocks.
    fn is_wide(&self) -> bool {
        false
    }

    /// How many [`Sibling`]s a product may have.
    fn siblings(&self) -> usize {
        0
    }

    /// Whether it runs a product with a [`Prologue`] of this size.
    fn prologue(&self, _rows: usize, _depth: usize) -> bool {
        false
    }

    /// Whether its attention skips [`Attention::margins`].
    fn skips_keys(&self) -> bool {
        false
    }

    /// How many rows an [`Anchor::Rows`] needs to keep the device busy, if long rows are better spread over reductions.
    fn rows_to_fill(&self) -> Option<usize> {
        None
    }

    /// Whether kernels that do not depend on each other run side by side, and so are worth bringing together.
    fn overlaps(&self) -> bool {
        false
    }
}
