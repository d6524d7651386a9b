//! The fusions that only this device has, and each way in which its kernels can divide their work.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use vitric_ir::DType::{BF16, Bool, F16, F32, I4, I8, I32, I64};
use vitric_ir::{
    Binary, Builder, Combine, Composite, Coordinate, DType, Dim, Executor, Graph, Nan, Op, Product, Result, Tensor,
    Transfer, Type, Unary, Value, WindowAxis,
};
use vitric_testgen::{Case, Data, check_all};

use vitric_plan::{Home, Kernel};
use vitric_vulkan::Runner;

use crate::support::{Validated, feed, input, noise};

/// A device that divides work as a large GPU does.
fn large() -> Validated {
    Validated::restricted(|hardware| hardware.processors = 132)
}

fn check_ways(gpu: &Validated, ways: Range<usize>, cases: impl IntoIterator<Item = Case>) {
    let cases = cases.into_iter().collect_vec();
    ways.for_each(|way| check_all(cases.clone(), &|graph| gpu.compile_candidate(graph, way, 0)));
}

fn suited(graph: &Graph) -> Result<Graph> {
    vitric_passes::optimise(&vitric_passes::suit_gpu(graph)?, &|constants| vitric_reference::compile(constants.clone()))
}

/// Checks a case, and gives the kinds of its kernels, wave by wave. One that writes to state has `>state` after it.
fn waves(gpu: &Validated, case: Case) -> String {
    let plan = vitric_plan::plan(&suited(&case.graph).unwrap(), gpu.hardware()).unwrap();
    check_all([case], &|graph| gpu.compile(&suited(graph)?));
    let kind = |kernel: &Kernel| {
        let is_state = |slot: usize| matches!(plan.buffers[kernel.buffers[slot]].home, Home::Variable(_));
        let writes_state = kernel.body.stores.iter().any(|store| is_state(store.slot));
        format!("{}{}", kernel.body.anchor.name(), if writes_state { ">state" } else { "" })
    };
    let waves = plan.segments[0].kernels.chunk_by(|a, b| a.wave == b.wave);
    waves.map(|wave| wave.iter().map(kind).join("+")).join(" ")
}

/// A layer with a bias, whose weights differ from those of any other.
fn linear(b: &mut Builder, x: Value, columns: usize) -> Result<Value> {
    let (dtype, depth, seed) = (b.dtype(x), b.shape(x)[1].size().unwrap(), b.graph().types.len());
    let weight = |at: usize| (((at + seed) * 7919 % 101) as f64 - 50.0) / 256.0;
    let weights = b.constant(Tensor::from_fn(dtype, vec![columns, depth], |at| weight(at).into()));
    let (weights, bias) = (b.transpose(weights, vec![1, 0])?, b.constant(noise(F32, &[columns])));
    let product = b.op(Op::MatMul(F32.into()), &[x, weights])?;
    let sum = b.map(Binary::Add, &[product, bias])?;
    b.cast(sum, dtype)
}

fn norm(b: &mut Builder, x: Value, centred: bool) -> Result<Value> {
    let scale = b.constant(noise(b.dtype(x), &[b.shape(x)[1].size().unwrap()]));
    let normed = b.op(Composite::Norm { epsilon: 1e-5.into(), centred }, &[x])?;
    b.map(Binary::Mul, &[normed, scale])
}

/// A projection as `[1, heads, rows, 32]`.
fn heads(b: &mut Builder, x: Value, count: usize) -> Result<Value> {
    let projected = linear(b, x, count * 32)?;
    let split = b.reshape(projected, vec![Dim::ONE, b.shape(x).remove(0), count.into(), 32.into()])?;
    b.move_axis(split, 2, 1)
}

fn rotate(b: &mut Builder, x: Value, [cos, sin]: [Value; 2]) -> Result<Value> {
    let (first, second) = (b.slice(x, 3, Dim::ZERO, 1, 16.into())?, b.slice(x, 3, 16.into(), 1, 16.into())?);
    let negated = b.map(Unary::Neg, &[second])?;
    let turned = b.op(Op::Concat(3), &[negated, first])?;
    let terms = [b.map(Binary::Mul, &[x, cos])?, b.map(Binary::Mul, &[turned, sin])?];
    b.map(Binary::Add, &terms)
}

