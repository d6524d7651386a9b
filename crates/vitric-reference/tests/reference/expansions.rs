use vitric_ir::{Combine, Composite, DType, Nan, Rules, Tensor, WindowAxis};

use crate::{run, single};

fn wavy(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_fn(dtype, shape.to_vec(), |at| (((at * at + shape.len()) as f64).sin() * 3.0).into())
}

fn floats(shape: &[usize]) -> Tensor {
    wavy(DType::F32, shape)
}

fn agrees(composite: Composite, operands: &[Tensor]) {
    let graph = single(Rules::Torch, composite.clone().into(), operands);
    let direct = run(&graph).unwrap();
    let expanded = run(&graph.expand_composites(&|_, _| false).unwrap()).unwrap();
    assert_eq!(direct.shape(), expanded.shape());
    for (a, b) in direct.iter().zip(expanded.iter()) {
        let near = a.float().is_finite() && (a.float() - b.float()).abs() <= 1e-5 * (1.0 + a.float().abs());
        assert!(near || a == b, "{composite:?}: {a} and {b}");
    }
}

#[test]
fn rows() {
    for flag in [false, true] {
        agrees(Composite::Softmax { axis: 1, log: flag, safe: true }, &[floats(&[2, 5, 3])]);
        agrees(Composite::Norm { epsilon: 1e-3.into(), centred: flag }, &[floats(&[2, 11])]);
    }
}

#[test]
fn attention() {
    let mask = Tensor::from_fn(DType::Bool, vec![1, 1, 3, 5], |at| (at > 4 && at % 3 != 0).into());
    for (causal, mask) in [(true, None), (false, Some(mask)), (false, Some(floats(&[2, 1, 1, 5])))] {
        let operands = [floats(&[2, 4, 3, 6]), floats(&[2, 2, 5, 6]), floats(&[2, 2, 5, 7])];
        agrees(Composite::Attention { scale: 0.3.into(), causal }, &Vec::from_iter(operands.into_iter().chain(mask)));
    }
}

#[test]
fn transposed_convolution() {
    for (stride, dilation, before) in
        [(1, 1, 0), (2, 1, 1), (3, 2, 2), (4, 1, 0), (1, 3, 1), (2, 2, 0), (4, 6, 0), (2, 3, 1)]
    {
        let window = [2, 3].map(|taps| WindowAxis { taps, stride, dilation, before, output: 9.into() }).to_vec();
        let composite = Composite::TransposeConv { window, groups: 2, product: DType::F32.into() };
        agrees(composite.clone(), &[floats(&[2, 3, 4, 6]), floats(&[4, 2, 3, 3])]);
        // An infinity reaches only the outputs that a tap takes it to.
        let spiked =
            Tensor::from_fn(DType::F32, vec![1, 3, 4, 6], |at| if at == 30 { f64::INFINITY } else { 1.0 }.into());
        agrees(composite, &[spiked, floats(&[4, 2, 3, 3])]);
    }
}

#[test]
fn scaled_product() {
    agrees(Composite::ScaledMatMul, &[floats(&[3, 8]), wavy(DType::I4, &[5, 8]), floats(&[5, 2]), floats(&[5, 2])]);
}

#[test]
fn quantisation() {
    let number = |value: f64| Tensor::scalar(DType::F32, value);
    let edges = [0.25, 0.75, -0.25, -1.25, 1e9, f64::NEG_INFINITY, f64::NAN];
    let x = Tensor::from_fn(DType::F32, vec![edges.len()], |at| edges[at].into());
    let quantize = Composite::Quantize { to: DType::I8, range: [-7, 7] };
    let levels = run(&single(Rules::Torch, quantize.clone().into(), &[x.clone(), number(2.0), number(3.0)])).unwrap();
    assert_eq!(Vec::from_iter(levels.iter().map(|level| level.int())), [3, 5, 3, 1, 7, -7, 0]);
    agrees(quantize, &[x, number(2.0), number(3.0)]);
    for to in [DType::U8, DType::I32, DType::F32] {
        agrees(Composite::Quantize { to, range: [0, 255] }, &[floats(&[3, 8]), floats(&[3, 1]), number(4.0)]);
        for zero in [number(0.0), number(2.0), floats(&[1, 8])] {
            agrees(Composite::Dequantize, &[wavy(to, &[3, 8]), floats(&[3, 1]), zero]);
        }
    }
}

#[test]
fn segments() {
    let bounds = Tensor::from_fn(DType::I64, vec![6], |at| [-3, 2, 2, 3, 7, 99][at].into());
    for combine in [Combine::Sum, Combine::Product, Combine::Max(Nan::Propagate)] {
        agrees(Composite::Segments { combine }, &[wavy(DType::F32, &[9, 3]), bounds.clone()]);
    }
}

#[test]
fn fourier_transforms() {
    for points in [1, 6, 300, 263] {
        let part = |phase: f64| {
            let element = |at: usize| (((at * at) as f64 + phase).sin() / (points as f64).sqrt()).into();
            Tensor::from_fn(DType::F32, vec![2, points], element)
        };
        for (inverse, half) in [(false, false), (false, true), (true, false), (true, true)] {
            agrees(Composite::Fourier { inverse, half }, &[part(0.5)]);
            agrees(Composite::Fourier { inverse, half }, &[part(0.5), part(2.0)]);
        }
    }
}
