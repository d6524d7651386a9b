//! One instance of a program: its memory, and its kernels at the sizes of the last call.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use vitric_ir::{DeviceMemory, Executor, Loans, Result, Timing, Transfer, ensure};
use vitric_plan::{BufferId, Demand, Home, Machine, Progress, is_wasteful};

use crate::bind::Bound;
use crate::checked::valgrind::Fence;
use crate::frame::{FIRST_BUFFER, Frame, PACKED, SHARED};
use crate::memory::Memory;
use crate::program::Compiled;
use crate::variable::Variable;

pub struct Instance {
    program: Arc<Compiled>,
    /// The memory of each buffer that is not a constant, a variable or in the arena.
    own: Vec<Option<Memory>>,
    variables: Vec<Arc<Variable>>,
    arena: Memory,
    shared: Memory,
    scratch: Memory,
    segments: Vec<Option<Bound>>,
    /// As [`Frame::buffers`].
    starts: Vec<*mut u8>,
    /// The buffers that lie in the caller's memory during this run, and where.
    lent: Vec<(BufferId, *mut u8)>,
    timings: Option<Vec<Timing>>,
    progress: Progress,
    demand: Demand,
}

// SAFETY: the pointers lead only to memory that the instance owns, to its variables, and to its program's constants.
// Those that are lent are gone when the run that has them returns.
unsafe impl Send for Instance {}

/// One row of a profile for kernels that ran together.
fn joined(first: Timing, next: Timing) -> Timing {
    let kernel = format!("{} + {}", first.kernel, next.kernel.split(' ').next().unwrap_or_default());
    Timing { kernel, flops: first.flops + next.flops, bytes: first.bytes + next.bytes, ..first }
}

impl Instance {
    pub fn new(program: Arc<Compiled>, variables: &[Arc<dyn DeviceMemory>]) -> Result<Self> {
        ensure!(variables.len() == program.plan.variables().count(), Argument, "the state is of another model");
        let buffers = &program.plan.buffers;
        let mut instance = Self {
            own: buffers.iter().map(|_| None).collect(),
            variables: Vec::new(),
            arena: Memory::new(0)?,
            shared: Memory::new(0)?,
            scratch: Memory::new(0)?,
            segments: program.plan.segments.iter().map(|_| None).collect(),
            starts: vec![std::ptr::null_mut(); FIRST_BUFFER + buffers.len()],
            lent: Vec::with_capacity(program.plan.inputs.len()),
            timings: None,
            progress: Progress::default(),
            demand: Demand::new(&program.plan),
            program: program.clone(),
        };
        instance.starts[PACKED] = program.packed.start();
        for (id, buffer) in buffers.iter().enumerate() {
            if let Home::Constant(tensor) = &buffer.home {
                instance.starts[FIRST_BUFFER + id] = tensor.bytes().as_ptr().cast_mut();
            }
        }
        for ((id, initial), memory) in program.plan.variables().zip(variables) {
            let variable = Variable::of(memory, initial.bytes().len())?;
            instance.starts[FIRST_BUFFER + id] = variable.start();
            instance.variables.push(variable);
        }
        Ok(instance)
    }

    /// A buffer's own memory, with room for `bytes`.
    fn reserve(&mut self, buffer: BufferId, bytes: usize) -> Result<&mut [u8]> {
        let memory = match &mut self.own[buffer] {
            Some(memory) => memory.reserve(bytes).map(|()| memory)?,
            none => none.insert(Memory::new(bytes)?),
        };
        self.starts[FIRST_BUFFER + buffer] = memory.start();
        Ok(&mut memory.as_mut_slice()[..bytes])
    }

    fn contents(&self, buffer: BufferId) -> &[u8] {
        self.own[buffer].as_ref().map_or(&[], Memory::as_slice)
    }

    /// Binds a segment and makes room for it. Between trims memory only grows, so other segments keep theirs.
    fn bind(&mut self, program: &Compiled, segment: usize, sizes: &[i64]) -> Result<Bound> {
        let bound = Bound::new(program, segment, sizes)?;
        let plan = &program.plan;
        self.arena.reserve(bound.arena_bytes)?;
        self.shared.reserve(bound.shared_bytes)?;
        self.scratch.reserve(bound.scratch_bytes.saturating_mul(program.cpu.pool.threads()))?;
        for buffer in plan.segments[segment].whole_buffers(plan) {
            if plan.buffers[buffer].home.is_transient() {
                self.reserve(buffer, plan.buffers[buffer].bytes(sizes) as usize)?;
            }
        }
        Ok(bound)
    }

