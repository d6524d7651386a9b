//! Which `i8` tensors are held as unsigned bytes.
//!
//! x86 multiplies unsigned bytes by signed ones, so a left operand would need a pass of its own that adds
//! [`Isa::byte_bias`]. Where it can be, that bias is added by the stores instead, and taken off by any other loads.

use vitric_ir::DType;
use vitric_plan::{Anchor, Body, Home, Plan, Slot};

use crate::simd::Isa;
use crate::tuned::Weights;

/// The slots that an anchor of integers reads or updates by itself. A left operand comes first.
fn operands(body: &Body) -> Vec<Slot> {
    match &body.anchor {
        Anchor::MatMul(product) => vec![product.a.slot, product.b.slot],
        Anchor::Conv(conv) | Anchor::Depthwise(conv) => vec![conv.image.pixels.slot, conv.weights.slot],
        Anchor::Accumulate { .. } => vec![body.stores[0].slot],
        _ => Vec::new(),
    }
}

/// For each buffer, what its bytes are above its elements. `weights` has an entry for each kernel of each segment.
pub fn biases(isa: Isa, plan: &Plan, weights: &[Vec<Option<Weights>>]) -> Vec<i32> {
    let mut is_wanted = vec![false; plan.buffers.len()];
    let mut is_possible: Vec<bool> = plan.buffers.iter().map(|buffer| matches!(buffer.home, Home::Arena)).collect();
    for (kernel, weights) in plan.segments.iter().flat_map(|segment| &segment.kernels).zip(weights.iter().flatten()) {
        for (&buffer, &dtype) in kernel.buffers.iter().zip(&kernel.body.slots) {
            is_possible[buffer] &= dtype == DType::I8;
        }
        let takes_quads = weights.as_ref().is_some_and(|weights| weights.matrices.has_whole_quads());
        for (position, slot) in operands(&kernel.body).into_iter().enumerate() {
            is_wanted[kernel.buffers[slot]] = true;
            is_possible[kernel.buffers[slot]] &= position == 0 && takes_quads;
        }
    }
    is_wanted.into_iter().zip(is_possible).map(|both| if both == (true, true) { isa.byte_bias() } else { 0 }).collect()
}
