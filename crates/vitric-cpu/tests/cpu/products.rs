//! The tuned anchors. Most operands are whole numbers, so that the results must be exact.

use vitric_ir::{
    Binary, Combine, Composite, DType, Nan, Numeric, Op, Product, Result, Tensor, Unary, Value, WindowAxis,
};

use crate::support::{Case, window};

fn random_product(case: &mut Case) -> (DType, Product) {
    let dtype = case.pick(&[DType::F32, DType::F32, DType::F16, DType::BF16, DType::I8, DType::I8]);
    let zero_points = [case.pick(&[0, -128, 127, 5]), case.pick(&[0, 0, -128, 127])];
    (dtype, Product { output: dtype.register(), zero_points: if dtype.is_float() { [0; 2] } else { zero_points } })
}

/// Follows a result with a few of the steps that registers can take, and of those that they cannot.
fn random_epilogue(case: &mut Case, mut y: Value) -> Result<Value> {
    for _ in 0..case.rng.usize(..5) {
        let shape = case.ty(y).known_shape().unwrap();
        let dtype = case.dtype(y);
        let (function, other) = match case.rng.u8(..9) {
            0 => (Binary::Add, case.exact_input(dtype, &shape)),
            1 | 2 => (case.pick(&[Binary::Add, Binary::Mul]), case.weights(dtype, &shape[shape.len() - 1..])),
            3 | 4 => {
                let functions = [Binary::Max(Nan::Propagate), Binary::Min(Nan::Propagate), Binary::Mul, Binary::Add];
                let number = case.pick(&[-9, 0, 6]);
                (case.pick(&functions), case.scalar(dtype, number))
            }
            kind => {
                y = match kind {
                    5 => case.map(Unary::Abs, &[y])?,
                    6 => case.move_axis(y, 0, shape.len() - 1)?,
                    _ => case.cast(y, DType::F32)?,
                };
                continue;
            }
        };
        y = case.map(function, &[y, other])?;
    }
    Ok(y)
}

