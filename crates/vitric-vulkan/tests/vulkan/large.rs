//! What only large tensors get: rows that are spread over the device, and attention that skips what its mask hides.

use itertools::{Itertools, iproduct};
use vitric_ir::DType::{F16, F32, I64};
use vitric_ir::{
    Binary, Builder, Combine, Compare, Composite, Coordinate, Dim, Executor, Nan, Op, Result, Tensor, Transfer, Type,
    Unary, Value,
};
use vitric_plan::{Anchor, Plan};
use vitric_testgen::{Case, Data, check_all};
use vitric_vulkan::Runner;

use crate::support::{Validated, feed, input};

fn plan(gpu: &Validated, case: &Case) -> Plan {
    vitric_plan::plan(&case.graph, gpu.hardware()).unwrap()
}

fn anchors(plan: &Plan) -> Vec<&Anchor> {
    plan.segments.iter().flat_map(|segment| &segment.kernels).map(|kernel| &kernel.body.anchor).collect()
}

fn kinds(gpu: &Validated, case: &Case) -> String {
    anchors(&plan(gpu, case)).into_iter().map(Anchor::name).join(" ")
}

/// The group norm of a channels-last image, as a reader lowers it.
fn group_norm(b: &mut Builder, x: Value, groups: usize) -> Result<Value> {
    let image = b.move_axis(x, 3, 1)?;
    let shape = b.shape(image);
    let length = &shape[1] / groups * &shape[2] * &shape[3];
    let split = b.reshape(image, [&[shape[0].clone(), groups.into(), &shape[1] / groups], &shape[2..]].concat())?;
    let rows = b.reshape(split, vec![shape[0].clone(), groups.into(), length])?;
    let rows = b.cast(rows, F32)?;
    let normed = b.op(Composite::Norm { epsilon: 1e-5.into(), centred: true }, &[rows])?;
    let normed = b.reshape(normed, shape)?;
    b.move_axis(normed, 1, 3)
}

#[test]
fn a_group_norm_reads_its_image_three_times_and_stores_nothing_of_its_size_between() {
    let gpu = Validated::new();
    for (dtype, (groups, side, expected)) in
        iproduct!([F32, F16], [(2, 65, "reduce reduce reduce reduce map"), (8, 129, "reduce reduce map")])
    {
        let case = Case::new(format!("{groups} groups of {dtype}"), Data::Real, |b| {
            let x = input(b, dtype, &[2, side, side, 8])?;
            Ok(vec![group_norm(b, x, groups)?])
        });
        assert_eq!(kinds(&gpu, &case), expected);
        gpu.check([case]);
    }
}

#[test]
fn a_spread_norm_takes_any_size() {
    let case = Case::new("any image", Data::Real, |b| {
        let [height, width] = [(); 2].map(|()| b.symbol(0, 500)).map(|id| b.graph().symbol(id));
        let x = b.input("x", Type::new(F32, vec![Dim::ONE, height, width, 12.into()]))?;
        Ok(vec![group_norm(b, x, 3)?])
    });
    let gpu = Validated::new();
    assert!(!kinds(&gpu, &case).contains("rows"));
    gpu.check([case.called(&[&[70, 61], &[0, 5], &[1, 1], &[3, 0], &[2, 7]])]);
}

#[test]
fn a_spread_norm_of_a_constant_is_0() {
    let case = Case::new("any image", Data::Real, |b| {
        let x = input(b, F32, &[1, 73, 77, 6])?;
        Ok(vec![group_norm(b, x, 2)?])
    });
    let gpu = Validated::new();
    let mut runner = Runner::new(gpu.load(&case.graph, false).unwrap()).unwrap();
    for value in [0.1, -1234.567, 3e20] {
        let image = Tensor::from_fn(F32, vec![1, 73, 77, 6], |_| value.into());
        feed(&mut runner, std::slice::from_ref(&image));
        runner.run(&mut [], Transfer::Host).unwrap();
        assert!(runner.output(0, image.bytes().len()).iter().all(|&byte| byte == 0), "{value}");
    }
}

