//! A small SIMD layer: code is written once over [`Vector`], and [`Isa::run`] picks the instruction set.
//!
//! The vector types are private to this module, so the only way to one of them is through [`Isa::run`], and the
//! only way to an [`Isa`] is to detect it. That is why their arithmetic is safe to call.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use itertools::Itertools;
use std::fmt;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};
use vitric_ir::{Result, error};

/// The most lanes that any [`Vector`] has.
pub const MAX_LANES: usize = 16;

/// A pair of `i16` that are both 1.
const TWO_ONES: u32 = 0x0001_0001;

/// Lanes of 32 bits. They are floats, except to the methods that say otherwise.
///
/// The pointer of a load or a store must lead to `LANES` elements, or to `count` if the method has one, which no other
/// thread writes meanwhile. It need not be aligned. [`Self::read`] and its like take slices instead, and are safe.
pub trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    const LANES: usize;
    /// How many vectors wide a tile of accumulators can be without running out of registers.
    const WIDE: usize;
    /// Whether some processors with these vectors have [`Self::dot_quads`], and likewise for the next three.
    const HAS_QUADS: bool = false;
    const HAS_SHORT_DOT: bool = false;
    const HAS_BF16: bool = false;
    const HAS_OCTETS: bool = false;
    /// Whether a multiply-add is one instruction.
    const IS_FUSED: bool = true;
    type Mask: Copy;

    fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Reads the first `count` lanes, from one to all of them, and leaves the others 0.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
    unsafe fn load_bf16(from: *const u16) -> Self;
    /// Widens bytes to integer lanes.
    unsafe fn load_i8(from: *const i8) -> Self;
    /// Widens the first `count` bytes, as unsigned ones, to integer lanes. Here and in the next method, `count` may be
    /// less than `LANES` only if those are [`MAX_LANES`]: no other vectors have masks for bytes.
    unsafe fn load_bytes(from: *const u8, count: usize) -> Self;
    /// Writes the low bytes of the first `count` integer lanes.
    unsafe fn store_bytes(self, to: *mut u8, count: usize);

    /// `self * factor + addend`, rounded once where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// The greater, or `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    /// The lesser, or `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// To the nearest whole number, ties to even.
    fn round(self) -> Self;
    fn floor(self) -> Self;

    fn less(self, other: Self) -> Self::Mask;
    fn at_most(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    /// Whether the mask holds in every lane.
    fn all(mask: Self::Mask) -> bool;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;
    /// The lanes of the two in turn.
    fn interleave(self, other: Self) -> [Self; 2];

    /// From floats to integers, towards zero. A lane that does not fit gets any value.
    fn to_int(self) -> Self;
    fn to_float(self) -> Self;
    fn add_int(self, other: Self) -> Self;
    fn mul_int(self, other: Self) -> Self;
    fn shift_left(self, bits: i32) -> Self;
    /// Fills with the sign.
    fn shift_right(self, bits: i32) -> Self;
    /// Adds to each integer lane the two products of the `i16` in that lane of `a` and `b`.
    fn dot_pairs(self, a: Self, b: Self) -> Self;

    /// Adds to each integer lane the four products of the bytes of `a` and the `i8` of `b`. Those of `a` are
    /// [`Isa::byte_bias`] above the `i8` that they stand for.
    ///
    /// # Safety
    /// [`Isa::has_quads`] must hold.
    unsafe fn dot_quads(self, _a: Self, _b: Self) -> Self {
        unreachable!("this instruction set has no products of bytes")
    }

    /// Puts a vector of bytes from each of three places into the three low bytes of the lanes. The fourth gets any
    /// value. It exists where [`Self::HAS_QUADS`].
    unsafe fn load_triples(_from: [*const u8; 3]) -> Self {
        unreachable!("this instruction set has no products of bytes")
    }

    /// Adds to the four integer lanes, as a matrix of 2 by 2, the products of the eight `i8` at each of `rows` and
    /// those in each half of `columns`.
    ///
    /// # Safety
    /// [`Isa::has_octets`] must hold, and each of `rows` must lead to eight bytes.
    unsafe fn dot_octets(self, _rows: [*const f32; 2], _columns: Self) -> Self {
        unreachable!("this instruction set has no products of eight bytes")
    }

    /// The first halves of the two, and their second halves. It exists where [`Self::HAS_OCTETS`].
    fn interleave_halves(self, _other: Self) -> [Self; 2] {
        unreachable!("this instruction set has no products of eight bytes")
    }

    /// Adds to each `i16` the two products of the `u8` of `a` and the `i8` of `b` there. The sums must fit.
    /// It exists where [`Self::HAS_SHORT_DOT`].
    fn dot_into_shorts(self, _a: Self, _b: Self) -> Self {
        unreachable!("this instruction set has no products of bytes")
    }

    /// As [`Self::dot_quads`], where [`Self::dot_into_shorts`] exists and its sums would fit.
    #[inline(always)]
    fn dot_small_quads(self, a: Self, b: Self) -> Self {
        self.dot_pairs(Self::bits(0).dot_into_shorts(a, b), Self::bits(TWO_ONES))
    }

    /// Adds to each lane the two products of the `bf16` in that lane of `a` and `b`. Subnormal numbers count as 0.
    ///
    /// # Safety
    /// [`Isa::has_bf16`] must hold.
    unsafe fn dot_bf16(self, _a: Self, _b: Self) -> Self {
        unreachable!("this instruction set has no products of bf16")
    }

    /// The first `LANES` elements of a slice.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: the slice is cut to the elements that are read.
        unsafe { Self::load(from[..Self::LANES].as_ptr()) }
    }

    /// As many of them as a slice that is not empty has. The other lanes are 0.
    #[inline(always)]
    fn read_first(from: &[f32]) -> Self {
        assert!(!from.is_empty());
        // SAFETY: from one to `LANES` elements are read, and no more than the slice has.
        unsafe { Self::load_first(from.as_ptr(), from.len().min(Self::LANES)) }
    }

    /// Writes the first `LANES` elements of a slice.
    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: the slice is cut to the elements that are written.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Writes as many of them as a slice that is not empty has.
    #[inline(always)]
    fn write_some(self, to: &mut [f32]) {
        assert!(!to.is_empty());
        // SAFETY: from one to `LANES` elements are written, and no more than the slice has.
        unsafe { self.store_first(to.as_mut_ptr(), to.len().min(Self::LANES)) }
    }

    /// `self * 2^power`, for a whole `power` of magnitude 252 at most.
    #[inline(always)]
    fn scale(self, power: Self) -> Self {
        let power = power.to_int();
        let bias = Self::bits(127);
        let half = power.shift_right(1);
        let rest = power.add_int(Self::bits(1)).shift_right(1);
        self * half.add_int(bias).shift_left(23) * rest.add_int(bias).shift_left(23)
    }

    /// As [`Self::scale`], for a `power` of magnitude 126 at most.
    #[inline(always)]
    fn scale_moderate(self, power: Self) -> Self {
        self * power.to_int().add_int(Self::bits(127)).shift_left(23)
    }

    /// `self / divisor` to within two units in the last place, where the divisor and its reciprocal are normal numbers.
    #[inline(always)]
    fn divide_moderate(self, divisor: Self) -> Self {
        self / divisor
    }

    #[inline(always)]
    fn bits(pattern: u32) -> Self {
        Self::splat(f32::from_bits(pattern))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::bits(0x7fff_ffff)
    }

    #[inline(always)]
    fn sign(self) -> Self {
        self & Self::splat(-0.0)
    }

    #[inline(always)]
    fn negate(self) -> Self {
        self ^ Self::splat(-0.0)
    }

    /// Joins the lanes in a balanced tree.
    #[inline(always)]
    fn fold(mut self, join: impl Fn(Self, Self) -> Self) -> f32 {
        for _ in 0..Self::LANES.ilog2() {
            let [low, high] = self.interleave(self);
            self = join(low, high);
        }
        let mut lanes = [0.0; MAX_LANES];
        self.write(&mut lanes);
        lanes[0]
    }
}

