//! What goes into the generator, what comes out, and how a shader is called.

use vitric_ir::{Dim, Result};
use vitric_plan::{Body, Slot};

use crate::{Binding, Hardware, kernels};

/// A shader's parameters are 8 bytes each, and this many of them are push constants. If there are more, the next
/// push constant is the address of an array of the rest. That makes the 128 bytes that every device has.
pub const DIRECT_PARAMETERS: usize = 15;

/// The words that each of a kernel's checks has at [`Parameter::Checks`]. A check that fails sets the first to 1, and
/// the last two to the index, as an `i64`.
pub const CHECK_WORDS: usize = 4;

/// The words at [`Parameter::Counters`].
pub const COUNTERS: usize = 256;

/// How a constant is rearranged for the kernel that reads it: a strided view, copied in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The position of the view's first element.
    pub offset: i64,
    /// The size and the stride of each axis of the view.
    pub axes: Vec<(usize, i64)>,
    /// How many of the last axes make one row.
    pub row_axes: usize,
    /// The elements from one packed row to the next. Zeros fill the gap.
    pub pitch: usize,
    /// The bits of a packed element. With 4, a byte holds two, the first in its low half.
    pub bits: usize,
}

/// Something that a shader is told at each dispatch. Addresses are multiples of 16, and so are the sizes behind them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// The address of a slot's buffer.
    Buffer(Slot),
    /// The address of a packed copy of a slot's constant.
    Packed(Slot, Packing),
    /// The value of a size.
    Size(Dim),
    /// The [`reciprocal`] of a size, with which a division is a multiplication.
    Reciprocal(Dim),
    /// The address where failed checks are reported.
    Checks,
    /// The address of the kernel's record for loops that the driver ended early. Only a software driver needs one.
    CutLoops,
    /// The address of the kernel's own [`COUNTERS`] words. They are 0 when it starts, and it leaves them so.
    Counters,
    /// The position of this dispatch in [`Code::passes`].
    Pass,
    /// The address of what the pass before has left for this one.
    Previous,
    /// The address where this pass leaves something for the next.
    Next,
}

/// A factor in the low word, and a shift in the high one. For `n` below 2^31, `n / divisor` is the high word of
/// `2 * n * factor`, shifted right. A divisor below 1 counts as 1.
pub fn reciprocal(divisor: i64) -> u64 {
    let divisor = divisor.clamp(1, 1 << 31) as u64;
    let shift = u64::from(divisor.next_power_of_two().ilog2());
    (1u64 << (31 + shift)).div_ceil(divisor) | shift << 32
}

impl Shader {
    /// Whether its index arithmetic is right for these sizes.
    pub fn suits(&self, sizes: &[i64]) -> bool {
        let symbol = |id: u32, _| (sizes[id as usize], sizes[id as usize]);
        self.narrow.iter().all(|index| crate::index::fits_word(index.interval_with(&symbol)))
    }
}

/// A compute shader. If the device has a [`Hardware::native_subgroup`], it must run with full subgroups of that size.
#[derive(Clone, Debug)]
pub struct Shader {
    /// The SPIR-V module, whose entry point is `main`.
    pub words: Vec<u32>,
    /// What it must be told, in order.
    pub parameters: Vec<Parameter>,
    /// The images that it reads and writes.
    pub bindings: Vec<Binding>,
    /// How many workgroups it needs. The grid is rows of [`Hardware::groups`], and the last row may be too long.
    pub groups: Dim,
    /// Indices that it computes in 32 bits, which it can only for some sizes.
    pub narrow: Vec<Dim>,
    /// A few words on how it divides the work, for profiles.
    pub method: String,
}

/// A module as SPIR-V assembly.
pub fn disassemble(words: &[u32]) -> String {
    use rspirv::binary::Disassemble;
    rspirv::dr::load_words(words).map_or_else(|cause| format!("; it cannot be shown: {cause}"), |it| it.disassemble())
}

