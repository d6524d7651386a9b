use half::{bf16, f16};
use vitric_ir::{DType, Scalar};

#[test]
fn half_formats_agree_with_another_implementation() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200_000 {
        // Many values are ties, or next to one.
        let value = f32::from_bits(random.u32(..) & if random.bool() { !0 } else { 0xffff_f001 });
        if !value.is_nan() {
            assert_eq!(Scalar::from(value).encode(DType::F16), f16::from_f32(value).to_bits().into(), "{value:e}");
            assert_eq!(Scalar::from(value).encode(DType::BF16), bf16::from_f32(value).to_bits().into(), "{value:e}");
        }
    }
    for bits in (0..=u16::MAX).filter(|&bits| !f16::from_bits(bits).is_nan()) {
        assert_eq!(Scalar::decode(DType::F16, bits.into()), f16::from_bits(bits).to_f64().into());
    }
}

#[test]
fn eight_bit_floats_overflow_as_their_formats_say() {
    let rounded = |value: f64, dtype| Scalar::from(value).to(dtype).float();
    assert_eq!(rounded(464.0, DType::F8E4M3), 448.0);
    assert!(rounded(465.0, DType::F8E4M3).is_nan());
    assert_eq!(rounded(0.002, DType::F8E4M3), 2f64.powi(-9));
    assert_eq!(rounded(-61440.0, DType::F8E5M2), f64::NEG_INFINITY);
    assert_eq!(rounded(61439.0, DType::F8E5M2), 57344.0);
}

#[test]
fn integers_wrap() {
    let wrapped = |value: i64, dtype| Scalar::from(value).to(dtype).int();
    assert_eq!([DType::I4, DType::I8, DType::U8, DType::Bool].map(|dtype| wrapped(-248, dtype)), [-8, 8, 8, 1]);
    assert_eq!(wrapped(1 << 47, DType::I48), -(1 << 47));
}
