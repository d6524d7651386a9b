use std::f64::consts::TAU;

use itertools::{Itertools, iproduct};
use vitric_ir::{DType, ErrorKind, Rules, Tensor};

use crate::{Running, read, single};

/// Each one-operator graph, and what it gives.
pub fn lines() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("results.txt").lines().skip(1).map(|line| line.split_once(" => ").unwrap())
}

fn run(line: &str, inputs: &[Tensor]) -> vitric_ir::Result<Vec<Vec<f64>>> {
    Running::new(read(&single(line)).unwrap()).call(inputs, &mut [])
}

fn vector(dtype: DType, length: usize, element: impl Fn(i64) -> i64) -> Tensor {
    Tensor::from_fn(dtype, vec![length], |at| element(at as i64).into())
}

#[test]
fn operators_give_what_was_worked_out_on_paper() {
    for (line, expected) in lines() {
        match (run(line, &[]), expected.strip_prefix("REQUIRE ")) {
            (Ok(outputs), None) => assert_eq!(outputs[0].iter().join(" "), expected, "{line}"),
            (Err(error), Some(words)) => {
                assert!(error.kind() == ErrorKind::Unpredictable && error.to_string().contains(words), "{error}");
            }
            (outcome, _) => panic!("{line} gives {outcome:?}"),
        }
    }
}

#[test]
fn tables_interpolate() {
    let bytes = run("table | 2xi8=[-128, 127]; 256xi8 | | 2xi8", &[vector(DType::I8, 256, |at| 127 - at)]);
    assert_eq!(bytes.unwrap(), [[127.0, -128.0]]);
    let words = |table| run("table | 3xi16=[-32768, -1, 32767]; 513xi16 | | 3xi32", &[table]);
    assert_eq!(words(vector(DType::I16, 513, |at| 2 * (at - 256))).unwrap(), [[-65536.0, -2.0, 65534.0]]);
    assert_eq!(
        words(vector(DType::I16, 513, |at| at % 2 * 40000 - 20000)).unwrap_err().kind(),
        ErrorKind::Unpredictable
    );
}

#[test]
fn zero_points_may_arrive_at_run_time() {
    let points = [vector(DType::I8, 1, |_| 127), vector(DType::I8, 1, |_| -128)];
    assert_eq!(run("matmul | 1x1x1xi8=-128; 1x1x1xi8=127; 1xi8; 1xi8 | | 1x1x1xi32", &points).unwrap(), [[-65025.0]]);
    let error = run("negate | f32=1.0; 1xf32; 1xf32=0.0 | | f32", &[vector(DType::F32, 1, |_| 1)]).unwrap_err();
    assert!(error.to_string().contains("a zero point of f32 must be 0"), "{error}");
}

#[test]
fn a_variable_without_a_first_value_must_be_written_first() {
    let text = "tosa.variable @v : tensor<i8>
        func.func @f() -> tensor<i8> { %0 = tosa.variable_read @v : tensor<i8> return %0 : tensor<i8> }";
    assert_eq!(Running::new(read(text).unwrap()).call(&[], &mut []).unwrap_err().kind(), ErrorKind::Unpredictable);
}

/// A single 1 at `(y, x)` becomes a plane wave. The sizes reach each depth of folding.
#[test]
fn fourier_transforms_turn_an_impulse_into_a_wave() {
    for (height, width, y, x) in [(1, 1, 0, 0), (8, 4, 3, 1), (128, 2, 77, 1), (2, 8192, 1, 4321)] {
        let impulse = vector(DType::F32, height * width, |at| (at as usize == y * width + x).into());
        let (all, half) = (format!("1x{height}x{width}xf32"), format!("1x{height}x{}xf32", width / 2 + 1));
        let cases = [
            (format!("fft2d | {all}; {all}=0.0 | | {all}; {all}"), width, -1.0, 0.0),
            (format!("fft2d | {all}=0.0; {all} | inverse(true) | {all}; {all}"), width, 1.0, 0.25),
            (format!("rfft2d | {all} | | {half}; {half}"), width / 2 + 1, -1.0, 0.0),
        ];
        for (line, columns, sign, phase) in cases {
            let result = run(&line, std::slice::from_ref(&impulse)).unwrap();
            for (at, (row, column)) in iproduct!(0..height, 0..columns).enumerate() {
                let turns = (row * y) as f64 / height as f64 + (column * x) as f64 / width as f64;
                let (sin, cos) = (TAU * (phase + sign * turns)).sin_cos();
                assert!((result[0][at] - cos).hypot(result[1][at] - sin) < 1e-6, "{line} at {row}, {column}");
            }
        }
    }
}

#[test]
fn only_a_convolution_with_ordinary_weights_and_no_local_bound_may_be_transformed() {
    for (weight, local, expected) in
        [("0.5", false, Rules::Torch), ("0.5", true, Rules::Tosa), ("1.0e9", false, Rules::Tosa)]
    {
        let window = format!("pad([0, 0, 0, 0]) stride([1, 1]) dilation([1, 1]) acc_type(f32) local_bound({local})");
        let line =
            format!("conv2d | 1x3x3x2xf32; 1x3x3x2xf32={weight}; 1xf32; 1xf32=0.0; 1xf32=0.0 | {window} | 1x1x1x1xf32");
        let nodes = read(&single(&line)).unwrap().graph.main.nodes;
        assert_eq!(nodes.iter().find(|node| node.op.name() == "conv").unwrap().origin.rules, expected);
    }
}
