//! The commands of one segment, which are kept until its sizes or buffers change.

use std::time::Duration;

use itertools::Itertools;
use vitric_ir::{DType, Result, Tensor, Timing, bail};
use vitric_plan::{BufferId, Check};
use vitric_spirv::{DIRECT_PARAMETERS, Parameter};

use crate::Compiled;
use crate::driver::{Buffer, Commands, Descriptors, Recorder, Side, Timestamps};
use crate::memory::{Growing, Memory};
use crate::pack::Contents;
use crate::schedule::{CHECK_BYTES, COUNTER_BYTES, Dispatch, Scheduler};
use crate::upload::upload;
use crate::watchdog::Budget;

/// One segment of one instance.
pub struct Recording {
    segment: usize,
    pub commands: Commands,
    pub dispatches: Vec<Dispatch>,
    /// The buffers that must have room when it runs.
    buffers: Vec<BufferId>,
    /// The symbols that it depends on, with the values that it was recorded for.
    symbols: Vec<(usize, i64)>,
    /// The generation of the memory that it was recorded for.
    generation: Option<u64>,
    /// The memory that it needs at those values, apart from weights and variables.
    pub demand: u64,
    /// How many records come before those of the checks.
    loop_records: usize,
    checks: Vec<Check>,
    /// Where kernels report the checks that fail. It is written only then, so it is in the host's memory.
    reports: Option<Buffer>,
    counters: Option<Buffer>,
    /// The parameters that push constants have no room for, as the host writes them.
    staged_parameters: Growing,
    /// Their copy on the device.
    extra_parameters: Growing,
    /// A set for each dispatch that has images.
    descriptors: Descriptors,
}

fn extra_parameters(dispatch: &Dispatch) -> &[u64] {
    dispatch.parameters.get(DIRECT_PARAMETERS..).unwrap_or_default()
}

/// How many of a segment's kernels need room for a parameter: all, if any has it.
fn room_for(parameter: &Parameter, compiled: &Compiled, segment: usize) -> usize {
    let kernels = compiled.plan.segments[segment].kernels.len();
    let mut shaders = (0..kernels).flat_map(|at| &compiled.routine(segment, at).code.shaders);
    if shaders.any(|shader| shader.parameters.contains(parameter)) { kernels } else { 0 }
}

/// Memory for [`Parameter::Counters`], if a kernel of the segment has any.
fn counters(compiled: &Compiled, segment: usize) -> Result<Option<Buffer>> {
    let bytes = room_for(&Parameter::Counters, compiled, segment) * COUNTER_BYTES;
    if bytes == 0 {
        return Ok(None);
    }
    let mut buffer = Buffer::new(compiled.device(), bytes as u64, Side::Device)?;
    let zeros = Tensor::filled(DType::U8, vec![bytes], |_| ());
    upload(compiled.device(), [(&mut buffer, &[Contents::plain(&zeros)][..])].into_iter())?;
    Ok(Some(buffer))
}

fn clear(reports: &mut Buffer) -> Result<()> {
    reports.bytes_mut().fill(0);
    reports.flush()
}

impl Recording {
    /// A segment that is still to be recorded. `more` are buffers to make room for besides its own.
    pub fn new(compiled: &Compiled, segment: usize, more: &[BufferId]) -> Result<Self> {
        let plan = &compiled.plan;
        let device = compiled.device();
        let kernels = &plan.segments[segment].kernels;
        let buffers = [&plan.segments[segment].whole_buffers(plan), more].concat();
        let buffers = buffers.into_iter().unique().collect_vec();
        let symbols = plan.segments[segment].symbols(plan, more).into_iter().map(|id| (id, 0)).collect();
        let checks = kernels.iter().flat_map(|kernel| &kernel.checks).cloned().collect_vec();
        let loop_records = room_for(&Parameter::CutLoops, compiled, segment);
        let records = loop_records + checks.len();
        let reports = (records > 0).then(|| {
            let mut reports = Buffer::new(device, (records * CHECK_BYTES) as u64, Side::Host)?;
            clear(&mut reports).map(|()| reports)
        });
        Ok(Self {
            segment,
            commands: Commands::new(device)?,
            dispatches: Vec::new(),
            buffers,
            symbols,
            generation: None,
            demand: 0,
            loop_records,
            checks,
            reports: reports.transpose()?,
            counters: counters(compiled, segment)?,
            staged_parameters: Growing::default(),
            extra_parameters: Growing::default(),
            descriptors: Descriptors::new(device, &[])?,
        })
    }

