//! Four lanes in one of 32 registers. Every 64-bit Arm processor has them.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Routine, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

/// # Safety
/// The contract of the routine must hold.
#[inline(never)]
pub unsafe fn run(routine: &impl Routine) {
    // SAFETY: the routine's own contract holds, and this function is only called where its instructions exist.
    unsafe { routine.run::<Neon>() }
}

impl Neon {
    intrinsics! {
        [fn] int(self) -> int32x4_t = vreinterpretq_s32_f32(self.0);
        [unsafe fn] repeated(bytes: *const u8) -> uint8x16_t =
            vreinterpretq_u8_u32(vdupq_n_u32(bytes.cast::<u32>().read_unaligned()));
        [fn] of(lanes: int32x4_t) -> Self = Self(vreinterpretq_f32_s32(lanes));
    }
}

intrinsics! {
    [fn] and(a: float32x4_t, b: float32x4_t) -> float32x4_t = Neon::of(vandq_s32(Neon(a).int(), Neon(b).int())).0;
    [fn] or(a: float32x4_t, b: float32x4_t) -> float32x4_t = Neon::of(vorrq_s32(Neon(a).int(), Neon(b).int())).0;
    [fn] xor(a: float32x4_t, b: float32x4_t) -> float32x4_t = Neon::of(veorq_s32(Neon(a).int(), Neon(b).int())).0;
}

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);
operators!(Neon: BitAnd bitand and, BitOr bitor or, BitXor bitxor xor);

impl Vector for Neon {
    const LANES: usize = 4;
    const WIDE: usize = 4;
    const HAS_QUADS: bool = true;
    const HAS_OCTETS: bool = true;
    type Mask = uint32x4_t;

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(from.cast::<float32x4_t>().read_unaligned());
        [unsafe fn] store(self, to: *mut f32) = vst1q_f32(to, self.0);
        [unsafe fn] load_first(from: *const f32, count: usize) -> Self = match count {
            4 => Self::load(from),
            1 => Self(vld1q_lane_f32::<0>(from, vdupq_n_f32(0.0))),
            2 => Self(vcombine_f32(vld1_f32(from), vdup_n_f32(0.0))),
            _ => Self(vcombine_f32(vld1_f32(from), vld1_lane_f32::<0>(from.add(2), vdup_n_f32(0.0)))),
        };
        [unsafe fn] store_first(self, to: *mut f32, count: usize) = match count {
            4 => self.store(to),
            1 => vst1q_lane_f32::<0>(to, self.0),
            _ => {
                vst1_f32(to, vget_low_f32(self.0));
                if count == 3 {
                    vst1q_lane_f32::<2>(to.add(2), self.0);
                }
            }
        };
        // Assembly, because the intrinsics for half precision are not in every supported Rust.
        [unsafe fn] load_f16(from: *const u16) -> Self = {
            let wide: float32x4_t;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(from), options(pure, nomem, nostack));
            Self(wide)
        };
        [unsafe fn] store_f16(self, to: *mut u16) = {
            let narrow: uint16x4_t;
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) self.0, options(pure, nomem, nostack));
            vst1_u16(to, narrow);
        };
        [unsafe fn] load_bf16(from: *const u16) -> Self = Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from))));
        [unsafe fn] load_i8(from: *const i8) -> Self = {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            Self::of(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
        [unsafe fn] load_bytes(from: *const u8, _count: usize) -> Self =
            Self(vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(Self::repeated(from)))))));
        [unsafe fn] store_bytes(self, to: *mut u8, _count: usize) = {
            let bytes = vmovn_s16(vcombine_s16(vmovn_s32(self.int()), vdup_n_s16(0)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_s8(bytes)))
        };

        [fn] mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        [fn] sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        [fn] max(self, other: Self) -> Self = Self(vbslq_f32(vcgtq_f32(self.0, other.0), self.0, other.0));
        [fn] min(self, other: Self) -> Self = Self(vbslq_f32(vcltq_f32(self.0, other.0), self.0, other.0));
        [fn] round(self) -> Self = Self(vrndnq_f32(self.0));
        [fn] floor(self) -> Self = Self(vrndmq_f32(self.0));

        [fn] less(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        [fn] at_most(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        [fn] equals(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        [fn] all(mask: uint32x4_t) -> bool = vminvq_u32(mask) != 0;
        [fn] select(mask: uint32x4_t, if_true: Self, if_false: Self) -> Self = Self(vbslq_f32(mask, if_true.0, if_false.0));
        [fn] interleave(self, other: Self) -> [Self; 2] = [Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0))];

        [fn] to_int(self) -> Self = Self::of(vcvtq_s32_f32(self.0));
        [fn] to_float(self) -> Self = Self(vcvtq_f32_s32(self.int()));
        [fn] add_int(self, other: Self) -> Self = Self::of(vaddq_s32(self.int(), other.int()));
        [fn] mul_int(self, other: Self) -> Self = Self::of(vmulq_s32(self.int(), other.int()));
        [fn] shift_left(self, bits: i32) -> Self = Self::of(vshlq_s32(self.int(), vdupq_n_s32(bits)));
        [fn] shift_right(self, bits: i32) -> Self = Self::of(vshlq_s32(self.int(), vdupq_n_s32(-bits)));
        [unsafe fn] load_triples(from: [*const u8; 3]) -> Self = {
            let pairs = vreinterpretq_u16_u8(vzip1q_u8(Self::repeated(from[0]), Self::repeated(from[1])));
            let thirds = vmovl_u8(vget_low_u8(Self::repeated(from[2])));
            Self(vreinterpretq_f32_u16(vzip1q_u16(pairs, thirds)))
        };
        [unsafe fn] dot_quads(self, a: Self, b: Self) -> Self = {
            let mut sum = self.0;
            asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sum, in(vreg) a.0, in(vreg) b.0,
                options(pure, nomem, nostack),
            );
            Self(sum)
        };
        [unsafe fn] dot_octets(self, rows: [*const f32; 2], columns: Self) -> Self = {
            let mut sums = self.0;
            let rows = vcombine_s8(vld1_s8(rows[0].cast()), vld1_s8(rows[1].cast()));
            asm!(
                ".arch_extension i8mm",
                "smmla {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sums, in(vreg) rows, in(vreg) columns.0,
                options(pure, nomem, nostack),
            );
            Self(sums)
        };
        [fn] interleave_halves(self, other: Self) -> [Self; 2] = [
            Self(vcombine_f32(vget_low_f32(self.0), vget_low_f32(other.0))),
            Self(vcombine_f32(vget_high_f32(self.0), vget_high_f32(other.0))),
        ];
        [fn] dot_pairs(self, a: Self, b: Self) -> Self = {
            let (a, b) = (vreinterpretq_s16_f32(a.0), vreinterpretq_s16_f32(b.0));
            self.add_int(Self::of(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))))
        };
    }
}
