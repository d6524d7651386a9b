//! Sorting, order statistics, searching and distinct values.

use vitric_build::formulas::order::{self, differs_from_previous, search};
use vitric_build::{MAX, Tensor};
use vitric_ir::{DType, Dim, Result, bail};

use super::reduce::line;
use crate::argument::Unused;
use crate::context::Context;

rules! { cx;
    "sort"(x: Tensor, dim: i64 = -1, descending: bool = false) => sorted(x, dim, descending)?;
    "sort.stable"(x: Tensor, _stable: Unused, dim: i64 = -1, descending: bool = false) => sorted(x, dim, descending)?;
    "argsort"(x: Tensor, dim: i64 = -1, descending: bool = false) => sorted(x, dim, descending)?[1];
    "argsort.stable"(x: Tensor, _stable: Unused, dim: i64 = -1, descending: bool = false) => {
        sorted(x, dim, descending)?[1]
    };
    "msort"(x: Tensor) => sorted(x, 0, false)?[0];
    "topk"(x: Tensor, k: Dim, dim: i64 = -1, largest: bool = true, _sorted: Unused) => {
        let (row, axis) = line(x, Some(dim))?;
        cx.guard(k.lesser(&(row.size(axis) - &k)), "cannot take {} of {} elements", &[&k, &row.size(axis)]);
        let places = if k == 1 && largest { row.arg_extreme(axis, true) }
            else { row.arg_sort(axis, largest).narrow(axis, 0, k) };
        [row.take_along(axis, places), places].map(|result| result.keeping(x.rank() > 0, &[0]))
    };
    "kthvalue"(x: Tensor, k: Dim, dim: i64 = -1, keepdim: bool = false) => {
        let (row, axis) = line(x, Some(dim))?;
        cx.guard((&k - 1).lesser(&(row.size(axis) - &k)), "there is no value {} of {}", &[&k, &row.size(axis)]);
        at_places(x, row, axis, row.arg_sort(axis, false).narrow(axis, k - 1, 1), keepdim)
    };
    "median"(x: Tensor) => whole_median(x, false)?;
    "nanmedian"(x: Tensor) => whole_median(x, true)?;
    "median.dim"(x: Tensor, dim: i64, keepdim: bool = false) => {
        median(x, Some(dim), keepdim)?
    };
    "nanmedian.dim"(x: Tensor, dim: i64, keepdim: bool = false) => {
        chosen(x, Some(dim), keepdim, middle)?
    };
    "{,nan}quantile{,.scalar}"(x: Tensor, q: Tensor, dim: Option<i64>, keepdim: bool = false, interpolation: String = "linear") => {
        quantile(x, q, dim, keepdim, &interpolation, cx.operator.get() == "nanquantile")?
    };
    "mode"(x: Tensor, dim: i64 = -1, keepdim: bool = false) => chosen(x, Some(dim), keepdim, |row, axis| {
        let places = row.positions(axis);
        (places - places.only(differs_from_previous(row, axis), 0).scan(MAX, axis)).arg_extreme(axis, true)
    })?;

    "searchsorted.{Tensor,Scalar}"(
        sorted_sequence: Tensor, x: Tensor, _out_int32: Unused, right: bool = false, side: String = "left",
        sorter: Option<Tensor>
    ) => {
        let sequence = sorter.map_or(sorted_sequence, |sorter| sorted_sequence.take_along(sorter.last(), sorter));
        search(sequence.ranked(1..)?, x, right || side == "right")
    };
    "bucketize.{Tensor,Scalar}"(x: Tensor, boundaries: Tensor, _out_int32: Unused, right: bool = false) => {
        search(boundaries.ranked(1..=1)?, x, right)
    };

    "_unique"(x: Tensor, _sorted: Unused, return_inverse: bool = false) => {
        distinct(cx, x, None, true, [return_inverse, false])?[..2].to_vec()
    };
    "_unique2"(x: Tensor, _sorted: Unused, return_inverse: bool = false, return_counts: bool = false) => {
        distinct(cx, x, None, true, [return_inverse, return_counts])?
    };
    "unique_dim"(x: Tensor, dim: i64, _sorted: Unused, return_inverse: bool = false, return_counts: bool = false) => {
        distinct(cx, x, Some(dim), true, [return_inverse, return_counts])?
    };
    "unique_consecutive"(x: Tensor, return_inverse: bool = false, return_counts: bool = false, dim: Option<i64>) => {
        distinct(cx, x, dim, false, [return_inverse, return_counts])?
    };
    "unique_dim_consecutive"(x: Tensor, dim: i64, return_inverse: bool = false, return_counts: bool = false) => {
        distinct(cx, x, Some(dim), false, [return_inverse, return_counts])?
    };
}

fn sorted(x: Tensor, dim: i64, descending: bool) -> Result<[Tensor; 2]> {
    let (row, axis) = line(x, Some(dim))?;
    let places = row.arg_sort(axis, descending);
    Ok([row.take_along(axis, places), places].map(|result| result.reshape(x.shape())))
}

