//! Each pass does what it is for, and none changes a result.

mod quantised;

use std::sync::Arc;

use vitric_ir::{
    Binary, Builder, Combine, Compare, Composite, DType, Dim, Graph, Nan, Op, Program, Result, Tensor, Type, Unary,
    Value,
};
use vitric_testgen::{Case, Data, check_all, operator_cases, random_case};

fn reference(graph: &Graph) -> Result<Arc<dyn Program>> {
    vitric_reference::compile(graph.clone())
}

fn optimised(graph: &Graph) -> Result<Arc<dyn Program>> {
    reference(&vitric_passes::optimise(graph, &reference)?)
}

fn dims(shape: &[i64]) -> Vec<Dim> {
    shape.iter().map(|&size| size.into()).collect()
}

fn input(b: &mut Builder, shape: &[i64]) -> Result<Value> {
    b.input("x", Type::new(DType::F32, dims(shape)))
}

/// The optimised graph, once it has been shown to give the same results.
fn optimise(build: impl FnOnce(&mut Builder) -> Result<Value>) -> Graph {
    let case = Case::new("case", Data::Real, |b| Ok(vec![build(b)?]));
    case.check(&optimised).unwrap();
    vitric_passes::optimise(&case.graph, &reference).unwrap()
}

fn names(graph: &Graph) -> Vec<String> {
    graph.main.nodes.iter().map(|node| node.op.name()).collect()
}

#[test]
fn results_stay_the_same() {
    let cheap =
        operator_cases().into_iter().filter(|case| !case.name.contains("matmul") && !case.name.starts_with("conv"));
    check_all(cheap.chain((0..300).map(random_case)), &optimised);
}

#[test]
fn constants_are_folded_but_their_views_are_not_copied() {
    let weights = Tensor::from_fn(DType::F32, vec![3, 4], |position| (position as f64).into());
    let graph = optimise(|b| {
        let x = input(b, &[2, 4])?;
        let w = b.constant(weights.clone());
        let turned = b.transpose(w, vec![1, 0])?;
        let sums = b.reduce(Combine::Sum, w, &[0, 1])?;
        let y = b.op(Op::MatMul(DType::F32.into()), &[x, turned])?;
        let scale = b.map(Unary::Sqrt, &[sums])?;
        b.map(Binary::Mul, &[y, scale])
    });
    assert_eq!(names(&graph), ["const", "transpose", "mat_mul", "const", "mul"]);
    assert!(matches!(&graph.main.nodes[0].op, Op::Const(kept) if kept.bytes().as_ptr() == weights.bytes().as_ptr()));
}

#[test]
fn large_constants_are_folded_in_batches() {
    let case = Case::new("case", Data::Real, |b| {
        let weights = b.constant(Tensor::from_fn(DType::F64, vec![8 << 20], |_| (-1.5).into()));
        [Unary::Neg, Unary::Floor, Unary::Ceil].into_iter().map(|function| b.map(function, &[weights])).collect()
    });
    let batches = std::cell::Cell::new(0);
    let counting = |graph: &Graph| reference(graph).inspect(|_| batches.set(batches.get() + 1));
    let graph = vitric_passes::fold_constants(&case.graph, &counting).unwrap();
    let last = |op: &Op| if let Op::Const(tensor) = op { Some(tensor.get(tensor.len() - 1).float()) } else { None };
    assert_eq!(graph.main.nodes.iter().map(|node| last(&node.op)).collect::<Vec<_>>(), [1.5, -2.0, -1.0].map(Some));
    assert_eq!(batches.get(), 2);
}

#[test]
fn a_large_value_made_from_small_constants_stays_lazy() {
    let graph = optimise(|b| {
        let x = input(b, &[1, 1])?;
        let shape = dims(&[600, 600]);
        let positions = [b.iota(&shape, 0)?, b.iota(&shape, 1)?];
        let distance = b.map(Binary::Sub, &positions).and_then(|distance| b.cast(distance, DType::F32))?;
        b.map(Binary::Add, &[x, distance])
    });
    assert!(!names(&graph).contains(&"const".into()), "{graph}");
}

fn mean(b: &mut Builder, x: Value, count: i32) -> Result<Value> {
    b.reduce(Combine::Sum, x, &[1]).and_then(|sum| b.map_scalar(Binary::Div, sum, count))
}

