//! A plan: straight segments of kernels, and the little that the host does between them.
#![allow(missing_docs, reason = "each variant describes its fields")]

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Atom, DType, Dim, Message, Origin, Result, Symbol, Tensor, Timing};

use crate::{HostCall, Kernel, Undo};

/// A position in [`Plan::buffers`].
pub type BufferId = usize;

/// Where a buffer's memory comes from, and how long it lasts.
#[derive(Clone, Debug)]
pub enum Home {
    /// One of the graph's inputs, which no kernel writes.
    Input(usize),
    /// An input that scatters write into, in place. It is also the output that gives its new value.
    Updated(usize),
    /// One of the graph's outputs. Kernels may read it too.
    Output(usize),
    /// Weights. A device need keep only the packed form of those that only tuned anchors read.
    Constant(Tensor),
    /// State, with its initial value.
    Variable(Tensor),
    /// Used within one segment, and placed by [`Segment::place`].
    Arena,
    /// Carried from one segment to another, so it has memory of its own.
    Carried,
    /// What the host reads after the segment that writes it, or writes before one reads it.
    Signal,
    /// A part of another buffer, for a segment that has [`Segment::steps`].
    Row(Row),
}

impl Home {
    /// Whether a call that fails must leave it as it was.
    pub fn outlasts_call(&self) -> bool {
        matches!(self, Self::Variable(_) | Self::Updated(_))
    }
}

/// The bytes of which a [`Row::pitch`] is a multiple.
pub const ROW_ALIGNMENT: usize = 16;

/// Which row of a carried buffer a buffer is, in each step.
#[derive(Clone, Debug)]
pub struct Row {
    pub of: BufferId,
    /// Its number in the first step.
    pub first: usize,
    /// The elements from one row to the next.
    pub pitch: Dim,
    /// Whether there are only two, which take turns.
    pub alternates: bool,
}

/// A flat array of elements.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    /// For an output or a carried buffer this may depend on data, so it is known only once a segment that uses the
    /// buffer is about to run. When it has changed, the old contents are no longer needed.
    pub elements: Dim,
    pub home: Home,
}

impl Buffer {
    /// The size at these values of the symbols.
    pub fn bytes(&self, sizes: &[i64]) -> u64 {
        (self.elements.evaluate(sizes).max(0) as u64).saturating_mul(self.dtype.size() as u64)
    }
}

/// Kernels that run in order, with nothing for the host to do between them.
#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub kernels: Vec<Kernel>,
    /// How often they all run, if it is not once.
    pub steps: Option<Dim>,
}

impl Segment {
    /// How often its kernels run at these sizes.
    pub fn step_count(&self, sizes: &[i64]) -> usize {
        self.steps.as_ref().map_or(1, |steps| steps.evaluate(sizes).max(0) as usize)
    }

    /// The buffers that its kernels use. A [`Home::Row`] counts as the one that it is a part of.
    pub fn whole_buffers(&self, plan: &Plan) -> Vec<BufferId> {
        let whole = |&id: &BufferId| if let Home::Row(row) = &plan.buffers[id].home { row.of } else { id };
        self.kernels.iter().flat_map(|kernel| &kernel.buffers).map(whole).unique().collect()
    }

    /// The symbols that it depends on, with those in the sizes of `more` buffers.
    pub fn symbols(&self, plan: &Plan, more: &[BufferId]) -> Vec<usize> {
        let mut found = BTreeSet::new();
        let mut search = |size: &Dim| {
            size.any(&mut |atom| {
                found.extend(if let Atom::Symbol { id, .. } = atom { Some(*id as usize) } else { None });
                false
            });
            Dim::ZERO
        };
        self.kernels.iter().for_each(|kernel| drop(kernel.body.map_dims(&mut search)));
        let buffers = self.whole_buffers(plan);
        let sizes = buffers.iter().chain(more).map(|&id| &plan.buffers[id].elements).chain(&self.steps);
        sizes.for_each(|size| drop(search(size)));
        found.into_iter().collect()
    }
}