#[test]
fn few_long_rows_are_spread() {
    let gpu = Validated::restricted(|hardware| hardware.processors = 8);
    let softmaxes =
        iproduct!([false, true], [false, true]).map(|(log, safe)| Composite::Softmax { axis: 1, log, safe });
    let norms = [false, true].map(|centred| Composite::Norm { epsilon: 1e-5.into(), centred });
    for composite in softmaxes.chain(norms) {
        let case = Case::new(format!("{composite:?}"), Data::Real, |b| {
            let x = input(b, F32, &[2, 131_075])?;
            Ok(vec![b.op(composite.clone(), &[x])?])
        });
        assert!(kinds(&gpu, &case).ends_with("reduce map"), "{composite:?}");
        gpu.check([case]);
    }
}

#[test]
fn few_long_searches_are_spread() {
    let gpu = Validated::restricted(|hardware| hardware.processors = 8);
    for (data, greatest, nan) in [
        (Data::Whole, true, Nan::Propagate),
        (Data::Extreme, true, Nan::Propagate),
        (Data::Extreme, false, Nan::Ignore),
    ] {
        let case = Case::new(format!("{greatest} {nan:?}"), data, |b| {
            let x = input(b, F16, &[2, 131_075])?;
            Ok(vec![b.op(Op::ArgReduce { axis: 1, greatest, nan }, &[x])?])
        });
        assert!(!kinds(&gpu, &case).contains("argreduce"));
        gpu.check([case]);
    }
}

#[test]
fn few_long_scans_are_spread() {
    let gpu = Validated::restricted(|hardware| hardware.processors = 8);
    let combines = [Combine::Sum, Combine::Min(Nan::Propagate)];
    for (dtype, combine, (shape, axis)) in iproduct!([F32, I64], combines, [([2, 16_999], 1), ([16_384, 3], 0)]) {
        let case = Case::new(format!("{combine:?} of {dtype}{shape:?}"), Data::Whole, |b| {
            let x = input(b, dtype, &shape)?;
            Ok(vec![b.op(Op::Scan { combine, axis }, &[x])?])
        });
        assert_eq!(kinds(&gpu, &case).matches("scan").count(), 2);
        gpu.check([case]);
    }
}

#[test]
fn long_scatters_join_neighbours_that_go_to_one_element() {
    let gpu = Validated::restricted(|hardware| hardware.processors = 1);
    let combines = [Combine::Sum, Combine::Max(Nan::Propagate)];
    gpu.check(iproduct!([F32, I64], combines).map(|(dtype, combine)| {
        Case::new(format!("{combine:?} of {dtype}"), Data::Whole, |b| {
            let (data, updates) = (input(b, dtype, &[4, 5])?, input(b, dtype, &[3003, 5])?);
            let signed = input(b, I64, &[3003, 1])?;
            let rows = b.map_scalar(Binary::And, signed, 3)?;
            let column = Coordinate::Mapped(Dim::vars(&b.shape(updates))[1].clone());
            let coordinates = vec![Coordinate::Indexed { wrap: false }, column];
            Ok(vec![b.op(Op::Scatter { coordinates, combine: Some(combine) }, &[data, updates, rows])?])
        })
    }));
}

#[test]
fn large_reductions_take_neighbouring_points_together() {
    let gpu = Validated::restricted(|hardware| hardware.processors = 4);
    let combines = [Combine::Sum, Combine::Max(Nan::Propagate)];
    gpu.check(iproduct!([F32, F16, I64], combines, [[1, 9001, 4], [3, 501, 36], [2, 9, 2002]]).map(
        |(dtype, combine, shape)| {
            Case::new(format!("{combine:?} of {dtype}{shape:?}"), Data::Whole, |b| {
                let x = input(b, dtype, &shape)?;
                Ok(vec![b.reduce(combine, x, &[1])?])
            })
        },
    ));
}

