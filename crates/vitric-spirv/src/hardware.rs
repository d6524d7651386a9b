//! What kernels need to know about a device.

/// The `M x N x K` of a cooperative matrix product.
pub type MatrixShape = [usize; 3];

/// The float controls that a device accepts for one width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatControls {
    /// NaN, infinities and signed zeros can be kept.
    pub special_values: bool,
    /// Rounding to nearest even can be asked for.
    pub nearest_even: bool,
    /// Subnormal numbers can be kept.
    pub subnormals: bool,
}

/// A description of a device. Kernels are generated from this alone, so a weaker device can be tested on a
/// stronger one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// How many multiprocessors there are to fill. It only guides the choice of tiles.
    pub processors: usize,
    /// Whether shaders are compiled for a CPU. That takes seconds for a long one, so they are kept short.
    pub software: bool,
    /// The most invocations in a workgroup.
    pub threads: usize,
    /// The most workgroups along the first axis of a grid.
    pub groups: u32,
    /// The bytes of shared memory in a workgroup.
    pub shared_bytes: usize,
    /// The size of a subgroup, if pipelines can be held to full subgroups of that size, and these can shuffle.
    pub subgroup: Option<usize>,
    /// The cooperative matrices of `f16` with `f32` sums. They need `subgroup` and `float16`, and the next three need them.
    pub matrix: Option<MatrixShape>,
    /// Whether there are matrices of `bf16` in the same shape.
    pub bfloat_matrix: bool,
    /// The matrices of `i8` with `i32` sums. They need `narrow_storage`.
    pub integer_matrix: Option<MatrixShape>,
    /// Whether sums can be reduced by rows and become factors without leaving the registers, with an equal share
    /// of the elements in each invocation (`VK_NV_cooperative_matrix2`).
    pub matrix_rows: bool,
    /// Whether shaders have an `f16` type.
    pub float16: bool,
    /// Whether shaders have an `f64` type.
    pub float64: bool,
    /// Whether shaders have an `i64` type. Without one it is emulated.
    pub int64: bool,
    /// Whether a multiply-add of `f32` is known to round once, which Vulkan does not promise.
    pub fused_multiply_add: bool,
    /// Whether single bytes and pairs of bytes can be loaded and stored.
    pub narrow_storage: bool,
    /// The controls for `f16`, `f32` and `f64`.
    pub controls: [FloatControls; 3],
}

impl Hardware {
    /// This device, cut down to the least that Vulkan 1.2 allows.
    #[must_use]
    pub fn minimum(&self) -> Self {
        Self {
            threads: 128,
            groups: 65_535,
            shared_bytes: 16 << 10,
            subgroup: None,
            matrix: None,
            bfloat_matrix: false,
            integer_matrix: None,
            matrix_rows: false,
            float16: false,
            float64: false,
            int64: false,
            fused_multiply_add: false,
            narrow_storage: false,
            ..self.clone()
        }
    }
}
