//! The memory of one instance. It is allocated when it is first needed, and grows with the sizes that are seen,
//! until it is cleared.

use std::collections::BTreeMap;
use std::sync::Arc;

use vitric_ir::{DeviceMemory, Result, ensure};
use vitric_plan::{BufferId, Home, Placement};

use crate::Compiled;
use crate::driver::{ALIGNMENT, Buffer, Device, Image, Physical, Side};
use crate::resident::Resident;
use crate::textures::Texture;

/// What to allocate for a size that has grown. One that creeps up, as a sequence's does, should seldom allocate.
pub fn with_headroom(device: &Device, bytes: u64) -> u64 {
    bytes.saturating_add((bytes / 4).max(bytes.min(64 << 20))).min(device.physical.largest_allocation).max(bytes)
}

/// A buffer that can be replaced by a larger one.
#[derive(Default)]
pub struct Growing(Option<Buffer>);

impl Growing {
    /// Makes room for `bytes`. It says whether that took a new buffer, and so lost the contents.
    pub fn reserve(&mut self, device: &Arc<Device>, bytes: u64, side: Side) -> Result<bool> {
        self.reserve_growing(device, bytes, side, false)
    }

    /// As [`Self::reserve`]. A buffer that has grown, or `will_grow`, gets headroom unless the driver refuses that.
    fn reserve_growing(&mut self, device: &Arc<Device>, bytes: u64, side: Side, will_grow: bool) -> Result<bool> {
        if self.0.as_ref().is_some_and(|buffer| buffer.size >= bytes) {
            return Ok(false);
        }
        let has_grown = self.0.take().is_some();
        let ample = (has_grown || will_grow).then(|| Buffer::new(device, with_headroom(device, bytes), side));
        self.0 = Some(ample.and_then(Result::ok).map_or_else(|| Buffer::new(device, bytes, side), Ok)?);
        Ok(true)
    }

    /// The buffer, once room has been made.
    pub fn get(&self) -> Option<&Buffer> {
        self.0.as_ref()
    }

    /// As [`Self::get`].
    pub fn get_mut(&mut self) -> Option<&mut Buffer> {
        self.0.as_mut()
    }

    /// 0 until room has been made.
    pub fn address(&self) -> u64 {
        self.get().map_or(0, |buffer| buffer.address)
    }

    pub fn bytes(&self) -> &[u8] {
        self.get().map_or(&[], Buffer::bytes)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], Buffer::bytes_mut)
    }
}

/// All of an instance's tensors.
pub struct Memory {
    compiled: Arc<Compiled>,
    /// For each buffer of the plan that is not a constant, a variable or in the arena: what kernels use.
    pub own: Vec<Growing>,
    /// The other functions of a session may have the same ones.
    pub variables: BTreeMap<BufferId, Arc<Resident>>,
    /// The caller's tensors that stand in for updated inputs.
    lent: BTreeMap<BufferId, Arc<Resident>>,
    /// For each input and output: what the host uses, unless memory is unified.
    pub staged: Vec<Growing>,
    /// The arena, in blocks.
    arena: Vec<Growing>,
    /// The size of those in the last placement.
    block: u64,
    /// The least size of block that the driver has refused.
    refused: u64,
    images: Vec<Option<Image>>,
    /// What the passes of one kernel leave for each other, in turn.
    pub scratch: [Growing; 2],
    /// Changes whenever a buffer is replaced, which makes all recorded commands stale.
    pub generation: u64,
}

impl Memory {
    pub fn new(compiled: Arc<Compiled>, variables: &[Arc<dyn DeviceMemory>]) -> Result<Self> {
        ensure!(variables.len() == compiled.plan.variables().count(), Argument, "the state is of another model");
        let variables = compiled.plan.variables().zip(variables).map(|((id, initial), memory)| {
            Resident::sized(&compiled.gpu, memory, initial.bytes().len()).map(|resident| (id, resident))
        });
        let variables = variables.collect::<Result<_>>()?;
        let [own, staged] = [(); 2].map(|()| compiled.plan.buffers.iter().map(|_| Growing::default()).collect());
        let images = (0..compiled.textures.images).map(|_| None).collect();
        Ok(Self {
            compiled,
            own,
            variables,
            lent: BTreeMap::new(),
            staged,
            arena: Vec::new(),
            block: 1,
            refused: u64::MAX,
            images,
            scratch: Default::default(),
            generation: 0,
        })
    }

    fn physical(&self) -> &Physical {
        &self.compiled.device().physical
    }

    fn grow(&mut self, pick: impl FnOnce(&mut Self) -> &mut Growing, bytes: u64, side: Side) -> Result<()> {
        let device = self.compiled.device().clone();
        // Allocating takes longer than a call, so a model with dynamic sizes starts with room to grow.
        let is_dynamic = !self.compiled.plan.symbols.is_empty();
        let replaced = pick(self).reserve_growing(&device, bytes, side, is_dynamic);
        self.generation += u64::from(replaced != Ok(false));
        replaced.map(drop)
    }

    fn grow_image(&mut self, Texture { row, image }: Texture, bytes: u64) -> Result<()> {
        let needed = row.count_for(bytes);
        let most = self.physical().image_side;
        ensure!(needed <= most, Unsupported, "a tensor of {bytes} bytes is above the bound that the model gives it");
        let height = self.images[image].as_ref().map_or(0, |image| image.height);
        if height < needed {
            (self.images[image], self.generation) = (None, self.generation + 1);
            let ample = (height + height / 4).clamp(needed, most);
            self.images[image] = Image::several(self.compiled.device(), [(row, ample)])?.pop();
        }
        Ok(())
    }

