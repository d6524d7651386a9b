//! Eight lanes in one of 16 registers, with fused multiply-add.

use std::arch::x86_64::*;

use super::{Routine, TWO_ONES, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// # Safety
/// The processor must have these instructions, and the contract of the routine must hold.
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn run(routine: &impl Routine) {
    // SAFETY: the routine's own contract holds, and this function is only called where its instructions exist.
    unsafe { routine.run::<Avx2>() }
}

/// Adds the two `i16` of each lane. Assembly, because the compiler would hold the ones in a register that a tile needs.
#[inline]
#[target_feature(enable = "avx2")]
fn add_neighbours(mut shorts: __m256i) -> __m256i {
    #[repr(align(32))]
    struct Ones(#[expect(dead_code, reason = "only the assembly reads it")] [u32; Avx2::LANES]);
    static ONES: Ones = Ones([TWO_ONES; Avx2::LANES]);
    // SAFETY: it reads one vector, which never changes.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {shorts}, {shorts}, ymmword ptr [{ones}]",
            shorts = inout(ymm_reg) shorts,
            ones = in(reg) &raw const ONES,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    shorts
}

/// Assembly, because the intrinsic would need every routine compiled a second time, with AVX-VNNI enabled.
///
/// # Safety
/// The processor must have AVX-VNNI.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn vpdpbusd(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
    // SAFETY: the caller has detected AVX-VNNI.
    unsafe {
        std::arch::asm!(
            "{{vex}} vpdpbusd {}, {}, {}",
            inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b,
            options(pure, nomem, nostack),
        );
    }
    sum
}

impl Avx2 {
    intrinsics! {
        [fn] int(self) -> __m256i = _mm256_castps_si256(self.0);
        [unsafe fn] repeated(bytes: *const u8) -> __m256i = _mm256_set1_epi64x(bytes.cast::<i64>().read_unaligned());
        [fn] of(lanes: __m256i) -> Self = Self(_mm256_castsi256_ps(lanes));
        [fn] first(count: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(Avx2: BitAnd bitand _mm256_and_ps, BitOr bitor _mm256_or_ps, BitXor bitxor _mm256_xor_ps);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const WIDE: usize = 2;
    const HAS_QUADS: bool = true;
    const HAS_SHORT_DOT: bool = true;
    type Mask = __m256;

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        [unsafe fn] store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        // Masked moves are slow on some processors, so whole vectors avoid them.
        [unsafe fn] load_first(from: *const f32, count: usize) -> Self =
            if count == 8 { Self::load(from) } else { Self(_mm256_maskload_ps(from, Self::first(count))) };
        [unsafe fn] store_first(self, to: *mut f32, count: usize) =
            if count == 8 { self.store(to) } else { _mm256_maskstore_ps(to, Self::first(count), self.0) };
        [unsafe fn] load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        [unsafe fn] store_f16(self, to: *mut u16) = _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<0>(self.0));
        [unsafe fn] load_bf16(from: *const u16) -> Self =
            Self::of(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).shift_left(16);
        [unsafe fn] load_i8(from: *const i8) -> Self = Self::of(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())));
        [unsafe fn] load_bytes(from: *const u8, _count: usize) -> Self =
            Self::of(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())));
        [unsafe fn] store_bytes(self, to: *mut u8, _count: usize) = {
            let halves = _mm256_shuffle_epi8(self.int(), _mm256_set1_epi32(0x0c08_0400));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storel_epi64(to.cast(), bytes)
        };

        [fn] mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        [fn] sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        [fn] max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        [fn] min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        [fn] round(self) -> Self = Self(_mm256_round_ps::<8>(self.0));
        [fn] floor(self) -> Self = Self(_mm256_floor_ps(self.0));

        [fn] less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        [fn] at_most(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        [fn] equals(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        [fn] all(mask: __m256) -> bool = _mm256_movemask_ps(mask) == 0xff;
        [fn] select(mask: __m256, if_true: Self, if_false: Self) -> Self =
            Self(_mm256_blendv_ps(if_false.0, if_true.0, mask));
        [fn] interleave(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            [Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high))]
        };

        [fn] to_int(self) -> Self = Self::of(_mm256_cvttps_epi32(self.0));
        [fn] to_float(self) -> Self = Self(_mm256_cvtepi32_ps(self.int()));
        [fn] add_int(self, other: Self) -> Self = Self::of(_mm256_add_epi32(self.int(), other.int()));
        [fn] mul_int(self, other: Self) -> Self = Self::of(_mm256_mullo_epi32(self.int(), other.int()));
        [fn] shift_left(self, bits: i32) -> Self = Self::of(_mm256_sllv_epi32(self.int(), _mm256_set1_epi32(bits)));
        [fn] shift_right(self, bits: i32) -> Self = Self::of(_mm256_srav_epi32(self.int(), _mm256_set1_epi32(bits)));
        [fn] dot_pairs(self, a: Self, b: Self) -> Self = self.add_int(Self::of(_mm256_madd_epi16(a.int(), b.int())));
        [fn] dot_into_shorts(self, a: Self, b: Self) -> Self =
            Self::of(_mm256_add_epi16(self.int(), _mm256_maddubs_epi16(a.int(), b.int())));
        [fn] dot_small_quads(self, a: Self, b: Self) -> Self =
            self.add_int(Self::of(add_neighbours(_mm256_maddubs_epi16(a.int(), b.int()))));
        [unsafe fn] load_triples(from: [*const u8; 3]) -> Self = {
            let pairs = _mm256_unpacklo_epi8(Self::repeated(from[0]), Self::repeated(from[1]));
            let thirds = _mm256_unpacklo_epi8(Self::repeated(from[2]), _mm256_setzero_si256());
            let (low, high) = (_mm256_unpacklo_epi16(pairs, thirds), _mm256_unpackhi_epi16(pairs, thirds));
            Self::of(_mm256_blend_epi32::<0xf0>(low, high))
        };
        [unsafe fn] dot_quads(self, a: Self, b: Self) -> Self = Self(vpdpbusd(self.0, a.0, b.0));
    }
}
