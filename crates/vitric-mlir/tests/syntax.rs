//! The three spellings of an operation, and damaged text.

use vitric_mlir::{Attribute, Error, Operation, Quoted, parse};

const WHOLE: &str = r#"#loc1 = loc("model.py":3:7)
!image = tensor<1x?xf32>
module @m attributes {d.note = "a \"b\" \E2\82\AC"} { // a comment
  func.func @main(%x: !image {d.name = "x"} loc(unknown)) -> (tensor<*xf32> {d.name = "y"}) {
    %c = d.const values(dense_resource<blob> : tensor<2xi8>) : () -> tensor<2xi8> loc(#loc1)
    %r:2 = d.loop (%a = %x, %b = %c) : (!image, tensor<2xi8>) -> (!image, tensor<2xi8>) {
      d.yield %a : !image
    } do {
    ^bb0(%a: !image, %b: tensor<2xi8>):
      d.yield
    }
    return %r#1 : tensor<2xi8>
  }
}
{-# dialect_resources: { builtin: { blob: "0x010000000102" } } #-}
"#;

fn only(text: &str) -> Operation<'_> {
    parse(text.as_bytes(), &["d"]).unwrap().operations.remove(0)
}

#[test]
fn three_spellings_say_the_same() {
    let spellings = [
        r#"%y = "d.pool"(%x) <{pad = array<i64: 1, -2>, mode = #d.mode<ON>}> : (tensor<2xf32>) -> tensor<f32>"#,
        "%y = d.pool %x {pad = array<i64: 1, -2>, mode = ON} : (tensor<2xf32>) -> tensor<f32>",
        "%y = d.pool %x pad([1, -2]) mode<ON> : (tensor<2xf32>) -> tensor<f32>",
    ];
    for operation in spellings.map(only) {
        assert_eq!((operation.name, &operation.operands[..]), ("d.pool", &[("x", 0)][..]));
        assert_eq!(operation.attribute("pad"), Some(&Attribute::List(["1", "-2"].map(Attribute::Number).into())));
        assert_eq!(operation.attribute("mode"), Some(&Attribute::Word("ON")));
        assert_eq!(operation.result_types[0].to_string(), "tensor<f32>");
    }
}

#[test]
fn a_whole_file_reads_with_any_line_ends() {
    for text in [WHOLE.to_owned(), format!("\u{feff}{}", WHOLE.replace('\n', "\r\n"))] {
        let file = parse(text.as_bytes(), &["d"]).unwrap();
        assert_eq!(file.resources["blob"], "010000000102");
        assert_eq!(file.operations[0].attribute("d.note"), Some(&Attribute::String("a \"b\" €".into())));
        let body = &file.operations[0].regions[0].operations[0].regions[0];
        assert_eq!(body.arguments[0].ty.as_ref().unwrap().to_string(), "tensor<1x?xf32>");
        assert_eq!(file.location(&body.operations[0]), r#""model.py":3:7"#);
        assert_eq!(body.operations[1].regions[0].arguments[1].name, "b");
        assert_eq!(body.operations[1].position.to_string(), "line 6, column 5");
        assert_eq!(body.operations[2].operands, [("r", 1)]);
    }
}

#[test]
fn any_bytes_survive_quoting() {
    let bytes: Vec<u8> = (0..=255).collect();
    assert_eq!(only(&format!("d.op text({})", Quoted(&bytes))).attribute("text"), Some(&Attribute::String(bytes)));
}

#[test]
fn errors_have_their_place() {
    let error = |text: &str| parse(text.as_bytes(), &["d"]).unwrap_err();
    let Error::Syntax(position, message) = error("module {\n  %a = d.op : tensor<2y") else { panic!() };
    assert_eq!(format!("{position}: {message}"), "line 2, column 23: expected `x`, found `y`");
    assert!(matches!(error("%a = torch.constant.int 1"), Error::Foreign(_, name) if name == "torch.constant.int"));
    assert!(matches!(error(&"module {".repeat(10_000)), Error::Syntax(_, message) if message.contains("nested")));
}

#[test]
fn damage_never_panics() {
    let mut refused = 0;
    for at in 0..WHOLE.len() {
        refused += usize::from(parse(&WHOLE.as_bytes()[..at], &["d"]).is_err());
        for stray in ["\"", "<", ">", "\\", "é", "(", "{", "-", "#", "%", "\n"] {
            refused += usize::from(parse([&WHOLE[..at], stray, &WHOLE[at + 1..]].concat().as_bytes(), &["d"]).is_err());
        }
    }
    assert!(refused > WHOLE.len() * 8, "{refused}");
}
