//! A file of version 1, and the results that it gave when it was written. Neither may ever change.

use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use vitric_file::{Neutral, Prepared};
use vitric_ir::{DType, Graph, Tensor, Transfer};

use crate::{VERSION_1, read, tour};

const SOURCE: &[u8] = b"the TOSA file";

/// The type and the elements of each output, after two calls.
fn results(graph: &Graph) -> Vec<(String, Vec<f64>)> {
    let mut executor = vitric_reference::compile(graph.clone()).unwrap().instantiate().unwrap();
    for (index, input) in [tour::tensor(DType::F32, &[3, 4]), Tensor::scalar(DType::I64, 3)].iter().enumerate() {
        executor.input(index, input.bytes().len()).unwrap().copy_from_slice(input.bytes());
    }
    let mut sizes = [3, 3, 0];
    (0..2).for_each(|_| executor.run(&mut sizes, Transfer::Host).unwrap());
    let outputs = graph.outputs.iter().zip(&graph.main.results).enumerate().map(|(index, (output, &value))| {
        let shape = graph.ty(value).shape.iter().map(|size| size.evaluate(&sizes) as usize).collect();
        let fill = |bytes: &mut [u8]| bytes.copy_from_slice(executor.output(index, bytes.len()));
        let tensor = Tensor::filled(graph.ty(value).dtype, shape, fill);
        (format!("{} {}", output.name, tensor.ty()), tensor.iter().map(|element| element.float()).collect())
    });
    outputs.collect()
}

#[test]
fn it_still_gives_its_results() {
    let got = results(&read(VERSION_1).unwrap().0.functions[0].1.graph);
    for ((heading, elements), line) in got.iter().zip_eq(include_str!("version_1.txt").lines()) {
        let (own, recorded) = line.split_once(':').unwrap();
        assert_eq!(heading, own);
        for (got, wanted) in elements.iter().zip_eq(recorded.split_whitespace().map(|x| x.parse::<f64>().unwrap())) {
            let close = heading.contains(" f32") && (got - wanted).abs() <= 1e-6 * wanted.abs();
            assert!(close || *got == wanted, "{heading}: got {got}, wanted {wanted}");
        }
    }
}

#[test]
fn it_still_describes_its_model() {
    let (Neutral { name, functions, shares_state, tosa, .. }, prepared) = read(VERSION_1).unwrap();
    let ((function, import), source) = (functions.into_iter().exactly_one().unwrap(), tour::import());
    assert_eq!((&*function, shares_state), ("model", false));
    assert_eq!((&*name, tosa), ("tour", Some(("mlir".into(), Bytes::from_static(SOURCE)))));
    assert_eq!((&import.structure, &import.format), (&source.structure, &source.format));
    assert_eq!((&import.operators, &import.needs), (&source.operators, &source.needs));
    let origins = |graph: &Graph| graph.main.all_nodes().iter().map(|node| node.origin.clone()).dedup().collect_vec();
    assert_eq!(origins(&import.graph), origins(&source.graph));
    assert_eq!(import.graph.outputs.last().unwrap().updates, Some(0));
    assert!(prepared.key().is_some() && prepared.prepared("any other build", &[(0, &import.graph)]).unwrap().is_none());
}

#[test]
#[ignore = "this is how the files were made"]
fn write() {
    let import = tour::import();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/file");
    assert!(VERSION_1.is_empty(), "a file of version 1 is never written again");
    let neutral = Neutral { tosa: Some(("mlir".into(), SOURCE.into())), ..Neutral::single("tour", &import) };
    let prepared = Prepared { key: "an old build".into(), graphs: vec![Graph::default()], packed: vec![7; 100].into() };
    let mut bytes = Vec::new();
    vitric_file::write(&neutral, Some(&prepared), &mut bytes, &|_| {}).unwrap();
    std::fs::write(folder.join("version_1.vitric"), bytes).unwrap();
    let lines =
        results(&import.graph).into_iter().map(|(heading, all)| format!("{heading}: {}\n", all.iter().format(" ")));
    std::fs::write(folder.join("version_1.txt"), lines.collect::<String>()).unwrap();
}