/// Applies a function to each vector of a tile.
#[inline(always)]
pub fn replace_each<V: Vector, const R: usize, const W: usize>(tile: &mut [[V; W]; R], function: impl Fn(V) -> V) {
    for row in tile {
        for vector in row {
            *vector = function(*vector);
        }
    }
}

/// Transposes the square that the first `V::LANES` vectors form.
#[inline(always)]
pub fn transposed<V: Vector>(mut square: [V; MAX_LANES]) -> [V; MAX_LANES] {
    for _ in 0..V::LANES.ilog2() {
        let before = square;
        for row in 0..V::LANES / 2 {
            [square[2 * row], square[2 * row + 1]] = before[row].interleave(before[row + V::LANES / 2]);
        }
    }
    square
}

/// Joins the lanes of each of the first `V::LANES` vectors into one lane of the result.
#[inline(always)]
pub fn fold_each<V: Vector>(mut vectors: [V; MAX_LANES], join: impl Fn(V, V) -> V) -> V {
    let mut half = V::LANES / 2;
    while half > 0 {
        for number in 0..half {
            let [low, high] = vectors[number].interleave(vectors[number + half]);
            vectors[number] = join(low, high);
        }
        half /= 2;
    }
    vectors[0]
}

/// Code that is compiled once for each instruction set. `run`, and all that it calls with vectors, must be
/// `#[inline(always)]`: only then is it compiled with that set's instructions.
pub trait Routine {
    /// # Safety
    /// Each routine says what its pointers must cover: in words, and in its [`crate::checked::Footprint`].
    unsafe fn run<V: Vector>(&self);
}

