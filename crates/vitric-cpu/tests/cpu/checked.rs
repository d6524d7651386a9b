//! The checked mode must catch an overrun in each kind of kernel. Here a kernel is told that one region of its memory is
//! shorter than it is, which makes an overrun of the access that reaches furthest, without any harm if it were missed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use vitric_cpu::{Cpu, Isa, RegionKind};
use vitric_ir::{Binary, Combine, Composite, DType, Graph, Numeric, Op, Product, Result, Tensor, Unary, Value};

use crate::support::{Case, call, window};

/// Runs a graph with one region of each kernel cut short. It gives the complaint, or `None` if there is no such region.
fn complaint(cpu: &Cpu, graph: &Graph, inputs: &[Tensor], region: (RegionKind, usize)) -> Option<String> {
    let is_cut = Arc::new(AtomicBool::new(false));
    let noted = is_cut.clone();
    let cpu = cpu.checked_with(move |kind, number, bytes| {
        // A constant that has been packed is empty, and is not read.
        if (kind, number) != region || bytes == 0 {
            return bytes;
        }
        noted.store(true, Relaxed);
        // Reservations have room to spare, and all else is used to its last byte.
        if matches!(kind, RegionKind::Tensor | RegionKind::Packed) { bytes - 1 } else { 1 }
    });
    let mut instance = cpu.compile(graph).unwrap().instantiate().unwrap();
    match catch_unwind(AssertUnwindSafe(|| call(&mut *instance, graph, inputs, &mut []).unwrap())) {
        Err(panic) => Some(*panic.downcast::<String>().unwrap()),
        Ok(_) => is_cut.load(Relaxed).then(String::new),
    }
}

/// Asserts that an overrun of any tensor, packed weights or shared memory of a graph is caught, and one of some of its
/// scratch memory, and that each of the `expected` ranges is among those that are found to overrun.
fn assert_caught(expected: &[&str], build: impl FnOnce(&mut Case) -> Result<Value>) {
    let mut case = Case::new(0);
    let result = build(&mut case).unwrap();
    let (graph, inputs) = case.finish(&[result]);
    for isa in Isa::available() {
        let cpu = Cpu::new(Some(1)).unwrap().with_isa(isa);
        call(&mut *cpu.checked().compile(&graph).unwrap().instantiate().unwrap(), &graph, &inputs, &mut []).unwrap();
        let mut complaints = Vec::new();
        for kind in [RegionKind::Tensor, RegionKind::Packed, RegionKind::Shared, RegionKind::Scratch] {
            for number in 0..8 {
                let Some(complaint) = complaint(&cpu, &graph, &inputs, (kind, number)) else { continue };
                // A register that a borrowed value does not need is never touched.
                let is_unused = kind == RegionKind::Scratch && complaint.is_empty();
                let is_caught = complaint.starts_with("out of bounds: ");
                assert!(is_caught || is_unused, "{kind:?} {number} on {isa}: {complaint:?}\n{graph}");
                complaints.push(complaint);
            }
        }
        for what in expected {
            assert!(complaints.iter().any(|it| it.contains(what)), "{what:?} on {isa} is not in {complaints:#?}");
        }
    }
}

fn noisy_constant(case: &mut Case, dtype: DType, shape: &[usize]) -> Value {
    let tensor = if dtype.is_float() { case.noise(dtype, shape) } else { case.exact(dtype, shape) };
    case.constant(tensor)
}

/// A convolution that keeps the size of a square image.
fn convolution(case: &mut Case, x: Value, outputs: usize, taps: usize, groups: usize) -> Result<Value> {
    let shape = case.ty(x).known_shape().unwrap();
    let weights = noisy_constant(case, DType::F32, &[outputs, taps, taps, shape[3] / groups]);
    let window = vec![window(shape[1], taps, 1, 1, taps / 2); 2];
    case.op(Op::Conv { window, groups, product: DType::F32.into() }, &[x, weights])
}

#[test]
fn overruns_of_vector_programs_are_caught() {
    assert_caught(&["a load", "the result of an instruction"], |case| {
        let x = case.noisy_input(DType::F32, &[4, 32]);
        case.map(Unary::Exp, &[x])
    });
    assert_caught(&["a load", "a store", "the register of"], |case| {
        let x = case.noisy_input(DType::F16, &[5, 7]);
        case.move_axis(x, 0, 1)
    });
}