    /// Makes the commands right for these sizes.
    pub fn prepare(&mut self, compiled: &Compiled, memory: &mut Memory, sizes: &[i64]) -> Result<()> {
        if self.generation == Some(memory.generation) && self.symbols.iter().all(|&(id, value)| sizes[id] == value) {
            return Ok(());
        }
        self.generation = None;
        let plan = &compiled.plan;
        let segment = self.segment;
        let device = compiled.device();
        let placement = memory.place(segment, sizes)?;
        let scratch = (0..plan.segments[segment].kernels.len())
            .map(|at| compiled.routine(segment, at).code.scratch.evaluate(sizes));
        let scratch = scratch.max().unwrap_or(0) as u64;
        memory.reserve_scratch(scratch)?;
        self.buffers.iter().try_for_each(|&id| memory.reserve(id, plan.buffers[id].bytes(sizes)))?;
        let own = self.buffers.iter().map(|&id| &plan.buffers[id]).filter(|buffer| buffer.home.is_transient());
        self.demand = own.map(|buffer| buffer.bytes(sizes)).sum::<u64>() + placement.bytes + 2 * scratch;
        let cut_loops = self.reports.as_ref().map_or(0, |reports| reports.address);
        let counters = self.counters.as_ref().map_or(0, |counters| counters.address);
        let scheduler = Scheduler { compiled, segment, sizes, memory, placement: &placement, cut_loops, counters };
        self.dispatches = scheduler.dispatches(cut_loops + (self.loop_records * CHECK_BYTES) as u64)?;

        let extra = self.dispatches.iter().flat_map(extra_parameters).copied().collect_vec();
        if !extra.is_empty() {
            let bytes: &[u8] = bytemuck::cast_slice(&extra);
            self.staged_parameters.reserve(device, bytes.len() as u64, Side::Host)?;
            self.extra_parameters.reserve(device, bytes.len() as u64, Side::Device)?;
            self.staged_parameters.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
            self.staged_parameters.get().map_or(Ok(()), Buffer::flush)?;
        }
        let sets = self.dispatches.iter().map(|dispatch| &dispatch.images[..]).filter(|images| !images.is_empty());
        self.descriptors = Descriptors::new(device, &sets.collect_vec())?;
        self.record(compiled, None)?;
        self.symbols.iter_mut().for_each(|(id, value)| *value = sizes[*id]);
        self.generation = Some(memory.generation);
        Ok(())
    }

    /// With `timestamps`, each dispatch runs alone between two of them.
    fn record(&mut self, compiled: &Compiled, timestamps: Option<&Timestamps>) -> Result<()> {
        let Self {
            segment, commands, dispatches, staged_parameters: staged, extra_parameters: extra, descriptors, ..
        } = self;
        let time = |recorder: &mut Recorder, position| timestamps.inspect(|all| recorder.timestamp(all, position));
        let mut budget = Budget::new(compiled.device().physical.submission_work);
        let mut sets = 0;
        commands.record(|recorder| {
            if let Some((staged, extra)) = staged.get().zip(extra.get()) {
                recorder.copy((staged, 0), (extra, 0), staged.size.min(extra.size));
                recorder.full_barrier();
            }
            time(recorder, 0);
            let mut rest = extra.address();
            for (position, dispatch) in dispatches.iter().enumerate() {
                if dispatch.waits || timestamps.is_some() {
                    recorder.barrier();
                }
                let direct = dispatch.parameters.iter().take(DIRECT_PARAMETERS);
                let more = extra_parameters(dispatch);
                let constants = direct.copied().chain((!more.is_empty()).then_some(rest)).collect_vec();
                rest += size_of_val(more) as u64;
                let pipeline = &compiled.routine(*segment, dispatch.kernel).pipelines[dispatch.shader];
                for (begins, groups) in budget.divide(dispatch.work, dispatch.groups) {
                    if begins {
                        recorder.split();
                    }
                    if !dispatch.images.is_empty() {
                        recorder.bind(descriptors, sets);
                    }
                    recorder.dispatch(pipeline, &constants, groups);
                }
                sets += usize::from(!dispatch.images.is_empty());
                time(recorder, position + 1);
            }
        })
    }

    /// Runs the prepared segment, and times each of its kernels.
    pub fn profile(&mut self, compiled: &Compiled, sizes: &[i64]) -> Result<Vec<Timing>> {
        let timestamps = Timestamps::new(compiled.device(), self.dispatches.len() + 1)?;
        self.generation = None;
        self.record(compiled, Some(&timestamps))?;
        self.commands.run(None, None)?;
        let timed = self.dispatches.iter().zip(timestamps.intervals()?).collect_vec();
        // A kernel's work is that of all its passes together, so its time must be too.
        let timing = |passes: &[(&Dispatch, Duration)]| {
            let kernel = passes[0].0.kernel;
            let routine = compiled.routine(self.segment, kernel);
            let shaders = || passes.iter().map(|(dispatch, _)| dispatch.shader);
            let statistics = || shaders().map(|shader| &routine.pipelines[shader].statistics);
            let time = passes.iter().map(|(_, time)| time).sum();
            let mut timing = compiled.plan.segments[self.segment].kernels[kernel].timing(&compiled.plan, sizes, time);
            timing.registers = statistics().filter_map(|it| it.registers).max();
            timing.spills = statistics().filter_map(|it| it.spills).max();
            let methods = shaders().map(|shader| &routine.code.shaders[shader].method).filter(|it| !it.is_empty());
            let method = methods.dedup().join(", then ");
            if !method.is_empty() {
                timing.kernel = format!("{} ({method})", timing.kernel);
            }
            timing
        };
        Ok(timed.chunk_by(|(a, _), (b, _)| (a.kernel, a.step) == (b.kernel, b.step)).map(timing).collect())
    }

    /// The error for the first check that failed in the last run. All reports are cleared for the next.
    pub fn check(&mut self, compiled: &Compiled, sizes: &[i64]) -> Result<()> {
        let Some(reports) = &mut self.reports else { return Ok(()) };
        reports.invalidate()?;
        let records: &[[i64; 2]] = bytemuck::cast_slice(reports.bytes());
        let loops = self.loop_records;
        let Some((position, &[_, index])) =
            records[..loops + self.checks.len()].iter().find_position(|[failed, _]| *failed != 0)
        else {
            return Ok(());
        };
        clear(reports)?;
        if position < loops {
            let origin = &compiled.plan.segments[self.segment].kernels[position].origin;
            bail!(Unsupported, "{origin}: this driver ends long loops early; use a later lavapipe, or the CPU");
        }
        Err(self.checks[position - loops].failure(index, sizes))
    }
}
