//! Dense linear algebra on batches of matrices.
//!
//! A small matrix, or one whose size is known only in a call, is one recurrence over its columns. A larger one is cut in
//! two, again and again, so that most of the work is in matrix products.
//!
//! ```text
//! LU:            factor the left half;  solve for the top right;  factor (bottom right - bottom left * top right)
//! substitution:  solve for the first half of the unknowns;  take their share from the other equations;  solve those
//! Cholesky:      factor the top left;  solve for the bottom left;  factor (bottom right - bottom left * its transpose)
//! ```

use vitric_ir::{Combine, DType, Dim, Result};

use super::product::product_in;
use crate::{At, Tensor, broadcast, concat};

/// The columns that one recurrence takes, unless that would make more than so many of them.
const FEW_COLUMNS: usize = 16;
const MOST_PIECES: usize = 32;
/// Up to this order, the kernels that cutting adds cost more than it saves.
const SMALL_ORDER: usize = 48;

/// The most columns of a matrix of this order that are not cut in two.
fn piece(order: &Dim) -> usize {
    order
        .size()
        .filter(|&order| order > SMALL_ORDER)
        .map_or(usize::MAX, |order| FEW_COLUMNS.max(order.div_ceil(MOST_PIECES)))
}

/// The sizes of the halves of so many columns, if they are more than a `piece`.
fn halves(columns: &Dim, piece: usize) -> Option<[Dim; 2]> {
    let columns = columns.size().filter(|&columns| columns > piece)?;
    let first = (columns / 2).next_multiple_of(FEW_COLUMNS);
    Some([first.into(), (columns - first).into()])
}

/// The rows or columns before a position, and those from it on.
fn cut<'a>(x: Tensor<'a>, axis: usize, at: &Dim) -> [Tensor<'a>; 2] {
    [x.narrow(axis, 0, at), x.narrow(axis, at, x.size(axis) - at)]
}

/// `x - a * b`.
fn less_product<'a>(x: Tensor<'a>, a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    Ok(x - product_in(x.dtype(), a, b)?)
}

/// The rows of each matrix in an order, which is a column of their numbers.
fn reordered<'a>(x: Tensor<'a>, order: Tensor<'a>) -> Tensor<'a> {
    x.gather(x.shape(), At::Index(order).on_axis(axes(x).0, &x.shape()))
}

/// The axes of a matrix's rows and columns.
fn axes(x: Tensor) -> (usize, usize) {
    (x.rank() - 2, x.rank() - 1)
}

/// One row or column, whose axis stays.
fn line<'a>(x: Tensor<'a>, axis: usize, number: Tensor<'a>) -> Tensor<'a> {
    x.take(axis, number.flatten())
}

/// `b` with the batch that it and `a` have together. They must have as many rows.
fn for_each_system<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    a.ranked(2..)?.cx.guard_equal(&a.size(axes(a).0), &b.ranked(2..)?.size(axes(b).0));
    let batch = broadcast([a, b].map(|x| x.shape()[..axes(x).0].to_vec()));
    Ok(b.expand(b.shape_splicing(0..axes(b).0, &batch)))
}

/// An LU factorisation with partial pivoting, of matrices that are at least as tall as they are wide.
struct Factors<'a> {
    /// `U`, and below its diagonal `L`, whose own is ones.
    both: Tensor<'a>,
    /// The row of the matrix that each row of `L * U` is.
    order: Tensor<'a>,
    /// As [`Eliminated::pivots`].
    pivots: Tensor<'a>,
}

fn factor_by_columns<'a>(a: Tensor<'a>) -> Result<Factors<'a>> {
    let (rows, columns) = axes(a);
    let order = a.positions(rows).expand(a.shape_with(columns, 1));
    let results = a.cx.scan(&[a, order], &[a.cx.iota(&a.size(columns))], &mut |given| {
        let (matrix, step, places) = (given[0], given[2], given[0].positions(rows));
        let best = line(matrix, columns, step).abs().only(places.ge(step), -1).arg_extreme(rows, true);
        let swap = places.unless(places.eq(step), best).unless(places.eq(best), step);
        let matrix = reordered(matrix, swap);
        let (row, column) = (line(matrix, rows, step), line(matrix, columns, step));
        let pivot = line(row, columns, step);
        // A singular matrix goes on with finite numbers, so that its determinant is 0.
        let multipliers = column / pivot.unless(pivot.eq(0), 1);
        let across = matrix.positions(columns);
        let changed = (matrix - multipliers * row).unless(across.eq(step), multipliers);
        let next = matrix.unless(places.gt(step) & across.ge(step), changed);
        Ok(vec![next, reordered(given[1], swap), pivot.only(best.eq(step), -pivot).squeeze(&[rows, columns])])
    })?;
    Ok(Factors { both: results[0], order: results[1], pivots: results[2] })
}

