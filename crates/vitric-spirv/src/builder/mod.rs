//! A small language for compute shaders, embedded in Rust.
//!
//! Each operation on a [`Val`] appends to the shader that this thread is building, so `a * b + 1` means here what it
//! does in GLSL, while Rust's own loops and branches run at generation time and unroll.

mod emulated;
mod flow;
pub mod fragment;
mod image;
mod matrix;
mod memory;
mod module;
mod subgroup;
mod value;
mod wide;

pub use flow::{Var, barrier, fence, for_count, for_range, loops_were_cut, repeat, return_if, when};
pub use image::Image;
pub use matrix::{Factor, Role, multiply_add};
pub use memory::{Pointer, Shared, builtin, hidden, push_constant};
pub use module::{Settings, build, has_float16, is_fused};
pub use rspirv::spirv::{BuiltIn, Capability};
pub use subgroup::subgroup_and_lane;
pub use value::{Operand, Ty, Val, int};
