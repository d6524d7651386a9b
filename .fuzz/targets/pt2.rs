//! A `.pt2` file, or the program and the two lists of tensors to make one of.
#![no_main]

use std::io::{Cursor, Write};

use vitric_fuzz::{finish, parts};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fn archive([program, weights, constants]: [&[u8]; 3]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, bytes: &[u8]| {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(format!("model/{name}"), options).unwrap();
        zip.write_all(bytes).unwrap();
    };
    add("models/model.json", program);
    add("data/weights/model_weights_config.json", weights);
    add("data/constants/model_constants_config.json", constants);
    for number in 0..8 {
        add(&format!("data/weights/weight_{number}"), &[1; 4096]);
        add(&format!("data/constants/tensor_{number}"), &[1; 4096]);
    }
    zip.finish().unwrap().into_inner()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = if input.starts_with(b"PK") { input.to_vec() } else { archive(parts(input)) };
    finish(vitric_torch::read(file.into()));
});
