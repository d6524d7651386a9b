//! TOSA as a flatbuffer or as JSON.
#![no_main]

use vitric_fuzz::finish;
use vitric_tosa::{TosaForm, TosaLevel};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let form = if input.starts_with(b"{") { TosaForm::Json } else { TosaForm::Flatbuffer };
    finish(vitric_tosa::read(input.to_vec().into(), form, TosaLevel::None));
});
