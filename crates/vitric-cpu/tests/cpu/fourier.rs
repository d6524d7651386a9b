//! The FFT, by each of its methods.

use itertools::iproduct;
use vitric_ir::{Binary, Compare, Composite, DType, Result, Tensor};

use crate::support::Case;

/// Powers of two, other smooth lengths, ones longer than a block, and ones with a large prime factor.
const POINTS: [usize; 12] = [1, 2, 8, 64, 2048, 15, 400, 1001, 6000, 17, 502, 4099];

#[test]
fn transforms_agree_with_the_reference() -> Result<()> {
    for (seed, (points, inverse, half)) in (0..).zip(iproduct!(POINTS, [false, true], [false, true])) {
        let mut case = Case::new(seed);
        let rows = if points > 500 { 2 } else { case.pick(&[1, 3, 70]) };
        let parts =
            (0..case.pick(&[1, 2])).map(|_| case.noisy_input(DType::F32, &[2, rows, points])).collect::<Vec<_>>();
        let sums = case.op(Composite::Fourier { inverse, half }, &parts)?;
        let scaled = case.map_scalar(Binary::Div, sums, (points as f64).sqrt())?;
        case.check(&[scaled], 2e-6)?;
    }
    Ok(())
}

#[test]
fn a_row_of_zeros_stays_so_beside_one_that_is_not_a_number() -> Result<()> {
    for points in [64, 400, 502] {
        let mut case = Case::new(0);
        let x = Tensor::from_fn(DType::F32, vec![3, points], |at| if at == points + 5 { f64::NAN } else { 0.0 }.into());
        let x = case.given(x);
        let sums = case.op(Composite::Fourier { inverse: false, half: false }, &[x])?;
        let outer = case.slice(sums, 0, 0.into(), 2, 2.into())?;
        let is_zero = case.map_scalar(Compare::Equal, outer, 0)?;
        case.check(&[is_zero], 0.0)?;
    }
    Ok(())
}