fn factor(a: Tensor<'_>, piece: usize) -> Result<Factors<'_>> {
    let (rows, columns) = axes(a);
    let Some([half, _]) = halves(&a.size(columns), piece) else { return factor_by_columns(a) };
    let [left, right] = cut(a, columns, &half);
    let first = factor(left, piece)?;
    let ([top_left, bottom_left], [top_order, bottom_order]) =
        (cut(first.both, rows, &half), cut(first.order, rows, &half));
    let [top_right, bottom_right] = cut(reordered(right, first.order), rows, &half);
    let top_right = Triangle { lower: true, unit: true, piece }.solve(top_left, top_right)?;
    let second = factor(less_product(bottom_right, bottom_left, top_right)?, piece)?;
    let top = concat(&[top_left, top_right], columns)?;
    let bottom = concat(&[reordered(bottom_left, second.order), second.both], columns)?;
    Ok(Factors {
        both: concat(&[top, bottom], rows)?,
        order: concat(&[top_order, reordered(bottom_order, second.order)], rows)?,
        pivots: concat(&[first.pivots, second.pivots], 0)?,
    })
}

fn factor_square(a: Tensor<'_>) -> Result<Factors<'_>> {
    let order = a.ranked(2..)?.size(a.last());
    a.cx.guard_equal(&a.size(axes(a).0), &order);
    a.cx.status()?;
    factor(a, piece(&order))
}

/// What elimination leaves of `a x = b`.
pub struct Eliminated<'a> {
    /// `x`.
    pub solution: Tensor<'a>,
    /// `[n, batch of a..]`, which has the rank of that of `x`. Their product is the determinant, and a matrix is singular if one is 0.
    pub pivots: Tensor<'a>,
}

/// Gaussian elimination with partial pivoting.
pub fn eliminate<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Eliminated<'a>> {
    let b = for_each_system(a, b)?;
    let Factors { both, order, pivots } = factor_square(a.with_rank(b.rank()))?;
    let solution = substitute(both, substitute(both, reordered(b, order), true, true)?, false, false)?;
    Ok(Eliminated { solution, pivots })
}

/// The pivots of [`eliminate`], without any system to solve.
pub fn pivots(a: Tensor) -> Result<Tensor> {
    Ok(factor_square(a)?.pivots)
}

/// The determinant.
pub fn determinant(a: Tensor) -> Result<Tensor> {
    Ok(pivots(a)?.reduce(Combine::Product, &[0]).squeeze(&[0]))
}

/// A kind of triangular matrix.
#[derive(Clone, Copy)]
struct Triangle {
    lower: bool,
    /// Whether its diagonal is taken to be ones.
    unit: bool,
    piece: usize,
}

impl Triangle {
    fn solve_by_columns<'a>(self, a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
        let (Self { lower, unit, .. }, (rows, columns)) = (self, axes(a));
        let order = a.size(columns);
        let steps = if lower { a.cx.iota(&order) } else { -a.cx.iota(&order) + &(&order - 1) };
        let results = a.cx.scan(&[b], &[steps], &mut |given| {
            let (x, step, places) = (given[0], given[1], given[0].positions(rows));
            let column = line(a, columns, step);
            let solved = if unit { line(x, rows, step) } else { line(x, rows, step) / line(column, rows, step) };
            let is_open = if lower { places.gt(step) } else { places.lt(step) };
            Ok(vec![x.unless(is_open, x - column * solved).unless(places.eq(step), solved)])
        })?;
        Ok(results[0])
    }

    /// `b` must have the rank of `a`, and a matrix for each of its.
    fn solve<'a>(self, a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
        let (rows, columns) = axes(a);
        let Some([half, _]) = halves(&a.size(columns), self.piece) else { return self.solve_by_columns(a, b) };
        let (blocks, mut parts) = (cut(a, rows, &half).map(|band| cut(band, columns, &half)), cut(b, rows, &half));
        let (first, second) = if self.lower { (0, 1) } else { (1, 0) };
        parts[first] = self.solve(blocks[first][first], parts[first])?;
        parts[second] =
            self.solve(blocks[second][second], less_product(parts[second], blocks[second][first], parts[first])?)?;
        concat(&parts, rows)
    }
}

/// Solves `a x = b` by substitution. Only the lower or the upper triangle of `a` is read, and with `unit` not its diagonal.
pub fn substitute<'a>(a: Tensor<'a>, b: Tensor<'a>, lower: bool, unit: bool) -> Result<Tensor<'a>> {
    let b = for_each_system(a, b)?;
    a.cx.guard_equal(&a.size(axes(a).0), &a.size(a.last()));
    a.cx.status()?;
    Triangle { lower, unit, piece: piece(&a.size(a.last())) }.solve(a.with_rank(b.rank()), b)
}

fn cholesky_by_columns<'a>(a: Tensor<'a>) -> Result<[Tensor<'a>; 2]> {
    let (rows, columns) = axes(a);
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

fn cholesky_in_pieces(a: Tensor<'_>, piece: usize) -> Result<[Tensor<'_>; 2]> {
    let (rows, columns) = axes(a);
    let Some([half, rest]) = halves(&a.size(columns), piece) else { return cholesky_by_columns(a) };
    let [[top_left, _], [bottom_left, bottom_right]] = cut(a, rows, &half).map(|band| cut(band, columns, &half));
    let [first, first_signs] = cholesky_in_pieces(top_left, piece)?;
    let turned = Triangle { lower: true, unit: false, piece }.solve(first, bottom_left.transpose(rows, columns))?;
    let bottom_left = turned.transpose(rows, columns);
    let [second, second_signs] = cholesky_in_pieces(less_product(bottom_right, bottom_left, turned)?, piece)?;
    let bands = [first.pad_axis(columns, [Dim::ZERO, rest], 0), concat(&[bottom_left, second], columns)?];
    Ok([concat(&bands, rows)?, concat(&[first_signs, second_signs], 0)?])
}

/// The lower Cholesky factor from the lower triangle, and `[n, batch..]` of whether each pivot was positive.
pub fn cholesky(a: Tensor<'_>) -> Result<[Tensor<'_>; 2]> {
    let (rows, columns) = axes(a.ranked(2..)?);
    a.cx.guard_equal(&a.size(rows), &a.size(columns));
    a.cx.status()?;
    cholesky_in_pieces(a, piece(&a.size(columns)))
}

/// For `[n, batch..]` of failures: one more than the step of the first, or 0 without any, as LAPACK reports it.
pub fn first_failure(failed: Tensor) -> Tensor {
    failed.pad_axis(0, [Dim::ONE, Dim::ZERO], 0).arg_extreme(0, true).squeeze(&[0]).cast(DType::I32)
}
