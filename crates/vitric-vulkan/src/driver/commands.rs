//! Command buffers, which are recorded once and then run any number of times.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use vitric_ir::Result;

use super::{AdapterKind, Buffer, Device, Pipeline, Timestamps, failed};

/// Being woken costs as long as a small model takes, so a wait begins by asking again and again for this long.
const SPIN: Duration = Duration::from_millis(5);

/// A command buffer with its own pool and fence, so that any thread can use it.
///
/// Whoever replaces a buffer or pipeline that was recorded must record again before the next run.
pub struct Commands {
    device: Arc<Device>,
    pool: vk::CommandPool,
    raw: vk::CommandBuffer,
    fence: vk::Fence,
}

/// Commands while they are recorded.
pub struct Recorder<'a> {
    device: &'a Device,
    raw: vk::CommandBuffer,
}

impl Commands {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let (pool, raw, fence) = Default::default();
        let mut commands = Self { device: device.clone(), pool, raw, fence };
        commands.allocate().map_err(failed("make a command buffer"))?;
        Ok(commands)
    }

    fn allocate(&mut self) -> Result<(), vk::Result> {
        let (device, family) = (&self.device.raw, self.device.physical.family);
        // SAFETY: the device is alive, and has a queue of this family.
        unsafe {
            self.pool =
                device.create_command_pool(&vk::CommandPoolCreateInfo::default().queue_family_index(family), None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
            self.raw = device.allocate_command_buffers(&info)?[0];
            self.fence = device.create_fence(&vk::FenceCreateInfo::default(), None)?;
        }
        Ok(())
    }

    /// Replaces the commands. What they write is visible afterwards, to the host and to all later commands.
    pub fn record(&mut self, write: impl FnOnce(&Recorder)) -> Result<()> {
        let (device, recorder) = (&self.device.raw, Recorder { device: &self.device, raw: self.raw });
        // SAFETY: the last run has been waited for, and `&mut self` keeps other threads from the pool.
        let recorded = unsafe {
            device
                .reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty())
                .and_then(|()| device.begin_command_buffer(self.raw, &vk::CommandBufferBeginInfo::default()))
                .and_then(|()| {
                    write(&recorder);
                    recorder.full_barrier();
                    device.end_command_buffer(self.raw)
                })
        };
        recorded.map_err(failed("record commands"))
    }

    /// Runs these commands, between those `before` and `after` them, in one submission, and waits for it.
    pub fn run(&mut self, before: Option<&mut Self>, after: Option<&mut Self>) -> Result<()> {
        let all = [
            before.as_ref().map_or(self.raw, |other| other.raw),
            self.raw,
            after.as_ref().map_or(self.raw, |other| other.raw),
        ];
        let all = &all[usize::from(before.is_none())..2 + usize::from(after.is_some())];
        self.submit(all).and_then(|()| self.wait()).map_err(failed("run the model"))
    }

    fn submit(&self, buffers: &[vk::CommandBuffer]) -> Result<(), vk::Result> {
        let queue = self.device.queue.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the queue is locked, the buffers are recorded, and neither they nor the fence are in use.
        unsafe {
            self.device.raw.reset_fences(&[self.fence])?;
            self.device.raw.queue_submit(*queue, &[vk::SubmitInfo::default().command_buffers(buffers)], self.fence)
        }
    }

    fn wait(&self) -> Result<(), vk::Result> {
        // A software driver needs the processor for itself.
        let (device, spins) = (&self.device.raw, self.device.physical.adapter.kind != AdapterKind::Software);
        let started = Instant::now();
        // SAFETY: the fence has been submitted.
        unsafe {
            while spins && started.elapsed() < SPIN {
                if device.get_fence_status(self.fence)? {
                    return Ok(());
                }
            }
            device.wait_for_fences(&[self.fence], true, u64::MAX)
        }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // SAFETY: the last run has been waited for, and null handles are ignored.
        unsafe {
            self.device.raw.destroy_fence(self.fence, None);
            self.device.raw.destroy_command_pool(self.pool, None);
        }
    }
}

impl Recorder<'_> {
    fn memory_barrier(&self, (from, written): (Stage, Access), (to, used): (Stage, Access)) {
        let barrier = vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(used);
        // SAFETY: the buffer is being recorded, and the accesses belong to the stages.
        unsafe {
            self.device.raw.cmd_pipeline_barrier(self.raw, from, to, vk::DependencyFlags::empty(), &[barrier], &[], &[])
        };
    }

    /// Makes later dispatches wait for earlier ones, and see what they wrote.
    pub fn barrier(&self) {
        let used = Access::SHADER_READ | Access::SHADER_WRITE;
        self.memory_barrier((Stage::COMPUTE_SHADER, Access::SHADER_WRITE), (Stage::COMPUTE_SHADER, used));
    }

    /// As [`Self::barrier`], for copies and the host too.
    pub fn full_barrier(&self) {
        let (stages, written) =
            (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE);
        let used = written | Access::SHADER_READ | Access::TRANSFER_READ | Access::HOST_READ;
        self.memory_barrier((stages, written), (stages | Stage::HOST, used));
    }

    /// Copies `size` bytes from an offset in one buffer to an offset in another.
    pub fn copy(&self, (source, src_offset): (&Buffer, u64), (target, dst_offset): (&Buffer, u64), size: u64) {
        assert!(src_offset + size <= source.size && dst_offset + size <= target.size, "a copy leaves its buffers");
        if size > 0 {
            let region = vk::BufferCopy { src_offset, dst_offset, size };
            // SAFETY: the buffer is being recorded, and the region lies in both buffers.
            unsafe { self.device.raw.cmd_copy_buffer(self.raw, source.raw, target.raw, &[region]) };
        }
    }

    /// Runs so many workgroups, in as many rows of the grid as that takes.
    pub fn dispatch(&self, pipeline: &Pipeline, constants: &[u64], groups: u32) {
        let (device, row) = (&self.device.raw, self.device.physical.hardware.groups);
        // SAFETY: the buffer is being recorded, the constants are those that the shader asked for, and the grid is
        // within the device's limits.
        unsafe {
            device.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            if !constants.is_empty() {
                let (stage, bytes) = (vk::ShaderStageFlags::COMPUTE, bytemuck::cast_slice(constants));
                device.cmd_push_constants(self.raw, self.device.layout, stage, 0, bytes);
            }
            device.cmd_dispatch(self.raw, groups.min(row), groups.div_ceil(row), 1);
        }
    }

    /// Notes the time at which all earlier commands are done.
    pub fn timestamp(&self, timestamps: &Timestamps, position: usize) {
        assert!(position < timestamps.count, "there is no such timestamp");
        // SAFETY: the buffer is being recorded, and the query exists. All are reset before the first is written.
        unsafe {
            if position == 0 {
                self.device.raw.cmd_reset_query_pool(self.raw, timestamps.raw, 0, timestamps.count as u32);
            }
            self.device.raw.cmd_write_timestamp(self.raw, Stage::BOTTOM_OF_PIPE, timestamps.raw, position as u32);
        }
    }
}
