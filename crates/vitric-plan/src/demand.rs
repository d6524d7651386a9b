//! Decides when an instance holds so much more memory than its calls need that it should give it back.

use crate::{Home, Plan};

/// Whether `held` bytes are too many where `needed` would do. Allocating is slow, so only a large excess is.
pub fn is_wasteful(held: u64, needed: u64) -> bool {
    const MOST_TIMES: u64 = 4;
    const NEGLIGIBLE: u64 = 16 << 20;
    held > needed.saturating_mul(MOST_TIMES).saturating_add(NEGLIGIBLE)
}

/// The most bytes that each input and each segment has needed in a stretch of calls.
pub struct Demand {
    inputs: Vec<u64>,
    segments: Vec<u64>,
}

impl Demand {
    /// A stretch of no calls.
    pub fn new(plan: &Plan) -> Self {
        Self { inputs: vec![0; plan.inputs.len()], segments: vec![0; plan.segments.len()] }
    }

    /// Notes the size of an input.
    pub fn input(&mut self, index: usize, bytes: u64) {
        self.inputs[index] = self.inputs[index].max(bytes);
    }

    /// Notes all that a run of a segment needs.
    pub fn segment(&mut self, segment: usize, bytes: u64) {
        self.segments[segment] = self.segments[segment].max(bytes);
    }

    /// Ends the stretch, and gives what was enough for every call in it.
    pub fn take(&mut self) -> u64 {
        self.inputs.iter_mut().chain(&mut self.segments).map(std::mem::take).fold(0, u64::saturating_add)
    }
}

impl Home {
    /// Whether the buffer has memory of its own, whose contents no later call needs.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Updated(_) | Self::Output(_) | Self::Carried | Self::Signal)
    }
}
