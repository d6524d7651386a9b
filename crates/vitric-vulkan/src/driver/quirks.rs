//! Where a known driver is not to be taken at its word, or does better than Vulkan promises.

use ash::vk::{self, DriverId};
use vitric_spirv::{Hardware, Registers};

use super::architecture::Vendor;
use super::properties::{F32, Properties, on};

/// One such case, and what it changes in the description of a device.
#[derive(Debug)]
pub struct Quirk {
    /// What the driver or the GPU does.
    pub what: &'static str,
    /// Where that was read or seen.
    pub source: &'static str,
    applies: fn(&Properties) -> bool,
    change: fn(&mut Hardware),
}

static QUIRKS: [Quirk; 11] = [
    Quirk {
        what: "a multiply-add of f32 rounds once",
        source: "vitric's tests on an H100, driver 580",
        applies: |device| device.driver() == DriverId::NVIDIA_PROPRIETARY,
        change: |hardware| hardware.fused_multiply_add = true,
    },
    Quirk {
        what: "only for NVIDIA's driver is it known which invocation holds which elements of a matrix",
        source: "VK_KHR_cooperative_matrix leaves that to the driver",
        applies: |device| device.driver() != DriverId::NVIDIA_PROPRIETARY,
        change: |hardware| hardware.known_fragments = false,
    },
    Quirk {
        what: "the default subgroup of 32 leaves an invocation 32 or 64 registers, and the smallest 128",
        source: "spills in ANV's statistics for Iris Xe, Mesa 26.2",
        applies: |device| device.vendor() == Vendor::Intel,
        change: |hardware| hardware.subgroup = hardware.subgroup_range.map(|range| range.least),
    },
    Quirk {
        what: "Intel's compiler moves the loads of an unrolled loop to its top and spills them, and an untried one may too",
        source: "spills in ANV's statistics for Iris Xe, Mesa 26.2",
        applies: |device| device.vendor() == Vendor::Intel || device.registers() == Registers::FEW,
        change: |hardware| hardware.hoists_loads = true,
    },
    Quirk {
        what: "before Xe2, cooperative matrices are emulated or slower than plain arithmetic",
        source: "ggml's ggml_vk_khr_cooperative_matrix_support; llama.cpp#10597",
        applies: |device| device.vendor() == Vendor::Intel && !device.is_xe2_or_later(),
        change: drop_matrices,
    },
    Quirk {
        what: "AMD's own drivers offer cooperative matrices before RDNA 3, which has the first matrix units",
        source: "ggml's ggml_vk_khr_cooperative_matrix_support; llama.cpp#11074",
        // The mixed dot product came with the same generation.
        applies: |device| {
            [DriverId::AMD_PROPRIETARY, DriverId::AMD_OPEN_SOURCE].contains(&device.driver())
                && !on(device.dot_speeds.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated)
        },
        change: drop_matrices,
    },
    Quirk {
        what: "before Vega, keeping subnormal f32 splits each multiply-add in two",
        source: "RADV's code and estimate for the RX 580, Mesa 26.2",
        // Vega is the first with `f16` arithmetic.
        applies: |device| device.vendor() == Vendor::Amd && !on(device.features12.shader_float16),
        change: |hardware| hardware.controls[F32].subnormals = false,
    },
    Quirk {
        what: "an operation with NoContraction becomes a call of a function that is not optimised",
        source: "SPIRV-Cross's spirv_msl.cpp; SPIRV-Cross#1999",
        applies: |device| device.driver() == DriverId::MOLTENVK,
        change: |hardware| hardware.slow_no_contraction = true,
    },
    Quirk {
        what: "MoltenVK reports subgroups of 32 for AMD's and Intel's GPUs without asking Metal, which may use others",
        source: "MoltenVK's MVKDevice.mm",
        applies: |device| device.driver() == DriverId::MOLTENVK && device.vendor() != Vendor::Apple,
        change: |hardware| (hardware.subgroup, hardware.subgroup_range) = (None, None),
    },
    Quirk {
        what: "some 64-bit integer results are wrong",
        source: "vitric's tests on lavapipe 22.3; those from 23 to 25 have not been tried",
        applies: |device| {
            device.driver() == DriverId::MESA_LLVMPIPE && vk::api_version_major(device.core.driver_version) < 26
        },
        change: |hardware| hardware.int64 = false,
    },
    Quirk {
        what: "its compiler crashes on matrices unless subgroups have 8 invocations, and on 64-bit types if they have more",
        source: "vitric's tests on lavapipe 26.2",
        applies: |device| device.driver() == DriverId::MESA_LLVMPIPE && device.properties11.subgroup_size != 8,
        change: |hardware| {
            drop_matrices(hardware);
            let is_narrow = hardware.subgroup < Some(8);
            hardware.float64 &= is_narrow;
            hardware.int64 &= is_narrow;
        },
    },
];