/// Which of a kernel's shaders run.
#[derive(Clone, Debug)]
pub(crate) enum Course {
    /// All, one after the other.
    InTurn,
    /// One. Each is right at all sizes, but fast at only some. `steps` has the greatest `size` of each range of sizes,
    /// in order, and the shader for it. The last range has no end.
    Best { size: Dim, steps: Vec<(i64, usize)> },
    /// The first, the second as often as it takes to halve so many runs down to one, and the third.
    Merge { runs: Dim },
    /// The only one, so many times.
    Repeat { times: Dim },
}

/// The shaders for one kernel.
#[derive(Clone, Debug)]
pub struct Code {
    /// There is at least one.
    pub shaders: Vec<Shader>,
    /// The bytes at [`Parameter::Previous`] and at [`Parameter::Next`].
    pub scratch: Dim,
    pub(crate) course: Course,
}

impl Code {
    /// The positions of the shaders to run, in order, at these values of the symbols.
    pub fn passes(&self, sizes: &[i64]) -> Vec<usize> {
        match &self.course {
            Course::InTurn => (0..self.shaders.len()).collect(),
            Course::Best { size, steps } => {
                let size = size.evaluate(sizes);
                vec![steps[steps.partition_point(|&(most, _)| most < size).min(steps.len() - 1)].1]
            }
            Course::Repeat { times } => vec![0; times.evaluate(sizes).max(0) as usize],
            Course::Merge { runs } => {
                let merges = (runs.evaluate(sizes).max(1) as u64).next_power_of_two().ilog2();
                [vec![0], vec![1; merges as usize], vec![2]].concat()
            }
        }
    }
}

impl From<Shader> for Code {
    fn from(shader: Shader) -> Self {
        Self { shaders: vec![shader], scratch: Dim::ZERO, course: Course::InTurn }
    }
}

/// All that decides a kernel's code.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The kernel.
    pub body: &'a Body,
    /// For each slot, whether it holds a constant, which can be packed.
    pub constant: &'a [bool],
    /// For each slot that is in an image, the texels in a row of that. If the code still has a parameter for such a
    /// slot's address, an image will not do for it.
    pub textures: &'a [Option<u32>],
    /// The device.
    pub hardware: &'a Hardware,
    /// Which way to generate it, below [`Self::candidates`]. The first is the one that is expected to be fastest.
    pub candidate: usize,
    /// How far it is to save registers.
    pub frugality: Frugality,
}

/// How far a kernel saves registers at the cost of speed, because the driver ran out of them. The default is not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frugality(pub u8);

impl Frugality {
    /// Each step beyond the default, in order.
    pub fn steps() -> impl Iterator<Item = Self> {
        (1..=4).map(Self)
    }

    /// The share of the registers that a tile may be estimated to take.
    pub(crate) fn share(self) -> f64 {
        0.8f64.powi(self.0.into())
    }

    /// How many steps to unroll, or loads to have in flight, where `wanted` would be best.
    pub(crate) fn of(self, wanted: usize) -> usize {
        (wanted >> self.0).max(1)
    }
}

impl Source<'_> {
    /// How many ways there are to generate the kernel that are worth timing. Some may give the same code.
    pub fn candidates(self) -> usize {
        kernels::candidates(self)
    }

    /// What the cost model counts in this candidate, if the kernel is a tiled GEMM of fixed sizes.
    pub fn workload(self) -> Option<kernels::cost::Workload> {
        kernels::workload(self)
    }

    /// Generates the code. It is an error if the kernel needs a type that the device lacks.
    pub fn generate(self) -> Result<Code> {
        kernels::generate(self)
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    #[test]
    fn a_reciprocal_divides_exactly() {
        let near_powers = || (0..32).flat_map(|power| [-1, 0, 1].map(|step| (1i64 << power) + step));
        for (divisor, point) in iproduct!(near_powers().chain(1..300).filter(|&d| d > 0), near_powers()) {
            let words = super::reciprocal(divisor);
            let multiple = point / divisor * divisor;
            for n in [point, multiple, multiple - 1].into_iter().filter(|n| (0..1 << 31).contains(n)) {
                let quotient = (2 * n as u64 * (words & 0xffff_ffff)) >> 32 >> (words >> 32);
                assert_eq!(quotient as i64, n / divisor, "{n} / {divisor}");
            }
        }
    }
}
