//! What a device says of itself, and what follows from that for vitric.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};
use itertools::Itertools;
use vitric_ir::Result;
use vitric_spirv::{FloatControls, Hardware};

use super::instance::offers;
use super::{Instance, failed, matrices};

/// Kernels index with signed 32-bit numbers, and a driver may compute byte offsets in 32 bits too.
const LARGEST_ALLOCATION: u64 = 1 << 31;

/// The vendors whose GPUs cache images better than buffers: Arm and Qualcomm.
const IMAGE_VENDORS: [u32; 2] = [0x13b5, 0x5143];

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
    /// Why vitric cannot run on it, if it cannot.
    pub unusable: Option<String>,
}

/// An adapter, with all that is needed to open it.
pub struct Physical {
    pub adapter: Adapter,
    pub hardware: Hardware,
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
    /// Tells this model of device, with this build of its driver, from all others.
    pub identity: ([u32; 3], [[u8; vk::UUID_SIZE]; 2]),
    pub(super) handle: vk::PhysicalDevice,
    pub(super) extensions: Vec<vk::ExtensionProperties>,
    pub(super) memory: vk::PhysicalDeviceMemoryProperties,
    pub(super) family: u32,
    /// Whether a pipeline must ask for [`Hardware::subgroup`], because the device has other sizes too.
    pub(super) subgroups_vary: bool,
    /// The bits of a timestamp that count, and the nanoseconds in one tick.
    pub(super) clock: (u32, f32),
}

/// The structures that a driver fills in. Those that it does not know stay zero.
#[derive(Default)]
struct Report {
    core: vk::PhysicalDeviceProperties,
    properties11: vk::PhysicalDeviceVulkan11Properties<'static>,
    properties12: vk::PhysicalDeviceVulkan12Properties<'static>,
    sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    features: vk::PhysicalDeviceFeatures,
    features11: vk::PhysicalDeviceVulkan11Features<'static>,
    features12: vk::PhysicalDeviceVulkan12Features<'static>,
    size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
}

pub(super) fn on(flag: vk::Bool32) -> bool {
    flag == vk::TRUE
}

