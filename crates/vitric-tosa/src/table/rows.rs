//! The combinations of types, in groups that operators share.

use super::Row;

/// Each group is `NAME = [types: needs; ...]`.
macro_rules! rows {
    ($($name:ident = [$($($dtype:ident)*: $($need:ident)*);+])+) => {$(
        pub const $name: &[Row] =
            &[$(Row { types: &[$(vitric_ir::DType::$dtype),*], needs: &[$(super::Need::$need),*] }),+];
    )+};
}

rows! {
    FLOATS = [F16: Fp; BF16: Bf16; F32: Fp]
    FP8 = [F8E4M3: Fp8E4M3; F8E5M2: Fp8E5M2]
    BOOL = [Bool:]
    INTEGERS = [I8: Int; I16: Int; I32: Int]
    NARROW = [I8: Int; I16: Int]
    INT32 = [I32: Int]
    // Indices and loop counters need these in the floating-point profile too.
    INT32_ALWAYS = [I32:]
    INTEGERS_ALWAYS = [I8:; I16:; I32:]
    // Where `i16` comes only with its extension.
    INT8_OR_16 = [I8: Int; I16: Int16]
    PACKED = [I4: Int4; I48: Int16]

    AVG_POOL = [
        I8 I32: Int; I16 I32: Int16; F8E4M3 F16: Fp8E4M3; F8E5M2 F16: Fp8E5M2;
        F16 F16: Fp; F16 F32: Fp; BF16 F32: Bf16; F32 F32: Fp
    ]
    CONVOLUTION = [
        I8 I8 I32 I32: Int; I8 I4 I32 I32: Int4; I16 I8 I48 I48: Int16;
        F8E4M3 F8E4M3 F16 F16: Fp8E4M3; F8E5M2 F8E5M2 F16 F16: Fp8E5M2;
        F16 F16 F16 F16: Fp; F16 F16 F16 F32: Fp; BF16 BF16 BF16 F32: Bf16; F32 F32 F32 F32: Fp
    ]
    MATMUL = [
        I8 I32: Int; I16 I48: Int16; F8E4M3 F16: Fp8E4M3; F8E5M2 F16: Fp8E5M2;
        F16 F16: Fp; F16 F32: Fp; BF16 F32: Bf16; F32 F32: Fp
    ]
    FFT = [F32: Fft]
    FLOAT_PAIRS = [F16 F16: Fp; BF16 BF16: Bf16; F32 F32: Fp]
    MUL = [I8 I32: Int; I16 I32: Int; I32 I32:]
    TABLE = [I8 I8: Int; I16 I32: Int16]
    RESIZE = [I8 I32: Int; I8 I8: Int; I16 I48: Int16; I16 I16: Int16]
    CAST = [
        Bool I8: Int; Bool I16: Int; Bool I32: Int;
        I8 Bool: Int; I8 I16: Int; I8 I32: Int; I8 F16: Fp; I8 BF16: Bf16; I8 F32: Fp;
        I16 Bool: Int; I16 I8: Int; I16 I32: Int; I16 F16: Fp; I16 BF16: Bf16; I16 F32: Fp;
        I32 Bool: Int; I32 I8: Int; I32 I16: Int; I32 F16: Fp; I32 BF16: Bf16; I32 F32: Fp;
        F8E4M3 F16: Fp8E4M3; F8E4M3 BF16: Bf16 Fp8E4M3; F8E4M3 F32: Fp8E4M3;
        F8E5M2 F16: Fp8E5M2; F8E5M2 BF16: Bf16 Fp8E5M2; F8E5M2 F32: Fp8E5M2;
        F16 I8: Fp; F16 I16: Fp; F16 I32: Fp; F16 F8E4M3: Fp8E4M3; F16 F8E5M2: Fp8E5M2; F16 F32: Fp;
        BF16 I8: Bf16; BF16 I16: Bf16; BF16 I32: Bf16; BF16 F8E4M3: Bf16 Fp8E4M3; BF16 F8E5M2: Bf16 Fp8E5M2;
        BF16 F32: Bf16;
        F32 I8: Fp; F32 I16: Fp; F32 I32: Fp; F32 F8E4M3: Fp8E4M3; F32 F8E5M2: Fp8E5M2; F32 F16: Fp; F32 BF16: Bf16
    ]
    RESCALE = [
        I8 I8: Int; I8 I16: Int; I8 I32: Int; I16 I8: Int; I16 I16: Int; I16 I32: Int;
        I32 I8: Int; I32 I16: Int; I32 I32: Int; I48 I8: Int16; I48 I16: Int16; I48 I32: Int16
    ]
    VARIABLE = [I8: Int Variable; F16: Fp Variable; F32: Fp Variable]
    CONTROL = [: ControlFlow]
    UNTYPED = [:]
    SHAPE = [: Shape]
    DIM = [
        Bool: Shape; I8: Int Shape; I16: Int Shape; I32: Int Shape; F8E4M3: Fp8E4M3 Shape; F8E5M2: Fp8E5M2 Shape;
        F16: Fp Shape; BF16: Bf16 Shape; F32: Fp Shape
    ]
}