#[test]
fn matrix_products_are_exact() -> Result<()> {
    for seed in 0..250 {
        let mut case = Case::new(seed);
        let (dtype, product) = random_product(&mut case);
        let (mut rows, mut depth) = (case.pick(&[1, 2, 3, 5, 7, 16, 35]), case.pick(&[1, 3, 16, 33]));
        let mut columns = case.pick(&[1, 5, 16, 24, 47, 64, 130]);
        match seed % 16 {
            0 => rows = 300,
            1 => depth = 1101,
            2 => columns = 700,
            // These fill matrix registers as they lie.
            3..=5 => (rows, depth) = (case.pick(&[16, 37, 54]), case.pick(&[64, 192, 1152])),
            _ => {}
        }
        let [left, right] = [(); 2].map(|()| [case.pick(&[1, 1, 2]), case.pick(&[1, 1, 3])]);
        let a = case.exact_input(dtype, &[left[0], left[1], rows, depth]);
        let b = if case.rng.bool() {
            case.weights(dtype, &[right[0], right[1], depth, columns])
        } else {
            let b = case.weights(dtype, &[right[0], right[1], columns, depth]);
            case.move_axis(b, 2, 3)?
        };
        let y = case.op(Op::MatMul(product), &[a, b])?;
        let y = random_epilogue(&mut case, y)?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

fn random_image(case: &mut Case, dtype: DType, channels: usize) -> (Value, Vec<WindowAxis>) {
    let shape = [case.pick(&[1, 1, 2]), case.pick(&[1, 4, 7]), case.pick(&[1, 5, 16, 16, 67]), channels];
    let axis = |&size| {
        window(
            size,
            case.pick(&[1, 2, 3, 3, 5, 7]),
            case.pick(&[1, 1, 2]),
            case.pick(&[1, 1, 2]),
            case.pick(&[0, 1, 3]),
        )
    };
    let window = shape[1..3].iter().map(axis).collect();
    (case.exact_input(dtype, &shape), window)
}

#[test]
fn convolutions_are_exact() -> Result<()> {
    for seed in 0..300 {
        let mut case = Case::new(seed);
        let (dtype, product) = random_product(&mut case);
        let (groups, inputs, outputs) = match seed % 4 {
            0 => (case.pick(&[2, 16, 21, 70]), 1, 1),
            1 => (3, case.pick(&[1, 6]), case.pick(&[2, 17])),
            2 => (1, case.pick(&[1, 3, 8]), case.pick(&[1, 16, 70])),
            _ => (1, case.pick(&[17, 70]), case.pick(&[3, 12])),
        };
        let (x, window) = random_image(&mut case, dtype, groups * inputs);
        let weights = case.weights(dtype, &[groups * outputs, inputs, window[0].taps, window[1].taps]);
        let weights = case.move_axis(weights, 1, 3)?;
        let y = case.op(Op::Conv { window, groups, product }, &[x, weights])?;
        let y = random_epilogue(&mut case, y)?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn the_greatest_bytes_meet_weights_of_seven_bits_and_of_eight_with_dynamic_factors() -> Result<()> {
    for (seed, weight) in [-65, -64, 64, 65].into_iter().enumerate() {
        let mut case = Case::new(seed as u64);
        let a = case.given(Tensor::from_fn(DType::I8, vec![7, 22], |at| (127 - at as i64 / 100).into()));
        let b = case.constant(Tensor::from_fn(DType::I8, vec![22, 19], |at| (weight * (at as i64 % 19).min(1)).into()));
        let mut y = case.op(Op::MatMul(Product { output: DType::I32, zero_points: [-128, 0] }), &[a, b])?;
        for (dtype, function) in [(DType::I32, Binary::Add), (DType::F32, Binary::Mul)] {
            let factors = [[1, 19], [7, 1]].map(|shape| case.exact_input(dtype, &shape));
            let (outer, cast) = (case.map(Binary::Mul, &factors)?, case.cast(y, dtype)?);
            y = case.map(function, &[cast, outer])?;
        }
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

/// Without VNNI, x86 adds neighbouring products in an `i16`, where one pair that is too great would saturate.
#[test]
fn one_great_pair_of_weights_is_exact_wherever_it_lies() -> Result<()> {
    const DEPTH: usize = 9;
    let pairs = [[127, 1], [127, 2], [-128, 0], [-128, -1], [127, -128], [64, 65]];
    for (seed, (pair, row)) in itertools::iproduct!(pairs, 0..DEPTH - 1).enumerate() {
        let mut case = Case::new(seed as u64);
        let column = case.pick(&[0, 18]);
        let weight = |at: usize| pair.get((at / 19).wrapping_sub(row)).filter(|_| at % 19 == column).copied();
        let a = case.given(Tensor::from_fn(DType::I8, vec![7, DEPTH], |_| 127.into()));
        let b = case.constant(Tensor::from_fn(DType::I8, vec![DEPTH, 19], |at| weight(at).unwrap_or(0).into()));
        let y = case.op(Op::MatMul(Product { output: DType::I32, zero_points: [-128, 0] }), &[a, b])?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn quantised_results_are_exact() -> Result<()> {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let (dtype, product) = random_product(&mut case);
        let rows = case.pick(&[1, 13]);
        let columns = case.pick(&[3, 16, 75]);
        let stored = case.pick(&[DType::I8, DType::U8]);
        let (a, b) = (case.exact_input(dtype, &[rows, 9]), case.weights(dtype, &[9, columns]));
        let y = case.op(Op::MatMul(product), &[a, b])?;
        let y = case.cast(y, DType::F32)?;
        let scale = case.pick(&[7.5, 1.0 / 128.0, f64::INFINITY]);
        let y = case.map_scalar(Binary::Mul, y, scale)?;
        let y = case.map(Unary::Round, &[y])?;
        let steps = [(Binary::Sub, 3), (Binary::Max(Nan::Propagate), -128), (Binary::Min(Nan::Propagate), 127)];
        let y = steps.into_iter().try_fold(y, |y, (function, number)| case.map_scalar(function, y, number))?;
        let y = case.cast(y, stored)?;
        let y = if seed % 2 == 0 { y } else { case.cast(y, DType::F32)? };
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn pools_are_exact() -> Result<()> {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let dtype = case.pick(&[DType::F32, DType::F16, DType::I32]);
        let channels = case.pick(&[1, 19, 64, 70]);
        let (x, window) = random_image(&mut case, dtype, channels);
        // 0 / 0 puts NaN here and there.
        let ones = case.map(Binary::Div, &[x, x])?;
        let x = if seed % 2 == 0 { case.map(Binary::Mul, &[x, ones])? } else { x };
        let nan = case.pick(&[Nan::Propagate, Nan::Ignore]);
        let combine = case.pick(&[Combine::Sum, Combine::Max(nan), Combine::Min(nan)]);
        let y = case.op(Op::Pool { window, combine }, &[x])?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn transformed_convolutions_are_nearly_exact() -> Result<()> {
    let sizes = [[1, 29, 30, 33, 70, 1], [2, 13, 11, 64, 40, 1], [1, 12, 13, 130, 130, 2], [1, 40, 38, 16, 24, 0]];
    for (seed, [images, height, width, inputs, outputs, before]) in (0..).zip(sizes) {
        let mut case = Case::new(seed);
        let x = case.noisy_input(DType::F32, &[images, height, width, inputs]);
        let weights = case.noise(DType::F32, &[outputs, 3, 3, inputs]);
        let weights = case.constant(weights);
        let window = [height, width].map(|size| window(size, 3, 1, 1, before));
        let y = case.op(Op::Conv { window: window.into(), groups: 1, product: DType::F32.into() }, &[x, weights])?;
        let y = case.map_scalar(Binary::Mul, y, (inputs as f64).sqrt().recip())?;
        let y = if seed % 2 == 0 { y } else { case.map(Unary::Abs, &[y])? };
        case.check(&[y], 2e-5)?;
    }
    Ok(())
}

#[test]
fn chains_that_run_in_bands_are_exact() -> Result<()> {
    for seed in 0..5 {
        let mut case = Case::new(seed);
        let mut size = [case.pick(&[61, 150]), 50];
        let channels = 35;
        let product = DType::F32.into();
        let mut x = case.exact_input(DType::F32, &[if size[0] < 100 { 3 } else { 1 }, size[0], size[1], 2]);
        for stage in 0..4 {
            let taps = case.pick(&[1, 2, 3]);
            let stride = if stage == 3 || seed == stage { 2 } else { 1 };
            let down = window(size[0], taps, stride, case.pick(&[1, 2]), case.pick(&[0, 1, 4]));
            let window = vec![down, window(size[1], 3, 1, 1, 1)];
            size = [0, 1].map(|axis| window[axis].output.size().unwrap());
            let (inputs, groups) = if stage == 0 { (2, 1) } else { (1, channels) };
            let weights = case.exact(DType::F32, &[channels, taps, 3, inputs]);
            let weights = case.constant(weights);
            x = match (stage + seed) % 3 {
                0 if stage > 0 => case.op(Op::Pool { window, combine: Combine::Sum }, &[x])?,
                _ => case.op(Op::Conv { window, groups, product }, &[x, weights])?,
            };
            x = if case.rng.bool() { case.map(Unary::Abs, &[x])? } else { x };
        }
        case.check(&[x], 0.0)?;
    }
    Ok(())
}

#[test]
fn scaled_weights_are_exact() -> Result<()> {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let rows = case.pick(&[1, 1, 3, 50]);
        let columns = case.pick(&[5, 70]);
        let groups = case.pick(&[1, 3, 9]);
        let group = case.pick(&[1, 7, 32]);
        let dtype = case.pick(&[DType::I8, DType::I4]);
        let x = case.exact_input(DType::F32, &[rows, groups * group]);
        let [weights, scales, zeros] = [(dtype, group), (DType::F32, 1), (DType::F32, 1)].map(|(dtype, each)| {
            let tensor = case.exact(dtype, &[columns, groups * each]);
            case.constant(tensor)
        });
        let centred = Tensor::filled(DType::F32, vec![columns, groups], |_| {});
        let zeros = if seed % 2 == 0 { zeros } else { case.constant(centred) };
        let y = case.op(Composite::ScaledMatMul, &[x, weights, scales, zeros])?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn blocks_of_weights_meet_rounded_and_whole_rows() -> Result<()> {
    for seed in 0..90 {
        let mut case = Case::new(seed);
        let (rows, columns) = (case.pick(&[1, 2, 4, 13, 140]), case.pick(&[5, 64, 130]));
        let (groups, group) = (case.pick(&[1, 3, 17]), case.pick(&[32, 64]));
        let (dtype, tables) = (case.pick(&[DType::I8, DType::I4, DType::U8]), case.pick(&[DType::F32, DType::F16]));
        let shape = [rows, groups * group];
        let x = match seed % 3 {
            0 => case.exact_input(DType::F32, &shape),
            1 => {
                let levels = case.exact_input(DType::I8, &shape);
                case.cast(levels, DType::F32)?
            }
            _ => {
                // The greatest of each block is 127 steps of a power of two, so that all sums are exact.
                let steps = |at: usize| if at % 32 == 5 { -127.0 } else { case.rng.f64() * 200.0 - 100.0 };
                let (mut steps, unit) = (steps, |at: usize| [0.5, 1.0][at / 32 % 2]);
                let floats = Tensor::from_fn(DType::F32, shape.to_vec(), |at| (steps(at) * unit(at)).into());
                let floats = case.given(floats);
                case.op(Composite::RoundBlocks { length: 32 }, &[floats])?
            }
        };
        let weights = case.exact(dtype, &[columns, shape[1] / if dtype == DType::U8 { 2 } else { 1 }]);
        let zeros = case.pick(&[[1, 1], [columns, groups]]);
        let [scales, zeros] = [[columns, groups], zeros].map(|shape| case.exact(tables, &shape));
        let [weights, scales, zeros] = [weights, scales, zeros].map(|tensor| case.constant(tensor));
        let y = case.op(Composite::ScaledMatMul, &[x, weights, scales, zeros])?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

#[test]
fn a_block_that_is_not_finite_spoils_only_its_own_row() -> Result<()> {
    let mut case = Case::new(0);
    let special = |at| [(3, f64::NAN), (64 + 40, f64::INFINITY)].into_iter().find(|&(own, _)| own == at);
    let x = case.given(Tensor::from_fn(DType::F32, vec![3, 64], |at| special(at).map_or(0.0, |(_, x)| x).into()));
    let x = case.op(Composite::RoundBlocks { length: 32 }, &[x])?;
    let weights = [(DType::U8, [7, 32]), (DType::F16, [7, 2]), (DType::F16, [1, 1])].map(|(dtype, shape)| {
        let tensor = case.exact(dtype, &shape);
        case.constant(tensor)
    });
    let y = case.op(Composite::ScaledMatMul, &[&[x], &weights[..]].concat())?;
    case.check(&[y], 0.0)
}

#[test]
fn attention_agrees_with_the_reference() -> Result<()> {
    for seed in 0..80 {
        let mut case = Case::new(seed);
        let (batch, heads, sharing) = (case.pick(&[1, 2]), case.pick(&[1, 2]), case.pick(&[1, 3]));
        let queries = case.pick(&[1, 1, 5, 40]);
        let keys = if seed < 6 { 4500 } else { case.pick(&[1, 7, 64, 150, 600]) };
        let depth = case.pick(&[3, 16, 48]);
        let width = case.pick(&[4, 70, 64, 112]);
        let shapes = [[heads * sharing, queries, depth], [heads, keys, depth], [heads, keys, width]];
        let mut operands = shapes.map(|[a, b, c]| case.noisy_input(DType::F32, &[batch, a, b, c])).to_vec();
        let mask = [batch, heads * sharing, queries, keys].map(|size| case.pick(&[1, size, size]));
        let hiding =
            Tensor::from_fn(DType::F32, mask.to_vec(), |at| [f64::NEG_INFINITY, 0.5, -1e30][at * at % 7 % 3].into());
        match seed % 3 {
            0 => operands.push(case.exact_input(DType::Bool, &mask)),
            1 => operands.push(case.given(hiding)),
            _ => {}
        }
        let attention = Composite::Attention { scale: 0.7.into(), causal: case.rng.bool() };
        let y = case.op(attention, &operands)?;
        let y = if case.rng.bool() { case.move_axis(y, 1, 2)? } else { y };
        case.check(&[y], 2e-6)?;
    }
    Ok(())
}
