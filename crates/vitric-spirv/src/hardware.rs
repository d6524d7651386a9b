//! What kernels need to know about a device.

/// The `M x N x K` of a cooperative matrix product.
pub type MatrixShape = [usize; 3];

/// The float controls that a device accepts for one width, and that do not slow it down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatControls {
    /// NaN, infinities and signed zeros can be kept.
    pub special_values: bool,
    /// Rounding to nearest even can be asked for.
    pub nearest_even: bool,
    /// Subnormal numbers can be kept.
    pub subnormals: bool,
}

/// How many registers of 32 bits a shader can use before it spills to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// The most that one invocation can name.
    pub per_invocation: usize,
    /// The most that the invocations of a subgroup have together. On Intel's GPUs a wider subgroup so leaves each fewer.
    pub per_subgroup: usize,
    /// Those of a multiprocessor, which all its workgroups share.
    pub per_processor: usize,
}

impl Registers {
    /// For a GPU whose registers do not depend on the size of its subgroups.
    pub const fn new(per_invocation: usize, per_processor: usize) -> Self {
        Self { per_invocation, per_subgroup: per_processor, per_processor }
    }

    /// What a GPU is taken to have if nothing is known of it: as few as a phone's.
    pub const FEW: Self = Self::new(64, 32_768);
}

/// The sizes of subgroup that a pipeline can require: the powers of two from one bound to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubgroupRange {
    /// The smallest size.
    pub least: usize,
    /// The largest.
    pub most: usize,
}

/// Which dot products of four packed bytes (`VK_KHR_shader_integer_dot_product`) are single instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DotProducts {
    /// Of signed bytes with signed bytes (`OpSDot`).
    pub signed: bool,
    /// Of signed bytes with unsigned ones (`OpSUDot`).
    pub mixed: bool,
}

impl DotProducts {
    /// A device without them.
    pub const NONE: Self = Self { signed: false, mixed: false };

    /// Whether shaders may use the extension. Its other instructions then work too, but take several steps.
    pub fn any(self) -> bool {
        self.signed || self.mixed
    }
}

/// A description of a device. Kernels are generated from this alone, so a weaker device can be tested on a
/// stronger one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// How many multiprocessors there are to fill. It only guides the choice of tiles.
    pub processors: usize,
    /// The multiply-adds of `f32` that one of them does in a cycle.
    pub lanes: usize,
    /// Whether the prices of the [cost model](crate::cost) were fitted on this GPU.
    pub fitted: bool,
    /// Whether shaders are compiled for a CPU. That takes seconds for a long one, so they are kept short.
    pub software: bool,
    /// The most invocations in a workgroup.
    pub threads: usize,
    /// The most workgroups along the first axis of a grid.
    pub groups: u32,
    /// The bytes of shared memory in a workgroup.
    pub shared_bytes: usize,
    /// Those of a multiprocessor, which its workgroups divide among them.
    pub shared_per_processor: usize,
    /// Its registers. See [`Self::register_budget`].
    pub registers: Registers,
    /// Whether its compiler may move all loads of an unrolled loop to the top, even if they then spill.
    pub hoists_loads: bool,
    /// The size of a subgroup, if pipelines can be held to full subgroups of that size, and these can shuffle. Where
    /// there is a choice, it is the size that suits the kernels, which need not be the driver's default.
    pub subgroup: Option<usize>,
    /// That choice. Without one, `subgroup` is the driver's default, and pipelines get it without asking.
    pub subgroup_range: Option<SubgroupRange>,
    /// Whether subgroups of that size are emulated, so that another GPU's kernels can be run. A shader then takes a word
    /// of shared memory for each invocation, beyond `shared_bytes`. Matrices, if it has any, are emulated too.
    pub emulated_subgroups: bool,
    /// The cooperative matrices of `f16` with `f32` sums, if matrix units are behind them. They need `subgroup` and
    /// `float16`, and the next three need them.
    pub matrix: Option<MatrixShape>,
    /// Whether there are matrices of `bf16` in the same shape.
    pub bfloat_matrix: bool,
    /// The matrices of `i8` with `i32` sums. They need `narrow_storage`.
    pub integer_matrix: Option<MatrixShape>,
    /// Whether each invocation holds the elements of a matrix of 16-bit floats that NVIDIA's matrix units give it.
    pub known_fragments: bool,
    /// Its integer dot products.
    pub dot_products: DotProducts,
    /// Whether shaders have an `f16` type.
    pub float16: bool,
    /// Whether shaders have an `f64` type.
    pub float64: bool,
    /// Whether shaders have an `i64` type. Without one it is emulated.
    pub int64: bool,
    /// Whether a multiply-add of `f32` is known to round once, which Vulkan does not promise.
    pub fused_multiply_add: bool,
    /// Whether `NoContraction` turns an operation into a function call, so that no shader may have it.
    pub slow_no_contraction: bool,
    /// Whether single bytes and pairs of bytes can be loaded and stored.
    pub narrow_storage: bool,
    /// The controls for `f16`, `f32` and `f64`.
    pub controls: [FloatControls; 3],
}