#[test]
fn a_decoding_step_writes_its_cache_from_its_projections() {
    let gpu = large();
    // The first `map` saves the rows that are overwritten, and the last two copy the caches to the outputs.
    let (with_prologue, after_a_norm) =
        ("map+matmul matmul>state+matmul>state map+map", "map+rows matmul+matmul>state+matmul>state map+map");
    for (rows, expected) in [(1, with_prologue), (3, with_prologue), (20, after_a_norm)] {
        let case = Case::new(format!("{rows} tokens"), Data::Whole, |b| {
            let (x, angles) = (input(b, F32, &[rows, 64])?, [input(b, F32, &[rows, 32])?, input(b, F32, &[rows, 32])?]);
            // Positions that repeat would leave open which write wins.
            let (start, steps) = (input(b, I64, &[1, 1, 1, 1])?, b.iota(&[1, 1, rows, 1].map(Dim::from), 2)?);
            let positions = b.map(Binary::Add, &[start, steps])?;
            let positions = b.map_scalar(Binary::Add, positions, 3)?;
            let x = norm(b, x, false)?;
            let [query, key, value] = [heads(b, x, 4)?, heads(b, x, 2)?, heads(b, x, 2)?];
            let mut results = vec![rotate(b, query, angles)?];
            for update in [rotate(b, key, angles)?, value] {
                let (cache, at) = (b.variable("cache", noise(F32, &[1, 2, 30, 32])), Dim::vars(&b.shape(update)));
                let mut coordinates = at.into_iter().map(Coordinate::Mapped).collect_vec();
                coordinates[2] = Coordinate::Indexed { wrap: false };
                let old = b.op(Op::VariableRead(cache), &[])?;
                let new = b.op(Op::Scatter { coordinates, combine: None }, &[old, update, positions])?;
                b.effect(Op::VariableWrite(cache), &[new])?;
                results.push(new);
            }
            Ok(results)
        });
        assert_eq!(waves(&gpu, case.called(&[&[], &[]])), expected, "{rows} tokens");
    }
}

#[test]
fn siblings_and_their_gate_are_one_kernel() {
    let gpu = large();
    for (dtype, (rows, expected)) in iproduct!([F32, F16], [(2, "matmul"), (37, "rows matmul")]) {
        let case = Case::new(format!("{rows} rows of {dtype}"), Data::Real, |b| {
            let x = input(b, dtype, &[rows, 96])?;
            let x = norm(b, x, true)?;
            let [gate, up, third] = [linear(b, x, 40)?, linear(b, x, 40)?, linear(b, x, 40)?];
            let gate = b.map(Unary::Sigmoid, &[gate])?;
            Ok(vec![b.map(Binary::Mul, &[gate, up])?, third])
        });
        assert_eq!(waves(&gpu, case), expected);
    }
}

#[test]
fn one_row_of_a_dynamic_model_does_not_wait_for_its_norm() {
    let case = Case::new("any rows", Data::Real, |b| {
        let rows = b.symbol(1, 100);
        let x = b.input("x", Type::new(F32, vec![b.graph().symbol(rows), 64.into()]))?;
        let x = norm(b, x, false)?;
        Ok(vec![linear(b, x, 24)?, linear(b, x, 24)?])
    });
    let gpu = large();
    let mut runner = Runner::new(gpu.load(&case.graph, false).unwrap()).unwrap();
    for (rows, waits) in [(1, [false, false]), (2, [false, true])] {
        feed(&mut runner, &[noise(F32, &[rows, 64])]);
        runner.run(&mut [rows as i64], Transfer::Host).unwrap();
        assert_eq!(runner.recorded().flatten().map(|dispatch| dispatch.waits).collect_vec(), waits);
    }
    gpu.check([case.called(&[&[1], &[7], &[1], &[100]])]);
}

