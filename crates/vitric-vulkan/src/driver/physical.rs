//! A device of this machine, and all that is known of it before it is opened.

use ash::vk;
use itertools::Itertools;
use vitric_ir::Result;
use vitric_spirv::Hardware;

use super::architecture::Vendor;
use super::properties::{Properties, on, text};
use super::quirks::{self, Quirk};
use super::{Instance, failed, matrices};

/// Kernels index with signed 32-bit numbers, and a driver may compute byte offsets in 32 bits too.
const LARGEST_ALLOCATION: u64 = 1 << 31;

/// The vendors whose GPUs cache images better than buffers.
const IMAGE_VENDORS: [Vendor; 2] = [Vendor::Arm, Vendor::Qualcomm];

/// What kind of device an adapter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdapterKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A driver that runs on the CPU.
    Software,
    /// A virtual GPU, or one that does not say.
    Other,
}

/// A Vulkan device of this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    /// Its position in the loader's list.
    pub index: usize,
    /// The name of the device.
    pub name: String,
    /// The name and version of its driver.
    pub driver: String,
    /// What kind of device it is.
    pub kind: AdapterKind,
    /// The multiply-adds of `f32` that it does in a cycle, if its size is known.
    pub lanes: Option<usize>,
    /// Why vitric cannot run on it, if it cannot.
    pub unusable: Option<String>,
}

/// An adapter, with all that is needed to open it.
pub struct Physical {
    pub adapter: Adapter,
    pub hardware: Hardware,
    /// What was changed in that description, from what the driver says.
    pub quirks: Vec<&'static Quirk>,
    pub largest_allocation: u64,
    pub(super) most_allocations: u32,
    /// The most texels along either side of an image.
    pub image_side: u64,
    /// Whether tensors are kept in images where they can be.
    pub images: bool,
    /// Whether the device works in the host's memory, so that nothing need be staged.
    pub unified: bool,
    /// The multiply-adds that one submission may hold.
    pub submission_work: u64,
    pub identity: Identity,
    pub(super) handle: vk::PhysicalDevice,
    pub(super) extensions: Vec<vk::ExtensionProperties>,
    pub(super) memory: vk::PhysicalDeviceMemoryProperties,
    pub(super) family: u32,
    pub(super) clock: Clock,
}

/// Tells one model of device, with one build of its driver, from all others.
#[derive(Hash)]
pub struct Identity {
    vendor: u32,
    device: u32,
    driver_version: u32,
    pipeline_cache: [u8; vk::UUID_SIZE],
    driver: [u8; vk::UUID_SIZE],
}

/// How a queue's timestamps are read.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The bits that count. It is 0 if the queue has no timestamps.
    pub bits: u32,
    /// The nanoseconds in one tick.
    pub period: f32,
}

impl Physical {
    /// The memory that tensors can be in. Only where that is the host's may they be in several heaps.
    pub fn memory_bytes(&self) -> u64 {
        let heaps = self.memory.memory_heaps_as_slice().iter();
        if self.unified {
            return heaps.map(|heap| heap.size).sum();
        }
        heaps
            .filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
            .map(|heap| heap.size)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn describe(instance: &Instance, index: usize, handle: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: the handle is one of this instance's.
        let (extensions, families, memory) = unsafe {
            (
                instance.raw.enumerate_device_extension_properties(handle),
                instance.raw.get_physical_device_queue_family_properties(handle),
                instance.raw.get_physical_device_memory_properties(handle),
            )
        };
        let extensions = extensions.map_err(failed("list a device's extensions"))?;
        let properties = Properties::ask(&instance.raw, handle, &extensions);
        // A queue without graphics has cheaper barriers, and does not hold up the desktop.
        let computing = families.iter().positions(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family = computing.min_by_key(|&at| {
            (families[at].timestamp_valid_bits == 0, families[at].queue_flags.contains(vk::QueueFlags::GRAPHICS))
        });
        let mut hardware = properties.hardware();
        let has_model =
            properties.features12.vulkan_memory_model & properties.features12.vulkan_memory_model_device_scope;
        let has_matrices = on(properties.matrices.cooperative_matrix) && on(has_model);
        if has_matrices && hardware.float16 && hardware.subgroup.is_some() {
            matrices::describe(instance, handle, &extensions, &mut hardware)?;
        }
        let quirks = quirks::apply(&properties, &mut hardware);
        let driver =
            [properties.properties12.driver_name_as_c_str(), properties.properties12.driver_info_as_c_str()].map(text);
        let adapter = Adapter {
            index,
            name: text(properties.core.device_name_as_c_str()),
            driver: driver.join(" ").trim().into(),
            kind: properties.kind(),
            lanes: properties.known_processors().map(|processors| processors * properties.lanes()),
            unusable: properties.unusable(family.is_some()),
        };
        let core = &properties.core;
        Ok(Self {
            most_allocations: core.limits.max_memory_allocation_count,
            image_side: core.limits.max_image_dimension2_d.min(1 << 14).into(),
            images: IMAGE_VENDORS.contains(&properties.vendor()),
            unified: matches!(adapter.kind, AdapterKind::Integrated | AdapterKind::Software),
            submission_work: properties.submission_work(),
            identity: Identity {
                vendor: core.vendor_id,
                device: core.device_id,
                driver_version: core.driver_version,
                pipeline_cache: core.pipeline_cache_uuid,
                driver: properties.properties11.driver_uuid,
            },
            adapter,
            hardware,
            quirks,
            largest_allocation: 1
                << properties.properties11.max_memory_allocation_size.clamp(1, LARGEST_ALLOCATION).ilog2(),
            handle,
            extensions,
            memory,
            family: family.unwrap_or(0) as u32,
            clock: Clock {
                bits: family.map_or(0, |at| families[at].timestamp_valid_bits),
                period: core.limits.timestamp_period,
            },
        })
    }
}
