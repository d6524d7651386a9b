//! A file with the rest of what version 2 added: several functions, shared state, and a variable that starts as zeros.
//! It may never change.

use std::path::Path;

use itertools::Itertools;
use vitric_file::Neutral;
use vitric_ir::{Binary, Builder, DType, Graph, Import, Op, Tensor};

use crate::read;

const FUNCTIONS: &[u8] = include_bytes!("functions.vitric");
const LENGTH: usize = 1024;

/// `add` adds the weights to a total, and `scaled` gives the total times the weights.
fn functions() -> [(&'static str, Import); 2] {
    let weights = Tensor::from_fn(DType::I32, vec![LENGTH], |at| (at as i64).into());
    [("add", Binary::Add), ("scaled", Binary::Mul)].map(|(name, operator)| {
        let mut b = Builder::new();
        let total = b.variable("total", Tensor::filled(DType::I32, vec![LENGTH], |_| {}));
        let operands = [b.op(Op::VariableRead(total), &[]).unwrap(), b.constant(weights.clone())];
        let result = b.map(operator, &operands).unwrap();
        match name {
            "add" => b.effect(Op::VariableWrite(total), &[result]).unwrap(),
            _ => b.output("result", result),
        }
        (name, Import { graph: b.finish(), operators: [(name.into(), 1)].into(), ..Import::default() })
    })
}

fn written(names: [&str; 2]) -> Vec<u8> {
    let imports = functions();
    let mut bytes = Vec::new();
    let functions = names.iter().zip(&imports).map(|(name, (_, import))| (name.to_string(), import)).collect();
    let neutral =
        Neutral { name: "totals".into(), functions, shares_state: true, tosa: None, assets: Default::default() };
    vitric_file::write(&neutral, None, &mut bytes, &|_| {}).unwrap();
    bytes
}

fn constants(graph: &Graph) -> Vec<&Tensor> {
    graph
        .main
        .nodes
        .iter()
        .filter_map(|node| if let Op::Const(tensor) = &node.op { Some(tensor) } else { None })
        .collect()
}

#[test]
fn it_still_holds_its_functions_and_its_weights_once() {
    let (neutral, _) = read(FUNCTIONS).unwrap();
    assert!(neutral.shares_state);
    for ((name, import), (own_name, own)) in neutral.functions.iter().zip_eq(functions()) {
        assert_eq!((name.as_str(), &import.operators), (own_name, &own.operators));
        assert_eq!(import.graph.to_string(), own.graph.to_string());
        assert_eq!(constants(&import.graph), constants(&own.graph));
        assert_eq!(import.graph.variables[0].initial, own.graph.variables[0].initial);
    }
    assert!(written(["add", "scaled"]).len() < 2 * LENGTH * DType::I32.size());
}

#[test]
fn two_functions_of_one_name_are_refused() {
    assert!(read(written(["add", "add"])).err().unwrap().to_string().contains("a name of its own"));
}

#[test]
#[ignore = "this is how the file was made"]
fn write() {
    assert!(FUNCTIONS.is_empty(), "the file is never written again");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/file/functions.vitric");
    std::fs::write(path, written(["add", "scaled"])).unwrap();
}