impl Hardware {
    /// The registers that each invocation can have in a workgroup of so many.
    pub fn register_budget(&self, threads: usize) -> usize {
        let Registers { per_invocation, per_subgroup, per_processor } = self.registers;
        // If no size is fixed, the driver's compiler narrows the subgroup until the shader fits.
        per_invocation.min(per_subgroup / self.subgroup.unwrap_or(1)).min(per_processor / threads)
    }

    /// The size of the subgroups that pipelines are held to.
    pub fn native_subgroup(&self) -> Option<usize> {
        self.subgroup.filter(|_| !self.emulated_subgroups)
    }

    /// What lets this device run the kernels of an `other` GPU, as far as it has the means. Matrices are left out, and
    /// the float controls stay its own.
    #[must_use]
    pub fn imitating(&self, other: &Self) -> Self {
        let emulated_subgroups = other.subgroup.is_some() && other.subgroup != self.subgroup;
        let threads = self.threads.min(other.threads);
        let exchange = if emulated_subgroups { threads * size_of::<u32>() } else { 0 };
        Self {
            processors: other.processors,
            lanes: other.lanes,
            fitted: other.fitted,
            threads,
            groups: self.groups.min(other.groups),
            shared_bytes: other.shared_bytes.min(self.shared_bytes - exchange),
            shared_per_processor: other.shared_per_processor,
            registers: other.registers,
            hoists_loads: other.hoists_loads,
            subgroup: other.subgroup,
            subgroup_range: self.subgroup_range.filter(|_| other.subgroup.is_some() && !emulated_subgroups),
            emulated_subgroups,
            // With the extension all dot products work, whichever of them are fast.
            dot_products: if self.dot_products.any() { other.dot_products } else { DotProducts::NONE },
            float16: self.float16 && other.float16,
            float64: self.float64 && other.float64,
            int64: self.int64 && other.int64,
            fused_multiply_add: self.fused_multiply_add && other.fused_multiply_add,
            slow_no_contraction: self.slow_no_contraction || other.slow_no_contraction,
            narrow_storage: self.narrow_storage && other.narrow_storage,
            ..self.minimum()
        }
    }

    /// This device, cut down to the least that Vulkan 1.2 allows.
    #[must_use]
    pub fn minimum(&self) -> Self {
        Self {
            fitted: false,
            threads: 128,
            groups: 65_535,
            shared_bytes: 16 << 10,
            subgroup: None,
            subgroup_range: None,
            emulated_subgroups: false,
            matrix: None,
            bfloat_matrix: false,
            integer_matrix: None,
            known_fragments: false,
            dot_products: DotProducts::NONE,
            float16: false,
            float64: false,
            int64: false,
            fused_multiply_add: false,
            narrow_storage: false,
            ..self.clone()
        }
    }
}
