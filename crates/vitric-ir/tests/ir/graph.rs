use vitric_ir::{Binary, Builder, DType, Dim, ErrorKind, Graph, Op, Type, Value, WindowAxis};

fn input(b: &mut Builder, shape: &[i64]) -> Value {
    b.input("x", Type::new(DType::F32, shape.iter().map(|&size| size.into()).collect())).unwrap()
}

fn small_graph() -> Graph {
    let mut b = Builder::new();
    let (x, w) = (input(&mut b, &[1, 9, 2]), input(&mut b, &[4, 3, 2]));
    let window = vec![WindowAxis { taps: 3, stride: 2, dilation: 1, before: 1, output: 5.into() }];
    let y = b.op(Op::Conv { window, groups: 1, product: DType::F32.into() }, &[x, w]).unwrap();
    let y = b.op(Binary::Mul, &[y, y]).unwrap();
    b.output("y", y);
    b.finish()
}

#[test]
fn the_text_form_is_readable() {
    let expected = r#"input "x" = %0: f32[1, 9, 2]
input "x" = %1: f32[4, 3, 2]
%2: f32[1, 5, 4] = conv(%0, %1) {taps: 3, stride: 2, dilation: 1, before: 1, groups: 1}
%3: f32[1, 5, 4] = mul(%2, %2)
output "y" = %3
"#;
    assert_eq!(small_graph().to_string(), expected);
}

#[test]
fn the_verifier_names_what_is_broken() {
    assert_eq!(small_graph().verify(), Ok(()));
    let fault = |spoil: fn(&mut Graph)| {
        let mut graph = small_graph();
        spoil(&mut graph);
        graph.verify().unwrap_err().to_string()
    };
    assert!(fault(|graph| graph.main.nodes.reverse()).contains("%2 is used where it is not defined"));
    assert!(fault(|graph| graph.main.nodes[1].results[0] = Value(2)).contains("%2 is defined twice"));
    assert!(fault(|graph| graph.types[3].dtype = DType::F16).contains("expected f32[1, 5, 4], got f16[1, 5, 4]"));
    assert!(fault(|graph| graph.types[1].shape[2] = 3.into()).contains("input channels: the sizes 2 and 3 differ"));
    assert!(fault(|graph| graph.main.nodes[1].operands.truncate(1)).contains("expected 2 operands, got 1"));
}

#[test]
fn sizes_that_may_differ_are_guarded() {
    let mut b = Builder::new();
    let id = b.symbol(1, 100);
    let x = b.input("x", Type::new(DType::F32, vec![b.graph().symbol(id)])).unwrap();
    let y = input(&mut b, &[7]);
    b.op(Binary::Add, &[x, y]).unwrap();
    let Op::Guard { holds, .. } = &b.graph().main.nodes[0].op else { panic!("{}", b.graph()) };
    assert_eq!([6, 7, 8].map(|size| holds.evaluate(&[size]) >= 0), [false, true, false]);
}

#[test]
fn a_tensor_past_the_limits_is_refused() {
    let mut b = Builder::new();
    let x = input(&mut b, &[1, 1]);
    assert_eq!(b.expand(x, vec![Dim::new(1 << 40); 2]).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(b.reshape(x, vec![Dim::ONE; 33]).unwrap_err().kind(), ErrorKind::Unsupported);
}