#[test]
fn a_projection_that_is_cut_in_two_is_one_kernel() {
    let case = Case::new("gated unit", Data::Real, |b| {
        let x = input(b, F32, &[19, 48])?;
        let both = linear(b, x, 44)?;
        let halves = [b.slice(both, 1, Dim::ZERO, 1, 22.into())?, b.slice(both, 1, 22.into(), 1, 22.into())?];
        Ok(vec![b.map(Binary::Mul, &halves)?])
    });
    assert_eq!(waves(&large(), case), "matmul");
}

fn slide(size: usize, taps: usize, stride: usize) -> WindowAxis {
    WindowAxis { taps, stride, dilation: 1, before: taps / 2, output: size.div_ceil(stride).into() }
}

#[test]
fn a_colour_image_gains_a_channel() {
    let case = Case::new("stem", Data::Real, |b| {
        let (x, w) = (input(b, F16, &[2, 3, 13, 13])?, b.constant(noise(F16, &[24, 5, 5, 3])));
        let x = b.move_axis(x, 1, 3)?;
        Ok(vec![b.op(Op::Conv { window: vec![slide(13, 5, 2); 2], groups: 1, product: F32.into() }, &[x, w])?])
    });
    assert_eq!(waves(&large(), case), "map conv");
}

#[test]
fn every_tile_multiplies_alike() {
    let product = |(dtype, ([rows, depth, columns], constant)): (DType, ([usize; 3], bool))| {
        Case::new(format!("{dtype} {rows}x{depth}x{columns}"), Data::Real, |b| {
            let x = input(b, dtype, &[rows, depth])?;
            let w = if constant {
                b.constant(noise(dtype, &[depth, columns]))
            } else {
                input(b, dtype, &[depth, columns])?
            };
            let product = if dtype == I8 { Product { output: I32, zero_points: [-128, 0] } } else { F32.into() };
            Ok(vec![b.op(Op::MatMul(product), &[x, w])?])
        })
    };
    let shapes = [([17, 20_001, 18], true), ([150, 70, 136], false), ([3, 700, 9], true)];
    let cases = iproduct!([F32, F16, BF16, I8], shapes).map(product);
    check_ways(&large(), 0..2, cases.clone());
    check_ways(&Validated::new(), 0..2, cases.skip(1).step_by(3));
}

#[test]
fn integer_padding_is_the_zero_point() {
    let conv = |channels: usize| {
        Case::new(format!("{channels} channels"), Data::Real, |b| {
            let (x, w) = (input(b, I8, &[1, 9, 9, channels])?, b.constant(noise(I8, &[20, 3, 3, channels])));
            let product = Product { output: I32, zero_points: [-7, 0] };
            Ok(vec![b.op(Op::Conv { window: vec![slide(9, 3, 1); 2], groups: 1, product }, &[x, w])?])
        })
    };
    large().check([3, 24, 32].map(conv));
}

#[test]
fn scaled_weights_meet_half_precision_rows() {
    let product = |(rows, (dtype, groups)): (usize, (DType, usize))| {
        Case::new(format!("{rows} rows by {dtype}"), Data::Whole, |b| {
            let x = input(b, F16, &[rows, 64])?;
            let x = norm(b, x, false)?;
            let factors = [b.constant(noise(dtype, &[21, 64])), b.constant(noise(F32, &[21, groups]))];
            let operands = [x, factors[0], factors[1], factors[1]];
            Ok(vec![b.op(Composite::ScaledMatMul, &operands)?, b.op(Composite::ScaledMatMul, &operands)?])
        })
    };
    large().check(iproduct!([2, 33], [(I8, 1), (I4, 2)]).map(product));
}

