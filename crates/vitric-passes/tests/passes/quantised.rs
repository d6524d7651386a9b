//! Which products take the integers behind their operands, and what TOSA makes of quantisation.

use std::path::Path;

use itertools::Itertools;
use vitric_ir::{Binary, Builder, Composite, DType, Graph, Nan, Op, Result, Tensor, Type, Unary, Value, WindowAxis};
use vitric_passes::{form_quantised_products, suit_tosa};
use vitric_testgen::{Case, Data};
use vitric_tosa::{Output, Rewriting, Target, TosaForm, TosaLevel};

use crate::{dims, input, names, reference};

/// Each product of a graph, with the dtype of its weights.
fn products(graph: &Graph) -> Vec<String> {
    let products =
        graph.main.nodes.iter().filter(|node| ["mat_mul", "conv"].iter().any(|x| node.op.name().ends_with(x)));
    products.map(|node| format!("{} {}", node.op.name(), graph.ty(node.operands[1]).dtype)).collect()
}

/// The one kind of product that the pass leaves, once it has been shown to give the same results. A zero point may add
/// a product of constants.
fn formed(build: impl FnOnce(&mut Builder) -> Result<Value>) -> String {
    let case = Case::new("case", Data::Real, |b| Ok(vec![build(b)?]));
    case.check(&|graph| reference(&form_quantised_products(graph)?)).unwrap();
    products(&form_quantised_products(&case.graph).unwrap()).into_iter().dedup().exactly_one().unwrap()
}

/// `first`, and a little more for each further element.
fn factor(b: &mut Builder, shape: &[usize], first: f64) -> Value {
    b.constant(Tensor::from_fn(DType::F32, shape.to_vec(), |at| (first * (1.0 + at as f64 / 8.0)).into()))
}

fn stored(b: &mut Builder, shape: &[usize]) -> Value {
    b.constant(Tensor::from_fn(DType::I8, shape.to_vec(), |at| (at as i64 * 37 % 255 - 127).into()))
}

fn dequantised(b: &mut Builder, integers: Value, scales: &[usize], zero: f64) -> Result<Value> {
    let scale = factor(b, scales, 0.02);
    let zero = factor(b, &[], zero);
    b.op(Composite::Dequantize, &[integers, scale, zero])
}

fn weights(b: &mut Builder, shape: &[usize], scales: &[usize]) -> Result<Value> {
    let integers = stored(b, shape);
    dequantised(b, integers, scales, 0.0)
}

fn activations(b: &mut Builder, shape: &[i64], scales: &[usize], zero: f64) -> Result<Value> {
    let integers = b.input("x", Type::new(DType::I8, dims(shape)))?;
    dequantised(b, integers, scales, zero)
}

/// `x` times the transpose of `weights`.
fn linear(b: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let columns = b.transpose(weights, vec![1, 0])?;
    b.op(Op::MatMul(DType::F32.into()), &[x, columns])
}

#[test]
fn scales_that_factor_out_of_the_sum_give_an_integer_product() {
    let product = |x_scales: &[usize], zero: f64, scales: &[usize]| {
        formed(|b| {
            let x = activations(b, &[3, 8], x_scales, zero)?;
            let weights = weights(b, &[5, 8], scales)?;
            linear(b, x, weights)
        })
    };
    assert_eq!(product(&[], 3.0, &[]), "mat_mul i8");
    assert_eq!(product(&[], 3.0, &[5, 1]), "mat_mul i8");
    assert_eq!(product(&[], 3.0, &[1, 8]), "scaled_mat_mul i8");
    assert_eq!(product(&[3, 1], 3.0, &[5, 1]), "mat_mul i8");
    assert_eq!(product(&[], 2.5, &[5, 1]), "mat_mul i8");
}

#[test]
fn a_convolution_takes_one_scale_for_each_filter() {
    let convolution = |scales: &[usize]| {
        formed(|b| {
            let x = activations(b, &[1, 4, 6], &[], -7.0)?;
            let weights = weights(b, &[5, 4, 3], scales)?;
            let operands = [b.move_axis(x, 1, 2)?, b.move_axis(weights, 1, 2)?];
            let window = vec![WindowAxis { taps: 3, stride: 1, dilation: 1, before: 1, output: 6.into() }];
            b.op(Op::Conv { window, groups: 1, product: DType::F32.into() }, &operands)
        })
    };
    assert_eq!(convolution(&[5, 1, 1]), "conv i8");
    assert_eq!(convolution(&[1, 4, 1]), "conv f32");
}