    /// Runs all steps of a segment.
    fn launch(&mut self, program: &Compiled, segment: usize, bound: &Bound, sizes: &[i64]) -> Result<()> {
        self.starts[SHARED] = self.shared.start();
        for &(buffer, start) in &self.lent {
            self.starts[FIRST_BUFFER + buffer] = start;
        }
        for &(buffer, offset) in &bound.offsets {
            self.starts[FIRST_BUFFER + buffer] = self.arena.start().wrapping_add(offset);
        }
        self.progress.start(segment);
        let mut outcome = Ok(());
        for step in 0..program.plan.segments[segment].step_count(sizes) {
            for &row in &bound.rows {
                let (whole, offset) = program.plan.locate(row, step, sizes);
                self.starts[FIRST_BUFFER + row] = self.starts[FIRST_BUFFER + whole].wrapping_add(offset as usize);
            }
            outcome = self.launch_step(program, segment, bound, sizes);
            // No step writes to a variable, so stopping between two leaves nothing half done.
            if step > 0 {
                outcome = outcome.and_then(|()| vitric_ir::interrupt::check());
            }
            if outcome.is_err() {
                break;
            }
        }
        self.progress.finish();
        outcome
    }

    fn launch_step(&mut self, program: &Compiled, segment: usize, bound: &Bound, sizes: &[i64]) -> Result<()> {
        let frame = Frame {
            isa: program.cpu.isa,
            pool: &program.cpu.pool,
            buffers: &self.starts,
            scratch: self.scratch.start(),
            scratch_bytes: bound.scratch_bytes,
            failure: &Mutex::new(None),
            bounds: None,
        };
        let mut outcome = Ok(());
        let mut reads = bound.first_reads.iter().peekable();
        for (number, (chain, launch)) in bound.launches.iter().enumerate() {
            let begun = reads.next_if(|(launch, _)| *launch == number).is_some();
            if let Some((_, ranges)) = reads.peek().filter(|_| begun || number == 0) {
                frame.pool.wanted().zip(ranges).for_each(|(wanted, range)| wanted.set(self.starts[PACKED], range));
            }
            let kernels = &program.plan.segments[segment].kernels[chain.clone()];
            let started = self.timings.is_some().then(Instant::now);
            let frame = Frame { bounds: bound.bounds.get(number), ..frame };
            let fence = Fence::new(&frame, self.own.iter().flatten().chain([&self.arena, &self.shared, &self.scratch]));
            // SAFETY: `bind` made room for every buffer of the segment, and for all that its kernels reserved. The
            // instance is borrowed mutably, so nothing else uses that memory.
            unsafe { launch.launch(&frame) };
            drop(fence);
            if let (Some(timings), Some(started)) = (&mut self.timings, started) {
                let time = started.elapsed();
                timings.extend(kernels.iter().map(|kernel| kernel.timing(&program.plan, sizes, time)).reduce(joined));
            }
            if let Some(failure) = frame.failure.lock().unwrap_or_else(PoisonError::into_inner).take() {
                outcome = outcome.and(Err(kernels[0].checks[failure.check].failure(failure.index, sizes)));
                // Undoing needs all that the segment saves.
                if program.plan.undo.is_empty() {
                    return outcome;
                }
            }
        }
        outcome
    }
}

/// An instance while it has loans. It gives the inputs their own memory back, even after a panic.
struct Lending<'a>(&'a mut Instance);

impl<'a> Lending<'a> {
    fn new(instance: &'a mut Instance, sizes: &[i64], loans: Loans<'a>) -> Result<Self> {
        let lending = Self(instance);
        // Kernels write only to the inputs that they update, whose bytes are cells.
        let read = loans.read.iter().map(|&(index, bytes)| (index, bytes.as_ptr().cast_mut(), bytes.len(), false));
        let updated = loans.updated.iter().map(|&(index, bytes)| (index, bytes.as_ptr() as *mut u8, bytes.len(), true));
        for (index, start, bytes, is_writable) in read.chain(updated) {
            let plan = &lending.0.program.plan;
            let (id, buffer) = (plan.inputs[index], &plan.buffers[plan.inputs[index]]);
            let fits = start.addr().is_multiple_of(buffer.dtype.size()) && buffer.bytes(sizes) == bytes as u64;
            ensure!(fits && is_writable == plan.updates(index), Argument, "input {index} cannot be borrowed");
            lending.0.demand.input(index, bytes as u64);
            lending.0.lent.push((id, start));
        }
        Ok(lending)
    }
}

