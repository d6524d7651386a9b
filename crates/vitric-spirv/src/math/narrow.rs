//! Between the words that elements are stored in, and the registers that they are computed in.

use vitric_ir::{DType, Format, Numeric};

use super::float::abs;
use super::register;
use crate::builder::{Ty, Val, has_float16, hidden, int};

const FRACTION: u32 = 23;
const BIAS: i32 = 127;
const INFINITY: u32 = 0x7f80_0000;
const NAN: u32 = 0x7fc0_0000;

/// The bits of `format` for an `f32`, rounded to nearest even.
fn encode(format: Format, x: Val) -> Val {
    let bits = abs(x).bitcast(Ty::I32);
    let dropped = FRACTION - format.fraction;
    let rebased = bits - ((BIAS - format.bias()) << FRACTION);
    let mut magnitude = (rebased + ((1 << (dropped - 1)) - 1) + ((rebased >> dropped) & 1)) >> dropped;
    if format.bias() != BIAS {
        let steps = abs(x) * 2f64.powi(format.bias() - 1 + format.fraction as i32);
        magnitude = rebased.lt(1 << FRACTION).select(steps.round_even().convert(Ty::I32), magnitude);
    }
    let overflow = u32::from(format.overflow());
    let magnitude = bits.gt(INFINITY).select(int(overflow | 1 << (format.fraction - 1)), magnitude.min(overflow));
    magnitude | ((x.bitcast(Ty::I32) >> 31) << (format.exponent + format.fraction))
}

/// The `f32` for the low bits of a word.
fn decode(format: Format, bits: Val) -> Val {
    let dropped = FRACTION - format.fraction;
    if format.bias() == BIAS {
        return (bits << dropped).bitcast(Ty::F32);
    }
    let magnitude = bits & u32::from(format.sign() - 1);
    let overflow = u32::from(format.overflow());
    let normal = (magnitude << dropped) + ((BIAS - format.bias()) << FRACTION);
    let subnormal = magnitude.convert(Ty::F32) * 2f64.powi(1 - format.bias() - format.fraction as i32);
    let finite = magnitude.lt(1 << format.fraction).select(subnormal.bitcast(Ty::I32), normal);
    let special = if format.infinite { magnitude.equals(overflow).select(int(INFINITY), NAN) } else { int(NAN) };
    let sign = (bits >> (format.exponent + format.fraction)) << 31;
    (magnitude.lt(overflow).select(finite, special) | sign).bitcast(Ty::F32)
}

/// An integer, wrapped to `dtype`.
fn wrap(dtype: DType, x: Val) -> Val {
    let spare = x.ty.size() as u32 * 8 - dtype.bits();
    if dtype == DType::U8 { x & 0xff } else { (x << spare).shift_signed(spare) }
}

/// The first `count` elements of `words`, each of so many `bits`, in their register type.
pub fn unpack(dtype: DType, bits: usize, words: &[Val], count: usize) -> Vec<Val> {
    let element = |position: usize| {
        let (word, offset) = (position * bits / 32, position * bits % 32);
        match (dtype, Format::of(dtype)) {
            _ if bits >= 32 => Val::vector(&words[word..][..bits / 32]).bitcast(register(dtype)),
            (DType::F16, _) if has_float16() => {
                words[word].bitcast(Ty::Halves).components()[offset / 16].convert(Ty::F32)
            }
            (DType::Bool, _) => !(words[word] & (0xff << offset)).equals(0),
            (_, Some(format)) => decode(format, words[word] >> offset),
            (DType::U8, _) => (words[word] >> offset) & ((1 << bits) - 1),
            (_, None) => wrap(dtype, words[word] >> offset),
        }
    };
    (0..count).map(element).collect()
}

/// The four signed nibbles in the low half of a word, as four signed bytes.
pub fn widen_nibbles(nibbles: Val) -> Val {
    let pairs = (nibbles | (nibbles << 8)) & 0x00ff_00ff;
    let apart = (pairs | (pairs << 4)) & 0x0f0f_0f0f;
    // Each byte is its number plus 8, then plus 128, and then the number. None carries into the next.
    ((apart ^ 0x0808_0808) + 0x7878_7878) ^ 0x8080_8080u32
}

/// The words that store `values` as neighbouring elements of `dtype`.
pub fn pack(dtype: DType, values: &[Val]) -> Vec<Val> {
    let size = dtype.size();
    if size >= 4 {
        return narrow(dtype, values).into_iter().flat_map(Val::to_words).collect();
    }
    let bits = |value: Val| match Format::of(dtype) {
        Some(format) => encode(format, value),
        None => narrow(dtype, &[value])[0].convert(Ty::I32) & ((1 << (8 * size)) - 1),
    };
    let word = |values: &[Val]| {
        if dtype == DType::F16 && has_float16() {
            let halves = [values[0], values[values.len() - 1]].map(|value| value.convert(Ty::F16));
            return Val::vector(&halves).bitcast(Ty::I32);
        }
        values.iter().enumerate().fold(int(0), |word, (position, &value)| word | (bits(value) << (8 * size * position)))
    };
    values.chunks(4 / size).map(word).collect()
}

/// The values that elements of `dtype` would hold.
pub fn narrow(dtype: DType, values: &[Val]) -> Vec<Val> {
    match Format::of(dtype) {
        _ if dtype == dtype.register() => values.to_vec(),
        // Drivers drop a conversion to `f16` and back, if they see it.
        Some(_) => unpack(
            dtype,
            8 * dtype.size(),
            &pack(dtype, values).into_iter().map(hidden).collect::<Vec<_>>(),
            values.len(),
        ),
        None => values.iter().map(|&x| wrap(dtype, x)).collect(),
    }
}
