//! Convolutions that are large enough for Winograd's method keep what a direct sum gives exactly.

use vitric_ir::{Compare, DType, Op, Result, Tensor, Value};

use crate::support::{Case, window};

/// The side of an image, and its channels in and out. The first gets the larger variant, and the last the smaller.
const SHAPES: [[usize; 3]; 3] = [[30, 33, 70], [12, 16, 16], [7, 130, 130]];

/// Noise, unless `fixed` gives a value for a row, a column and a channel.
fn noise_but(case: &mut Case, shape: [usize; 4], fixed: impl Fn([usize; 3]) -> Option<f64>) -> Tensor {
    let [_, rows, columns, channels] = shape;
    Tensor::from_fn(DType::F32, shape.to_vec(), |at| {
        let noise = case.rng.f64() * 2.0 - 1.0;
        fixed([at / channels / columns % rows, at / channels % columns, at % channels]).unwrap_or(noise).into()
    })
}

fn convolve(case: &mut Case, image: Tensor, weights: Tensor) -> Result<Value> {
    let window = vec![window(image.shape()[1], 3, 1, 1, 1); 2];
    let operands = [case.given(image), case.constant(weights)];
    case.op(Op::Conv { window, groups: 1, product: DType::F32.into() }, &operands)
}

/// Lone pixels in a dark image, whose first `lit` channels meet a weight of 0 at one tap of each filter.
#[test]
fn zeros_stay_zeros() -> Result<()> {
    for (seed, [side, inputs, outputs]) in (0..).zip(SHAPES) {
        for lit in [1, 2, inputs] {
            let mut case = Case::new(seed);
            let is_lit =
                |[row, column, channel]: [usize; 3]| row < 1 || (row % 5 == 4 && column % 5 == 3 && channel < lit);
            let image = noise_but(&mut case, [1, side, side, inputs], |at| (!is_lit(at)).then_some(0.0));
            let noise = case.noise(DType::F32, &[outputs, 3, 3, inputs]);
            let is_masked = |at: usize| at / inputs % 9 == at / inputs / 9 % 9 && at % inputs < lit;
            let weight = |at| if is_masked(at) { 0.into() } else { noise.get(at) };
            let y = convolve(&mut case, image, Tensor::from_fn(DType::F32, noise.shape().to_vec(), weight))?;
            let is_zero = case.map_scalar(Compare::Equal, y, 0)?;
            case.check(&[y, is_zero], 1e-4)?;
        }
    }
    Ok(())
}

#[test]
fn special_and_huge_values_stay_in_their_windows() -> Result<()> {
    for (seed, [side, inputs, outputs]) in (0..).zip(SHAPES) {
        for value in [f64::NAN, f64::INFINITY, 1e20, -9999.0] {
            let mut case = Case::new(seed);
            let is_marked = |[row, column, channel]: [usize; 3]| row % 7 == 3 && column % 5 == 1 && channel == 2;
            let image = noise_but(&mut case, [1, side, side, inputs], |at| is_marked(at).then_some(value));
            // No weight on the marked channel is small, so that the value dominates the windows that hold it.
            let weight = |[row, column, channel]: [usize; 3]| (channel == 2).then_some([0.7, -0.9][(row + column) % 2]);
            let weights = noise_but(&mut case, [outputs, 3, 3, inputs], weight);
            let y = convolve(&mut case, image, weights)?;
            case.check(&[y], 2e-4)?;
        }
    }
    Ok(())
}

#[test]
fn counts_are_whole_and_infinite_weights_stay_infinite() -> Result<()> {
    for centre in [1.0, f64::INFINITY] {
        let (mut case, [side, inputs, outputs]) = (Case::new(0), SHAPES[0]);
        let image = case.exact(DType::F32, &[1, side, side, inputs]);
        let weight = |at: [usize; 3]| if at == [1, 1, 0] { Some(centre) } else { centre.is_finite().then_some(1.0) };
        let weights = noise_but(&mut case, [outputs, 3, 3, inputs], weight);
        let y = convolve(&mut case, image, weights)?;
        case.check(&[y], 0.0)?;
    }
    Ok(())
}

/// The taps, the dilation, and the channels in and out of convolutions along a line.
const LINES: [[usize; 4]; 5] = [[3, 1, 70, 66], [4, 16, 48, 40], [7, 3, 33, 35], [11, 5, 20, 32], [16, 1, 16, 17]];

fn convolve_line(case: &mut Case, line: Tensor, weights: Tensor, dilation: usize) -> Result<Value> {
    let taps = weights.shape()[2];
    let window = vec![window(1, 1, 1, 1, 0), window(line.shape()[2], taps, 1, dilation, taps / 2 * dilation)];
    let operands = [case.given(line), case.constant(weights)];
    case.op(Op::Conv { window, groups: 1, product: DType::F32.into() }, &operands)
}

#[test]
fn lines_are_nearly_exact() -> Result<()> {
    for (seed, [taps, dilation, inputs, outputs]) in (0..).zip(LINES) {
        let mut case = Case::new(seed);
        let line = case.noise(DType::F32, &[2, 1, 501, inputs]);
        let weights = case.noise(DType::F32, &[outputs, 1, taps, inputs]);
        let y = convolve_line(&mut case, line, weights, dilation)?;
        case.check(&[y], 4e-5)?;
    }
    Ok(())
}

#[test]
fn silence_and_special_values_stay_in_their_windows_along_a_line() -> Result<()> {
    for (seed, [taps, dilation, inputs, outputs]) in (0..).zip(LINES) {
        for value in [0.5, f64::NAN, f64::INFINITY, 1e20] {
            let mut case = Case::new(seed);
            let sample = |[_, at, channel]: [usize; 3]| match (at % 131, at / 131 % 2) {
                (70, _) if channel == 2 => Some(value),
                (_, 0) => Some(0.0),
                _ => None,
            };
            let line = noise_but(&mut case, [1, 1, 400, inputs], sample);
            let weight = |[_, tap, channel]: [usize; 3]| (channel == 2).then_some([0.7, -0.9][tap % 2]);
            let weights = noise_but(&mut case, [outputs, 1, taps, inputs], weight);
            let y = convolve_line(&mut case, line, weights, dilation)?;
            let is_zero = case.map_scalar(Compare::Equal, y, 0)?;
            case.check(&[y, is_zero], 1e-4)?;
        }
    }
    Ok(())
}
