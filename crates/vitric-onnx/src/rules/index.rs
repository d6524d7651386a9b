//! Reading and writing at positions that are data, and operators that find such positions.

use itertools::Itertools;
use vitric_build::formulas::order::distinct;
use vitric_build::{At, MAX, MIN, Tensor, stack};
use vitric_ir::{Combine, DType, Dim, Result, bail, ensure};

use super::{Maybe, choice};
use crate::broadcast::same_dtype;
use crate::call::{Call, Unused};

rules! { call;
    "Gather"(x: Tensor, indices: Tensor; axis: i64 = 0) => take(call, x, x.ranked(1..)?.axis(axis)?, indices)?;
    "GatherElements"(x: Tensor, indices: Tensor; axis: i64 = 0) => x.gather(indices.shape(), elements(x, indices, axis)?);
    "GatherND"(x: Tensor, indices: Tensor; batch_dims: usize = 0) => {
        let (shape, places) = tuples(x, indices, batch_dims)?;
        x.gather(shape, places)
    };
    "Scatter ScatterElements"(x: Tensor, indices: Tensor, updates: Tensor; axis: i64 = 0, reduction: &str = "none") => {
        same_dtype(&[x, updates])?;
        scatter(x, updates.expand(indices.shape()), elements(x, indices, axis)?, reduction)?
    };
    "ScatterND"(x: Tensor, indices: Tensor, updates: Tensor; reduction: &str = "none") => {
        same_dtype(&[x, updates])?;
        let (shape, places) = tuples(x, indices, 0)?;
        scatter(x, updates.reshape(shape), places, reduction)?
    };
    "TensorScatter"(cache: Tensor, update: Tensor, starts: Maybe; axis: i64 = -2, mode: &str = "linear") => {
        let axis = cache.ranked(2..)?.axis(axis)?;
        let places = update.ranked(cache.rank()..=cache.rank())?.positions(axis);
        let places = starts.map_or(places, |starts| places + starts.along(0, cache.rank()));
        let wraps = choice("mode", mode, &[("linear", false), ("circular", true)])?;
        let places = if wraps { places % &cache.size(axis) } else { places };
        cache.scatter(update, At::Index(places).on_axis(axis, &update.shape()), None)
    };
    "NonZero"(x: Tensor) => {
        let found = x.true_positions(&x.count_true());
        if x.rank() == 0 { found.unsqueeze(0).narrow(0, 0, 0) } else { stack(&found.unravel(&x.shape()), 0)? }
    };
    "Compress"(x: Tensor, condition: Tensor; axis: Option<i64>) => {
        let found = condition.ranked(1..=1)?.true_positions(&condition.count_true());
        match axis {
            Some(axis) => x.take(x.ranked(1..)?.axis(axis)?, found),
            None => x.flatten().take(0, found),
        }
    };
    "TopK"(x: Tensor, k: Tensor; axis: i64 = -1, largest: bool = true, _sorted: Unused) => {
        let (axis, k) = (x.ranked(1..)?.axis(axis)?, call.extent(k)?);
        call.cx.guard(x.size(axis) - &k, "{} elements cannot be chosen from {}", &[&k, &x.size(axis)]);
        let places = x.arg_sort(axis, largest).narrow(axis, 0, k);
        [x.take_along(axis, places), places]
    };
    "Unique"(x: Tensor; axis: Option<i64>, sorted: bool = true) => {
        let (x, axis) = axis.map_or(Ok((x.flatten(), 0)), |axis| x.ranked(1..)?.axis(axis).map(|axis| (x, axis)))?;
        let found = distinct(x, axis, true)?;
        let [mut firsts, mut inverse, mut counts] = [found.firsts, found.inverse, found.counts];
        if !sorted {
            let order = firsts.arg_sort(0, false);
            (firsts, inverse, counts) = (firsts.take(0, order), order.arg_sort(0, false).take(0, inverse), counts.take(0, order));
        }
        [x.take(axis, firsts), firsts, inverse, counts]
    };
}

