//! Operators that write into a part of a tensor.

use itertools::Itertools;
use vitric_build::formulas::arithmetic::floor_divide;
use vitric_build::formulas::segments::{reduce_segments, segment_lengths};
use vitric_build::{At, MAX, MIN, Number, Tensor};
use vitric_ir::{Combine, DType, Dim, Result, bail};

use super::gather::{Selection, clamped, covers, is_mask};
use super::view::{diagonal, fit, select, slice, strided};
use crate::argument::Unused;
use crate::context::Context;
use crate::storage::{Handle, Layout, Placement, Sharing};

rules! { cx;
    "index_put{,_,.hacked_twin} _unsafe_index_put"(
        x: Tensor, indices: Vec<Option<Tensor>>, values: Tensor, accumulate: bool = false
    ) => put(x, &indices, values, accumulate)?;
    "_index_put_impl{,_}"(
        x: Tensor, indices: Vec<Option<Tensor>>, values: Tensor, accumulate: bool = false, _unsafe: Unused
    ) => put(x, &indices, values, accumulate)?;
    "_unsafe_masked_index_put_accumulate"(x: Tensor, mask: Tensor, indices: Vec<Option<Tensor>>, values: Tensor) => {
        if x.elements() == 0 { x } else { put(x, &clamped(x, &indices), values.only(mask, 0), true)? }
    };
    "put{,_}"(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = false) => {
        put(x.flatten(), &[Some(index.flatten())], source.flatten(), accumulate)?.reshape(x.shape())
    };
    "masked_scatter{,_}"(x: Tensor, mask: Tensor, source: Tensor) => {
        let mask = mask.truth().expand(x.unless(mask.truth(), 0).shape());
        // An element in front of the source is there for the places that take none.
        let source = source.flatten().pad_axis(0, [Dim::ONE, Dim::ZERO], 0);
        let taken = mask.flatten().cast(DType::I64).scan(Combine::Sum, 0);
        x.unless(mask, source.take(0, taken).reshape(mask.shape()))
    };

    "index_copy{,_}"(x: Tensor, dim: i64, index: Tensor, source: Tensor) => {
        Target::rows(x, dim, index, source)?.write(None)
    };
    "index_add{,_}"(x: Tensor, dim: i64, index: Tensor, source: Tensor, alpha: Number = 1) => {
        Target::rows(x, dim, index, source.wide().scaled(alpha))?.write(Some(Combine::Sum))
    };
    "index_reduce{,_}"(
        x: Tensor, dim: i64, index: Tensor, source: Tensor, reduce: String, include_self: bool = true
    ) => {
        Target::rows(x, dim, index, source)?.reduce(&reduce, include_self)?
    };
    "index_fill{,_}.int_{Scalar,Tensor}"(x: Tensor, dim: i64, index: Tensor, value: Tensor) => {
        let indices = [vec![None; x.axis(dim)?], vec![Some(index.flatten())]].concat();
        put(x.with_rank(1), &indices, value, false)?.reshape(x.shape())
    };
    "scatter{,_}.{src,reduce}"(x: Tensor, dim: i64, index: Tensor, src: Tensor, reduce: Option<String>) => {
        Target::elements(x, dim, index, src)?.apply(reduce)?
    };
    "scatter{,_}.value{,_reduce}"(x: Tensor, dim: i64, index: Tensor, value: Number, reduce: Option<String>) => {
        Target::elements(x, dim, index, value.cast(x.dtype()).expand(index.shape()))?.apply(reduce)?
    };
    "scatter_add{,_}"(x: Tensor, dim: i64, index: Tensor, src: Tensor) => {
        Target::elements(x, dim, index, src)?.write(Some(Combine::Sum))
    };
    "scatter_reduce{,_}.two"(
        x: Tensor, dim: i64, index: Tensor, src: Tensor, reduce: String, include_self: bool = true
    ) => {
        Target::elements(x, dim, index, src)?.reduce(&reduce, include_self)?
    };

    "segment_reduce"(
        data: Tensor, reduce: String, lengths: Option<Tensor>, _indices: Unused, offsets: Option<Tensor>, axis: i64 = 0,
        _unsafe: Unused, initial: Option<Number>
    ) => segments(data, &reduce, [lengths, offsets], data.axis(axis)?, initial)?;
    "select_scatter"(x: Tensor, src: Tensor, dim: i64, index: Dim) => assign(cx, x, src, |x| select(x, dim, &index))?;
    "slice_scatter"(x: Tensor, src: Tensor, dim: i64 = 0, start: Option<Dim>, end: Option<Dim>, step: usize = 1) => {
        assign(cx, x, src, |x| slice(x, dim, start, end, step))?
    };
    "diagonal_scatter"(x: Tensor, src: Tensor, offset: i64 = 0, dim1: i64 = 0, dim2: i64 = 1) => {
        assign(cx, x, src, |x| diagonal(x, offset, dim1, dim2))?
    };
    "as_strided_scatter"(x: Handle, src: Tensor, size: Vec<Dim>, stride: Vec<Dim>, storage_offset: Option<Dim>) => {
        let (memory, own) = cx.memory(x)?;
        let layout = Layout { strides: stride, offset: storage_offset.unwrap_or(own.offset.clone()) };
        strided(assign(cx, memory, src, |memory| strided(memory, size, &layout))?, cx.read(x).shape(), &own)?
    };
}

/// `x` with `source` written through a view of it.
pub fn assign<'a>(
    cx: &'a Context,
    x: Tensor<'a>,
    source: Tensor<'a>,
    view: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>,
) -> Result<Tensor<'a>> {
    let part = view(x)?;
    let whole = cx.allocate(x, Placement::default());
    let source = fit(source.cast(x.dtype()), part.shape());
    cx.status()?;
    cx.write(cx.derive(whole, part, Placement::default(), Sharing::Always), source)?;
    Ok(cx.read(whole))
}

