//! Buffers, each with an allocation of its own.

use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk::{self, MemoryPropertyFlags as Flags};
use vitric_ir::{Result, ensure};

use super::{Device, failed};

/// Every tensor starts at a multiple of this, and owns the bytes up to the next.
pub const ALIGNMENT: u64 = 256;

/// Whose memory a buffer is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Device,
    /// Mapped and coherent. Shaders reach it too, but perhaps slowly.
    Host,
}

/// A buffer that shaders reach by its address. It must outlive the submissions that use it.
pub struct Buffer {
    device: Arc<Device>,
    pub(super) raw: vk::Buffer,
    memory: vk::DeviceMemory,
    mapped: Option<NonNull<u8>>,
    pub address: u64,
    pub size: u64,
}

// SAFETY: the mapping belongs to this buffer alone, and is written only through `&mut self`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// The best of the memory types whose bits are set in `allowed`. Vulkan promises one for each side.
fn memory_type(memory: &vk::PhysicalDeviceMemoryProperties, allowed: u32, side: Side) -> u32 {
    let mappable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    // The host reads uncached memory many times more slowly.
    let wishes = match side {
        Side::Device => [Flags::DEVICE_LOCAL, Flags::empty()],
        Side::Host => [mappable | Flags::HOST_CACHED, mappable],
    };
    let grants =
        |wish, at: u32| allowed >> at & 1 == 1 && memory.memory_types[at as usize].property_flags.contains(wish);
    wishes.into_iter().find_map(|wish| (0..memory.memory_type_count).find(|&at| grants(wish, at))).unwrap_or(0)
}

impl Buffer {
    /// A buffer of at least `bytes`. On the host's side it starts as zeros.
    pub fn new(device: &Arc<Device>, bytes: u64, side: Side) -> Result<Self> {
        let limit = device.physical.largest_allocation;
        ensure!(bytes <= limit, Unsupported, "a tensor of {bytes} bytes is above the device's limit of {limit}");
        let size = bytes.max(1).next_multiple_of(ALIGNMENT);
        let (raw, memory) = Default::default();
        let mut buffer = Self { device: device.clone(), raw, memory, mapped: None, address: 0, size };
        buffer.allocate(side).map_err(failed(format_args!("allocate {size} bytes")))?;
        Ok(buffer)
    }

    /// If this fails, dropping the buffer frees what there is so far.
    fn allocate(&mut self, side: Side) -> Result<(), vk::Result> {
        use vk::BufferUsageFlags as Usage;
        let (device, physical) = (&self.device.raw, &self.device.physical);
        let usage = Usage::SHADER_DEVICE_ADDRESS | Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        // SAFETY: each call uses only the handles made just before it, and the memory is as the buffer requires.
        unsafe {
            self.raw = device.create_buffer(&vk::BufferCreateInfo::default().size(self.size).usage(usage), None)?;
            let needs = device.get_buffer_memory_requirements(self.raw);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(memory_type(&physical.memory, needs.memory_type_bits, side))
                .push_next(&mut flags);
            self.memory = device.allocate_memory(&info, None)?;
            device.bind_buffer_memory(self.raw, self.memory, 0)?;
            self.address = device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(self.raw));
            if side == Side::Host {
                let mapped =
                    device.map_memory(self.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())?.cast::<u8>();
                mapped.write_bytes(0, self.size as usize);
                self.mapped = NonNull::new(mapped);
            }
        }
        Ok(())
    }

    /// The contents, or nothing if they are on the device's side.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `size` bytes are mapped and initialised. The device uses them only while a submission is waited for.
        self.mapped.map_or(&[], |start| unsafe { std::slice::from_raw_parts(start.as_ptr(), self.size as usize) })
    }

    /// As [`Self::bytes`].
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` excludes other borrows.
        self.mapped
            .map_or(&mut [], |start| unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), self.size as usize) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: every submission has been waited for, and null handles are ignored.
        unsafe {
            self.device.raw.destroy_buffer(self.raw, None);
            self.device.raw.free_memory(self.memory, None);
        }
    }
}
