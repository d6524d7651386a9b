//! Quantised networks, whose epilogues run in registers and whose tensors may be held unsigned. All is exact.

use vitric_ir::{Binary, Combine, Composite, DType, Nan, Op, Product, Result, Tensor, Unary, Value};

use crate::support::{Case, window};

/// Bytes, and what they stand for.
#[derive(Clone, Copy)]
struct Quantised {
    levels: Value,
    zero: i64,
}

const SCALE: f64 = 0.4;

fn quantise(case: &mut Case, x: Value, to: DType) -> Result<Quantised> {
    let least = if to == DType::I8 { -128 } else { 0 };
    let zero = least + case.pick(&[0, 3, 128, 200]);
    let range = case.pick(&[[0, 255], [0, 255], [1, 220]]).map(|bound| least + bound);
    let (multiplier, zero_point) = (case.scalar(DType::F32, SCALE.recip()), case.scalar(DType::F32, zero));
    Ok(Quantised { levels: case.op(Composite::Quantize { to, range }, &[x, multiplier, zero_point])?, zero })
}

fn dequantise(case: &mut Case, Quantised { levels, zero }: Quantised) -> Result<Value> {
    let (scale, zero_point) = (case.scalar(DType::F32, SCALE), case.scalar(DType::F32, zero));
    case.op(Composite::Dequantize, &[levels, scale, zero_point])
}

fn activate(case: &mut Case, mut x: Value) -> Result<Value> {
    let (floor, ceiling) = (Binary::Max(Nan::Propagate), Binary::Min(Nan::Propagate));
    let clamps: [&[_]; 6] = [
        &[],
        &[],
        &[(floor, 0.0)],
        &[(floor, 0.0), (ceiling, 6.0)],
        &[(ceiling, 9.1), (floor, -3.2)],
        &[(floor, 2.0), (ceiling, -2.0)],
    ];
    let choices = if case.rng.u8(..8) == 0 { &clamps[..] } else { &clamps[..5] };
    for &(function, limit) in case.pick(choices) {
        x = case.map_scalar(function, x, limit)?;
    }
    if case.rng.u8(..8) == 0 { case.map(Unary::Abs, &[x]) } else { Ok(x) }
}

/// A convolution that keeps the shape, with a scale and a bias for each channel. Now and then one is not finite.
fn layer(case: &mut Case, input: Quantised) -> Result<Value> {
    let shape = case.ty(input.levels).known_shape().unwrap();
    let channels = shape[3];
    let groups = case.pick(&[1, 1, 1, 2, channels]);
    let taps = case.pick(&[1, 3]);
    let weights = case.exact(DType::I8, &[channels, taps, taps, channels / groups]);
    // Those of seven bits are multiplied as quads even without an instruction for that.
    let shift = case.pick(&[0, 1]);
    let weights = Tensor::from_fn(DType::I8, weights.shape().to_vec(), |at| (weights.get(at).int() >> shift).into());
    let weights = if case.rng.u8(..8) == 0 { case.given(weights) } else { case.constant(weights) };
    let product = Product { output: DType::I32, zero_points: [input.zero, case.pick(&[0, 0, 0, 5])] };
    let window = [1, 2].map(|axis| window(shape[axis], taps, 1, 1, taps / 2));
    let sums = case.op(Op::Conv { window: window.into(), groups, product }, &[input.levels, weights])?;
    let mut y = case.cast(sums, DType::F32)?;
    let spread = 0.01 / (taps as f64 * ((channels / groups) as f64).sqrt());
    for (function, size) in [(Binary::Mul, spread), (Binary::Add, 4.0)] {
        let numbers = Tensor::from_fn(DType::F32, vec![channels], |_| match case.rng.u8(..60) {
            0 => f64::NAN.into(),
            1 => f64::NEG_INFINITY.into(),
            _ => (size * (case.rng.f64() - 0.3)).into(),
        });
        let numbers = case.constant(numbers);
        y = case.map(function, &[y, numbers])?;
    }
    activate(case, y)
}

#[test]
fn layers_with_residuals_and_other_readers_are_exact() -> Result<()> {
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let shape = [1, case.pick(&[1, 5]), case.pick(&[2, 9]), case.pick(&[6, 8, 20, 24, 64, 72])];
        let x = case.exact_input(DType::F32, &shape);
        let x = case.map_scalar(Binary::Mul, x, 7.3125)?;
        let mut last = quantise(&mut case, x, DType::I8)?;
        let mut outputs = Vec::new();
        for _ in 0..3 {
            let mut y = layer(&mut case, last)?;
            if case.rng.bool() {
                let dtype = case.pick(&[DType::I8, DType::U8]);
                let rounded = quantise(&mut case, y, dtype)?;
                y = dequantise(&mut case, rounded)?;
            }
            if case.rng.bool() {
                let unsigned = case.rng.u8(..4) == 0;
                let added =
                    if unsigned { Quantised { levels: case.exact_input(DType::U8, &shape), zero: 7 } } else { last };
                let mut terms = [y, dequantise(&mut case, added)?];
                case.rng.shuffle(&mut terms);
                y = case.map(Binary::Add, &terms)?;
                y = activate(&mut case, y)?;
            }
            match case.rng.u8(..8) {
                0 => outputs.push(case.cast(last.levels, DType::I32)?),
                1 => outputs.push(case.move_axis(last.levels, 3, 1)?),
                2 => outputs.push(y),
                3 => {
                    let window = [1, 2].map(|axis| window(shape[axis], 3, 1, 1, 1));
                    y = case.op(Op::Pool { window: window.into(), combine: Combine::Max(Nan::Propagate) }, &[y])?;
                }
                _ => {}
            }
            last = quantise(&mut case, y, DType::I8)?;
            if case.rng.u8(..6) == 0 {
                // These bytes wrap, and no quantiser stores them.
                last.levels = case.map_scalar(Binary::Add, last.levels, 100)?;
            }
        }
        outputs.push(if case.rng.bool() { last.levels } else { dequantise(&mut case, last)? });
        case.check(&outputs, 0.0)?;
    }
    Ok(())
}

#[test]
fn ties_and_numbers_without_a_level_are_quantised_as_written() -> Result<()> {
    let odd_nan = f32::from_bits(0x7fc0_0055);
    let specials = [odd_nan, -odd_nan, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, -0.0, 1e-42, 3e9, -1.3e7];
    let numbers: Vec<f32> = (-900..900).map(|eighths| eighths as f32 / 8.0).chain(specials).collect();
    let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let x = case.given(Tensor::filled(DType::F32, vec![numbers.len()], |own| own.copy_from_slice(&bytes)));
        let x = activate(&mut case, x)?;
        let quantised = quantise(&mut case, x, [DType::I8, DType::U8][seed as usize % 2])?;
        let floats = dequantise(&mut case, quantised)?;
        case.check(&[quantised.levels, floats], 0.0)?;
    }
    Ok(())
}
