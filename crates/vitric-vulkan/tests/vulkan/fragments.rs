//! The kernels that know which elements of a matrix each invocation holds. Where that layout is not the device's own, it
//! is emulated.

use itertools::{Itertools, iproduct};
use vitric_ir::DType::{BF16, Bool, F16, F32, I8};
use vitric_ir::{Binary, Builder, Composite, DType, Dim, Op, Result, Transfer, Type, Value};
use vitric_testgen::{Case, Data, check_all};
use vitric_vulkan::Runner;

use crate::support::{Validated, feed, input, noise, window};

fn device() -> Validated {
    let gpu = Validated::restricted(|hardware| {
        hardware.processors = 132;
        if !hardware.known_fragments {
            (hardware.subgroup, hardware.subgroup_range, hardware.emulated_subgroups) = (Some(32), None, true);
            (hardware.matrix, hardware.known_fragments) = (Some([16; 3]), true);
            (hardware.bfloat_matrix, hardware.integer_matrix) = (false, None);
            hardware.shared_bytes = 20 << 10;
        }
    });
    assert!(gpu.hardware().known_fragments, "the probe has found another layout");
    gpu
}

/// Checks each case in some ways, and gives the descriptions of their kernels.
fn check_ways(gpu: &Validated, ways: &[usize], cases: &[Case]) -> String {
    let mut methods = Vec::new();
    for (&way, case) in iproduct!(ways, cases) {
        let program = gpu.compile_candidate(&case.graph, way, 0).unwrap();
        check_all([case.clone()], &|_| Ok(program.clone()));
        if case.graph.symbols.is_empty() {
            let mut instance = program.instantiate().unwrap();
            let types = case.graph.main.parameters.iter().map(|&input| case.graph.ty(input));
            feed(&mut *instance, &types.map(|ty| noise(ty.dtype, &ty.known_shape().unwrap())).collect_vec());
            instance.run(&mut [], Transfer::Host).unwrap();
            methods.extend(instance.profile(&mut []).unwrap().into_iter().map(|timing| timing.kernel));
        }
    }
    methods.join("\n")
}

fn project(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    let weights = b.constant(noise(b.dtype(x), shape));
    let bias = b.constant(noise(F32, &shape[shape.len() - 1..]));
    let product = b.op(Op::MatMul(F32.into()), &[x, weights])?;
    b.map(Binary::Add, &[product, bias])
}

#[test]
fn tiles_in_registers_multiply_as_the_reference() {
    let gpu = device();
    let product = |(dtype, [rows, depth, columns]): (DType, [usize; 3])| {
        Case::new(format!("{dtype} {rows}x{depth}x{columns}"), Data::Real, |b| {
            let x = input(b, dtype, &[rows, depth])?;
            Ok(vec![project(b, x, &[depth, columns])?])
        })
    };
    let dtypes = if gpu.hardware().bfloat_matrix { &[F16, BF16][..] } else { &[F16] };
    let cases = iproduct!(dtypes.iter().copied(), [[70, 288, 96], [21, 203, 44]]).map(product).collect_vec();
    let ways = if gpu.hardware().software {
        (0..6).map(|way| way * way * 9).collect_vec()
    } else {
        (0..60).map(|way| way * way).collect()
    };
    let methods = check_ways(&gpu, &ways, &cases);
    assert!(["staged", "direct", "K slices"].iter().all(|word| methods.contains(word)), "{methods}");
}

#[test]
fn windows_heads_and_scaled_weights_go_to_the_registers_too() {
    let conv = |groups: usize, channels: usize| {
        Case::new(format!("{groups} groups of {channels} channels"), Data::Real, |b| {
            let (x, w) = (input(b, F16, &[1, 7, 7, groups * channels])?, b.constant(noise(F16, &[64, 3, 3, channels])));
            Ok(vec![b.op(Op::Conv { window: window(&7.into()), groups, product: F32.into() }, &[x, w])?])
        })
    };
    let heads = Case::new("two results for each of three heads", Data::Real, |b| {
        let x = input(b, F16, &[1, 20, 64])?;
        Ok(vec![project(b, x, &[3, 64, 32])?, project(b, x, &[3, 64, 32])?])
    });
    let scaled = Case::new("scaled weights and any rows", Data::Whole, |b| {
        let rows = b.symbol(5, 40);
        let x = b.input("x", Type::new(F16, vec![b.graph().symbol(rows), Dim::from(64)]))?;
        let [weights, scales] = [b.constant(noise(I8, &[24, 64])), b.constant(noise(F32, &[24, 2]))];
        Ok(vec![b.op(Composite::ScaledMatMul, &[x, weights, scales, scales])?])
    });
    let methods = check_ways(&device(), &[0, 50], &[conv(2, 32), conv(1, 12), heads, scaled.called(&[&[5], &[37]])]);
    assert!(methods.contains("direct") || methods.contains("staged"), "{methods}");
}

#[test]
fn attention_in_registers_hides_the_right_keys() {
    let attention = |([queries, keys, depth], mask, causal): ([usize; 3], Option<DType>, bool)| {
        Case::new(format!("{queries} by {keys} by {depth}, mask {mask:?}, causal {causal}"), Data::Real, |b| {
            let shapes = [[1, 2, queries, depth], [1, 1, keys, depth], [1, 1, keys, 12]];
            let mut operands: Vec<Value> = shapes.iter().map(|shape| input(b, F16, shape)).try_collect()?;
            operands.extend(mask.map(|mask| input(b, mask, &[1, 1, queries, keys])).transpose()?);
            Ok(vec![b.op(Composite::Attention { scale: 0.2.into(), causal }, &operands)?])
        })
    };
    let gpu = device();
    let cases = [([150, 150, 16], None, true), ([72, 128, 20], Some(F16), false), ([70, 100, 16], Some(Bool), true)];
    let ways = if gpu.hardware().software { &[1][..] } else { &[0, 1, 2, 3, 4] };
    let methods = check_ways(&gpu, ways, &cases.map(attention));
    assert!(methods.matches("in the registers").count() >= cases.len(), "{methods}");
}

#[test]
fn the_last_workgroup_joins_the_splits_of_a_long_cache() {
    let gpu = Validated::restricted(|hardware| (hardware.processors, hardware.threads) = (132, 128));
    let case = Case::new("one query", Data::Real, |b| {
        let filled = b.symbol(0, 3000);
        let mut operands = vec![input(b, F32, &[1, 4, 1, 32])?];
        operands.extend([input(b, F32, &[1, 2, 3000, 32])?, input(b, F32, &[1, 2, 3000, 32])?]);
        let [slots, filled] =
            [b.iota(&[1, 1, 1, 3000].map(Dim::from), 3)?, b.size(&b.graph().symbol(filled), DType::I64)?];
        operands.push(b.map(vitric_ir::Compare::Greater, &[filled, slots])?);
        Ok(vec![b.op(Composite::Attention { scale: 0.2.into(), causal: false }, &operands)?])
    });
    let mut runner = Runner::new(gpu.load(&case.graph, false).unwrap()).unwrap();
    let executor: &mut dyn vitric_ir::Executor = &mut runner;
    feed(executor, &[&[1, 4, 1, 32], &[1, 2, 3000, 32], &[1, 2, 3000, 32]].map(|shape| noise(F32, shape)));
    executor.run(&mut [5], Transfer::Host).unwrap();
    assert!(executor.profile(&mut [5]).unwrap().iter().any(|timing| timing.kernel.contains("splits")));
    gpu.check([case.called(&[&[3000], &[9], &[200], &[0], &[2999]])]);
}