    /// Has kernels use a caller's tensor for an updated input or, without one, the input's own memory.
    pub fn lend(&mut self, id: BufferId, tensor: Option<Arc<Resident>>) {
        let wanted = tensor.as_ref().map(Arc::as_ptr);
        let before = match tensor {
            Some(tensor) => self.lent.insert(id, tensor),
            None => self.lent.remove(&id),
        };
        self.generation += u64::from(before.as_ref().map(Arc::as_ptr) != wanted);
    }

    pub fn is_lent(&self, id: BufferId) -> bool {
        self.lent.contains_key(&id)
    }

    /// Makes room for a buffer that has memory of its own.
    pub fn reserve(&mut self, id: BufferId, bytes: u64) -> Result<()> {
        let texture = self.compiled.textures.of(id);
        let side = match self.compiled.plan.buffers[id].home {
            Home::Constant(_) | Home::Variable(_) | Home::Arena | Home::Row(_) => return Ok(()),
            Home::Updated(_) if self.is_lent(id) => None,
            Home::Carried if texture.is_some() => None,
            Home::Signal => Some(Side::Host),
            Home::Input(_) | Home::Updated(_) | Home::Output(_) if self.physical().unified => Some(Side::Host),
            Home::Input(_) | Home::Updated(_) | Home::Output(_) | Home::Carried => Some(Side::Device),
        };
        side.map_or(Ok(()), |side| self.grow(|memory| &mut memory.own[id], bytes, side))?;
        texture.map_or(Ok(()), |texture| self.grow_image(texture, bytes))
    }

    /// Makes room for an input or output to pass through on its way from or to the host, if it must.
    pub fn reserve_staging(&mut self, id: BufferId, bytes: u64) -> Result<()> {
        if self.physical().unified { Ok(()) } else { self.grow(|memory| &mut memory.staged[id], bytes, Side::Host) }
    }

    /// Where the host finds an input or output.
    pub fn on_host(&self, id: BufferId) -> &Growing {
        if self.physical().unified { &self.own[id] } else { &self.staged[id] }
    }

    /// As [`Self::on_host`].
    pub fn on_host_mut(&mut self, id: BufferId) -> &mut Growing {
        if self.physical().unified { &mut self.own[id] } else { &mut self.staged[id] }
    }

    /// The image of a tensor that is not a constant, once room has been made.
    pub fn image(&self, id: BufferId) -> Option<&Image> {
        self.images[self.compiled.textures.of(id)?.image].as_ref()
    }

    /// Places the buffers that a segment has in the arena, and makes room for them. Drivers do refuse sizes that are
    /// within their stated limit, so the blocks are then halved, as long as they hold the largest tensor.
    pub fn place(&mut self, segment: usize, sizes: &[i64]) -> Result<Placement> {
        let compiled = self.compiled.clone();
        let plan = &compiled.plan;
        let segment = &plan.segments[segment];
        let buffers = segment.kernels.iter().flat_map(|kernel| &kernel.buffers);
        let largest_tensor = buffers.map(|&id| plan.buffers[id].bytes(sizes)).max().unwrap_or(0).max(ALIGNMENT);
        loop {
            self.block = self.physical().largest_allocation;
            while self.block >= self.refused && self.block / 2 >= largest_tensor {
                self.block /= 2;
            }
            let placement = segment.place(plan, sizes, ALIGNMENT, self.block)?;
            let asked = placement.bytes.min(self.block);
            match self.reserve_arena(&placement) {
                Err(_) if asked < self.refused => {
                    self.refused = asked;
                    self.arena.clear();
                }
                reserved => return reserved.map(|()| placement),
            }
        }
    }

    fn reserve_arena(&mut self, placement: &Placement) -> Result<()> {
        let block = self.block;
        let blocks = placement.bytes.div_ceil(block) as usize;
        self.arena.resize_with(blocks.max(self.arena.len()), Growing::default);
        (0..blocks).try_for_each(|at| {
            self.grow(|memory| &mut memory.arena[at], block.min(placement.bytes - at as u64 * block), Side::Device)
        })
    }

    /// Makes room for what a pass leaves for the next.
    pub fn reserve_scratch(&mut self, bytes: u64) -> Result<()> {
        (0..2).filter(|_| bytes > 0).try_for_each(|at| self.grow(|memory| &mut memory.scratch[at], bytes, Side::Device))
    }

    /// The bytes that kernels have to work in, apart from weights and variables.
    pub fn held(&self) -> u64 {
        let own = self.own.iter().zip(&self.compiled.plan.buffers).filter(|(_, buffer)| buffer.home.is_transient());
        let buffers = own.map(|(own, _)| own).chain(&self.arena).chain(&self.scratch).filter_map(Growing::get);
        let images = self.images.iter().flatten().map(|image| image.height * image.row.bytes());
        buffers.map(|buffer| buffer.size).chain(images).sum()
    }

    /// Frees all but the variables.
    pub fn clear(&mut self) {
        let own = self.own.iter_mut().zip(&self.compiled.plan.buffers).filter(|(_, buffer)| buffer.home.is_transient());
        let buffers = own.map(|(own, _)| own).chain(&mut self.staged).chain(&mut self.arena).chain(&mut self.scratch);
        buffers.for_each(|buffer| buffer.0 = None);
        self.images.fill_with(|| None);
        self.generation += 1;
    }

    /// The address of a buffer that is not a constant. `placement` must be the last that [`Self::place`] gave.
    pub fn address(&self, id: BufferId, placement: &Placement) -> u64 {
        let block = self.block;
        match placement.offsets.get(&id) {
            Some(offset) => self.arena[(offset / block) as usize].address() + offset % block,
            None => {
                let resident = self.variables.get(&id).or(self.lent.get(&id));
                resident.map_or_else(|| self.own[id].address(), |it| it.buffer.address)
            }
        }
    }
}