fn spelt_norm(b: &mut Builder, x: Value, count: i32) -> Result<Value> {
    let variance = b.map(Binary::Mul, &[x, x]).and_then(|squares| mean(b, squares, count))?;
    let scale = b.map_scalar(Binary::Add, variance, 1e-3).and_then(|padded| b.map(Unary::Rsqrt, &[padded]))?;
    b.map(Binary::Mul, &[x, scale])
}

#[test]
fn written_out_norms_are_raised() {
    assert_eq!(names(&optimise(|b| input(b, &[3, 20]).and_then(|x| spelt_norm(b, x, 20)))), ["norm"]);
    let centred = optimise(|b| {
        let x = input(b, &[3, 20])?;
        let x = mean(b, x, 20).and_then(|mean| b.map(Binary::Sub, &[x, mean]))?;
        spelt_norm(b, x, 20)
    });
    assert_eq!(names(&centred), ["norm"]);
    let unbiased = optimise(|b| input(b, &[3, 20]).and_then(|x| spelt_norm(b, x, 19)));
    assert!(!names(&unbiased).contains(&"norm".into()));
}

#[test]
fn a_norm_whose_variance_is_taken_in_f64_is_raised() {
    let centred = |b: &mut Builder, x| mean(b, x, 20).and_then(|mean| b.map(Binary::Sub, &[x, mean]));
    let graph = optimise(|b| {
        let x = input(b, &[3, 20])?;
        let deviation = b.cast(x, DType::F64).and_then(|wide| centred(b, wide))?;
        let variance = b.map(Binary::Mul, &[deviation, deviation]).and_then(|squares| mean(b, squares, 20))?;
        let padded = b.cast(variance, DType::F32).and_then(|variance| b.map_scalar(Binary::Add, variance, 1e-5))?;
        let operands = [centred(b, x)?, b.map(Unary::Rsqrt, &[padded])?];
        b.map(Binary::Mul, &operands)
    });
    assert_eq!(names(&graph), ["norm"]);
}

#[test]
fn a_written_out_softmax_is_raised_only_if_both_reductions_agree() {
    for (axis, raised) in [(0, true), (1, false)] {
        let graph = optimise(|b| {
            let x = input(b, &[5, 5])?;
            let greatest = b.reduce(Combine::Max(Nan::Propagate), x, &[axis])?;
            let powers = b.map(Binary::Sub, &[x, greatest]).and_then(|shifted| b.map(Unary::Exp, &[shifted]))?;
            let scale = b.reduce(Combine::Sum, powers, &[0]).and_then(|total| b.map(Unary::Reciprocal, &[total]))?;
            b.map(Binary::Mul, &[powers, scale]).and_then(|shares| b.map_scalar(Binary::Mul, shares, 1))
        });
        assert_eq!(names(&graph) == ["softmax"], raised);
    }
}

#[test]
fn repeated_key_heads_are_read_once() {
    for (repeated, expected) in [([1, 2, 1, 5, 8], 2), ([1, 1, 2, 5, 8], 6)] {
        let graph = optimise(|b| {
            let query = input(b, &[1, 6, 4, 8])?;
            let keys = input(b, &repeated)?;
            let keys = b.expand(
                keys,
                dims(&repeated)
                    .into_iter()
                    .enumerate()
                    .map(|(axis, size)| match axis {
                        1 | 2 if size == 1 => 3.into(),
                        _ => size,
                    })
                    .collect(),
            )?;
            let keys = b.reshape(keys, dims(&[1, 6, 5, 8]))?;
            b.op(Composite::Attention { scale: 0.3.into(), causal: false }, &[query, keys, keys])
        });
        assert_eq!(graph.ty(graph.main.nodes.last().unwrap().operands[1]).shape[1], expected);
    }
}

#[test]
fn a_convolution_in_three_dimensions_becomes_one_in_two() {
    for case in operator_cases()
        .into_iter()
        .filter(|case| case.name.starts_with("conv") && case.name.contains("[1, 5, 4, 6, 4]"))
    {
        case.check(&optimised).unwrap();
        let graph = vitric_passes::optimise(&case.graph, &reference).unwrap();
        assert!(graph.main.nodes.iter().any(|node| matches!(&node.op, Op::Conv { window, .. } if window.len() == 2)));
    }
}

