//! How the inputs of a call reach its kernels, and how its outputs leave them.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Result, Transfer};
use vitric_plan::{BufferId, is_wasteful};

use crate::driver::{Commands, Recorder};
use crate::memory::{Memory, with_headroom};
use crate::resident::Resident;
use crate::{Compiled, Gpu};

/// How many buffers of kept results an output remembers. A loop that feeds a result back has three in use at once.
const RECYCLED: usize = 3;

/// Where an input is.
#[derive(Clone)]
pub enum Source {
    /// So many bytes, in the instance's memory on the host's side.
    Host(u64),
    Device(Arc<Resident>),
}

/// The copies that come before a call's kernels.
pub struct Uploads {
    sources: Vec<Source>,
    commands: Commands,
    /// The generation of the memory that the commands are right for.
    recorded: Option<u64>,
}

/// The copies that come after them.
pub struct Downloads {
    /// For each output, the tensors that it was last kept in, the newest last.
    kept: Vec<Vec<Arc<Resident>>>,
    /// The size of each output in the last run.
    pub bytes: Vec<u64>,
    commands: Commands,
    /// The generation of the memory that the commands are right for, if they copy to the host.
    recorded: Option<u64>,
}

impl Uploads {
    pub fn new(compiled: &Compiled) -> Result<Self> {
        let sources = vec![Source::Host(0); compiled.plan.inputs.len()];
        Ok(Self { sources, commands: Commands::new(compiled.device())?, recorded: None })
    }

    /// Makes room for an input, and notes where the next run finds it.
    pub fn set(&mut self, memory: &mut Memory, id: BufferId, index: usize, source: Source) -> Result<()> {
        let (bytes, same) = match (&source, &self.sources[index]) {
            (Source::Host(new), old) => (*new, matches!(old, Source::Host(old) if old == new)),
            (Source::Device(new), old) => (new.size, matches!(old, Source::Device(old) if Arc::ptr_eq(old, new))),
        };
        memory.lend(id, None);
        if !same {
            (self.sources[index], self.recorded) = (Source::Host(0), None);
        }
        memory.reserve(id, bytes)?;
        if let Source::Host(_) = source {
            memory.reserve_staging(id, bytes)?;
        }
        self.sources[index] = source;
        Ok(())
    }

    /// The commands that bring the inputs to where kernels read them.
    pub fn prepare(&mut self, inputs: &[BufferId], memory: &Memory) -> Result<&mut Commands> {
        let sources = || inputs.iter().copied().zip(&self.sources).filter(|&(id, _)| !memory.is_lent(id));
        for (id, _) in sources().filter(|(_, source)| matches!(source, Source::Host(_))) {
            memory.on_host(id).get().map_or(Ok(()), |buffer| buffer.flush())?;
        }
        if self.recorded.take() != Some(memory.generation) {
            self.commands.record(|recorder| {
                let mut images = Vec::new();
                for (id, source) in sources() {
                    let (from, bytes) = match source {
                        Source::Host(bytes) => (memory.staged[id].get().map(|staged| (staged, 0)), *bytes),
                        Source::Device(resident) => (Some(resident.start()), resident.size),
                    };
                    let Some(own) = memory.own[id].get() else { continue };
                    from.into_iter().for_each(|from| recorder.copy(from, (own, 0), bytes));
                    images.extend(memory.image(id).map(|image| (own, image, bytes)));
                }
                if !images.is_empty() {
                    recorder.full_barrier();
                }
                images.into_iter().for_each(|(own, image, bytes)| recorder.fill_image((own, 0), (image, 0), bytes));
            })?;
        }
        self.recorded = Some(memory.generation);
        Ok(&mut self.commands)
    }
}

/// Records the copies of outputs, each of so many bytes, that are in images to their buffers.
fn unload_images(recorder: &mut Recorder, memory: &Memory, outputs: impl Iterator<Item = (BufferId, u64)>) {
    for (id, bytes) in outputs.unique() {
        if let Some((image, own)) = memory.image(id).zip(memory.own[id].get()) {
            recorder.read_image(image, own, bytes);
        }
    }
    recorder.full_barrier();
}

