use itertools::{Itertools, iproduct};
use vitric_ir::{DType, ErrorKind, Tensor};
use vitric_tosa::TosaForm::{self, Flatbuffer, Json, Mlir};
use vitric_tosa::TosaLevel;

use crate::{Running, TOUR, convert, read, single};

const FORMS: [TosaForm; 3] = [Flatbuffer, Json, Mlir];

fn json(text: &str) -> String {
    String::from_utf8(convert(text.as_bytes(), Mlir, Json).unwrap()).unwrap()
}

fn read_json(text: &str) -> vitric_ir::Result<vitric_ir::Import> {
    vitric_tosa::read(text.to_owned().into(), Json, TosaLevel::EightK)
}

#[test]
fn every_conversion_keeps_names_state_and_results() {
    for (first, second) in iproduct!(FORMS, FORMS) {
        let bytes = convert(&convert(TOUR.as_bytes(), Mlir, first).unwrap(), first, second).unwrap();
        let import = vitric_tosa::read(bytes.into(), second, TosaLevel::EightK).unwrap();
        assert_eq!(import.graph.inputs.iter().map(|input| &input.name).collect_vec(), ["an \"input\"", "input1"]);
        assert_eq!(
            import.graph.outputs.iter().map(|output| &output.name).collect_vec()[..3],
            ["total", "again", "output2"]
        );
        assert!(import.graph.main.all_nodes().iter().any(|node| node.origin.source.ends_with("from loop.py:3")));

        let inputs = [Tensor::from_fn(DType::F32, vec![2], |at| [3, 1][at].into()), Tensor::scalar(DType::I32, 3)];
        let mut running = Running::new(import);
        let expected: [&[f64]; 6] =
            [&[6.5, 1.0], &[6.5, 1.0], &[-7.0, 7.0, 0.0], &[-(2f64.powi(47)), 5.0], &[1.0, 0.0, 1.0], &[3.0, 2.0]];
        assert_eq!(running.call(&inputs, &mut []).unwrap(), expected);
        assert_eq!(running.call(&inputs, &mut []).unwrap()[0], [10.0, 3.0]);
    }
}

#[test]
fn a_way_through_all_forms_ends_where_it_began() {
    let start = convert(TOUR.as_bytes(), Mlir, Flatbuffer).unwrap();
    let mlir = convert(&convert(&start, Flatbuffer, Json).unwrap(), Json, Mlir).unwrap();
    assert!(convert(&mlir, Mlir, Flatbuffer).unwrap() == start);
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    for (form, text) in [(Mlir, TOUR.to_owned()), (Json, json(TOUR).replace("},", "},\n"))] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(convert(windows.as_bytes(), form, Json), convert(text.as_bytes(), form, Json));
    }
}

#[test]
fn keys_and_operators_may_come_in_any_order() {
    let mut graph: serde_json::Value = json(&single("sub | i32=5; i32=3 | | i32")).parse().unwrap();
    graph["regions"][0]["blocks"][0]["operators"].as_array_mut().unwrap().reverse();
    assert_eq!(Running::new(read_json(&graph.to_string()).unwrap()).call(&[], &mut []).unwrap(), [[2.0]]);
}

#[test]
fn needs_are_named() {
    let needs = |text: &str| read(text).unwrap().needs.into_iter().map(|(_, text)| text).join(" | ");
    assert_eq!(needs(TOUR), "PRO-INT, PRO-FP | EXT-INT16, EXT-INT4, EXT-VARIABLE, EXT-CONTROLFLOW | 8K");
    assert_eq!(needs(&single("add | i32; i32 | | i32")), "PRO-INT or PRO-FP | none | 8K");
    assert_eq!(needs(&single("mul | bf16; bf16; 1xi8 | | bf16")), "PRO-FP | EXT-BF16, EXT-DYNAMIC | 8K");
}

#[test]
fn other_versions_are_refused_by_name() {
    let good = json(&single("cast | 2xi8 | | 2xi32"));
    let later = good.replace("\"_minor\":0", "\"_minor\":1");
    assert!(read_json(&later).is_ok());
    let cases = [
        (read_json(r#"{"old": 1, "version": {"_major": 0, "_minor": 80, "_patch": 0}}"#), "TOSA 0.80.0"),
        (
            read_json(&later.replace("CAST", "ARGMIN").replace("INT8", "FP4E2M1")),
            "1.1.2 file uses: the operator ARGMIN, the type FP4E2M1",
        ),
        (
            read_json(&later.replace("\"attribute\":{}", "\"attribute\":{\"input_unsigned\":true}")),
            "`input_unsigned` on CAST",
        ),
        (read_json(&later.replace("INT8", "INT48")), "TOSA 1.1.2"),
        (read_json(&good.replace("INT8", "INT64")), "the type INT64"),
        (read(&single("reshape | 2xi8 | {new_shape = array<i64: 2>} | 2xi8")), "`new_shape` of tosa.reshape"),
        (read(&single("fully_connected | 2xui8 | | 2xi8")), "the operator tosa.fully_connected, the type ui8"),
        (read("func.func @f() { %0 = torch.constant.int 1 }"), "`torch.constant.int`"),
    ];
    for (outcome, wanted) in cases {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(wanted), "{error}");
    }
}

#[test]
fn mlir_without_a_version_may_have_f64() {
    let text = single("add | f64=1.0; f64=1.0e-12 | | f64");
    let again = String::from_utf8(convert(text.as_bytes(), Mlir, Mlir).unwrap()).unwrap();
    assert_eq!(Running::new(read(&again).unwrap()).call(&[], &mut []).unwrap(), [[1.0 + 1e-12]]);
    assert_eq!(convert(text.as_bytes(), Mlir, Flatbuffer).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_custom_operator_loads_as_unsupported_and_converts() {
    let text = single(r#"custom | 2xi8 | operator_name("f") domain_name("d") implementation_attrs("\00\FF") | 2xi8"#);
    assert_eq!(read(&text).unwrap().unsupported.keys().collect_vec(), ["CUSTOM `f` of the domain `d`"]);
    assert!(json(&text).contains("\"implementation_attrs\":[0,255]"));
}

#[test]
fn mlir_without_a_version_may_have_unknown_sizes_and_int64() {
    let counting = |length: usize| Tensor::from_fn(DType::I64, vec![length], |at| ((at as i64) << 40).into());
    let mut running = Running::new(read(&single("reshape | ?xi64; [-1, 2] | | ?x2xi64")).unwrap());
    assert_eq!(running.call(&[counting(2)], &mut [2]).unwrap(), [[0.0, 2f64.powi(40)]]);
    let error = running.call(&[counting(3)], &mut [3]).unwrap_err();
    assert!(error.kind() == ErrorKind::Argument && error.to_string().contains("is 2, and must be 3"), "{error}");

    let unknown = single("add | ?xi64; ?xi64 | | *xi64");
    assert_eq!(Running::new(read(&unknown).unwrap()).call(&[counting(1), counting(1)], &mut [1, 1]).unwrap(), [[0.0]]);
    assert_eq!(convert(unknown.as_bytes(), Mlir, Json).unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(read(&format!("module attributes {{tosa.fbs_version = \"1.0.2\"}} {{ {unknown} }}")).is_err());
    // What can be worked out is, on the way to a form that must state it.
    assert!(read_json(&json(&single("slice | 6xi64; [2]; [-1] | | ?xi64"))).unwrap().format.contains("1.1.0 draft"));
}
