//! Whether a model has room on a device, judged before anything is allocated.
//!
//! Allocating would not always tell: working memory is taken only at the first call, and some drivers page out
//! what does not fit.

use itertools::Itertools;
use vitric_ir::{ErrorKind, Result, ensure};
use vitric_plan::{Home, Plan};
use vitric_runtime::Identity;

use crate::driver::{ALIGNMENT, Physical};

/// The bytes that a function needs apart from its weights, with each dynamic size at its least.
fn working_bytes(physical: &Physical, plan: &Plan) -> Result<u64> {
    let sizes = plan.symbols.iter().map(|symbol| symbol.min.max(1).min(symbol.max)).collect_vec();
    let mut arena = 0;
    for segment in &plan.segments {
        match segment.place(plan, &sizes, ALIGNMENT, physical.largest_allocation) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
            // The least sizes need not suit the model.
            placed => arena = placed.map_or(0, |placement| placement.bytes).max(arena),
        }
    }
    let own =
        plan.buffers.iter().filter(|buffer| !matches!(buffer.home, Home::Constant(_) | Home::Arena | Home::Row(_)));
    Ok(own.map(|buffer| buffer.bytes(&sizes)).fold(arena, u64::saturating_add))
}

/// Fails if the device is too small for the weights of these functions, and for a call of the largest.
pub fn check(physical: &Physical, plans: &[Plan]) -> Result<()> {
    let constants = plans.iter().flat_map(|plan| &plan.buffers).filter_map(|buffer| match &buffer.home {
        Home::Constant(tensor) => Some(tensor),
        _ => None,
    });
    let weights: u64 = constants.unique_by(|tensor| Identity::of(tensor)).map(|it| it.bytes().len() as u64).sum();
    let working = plans.iter().map(|plan| working_bytes(physical, plan)).fold_ok(0, u64::max)?;
    let [needed, offered] = [weights.saturating_add(working), physical.memory_bytes()];
    ensure!(
        needed <= offered,
        Device,
        "the model needs {} MiB, and the device has {}",
        needed.div_ceil(1 << 20),
        offered >> 20
    );
    Ok(())
}
