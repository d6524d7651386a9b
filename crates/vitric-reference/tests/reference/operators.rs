use vitric_ir::{
    Binary, Combine, Coordinate, DType, Dim, ErrorKind, Nan, Op, Product, Rounding, Rules, Scalar, Tensor, Unary,
    WindowAxis,
};

use crate::{ints, run, single, tensor};

const NAN: f64 = f64::NAN;

fn values(op: impl Into<Op>, operands: &[Tensor]) -> Vec<i64> {
    run(&single(Rules::Torch, op.into(), operands)).unwrap().iter().map(Scalar::int).collect()
}

fn six() -> Tensor {
    ints(&[2, 3], &[1, 2, 3, 4, 5, 6])
}

fn dims(sizes: &[i32]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

#[test]
fn views_show_the_right_elements() {
    assert_eq!(values(Op::Transpose(vec![1, 0]), &[six()]), [1, 4, 2, 5, 3, 6]);
    assert_eq!(values(Op::Slice { start: dims(&[1, 0]), step: vec![1, 2], size: dims(&[1, 2]) }, &[six()]), [4, 6]);
    assert_eq!(values(Op::Reverse(1), &[six()]), [3, 2, 1, 6, 5, 4]);
    assert_eq!(values(Op::Tile(dims(&[1, 2])), &[six()]), [1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6]);
    assert_eq!(values(Op::Concat(1), &[ints(&[2, 1], &[8, 9]), six()]), [8, 1, 2, 3, 9, 4, 5, 6]);
    let padding = vec![[0.into(), 0.into()], [1.into(), 0.into()]];
    assert_eq!(values(Op::Pad(padding), &[six(), ints(&[], &[7])]), [7, 1, 2, 3, 7, 4, 5, 6]);
}

#[test]
fn gathers_and_scatters_check_their_indices() {
    let shape = dims(&[2, 2]);
    let coordinates = vec![Coordinate::Mapped(Dim::var(0, &shape[0])), Coordinate::Indexed { wrap: true }];
    let gather = Op::Gather { shape, coordinates: coordinates.clone() };
    assert_eq!(values(gather.clone(), &[six(), ints(&[1, 2], &[-1, 0])]), [3, 1, 6, 4]);
    let error = run(&single(Rules::Torch, gather, &[six(), ints(&[1, 2], &[3, 0])])).unwrap_err();
    assert!(error.to_string().contains("index 3 is out of range for dimension 1 of size 3"), "{error}");

    let operands = [six(), ints(&[2, 2], &[10, 20, 30, 40]), ints(&[1, 2], &[1, 1])];
    let scatter = |combine| Op::Scatter { coordinates: coordinates.clone(), combine };
    assert_eq!(values(scatter(Some(Combine::Sum)), &operands), [1, 32, 3, 4, 75, 6]);
    assert_eq!(run(&single(Rules::Tosa, scatter(None), &operands)).unwrap_err().kind(), ErrorKind::Unpredictable);
}

#[test]
fn integers_wrap_for_pytorch_and_fail_for_tosa() {
    let pair = |a, b| vec![ints(&[1, 1], &[a]), ints(&[1, 1], &[b])];
    let cases: [(Op, Vec<Tensor>, i32); 7] = [
        (Binary::Add.into(), pair(i32::MAX, 1), i32::MIN),
        (Binary::Div.into(), pair(i32::MIN, -1), i32::MIN),
        (Binary::Div.into(), pair(5, 0), 0),
        (Binary::ShiftRight.into(), pair(-8, 32), -1),
        (Binary::ShiftRightLogical.into(), pair(-8, -1), 0),
        (Unary::Abs.into(), vec![ints(&[], &[i32::MIN])], i32::MIN),
        (Op::MatMul(DType::I32.into()), vec![ints(&[1, 3], &[i32::MAX, 1, -1]), ints(&[3, 1], &[1; 3])], i32::MAX),
    ];
    for (op, operands, wrapped) in cases {
        assert_eq!(values(op.clone(), &operands), [wrapped.into()], "{op:?}");
        assert_eq!(run(&single(Rules::Tosa, op, &operands)).unwrap_err().kind(), ErrorKind::Unpredictable);
    }
}

#[test]
fn casts_round_as_they_are_told() {
    let x = [tensor(DType::F32, &[5], &[2.5, -3.7, 300.0, NAN, 1e20])];
    assert_eq!(values(Op::Cast(DType::I8, Rounding::Nearest), &x), [2, -4, 127, 0, 127]);
    assert_eq!(values(Op::Cast(DType::I8, Rounding::Truncate), &x), [2, -3, 44, 0, -1]);
}

#[test]
fn nan_has_its_place_in_every_order() {
    let x = [tensor(DType::F32, &[5], &[1.0, NAN, 3.0, 3.0, NAN])];
    assert_eq!(values(Op::ArgReduce { axis: 0, greatest: true, nan: Nan::Ignore }, &x), [2]);
    assert_eq!(values(Op::ArgReduce { axis: 0, greatest: false, nan: Nan::Propagate }, &x), [1]);
    assert_eq!(values(Op::ArgSort { axis: 0, descending: true }, &x), [1, 4, 2, 3, 0]);
    assert_eq!(values(Op::Reduce { combine: Combine::Max(Nan::Ignore), axes: vec![0] }, &x), [3]);
}

#[test]
fn sums_are_rounded_once() {
    let x = [tensor(DType::F16, &[3], &[2048.0, 1.0, 1.0])];
    assert_eq!(values(Op::Reduce { combine: Combine::Sum, axes: vec![0] }, &x), [2050]);
    assert_eq!(values(Op::Scan { combine: Combine::Sum, axis: 0 }, &x), [2048, 2048, 2050]);
}

#[test]
fn padding_adds_nothing_to_a_window() {
    let window = vec![WindowAxis { taps: 2, stride: 2, dilation: 1, before: 1, output: 2.into() }];
    let x = ints(&[1, 3, 2], &[-1, -2, 3, 4, 5, 6]);
    let pool = Op::Pool { window: window.clone(), combine: Combine::Max(Nan::Propagate) };
    assert_eq!(values(pool, std::slice::from_ref(&x)), [-1, -2, 5, 6]);
    let conv = Op::Conv { window, groups: 2, product: Product { output: DType::I32, zero_points: [1, 0] } };
    assert_eq!(values(conv, &[x, ints(&[2, 2, 1], &[1, 10, 100, 1000])]), [-20, -3000, 42, 5300]);
}
