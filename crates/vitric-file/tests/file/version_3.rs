//! A file with all that version 3 added. It may never change.

use std::path::Path;
use std::sync::Arc;

use vitric_build::Context;
use vitric_file::Neutral;
use vitric_ir::{Composite, Custom, DType, Import, Op, Tensor, Transfer, Type, custom};

use crate::read;

const VERSION_3: &[u8] = include_bytes!("version_3.vitric");

#[test]
fn it_still_gives_its_results() {
    let negate = |request: &custom::Request| {
        assert_eq!(request.attributes, r#"{"args":[{"tensor":0}],"kwargs":{}}"#);
        let negated: Vec<f64> = request.operands[0].iter().map(|x| -x.float()).collect();
        Ok(vec![Tensor::from_fn(DType::F32, request.results[0].1.clone(), |at| negated[at].into())])
    };
    custom::register("kept.negate", Some(Arc::new(negate)));
    let mut neutral = read(VERSION_3).unwrap().0;
    let Import { graph, size_names, .. } = neutral.functions.remove(0).1;
    assert_eq!((&*size_names[&0], &neutral.assets["notes.txt"][..]), ("steps", &b"kept"[..]));

    let x = Tensor::from_fn(DType::F32, vec![2, 4], |at| [127.0, 0.4, -2.6, 1.0, 0.0, 0.0, 254.0, 3.2][at].into());
    let mut executor = vitric_reference::compile(graph).unwrap().instantiate().unwrap();
    executor.input(0, x.bytes().len()).unwrap().copy_from_slice(x.bytes());
    executor.run(&mut [2], Transfer::Host).unwrap();
    let output = |position, count: usize| -> Vec<f32> {
        executor.output(position, 4 * count).as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    };
    assert_eq!(output(0, 8), [127.0, 0.0, -3.0, 1.0, 0.0, 0.0, 254.0, 4.0]);
    // The weights are 1, 2, 3 and 4, less 2, times a half.
    assert_eq!(output(1, 2), [-64.0, 131.0]);
    assert_eq!(output(2, 2), [-64.0, 67.0]);
    assert_eq!(output(3, 2), [64.0, -67.0]);
}

#[test]
#[ignore = "this is how the file was made"]
fn write() {
    assert!(VERSION_3.is_empty(), "a file of version 3 is never written again");
    let cx = Context::default();
    let constant = |dtype, values: &[f64]| {
        cx.tensor(cx.build(|b| b.constant(Tensor::from_fn(dtype, vec![1, values.len()], |at| values[at].into()))))
    };
    let steps = cx.symbol(1, 9).1;
    let x = cx.emit(2, |b| b.input("x", Type::new(DType::F32, vec![steps, 4.into()])));
    let rounded = x.apply(Composite::RoundBlocks { length: 4 }, &[]);
    let weights = [constant(DType::U8, &[33.0, 67.0]), constant(DType::F16, &[0.5]), constant(DType::F16, &[2.0])];
    let product = rounded.apply(Composite::ScaledMatMul, &weights);
    let start = cx.full(DType::F32, vec![1.into()], 0);
    let sums = cx.scan(&[start], &[product], &mut |step| Ok(vec![step[0] + step[1]; 2])).unwrap()[1];
    let attributes = r#"{"args":[{"tensor":0}],"kwargs":{}}"#.into();
    let negated =
        sums.apply(Op::Custom(Custom { name: "kept.negate".into(), attributes, results: vec![sums.ty()] }), &[]);
    for (name, output) in [("rounded", rounded), ("product", product), ("sums", sums), ("negated", negated)] {
        cx.build(|b| b.output(name, output.value));
    }
    cx.status().unwrap();
    let import = Import { graph: cx.finish(), size_names: [(0, "steps".into())].into(), ..Import::default() };
    let neutral = Neutral { assets: [("notes.txt".into(), "kept".into())].into(), ..Neutral::single("third", &import) };
    let mut bytes = Vec::new();
    vitric_file::write(&neutral, None, &mut bytes, &|_| {}).unwrap();
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/file/version_3.vitric"), bytes).unwrap();
}
