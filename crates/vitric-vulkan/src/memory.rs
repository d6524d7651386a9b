//! The memory of one instance. It is allocated when it is first needed, and grows with the sizes that are seen.

use std::sync::Arc;

use vitric_ir::Result;
use vitric_plan::{BufferId, Home, Placement, Plan};

use crate::driver::{Buffer, Device, Side};

/// A buffer that can be replaced by a larger one.
#[derive(Default)]
pub struct Growing(Option<Buffer>);

impl Growing {
    /// Makes room for `bytes`. It says whether that took a new buffer, and so lost the contents.
    pub fn reserve(&mut self, device: &Arc<Device>, bytes: u64, side: Side) -> Result<bool> {
        let size = self.0.as_ref().map(|buffer| buffer.size);
        if size.is_some_and(|size| size >= bytes) {
            return Ok(false);
        }
        // A size that creeps up, as a sequence's does, should not allocate at every call.
        let ample = size.map_or(0, |size| (size + size / 4).min(device.physical.largest_allocation));
        self.0 = None;
        self.0 = Some(Buffer::new(device, bytes.max(ample), side)?);
        Ok(true)
    }

    /// The buffer, once room has been made.
    pub fn get(&self) -> Option<&Buffer> {
        self.0.as_ref()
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
    device: Arc<Device>,
    /// For each buffer of the plan that is neither a constant nor in the arena: what kernels use.
    pub own: Vec<Growing>,
    /// For each input and output: what the host uses.
    pub staged: Vec<Growing>,
    /// The arena, in blocks of the largest allocation.
    arena: Vec<Growing>,
    /// What the passes of one kernel leave for each other, in turn.
    pub scratch: [Growing; 2],
    /// Changes whenever a buffer is replaced, which makes all recorded commands stale.
    pub generation: u64,
}

impl Memory {
    pub fn new(device: Arc<Device>, plan: &Plan) -> Self {
        let none = || plan.buffers.iter().map(|_| Growing::default()).collect();
        Self { device, own: none(), staged: none(), arena: Vec::new(), scratch: Default::default(), generation: 0 }
    }

    fn grow(&mut self, pick: impl FnOnce(&mut Self) -> &mut Growing, bytes: u64, side: Side) -> Result<()> {
        let device = self.device.clone();
        let replaced = pick(self).reserve(&device, bytes, side);
        self.generation += u64::from(replaced != Ok(false));
        replaced.map(drop)
    }

    /// Makes room for a buffer that has memory of its own.
    pub fn reserve(&mut self, plan: &Plan, id: BufferId, bytes: u64) -> Result<()> {
        match plan.buffers[id].home {
            Home::Constant(_) | Home::Arena => Ok(()),
            Home::Signal => self.grow(|memory| &mut memory.own[id], bytes, Side::Host),
            Home::Variable(_) | Home::Carried => self.grow(|memory| &mut memory.own[id], bytes, Side::Device),
            Home::Input(_) | Home::Output(_) => {
                self.grow(|memory| &mut memory.own[id], bytes, Side::Device)?;
                self.grow(|memory| &mut memory.staged[id], bytes, Side::Host)
            }
        }
    }

    /// Makes room for the buffers that a segment has in the arena.
    pub fn reserve_arena(&mut self, placement: &Placement) -> Result<()> {
        let block = self.device.physical.largest_allocation;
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

    /// The address of a buffer that is not a constant.
    pub fn address(&self, id: BufferId, placement: &Placement) -> u64 {
        let block = self.device.physical.largest_allocation;
        match placement.offsets.get(&id) {
            Some(offset) => self.arena[(offset / block) as usize].address() + offset % block,
            None => self.own[id].address(),
        }
    }
}
