//! An ONNX model, whose external data is the model's own bytes.
#![no_main]

use bytes::Bytes;
use vitric_fuzz::finish;

struct Itself(Bytes);

impl vitric_onnx::Files for Itself {
    fn external(&self, _: &str) -> vitric_ir::Result<Bytes> {
        Ok(self.0.clone())
    }

    fn release(&self, _: &[u8]) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = Bytes::copy_from_slice(input);
    finish(vitric_onnx::read(file.clone(), &Itself(file)));
});