/// Query `q` of batch `n` sees the keys within `reach` of `first + 5 * q + 200 * n`, where `first` is the call's size.
fn window(b: &mut Builder, shape: &[Dim], reach: usize) -> Result<Value> {
    let first = b.symbol(0, 2000);
    let first = b.graph().symbol(first);
    b.input("first", Type::new(F32, vec![first.clone()]))?;
    let mut centre = b.size(&first, I64)?;
    for (axis, step) in [(0, 200), (2, 5), (3, -1)] {
        let positions = b.iota(shape, axis)?;
        let positions = b.cast(positions, I64)?;
        let offsets = b.map_scalar(Binary::Mul, positions, step)?;
        centre = b.map(Binary::Add, &[centre, offsets])?;
    }
    let distance = b.map(Unary::Abs, &[centre])?;
    let is_far = b.map_scalar(Compare::Greater, distance, reach as i64)?;
    b.map(Unary::Not, &[is_far])
}

#[test]
fn attention_skips_the_keys_that_its_mask_hides() {
    const KEYS: usize = 1030;
    let gpu = Validated::restricted(|hardware| hardware.processors = 2);
    // The dtype, the queries, the heads that share a key head, whether the mask is added, and whether it is causal.
    for (dtype, queries, sharing, is_added, causal) in
        [(F32, 1, 3, false, false), (F16, 70, 3, false, false), (F16, 150, 1, true, false), (F32, 37, 1, false, true)]
    {
        let case = Case::new(format!("{queries} queries of {dtype}"), Data::Real, |b| {
            let mut operands = vec![input(b, dtype, &[2, sharing, queries, 16])?];
            operands.extend([input(b, dtype, &[2, 1, KEYS, 16])?, input(b, dtype, &[2, 1, KEYS, 16])?]);
            let mut mask = window(b, &[2, 1, queries, KEYS].map(Dim::from), 40)?;
            if is_added {
                let [seen, hidden] = [0.5, f64::NEG_INFINITY].map(|bias| b.scalar(dtype, bias));
                mask = b.map(Op::Select, &[mask, seen, hidden])?;
            }
            operands.push(mask);
            Ok(vec![b.op(Composite::Attention { scale: 0.25.into(), causal }, &operands)?])
        });
        let plan = plan(&gpu, &case);
        assert!(matches!(anchors(&plan).last(), Some(Anchor::Attention(attention)) if attention.margins.is_some()));
        // The window starts at the first key, lies inside, runs off the end, and is past it.
        let case = case.called(&[&[0], &[295], &[900], &[2000]]);
        (0..4).for_each(|way| check_all([case.clone()], &|graph| gpu.compile_candidate(graph, way, 0)));
    }
}

#[test]
fn a_doubled_image_is_convolved_at_its_own_size() {
    let case = Case::new("doubled", Data::Real, |b| {
        let x = input(b, F32, &[1, 64, 43, 43])?;
        let doubled = b.view(x, [1, 86, 86, 64].map(Dim::from).into(), |at| {
            vec![at[0].clone(), at[3].clone(), &at[1] / 2, &at[2] / 2]
        })?;
        let weights = b.constant(crate::support::noise(F32, &[64, 3, 3, 64]));
        let window = crate::support::window(&86.into());
        Ok(vec![b.op(Op::Conv { window, groups: 1, product: F32.into() }, &[doubled, weights])?])
    });
    let gpu = Validated::new();
    let suited = vitric_passes::suit_gpu(&case.graph).unwrap();
    let suited = vitric_passes::optimise(&suited, &|constants| vitric_reference::compile(constants.clone())).unwrap();
    let plan = vitric_plan::plan(&suited, gpu.hardware()).unwrap();
    assert_eq!(anchors(&plan).iter().map(|anchor| anchor.depth()).max(), Some(Dim::from(2 * 2 * 64)));
    check_all([case], &|_| gpu.compile(&suited));
}
