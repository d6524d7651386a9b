//! Takes back what a call has written to variables, so that one which fails leaves the state as it was.
//!
//! Variables are changed in place. Before that, the same segment saves the elements that will be overwritten: for a
//! key/value cache, only the rows of the new tokens. After a failure, another segment puts them back.

use vitric_ir::{Result, ensure};

use crate::{Machine, Plan};

/// A segment that saves elements of variables, and the one that puts them back.
#[derive(Clone, Copy, Debug)]
pub struct Undo {
    /// It is outside all branches and loops, so it has run if any segment with a higher number has.
    pub saving: usize,
    /// It reads nothing but what was saved.
    pub restoring: usize,
}

/// How far a call has got. A device starts each call with the default.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The highest segment that has been started.
    reached: Option<usize>,
    /// Whether the last one that was started stopped part of the way.
    is_torn: bool,
}

impl Progress {
    /// Notes that the kernels of a segment are about to run.
    pub fn start(&mut self, segment: usize) {
        *self = Self { reached: self.reached.max(Some(segment)), is_torn: true };
    }

    /// Notes that they have all run, whether or not their checks hold.
    pub fn finish(&mut self) {
        self.is_torn = false;
    }
}

impl Plan {
    /// Sets the variables back to what they were before a call that got this far.
    pub fn take_back(&self, progress: Progress, machine: &mut dyn Machine, sizes: &[i64]) -> Result<()> {
        let Some(reached) = progress.reached.filter(|_| self.writes_variables()) else { return Ok(()) };
        ensure!(!progress.is_torn && !self.undo.is_empty(), Device, "the state from before the call was not saved");
        // What was saved first is the oldest, so it is put back last.
        let mut saved = self.undo.iter().filter(|undo| undo.saving <= reached).rev();
        saved.try_for_each(|undo| machine.run_segment(undo.restoring, sizes))
    }

    fn writes_variables(&self) -> bool {
        let kernels = self.segments.iter().flat_map(|segment| &segment.kernels);
        let mut written = kernels.flat_map(|kernel| kernel.body.stores.iter().map(|store| kernel.buffers[store.slot]));
        written.any(|buffer| self.buffers[buffer].home.outlasts_call())
    }
}
