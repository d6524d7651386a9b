//! Devices that are unlike the one at hand: in their limits, their memory, and their subgroups.

use std::process::Command;

use itertools::{Itertools, iproduct};
use vitric_ir::{Binary, Compare, DType, Op, Rounding, Scalar, Tensor};
use vitric_testgen::{Case, Data, operator_cases, random_case};
use vitric_vulkan::{AdapterKind, Limits, Options, Storage};

use crate::barriers::recorded;
use crate::math::both;
use crate::resources::{bounded_network, network};
use crate::shim::{install, state};
use crate::support::{Validated, input, noise, shares_work};

fn limited(limits: Limits) -> Options {
    Options { limits: Some(limits), ..Options::default() }
}

fn textured() -> Options {
    Options { storage: Storage::Texture, ..Options::default() }
}

#[test]
fn every_profile_runs_a_network() {
    for name in Limits::NAMES {
        let (gpu, case) = (Validated::open(limited(name.parse().unwrap())), network(8));
        assert!(!gpu.hardware().fitted && gpu.hardware().matrix.is_none(), "{name}");
        gpu.check([case]);
    }
}

/// Numbers at the edges of words and of `f32`'s roundings, and random ones of every length.
fn integers(seed: u64) -> Tensor {
    let edges = [
        0,
        1,
        2,
        31,
        32,
        33,
        63,
        64,
        1 << 31,
        (1 << 32) - 1,
        1 << 32,
        (1 << 40) + (1 << 16),
        (1 << 40) + (1 << 16) + 1,
        i64::MAX,
    ];
    let (edges, mut random) =
        (edges.into_iter().flat_map(|x: i64| [x, !x]).collect_vec(), fastrand::Rng::with_seed(seed));
    Tensor::from_fn(DType::I64, vec![4001], |at| {
        let edge = (at < edges.len().pow(2)).then(|| edges[at / edges.len().pow(seed as u32) % edges.len()]);
        Scalar::Int(edge.unwrap_or_else(|| random.i64(..) >> random.u32(..64)))
    })
}

#[test]
fn emulated_i64_gives_the_same_bits() {
    use Binary::*;
    let gpu = Validated::restricted(|hardware| hardware.int64 = false);
    let (pair, check) = ([0, 1].map(integers), |op: Op, inputs: &[Tensor], dtype| {
        let [got, want] = both(&gpu, &op, inputs, dtype);
        let wrong = got.iter().zip(want.iter()).position(|(got, want)| got != want);
        assert_eq!(wrong.map(|at| (inputs.iter().map(|x| x.get(at)).collect_vec(), got.get(at))), None, "{op:?}");
        want
    });
    for function in [Add, Sub, Mul, Div, Rem, And, Xor, ShiftLeft, ShiftRight, ShiftRightLogical] {
        check(function.into(), &pair, DType::I64);
    }
    for relation in [Compare::Equal, Compare::Greater, Compare::GreaterEqual] {
        check(relation.into(), &pair, DType::Bool);
    }
    for dtype in [DType::I32, DType::F32, DType::F64] {
        let cast = check(Op::Cast(dtype, Rounding::Nearest), &pair[..1], dtype);
        check(Op::Cast(DType::I64, Rounding::Nearest), &[cast], DType::I64);
    }
}

#[test]
fn operators_and_random_graphs_run_on_textures() {
    let cases = operator_cases().into_iter().skip(1).step_by(5).chain((100..120).map(random_case));
    Validated::open(textured()).check(cases);
}

#[test]
fn a_network_is_all_in_images_unless_its_size_has_no_bound() {
    let product = |dtype| {
        Case::new(format!("{dtype} layers"), Data::Real, |b| {
            let x = input(b, dtype, &[24, 40])?;
            let layer = |x, columns| {
                let weights = b.graph().ty(x).shape[1].size().map(|depth| noise(dtype, &[depth, columns])).unwrap();
                let weights = b.constant(weights);
                b.op(Op::MatMul(dtype.into()), &[x, weights])
            };
            Ok(vec![[48, 48, 48, 16].into_iter().try_fold(x, layer)?])
        })
    };
    // Matrix units may read their operands by address.
    let gpu = Validated::open(limited(Limits::Adreno));
    let images = |case: &Case| recorded(&gpu, case).concat().iter().map(|it| it.image_count()).collect_vec();
    for case in [DType::F32, DType::F16].map(product) {
        assert_eq!(images(&case), [3; 4], "{}", case.name);
        gpu.check([case]);
    }
    // Only the three filters have a fixed size.
    assert_eq!(images(&network(8)).iter().sum::<usize>(), 3);
    let bounded = bounded_network(8, 9).called(&[&[1], &[9], &[0], &[2]]);
    assert!(images(&bounded).iter().all(|&count| count >= 2));
    gpu.check([bounded]);
}

