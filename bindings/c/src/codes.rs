//! DLPack's kinds of number, which only the header uses.

/// A signed integer, in DLPack's numbering.
pub const VITRIC_CODE_INT: u8 = 0;
/// An unsigned integer.
pub const VITRIC_CODE_UINT: u8 = 1;
/// An IEEE float.
pub const VITRIC_CODE_FLOAT: u8 = 2;
/// bfloat16.
pub const VITRIC_CODE_BFLOAT: u8 = 4;
/// A bool, of 8 bits.
pub const VITRIC_CODE_BOOL: u8 = 6;
/// An 8-bit float with 4 exponent bits and no infinity.
pub const VITRIC_CODE_FLOAT8_E4M3FN: u8 = 10;
/// An 8-bit float with 5 exponent bits.
pub const VITRIC_CODE_FLOAT8_E5M2: u8 = 12;