/// The rows of a matrix register, and the words in each.
pub const MATRIX_SIDE: usize = 16;

/// Rows of words, `stride` bytes apart.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut u32,
    pub stride: usize,
}

impl Matrix {
    #[inline(always)]
    pub fn at(self, row: usize, word: usize) -> *mut u32 {
        self.start.wrapping_byte_add(row * self.stride).wrapping_add(word)
    }
}

/// `sums = start + left * right`, for [`Isa::multiply_matrices`]. Words are quads of bytes, or pairs of `bf16`.
///
/// Each matrix has its rows and its words up to a multiple of [`MATRIX_SIDE`], except that the rows of `right` after the
/// last such multiple are in `right_tail`. `left` has only the first `whole_rows`, also such a multiple, and `left_tail` the
/// others, under their own numbers. Past the depth, both tails hold zeros, and `left` has nothing.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86 has matrix registers"))]
pub struct MatrixProduct {
    pub is_bf16: bool,
    pub left: Matrix,
    pub whole_rows: usize,
    pub left_tail: Matrix,
    pub right: Matrix,
    pub right_tail: Matrix,
    pub start: Matrix,
    pub sums: Matrix,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// The weights that will be wanted next.
    pub ahead: *const u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa {
    level: Level,
    quads: bool,
    bf16: bool,
    /// Whether it multiplies matrices: AMX on x86, and i8mm on Arm.
    matrices: bool,
}

impl Isa {
    /// Every set that this processor has, the fastest last.
    pub fn available() -> Vec<Self> {
        let plain = |level| Self { level, quads: false, bf16: false, matrices: false };
        let with_quads = |level| Self { quads: true, ..plain(level) };
        #[cfg(target_arch = "x86_64")]
        let detected = {
            let vnni = avx512::detected() && is_x86_feature_detected!("avx512vnni");
            let (with_bf16, bf16) =
                (Self { bf16: true, ..with_quads(Level::Avx512) }, is_x86_feature_detected!("avx512bf16"));
            [
                (plain(Level::Avx2), avx2::detected()),
                (with_quads(Level::Avx2), avx2::detected() && is_x86_feature_detected!("avxvnni")),
                (plain(Level::Avx512), avx512::detected()),
                (with_quads(Level::Avx512), vnni),
                (with_bf16, vnni && bf16),
                (Self { matrices: true, ..with_bf16 }, vnni && bf16 && amx::detected()),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        let detected = {
            let dotprod = std::arch::is_aarch64_feature_detected!("dotprod");
            let i8mm = dotprod && std::arch::is_aarch64_feature_detected!("i8mm");
            let with_i8mm = Self { matrices: true, ..with_quads(Level::Neon) };
            [(plain(Level::Neon), true), (with_quads(Level::Neon), dotprod), (with_i8mm, i8mm)]
        };
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let detected = [(with_quads(Level::Portable), false)];
        let present = detected.into_iter().filter_map(|(isa, found)| found.then_some(isa));
        std::iter::once(plain(Level::Portable)).chain(present).collect()
    }

    /// The set that the variable `VITRIC_CPU_ISA` names, or else the fastest.
    pub(crate) fn chosen() -> Result<Self> {
        const VARIABLE: &str = "VITRIC_CPU_ISA";
        let available = Self::available();
        let wanted = std::env::var_os(VARIABLE).filter(|name| !name.is_empty());
        let is_wanted = |isa: &&Self| wanted.as_ref().is_none_or(|name| *name == *isa.name());
        available.iter().rfind(is_wanted).copied().ok_or_else(|| {
            let (wanted, names) = (wanted.unwrap_or_default(), available.iter().map(|isa| isa.name()).join(", "));
            error!(Device, "{VARIABLE} is `{}`, but this processor has only {names}", wanted.display())
        })
    }

    /// What it is called in that variable.
    fn name(self) -> String {
        self.to_string()
            .to_lowercase()
            .replace(" with ", "+")
            .replace(" and ", "+")
            .replace("-", "")
            .replace(" vectors", "")
    }

    /// Whether [`Vector::dot_quads`] exists.
    pub(crate) fn has_quads(self) -> bool {
        self.quads
    }

    /// Whether [`Vector::dot_into_shorts`] exists.
    pub(crate) fn has_short_dot(self) -> bool {
        cfg!(target_arch = "x86_64") && self.level != Level::Portable
    }

    /// Whether [`Vector::dot_bf16`] exists.
    pub(crate) fn has_bf16(self) -> bool {
        self.bf16
    }

    /// Whether [`Vector::dot_octets`] exists.
    pub(crate) fn has_octets(self) -> bool {
        cfg!(target_arch = "aarch64") && self.matrices
    }

    /// Whether [`Self::multiply_matrices`] exists.
    pub(crate) fn has_matrix_registers(self) -> bool {
        cfg!(target_arch = "x86_64") && self.matrices
    }

    /// # Safety
    /// The product's matrices must be as it describes them, and no other thread may touch its sums.
    pub(crate) unsafe fn multiply_matrices(self, _product: &MatrixProduct) {
        assert!(self.has_matrix_registers());
        // SAFETY: AMX was detected, and the matrices are as described.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            amx::multiply(_product);
        }
    }

    /// What is added to an `i8` for the first operand of [`Vector::dot_quads`], which is unsigned except on Arm.
    pub(crate) fn byte_bias(self) -> i32 {
        if cfg!(target_arch = "aarch64") && self.quads { 0 } else { 128 }
    }

    fn shape(self) -> (usize, usize) {
        match self.level {
            Level::Portable => (portable::Portable::LANES, portable::Portable::WIDE),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => (avx2::Avx2::LANES, avx2::Avx2::WIDE),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => (avx512::Avx512::LANES, avx512::Avx512::WIDE),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => (neon::Neon::LANES, neon::Neon::WIDE),
        }
    }

    pub(crate) fn lanes(self) -> usize {
        self.shape().0
    }

    /// The columns of the widest tile of accumulators.
    pub(crate) fn panel(self) -> usize {
        self.shape().0 * self.shape().1
    }

    /// # Safety
    /// As for the routine.
    #[inline]
    pub(crate) unsafe fn run(self, routine: &impl Routine) {
        // SAFETY: an `Isa` exists only for a level that was detected, and the contract of the routine holds.
        unsafe {
            match self.level {
                Level::Portable => portable::run(routine),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => avx2::run(routine),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => avx512::run(routine),
                #[cfg(target_arch = "aarch64")]
                Level::Neon => neon::run(routine),
            }
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.level {
            Level::Portable => "portable vectors",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "NEON",
        })?;
        let quads = if cfg!(target_arch = "aarch64") { " with dotprod" } else { " with VNNI" };
        let matrices = if cfg!(target_arch = "aarch64") { " and i8mm" } else { " and AMX" };
        let extensions = [(self.quads, quads), (self.bf16, " and bf16"), (self.matrices, matrices)];
        extensions.into_iter().filter(|(has, _)| *has).try_for_each(|(_, name)| f.write_str(name))
    }
}

/// The bytes of one core's second-level cache, if the processor tells.
pub fn second_level_cache() -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    return Some((std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16) << 10).filter(|&bytes| bytes > 0);
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// How many pages to read from at once. The processor follows each on its own, and one core then reads memory half
/// as fast again as it does in order.
pub const STREAMS: usize = 4;

/// Asks for a line of memory to be brought into the second-level cache. Any address will do.
#[inline(always)]
pub fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

/// As [`prefetch`], into the first-level cache, for a line that is read within a few hundred cycles.
#[inline(always)]
pub fn prefetch_near(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

/// Defines methods whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($([$($keyword:tt)+] $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "a few bodies only call other methods")]
        $($keyword)+ $name($($parameters)*) $(-> $result)? {
            // SAFETY: this vector type is only reached once its instructions are detected. A load or a store touches
            // the elements that `Vector` states for it, at any alignment.
            unsafe { $body }
        }
    )+};
}

/// Implements binary operators by intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),+) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            super::intrinsics! { [fn] $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0)); }
        }
    )+};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use {intrinsics, operators};
