//! A file with all that version 4 added. It may never change.

use std::path::Path;

use vitric_file::Neutral;
use vitric_ir::{Builder, Combine, Composite, DType, Import, Tensor, Transfer, Type};

use crate::read;

const VERSION_4: &[u8] = include_bytes!("version_4.vitric");

#[test]
fn it_still_gives_its_results() {
    let graph = read(VERSION_4).unwrap().0.functions.remove(0).1.graph;
    let x = Tensor::from_fn(DType::F32, vec![4], |at| [1.0, 2.0, 4.0, 8.0][at].into());
    let mut executor = vitric_reference::compile(graph).unwrap().instantiate().unwrap();
    executor.input(0, x.bytes().len()).unwrap().copy_from_slice(x.bytes());
    executor.run(&mut [], Transfer::Host).unwrap();
    let output = |position, count: usize| -> Vec<f32> {
        executor.output(position, 4 * count).as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    };
    assert_eq!(output(0, 6), [15.0, -3.0, -5.0, 0.0, 6.0, 0.0]);
    assert_eq!(output(1, 8), [15.0, 3.0, -5.0, -9.0, 15.0, -9.0, -5.0, 3.0]);
    assert_eq!(output(2, 2), [1.0, 14.0]);
}

#[test]
#[ignore = "this is how the file was made"]
fn write() {
    assert!(VERSION_4.is_empty(), "a file of version 4 is never written again");
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, vec![4.into()])).unwrap();
    let half = b.op(Composite::Fourier { inverse: false, half: true }, &[x]).unwrap();
    let inverse = b.op(Composite::Fourier { inverse: true, half: false }, &[x, x]).unwrap();
    b.output("half", half);
    b.output("inverse", inverse);
    let rows = b.reshape(x, vec![4.into(), 1.into()]).unwrap();
    let bounds = b.constant(Tensor::from_fn(DType::I64, vec![3], |at| [0, 1, 4][at].into()));
    let sums = b.op(Composite::Segments { combine: Combine::Sum }, &[rows, bounds]).unwrap();
    b.output("sums", sums);
    let import = Import { graph: b.finish(), ..Import::default() };
    let neutral = Neutral::single("fourth", &import);
    let mut bytes = Vec::new();
    vitric_file::write(&neutral, None, &mut bytes, &|_| {}).unwrap();
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/file/version_4.vitric"), bytes).unwrap();
}
