//! A device that an application has opened, and lends.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, Handle, TaggedStructure};
use vitric_ir::{Result, ensure, error};
use vitric_spirv::{DotProducts, Hardware};

use super::matrices::BFLOAT;
use super::physical::Physical;
use super::properties::on;
use super::{Device, Instance};
use crate::Options;

/// The handles of an application's own Vulkan device.
#[derive(Clone, Copy, Debug)]
pub struct VulkanHandles {
    /// The `vkGetInstanceProcAddr` that the application uses.
    pub get_instance_proc_addr: *const c_void,
    /// The `VkInstance`, made for Vulkan 1.2 or later.
    pub instance: *mut c_void,
    /// The `VkPhysicalDevice`.
    pub physical_device: *mut c_void,
    /// The `VkDevice`.
    pub device: *mut c_void,
    /// The `VkDeviceCreateInfo` that it was made from. Kernels use only the features that are enabled there, and
    /// `bufferDeviceAddress` must be.
    pub create_info: *const c_void,
    /// A `VkQueue` that can compute.
    pub queue: *mut c_void,
    /// The index of that queue's family.
    pub queue_family: u32,
}

/// The structure of a type in the chain of `info`.
///
/// # Safety
/// The chain must be valid, and `T` must be that type.
pub(super) unsafe fn link<T>(info: &vk::DeviceCreateInfo, s_type: vk::StructureType) -> Option<T> {
    // SAFETY: every link begins as a `BaseInStructure` does, and is of the type that it says.
    unsafe {
        let first = info.p_next.cast::<vk::BaseInStructure>();
        let mut links = std::iter::successors(Some(first), |link| link.as_ref().map(|link| link.p_next));
        links.find(|link| link.as_ref().is_some_and(|link| link.s_type == s_type)).map(|link| link.cast::<T>().read())
    }
}

/// As [`link`], but without such a structure every feature is off.
///
/// # Safety
/// The chain must be valid.
unsafe fn chained<T: TaggedStructure + Default>(info: &vk::DeviceCreateInfo) -> T {
    // SAFETY: the chain is valid, and `T` is the structure that its own type stands for.
    unsafe { link(info, T::STRUCTURE_TYPE) }.unwrap_or_default()
}

/// The description of a device, without what was not enabled on it.
///
/// # Safety
/// `info` and all that it points to must be valid.
unsafe fn enabled(physical: &Physical, info: &vk::DeviceCreateInfo) -> Result<Hardware> {
    // SAFETY: the chain is valid, as this function requires, and each structure is asked for by its own type.
    let (core, v11, v12, v13) = unsafe {
        (
            info.p_enabled_features.as_ref().copied().unwrap_or(chained::<vk::PhysicalDeviceFeatures2>(info).features),
            chained::<vk::PhysicalDeviceVulkan11Features>(info),
            chained::<vk::PhysicalDeviceVulkan12Features>(info),
            chained::<vk::PhysicalDeviceVulkan13Features>(info),
        )
    };
    // SAFETY: as above.
    let (addresses, sizes, matrices, dot) = unsafe {
        (
            chained::<vk::PhysicalDeviceBufferDeviceAddressFeatures>(info),
            chained::<vk::PhysicalDeviceSubgroupSizeControlFeatures>(info),
            chained::<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>(info),
            chained::<vk::PhysicalDeviceShaderIntegerDotProductFeatures>(info),
        )
    };
    // SAFETY: as above.
    let bfloat = unsafe { BFLOAT.is_enabled(info) };
    let has_addresses = on(v12.buffer_device_address | addresses.buffer_device_address);
    ensure!(has_addresses, Device, "the application's device was made without bufferDeviceAddress");
    let all = &physical.hardware;
    let has_size = on(v13.subgroup_size_control | sizes.subgroup_size_control) || all.subgroup_range.is_none();
    let subgroup = all.subgroup.filter(|_| has_size && on(v13.compute_full_subgroups | sizes.compute_full_subgroups));
    let float16 = all.float16 && on(v12.shader_float16);
    let has_matrices = subgroup.is_some() && float16 && on(matrices.cooperative_matrix & v12.vulkan_memory_model);
    let has_dot_products = on(v13.shader_integer_dot_product | dot.shader_integer_dot_product);
    let narrow = [v11.storage_buffer16_bit_access, v12.storage_buffer8_bit_access, core.shader_int16, v12.shader_int8];
    let narrow_storage = narrow.into_iter().all(on);
    Ok(Hardware {
        fitted: all.fitted,
        threads: all.threads,
        groups: all.groups,
        shared_bytes: all.shared_bytes,
        fused_multiply_add: all.fused_multiply_add,
        subgroup,
        subgroup_range: subgroup.and(all.subgroup_range),
        matrix: all.matrix.filter(|_| has_matrices),
        bfloat_matrix: all.bfloat_matrix && has_matrices && bfloat,
        integer_matrix: all.integer_matrix.filter(|_| has_matrices && narrow_storage),
        known_fragments: all.known_fragments && has_matrices,
        dot_products: if has_dot_products { all.dot_products } else { DotProducts::NONE },
        float16,
        float64: all.float64 && on(core.shader_float64),
        int64: all.int64 && on(core.shader_int64),
        narrow_storage,
        ..all.minimum()
    })
}

impl Device {
    /// Takes an application's device on loan. It is never destroyed here.
    ///
    /// # Safety
    /// The handles must be valid and belong together, and the device must outlive all that is made from it.
    pub unsafe fn borrow(handles: &VulkanHandles, options: &Options) -> Result<Self> {
        let VulkanHandles { get_instance_proc_addr, instance, physical_device, device, create_info, queue, .. } =
            *handles;
        let given = [get_instance_proc_addr, instance, physical_device, device, create_info, queue];
        ensure!(given.iter().all(|handle| !handle.is_null()), Argument, "a handle of the Vulkan device is null");
        // SAFETY: none of the handles is null. This function requires that each is live and of its field's type, and
        // that the device was made from this instance and `create_info`.
        unsafe {
            let get_instance_proc_addr =
                std::mem::transmute::<*const c_void, vk::PFN_vkGetInstanceProcAddr>(get_instance_proc_addr);
            let entry = ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr });
            let instance = Arc::new(Instance::borrow(entry, Handle::from_raw(instance as u64)));
            let found = instance.survey()?.into_iter().find(|found| found.handle.as_raw() == physical_device as u64);
            let mut physical = found.ok_or_else(|| error!(Argument, "the physical device is not of that instance"))?;
            physical.check_usable()?;
            physical.use_family(&instance, handles.queue_family)?;
            physical.hardware = enabled(&physical, &*create_info.cast())?;
            physical.restrict(options);
            let raw = ash::Device::load(instance.raw.fp_v1_0(), Handle::from_raw(device as u64));
            Self::new(instance, physical, raw, Some(Handle::from_raw(queue as u64)))
        }
    }
}
