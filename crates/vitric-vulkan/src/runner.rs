//! One instance of a model: its memory, its commands, and the course of a call.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{DType, DeviceMemory, Executor, Result, Tensor, Timing, Transfer, ensure, error};
use vitric_plan::{BufferId, Demand, Machine, Progress, is_wasteful};
use vitric_runtime::initialised;

use crate::driver::ALIGNMENT;
use crate::memory::Memory;
use crate::pack::Contents;
use crate::recording::Recording;
use crate::resident::Resident;
use crate::transfer::{Downloads, Source, Uploads};
use crate::upload::{overwrite, upload};
use crate::{Compiled, Dispatch};

/// An instance of a [`Compiled`] model.
pub struct Runner {
    segments: Vec<Recording>,
    uploads: Uploads,
    downloads: Downloads,
    memory: Memory,
    progress: Progress,
    demand: Demand,
    compiled: Arc<Compiled>,
}

/// One call, while it runs.
struct Call<'a> {
    runner: &'a mut Runner,
    transfer: Transfer,
    /// Whether the inputs are still to be uploaded.
    uploads: bool,
    /// The profile, if one is being taken.
    timings: Option<Vec<Timing>>,
}

impl Runner {
    /// An instance whose variables have their initial values.
    pub fn new(compiled: Arc<Compiled>) -> Result<Self> {
        let variables = initialised(&compiled.gpu, compiled.plan.variables().map(|(_, initial)| initial))?;
        Self::attached(compiled, &variables)
    }

    /// An instance that works on these variables.
    pub(crate) fn attached(compiled: Arc<Compiled>, variables: &[Arc<dyn DeviceMemory>]) -> Result<Self> {
        let plan = &compiled.plan;
        let outputs_of = |segment: usize| if segment == plan.last_segment() { &plan.outputs[..] } else { &[] };
        Ok(Self {
            segments: (0..plan.segments.len()).map(|at| Recording::new(&compiled, at, outputs_of(at))).try_collect()?,
            uploads: Uploads::new(&compiled)?,
            downloads: Downloads::new(&compiled)?,
            memory: Memory::new(compiled.clone(), variables)?,
            progress: Progress::default(),
            demand: Demand::new(plan),
            compiled,
        })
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
        let compiled = self.compiled.clone();
        self.progress = Progress::default();
        let mut call = Call { runner: self, transfer, uploads: transfer != Transfer::Resident, timings };
        compiled.plan.run(&mut call, sizes)?;
        let timings = call.timings;
        if transfer == Transfer::Host {
            compiled
                .plan
                .outputs
                .iter()
                .filter_map(|&id| self.memory.on_host(id).get())
                .try_for_each(|it| it.invalidate())?;
        }
        Ok(timings)
    }
}