#[test]
fn a_reduction_of_everything_skips_rearrangements() {
    let graph = optimise(|b| {
        let x = input(b, &[2, 3, 4])?;
        let turned = b.move_axis(x, 2, 0)?;
        let matrix = b.reshape(turned, dims(&[4, 6]))?;
        b.reduce(Combine::Max(Nan::Propagate), matrix, &[0, 1])
    });
    assert_eq!(names(&graph), ["reduce", "reshape"]);
}

#[test]
fn transposes_meet_and_cancel() {
    let cancelled = |graph: &Graph| reference(&vitric_passes::cancel_transposes(graph)?);
    check_all((0..500).map(random_case), &cancelled);
    let case = Case::new("there and back", Data::Real, |b| {
        let (x, bias) = (input(b, &[2, 5, 4, 3])?, input(b, &[1, 3, 1, 1])?);
        let x = b.move_axis(x, 3, 1)?;
        let mean = b.reduce(Combine::Sum, x, &[2, 3])?;
        let y = b.map(Binary::Add, &[x, bias]).and_then(|y| b.map(Binary::Mul, &[mean, y]))?;
        let y = b.op(Op::Concat(1), &[y, x])?;
        Ok(vec![b.move_axis(y, 1, 3)?])
    });
    case.check(&cancelled).unwrap();
    assert_eq!(
        names(&vitric_passes::cancel_transposes(&case.graph).unwrap()),
        ["reduce", "reshape", "add", "mul", "concat"]
    );
}

#[test]
fn half_precision_rounds_the_operands_and_keeps_the_result_wide() {
    let case = Case::new("product", Data::Real, |b| {
        let x = input(b, &[4, 4])?;
        Ok(vec![b.op(Op::MatMul(DType::F32.into()), &[x, x])?])
    });
    let graph = vitric_passes::halve_products(&case.graph).unwrap();
    let product = graph.main.nodes.last().unwrap();
    assert_eq!([product.operands[0], product.results[0]].map(|value| graph.ty(value).dtype), [DType::F16, DType::F32]);
}

/// `softmax(query * key * scale + mask) * value`, for so many keys.
fn spelt_attention(b: &mut Builder, queries: i64, keys: &Dim, scale: Tensor, masked: bool) -> Result<Value> {
    let query = input(b, &[2, queries, 8])?;
    let eight = Dim::from(8);
    let key = b.input("key", Type::new(DType::F32, vec![2.into(), eight.clone(), keys.clone()]))?;
    let value = b.input("value", Type::new(DType::F32, vec![2.into(), keys.clone(), eight]))?;
    let scores = b.op(Op::MatMul(DType::F32.into()), &[query, key])?;
    let scale = b.constant(scale);
    let mut scores = b.map(Binary::Mul, &[scores, scale])?;
    if masked {
        let mask = b.input("mask", Type::new(DType::Bool, b.shape(scores)))?;
        let hidden = b.scalar(DType::F32, f64::NEG_INFINITY);
        scores = b.map(Op::Select, &[mask, scores, hidden])?;
    }
    let weights = b.op(Composite::Softmax { axis: 2, log: false, safe: false }, &[scores])?;
    b.op(Op::MatMul(DType::F32.into()), &[weights, value])
}

#[test]
fn a_scale_that_adds_rows_is_not_taken_for_a_number() {
    let scale = Tensor::from_fn(DType::F32, vec![5, 4], |_| 0.5.into());
    let graph = optimise(|b| spelt_attention(b, 1, &4.into(), scale, false));
    assert!(!names(&graph).contains(&"attention".into()));
}

#[test]
fn written_out_attention_is_undefined_where_it_sees_no_key() {
    for (masked, data) in [(false, Data::Extreme), (true, Data::Real)] {
        let case = Case::new("attention", data, |b| {
            let keys = b.symbol(0, 9);
            let result = spelt_attention(b, 40, &b.graph().symbol(keys), Tensor::scalar(DType::F32, 0.5), masked)?;
            Ok(vec![b.map(Compare::Equal, &[result, result])?])
        });
        assert!(names(&vitric_passes::optimise(&case.graph, &reference).unwrap()).contains(&"attention".into()));
        case.called(&[&[0], &[1], &[3]]).check(&optimised).unwrap();
    }
}
