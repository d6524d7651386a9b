//! Which cooperative matrices a device has, and the features for them that `ash` does not know.

use std::ffi::{CStr, c_void};

use ash::khr;
use ash::vk::{self, ComponentTypeKHR as Type};
use vitric_ir::Result;
use vitric_spirv::{Hardware, MatrixShape};

use super::instance::offers;
use super::lent::link;
use super::{Instance, failed};

/// An extension's structure of features: a header, and so many flags.
#[repr(C)]
pub struct Features<const FLAGS: usize> {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    flags: [vk::Bool32; FLAGS],
}

// SAFETY: the only values are those of `Extension::features`, which have the layout that their `s_type` stands for.
unsafe impl<const FLAGS: usize> vk::ExtendsPhysicalDeviceFeatures2 for Features<FLAGS> {}
// SAFETY: likewise.
unsafe impl<const FLAGS: usize> vk::ExtendsDeviceCreateInfo for Features<FLAGS> {}

/// An extension, and which of its features kernels need.
pub struct Extension<const FLAGS: usize> {
    pub name: &'static CStr,
    s_type: i32,
    needed: [bool; FLAGS],
}

/// The type, and matrices of it, but not dot products.
pub const BFLOAT: Extension<3> =
    Extension { name: c"VK_KHR_shader_bfloat16", s_type: 1_000_141_000, needed: [true, false, true] };
const BFLOAT_TYPE: Type = Type::from_raw(1_000_141_000);

impl<const FLAGS: usize> Extension<FLAGS> {
    /// The structure that turns the needed features on.
    pub fn features(&self) -> Features<FLAGS> {
        Features {
            s_type: vk::StructureType::from_raw(self.s_type),
            p_next: std::ptr::null_mut(),
            flags: self.needed.map(Into::into),
        }
    }

    fn is_usable(
        &self,
        instance: &Instance,
        handle: vk::PhysicalDevice,
        extensions: &[vk::ExtensionProperties],
    ) -> bool {
        if !offers(extensions, self.name) {
            return false;
        }
        let mut features = Features { flags: [vk::FALSE; FLAGS], ..self.features() };
        let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
        // SAFETY: the handle is one of this instance's, and the device offers the structure's extension.
        unsafe { instance.raw.get_physical_device_features2(handle, &mut all) };
        self.is_granted(&features)
    }

    fn is_granted(&self, features: &Features<FLAGS>) -> bool {
        self.needed.iter().zip(features.flags).all(|(&needed, has)| !needed || has == vk::TRUE)
    }

    /// Whether a device that was made from `info` has the needed features.
    ///
    /// # Safety
    /// The chain of `info` must be valid.
    pub unsafe fn is_enabled(&self, info: &vk::DeviceCreateInfo) -> bool {
        // SAFETY: the chain is valid, as this function requires, and a structure of this type has this layout.
        unsafe { link(info, vk::StructureType::from_raw(self.s_type)) }
            .is_some_and(|features| self.is_granted(&features))
    }
}

/// Adds to `hardware` the largest matrices that a subgroup can multiply, and that tiles can be made of. The device must
/// offer `VK_KHR_cooperative_matrix`.
pub fn describe(
    instance: &Instance,
    handle: vk::PhysicalDevice,
    extensions: &[vk::ExtensionProperties],
    hardware: &mut Hardware,
) -> Result<()> {
    let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: the caller has seen that the device offers the extension.
    let offered = unsafe { extension.get_physical_device_cooperative_matrix_properties(handle) };
    let offered = offered.map_err(failed("list the device's matrix shapes"))?;
    let largest = |factor: Type, sum: Type, deepest: usize| -> Option<MatrixShape> {
        let plain =
            offered.iter().filter(|m| m.scope == vk::ScopeKHR::SUBGROUP && m.saturating_accumulation == vk::FALSE);
        let typed = plain.filter(|m| [m.a_type, m.b_type, m.c_type, m.result_type] == [factor, factor, sum, sum]);
        let shapes = typed.map(|m| [m.m_size, m.n_size, m.k_size].map(|size| size as usize));
        shapes
            .filter(|shape| {
                shape
                    .iter()
                    .zip([16, 16, deepest])
                    .all(|(size, most)| size.is_power_of_two() && (8..=most).contains(size))
            })
            .max()
    };
    hardware.matrix = largest(Type::FLOAT16, Type::FLOAT32, 16);
    if hardware.matrix.is_some() {
        hardware.bfloat_matrix = largest(BFLOAT_TYPE, Type::FLOAT32, 16) == hardware.matrix
            && BFLOAT.is_usable(instance, handle, extensions);
        hardware.integer_matrix = largest(Type::SINT8, Type::SINT32, 32);
        hardware.known_fragments = hardware.matrix == Some([16; 3]) && hardware.subgroup == Some(32);
    }
    Ok(())
}
