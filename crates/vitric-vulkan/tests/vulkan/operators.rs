//! Every operator against the reference, on this device and on descriptions of others.

use itertools::iproduct;
use vitric_ir::{Binary, Combine, Composite, Coordinate, DType, ErrorKind, Nan, Op, Type, WindowAxis};
use vitric_spirv::Source;
use vitric_testgen::{Case, Data, empty_cases, exact_cases, operator_cases, random_case};
use vitric_vulkan::Hardware;

use crate::support::{Validated, input, noise, window};

#[test]
fn every_operator_agrees_with_the_reference() {
    Validated::new().check(operator_cases());
}

#[test]
fn random_graphs_agree_with_the_reference() {
    Validated::new().check((0..100).map(random_case));
}

#[test]
fn any_dynamic_size_may_be_zero() {
    Validated::new().check(empty_cases());
}

#[test]
fn exact_results_stay_exact() {
    Validated::new().check(exact_cases());
}

/// No subgroups, no `f16`, stores of less than a word by atomics, and a grid that must be folded.
#[test]
fn operators_run_on_the_weakest_device() {
    let weakest = |hardware: &mut Hardware| {
        *hardware = Hardware { float64: true, groups: 3, processors: 16, ..hardware.minimum() };
    };
    Validated::restricted(weakest).check(operator_cases().into_iter().step_by(5));
}

/// A large GPU gets small tiles whose depth is split, and large teams.
#[test]
fn work_is_divided_for_many_processors() {
    let product = |(dtype, [rows, depth, columns]): (DType, [usize; 3])| {
        Case::new(format!("{dtype} {rows}x{depth}x{columns}"), Data::Real, |b| {
            let (x, w) = (input(b, dtype, &[rows, depth])?, b.constant(noise(dtype, &[depth, columns])));
            Ok(vec![b.op(Op::MatMul(DType::F32.into()), &[x, w])?])
        })
    };
    let shapes = [[49, 1100, 40], [130, 264, 200], [3, 5000, 9], [2100, 24, 144]];
    let conv = Case::new("conv", Data::Real, |b| {
        let (x, w) = (input(b, DType::F16, &[1, 7, 7, 72])?, b.constant(noise(DType::F16, &[40, 3, 3, 72])));
        Ok(vec![b.op(Op::Conv { window: window(&7.into()), groups: 1, product: DType::F32.into() }, &[x, w])?])
    });
    let reductions = Case::new("reductions", Data::Whole, |b| {
        let x = input(b, DType::F32, &[3, 700, 40])?;
        let over = [&[1][..], &[1, 2], &[0, 1, 2]].map(|axes| b.reduce(Combine::Sum, x, axes));
        let softmax = b.op(Composite::Softmax { axis: 1, log: false, safe: false }, &[x]);
        over.into_iter()
            .chain([softmax, b.op(Op::ArgReduce { axis: 1, greatest: true, nan: Nan::Ignore }, &[x])])
            .collect()
    });
    let cases = iproduct!([DType::F32, DType::F16], shapes).map(product).chain([conv, reductions]);
    Validated::restricted(|hardware| hardware.processors = 132).check(cases);
}

/// Long sums and sorts take several passes, and a scatter that combines takes a long loop.
#[test]
fn long_axes_are_covered_whole() {
    let sums = [DType::F32, DType::I64].map(|dtype| {
        Case::new(format!("long sums of {dtype}"), Data::Whole, |b| {
            let x = input(b, dtype, &[30_001, 3])?;
            Ok(vec![b.reduce(Combine::Sum, x, &[0])?, b.reduce(Combine::Sum, x, &[0, 1])?])
        })
    });
    let sort = Case::new("sorts of any length", Data::Extreme, |b| {
        let length = b.symbol(0, i64::MAX);
        let x = b.input("x", Type::new(DType::F32, vec![2.into(), b.graph().symbol(length)]))?;
        [false, true].map(|descending| b.op(Op::ArgSort { axis: 1, descending }, &[x])).into_iter().collect()
    });
    let scatter = Case::new("long scatter", Data::Whole, |b| {
        let (data, updates) = (input(b, DType::I32, &[4])?, input(b, DType::I32, &[100_000])?);
        let (indices, coordinates) = (input(b, DType::I64, &[100_000])?, vec![Coordinate::Indexed { wrap: true }]);
        Ok(vec![b.op(Op::Scatter { coordinates, combine: Some(Combine::Sum) }, &[data, updates, indices])?])
    });
    let others = [sort.called(&[&[1], &[256], &[257], &[0], &[1300], &[4096]]), scatter];
    Validated::restricted(|hardware| hardware.processors = 132).check(sums.into_iter().chain(others));
}

