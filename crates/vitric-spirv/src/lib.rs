//! Turns a kernel and a description of a device into SPIR-V.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod builder;
mod context;
mod evaluate;
mod hardware;
mod index;
mod kernels;
mod math;
mod recorded;
mod shader;
mod storage;
mod team;
mod texture;

pub use hardware::{DotProducts, FloatControls, Hardware, MatrixShape, Registers, SubgroupRange};
pub use kernels::cost;
pub use shader::{
    CHECK_WORDS, COUNTERS, Code, DIRECT_PARAMETERS, Frugality, Packing, Parameter, Shader, Source, disassemble,
    reciprocal,
};
pub use texture::{Binding, IMAGE_BINDINGS, texel_bytes};
