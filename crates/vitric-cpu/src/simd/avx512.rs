//! Sixteen lanes in one of 32 registers.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Routine, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

pub fn detected() -> bool {
    super::avx2::detected()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

/// # Safety
/// The processor must have these instructions, and the contract of the routine must hold.
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
pub unsafe fn run(routine: &impl Routine) {
    // SAFETY: the routine's own contract holds, and this function is only called where its instructions exist.
    unsafe { routine.run::<Avx512>() }
}

/// Assembly, because the intrinsic would need every routine compiled a second time, with VNNI enabled.
///
/// # Safety
/// The processor must have VNNI.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn vpdpbusd(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
    // SAFETY: the caller has detected VNNI.
    unsafe {
        asm!("vpdpbusd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack));
    }
    sum
}

/// # Safety
/// The processor must have AVX-512's bf16 instructions.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn vdpbf16ps(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
    // SAFETY: the caller has detected the instruction.
    unsafe {
        asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack));
    }
    sum
}

/// As [`Vector::load_triples`]. Assembly, because the compiler would take twice the shuffles.
///
/// # Safety
/// Each pointer must lead to 16 bytes.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn triples(from: [*const u8; 3]) -> __m512i {
    const FIRST_BYTES: __mmask64 = 0x1111_1111_1111_1111;
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    // SAFETY: the loads are this function's own contract, and the shuffles touch only their registers.
    unsafe {
        let mut triples = _mm512_broadcast_i32x4(_mm_loadu_si128(from[0].cast()));
        asm!(
            "vpshufb {triples}, {triples}, {own_byte}",
            "vpshufb {triples} {{{second_bytes}}}, {second}, {own_byte}",
            "vpshufb {triples} {{{third_bytes}}}, {third}, {own_byte}",
            triples = inout(zmm_reg) triples,
            second = in(zmm_reg) _mm512_broadcast_i32x4(_mm_loadu_si128(from[1].cast())),
            third = in(zmm_reg) _mm512_broadcast_i32x4(_mm_loadu_si128(from[2].cast())),
            own_byte = in(zmm_reg) _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x0101_0101)),
            second_bytes = in(kreg) FIRST_BYTES << 1,
            third_bytes = in(kreg) FIRST_BYTES << 2,
            options(pure, nomem, nostack, preserves_flags),
        );
        triples
    }
}

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Avx512 {
    intrinsics! {
        [fn] int(self) -> __m512i = _mm512_castps_si512(self.0);
        [fn] of(lanes: __m512i) -> Self = Self(_mm512_castsi512_ps(lanes));
    }
}

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);
operators!(Avx512: BitAnd bitand _mm512_and_ps, BitOr bitor _mm512_or_ps, BitXor bitxor _mm512_xor_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const WIDE: usize = 4;
    const HAS_QUADS: bool = true;
    const HAS_SHORT_DOT: bool = true;
    const HAS_BF16: bool = true;
    type Mask = __mmask16;

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        [unsafe fn] store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        [unsafe fn] load_first(from: *const f32, count: usize) -> Self = Self(_mm512_maskz_loadu_ps(first(count), from));
        [unsafe fn] store_first(self, to: *mut f32, count: usize) = _mm512_mask_storeu_ps(to, first(count), self.0);
        [unsafe fn] load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        [unsafe fn] store_f16(self, to: *mut u16) = _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<0>(self.0));
        [unsafe fn] load_bf16(from: *const u16) -> Self =
            Self::of(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))).shift_left(16);
        [unsafe fn] load_i8(from: *const i8) -> Self = Self::of(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())));
        [unsafe fn] load_bytes(from: *const u8, count: usize) -> Self =
            Self::of(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count), from.cast())));
        [unsafe fn] store_bytes(self, to: *mut u8, count: usize) =
            match (count, _mm512_cvtepi32_epi8(self.int())) {
                // Masked stores of bytes are slow on some processors.
                (16, bytes) => _mm_storeu_si128(to.cast(), bytes),
                (8, bytes) => _mm_storel_epi64(to.cast(), bytes),
                (_, bytes) => _mm_mask_storeu_epi8(to.cast(), first(count), bytes),
            };

        [fn] mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        [fn] sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        [fn] max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        [fn] min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        [fn] round(self) -> Self = Self(_mm512_roundscale_ps::<8>(self.0));
        [fn] floor(self) -> Self = Self(_mm512_roundscale_ps::<9>(self.0));
        [fn] divide_moderate(self, divisor: Self) -> Self = {
            let guess = _mm512_rcp14_ps(divisor.0);
            self * Self(_mm512_fmadd_ps(guess, _mm512_fnmadd_ps(guess, divisor.0, _mm512_set1_ps(1.0)), guess))
        };
        [fn] scale(self, power: Self) -> Self = Self(_mm512_scalef_ps(self.0, power.0));
        [fn] scale_moderate(self, power: Self) -> Self = self.scale(power);

        [fn] less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        [fn] at_most(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        [fn] equals(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        [fn] all(mask: __mmask16) -> bool = mask == __mmask16::MAX;
        [fn] select(mask: __mmask16, if_true: Self, if_false: Self) -> Self =
            Self(_mm512_mask_blend_ps(mask, if_false.0, if_true.0));
        [fn] interleave(self, other: Self) -> [Self; 2] = {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0))]
        };

        [fn] to_int(self) -> Self = Self::of(_mm512_cvttps_epi32(self.0));
        [fn] to_float(self) -> Self = Self(_mm512_cvtepi32_ps(self.int()));
        [fn] add_int(self, other: Self) -> Self = Self::of(_mm512_add_epi32(self.int(), other.int()));
        [fn] mul_int(self, other: Self) -> Self = Self::of(_mm512_mullo_epi32(self.int(), other.int()));
        [fn] shift_left(self, bits: i32) -> Self = Self::of(_mm512_sllv_epi32(self.int(), _mm512_set1_epi32(bits)));
        [fn] shift_right(self, bits: i32) -> Self = Self::of(_mm512_srav_epi32(self.int(), _mm512_set1_epi32(bits)));
        [fn] dot_pairs(self, a: Self, b: Self) -> Self = self.add_int(Self::of(_mm512_madd_epi16(a.int(), b.int())));
        [unsafe fn] load_triples(from: [*const u8; 3]) -> Self = Self::of(triples(from));
        [unsafe fn] dot_quads(self, a: Self, b: Self) -> Self = Self(vpdpbusd(self.0, a.0, b.0));
        [fn] dot_into_shorts(self, a: Self, b: Self) -> Self =
            Self::of(_mm512_add_epi16(self.int(), _mm512_maddubs_epi16(a.int(), b.int())));
        [unsafe fn] dot_bf16(self, a: Self, b: Self) -> Self = Self(vdpbf16ps(self.0, a.0, b.0));
    }
}
