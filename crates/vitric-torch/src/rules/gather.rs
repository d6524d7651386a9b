//! Operators that read at positions which are data.

use itertools::Itertools;
use vitric_build::formulas::segments::{reduce_segments, segment_lengths};
use vitric_build::{At, MAX, Number, Tensor, broadcast, stack};
use vitric_ir::{Combine, DType, Dim, Result, bail, ensure};

use crate::argument::Unused;

rules! { cx;
    "index.Tensor{,_hacked_twin} _unsafe_index.Tensor"(x: Tensor, indices: Vec<Option<Tensor>>) => {
        Selection::new(x, &indices)?.read(x)
    };
    "_unsafe_masked_index"(x: Tensor, mask: Tensor, indices: Vec<Option<Tensor>>, fill: Number) => {
        let selection = Selection::new(x, &clamped(x, &indices))?;
        if x.elements() == 0 { fill.cast(x.dtype()).expand(selection.shape) }
            else { selection.read(x).only(mask, fill) }
    };
    "index_select"(x: Tensor, dim: i64, index: Tensor) => {
        if x.rank() == 0 { x.flatten().take(0, index.reshape(Vec::new())) }
            else { x.take(x.axis(dim)?, index.flatten()) }
    };
    "gather"(x: Tensor, dim: i64, index: Tensor, _sparse_grad: Unused) => {
        if index.elements() == 0 {
            cx.full(x.dtype(), index.shape(), 0)
        } else {
            let axis = x.axis(dim)?;
            covers(x, index, Some(axis));
            x.with_rank(1).take_along(axis, index.with_rank(1)).reshape(index.shape())
        }
    };
    "take"(x: Tensor, index: Tensor) => x.flatten().gather(index.shape(), vec![At::Signed(index)]);
    "take_along_dim"(x: Tensor, indices: Tensor, dim: Option<i64>) => {
        let (x, axis) = super::reduce::line(x, dim)?;
        let indices = if dim.is_some() { indices.with_rank(1) } else { indices.flatten() };
        let shape = broadcast([x.shape_with(axis, 1), indices.shape()]);
        let x = x.expand(indices.expand(shape.clone()).shape_with(axis, x.size(axis)));
        x.gather(shape.clone(), At::Signed(indices).on_axis(axis, &shape))
    };
    "embedding"(
        weight: Tensor, indices: Tensor, _padding_idx: Unused, _scale_grad_by_freq: Unused, _sparse: Unused
    ) => weight.take(0, indices);
    "embedding_bag{,.padding_idx} _embedding_bag{,_forward_only}"(
        weight: Tensor, indices: Tensor, offsets: Tensor, _scale_grad_by_freq: Unused, mode: i64 = 0, _sparse: Unused,
        per_sample_weights: Option<Tensor>, include_last_offset: bool = false, padding_idx: Option<i64>
    ) => {
        // A negative row counts from the end, but in the private operators it stands for none.
        let wraps = cx.operator.get() == "embedding_bag";
        let padding = padding_idx.filter(|&row| row >= 0 || wraps).map(|row| weight.size(0) * i64::from(row < 0) + row);
        let (indices, offsets) = (indices.flatten(), offsets.ranked(1..=1)?.cast(DType::I64));
        let bounds = offsets.pad_axis(0, [Dim::ZERO, i64::from(!include_last_offset).into()], &indices.size(0));
        let result = bag(weight.ranked(2..=2)?, indices, bounds, mode, per_sample_weights, padding)?;
        // The other results serve the backward pass alone.
        [vec![result], (1..4).map(|which| cx.zeros_as_declared(which)).collect()].concat()
    };

    "nonzero argwhere"(x: Tensor) => coordinates(x, &x.count_true(), None)?;
    "nonzero_static"(x: Tensor, size: Dim, fill_value: i64 = -1) => coordinates(x, &size, Some(fill_value))?;
    "nonzero_numpy"(x: Tensor) => true_coordinates(x.with_rank(1));
    "where"(condition: Tensor) => true_coordinates(condition.with_rank(1));
    "masked_select"(x: Tensor, mask: Tensor) => {
        let shape = broadcast([x.shape(), mask.shape()]);
        let mask = mask.expand(shape.clone());
        x.expand(shape).flatten().take(0, mask.true_positions(&mask.count_true()))
    };
}

/// The elements that Python's advanced indexing picks.
pub struct Selection<'a> {
    pub shape: Vec<Dim>,
    pub places: Vec<At<'a>>,
}

pub fn is_mask(index: Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}