fn drop_matrices(hardware: &mut Hardware) {
    hardware.matrix = None;
    hardware.bfloat_matrix = false;
    hardware.integer_matrix = None;
    hardware.known_fragments = false;
}

/// Corrects the description of a device. It gives the quirks that changed it.
pub(super) fn apply(device: &Properties, hardware: &mut Hardware) -> Vec<&'static Quirk> {
    let mut applied = Vec::new();
    for quirk in QUIRKS.iter().filter(|quirk| (quirk.applies)(device)) {
        let before = hardware.clone();
        (quirk.change)(hardware);
        applied.extend((*hardware != before).then_some(quirk));
    }
    hardware.threads = device.threads(hardware);
    applied
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `MVKDevice.mm` fills in on an M1.
    fn moltenvk() -> Properties {
        let mut m1 = Properties::default();
        (m1.core.vendor_id, m1.core.device_type) = (0x106b, vk::PhysicalDeviceType::INTEGRATED_GPU);
        m1.core.limits = vk::PhysicalDeviceLimits::default()
            .max_compute_work_group_invocations(1024)
            .max_compute_work_group_size([1024; 3])
            .max_compute_work_group_count([1 << 30; 3])
            .max_compute_shared_memory_size(32 << 10);
        m1.properties11 =
            m1.properties11.subgroup_size(32).subgroup_supported_operations(vk::SubgroupFeatureFlags::SHUFFLE);
        m1.properties12 = (m1.properties12.driver_id(DriverId::MOLTENVK))
            .denorm_behavior_independence(vk::ShaderFloatControlsIndependence::NONE)
            .rounding_mode_independence(vk::ShaderFloatControlsIndependence::NONE)
            .shader_signed_zero_inf_nan_preserve_float16(true)
            .shader_signed_zero_inf_nan_preserve_float32(true)
            .shader_rounding_mode_rte_float16(true)
            .shader_rounding_mode_rte_float32(true);
        m1.sizes = m1.sizes.min_subgroup_size(4).max_subgroup_size(32).max_compute_workgroup_subgroups(256);
        m1.size_control = m1.size_control.subgroup_size_control(true).compute_full_subgroups(true);
        m1.dot = m1.dot.shader_integer_dot_product(true);
        m1.features = m1.features.shader_int16(true).shader_int64(true);
        m1.features11 = m1.features11.storage_buffer16_bit_access(true);
        m1.features12 = m1.features12.shader_float16(true).shader_int8(true).storage_buffer8_bit_access(true);
        m1
    }

    /// A GPU of some vendor that can require subgroups from `least` to 32.
    fn gpu(vendor: u32, driver: DriverId, least: u32) -> Properties {
        let mut gpu = moltenvk();
        (gpu.core.vendor_id, gpu.properties12.driver_id) = (vendor, driver);
        gpu.sizes = (gpu.sizes.min_subgroup_size(least).max_compute_workgroup_subgroups(64))
            .required_subgroup_size_stages(vk::ShaderStageFlags::COMPUTE);
        gpu
    }

    fn described(device: &Properties, matrix: Option<[usize; 3]>) -> Hardware {
        let mut hardware = Hardware { matrix, ..device.hardware() };
        apply(device, &mut hardware);
        hardware
    }

    #[test]
    fn a_mac_has_subgroups_and_converts_f16_itself() {
        let mut mac = moltenvk();
        assert_eq!(Some(&described(&mac, None)), Hardware::recorded("m1-moltenvk"));
        mac.core.vendor_id = 0x1002;
        assert_eq!(described(&mac, None).subgroup, None);
    }

    #[test]
    fn intel_gets_the_subgroups_with_the_most_registers() {
        for (least, threads, matrix) in [(8, 512, None), (16, 1024, Some([8, 16, 16]))] {
            let intel = described(&gpu(0x8086, DriverId::INTEL_OPEN_SOURCE_MESA, least), Some([8, 16, 16]));
            assert_eq!((intel.subgroup, intel.threads, intel.matrix), (Some(least as usize), threads, matrix));
            assert_eq!(intel.register_budget(256), 128);
            assert_eq!(Hardware { subgroup: Some(32), ..intel }.register_budget(256), 4 * least as usize);
        }
    }

    #[test]
    fn amds_own_driver_is_believed_from_rdna_3_on() {
        let mut amd = gpu(0x1002, DriverId::AMD_PROPRIETARY, 32);
        let matrix = Some([16; 3]);
        assert_eq!(described(&amd, matrix).matrix, None);
        amd.dot_speeds.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated = vk::TRUE;
        assert_eq!(described(&amd, matrix).matrix, matrix);
    }

    #[test]
    fn an_unknown_gpu_has_few_registers() {
        assert_eq!(described(&gpu(0x1010, DriverId::IMAGINATION_PROPRIETARY, 32), None).registers, Registers::FEW);
    }
}
