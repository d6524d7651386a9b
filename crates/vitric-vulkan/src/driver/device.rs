//! An open device and its one queue.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::{ext, khr, vk};
use vitric_ir::{Result, bail};
use vitric_spirv::DIRECT_PARAMETERS;

use super::allocation::Heaps;
use super::instance::{alone, offers};
use super::matrices::BFLOAT;
use super::physical::Physical;
use super::{Instance, descriptors, failed, fork, statistics};
use crate::Options;

/// A logical device. Everything made from it holds an `Arc` of it, so it is destroyed last.
pub struct Device {
    pub(super) raw: ash::Device,
    /// Vulkan leaves it to us to keep threads from using a queue at once.
    queue: Mutex<vk::Queue>,
    /// The layout of every pipeline: push constants and, if tensors may be in images, one descriptor set.
    pub(super) layout: vk::PipelineLayout,
    pub(super) set_layout: vk::DescriptorSetLayout,
    /// How many blocks of memory there are.
    pub(super) allocations: AtomicU32,
    pub(super) heaps: Heaps,
    /// For what the compiler says of a pipeline, if the device was opened with that.
    pub(super) statistics: Option<statistics::Functions>,
    lost: AtomicBool,
    /// Whether it belongs to an application, which has commands of its own on the queue.
    pub lent: bool,
    pub physical: Physical,
    _instance: Arc<Instance>,
}

impl Device {
    /// Opens a device with just the features that its description lets kernels use.
    pub fn open(instance: Arc<Instance>, index: usize, options: &Options) -> Result<Self> {
        let mut all = instance.survey()?;
        if index >= all.len() {
            bail!(Device, "there is no Vulkan device {index}: the last is {}", all.len() - 1);
        }
        let mut physical = all.swap_remove(index);
        physical.check_usable()?;
        physical.restrict(options);
        let raw = create(&instance, &physical)?;
        Self::new(instance, physical, raw, None)
    }

    /// With a `queue`, the device is an application's.
    pub(super) fn new(
        instance: Arc<Instance>,
        physical: Physical,
        raw: ash::Device,
        queue: Option<vk::Queue>,
    ) -> Result<Self> {
        let lent = queue.is_some();
        // SAFETY: a device of ours was created with one queue of this family.
        let queue = Mutex::new(queue.unwrap_or_else(|| unsafe { raw.get_device_queue(physical.family, 0) }));
        let has_statistics = !lent && offers(&physical.extensions, khr::pipeline_executable_properties::NAME);
        let statistics = has_statistics.then(|| statistics::Functions::new(&instance.raw, &raw));
        let mut device = Self {
            raw,
            queue,
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            allocations: AtomicU32::new(0),
            heaps: Heaps::default(),
            statistics,
            lost: AtomicBool::new(false),
            lent,
            physical,
            _instance: instance,
        };
        device.lay_out().map_err(failed("set up the device"))?;
        Ok(device)
    }

    fn lay_out(&mut self) -> Result<(), vk::Result> {
        if self.physical.images {
            self.set_layout = descriptors::layout(&self.raw)?;
        }
        let size = 8 * (DIRECT_PARAMETERS as u32 + 1);
        let ranges = [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size }];
        let sets = &[self.set_layout][..usize::from(self.physical.images)];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges).set_layouts(sets);
        // SAFETY: every device has this many bytes of push constants.
        self.layout = unsafe { self.raw.create_pipeline_layout(&info, None) }?;
        Ok(())
    }

    /// Whether the device has been lost. It then never runs anything again, but can be opened anew.
    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// The queue, for this thread alone.
    pub(super) fn queue(&self) -> Result<MutexGuard<'_, vk::Queue>, vk::Result> {
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_lost() { Err(vk::Result::ERROR_DEVICE_LOST) } else { Ok(queue) }
    }

    /// After a run has failed, waits for whatever of it is under way, so that its memory can be freed or used again.
    pub(super) fn recover(&self, cause: vk::Result) {
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the queue is locked. On a lost device the wait ends too.
        let waited = unsafe { self.raw.queue_wait_idle(*queue) };
        self.lost.fetch_or(cause == vk::Result::ERROR_DEVICE_LOST || waited.is_err(), Ordering::Relaxed);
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
        .vulkan_memory_model(hardware.matrix.is_some())
        // With that model on, atomics in shaders that do not use it need this too.
        .vulkan_memory_model_device_scope(hardware.matrix.is_some());
    let mut size_control = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
        .compute_full_subgroups(true)
        .subgroup_size_control(hardware.subgroup_range.is_some());
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default().shader_integer_dot_product(true);
    let mut bfloat = BFLOAT.features();
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(physical.family).queue_priorities(&[1.0])];
    let mut info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_features(&features)
        .push_next(&mut features11)
        .push_next(&mut features12);
    let mut extensions = Vec::new();
    if hardware.native_subgroup().is_some() {
        extensions.push(ext::subgroup_size_control::NAME.as_ptr());
        info = info.push_next(&mut size_control);
    }
    if hardware.dot_products.any() {
        extensions.push(khr::shader_integer_dot_product::NAME.as_ptr());
        info = info.push_next(&mut dot);
    }
    if hardware.matrix.is_some() && !hardware.emulated_subgroups {
        extensions.push(khr::cooperative_matrix::NAME.as_ptr());
        info = info.push_next(&mut matrices);
        if hardware.bfloat_matrix {
            extensions.push(BFLOAT.name.as_ptr());
            info = info.push_next(&mut bfloat);
        }
    }
    let mut statistics =
        vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default().pipeline_executable_info(true);
    if offers(&physical.extensions, khr::pipeline_executable_properties::NAME) {
        extensions.push(khr::pipeline_executable_properties::NAME.as_ptr());
        info = info.push_next(&mut statistics);
    }
    if offers(&physical.extensions, khr::portability_subset::NAME) {
        extensions.push(khr::portability_subset::NAME.as_ptr());
    }
    let _alone = alone();
    // SAFETY: everything that `info` points to lives until the call returns.
    unsafe { instance.raw.create_device(physical.handle, &info.enabled_extension_names(&extensions), None) }
        .inspect(|_| vitric_fork::spare_children_earlier_handlers())
        .map_err(failed(format_args!("open {}", physical.adapter.name)))
}

impl Drop for Device {
    fn drop(&mut self) {
        if fork::is_inherited() {
            return;
        }
        let _alone = alone();
        // SAFETY: all that was made from the device is gone, and every submission was waited for.
        unsafe {
            self.raw.destroy_pipeline_layout(self.layout, None);
            self.raw.destroy_descriptor_set_layout(self.set_layout, None);
            if !self.lent {
                self.raw.destroy_device(None);
            }
        }
    }
}