#[test]
fn memory_that_is_not_coherent_is_flushed_and_invalidated() {
    for limits in [Limits::Minimum, Limits::Apple] {
        let (_turn, options) = install();
        state().incoherent = true;
        let gpu = Validated::open(Options { limits: Some(limits), ..options });
        let with_host_steps = |case: &Case| {
            !case.graph.variables.is_empty()
                || case
                    .graph
                    .main
                    .nodes
                    .iter()
                    .any(|node| matches!(node.op, Op::Gather { .. }) || !node.regions.is_empty())
        };
        let cases =
            operator_cases().into_iter().filter(with_host_steps).step_by(2).filter(|case| !case.name.contains("f64"));
        gpu.check(cases.chain([network(4).called(&[&[1], &[3]])]));
        assert!(state().count("vkFlushMappedMemoryRanges") > 0 && state().count("vkInvalidateMappedMemoryRanges") > 0);
    }
}

#[test]
fn unified_memory_is_not_staged() {
    for limits in [None, Some(Limits::Minimum)] {
        let (_turn, options) = install();
        let gpu = Validated::open(Options { limits, ..options });
        gpu.check([network(8)]);
        let is_unified =
            limits.is_none() && matches!(gpu.adapter().kind, AdapterKind::Software | AdapterKind::Integrated);
        assert_eq!(state().count("vkCmdCopyBuffer") == 0, is_unified);
    }
}

#[test]
fn a_portability_driver_is_asked_for_and_acknowledged() {
    let (_turn, options) = install();
    state().portable = true;
    Validated::open(options).check([network(4)]);
}

#[test]
fn long_work_is_divided_between_submissions() {
    let square = Case::new("one long kernel", Data::Real, |b| {
        let x = input(b, DType::F32, &[100_001])?;
        Ok(vec![b.map(Binary::Mul, &[x, x])?])
    });
    let folds: [Option<fn(&mut _)>; 2] = [None, Some(|hardware: &mut vitric_vulkan::Hardware| hardware.groups = 7)];
    for (restrict, case) in iproduct!(folds, [square, network(12)]) {
        let (_turn, options) = install();
        let gpu =
            Validated::open(Options { submission_work: Some(200_000), storage: Storage::Texture, restrict, ..options });
        gpu.check([case]);
        assert!(state().count("vkQueueSubmit") > 15, "{} submissions", state().count("vkQueueSubmit"));
    }
}

/// Lavapipe takes the size of its subgroups from the environment, so each size needs a process of its own.
#[test]
fn subgroups_of_4_8_and_16() {
    const WIDTH: &str = "LP_NATIVE_VECTOR_WIDTH";
    let gpu = Validated::restricted(|hardware| hardware.processors = 16);
    if let Ok(bits) = std::env::var(WIDTH) {
        assert_eq!(gpu.hardware().subgroup, Some(bits.parse::<usize>().unwrap() / 32));
        let can_run = |case: &Case| gpu.hardware().float64 || !case.name.contains("f64");
        gpu.check(operator_cases().into_iter().filter(shares_work).step_by(7).filter(can_run));
    } else if gpu.adapter().name.starts_with("llvmpipe") && gpu.hardware().subgroup.is_some() {
        for bits in ["128", "256", "512"] {
            let mut test = Command::new(std::env::current_exe().unwrap());
            let ran = test.args(["--exact", "devices::subgroups_of_4_8_and_16"]).env(WIDTH, bits).output().unwrap();
            let said = String::from_utf8_lossy(&ran.stdout);
            assert!(said.contains("1 passed"), "with vectors of {bits} bits: {said}");
        }
    }
}
