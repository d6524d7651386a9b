//! Dense linear algebra on batches of matrices, as one recurrence over their columns.
//!
//! Each step updates a whole matrix, so these suit the small systems inside models, and not thousands of unknowns.

use vitric_ir::{Combine, DType, Dim, Result};

use crate::{At, Tensor, broadcast, concat};

/// The axes of a matrix's rows and columns.
fn axes(x: Tensor) -> (usize, usize) {
    (x.rank() - 2, x.rank() - 1)
}

/// One row or column, whose axis stays.
fn line<'a>(x: Tensor<'a>, axis: usize, number: Tensor<'a>) -> Tensor<'a> {
    x.take(axis, number.flatten())
}

/// The matrices of `a` with those of `b` to their right.
fn side_by_side<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    let batch = broadcast([a, b].map(|x| x.shape()[..axes(x).0].to_vec()));
    let parts = [a, b].map(|x| x.expand(x.shape_splicing(0..axes(x).0, &batch)));
    concat(&parts, batch.len() + 1)
}

/// What elimination leaves of `a x = b`.
pub struct Eliminated<'a> {
    /// `x`.
    pub solution: Tensor<'a>,
    /// `[n, batch..]`. Their product is the determinant, and a matrix is singular if one is 0.
    pub pivots: Tensor<'a>,
}

/// Gauss-Jordan elimination with partial pivoting.
pub fn eliminate<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Eliminated<'a>> {
    let order = a.ranked(2..)?.size(a.last());
    a.cx.guard_equal(&a.size(axes(a).0), &order);
    let both = side_by_side(a, b.ranked(2..)?)?;
    let (rows, columns) = axes(both);
    let results = a.cx.scan(&[both], &[a.cx.iota(&order)], &mut |given| {
        let (matrix, step, places) = (given[0], given[1], given[0].positions(rows));
        let best = line(matrix, columns, step).abs().only(places.ge(step), -1).arg_extreme(rows, true);
        let swap = places.unless(places.eq(step), best).unless(places.eq(best), step);
        let matrix = matrix.gather(matrix.shape(), At::Index(swap).on_axis(rows, &matrix.shape()));
        let (row, column) = (line(matrix, rows, step), line(matrix, columns, step));
        let pivot = line(row, columns, step);
        // A singular matrix goes on with finite numbers, so that its determinant is 0.
        let scaled = row / pivot.unless(pivot.eq(0), 1);
        let next = (matrix - column * scaled).unless(places.eq(step), scaled);
        Ok(vec![next, pivot.only(best.eq(step), -pivot).squeeze(&[rows, columns])])
    })?;
    Ok(Eliminated { solution: results[0].narrow(columns, &order, b.size(b.last())), pivots: results[1] })
}

/// The pivots of [`eliminate`], without any system to solve.
pub fn pivots(a: Tensor) -> Result<Tensor> {
    Ok(eliminate(a, a.narrow(a.last(), 0, 0))?.pivots)
}

/// The determinant.
pub fn determinant(a: Tensor) -> Result<Tensor> {
    Ok(pivots(a)?.reduce(Combine::Product, &[0]).squeeze(&[0]))
}

/// Solves `a x = b` by substitution. Only the lower or the upper triangle of `a` is read, and with `unit` not its diagonal.
pub fn substitute<'a>(a: Tensor<'a>, b: Tensor<'a>, lower: bool, unit: bool) -> Result<Tensor<'a>> {
    let order = a.ranked(2..)?.size(a.last());
    let both = side_by_side(a, b.ranked(2..)?)?;
    let ((rows, columns), a) = (axes(both), a.with_rank(both.rank()));
    let steps = if lower { a.cx.iota(&order) } else { -a.cx.iota(&order) + &(&order - 1) };
    let results = a.cx.scan(&[both.narrow(columns, &order, b.size(b.last()))], &[steps], &mut |given| {
        let (x, step, places) = (given[0], given[1], given[0].positions(rows));
        let column = line(a, columns, step);
        let solved = if unit { line(x, rows, step) } else { line(x, rows, step) / line(column, rows, step) };
        let is_open = if lower { places.gt(step) } else { places.lt(step) };
        Ok(vec![x.unless(is_open, x - column * solved).unless(places.eq(step), solved)])
    })?;
    Ok(results[0])
}

/// The lower Cholesky factor from the lower triangle, and `[n, batch..]` of whether each pivot was positive.
pub fn cholesky<'a>(a: Tensor<'a>) -> Result<[Tensor<'a>; 2]> {
    let (rows, columns) = axes(a.ranked(2..)?);
    a.cx.guard_equal(&a.size(rows), &a.size(columns));
    let results = a.cx.scan(&[a], &[a.cx.iota(&a.size(rows))], &mut |given| {
        let (rest, step) = (given[0], given[1]);
        let column = line(rest, columns, step);
        let pivot = line(column, rows, step);
        let factor = (column / pivot.sqrt()).only(rest.positions(rows).ge(step), 0);
        let next = rest - factor * factor.transpose(rows, columns);
        Ok(vec![next, factor.squeeze(&[columns]), pivot.gt(0).squeeze(&[rows, columns])])
    })?;
    Ok([results[1].move_axis(0, columns), results[2]])
}

/// For `[n, batch..]` of failures: one more than the step of the first, or 0 without any, as LAPACK reports it.
pub fn first_failure(failed: Tensor) -> Tensor {
    failed.pad_axis(0, [Dim::ONE, Dim::ZERO], 0).arg_extreme(0, true).squeeze(&[0]).cast(DType::I32)
}
