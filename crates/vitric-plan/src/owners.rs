//! Which products have their weights to themselves.

use std::collections::{HashMap, HashSet};

use crate::{Anchor, Body, Buffer, Home, Plan, Strided};

/// Sets [`crate::Body::owns_weights`] in the kernels of a model's functions.
pub fn find_owners(plans: &mut [Plan]) {
    let address = |buffer: &Buffer| match &buffer.home {
        Home::Constant(tensor) => Some(tensor.bytes().as_ptr().addr()),
        _ => None,
    };
    for kernel in plans.iter_mut().flat_map(|plan| &mut plan.segments).flat_map(|segment| &mut segment.kernels) {
        kernel.body.owns_weights = false;
    }
    // The first kernel that reads each constant, and whether a different one does too.
    let mut readers: HashMap<usize, (&Body, bool)> = HashMap::new();
    for plan in plans.iter() {
        for kernel in plan.segments.iter().flat_map(|segment| &segment.kernels) {
            for address in kernel.buffers.iter().filter_map(|&id| address(&plan.buffers[id])) {
                let (first, is_shared) = readers.entry(address).or_insert((&kernel.body, false));
                *is_shared |= **first != kernel.body;
            }
        }
    }
    let shared: HashSet<usize> =
        readers.into_iter().filter(|(_, (_, is_shared))| *is_shared).map(|(at, _)| at).collect();
    for Plan { buffers, segments, .. } in plans {
        for kernel in segments.iter_mut().flat_map(|segment| &mut segment.kernels) {
            let weights = match &kernel.body.anchor {
                Anchor::MatMul(product) => {
                    [&product.b].into_iter().chain(product.siblings.iter().map(|it| &it.b)).collect()
                }
                Anchor::Conv(conv) => vec![&conv.weights],
                _ => continue,
            };
            let is_own =
                |view: &&Strided| address(&buffers[kernel.buffers[view.slot]]).is_some_and(|at| !shared.contains(&at));
            kernel.body.owns_weights = weights.iter().all(is_own);
        }
    }
}
