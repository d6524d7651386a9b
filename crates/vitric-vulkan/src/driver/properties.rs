//! What a driver says of a device.

use std::ffi::CStr;

use ash::{amd, arm, ext, khr, nv, vk};
use vitric_spirv::{DotProducts, FloatControls, Hardware, SubgroupRange};

use super::AdapterKind;
use super::instance::offers;

/// The position of `f32` in [`Hardware::controls`].
pub(super) const F32: usize = 1;

/// The structures that a driver fills in. Those that it does not know stay zero.
#[derive(Default)]
pub(super) struct Properties {
    pub core: vk::PhysicalDeviceProperties,
    pub properties11: vk::PhysicalDeviceVulkan11Properties<'static>,
    pub properties12: vk::PhysicalDeviceVulkan12Properties<'static>,
    pub sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    pub nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    pub amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    pub arm: vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM<'static>,
    pub dot_speeds: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    pub features: vk::PhysicalDeviceFeatures,
    pub features11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub features12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    pub matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    pub dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
}

pub(super) fn on(flag: vk::Bool32) -> bool {
    flag == vk::TRUE
}

pub(super) fn text<E>(name: Result<&CStr, E>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl Properties {
    pub fn ask(instance: &ash::Instance, handle: vk::PhysicalDevice, extensions: &[vk::ExtensionProperties]) -> Self {
        // SAFETY: the handle is one of this instance's.
        let mut all = Self { core: unsafe { instance.get_physical_device_properties(handle) }, ..Self::default() };
        if all.core.api_version < vk::API_VERSION_1_2 {
            return all;
        }
        let mut properties =
            vk::PhysicalDeviceProperties2::default().push_next(&mut all.properties11).push_next(&mut all.properties12);
        let mut features =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut all.features11).push_next(&mut all.features12);
        if offers(extensions, ext::subgroup_size_control::NAME) {
            properties = properties.push_next(&mut all.sizes);
            features = features.push_next(&mut all.size_control);
        }
        if offers(extensions, khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut all.matrices);
        }
        if offers(extensions, nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut all.nvidia);
        }
        if offers(extensions, amd::shader_core_properties2::NAME) {
            properties = properties.push_next(&mut all.amd);
        }
        if offers(extensions, arm::shader_core_builtins::NAME) {
            properties = properties.push_next(&mut all.arm);
        }
        if offers(extensions, khr::shader_integer_dot_product::NAME) {
            properties = properties.push_next(&mut all.dot_speeds);
            features = features.push_next(&mut all.dot);
        }
        // SAFETY: the chains hold only structures of Vulkan 1.2 and of extensions that the device offers.
        unsafe {
            instance.get_physical_device_properties2(handle, &mut properties);
            instance.get_physical_device_features2(handle, &mut features);
        }
        all.features = features.features;
        all
    }

    pub fn driver(&self) -> vk::DriverId {
        self.properties12.driver_id
    }

    pub fn kind(&self) -> AdapterKind {
        match self.core.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => AdapterKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => AdapterKind::Integrated,
            vk::PhysicalDeviceType::CPU => AdapterKind::Software,
            _ => AdapterKind::Other,
        }
    }

    pub fn unusable(&self, computes: bool) -> Option<String> {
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

    /// The default size, if pipelines can be held to full subgroups. Shaders are of SPIR-V 1.5, so the size then never
    /// varies, whether or not another can be required (VUID-VkPipelineShaderStageCreateInfo-flags-02759).
    fn subgroup(&self) -> Option<usize> {
        let shuffles = self.properties11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE);
        (shuffles && on(self.size_control.compute_full_subgroups)).then_some(self.properties11.subgroup_size as usize)
    }

    fn subgroup_range(&self) -> Option<SubgroupRange> {
        let can_require = on(self.size_control.subgroup_size_control)
            && self.sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
        let range =
            SubgroupRange { least: self.sizes.min_subgroup_size as usize, most: self.sizes.max_subgroup_size as usize };
        (can_require && self.subgroup().is_some() && range.least < range.most).then_some(range)
    }

    /// The most invocations in a workgroup, with the subgroups that a description has.
    pub fn threads(&self, hardware: &Hardware) -> usize {
        let limits = &self.core.limits;
        let mut threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]) as usize;
        if let Some(size) = hardware.subgroup.filter(|_| hardware.subgroup_range.is_some()) {
            threads = threads.min(size.saturating_mul(self.sizes.max_compute_workgroup_subgroups as usize));
        }
        1 << threads.max(1).ilog2()
    }

    /// About half a second's work for the slowest multiprocessors of this kind of device.
    pub fn submission_work(&self) -> u64 {
        (self.processors() as u64) << if self.kind() == AdapterKind::Discrete { 33 } else { 29 }
    }

    /// Those that the driver calls accelerated. A software driver has nothing to gain or lose, and uses all that it has.
    fn dot_products(&self) -> DotProducts {
        let is_real = |accelerated| {
            on(self.dot.shader_integer_dot_product) && (on(accelerated) || self.kind() == AdapterKind::Software)
        };
        DotProducts {
            signed: is_real(self.dot_speeds.integer_dot_product4x8_bit_packed_signed_accelerated),
            mixed: is_real(self.dot_speeds.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated),
        }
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
        // A mode is used only if all the widths that must agree have it. A type that shaders lack has no say.
        let exists = [on(self.features12.shader_float16), true, on(self.features.shader_float64)];
        let usable = |flags: [vk::Bool32; 3], independence, width: usize| {
            let must_agree = |&other: &usize| match independence {
                vk::ShaderFloatControlsIndependence::ALL => false,
                vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => width != F32 && other != F32,
                _ => true,
            };
            on(flags[width]) && (0..3).filter(must_agree).all(|other| on(flags[other]) || !exists[other])
        };
        [0, 1, 2].map(|width| FloatControls {
            special_values: on(special[width]),
            nearest_even: usable(nearest, p.rounding_mode_independence, width),
            subnormals: usable(subnormal, p.denorm_behavior_independence, width),
        })
    }

    /// The description that follows if the driver is taken at its word. Matrices take another query.
    pub fn hardware(&self) -> Hardware {
        let limits = &self.core.limits;
        let mut hardware = Hardware {
            processors: self.processors(),
            lanes: self.lanes(),
            fitted: self.is_fitted(),
            software: self.kind() == AdapterKind::Software,
            threads: 0,
            groups: limits.max_compute_work_group_count[0].min(i32::MAX as u32),
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            shared_per_processor: self.shared_per_processor(),
            registers: self.registers(),
            hoists_loads: false,
            subgroup: self.subgroup(),
            subgroup_range: self.subgroup_range(),
            emulated_subgroups: false,
            matrix: None,
            bfloat_matrix: false,
            integer_matrix: None,
            known_fragments: false,
            dot_products: self.dot_products(),
            float16: on(self.features12.shader_float16),
            float64: on(self.features.shader_float64),
            int64: on(self.features.shader_int64),
            narrow_storage: on(self.features11.storage_buffer16_bit_access)
                && on(self.features12.storage_buffer8_bit_access)
                && on(self.features.shader_int16)
                && on(self.features12.shader_int8),
            fused_multiply_add: false,
            slow_no_contraction: false,
            controls: self.controls(),
        };
        hardware.threads = self.threads(&hardware);
        hardware
    }
}