#[test]
fn groups_must_lie_along_the_sum() {
    let grouped = |b: &mut Builder| {
        let matrix = stored(b, &[8, 8]);
        let groups = b.reshape(matrix, dims(&[8, 2, 4]))?;
        let floats = dequantised(b, groups, &[8, 2, 1], 1.0)?;
        Ok([input(b, &[3, 8])?, b.reshape(floats, dims(&[8, 8]))?])
    };
    let along = |b: &mut Builder| grouped(b).and_then(|[x, weights]| linear(b, x, weights));
    assert_eq!(formed(along), "scaled_mat_mul i8");
    assert_eq!(formed(|b| grouped(b).and_then(|both| b.op(Op::MatMul(DType::F32.into()), &both))), "mat_mul f32");

    let graph = form_quantised_products(&Case::new("case", Data::Real, |b| Ok(vec![along(b)?])).graph).unwrap();
    let stored = graph.main.nodes.last().unwrap().operands[1];
    assert!(graph.main.nodes.iter().any(|node| node.results == [stored] && matches!(node.op, Op::Const(_))), "{graph}");
}

#[test]
fn a_rounding_on_the_way_is_kept() {
    let through = |dtypes: &[DType]| {
        formed(|b| {
            let x = input(b, &[3, 8])?;
            let weights = weights(b, &[5, 8], &[5, 1])?;
            let weights = dtypes.iter().try_fold(weights, |weights, &dtype| b.cast(weights, dtype))?;
            linear(b, x, weights)
        })
    };
    assert_eq!(through(&[]), "scaled_mat_mul i8");
    assert_eq!(through(&[DType::BF16, DType::F32]), "mat_mul f32");
}

#[test]
fn exported_models_take_integers_in_every_product() {
    for fixture in ["quantized", "quantized_core"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../vitric/tests/fixtures/torch/{fixture}.pt2"));
        let import = vitric_torch::read(std::fs::read(path).unwrap().into()).unwrap();
        let products = products(&form_quantised_products(&import.graph).unwrap());
        assert_eq!(products.len(), 5, "{products:?}");
        assert!(products.iter().all(|product| product.ends_with(" i8") || product.ends_with(" i4")), "{products:?}");
    }
}

/// The operators of a graph as TOSA that needs only the integer profile.
fn in_integers(graph: &Graph) -> Result<String> {
    let mut writer = Vec::new();
    let form = TosaForm::Flatbuffer;
    let level = TosaLevel::EightK;
    let target = Target { profiles: Some(vec!["pro_int".into()]), extensions: Some(Vec::new()) };
    let output = Output { form, level, target: &target, writer: &mut writer };
    vitric_tosa::write(&suit_tosa(graph)?, &[], Rewriting::default(), output)?;
    Ok(vitric_tosa::read(writer.into(), form, level)?.operators.keys().join(" "))
}

#[test]
fn a_network_lowers_to_the_same_integers_when_it_is_written_out() {
    let case = Case::new("case", Data::Real, |b| {
        let quantised = |b: &mut Builder, x: Value, multiplier: f64| {
            let (multiplier, zero) = (factor(b, &[], multiplier), factor(b, &[], -128.0));
            b.op(Composite::Quantize { to: DType::I8, range: [-128, 127] }, &[x, multiplier, zero])
        };
        let x = activations(b, &[3, 8], &[], 3.0)?;
        let weights = weights(b, &[5, 8], &[5, 1])?;
        let scores = linear(b, x, weights).and_then(|scores| quantised(b, scores, 9.0))?;
        let scores = dequantised(b, scores, &[], -128.0)?;
        let shares = b.op(Composite::Softmax { axis: 1, log: false, safe: false }, &[scores])?;
        Ok(vec![quantised(b, shares, 256.0)?])
    });
    let operators = in_integers(&case.graph).unwrap();
    assert!(["MATMUL", "RESCALE", "INTDIV"].iter().all(|operator| operators.contains(operator)), "{operators}");
    // A file of version 1 holds the formed products, and the expansions of the rest.
    let written_out = form_quantised_products(&case.graph).unwrap().expand_composites(&|_, _| false).unwrap();
    assert_eq!(in_integers(&written_out).unwrap(), operators);
}

#[test]
fn only_a_true_quantisation_is_raised() {
    let is_raised = |least: f64, greatest: f64, to: DType| {
        let case = Case::new("case", Data::Real, |b| {
            let x = input(b, &[4, 9])?;
            let steps = b.map_scalar(Binary::Mul, x, 90.0).and_then(|steps| b.op(Unary::Round, &[steps]))?;
            let steps = b.map_scalar(Binary::Max(Nan::Propagate), steps, least)?;
            let steps = b.map_scalar(Binary::Min(Nan::Propagate), steps, greatest)?;
            Ok(vec![b.cast(steps, to)?])
        });
        case.check(&|graph| reference(&suit_tosa(graph)?)).unwrap();
        names(&suit_tosa(&case.graph).unwrap()).contains(&"quantize".into())
    };
    assert!(is_raised(-128.0, 127.0, DType::I8) && is_raised(i32::MIN.into(), i32::MAX.into(), DType::I32));
    assert!(!is_raised(-128.0, 200.0, DType::I8) && !is_raised(-7.5, 7.0, DType::I8));
}
