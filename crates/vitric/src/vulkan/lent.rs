//! An application's own Vulkan device and buffers.
#![allow(unsafe_code)]

use vitric_ir::{DType, Result, byte_size, error};
use vitric_vulkan::{Gpu, VulkanHandles};

use crate::{Device, DeviceOptions, DeviceTensor};

impl Device {
    /// Runs models on a Vulkan device that the application has opened, and on one of its queues. A call sees all that
    /// was submitted to that queue before it. vitric destroys none of the handles.
    ///
    /// # Safety
    /// The handles must be valid and belong together. All but `create_info`, which is only read here, must outlive
    /// this device and all that is made from it. Nothing else may use the queue during a call into vitric.
    pub unsafe fn from_vulkan(handles: &VulkanHandles, options: &DeviceOptions) -> Result<Self> {
        // SAFETY: `borrow` needs valid handles that outlive the device, and the queue to itself, as this function does.
        let gpu = unsafe { Gpu::borrow(handles, &options.for_vulkan()) }?;
        Ok(Self::of_gpu(gpu, options.thread_count()?))
    }
}

impl DeviceTensor {
    /// A dense, row-major tensor that starts at a byte `offset` in the application's `VkBuffer`, on a device from
    /// [`Device::from_vulkan`]. It can be an argument or a destination, and is copied on the device in either case.
    ///
    /// # Safety
    /// The buffer must be of that device, bound to memory, large enough, and usable on the queue's family as the
    /// source and the destination of transfers. It must stay so for as long as the tensor or a clone is used.
    pub unsafe fn from_vulkan_buffer(
        device: &Device,
        buffer: u64,
        offset: u64,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let gpu = device.gpu("a Vulkan buffer is used")?;
        let bytes =
            byte_size(dtype, shape).ok_or_else(|| error!(Argument, "a tensor of {dtype}{shape:?} is too large"))?;
        // SAFETY: by this function's contract, the buffer is of this device and holds `bytes` from `offset` on.
        let memory = unsafe { gpu.borrow_buffer(buffer, offset, bytes) }?;
        Ok(Self::on_gpu(device, dtype, shape, memory))
    }
}