impl Drop for Lending<'_> {
    fn drop(&mut self) {
        let Instance { lent, starts, own, .. } = self.0;
        for (buffer, _) in lent.drain(..) {
            starts[FIRST_BUFFER + buffer] = own[buffer].as_ref().map_or(std::ptr::null_mut(), Memory::start);
        }
    }
}

impl Machine for Instance {
    fn run_segment(&mut self, segment: usize, sizes: &[i64]) -> Result<()> {
        let program = self.program.clone();
        let fits = |bound: &Bound| program.symbols[segment].iter().all(|&symbol| bound.sizes[symbol] == sizes[symbol]);
        let bound = match self.segments[segment].take().filter(fits) {
            Some(bound) => bound,
            None => self.bind(&program, segment, sizes)?,
        };
        self.demand.segment(segment, bound.demand);
        let outcome = self.launch(&program, segment, &bound, sizes);
        self.segments[segment] = Some(bound);
        outcome
    }

    fn read(&mut self, signal: BufferId, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.contents(signal)[..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, signal: BufferId, bytes: &[u8]) -> Result<()> {
        self.reserve(signal, bytes.len()).map(|memory| memory.copy_from_slice(bytes))
    }

    fn timings(&mut self) -> Option<&mut Vec<Timing>> {
        self.timings.as_mut()
    }
}

impl Executor for Instance {
    fn input(&mut self, index: usize, bytes: usize) -> Result<&mut [u8]> {
        self.demand.input(index, bytes as u64);
        self.reserve(self.program.plan.inputs[index], bytes)
    }

    fn run(&mut self, sizes: &mut [i64], _transfer: Transfer) -> Result<()> {
        self.progress = Progress::default();
        self.program.clone().plan.run(self, sizes)
    }

    /// A run without the loan must work too, so the input's own memory must have its size. And the loan must not decide
    /// which kernels run, or that run would take other ways.
    fn borrows(&self, index: usize, bytes: usize) -> bool {
        let plan = &self.program.plan;
        plan.segments.len() == 1 && !plan.updates(index) && self.contents(plan.inputs[index]).len() == bytes
    }

    fn updates(&self, index: usize) -> bool {
        self.program.plan.updates(index)
    }

    fn run_lending(&mut self, sizes: &mut [i64], transfer: Transfer, loans: Loans) -> Result<()> {
        Lending::new(self, sizes, loans)?.0.run(sizes, transfer)
    }

    fn undo_lending(&mut self, sizes: &[i64], loans: Loans) -> Result<()> {
        Lending::new(self, sizes, loans)?.0.undo(sizes)
    }

    fn output(&self, index: usize, bytes: usize) -> &[u8] {
        &self.contents(self.program.plan.outputs[index])[..bytes]
    }

    fn preset_output(&mut self, index: usize, contents: &[u8]) -> Result<()> {
        self.reserve(self.program.plan.outputs[index], contents.len()).map(|memory| memory.copy_from_slice(contents))
    }

    fn read_guard(&mut self, index: usize, guard: Range<usize>) -> Result<Vec<u8>> {
        Ok(self.contents(self.program.plan.outputs[index])[guard].to_vec())
    }

    fn reset(&mut self) -> Result<()> {
        let variables = self.variables.iter().zip(self.program.plan.variables());
        variables.for_each(|(variable, (_, initial))| variable.write(initial.bytes()));
        Ok(())
    }

    fn undo(&mut self, sizes: &[i64]) -> Result<()> {
        self.program.clone().plan.take_back(self.progress, self, sizes)
    }

    fn trim(&mut self) -> bool {
        let own = self.own.iter().zip(&self.program.plan.buffers).filter(|(_, buffer)| buffer.home.is_transient());
        let blocks = own.filter_map(|(memory, _)| memory.as_ref()).chain([&self.arena, &self.shared, &self.scratch]);
        if !is_wasteful(blocks.map(|memory| memory.as_slice().len() as u64).sum(), self.demand.take()) {
            return false;
        }
        // Binding the segments again makes room for them, and sets the starts of their buffers.
        self.segments.fill_with(|| None);
        [&mut self.arena, &mut self.shared, &mut self.scratch].into_iter().for_each(Memory::clear);
        let own = self.own.iter_mut().zip(&self.program.plan.buffers).filter(|(_, buffer)| buffer.home.is_transient());
        own.for_each(|(memory, _)| *memory = None);
        true
    }

    fn profile(&mut self, sizes: &mut [i64]) -> Result<Vec<Timing>> {
        self.timings = Some(Vec::new());
        let outcome = self.run(sizes, Transfer::Resident);
        let timings = self.timings.take().unwrap_or_default();
        outcome.map(|()| timings)
    }
}
