//! The errors that `docs/cpu.md` states for the vector math.

use vitric_ir::{Binary, DType, Result, Tensor, Unary};

use crate::support::{Case, DEVICES, call};

/// Special values, a sweep over all bit patterns, and a denser one over the sizes where functions bend.
fn arguments() -> Vec<f32> {
    let special = [0.0, 1.0, 88.72, 88.73, 103.9, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
    let all = (0..f32::MAX.to_bits()).step_by(65_521);
    let middling = (0.01f32.to_bits()..110f32.to_bits()).step_by(1009);
    all.chain(middling).map(f32::from_bits).chain(special).flat_map(|x| [x, -x]).collect()
}

/// The greatest error, in units in the last place of `unit` of the argument and the exact result.
fn worst_error(function: Unary, exact: fn(f64) -> f64, unit: fn(f64, f64) -> f64) -> Result<f64> {
    let arguments = arguments();
    let mut case = Case::new(0);
    let mut worst = 0f64;
    let x = case.given(Tensor::from_fn(DType::F32, vec![arguments.len()], |at| arguments[at].into()));
    let y = case.map(function, &[x])?;
    let (graph, inputs) = case.finish(&[y]);
    let expected: Vec<f64> = arguments.iter().map(|&x| exact(x.into())).collect();
    for cpu in &*DEVICES {
        let results = call(&mut *cpu.compile(&graph)?.instantiate()?, &graph, &inputs, &mut [])?;
        for ((&x, got), &expected) in arguments.iter().zip(results[0].iter().map(|y| y.float())).zip(&expected) {
            let rounded = expected as f32;
            if rounded.is_nan() {
                assert!(got.is_nan(), "{function:?} of {x} is {got}");
            } else if rounded.is_infinite() || x == 0.0 || x.is_infinite() {
                assert_eq!((got as f32).to_bits(), rounded.to_bits(), "{function:?} of {x} is {got}");
            } else {
                assert!(got.is_finite(), "{function:?} of {x} is {got}");
                let exponent = (unit(x.into(), expected) as f32).abs().max(f32::MIN_POSITIVE).to_bits() & 0x7f80_0000;
                worst =
                    worst.max((got - expected).abs() / f64::from(f32::from_bits(exponent)) / f64::from(f32::EPSILON));
            }
        }
    }
    Ok(worst)
}

#[test]
fn errors_stay_within_the_stated_bounds() -> Result<()> {
    type Bound = (Unary, fn(f64) -> f64, f64);
    let of_the_result: [Bound; 11] = [
        (Unary::Reciprocal, f64::recip, 0.5),
        (Unary::Sqrt, f64::sqrt, 0.5),
        (Unary::Rsqrt, |x| x.sqrt().recip(), 1.5),
        (Unary::Exp, f64::exp, 1.5),
        (Unary::Expm1, f64::exp_m1, 2.0),
        (Unary::Log, f64::ln, 1.5),
        (Unary::Log1p, f64::ln_1p, 2.0),
        (Unary::Tanh, f64::tanh, 3.0),
        (Unary::Sigmoid, |x| ((-x).exp() + 1.0).recip(), 3.0),
        (Unary::Erf, libm::erf, 2.0),
        (Unary::Sin, f64::sin, 0.5),
    ];
    let of_the_argument: [Bound; 2] = [
        (Unary::Gelu, |x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0, 2.0),
        (Unary::GeluTanh, |x| x * (1.0 + (0.797_884_560_802_865 * (x + 0.044_715 * x.powi(3))).tanh()) / 2.0, 2.5),
    ];
    let units: [fn(f64, f64) -> f64; 2] = [|_, y| y, |x, _| x];
    for (bounds, unit) in [&of_the_result[..], &of_the_argument].into_iter().zip(units) {
        for &(function, exact, bound) in bounds {
            let error = worst_error(function, exact, unit)?;
            assert!(error <= bound, "{function:?} is off by {error} ULP");
        }
    }
    Ok(())
}

#[test]
fn remainders_are_exact_and_powers_rounded_once() -> Result<()> {
    let sizes =
        [0.0, 1e-44, 1e-30, 0.1, 0.75, 1.0, 2.0, 3.0, 5.0, 33.3, 60_000.0, 6.7e7, 16_777_217.0, 3e38, f32::INFINITY];
    let numbers: Vec<f32> = sizes.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN]).collect();
    let count = numbers.len();
    type Exact = fn(f64, f64) -> f64;
    let exact: [(Binary, Exact); 2] = [(Binary::Rem, std::ops::Rem::rem), (Binary::Pow, f64::powf)];
    for (function, exact) in exact {
        let mut case = Case::new(0);
        let operands = [[count, 1], [1, count]]
            .map(|shape| case.given(Tensor::from_fn(DType::F32, shape.into(), |at| numbers[at].into())));
        let y = case.map(function, &operands)?;
        let (graph, inputs) = case.finish(&[y]);
        for cpu in &*DEVICES {
            let results = call(&mut *cpu.compile(&graph)?.instantiate()?, &graph, &inputs, &mut [])?;
            for (at, got) in results[0].iter().map(|y| y.float() as f32).enumerate() {
                let (a, b) = (numbers[at / count], numbers[at % count]);
                let expected = exact(a.into(), b.into()) as f32;
                let is_same = got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan());
                assert!(is_same, "{function:?} of {a} and {b} is {got}, not {expected}");
            }
        }
    }
    Ok(())
}

#[test]
fn powers_of_two_are_exact_at_whole_numbers() -> Result<()> {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
    for (step, tolerance) in [(1.0, 0.0), (0.37, 2e-7)] {
        let argument = |at: usize| special.get(at).copied().unwrap_or((at as f64 - 170.0) * step).into();
        let mut case = Case::new(0);
        let (two, x) = (case.scalar(DType::F32, 2), case.given(Tensor::from_fn(DType::F32, vec![340], argument)));
        let y = case.map(vitric_ir::Binary::Pow, &[two, x])?;
        case.check(&[y], tolerance)?;
    }
    Ok(())
}
