//! What real drivers report of real GPUs, so that their kernels can be generated and read on any machine.
//!
//! To record one, copy the first line of `vitric inspect MODEL --emit spirv --device vulkan` there.

use crate::{DotProducts, FloatControls, Hardware, Registers, SubgroupRange};

const ALL_CONTROLS: FloatControls = FloatControls { special_values: true, nearest_even: true, subnormals: true };
const NO_SUBNORMALS: FloatControls = FloatControls { subnormals: false, ..ALL_CONTROLS };
const NO_CONTROLS: FloatControls = FloatControls { special_values: false, nearest_even: false, subnormals: false };

/// NVIDIA's driver 580, on an H200, which is the same chip with more memory.
const H100: Hardware = Hardware {
    processors: 132,
    lanes: 128,
    fitted: true,
    software: false,
    threads: 1024,
    groups: i32::MAX as u32,
    shared_bytes: 48 << 10,
    shared_per_processor: 100 << 10,
    registers: Registers::new(255, 65_536),
    hoists_loads: false,
    subgroup: Some(32),
    subgroup_range: None,
    emulated_subgroups: false,
    matrix: Some([16, 16, 16]),
    bfloat_matrix: true,
    integer_matrix: Some([16, 16, 32]),
    known_fragments: true,
    dot_products: DotProducts { signed: true, mixed: true },
    float16: true,
    float64: true,
    int64: true,
    fused_multiply_add: true,
    slow_no_contraction: false,
    narrow_storage: true,
    controls: [ALL_CONTROLS, NO_SUBNORMALS, NO_SUBNORMALS],
};

/// RADV of Mesa 26.2.
const RADEON_7900: Hardware = Hardware {
    processors: 96,
    lanes: 64,
    fitted: false,
    shared_bytes: 64 << 10,
    shared_per_processor: 64 << 10,
    registers: Registers::new(256, 65_536),
    subgroup: Some(64),
    subgroup_range: Some(SubgroupRange { least: 32, most: 64 }),
    bfloat_matrix: false,
    integer_matrix: Some([16, 16, 16]),
    known_fragments: false,
    fused_multiply_add: false,
    controls: [ALL_CONTROLS; 3],
    ..H100
};

/// RADV of Mesa 26.2.
const RADEON_580: Hardware = Hardware {
    processors: 36,
    subgroup_range: None,
    matrix: None,
    integer_matrix: None,
    dot_products: DotProducts::NONE,
    float16: false,
    controls: [NO_CONTROLS, NO_SUBNORMALS, ALL_CONTROLS],
    ..RADEON_7900
};

/// RADV of Mesa 26.2.
const RENOIR: Hardware = Hardware { processors: 7, float16: true, controls: [ALL_CONTROLS; 3], ..RADEON_580 };

/// ANV of Mesa 26.2.
const IRIS_XE: Hardware = Hardware {
    processors: 6,
    lanes: 128,
    threads: 512,
    shared_bytes: 48 << 10,
    shared_per_processor: 128 << 10,
    registers: Registers { per_invocation: 128, per_subgroup: 1024, per_processor: 114_688 },
    hoists_loads: true,
    subgroup: Some(8),
    subgroup_range: Some(SubgroupRange { least: 8, most: 32 }),
    matrix: None,
    integer_matrix: None,
    float64: false,
    ..RADEON_7900
};

/// Honeykrisp of Mesa 26.2.
const M1: Hardware = Hardware {
    processors: 8,
    lanes: 128,
    shared_bytes: 32 << 10,
    registers: Registers::new(128, 53_248),
    subgroup: Some(32),
    float16: true,
    float64: false,
    controls: [ALL_CONTROLS, NO_SUBNORMALS, NO_CONTROLS],
    ..RADEON_580
};

/// The same chip under macOS. These are the values in MoltenVK's `MVKDevice.mm` of August 2026.
const M1_MOLTENVK: Hardware = Hardware {
    groups: 1 << 30,
    slow_no_contraction: true,
    controls: [NO_SUBNORMALS, NO_SUBNORMALS, NO_CONTROLS],
    ..M1
};

/// Turnip of Mesa 26.2.
const ADRENO_740: Hardware = Hardware {
    groups: 65_535,
    shared_per_processor: 32 << 10,
    registers: Registers::new(192, 49_152),
    subgroup: Some(128),
    subgroup_range: Some(SubgroupRange { least: 64, most: 128 }),
    dot_products: DotProducts { signed: false, mixed: true },
    controls: [NO_SUBNORMALS, NO_SUBNORMALS, NO_CONTROLS],
    ..M1
};

/// The values for the tenth architecture in PanVK's `panvk_vX_physical_device.c`. The kernel tells it the cores and the
/// size of a workgroup, so these are only typical.
const MALI_G610: Hardware = Hardware {
    processors: 4,
    lanes: 64,
    threads: 512,
    groups: 65_535,
    shared_per_processor: 32 << 10,
    registers: Registers::FEW,
    hoists_loads: true,
    subgroup: Some(16),
    dot_products: DotProducts { signed: true, mixed: false },
    controls: [ALL_CONTROLS, ALL_CONTROLS, FloatControls { subnormals: true, ..NO_CONTROLS }],
    ..M1
};

impl Hardware {
    /// Each recorded GPU with its name.
    pub const RECORDED: &[(&str, Hardware)] = &[
        ("h100", H100),
        ("radeon-7900", RADEON_7900),
        ("radeon-580", RADEON_580),
        ("renoir", RENOIR),
        ("iris-xe", IRIS_XE),
        ("m1", M1),
        ("m1-moltenvk", M1_MOLTENVK),
        ("adreno-740", ADRENO_740),
        ("mali-g610", MALI_G610),
    ];

    /// The recorded GPU of this name.
    pub fn recorded(name: &str) -> Option<&'static Self> {
        Self::RECORDED.iter().find(|(own, _)| *own == name).map(|(_, hardware)| hardware)
    }
}