const REDUCTIONS: &[(&str, Option<Combine>)] = &[
    ("none", None),
    ("add", Some(Combine::Sum)),
    ("mul", Some(Combine::Product)),
    ("max", Some(MAX)),
    ("min", Some(MIN)),
];

fn scatter<'a>(x: Tensor<'a>, updates: Tensor<'a>, places: Vec<At<'a>>, reduction: &str) -> Result<Tensor<'a>> {
    if reduction != "mean" {
        return Ok(x.scatter(updates, places, choice("reduction", reduction, REDUCTIONS)?));
    }
    ensure!(x.is_float(), Unsupported, "the mean of integers");
    let [ones, more] = [x, updates].map(|it| x.cx.full(DType::I32, it.shape(), 1));
    let counts = ones.scatter(more, places.clone(), Some(Combine::Sum));
    Ok((x.float().scatter(updates, places, Some(Combine::Sum)) / counts).cast(x.dtype()))
}

fn as_index(indices: Tensor) -> Result<At> {
    ensure!(matches!(indices.dtype(), DType::I32 | DType::I64), Invalid, "the indices are {}", indices.dtype());
    Ok(At::Signed(indices))
}

/// One index that the sizes decide gives a view.
pub fn take<'a>(call: &Call<'a, '_>, x: Tensor<'a>, axis: usize, indices: Tensor<'a>) -> Result<Tensor<'a>> {
    let (size, shape) = (x.size(axis), x.shape_splicing(axis..axis + 1, &indices.shape()));
    let index = as_index(indices.along(axis, shape.len()))?;
    if let Some(index) = call.decided(indices).filter(|_| x.dtype() != DType::I4) {
        let place = &index + (-&index).is_at_least(1) * &size;
        call.cx.guard(
            place.lesser(&(&size - 1 - &place)),
            "the index {} is out of range for a size of {}",
            &[&index, &size],
        );
        return Ok(x.narrow(axis, place, 1).reshape(shape));
    }
    let mut places = Dim::vars(&shape).into_iter().map(At::Mapped).collect_vec();
    places.splice(axis..axis + indices.rank(), [index]);
    Ok(x.gather(shape, places))
}

/// Each index replaces its own position along one axis.
fn elements<'a>(x: Tensor<'a>, indices: Tensor<'a>, axis: i64) -> Result<Vec<At<'a>>> {
    let axis = x.ranked(1..)?.axis(axis)?;
    for other in (0..indices.ranked(x.rank()..=x.rank())?.rank()).filter(|&other| other != axis) {
        let sizes = [&indices.size(other), &x.size(other)];
        x.cx.guard(sizes[1] - sizes[0], "the indices have a size of {} where the data has only {}", &sizes);
    }
    Ok(as_index(indices)?.on_axis(axis, &indices.shape()))
}

/// The last axis of `indices` has a place for each axis of `x` after the batch. Gives the shape of all that they name.
fn tuples<'a>(x: Tensor<'a>, indices: Tensor<'a>, batch: usize) -> Result<(Vec<Dim>, Vec<At<'a>>)> {
    let last = indices.ranked(batch + 1..)?.last();
    let Some(depth) = indices.size(last).size() else { bail!(Unsupported, "indices whose last size is dynamic") };
    let shape = [&indices.shape()[..last], &x.ranked(batch + depth..)?.shape()[batch + depth..]].concat();
    (0..batch).for_each(|axis| x.cx.guard_equal(&x.size(axis), &indices.size(axis)));
    let indexed: Vec<At> =
        (0..depth).map(|own| as_index(indices.select(last, own).along(0, shape.len()))).try_collect()?;
    let mut places = Dim::vars(&shape).into_iter().map(At::Mapped).collect_vec();
    places.splice(batch..last, indexed);
    Ok((shape, places))
}
