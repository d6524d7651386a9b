//! Running totals, differences and their relatives.

use itertools::Itertools;
use vitric_build::formulas::transcendental::log_running_sum;
use vitric_build::{MAX, MIN, Tensor, concat, widened};
use vitric_ir::{Combine, DType, Dim, Result, bail, ensure};

use super::join::flip;
use super::reduce::summand;
use crate::argument::Unused;

rules! { cx;
    "cumsum{,_}"(x: Tensor, dim: i64, _dtype: Unused) => summand(x).scan(Combine::Sum, x.axis(dim)?);
    "cumprod{,_}"(x: Tensor, dim: i64, _dtype: Unused) => summand(x).scan(Combine::Product, x.axis(dim)?);
    "cummax"(x: Tensor, dim: i64) => running(x, x.axis(dim)?, MAX);
    "cummin"(x: Tensor, dim: i64) => running(x, x.axis(dim)?, MIN);
    "logcumsumexp _logcumsumexp"(x: Tensor, dim: i64) => log_running_sum(x.float(), x.axis(dim)?)?;

    "diff"(x: Tensor, n: usize = 1, dim: i64 = -1, prepend: Option<Tensor>, append: Option<Tensor>) => {
        ensure!(n <= 1024, Unsupported, "differences of order {n}");
        let axis = x.axis(dim)?;
        let dtype = cx.result_dtype();
        let parts = [prepend.filter(|_| n > 0), Some(x), append.filter(|_| n > 0)].into_iter().flatten()
            .map(|part| part.cast(dtype));
        (0..n).fold(concat(&parts.collect_vec(), axis)?, |x, _| difference(x.wide(), axis).cast(dtype))
    };
    "{trapezoid,trapz}.dx"(y: Tensor, dx: Tensor = 1, dim: i64 = -1) => {
        total(strips(y, y.axis(dim)?) * dx, y.axis(dim)?)
    };
    "{trapezoid,trapz}.x"(y: Tensor, x: Tensor, dim: i64 = -1) => total(areas(y, x, y.axis(dim)?), y.axis(dim)?);
    "cumulative_trapezoid.dx"(y: Tensor, dx: Tensor = 1, dim: i64 = -1) => {
        (strips(y, y.axis(dim)?) * dx).scan(Combine::Sum, y.axis(dim)?)
    };
    "cumulative_trapezoid.x"(y: Tensor, x: Tensor, dim: i64 = -1) => {
        areas(y, x, y.axis(dim)?).scan(Combine::Sum, y.axis(dim)?)
    };
    "gradient.{scalarint,scalararray,scalarrayint,scalarrayarray,tensorarray,tensorarrayint}"(
        x: Tensor, spacing: Vec<Tensor> = 1, dim: Option<Vec<i64>>, edge_order: i64 = 1
    ) => {
        gradients(x, &spacing, dim, edge_order)?
    };
    "gradient.array"(x: Tensor, dim: Option<Vec<i64>>, edge_order: i64 = 1) => {
        gradients(x, &[cx.scalar(DType::F32, 1)], dim, edge_order)?
    };
}

/// The running extreme, and the last place where it was met.
fn running(x: Tensor, axis: usize, combine: Combine) -> [Tensor; 2] {
    let row = x.with_rank(1);
    let values = x.with_rank(1).scan(combine, axis);
    let places = row.positions(axis).only(row.eq(values) | row.is_nan(), 0).scan(MAX, axis);
    [values, places].map(|result| result.reshape(x.shape()))
}

/// All elements along an axis but the last, and all but the first.
fn neighbours(x: Tensor, axis: usize) -> [Tensor; 2] {
    let length = (x.size(axis) - 1).greater(&Dim::ZERO);
    [x.narrow(axis, 0, &length), x.narrow(axis, x.size(axis) - &length, &length)]
}

fn difference(x: Tensor, axis: usize) -> Tensor {
    let [before, after] = neighbours(x, axis);
    after - before
}

/// The mean height of each trapezium.
fn strips(y: Tensor, axis: usize) -> Tensor {
    let [before, after] = neighbours(y.cast(widened(y.cx.result_dtype())), axis);
    (before + after) * 0.5
}

fn areas<'a>(y: Tensor<'a>, x: Tensor<'a>, axis: usize) -> Tensor<'a> {
    let x = if x.rank() == 1 { x.along(axis, y.rank()) } else { x.with_rank(y.rank()) };
    if y.size(axis) == 0 {
        return strips(y, axis);
    }
    // Integers are multiplied as integers, and so wrap, before they are halved.
    let [before, after] = neighbours(y.wide(), axis);
    let doubled = vitric_build::formulas::arithmetic::join([before + after, difference(x.wide(), axis)], |a, b| a * b);
    doubled.cast(widened(y.cx.result_dtype())) * 0.5
}

fn total(x: Tensor, axis: usize) -> Tensor {
    x.sum(&[axis]).squeeze(&[axis])
}

/// Each spacing is a step, or a vector of coordinates.
fn gradients<'a>(
    x: Tensor<'a>,
    spacings: &[Tensor<'a>],
    dims: Option<Vec<i64>>,
    order: i64,
) -> Result<Vec<Tensor<'a>>> {
    let axes = dims.map_or_else(|| Ok((0..x.rank()).collect()), |dims| x.axes(&dims))?;
    let x = x.cast(widened(x.cx.result_dtype()));
    let along = |(axis, spacing): (usize, &Tensor<'a>)| {
        let spacing = spacing.cast(x.dtype());
        let steps = if spacing.rank() == 0 { spacing.expand(vec![x.size(axis) - 1]) } else { difference(spacing, 0) };
        gradient(x, steps.along(axis, x.rank()), axis, order)
    };
    axes.into_iter().zip(spacings.iter().cycle()).map(along).collect()
}

/// Inside, the slope of the parabola through three points, which is a weighted mean of the two chords' slopes.
fn gradient<'a>(x: Tensor<'a>, steps: Tensor<'a>, axis: usize, order: i64) -> Result<Tensor<'a>> {
    let slopes = difference(x, axis) / steps;
    let ([left, right], [left_step, right_step]) = (neighbours(slopes, axis), neighbours(steps, axis));
    let inside = (left * right_step + right * left_step) / (left_step + right_step);
    let edge = |axes: &[usize]| {
        let chord = flip(slopes, axes).narrow(axis, 0, 1);
        match order {
            1 => Ok(chord),
            2 => Ok(chord * 2 - flip(inside, axes).narrow(axis, 0, 1)),
            _ => bail!(Unsupported, "edges of order {order}"),
        }
    };
    concat(&[edge(&[])?, inside, edge(&[axis])?], axis)
}
