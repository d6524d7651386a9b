//! Conversions between register types, and to and from the types that they are stored as.

use vitric_ir::{DType, Format};

use super::lanes::{Lanes, vectors};
use crate::quantised::{Dequantiser, Quantiser};
use crate::simd::{Routine, Vector};

/// The first input of the lanes must hold `from`, and their output `to`.
pub struct Conversion<'a> {
    pub from: DType,
    pub to: DType,
    pub lanes: &'a Lanes,
}

/// As `x as i32`.
#[inline(always)]
fn saturate<V: Vector>(x: V) -> V {
    let limit = V::splat(2_147_483_648.0);
    let fitted = V::select(x.less(limit), limit.negate().max(x).to_int(), V::bits(i32::MAX as u32));
    V::select(x.equals(x), fitted, V::bits(0))
}

#[inline(always)]
fn to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if x.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
}

impl Routine for Conversion<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        use DType::{BF16, Bool, F16, F32, F64, I4, I8, I16, I32, I48, I64, U8};
        let &Self { from, to, lanes } = self;
        // SAFETY: the lanes have the rows and chunks that `Lanes` requires, and each arm reads `from` and writes `to`,
        // one element for each.
        unsafe {
            match (from, to) {
                (I32, F32) => vectors!(lanes, |x| x.to_float()),
                (F32, I32) => vectors!(lanes, |x| saturate(x)),
                (I32, I64) => lanes.map::<i32, i64>(Into::into),
                (I32, F64) => lanes.map::<i32, f64>(Into::into),
                (I64, I32) => lanes.map(|x: i64| x as i32),
                (I64, F32) => lanes.map(|x: i64| x as f32),
                (I64, F64) => lanes.map(|x: i64| x as f64),
                (F32, I64) => lanes.map(|x: f32| x as i64),
                (F32, F64) => lanes.map::<f32, f64>(Into::into),
                (F64, I32) => lanes.map(|x: f64| x as i32),
                (F64, I64) => lanes.map(|x: f64| x as i64),
                (F64, F32) => lanes.map(|x: f64| x as f32),

                (Bool, I32) => lanes.map(|x: u8| i32::from(x != 0)),
                (I4 | I8, I32) => lanes.map::<i8, i32>(Into::into),
                (U8, I32) => lanes.map::<u8, i32>(Into::into),
                (I16, I32) => lanes.map::<i16, i32>(Into::into),
                (I48, I64) | (I64, I48) => lanes.map(|x: i64| x << 16 >> 16),
                (F16, F32) => lanes.each::<f32, u16, u16>(
                    V::LANES,
                    #[inline(always)]
                    |to, x, _, _| V::load_f16(x).store(to),
                ),
                (BF16, F32) => lanes.map(|x: u16| u32::from(x) << 16),

                (I32, Bool | I8 | U8) => lanes.map(|x: i32| x as u8),
                (I32, I4) => lanes.map(|x: i32| (x << 28 >> 28) as i8),
                (I32, I16) => lanes.map(|x: i32| x as i16),
                (F32, F16) => lanes.each::<u16, f32, f32>(
                    V::LANES,
                    #[inline(always)]
                    |to, x, _, _| V::load(x).store_f16(to),
                ),
                (F32, BF16) => lanes.map(to_bf16),

                _ => self.eight_bit_floats(),
            }
        }
    }
}

impl Conversion<'_> {
    /// # Safety
    /// As for the routine.
    #[inline(never)]
    unsafe fn eight_bit_floats(&self) {
        // SAFETY: the lanes have the rows and chunks that `Lanes` requires, with bytes on the side of the narrow format
        // and `f32` on the other.
        unsafe {
            match (Format::of(self.from), Format::of(self.to)) {
                (Some(format), None) => self.lanes.map(|x: u8| format.decode(x.into()) as f32),
                (None, Some(format)) => self.lanes.map(|x: f32| format.encode(x.into()) as u8),
                _ => unreachable!("no instruction turns {} into {}", self.from, self.to),
            }
        }
    }
}

/// The first input of the lanes must hold `f32`, and their output bytes.
pub struct Quantisation<'a>(pub Quantiser, pub &'a Lanes);

impl Routine for Quantisation<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self(quantiser, lanes) = self;
        lanes.each::<u8, f32, f32>(
            V::LANES,
            #[inline(always)]
            // SAFETY: a chunk is whole vectors, on both sides.
            |to, x, _, _| unsafe {
                let mut tile = [[V::load(x)]];
                quantiser.apply(&mut tile);
                tile[0][0].store_bytes(to, V::LANES);
            },
        );
    }
}

/// The first input of the lanes must hold bytes, and their output `f32`.
pub struct Dequantisation<'a>(pub Dequantiser, pub &'a Lanes);

impl Routine for Dequantisation<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let &Self(dequantiser, lanes) = self;
        lanes.each::<f32, u8, u8>(
            V::LANES,
            #[inline(always)]
            // SAFETY: a chunk is whole vectors, on both sides.
            |to, bytes, _, _| unsafe { dequantiser.floats(V::load_bytes(bytes, V::LANES)).store(to) },
        );
    }
}