impl<'a> Selection<'a> {
    pub fn new(x: Tensor<'a>, given: &[Option<Tensor<'a>>]) -> Result<Self> {
        let mut indices = Vec::new();
        for index in given {
            match *index {
                Some(mask) if is_mask(mask) => {
                    ensure!(mask.rank() > 0, Unsupported, "a mask of rank 0");
                    (0..mask.rank()).for_each(|axis| x.cx.guard_equal(&mask.size(axis), &x.size(indices.len() + axis)));
                    indices.extend(true_coordinates(mask).into_iter().map(Some));
                }
                other => indices.push(other),
            }
        }
        ensure!(indices.len() <= x.rank(), Invalid, "there are {} indices for {}", indices.len(), x.ty());
        indices.resize(x.rank(), None);

        // The indices' axes take their place if they are neighbours, and otherwise come first.
        let indexed = indices.iter().positions(Option::is_some).collect_vec();
        let adjacent = indexed.iter().tuple_windows().all(|(a, b)| a + 1 == *b);
        let start = indexed.first().copied().filter(|_| adjacent).unwrap_or(0);
        let common = broadcast(indices.iter().flatten().map(|index| index.shape()));
        let mut shape = indices.iter().positions(Option::is_none).map(|axis| x.size(axis)).collect_vec();
        shape.splice(start..start, common.clone());
        let mut free = Dim::vars(&shape);
        free.drain(start..start + common.len());
        let mut free = free.into_iter();
        let places = indices.iter().filter_map(|index| match index {
            Some(index) => Some(At::Signed(index.with_rank(common.len()).along(start, shape.len()))),
            None => free.next().map(At::Mapped),
        });
        Ok(Self { places: places.collect(), shape })
    }

    fn read(self, x: Tensor<'a>) -> Tensor<'a> {
        x.gather(self.shape, self.places)
    }
}

/// Indices brought into range, for operators that mask out the others.
pub fn clamped<'a>(x: Tensor<'a>, indices: &[Option<Tensor<'a>>]) -> Vec<Option<Tensor<'a>>> {
    indices.iter().zip(x.shape()).map(|(index, size)| index.map(|index| index.max(&-&size).min(&(size - 1)))).collect()
}

/// Requires `x` to be at least as large as `index`, except along one axis.
pub fn covers(x: Tensor, index: Tensor, except: Option<usize>) {
    for axis in (0..index.rank()).filter(|&axis| Some(axis) != except) {
        let (size, needed) = (x.size(axis), index.size(axis));
        x.cx.guard(&size - &needed, "an index of size {} is larger than its tensor of size {}", &[&needed, &size]);
    }
}

/// For each axis, the coordinates of the true elements.
fn true_coordinates(mask: Tensor) -> Vec<Tensor> {
    mask.true_positions(&mask.count_true()).unravel(&mask.shape())
}

/// A row of coordinates for each of the first `count` elements that are not 0, and `fill` where there are fewer.
fn coordinates<'a>(x: Tensor<'a>, count: &Dim, fill: Option<i64>) -> Result<Tensor<'a>> {
    if x.rank() == 0 {
        return Ok(x.cx.full(DType::I64, vec![count.clone(), Dim::ZERO], 0));
    }
    let positions = x.true_positions(count);
    let rows = stack(&positions.unravel(&x.shape()), 1)?;
    Ok(fill.map_or(rows, |fill| rows.unless(positions.lt(0).unsqueeze(1), fill)))
}

/// Combines the rows of each bag, which lie between its `bounds`: mode 0 is their sum, 1 their mean and 2 their maximum.
fn bag<'a>(
    weight: Tensor<'a>,
    indices: Tensor<'a>,
    bounds: Tensor<'a>,
    mode: i64,
    factors: Option<Tensor<'a>>,
    padding: Option<Dim>,
) -> Result<Tensor<'a>> {
    let rows = weight.take(0, indices).float();
    let rows = factors.map_or(rows, |factors| rows * factors.flatten().unsqueeze(1));
    let lengths = segment_lengths(bounds, &indices.size(0)).unsqueeze(1);
    let is_padding = padding.map(|row| indices.eq(&row).unsqueeze(1));
    let collect = |values: Tensor<'a>, combine: Combine| {
        let nothing = weight.cx.scalar(values.dtype(), combine.identity(values.dtype()));
        reduce_segments(is_padding.map_or(values, |is_padding| values.unless(is_padding, nothing)), bounds, combine)
    };
    let sizes = is_padding.map_or(lengths, |it| collect(weight.cx.full(DType::I32, it.shape(), 1), Combine::Sum));
    Ok(match mode {
        0 => collect(rows, Combine::Sum),
        1 => collect(rows, Combine::Sum) / sizes.max(1),
        2 => collect(rows, MAX).unless(sizes.eq(0), 0),
        _ => bail!(Unsupported, "mode {mode}"),
    })
}