/// `x[indices] = values`, or `+=`.
fn put<'a>(x: Tensor<'a>, indices: &[Option<Tensor<'a>>], values: Tensor<'a>, accumulate: bool) -> Result<Tensor<'a>> {
    let values = values.cast(x.dtype());
    // One mask with the same values for every place that it picks needs no list of those places.
    if let [(axis, mask)] =
        indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?))).collect_vec()[..]
        && let Some(rest) = x.rank().checked_sub(axis + mask.rank()).filter(|_| is_mask(mask))
        && values.shape().iter().rev().skip(rest).all(|size| *size == 1)
    {
        let values = fit(values, x.shape()[x.rank() - rest..].to_vec());
        return Ok(x.unless(mask.truth().along(axis, x.rank()), if accumulate { x.wide() + values } else { values }));
    }
    let Selection { shape, places } = Selection::new(x, indices)?;
    Ok(Target { x, updates: fit(values, shape), places }.write(accumulate.then_some(Combine::Sum)))
}

/// Reduces the runs along an axis that have these lengths, or lie between these offsets.
fn segments<'a>(
    data: Tensor<'a>,
    reduction: &str,
    [lengths, offsets]: [Option<Tensor<'a>>; 2],
    axis: usize,
    initial: Option<Number<'a>>,
) -> Result<Tensor<'a>> {
    let summed = lengths
        .map(|it| it.cast(DType::I64).scan(Combine::Sum, it.last()).pad_axis(it.last(), [Dim::ONE, Dim::ZERO], 0));
    let Some(offsets) = offsets.or(summed).filter(|offsets| offsets.rank() == axis + 1) else {
        bail!(Invalid, "there are neither lengths nor offsets for this axis")
    };
    let (data, offsets, combine) = (data.wide(), offsets.cast(DType::I64), combination(reduction)?);
    let sizes = segment_lengths(offsets, &data.size(axis)).along(0, data.rank());
    let totals = reduce_segments(data, offsets, combine);
    let totals = initial.map_or(totals, |it| totals.binary(combine.binary(), it.cast(data.dtype())));
    Ok(if reduction == "mean" { totals / if initial.is_some() { sizes.max(1) } else { sizes } } else { totals })
}

fn combination(reduction: &str) -> Result<Combine> {
    Ok(match reduction {
        "sum" | "add" | "mean" => Combine::Sum,
        "prod" | "multiply" => Combine::Product,
        "amax" | "max" => MAX,
        "amin" | "min" => MIN,
        _ => bail!(Unsupported, "the reduction {reduction}"),
    })
}

/// Updates, and where in `x` they go.
struct Target<'a> {
    x: Tensor<'a>,
    updates: Tensor<'a>,
    places: Vec<At<'a>>,
}

impl<'a> Target<'a> {
    /// Whole slices, chosen by a vector.
    fn rows(x: Tensor<'a>, dim: i64, index: Tensor<'a>, source: Tensor<'a>) -> Result<Self> {
        let axis = x.axis(dim)?;
        let updates = source.expand(x.shape_with(axis, index.elements()));
        Ok(Self {
            x,
            updates,
            places: At::Index(index.flatten().along(axis, updates.rank())).on_axis(axis, &updates.shape()),
        })
    }

    /// One element for each of `index`.
    fn elements(x: Tensor<'a>, dim: i64, index: Tensor<'a>, source: Tensor<'a>) -> Result<Self> {
        let axis = x.axis(dim)?;
        let index = index.with_rank(1);
        if index.elements() == 0 {
            return Self::rows(x, dim, index.cast(DType::I64), x.cx.scalar(x.dtype(), 0));
        }
        covers(x, index, Some(axis));
        covers(source, index, None);
        let updates =
            (0..index.rank()).fold(source.with_rank(1), |source, axis| source.narrow(axis, 0, index.size(axis)));
        Ok(Self { x, updates, places: At::Index(index).on_axis(axis, &index.shape()) })
    }

    /// Scatters other updates of the same shape into another tensor of the same shape.
    fn onto(&self, x: Tensor<'a>, updates: Tensor<'a>, combine: Option<Combine>) -> Tensor<'a> {
        let updates = updates.cast(x.dtype()).expand(self.updates.shape());
        x.with_rank(self.places.len()).scatter(updates, self.places.clone(), combine).reshape(x.shape())
    }

    fn write(&self, combine: Option<Combine>) -> Tensor<'a> {
        let widens = combine.is_some() && self.x.is_float();
        self.onto(if widens { self.x.wide() } else { self.x }, self.updates, combine)
    }

    fn apply(&self, reduction: Option<String>) -> Result<Tensor<'a>> {
        reduction.map_or_else(|| Ok(self.write(None)), |reduction| self.reduce(&reduction, true))
    }

    fn reduce(&self, reduction: &str, include_self: bool) -> Result<Tensor<'a>> {
        let combine = combination(reduction)?;
        let cx = self.x.cx;
        let x = self.x.wide();
        let start =
            if include_self { x } else { self.onto(x, cx.scalar(x.dtype(), combine.identity(x.dtype())), None) };
        let total = self.onto(start, self.updates, Some(combine));
        if reduction != "mean" {
            return Ok(total);
        }
        let count =
            self.onto(cx.full(DType::I32, x.shape(), include_self), cx.scalar(DType::I32, 1), Some(Combine::Sum));
        let count = count.max(1).cast(x.dtype());
        Ok(if x.is_float() { total / count } else { floor_divide(total, count) })
    }
}