impl Machine for Call<'_> {
    fn run_segment(&mut self, segment: usize, sizes: &[i64]) -> Result<()> {
        let Runner { segments, uploads, downloads, memory, progress, demand, compiled } = &mut *self.runner;
        let plan = &compiled.plan;
        let recording = &mut segments[segment];
        let is_last = segment == plan.last_segment();
        if is_last {
            downloads.reserve(compiled, memory, sizes, self.transfer)?;
        }
        recording.prepare(compiled, memory, sizes)?;
        demand.segment(segment, recording.demand);
        if let Some(timings) = &mut self.timings {
            progress.start(segment);
            timings.extend(recording.profile(compiled, sizes)?);
            progress.finish();
            return recording.check(compiled, sizes);
        }
        let before = std::mem::take(&mut self.uploads).then(|| uploads.prepare(&plan.inputs, memory)).transpose()?;
        let after = (is_last && self.transfer != Transfer::Resident)
            .then(|| downloads.prepare(&plan.outputs, memory, self.transfer == Transfer::Keep));
        let after = after.transpose()?;
        progress.start(segment);
        recording.commands.run(before, after)?;
        progress.finish();
        recording.check(compiled, sizes)
    }

    fn read(&mut self, signal: BufferId, bytes: &mut [u8]) -> Result<()> {
        let buffer = &self.runner.memory.own[signal];
        buffer.get().map_or(Ok(()), |buffer| buffer.invalidate())?;
        bytes.copy_from_slice(&buffer.bytes()[..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, signal: BufferId, bytes: &[u8]) -> Result<()> {
        self.runner.memory.reserve(signal, bytes.len() as u64)?;
        let buffer = &mut self.runner.memory.own[signal];
        buffer.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        buffer.get().map_or(Ok(()), |buffer| buffer.flush())
    }

    fn timings(&mut self) -> Option<&mut Vec<Timing>> {
        self.timings.as_mut()
    }
}

impl Executor for Runner {
    fn input(&mut self, index: usize, bytes: usize) -> Result<&mut [u8]> {
        let id = self.compiled.plan.inputs[index];
        self.demand.input(index, bytes as u64);
        self.uploads.set(&mut self.memory, id, index, Source::Host(bytes as u64))?;
        Ok(&mut self.memory.on_host_mut(id).bytes_mut()[..bytes])
    }

    fn input_from(&mut self, index: usize, memory: &Arc<dyn DeviceMemory>) -> Result<()> {
        self.demand.input(index, memory.size() as u64);
        let source = Source::Device(Resident::of(&self.compiled.gpu, memory)?);
        self.uploads.set(&mut self.memory, self.compiled.plan.inputs[index], index, source)
    }

    fn updates(&self, index: usize) -> bool {
        self.compiled.plan.updates(index)
    }

    fn update_in(&mut self, index: usize, memory: &Arc<dyn DeviceMemory>) -> Result<bool> {
        let tensor = Resident::of(&self.compiled.gpu, memory)?;
        // An application's buffer need not have an address for kernels.
        let suits = self.updates(index) && tensor.buffer.address != 0 && tensor.offset == 0;
        if suits {
            self.memory.lend(self.compiled.plan.inputs[index], Some(tensor));
        }
        Ok(suits)
    }

    fn run(&mut self, sizes: &mut [i64], transfer: Transfer) -> Result<()> {
        self.call(sizes, transfer, None).map(drop)
    }

    fn output(&self, index: usize, bytes: usize) -> &[u8] {
        &self.memory.on_host(self.compiled.plan.outputs[index]).bytes()[..bytes]
    }

    fn kept_output(&mut self, index: usize, _bytes: usize) -> Result<Arc<dyn DeviceMemory>> {
        Ok(self.downloads.kept(index).ok_or_else(|| error!(Argument, "no run has kept its outputs on the device"))?)
    }

    fn output_into(&mut self, index: usize, memory: &Arc<dyn DeviceMemory>) -> Result<()> {
        let target = Resident::of(&self.compiled.gpu, memory)?;
        let bytes = self.downloads.bytes[index];
        ensure!(target.size == bytes, Argument, "expected a tensor of {bytes} bytes, got {}", target.size);
        self.downloads.overwrite(&self.memory, self.compiled.plan.outputs[index], &target)
    }

    fn preset_output(&mut self, index: usize, contents: &[u8]) -> Result<()> {
        let id = self.compiled.plan.outputs[index];
        self.memory.reserve(id, contents.len() as u64)?;
        let tensor = &Tensor::filled(DType::U8, vec![contents.len()], |bytes| bytes.copy_from_slice(contents));
        let contents = [Contents::plain(tensor)];
        upload(self.compiled.device(), self.memory.own[id].get_mut().map(|own| (own, &contents[..])).into_iter())
    }

    fn read_guard(&mut self, index: usize, guard: Range<usize>) -> Result<Vec<u8>> {
        let start = (guard.start as u64).next_multiple_of(ALIGNMENT);
        let mut bytes = vec![0; guard.end.saturating_sub(start as usize)];
        let own = self.memory.own[self.compiled.plan.outputs[index]].get();
        own.map_or(Ok(()), |own| self.compiled.gpu.download((own, start), &mut bytes)).map(|()| bytes)
    }

    fn reset(&mut self) -> Result<()> {
        let variables = self.compiled.plan.variables().map(|(id, initial)| (&*self.memory.variables[&id], initial));
        overwrite(self.compiled.device(), variables)
    }

    fn undo(&mut self, sizes: &[i64]) -> Result<()> {
        let compiled = self.compiled.clone();
        let progress = self.progress;
        let mut call = Call { runner: self, transfer: Transfer::Resident, uploads: false, timings: None };
        compiled.plan.take_back(progress, &mut call, sizes)
    }

    fn trim(&mut self) -> bool {
        let trims = is_wasteful(self.memory.held(), self.demand.take());
        if trims {
            self.memory.clear();
            self.downloads.clear();
        }
        trims
    }

    fn profile(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>> {
        Ok(self.call(sizes, Transfer::Resident, Some(Vec::new()))?.unwrap_or_default())
    }
}
