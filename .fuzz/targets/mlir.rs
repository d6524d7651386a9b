//! MLIR text of either dialect.
#![no_main]

use vitric_fuzz::finish;
use vitric_tosa::{TosaForm, TosaLevel};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    finish(match vitric_torch::is_torch_dialect(input) {
        true => vitric_torch::read_dialect(input, None),
        false => vitric_tosa::read(input.to_vec().into(), TosaForm::Mlir, TosaLevel::None),
    });
});