fn text<E>(name: Result<&CStr, E>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl Report {
    fn ask(instance: &ash::Instance, handle: vk::PhysicalDevice, extensions: &[vk::ExtensionProperties]) -> Self {
        // SAFETY: the handle is one of this instance's.
        let mut report = Self { core: unsafe { instance.get_physical_device_properties(handle) }, ..Self::default() };
        if report.core.api_version < vk::API_VERSION_1_2 {
            return report;
        }
        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut report.properties11)
            .push_next(&mut report.properties12);
        let mut features =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut report.features11).push_next(&mut report.features12);
        if offers(extensions, ext::subgroup_size_control::NAME) {
            properties = properties.push_next(&mut report.sizes);
            features = features.push_next(&mut report.size_control);
        }
        if offers(extensions, khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut report.matrices);
        }
        if offers(extensions, nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut report.nvidia);
        }
        if offers(extensions, amd::shader_core_properties2::NAME) {
            properties = properties.push_next(&mut report.amd);
        }
        // SAFETY: the chains hold only structures of Vulkan 1.2 and of extensions that the device offers.
        unsafe {
            instance.get_physical_device_properties2(handle, &mut properties);
            instance.get_physical_device_features2(handle, &mut features);
        }
        report.features = features.features;
        report
    }

    fn kind(&self) -> AdapterKind {
        match self.core.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => AdapterKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => AdapterKind::Integrated,
            vk::PhysicalDeviceType::CPU => AdapterKind::Software,
            _ => AdapterKind::Other,
        }
    }

    fn unusable(&self, computes: bool) -> Option<String> {
        let version = self.core.api_version;
        if version < vk::API_VERSION_1_2 {
            let (major, minor) = (vk::api_version_major(version), vk::api_version_minor(version));
            Some(format!("it has Vulkan {major}.{minor}, and vitric needs 1.2"))
        } else if !on(self.features12.buffer_device_address) {
            Some("it lacks bufferDeviceAddress".into())
        } else {
            (!computes).then(|| "it has no compute queue".into())
        }
    }

    fn subgroups_vary(&self) -> bool {
        self.sizes.min_subgroup_size != self.sizes.max_subgroup_size
    }

    fn subgroup(&self) -> Option<usize> {
        let compute = vk::ShaderStageFlags::COMPUTE;
        let shuffles = self.properties11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE);
        let can_ask =
            on(self.size_control.subgroup_size_control) && self.sizes.required_subgroup_size_stages.contains(compute);
        let fixed = on(self.size_control.compute_full_subgroups) && (can_ask || !self.subgroups_vary());
        (shuffles && fixed).then_some(self.properties11.subgroup_size as usize)
    }

    /// Only NVIDIA and AMD say how many there are. For the others, a typical count will do.
    fn processors(&self) -> usize {
        match (self.nvidia.shader_sm_count.max(self.amd.active_compute_unit_count), self.kind()) {
            (0, AdapterKind::Software) => 1,
            (0, AdapterKind::Discrete) => 32,
            (0, _) => 8,
            (count, _) => count as usize,
        }
    }

    /// About half a second's work for the slowest multiprocessors of this kind of device.
    fn submission_work(&self) -> u64 {
        (self.processors() as u64) << if self.kind() == AdapterKind::Discrete { 33 } else { 29 }
    }

    fn controls(&self) -> [FloatControls; 3] {
        let p = &self.properties12;
        let special = [
            p.shader_signed_zero_inf_nan_preserve_float16,
            p.shader_signed_zero_inf_nan_preserve_float32,
            p.shader_signed_zero_inf_nan_preserve_float64,
        ];
        let nearest = [
            p.shader_rounding_mode_rte_float16,
            p.shader_rounding_mode_rte_float32,
            p.shader_rounding_mode_rte_float64,
        ];
        let subnormal =
            [p.shader_denorm_preserve_float16, p.shader_denorm_preserve_float32, p.shader_denorm_preserve_float64];
        // Where the widths are not independent, a mode is used only if all of them have it.
        let usable = |flags: [vk::Bool32; 3], independence, width: usize| {
            on(flags[width]) && (independence == vk::ShaderFloatControlsIndependence::ALL || flags.into_iter().all(on))
        };
        [0, 1, 2].map(|width| FloatControls {
            special_values: on(special[width]),
            nearest_even: usable(nearest, p.rounding_mode_independence, width),
            subnormals: usable(subnormal, p.denorm_behavior_independence, width),
        })
    }

    fn hardware(&self) -> Hardware {
        let (limits, subgroup) = (&self.core.limits, self.subgroup());
        let mut threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]) as usize;
        if let Some(size) = subgroup.filter(|_| self.subgroups_vary()) {
            threads = threads.min(size.saturating_mul(self.sizes.max_compute_workgroup_subgroups as usize));
        }
        // Lavapipe 22 gets some 64-bit arithmetic wrong, and 26 does not. Those between have not been tried.
        let is_old_lavapipe = self.properties12.driver_id == vk::DriverId::MESA_LLVMPIPE
            && vk::api_version_major(self.core.driver_version) < 26;
        Hardware {
            processors: self.processors(),
            software: self.kind() == AdapterKind::Software,
            threads: 1 << threads.max(1).ilog2(),
            groups: limits.max_compute_work_group_count[0].min(i32::MAX as u32),
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            subgroup,
            matrix: None,
            bfloat_matrix: false,
            integer_matrix: None,
            matrix_rows: false,
            float16: on(self.features12.shader_float16),
            float64: on(self.features.shader_float64),
            int64: on(self.features.shader_int64) && !is_old_lavapipe,
            narrow_storage: on(self.features11.storage_buffer16_bit_access)
                && on(self.features12.storage_buffer8_bit_access)
                && on(self.features.shader_int16)
                && on(self.features12.shader_int8),
            fused_multiply_add: self.properties12.driver_id == vk::DriverId::NVIDIA_PROPRIETARY,
            controls: self.controls(),
        }
    }
}

impl Physical {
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
        let report = Report::ask(&instance.raw, handle, &extensions);
        // A queue without graphics has cheaper barriers, and does not hold up the desktop.
        let computing = families.iter().positions(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family = computing.min_by_key(|&at| {
            (families[at].timestamp_valid_bits == 0, families[at].queue_flags.contains(vk::QueueFlags::GRAPHICS))
        });
        let mut hardware = report.hardware();
        let has_matrices = on(report.matrices.cooperative_matrix) && on(report.features12.vulkan_memory_model);
        if has_matrices && hardware.float16 && hardware.subgroup.is_some() {
            matrices::describe(instance, handle, (&extensions, report.properties12.driver_id), &mut hardware)?;
        }
        let driver = [report.properties12.driver_name_as_c_str(), report.properties12.driver_info_as_c_str()].map(text);
        let adapter = Adapter {
            index,
            name: text(report.core.device_name_as_c_str()),
            driver: driver.join(" ").trim().into(),
            kind: report.kind(),
            unusable: report.unusable(family.is_some()),
        };
        let core = &report.core;
        Ok(Self {
            most_allocations: core.limits.max_memory_allocation_count,
            image_side: core.limits.max_image_dimension2_d.min(1 << 14).into(),
            images: IMAGE_VENDORS.contains(&core.vendor_id),
            unified: matches!(adapter.kind, AdapterKind::Integrated | AdapterKind::Software),
            submission_work: report.submission_work(),
            identity: (
                [core.vendor_id, core.device_id, core.driver_version],
                [core.pipeline_cache_uuid, report.properties11.driver_uuid],
            ),
            adapter,
            hardware,
            largest_allocation: 1
                << report.properties11.max_memory_allocation_size.clamp(1, LARGEST_ALLOCATION).ilog2(),
            handle,
            extensions,
            memory,
            family: family.unwrap_or(0) as u32,
            subgroups_vary: report.subgroups_vary(),
            clock: (family.map_or(0, |at| families[at].timestamp_valid_bits), report.core.limits.timestamp_period),
        })
    }
}