/// One thing that the host does.
#[derive(Clone, Debug)]
pub enum Step {
    /// Runs one of [`Plan::segments`].
    Run(usize),
    Call(HostCall),
    /// Fails unless `holds >= 0`.
    Guard {
        holds: Dim,
        message: Message,
        origin: Arc<Origin>,
    },
    ReadSize {
        signal: BufferId,
        symbol: u32,
        origin: Arc<Origin>,
    },
    If {
        signal: BufferId,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    While {
        condition: Vec<Step>,
        signal: BufferId,
        body: Vec<Step>,
    },
}

/// A graph as kernels over buffers.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub segments: Vec<Segment>,
    /// What one call does. The last step is always a [`Step::Run`], possibly of no kernels.
    pub steps: Vec<Step>,
    /// The buffer of each of the graph's inputs.
    pub inputs: Vec<BufferId>,
    /// The buffer of each of the graph's outputs.
    pub outputs: Vec<BufferId>,
    pub symbols: Vec<Symbol>,
    /// What takes back a call's writes to variables. Its segments are the last in `segments`, and no step runs them.
    pub undo: Vec<Undo>,
}

/// What [`Plan::run`] needs of a device.
pub trait Machine {
    /// Runs a segment. It fails if a check in it does: if the plan has an [`Undo`], only after all of its kernels.
    fn run_segment(&mut self, segment: usize, sizes: &[i64]) -> Result<()>;

    /// Fills `bytes` from the start of a [`Home::Signal`] buffer that a segment has written.
    fn read(&mut self, signal: BufferId, bytes: &mut [u8]) -> Result<()>;

    /// Gives such a buffer its size and its contents.
    fn write(&mut self, signal: BufferId, bytes: &[u8]) -> Result<()>;

    /// The profile, if one is being taken.
    fn timings(&mut self) -> Option<&mut Vec<Timing>>;
}

impl Plan {
    /// The buffer and the initial value of each of the graph's variables, in its order.
    pub fn variables(&self) -> impl Iterator<Item = (BufferId, &Tensor)> + Clone {
        self.buffers.iter().enumerate().filter_map(|(id, buffer)| match &buffer.home {
            Home::Variable(initial) => Some((id, initial)),
            _ => None,
        })
    }

    /// Whether an input is a [`Home::Updated`].
    pub fn updates(&self, input: usize) -> bool {
        matches!(self.buffers[self.inputs[input]].home, Home::Updated(_))
    }

    /// The segment that runs last in a call, and once.
    pub fn last_segment(&self) -> usize {
        self.segments.len() - self.undo.len() - 1
    }

    /// The buffer that a buffer lies in during a `step`, and its byte offset there.
    pub fn locate(&self, id: BufferId, step: usize, sizes: &[i64]) -> (BufferId, u64) {
        let Buffer { home: Home::Row(row), dtype, .. } = &self.buffers[id] else { return (id, 0) };
        let number = if row.alternates { (step + row.first) % 2 } else { step + row.first };
        (row.of, (number * dtype.size()) as u64 * row.pitch.evaluate(sizes).max(0) as u64)
    }

    /// The one `Bool` or `I64` in a signal.
    fn read_signal(&self, machine: &mut dyn Machine, signal: BufferId) -> Result<i64> {
        let mut word = [0; size_of::<i64>()];
        machine.read(signal, &mut word[..self.buffers[signal].dtype.size()])?;
        Ok(i64::from_le_bytes(word))
    }

    /// Carries out one call.
    pub fn run(&self, machine: &mut dyn Machine, sizes: &mut [i64]) -> Result<()> {
        self.run_steps(&self.steps, machine, sizes)
    }

    fn run_steps(&self, steps: &[Step], machine: &mut dyn Machine, sizes: &mut [i64]) -> Result<()> {
        for step in steps {
            match step {
                Step::Run(segment) => machine.run_segment(*segment, sizes)?,
                Step::Call(call) => call.run(machine, sizes)?,
                Step::Guard { holds, message, origin } => {
                    if holds.evaluate(sizes) < 0 {
                        return Err(origin.failure(message, sizes));
                    }
                }
                Step::ReadSize { signal, symbol, origin } => {
                    let value = self.read_signal(machine, *signal)?;
                    origin.check_size(&self.symbols[*symbol as usize], value)?;
                    sizes[*symbol as usize] = value;
                }
                Step::If { signal, then, otherwise } => {
                    let branch = if self.read_signal(machine, *signal)? != 0 { then } else { otherwise };
                    self.run_steps(branch, machine, sizes)?;
                }
                Step::While { condition, signal, body } => {
                    while self.run_steps(condition, machine, sizes).and_then(|()| self.read_signal(machine, *signal))?
                        != 0
                    {
                        vitric_ir::interrupt::check()?;
                        self.run_steps(body, machine, sizes)?;
                    }
                }
            }
        }
        Ok(())
    }
}