/// Debian 12's lavapipe cannot run this, and later ones can.
#[test]
fn a_long_loop_is_run_whole_or_is_an_error() {
    let case = Case::new("long window", Data::Whole, |b| {
        let (x, taps) = (input(b, DType::F32, &[1, 200_000, 1])?, 200_000);
        let window = vec![WindowAxis { taps, stride: 1, dilation: 1, before: 0, output: 1.into() }];
        Ok(vec![b.op(Op::Pool { window, combine: Combine::Sum }, &[x])?])
    });
    let gpu = Validated::new();
    if let Err(error) = case.check(&|graph| gpu.compile(graph)) {
        assert!(gpu.hardware().software && error.to_string().contains("ends long loops early"), "{error}");
    }
}

/// Two regroupings in a row give an index with a term that is beyond 32 bits, inside a division.
#[test]
fn indices_of_nested_views_do_not_overflow() {
    let regrouped = |rows: usize| {
        Case::new(format!("{rows} rows"), Data::Real, |b| {
            let x = input(b, DType::F32, &[rows, 6 * 50_178 / rows])?;
            let x = b.transpose(x, vec![1, 0])?;
            let x = b.reshape(x, vec![6.into(), 50_178.into()])?;
            Ok(vec![b.transpose(x, vec![1, 0])?])
        })
    };
    Validated::new().check([4, 12].map(regrouped));
}

#[test]
fn a_kernel_may_have_more_buffers_than_push_constants() {
    let case = Case::new("many buffers", Data::Whole, |b| {
        let parts: Vec<_> = (0..24).map(|_| input(b, DType::F32, &[5, 3])).collect::<Result<_, _>>()?;
        let sum = parts[1..].iter().try_fold(parts[0], |sum, &part| b.map(Binary::Add, &[sum, part]))?;
        Ok(vec![sum, b.op(Op::Concat(1), &parts)?])
    });
    Validated::new().check([case.called(&[&[], &[]])]);
}

#[test]
fn a_type_that_the_device_lacks_is_refused_by_name() {
    let gpu = Validated::restricted(|hardware| *hardware = hardware.minimum());
    let case = Case::new("square", Data::Real, |b| {
        let x = input(b, DType::F64, &[4])?;
        Ok(vec![b.map(Binary::Mul, &[x, x])?])
    });
    let error = gpu.compile(&case.graph).err().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("shaderFloat64"), "{error}");
}

/// One driver miscompiles it, and the software driver that runs these tests would not show that.
#[test]
fn no_shader_has_a_division_of_64_bits() {
    const TYPE_INT: u32 = 21;
    const DIVISIONS: [u32; 5] = [134, 135, 137, 138, 139];
    let hardware = Hardware { int64: true, ..Validated::new().hardware().clone() };
    let mut wide_shaders = 0;
    for case in operator_cases().into_iter().filter(|case| case.name.contains("i64")) {
        let plan = vitric_plan::plan(&case.graph, &hardware).unwrap();
        for kernel in plan.segments.iter().flat_map(|segment| &segment.kernels) {
            let (constant, textures) = (&vec![false; kernel.buffers.len()], &vec![None; kernel.buffers.len()]);
            let source = Source {
                body: &kernel.body,
                constant,
                textures,
                hardware: &hardware,
                candidate: 0,
                frugality: Default::default(),
            };
            for shader in source.generate().unwrap().shaders {
                let (mut words, mut wide) = (&shader.words[5..], None);
                while let Some(instruction) = words.first().and_then(|first| words.split_off(..(first >> 16) as usize))
                {
                    match (instruction[0] & 0xffff, instruction) {
                        (TYPE_INT, &[_, id, 64, _]) => wide = Some(id),
                        (code, &[_, ty, ..]) => {
                            assert!(!DIVISIONS.contains(&code) || Some(ty) != wide, "{}", case.name)
                        }
                        _ => {}
                    }
                }
                wide_shaders += usize::from(wide.is_some());
            }
        }
    }
    assert!(wide_shaders > 10);
}