/// The element, and its place, that comes at the position that `choose` picks from each sorted row.
fn chosen<'a>(
    x: Tensor<'a>,
    dim: Option<i64>,
    keepdim: bool,
    choose: impl FnOnce(Tensor<'a>, usize) -> Tensor<'a>,
) -> Result<[Tensor<'a>; 2]> {
    let (row, axis) = line(x, dim)?;
    let results = sorted(row, axis as i64, false)?;
    let choice = choose(results[0], axis).expand(row.shape_with(axis, 1));
    Ok(results.map(|result| result.take_along(axis, choice).keeping(keepdim && x.rank() > 0, &[axis])))
}

/// The position of the lower median of the numbers in a sorted row.
fn middle(row: Tensor, axis: usize) -> Tensor {
    (row.eq(row).cast(DType::I64).sum(&[axis]) - 1).max(0) / 2
}

/// The elements at one place of each row of `x`, and those places.
fn at_places<'a>(x: Tensor<'a>, row: Tensor<'a>, axis: usize, places: Tensor<'a>, keepdim: bool) -> [Tensor<'a>; 2] {
    [row.take_along(axis, places), places].map(|result| result.keeping(keepdim && x.rank() > 0, &[axis]))
}

/// The lower median, or the first NaN.
fn median(x: Tensor, dim: Option<i64>, keepdim: bool) -> Result<[Tensor; 2]> {
    let (row, axis) = line(x, dim)?;
    x.cx.guard(row.size(axis) - 1, "there is no median of {} elements", &[&row.size(axis)]);
    let middle = row.arg_sort(axis, false).narrow(axis, (row.size(axis) - 1).greater(&Dim::ZERO) / 2, 1);
    let nans = row.is_nan();
    let places =
        if x.is_float() { middle.unless(nans.reduce(MAX, &[axis]), nans.arg_extreme(axis, true)) } else { middle };
    Ok(at_places(x, row, axis, places, keepdim))
}

fn quantile<'a>(
    x: Tensor<'a>,
    q: Tensor<'a>,
    dim: Option<i64>,
    keepdim: bool,
    way: &str,
    skip_nan: bool,
) -> Result<Tensor<'a>> {
    let (row, axis) = line(x, dim)?;
    let (last, shares) = (row.last(), q.cast(x.dtype()).flatten());
    (shares.ge(0) & shares.le(1)).check("a quantile must be between 0 and 1");
    let row = sorted(row.move_axis(axis, last), -1, false)?[0];
    let numbers = row.eq(row).cast(DType::I64).sum(&[last]);
    let rank = (numbers - 1).max(0).cast(x.dtype()) * shares;
    let at = |rank: Tensor<'a>| row.take_along(last, rank.cast(DType::I64));
    let (below, above) = (at(rank.floor()), at(rank.ceil()));
    let between =
        |part: Tensor<'a>| (below + (above - below) * part).only(part.lt(0.5), above - (above - below) * (1.0 - part));
    let values = match way {
        "linear" => between(rank - rank.floor()),
        "midpoint" => between(x.cx.scalar(x.dtype(), 0.5)),
        "lower" => below,
        "higher" => above,
        "nearest" => at(rank.round()),
        other => bail!(Unsupported, "the interpolation {other}"),
    };
    let values = if skip_nan { values } else { values.only(numbers.eq(&row.size(last)), f64::NAN) };
    let shape = match (keepdim, dim) {
        (true, Some(_)) if x.rank() > 0 => x.shape_with(axis, 1),
        (true, _) => vec![Dim::ONE; x.rank()],
        (false, _) => row.shape()[..last].to_vec(),
    };
    Ok(values.move_axis(last, 0).reshape([q.shape(), shape].concat()))
}

fn whole_median(x: Tensor, skip_nan: bool) -> Result<Tensor> {
    if x.elements() == 0 {
        return Ok(x.cx.scalar(x.dtype(), f64::NAN));
    }
    Ok(if skip_nan { chosen(x, None, false, middle)? } else { median(x, None, false)? }[0])
}

/// The distinct elements or slices, which of them each given one is, and how often each occurs.
fn distinct<'a>(
    cx: &'a Context,
    x: Tensor<'a>,
    dim: Option<i64>,
    sort: bool,
    wanted: [bool; 2],
) -> Result<[Tensor<'a>; 3]> {
    let (row, axis) = line(x, dim)?;
    let order::Distinct { firsts, inverse, counts } = order::distinct(row, axis, sort)?;
    let values = row.take(axis, firsts);
    let inverse = if dim.is_some() { inverse } else { inverse.reshape(x.shape()) };
    let optional = |result: usize, tensor| if wanted[result - 1] { tensor } else { cx.zeros_as_declared(result) };
    Ok([values, optional(1, inverse), optional(2, counts)])
}
