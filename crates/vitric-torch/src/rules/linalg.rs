//! Inverses, determinants, linear systems and Cholesky factors.

use vitric_build::Tensor;
use vitric_build::formulas::arithmetic::sign;
use vitric_build::formulas::linalg::{cholesky, determinant, eliminate, first_failure, pivots, substitute};
use vitric_ir::{Combine, Result};

use crate::argument::Unused;
use crate::context::Context;

const SINGULAR: &str = "the matrix is singular";
const INDEFINITE: &str = "the matrix is not positive definite";

rules! { cx;
    "linalg_inv inverse"(a: Tensor) => inverse(a)?;
    "linalg_inv_ex"(a: Tensor, check_errors: bool = false) => solve(a, identity(a), true, check_errors)?;
    "linalg_solve"(a: Tensor, b: Tensor, left: bool = true) => solve(a, b, left, true)?[0];
    "linalg_solve_ex"(a: Tensor, b: Tensor, left: bool = true, check_errors: bool = false) => solve(a, b, left, check_errors)?;
    "_linalg_solve_ex"(a: Tensor, b: Tensor, left: bool = true, check_errors: bool = false) => {
        let [solution, info] = solve(a, b, left, check_errors)?;
        [with_factors(cx, &[solution]), vec![info]].concat()
    };
    "linalg_det det"(a: Tensor) => determinant(a.float())?;
    "_linalg_det"(a: Tensor) => with_factors(cx, &[determinant(a.float())?]);
    "linalg_slogdet slogdet"(a: Tensor) => log_determinant(a)?;
    "_linalg_slogdet"(a: Tensor) => with_factors(cx, &log_determinant(a)?);
    "logdet"(x: Tensor) => {
        let [sign, logarithm] = log_determinant(x)?;
        logarithm.unless(sign.lt(0), f64::NAN)
    };
    "linalg_cholesky"(x: Tensor, upper: bool = false) => factor(x, upper, true)?[0];
    "linalg_cholesky_ex"(x: Tensor, upper: bool = false, check_errors: bool = false) => factor(x, upper, check_errors)?;
    "cholesky_solve"(x: Tensor, input2: Tensor, upper: bool = false) => through_factor(input2, x, upper)?;
    "cholesky_inverse"(x: Tensor, upper: bool = false) => through_factor(x, identity(x), upper)?;
    "linalg_solve_triangular"(x: Tensor, b: Tensor, upper: bool, left: bool = true, unitriangular: bool = false) => {
        let [a, b] = [x.ranked(2..)?, b.ranked(2..)?].map(|x| turned_if(!left, x.float()));
        turned_if(!left, substitute(a, b, upper != left, unitriangular)?)
    };
    "triangular_solve"(x: Tensor, a: Tensor, upper: bool = true, transpose: bool = false, unitriangular: bool = false) => {
        let solution = substitute(turned_if(transpose, a.ranked(2..)?.float()), x.float(), upper == transpose, unitriangular)?;
        [solution, a.expand(solution.shape_with(solution.last(), a.size(a.last())))]
    };
    "_linalg_check_errors"(info: Tensor, api_name: String, _is_matrix: Unused) => {
        info.eq(0).check(if api_name.contains("cholesky") { INDEFINITE } else { SINGULAR })
    };
}

fn turned_if(turned: bool, x: Tensor) -> Tensor {
    if turned && x.rank() >= 2 { x.transpose(x.last() - 1, x.last()) } else { x }
}

/// Identity matrices in the shape of `x`.
pub fn identity(x: Tensor) -> Tensor {
    x.positions(x.rank().saturating_sub(2)).eq(x.positions(x.last())).cast(x.dtype()).expand(x.shape())
}

pub fn inverse(a: Tensor) -> Result<Tensor> {
    Ok(solve(a, identity(a), true, true)?[0])
}

/// The results, and then the LU factors and their permutation, which serve the backward pass alone.
fn with_factors<'a>(cx: &'a Context, results: &[Tensor<'a>]) -> Vec<Tensor<'a>> {
    results.iter().copied().chain([0, 1].map(|which| cx.zeros_as_declared(results.len() + which))).collect()
}

/// The solution, which is NaN for a singular matrix, and LAPACK's `info`.
fn solve<'a>(a: Tensor<'a>, b: Tensor<'a>, left: bool, checks: bool) -> Result<[Tensor<'a>; 2]> {
    let is_vector = b.rank() == 1 || b.shape() == a.shape()[..a.last()];
    let matrix = if is_vector { b.unsqueeze(b.rank()) } else { turned_if(!left, b) };
    let solved = eliminate(turned_if(!left, a.float()), matrix.float())?;
    let info = first_failure(solved.pivots.eq(0));
    if checks {
        info.eq(0).check(SINGULAR);
    }
    let solution = solved.solution.only(info.eq(0).along(0, solved.solution.rank()), f64::NAN);
    let solution = if is_vector { solution.squeeze(&[solution.last()]) } else { turned_if(!left, solution) };
    Ok([solution, info.reshape(a.shape()[..a.rank() - 2].to_vec())])
}

/// The sign of the determinant, and the logarithm of its magnitude.
fn log_determinant(a: Tensor) -> Result<[Tensor; 2]> {
    let pivots = pivots(a.float())?;
    Ok([sign(pivots).reduce(Combine::Product, &[0]), pivots.abs().log().sum(&[0])].map(|it| it.squeeze(&[0])))
}

fn factor(x: Tensor, upper: bool, checks: bool) -> Result<[Tensor; 2]> {
    let [lower, positive] = cholesky(turned_if(upper, x.float()))?;
    if checks {
        positive.check(INDEFINITE);
    }
    Ok([turned_if(upper, lower), first_failure(!positive)])
}

/// Solves the system whose matrix has this Cholesky factor.
fn through_factor<'a>(factor: Tensor<'a>, b: Tensor<'a>, upper: bool) -> Result<Tensor<'a>> {
    let lower = turned_if(upper, factor.float());
    substitute(turned_if(true, lower), substitute(lower, b.float(), true, false)?, false, false)
}
