//! An open device and its one queue.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;

use ash::{ext, khr, vk};
use vitric_ir::{Result, bail};
use vitric_spirv::DIRECT_PARAMETERS;

use super::instance::offers;
use super::physical::Physical;
use super::{Instance, failed};
use crate::Options;

/// A logical device. Everything made from it holds an `Arc` of it, so it is destroyed last.
pub struct Device {
    pub(super) raw: ash::Device,
    /// Vulkan leaves it to us to keep threads from using a queue at once.
    pub(super) queue: Mutex<vk::Queue>,
    /// The layout of every pipeline: push constants, and no descriptors.
    pub(super) layout: vk::PipelineLayout,
    /// How many pipelines have been made.
    pub compiled: AtomicUsize,
    pub physical: Physical,
    pub instance: Instance,
}

impl Device {
    /// Opens a device with just the features that its description lets kernels use.
    pub fn open(index: usize, options: Options) -> Result<Self> {
        let instance = Instance::new(options.validate)?;
        let mut all = instance.survey()?;
        if index >= all.len() {
            bail!(Device, "there is no Vulkan device {index}: the last is {}", all.len() - 1);
        }
        let mut physical = all.swap_remove(index);
        if let Some(reason) = &physical.adapter.unusable {
            bail!(Device, "Vulkan device {index} ({}) cannot be used: {reason}", physical.adapter.name);
        }
        if let Some(restrict) = options.restrict {
            restrict(&mut physical.hardware);
        }
        physical.largest_allocation = physical.largest_allocation.min(options.largest_allocation.unwrap_or(u64::MAX));
        let raw = create(&instance, &physical)?;
        // SAFETY: the device was created with one queue of this family.
        let queue = Mutex::new(unsafe { raw.get_device_queue(physical.family, 0) });
        let (layout, compiled) = Default::default();
        let mut device = Self { raw, queue, layout, compiled, physical, instance };
        let size = 8 * (DIRECT_PARAMETERS as u32 + 1);
        let ranges = [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size }];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: every device has this many bytes of push constants.
        device.layout =
            unsafe { device.raw.create_pipeline_layout(&info, None) }.map_err(failed("set up the device"))?;
        Ok(device)
    }
}

fn create(instance: &Instance, physical: &Physical) -> Result<ash::Device> {
    let hardware = &physical.hardware;
    let features = vk::PhysicalDeviceFeatures::default()
        .shader_int16(hardware.narrow_storage)
        .shader_int64(hardware.int64)
        .shader_float64(hardware.float64);
    let mut features11 =
        vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(hardware.narrow_storage);
    let mut features12 = vk::PhysicalDeviceVulkan12Features::default()
        .buffer_device_address(true)
        .storage_buffer8_bit_access(hardware.narrow_storage)
        .shader_int8(hardware.narrow_storage)
        .shader_float16(hardware.float16)
        .vulkan_memory_model(hardware.matrix.is_some());
    let mut size_control = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
        .compute_full_subgroups(true)
        .subgroup_size_control(physical.subgroups_vary);
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(physical.family).queue_priorities(&[1.0])];
    let mut info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_features(&features)
        .push_next(&mut features11)
        .push_next(&mut features12);
    let mut extensions = Vec::new();
    if hardware.subgroup.is_some() {
        extensions.push(ext::subgroup_size_control::NAME.as_ptr());
        info = info.push_next(&mut size_control);
    }
    if hardware.matrix.is_some() {
        extensions.push(khr::cooperative_matrix::NAME.as_ptr());
        info = info.push_next(&mut matrices);
    }
    if offers(&physical.extensions, khr::portability_subset::NAME) {
        extensions.push(khr::portability_subset::NAME.as_ptr());
    }
    // SAFETY: everything that `info` points to lives until the call returns.
    unsafe { instance.raw.create_device(physical.handle, &info.enabled_extension_names(&extensions), None) }
        .map_err(failed(format_args!("open {}", physical.adapter.name)))
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made from the device is gone, and every submission was waited for.
        unsafe {
            self.raw.destroy_pipeline_layout(self.layout, None);
            self.raw.destroy_device(None);
        }
    }
}
