//! One instance of a model: its memory, its commands, and the course of a call.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Executor, Result, Scalar, Timing, Transfer};
use vitric_plan::{BufferId, Home, Machine};

use crate::driver::Commands;
use crate::memory::Memory;
use crate::recording::Recording;
use crate::upload::{Contents, upload};
use crate::{Compiled, Dispatch};

/// An instance of a [`Compiled`] model.
pub struct Runner {
    segments: Vec<Recording>,
    /// The copies of the inputs to the device, and the generation of the memory that they were recorded for.
    upload: (Commands, Option<u64>),
    /// The copies of the outputs to the host. They are recorded along with the last segment.
    download: (Commands, Option<u64>),
    input_bytes: Vec<u64>,
    memory: Memory,
    compiled: Arc<Compiled>,
}

/// One call, while it runs.
struct Call<'a> {
    runner: &'a mut Runner,
    /// Whether the inputs are still to be uploaded.
    uploads: bool,
    downloads: bool,
    /// The profile, if one is being taken.
    timings: Option<Vec<Timing>>,
}

impl Runner {
    /// An instance whose variables have their initial values.
    pub fn new(compiled: Arc<Compiled>) -> Result<Self> {
        let (plan, device) = (&compiled.plan, &compiled.device);
        let outputs_of = |segment: usize| if segment + 1 == plan.segments.len() { &plan.outputs[..] } else { &[] };
        let mut runner = Self {
            segments: (0..plan.segments.len()).map(|at| Recording::new(&compiled, at, outputs_of(at))).try_collect()?,
            upload: (Commands::new(device)?, None),
            download: (Commands::new(device)?, None),
            input_bytes: vec![0; plan.inputs.len()],
            memory: Memory::new(device.clone(), plan),
            compiled,
        };
        runner.reset()?;
        Ok(runner)
    }

    /// For each segment, what its commands were last recorded from.
    pub fn recorded(&self) -> impl Iterator<Item = &[Dispatch]> {
        self.segments.iter().map(|segment| &segment.dispatches[..])
    }

    fn call(
        &mut self,
        sizes: &mut [i64],
        transfer: Transfer,
        timings: Option<Vec<Timing>>,
    ) -> Result<Option<Vec<Timing>>> {
        let (compiled, moves) = (self.compiled.clone(), transfer == Transfer::Host);
        let mut call = Call { runner: self, uploads: moves, downloads: moves, timings };
        compiled.plan.run(&mut call, sizes)?;
        Ok(call.timings)
    }
}

/// Commands that copy buffers, each of so many bytes, between the host and the device.
fn copies<'a>(
    (commands, generation): &'a mut (Commands, Option<u64>),
    memory: &Memory,
    buffers: impl Iterator<Item = (BufferId, u64)>,
    to_device: bool,
) -> Result<&'a mut Commands> {
    if *generation != Some(memory.generation) {
        commands.record(|recorder| {
            for (id, bytes) in buffers.unique() {
                if let Some((staged, own)) = memory.staged[id].get().zip(memory.own[id].get()) {
                    let (source, target) = if to_device { (staged, own) } else { (own, staged) };
                    recorder.copy((source, 0), (target, 0), bytes);
                }
            }
        })?;
        *generation = Some(memory.generation);
    }
    Ok(commands)
}

impl Machine for Call<'_> {
    fn run_segment(&mut self, segment: usize, sizes: &[i64]) -> Result<()> {
        let Runner { segments, upload, download, input_bytes, memory, compiled } = &mut *self.runner;
        let (plan, is_last, recording) = (&compiled.plan, segment + 1 == segments.len(), &mut segments[segment]);
        if recording.prepare(compiled, memory, sizes)? && is_last {
            download.1 = None;
        }
        if let Some(timings) = &mut self.timings {
            timings.extend(recording.profile(compiled, sizes)?);
            return recording.check(sizes);
        }
        let inputs = plan.inputs.iter().copied().zip(input_bytes.iter().copied());
        let outputs = plan.outputs.iter().map(|&id| (id, plan.buffers[id].bytes(sizes)));
        let before = std::mem::take(&mut self.uploads).then(|| copies(upload, memory, inputs, true)).transpose()?;
        let after = (self.downloads && is_last).then(|| copies(download, memory, outputs, false)).transpose()?;
        recording.commands.run(before, after)?;
        recording.check(sizes)
    }

    fn read_signal(&mut self, signal: BufferId) -> Result<i64> {
        let bits: u64 = bytemuck::pod_read_unaligned(&self.runner.memory.own[signal].bytes()[..8]);
        let dtype = self.runner.compiled.plan.buffers[signal].dtype;
        Ok(Scalar::decode(dtype, bits & u64::MAX >> (64 - 8 * dtype.size())).int())
    }
}

impl Executor for Runner {
    fn input(&mut self, index: usize, bytes: usize) -> Result<&mut [u8]> {
        let (plan, size) = (&self.compiled.plan, bytes as u64);
        if self.input_bytes[index] != size {
            (self.input_bytes[index], self.upload.1) = (0, None);
        }
        self.memory.reserve(plan, plan.inputs[index], size)?;
        self.input_bytes[index] = size;
        Ok(&mut self.memory.staged[plan.inputs[index]].bytes_mut()[..bytes])
    }

    fn run(&mut self, sizes: &mut [i64], transfer: Transfer) -> Result<()> {
        self.call(sizes, transfer, None).map(drop)
    }

    fn output(&self, index: usize, bytes: usize) -> &[u8] {
        &self.memory.staged[self.compiled.plan.outputs[index]].bytes()[..bytes]
    }

    fn reset(&mut self) -> Result<()> {
        let (plan, mut variables) = (&self.compiled.plan, Vec::new());
        for (id, buffer) in plan.buffers.iter().enumerate() {
            if let Home::Variable(tensor) = &buffer.home {
                self.memory.reserve(plan, id, tensor.bytes().len() as u64)?;
                variables.push((id, Contents { tensor, packing: None }));
            }
        }
        let places = variables.into_iter().filter_map(|(id, contents)| Some((contents, self.memory.own[id].get()?, 0)));
        upload(&self.compiled.device, places)
    }

    fn profile(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>> {
        Ok(self.call(sizes, Transfer::Resident, Some(Vec::new()))?.unwrap_or_default())
    }
}
