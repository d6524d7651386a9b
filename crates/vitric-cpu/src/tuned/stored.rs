//! The number formats that operands have in memory, each of which can be loaded as floats.

use crate::simd::Vector;

pub trait Stored {
    /// The bytes from one column to the next.
    const BYTES: usize;
    /// The rows that share those bytes.
    const ROWS: usize = 1;

    /// # Safety
    /// There must be a whole vector of columns.
    unsafe fn load<V: Vector>(from: *const u8, row: usize) -> V;
}

macro_rules! formats {
    ($($name:ident: $bytes:literal $(for $rows:literal)?, |$from:ident, $row:pat_param| $load:expr;)+) => {$(
        pub struct $name;

        impl Stored for $name {
            const BYTES: usize = $bytes;
            $(const ROWS: usize = $rows;)?

            #[inline(always)]
            unsafe fn load<V: Vector>($from: *const u8, $row: usize) -> V {
                // SAFETY: this reads one vector of the format's elements, which is `LANES * BYTES` bytes.
                unsafe { $load }
            }
        }
    )+};
}

formats! {
    F32: 4, |from, _| V::load(from.cast());
    F16: 2, |from, _| V::load_f16(from.cast());
    BF16: 2, |from, _| V::load_bf16(from.cast());
    I8: 1, |from, _| V::load_i8(from.cast()).to_float();
    I4: 1 for 2, |from, row| V::load_i8(from.cast()).shift_left(28 - 4 * (row % 2) as i32).shift_right(28).to_float();
    U4: 1 for 2, |from, row| (V::load_i8(from.cast()).shift_right(4 * (row % 2) as i32) & V::bits(0xf)).to_float();
}