#[test]
fn overruns_of_reductions_and_sorts_are_caught() {
    let operators: [Op; 2] =
        [Composite::Norm { epsilon: 1e-5.into(), centred: true }.into(), Op::ArgSort { axis: 1, descending: false }];
    for operator in operators {
        assert_caught(&["a load", "a store", "a slice"], |case| {
            let x = case.noisy_input(DType::F32, &[9, 21]);
            case.op(operator, &[x])
        });
    }
    for axis in 0..2 {
        assert_caught(&["a load", "a store", "a slice"], |case| {
            let x = case.noisy_input(DType::F32, &[9, 21]);
            case.reduce(Combine::Sum, x, &[axis])
        });
    }
}

#[test]
fn overruns_of_products_are_caught() {
    let product = |rows: usize, dtype: DType, is_constant: bool| {
        move |case: &mut Case| {
            let a = case.exact_input(dtype, &[rows, 12]);
            let b =
                if is_constant { noisy_constant(case, dtype, &[12, 21]) } else { case.exact_input(dtype, &[12, 21]) };
            let y = case.op(Op::MatMul(Product { output: dtype.register(), zero_points: [0; 2] }), &[a, b])?;
            let residual = case.exact_input(dtype.register(), &[rows, 21]);
            case.map(Binary::Add, &[y, residual])
        }
    };
    let tile =
        ["the left operand of a tile", "the weights of a tile", "what is added to a tile", "the output of a tile"];
    assert_caught(&tile, product(7, DType::F32, true));
    assert_caught(&["of an epilogue"], |case| {
        let (sum, factor) = (product(7, DType::F32, true)(case)?, case.exact_input(DType::F32, &[7, 21]));
        case.map(Binary::Mul, &[sum, factor])
    });
    assert_caught(
        &["the row of a GEMV", "the sums of a GEMV", "a panel that is streamed"],
        product(1, DType::F32, true),
    );
    assert_caught(
        &["an operand that is converted", "its converted copy", "widened weights"],
        product(7, DType::F16, true),
    );
    assert_caught(&["an operand that is packed", "its packed copy"], product(7, DType::I8, false));
}

#[test]
fn overruns_of_convolutions_and_pools_are_caught() {
    let convolved = |size: usize, channels: usize, taps: usize, groups: usize| {
        move |case: &mut Case| {
            let x = case.noisy_input(DType::F32, &[1, size, size, channels]);
            convolution(case, x, channels, taps, groups)
        }
    };
    assert_caught(&["the weights of a tile", "the output of a tile"], convolved(6, 3, 3, 1));
    assert_caught(&["the left operand of a tile", "the weights of a tile"], convolved(6, 17, 5, 1));
    let run = ["the image of a depthwise run", "the weights of a depthwise run", "the output of a tile"];
    assert_caught(&run, convolved(9, 48, 5, 48));
    assert_caught(&["the image of a Winograd tile", "its transform", "its pixels"], convolved(28, 64, 3, 1));
    assert_caught(&["the left operand of a tile", "the output of a tile"], |case| {
        let x = case.noisy_input(DType::F32, &[1, 6, 6, 19]);
        case.op(Op::Pool { window: vec![window(6, 3, 1, 1, 1); 2], combine: Combine::Sum }, &[x])
    });
}

/// The image between the two convolutions is larger than any cache, so they run in bands.
#[test]
fn overruns_of_chains_are_caught() {
    assert_caught(&["the left operand of a tile", "the output of a tile"], |case| {
        let x = case.noisy_input(DType::F32, &[1, 96, 96, 2]);
        let x = convolution(case, x, 32, 1, 1)?;
        convolution(case, x, 2, 1, 1)
    });
}

#[test]
fn overruns_of_attention_are_caught() {
    let attention = |queries: usize| {
        move |case: &mut Case| {
            let operands = [queries, 70, 70].map(|rows| case.noisy_input(DType::F32, &[1, 2, rows, 16]));
            case.op(Composite::Attention { scale: 0.25.into(), causal: false }, &operands)
        }
    };
    assert_caught(&["the left operand of a tile", "an operand that is packed", "the output of a tile"], attention(5));
    assert_caught(&["the keys of a split", "their query", "the values of a split", "their summary"], attention(1));
}