#[test]
fn weights_of_half_a_byte_meet_rows_with_and_without_a_norm() {
    let product = |(rows, (depth, groups), has_one_zero): (usize, (usize, usize), bool)| {
        Case::new(format!("{rows} rows of {depth} in {groups} groups, {has_one_zero}"), Data::Whole, |b| {
            let x = input(b, F32, &[rows, depth])?;
            let scales = b.constant(noise(F16, &[21, groups]));
            let zero = vitric_ir::Tensor::from_fn(F16, vec![1, 1], |_| 8.into());
            let zeros = if has_one_zero { b.constant(zero) } else { scales };
            let bytes =
                vitric_ir::Tensor::from_fn(DType::U8, vec![21, depth / 2], |at| ((at * at + at / 3) as i64).into());
            let weights = b.constant(bytes);
            [x, norm(b, x, false)?]
                .into_iter()
                .map(|x| b.op(Composite::ScaledMatMul, &[x, weights, scales, zeros]))
                .collect()
        })
    };
    large().check(iproduct!([1, 33], [(96, 3), (48, 2), (10, 1)], [true, false]).map(product));
}

#[test]
fn every_division_of_a_window_gives_the_same() {
    let windows = |(taps, stride, channels): (usize, usize, usize)| {
        Case::new(format!("{taps} taps by {stride}"), Data::Real, |b| {
            let (x, w) = (input(b, F32, &[2, 7, 7, channels])?, b.constant(noise(F32, &[channels, taps, taps, 1])));
            let window = vec![slide(7, taps, stride); 2];
            let pooled = b.op(Op::Pool { window: window.clone(), combine: Combine::Max(Nan::Propagate) }, &[x])?;
            Ok(vec![pooled, b.op(Op::Conv { window, groups: channels, product: F32.into() }, &[x, w])?])
        })
    };
    check_ways(&large(), 0..6, [(7, 1, 8), (3, 2, 5)].map(windows));
}

#[test]
fn every_division_of_attention_gives_the_same() {
    let attention = |(dtype, [queries, keys, depth, value_depth], mask): (DType, [usize; 4], Option<DType>)| {
        Case::new(format!("{dtype}, {queries} by {keys} by {depth}, mask {mask:?}"), Data::Real, |b| {
            let shapes = [[1, 4, queries, depth], [1, 2, keys, depth], [1, 2, keys, value_depth]];
            let mut operands: Vec<Value> = shapes.iter().map(|shape| input(b, dtype, shape)).try_collect()?;
            operands.extend(mask.map(|mask| input(b, mask, &[1, 1, queries, keys])).transpose()?);
            Ok(vec![b.op(Composite::Attention { scale: 0.2.into(), causal: mask.is_none() }, &operands)?])
        })
    };
    let cases = [
        (F16, [1, 300, 64, 64], Some(Bool)),
        (F16, [70, 3, 20, 12], Some(Bool)),
        (F16, [150, 150, 32, 32], None),
        (BF16, [40, 70, 128, 128], Some(BF16)),
        (F32, [2, 90, 32, 16], None),
    ];
    let gpu = large();
    check_ways(&gpu, 0..if gpu.hardware().known_fragments { 4 } else { 2 }, cases.map(attention));
}

#[test]
fn rough_functions_are_good_to_the_last_step_of_half_precision() {
    let functions = [Unary::Exp, Unary::Sigmoid, Unary::Tanh, Unary::Gelu, Unary::GeluTanh];
    let every_number = |function: Unary| {
        Case::new(format!("{function:?}"), Data::Real, |b| {
            let bits = b.constant(Tensor::from_fn(DType::I16, vec![1 << 16], |bits| (bits as i64 - (1 << 15)).into()));
            let x = b.op(Op::Bitcast(F16), &[bits])?;
            Ok(vec![b.map(function, &[x])?])
        })
    };
    Validated::new().check(functions.map(every_number).map(|case| Case { pointwise: true, ..case }));
}

#[test]
fn rows_of_any_length_are_covered_whole() {
    let rows = |(dtype, length): (DType, Dim)| {
        let case = Case::new(format!("{dtype} rows of {length}"), Data::Real, |b| {
            let x = b.input("x", Type::new(dtype, vec![3.into(), length]))?;
            Ok(vec![b.op(Composite::Softmax { axis: 1, log: true, safe: false }, &[x])?])
        });
        Case { pointwise: true, ..case }
    };
    Validated::new().check(iproduct!([F32, F16], [2056, 20_008, 70_001].map(Dim::from)).map(rows));
}