/// Puts a tensor of `bytes` that nobody else has at the end of `known`.
fn recycle(gpu: &Gpu, known: &mut Vec<Arc<Resident>>, bytes: u64) -> Result<()> {
    let free = known.iter().position(|resident| Arc::strong_count(resident) == 1).map(|at| known.remove(at));
    let resident = match free.and_then(Arc::into_inner) {
        // A small result must not keep a huge buffer alive.
        Some(resident) if is_wasteful(resident.buffer.size, bytes) => Resident::new(gpu, bytes, bytes)?,
        Some(mut resident) if resident.buffer.size >= bytes => {
            resident.size = bytes;
            resident
        }
        Some(_) => Resident::new(gpu, bytes, with_headroom(gpu.device(), bytes))?,
        None => Resident::new(gpu, bytes, bytes)?,
    };
    known.drain(..known.len().saturating_sub(RECYCLED - 1));
    known.push(Arc::new(resident));
    Ok(())
}

impl Downloads {
    pub fn new(compiled: &Compiled) -> Result<Self> {
        let count = compiled.plan.outputs.len();
        let commands = Commands::new(compiled.device())?;
        Ok(Self { kept: vec![Vec::new(); count], bytes: vec![0; count], commands, recorded: None })
    }

    /// Notes the outputs' sizes, and makes room for them where they are to go. No other buffer is replaced.
    pub fn reserve(
        &mut self,
        compiled: &Compiled,
        memory: &mut Memory,
        sizes: &[i64],
        transfer: Transfer,
    ) -> Result<()> {
        for (index, &id) in compiled.plan.outputs.iter().enumerate() {
            let bytes = compiled.plan.buffers[id].bytes(sizes);
            if std::mem::replace(&mut self.bytes[index], bytes) != bytes {
                self.recorded = None;
            }
            match transfer {
                _ if memory.is_lent(id) => {}
                Transfer::Host => memory.reserve_staging(id, bytes)?,
                Transfer::Keep => recycle(&compiled.gpu, &mut self.kept[index], bytes)?,
                Transfer::Resident => {}
            }
        }
        Ok(())
    }

    /// The commands that take the outputs from where kernels wrote them, to the host or to tensors of their own.
    pub fn prepare(&mut self, outputs: &[BufferId], memory: &Memory, keep: bool) -> Result<&mut Commands> {
        if self.recorded.take() != Some(memory.generation) || keep {
            let sized = || outputs.iter().copied().zip(self.bytes.iter().copied());
            self.commands.record(|recorder| {
                unload_images(recorder, memory, sized());
                for (index, (id, bytes)) in
                    sized().enumerate().unique_by(|&(index, (id, _))| if keep { index } else { id })
                {
                    let target =
                        if keep { self.kept[index].last().map(|kept| &kept.buffer) } else { memory.staged[id].get() };
                    if let Some((own, target)) = memory.own[id].get().zip(target).filter(|_| !memory.is_lent(id)) {
                        recorder.copy((own, 0), (target, 0), bytes);
                    }
                }
            })?;
        }
        self.recorded = (!keep).then_some(memory.generation);
        Ok(&mut self.commands)
    }

    /// Lets go of the tensors that outputs were kept in.
    pub fn clear(&mut self) {
        self.kept.iter_mut().for_each(Vec::clear);
    }

    /// The tensor that an output was last kept in.
    pub fn kept(&self, index: usize) -> Option<Arc<Resident>> {
        self.kept[index].last().cloned()
    }

    /// Copies an output of the last run over a tensor, and waits for that.
    pub fn overwrite(&mut self, memory: &Memory, id: BufferId, target: &Resident) -> Result<()> {
        self.recorded = None;
        self.commands.record(|recorder| {
            unload_images(recorder, memory, [(id, target.size)].into_iter());
            memory.own[id].get().into_iter().for_each(|own| recorder.copy((own, 0), target.start(), target.size));
        })?;
        self.commands.run(None, None)
    }
}
