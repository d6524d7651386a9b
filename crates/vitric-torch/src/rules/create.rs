//! New tensors, and patterns of zeros. Each takes its dtype from the declared result.

use itertools::Itertools;
use vitric_build::{Number, Tensor, position, stack};
use vitric_ir::{DType, Dim, Function, Result, bail, ensure};

use super::python;
use super::scatter::assign;
use super::view::diagonal;
use crate::argument::{Argument, Parameter, Unused};
use crate::context::Context;

rules! { cx;
    "zeros"(size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        filled(cx, size, 0)
    };
    "ones"(size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        filled(cx, size, 1)
    };
    "full"(
        size: Vec<Dim>, fill_value: Number, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => spread(fill_value, size);
    "empty.memory_format"(
        size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused, _memory_format: Unused
    ) => filled(cx, size, 0);
    "empty_strided"(
        size: Vec<Dim>, _stride: Unused, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => filled(cx, size, 0);
    "empty_permuted"(
        size: Vec<Dim>, _physical_layout: Unused, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => filled(cx, size, 0);
    "scalar_tensor"(s: Number, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        spread(s, Vec::new())
    };
    "new_{zeros,empty}"(
        _x: Unused, size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => filled(cx, size, 0);
    "new_empty_strided"(
        _x: Unused, size: Vec<Dim>, _stride: Unused, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => filled(cx, size, 0);
    "new_ones"(_x: Unused, size: Vec<Dim>, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        filled(cx, size, 1)
    };
    "new_full"(
        _x: Unused, size: Vec<Dim>, fill_value: Number, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => spread(fill_value, size);
    "{zeros,empty}_like"(
        x: Tensor, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused, _memory_format: Unused
    ) => filled(cx, x.shape(), 0);
    "ones_like"(
        x: Tensor, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused, _memory_format: Unused
    ) => filled(cx, x.shape(), 1);
    "full_like"(
        x: Tensor, fill_value: Number, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused,
        _memory_format: Unused
    ) => spread(fill_value, x.shape());
    "fill{,_}.{Scalar,Tensor}"(x: Tensor, value: Tensor) => spread(value, x.shape());
    "zero{,_}"(x: Tensor) => filled(cx, x.shape(), 0);

    "arange"(end: Argument, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => {
        arange(cx, [0.into(), end, 1.into()])?
    };
    "arange.start"(
        start: Argument, end: Argument, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => arange(cx, [start, end, 1.into()])?;
    "arange.start_step"(
        start: Argument, end: Argument, step: Argument = 1, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => arange(cx, [start, end, step])?;
    "linspace{,.Tensor_Tensor,.Tensor_Scalar,.Scalar_Tensor}"(
        start: Tensor, end: Tensor, steps: Dim, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => {
        let dtype = cx.result_dtype();
        let [start, end] = [start, end].map(|bound| bound.cast(dtype));
        if dtype.is_float() { linspace(start, end, &steps) } else { integer_linspace(start, end, &steps) }
    };
    "logspace{,.Tensor_Tensor,.Tensor_Scalar,.Scalar_Tensor}"(
        start: Tensor, end: Tensor, steps: Dim, base: Number = 10.0, _dtype: Unused, _layout: Unused, _device: Unused,
        _pin_memory: Unused
    ) => {
        let dtype = cx.result_dtype();
        // Whole powers must come out whole before they are truncated, which takes f64.
        let [start, end] =
            [start, end].map(|bound| bound.cast(dtype).cast(if dtype.is_float() { dtype } else { DType::F64 }));
        let exponents = linspace(start, end, &steps);
        base.cast(exponents.dtype()).pow(exponents).cast(dtype)
    };

    "eye"(n: Dim, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => eye(cx, &n, &n);
    "eye.m"(n: Dim, m: Dim, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused) => eye(cx, &n, &m);
    "tril{,_}"(x: Tensor, diagonal: Dim = 0) => x.only(diagonals_of(x)?.le(&diagonal), 0);
    "triu{,_}"(x: Tensor, diagonal: Dim = 0) => x.only(diagonals_of(x)?.ge(&diagonal), 0);
    "tril_indices"(
        row: Dim, col: Dim, offset: Dim = 0, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => {
        triangle_indices(cx, diagonals(cx, &row, &col).le(&offset))?
    };
    "triu_indices"(
        row: Dim, col: Dim, offset: Dim = 0, _dtype: Unused, _layout: Unused, _device: Unused, _pin_memory: Unused
    ) => {
        triangle_indices(cx, diagonals(cx, &row, &col).ge(&offset))?
    };
    "diag_embed"(x: Tensor, offset: i64 = 0, dim1: i64 = -2, dim2: i64 = -1) => embed(cx, x, offset, dim1, dim2)?;
    "diagflat"(x: Tensor, offset: i64 = 0) => embed(cx, x.flatten(), offset, 0, 1)?;
    "diag"(x: Tensor, diagonal: i64 = 0) => {
        if x.rank() == 1 { embed(cx, x, diagonal, 0, 1)? } else { super::view::diagonal(x, diagonal, 0, 1)? }
    };
    "fill_diagonal_"(x: Tensor, fill_value: Number, wrap: bool = false) => {
        ensure!(x.rank() == 2 && !wrap, Unsupported, "wrapping, or more than two dimensions");
        x.unless(diagonals_of(x)?.eq(0), fill_value)
    };
    "one_hot"(x: Tensor, num_classes: Dim = -1) => {
        let classes =
            if num_classes == -1 { (x.reduce_all(vitric_build::MAX) + 1).read_size(0, i64::MAX) } else { num_classes };
        (x.ge(0) & x.lt(&classes)).check("a class is out of range for one_hot");
        x.unsqueeze(x.rank()).eq(cx.iota(&classes))
    };
}

fn filled(cx: &Context, shape: Vec<Dim>, value: i64) -> Tensor<'_> {
    spread(cx.scalar(DType::I64, value), shape)
}

fn spread(value: Tensor, shape: Vec<Dim>) -> Tensor {
    shape.iter().for_each(|size| value.cx.guard(size.clone(), "a new tensor cannot have the size {}", &[size]));
    value.cast(value.cx.result_dtype()).expand(shape)
}

fn arange(cx: &Context, bounds: [Argument; 3]) -> Result<Tensor<'_>> {
    let dtype = cx.result_dtype();
    let (start, step) = (Tensor::bind(cx, &bounds[0])?, Tensor::bind(cx, &bounds[2])?);
    let whole = |bound: &Argument| match bound {
        Argument::Float(value) if value.fract() == 0.0 => Some(Dim::new(*value as i64)),
        Argument::Int(size) | Argument::Bool(size) => Some(size.clone()),
        _ => None,
    };
    let length = match (bounds.each_ref().map(whole), cx.declared_size(0)) {
        (_, Some(length)) if length.known().is_some() => length,
        ([Some(start), Some(end), Some(step)], _) if step.at_most(-1) => (start - end).div_ceil(-step),
        ([Some(start), Some(end), Some(step)], _) if Dim::ZERO.at_most(&step) => (end - start).div_ceil(step),
        _ => {
            let [start, end, step] = bounds.clone();
            let span = python::apply(cx, Function::Sub, &[end, start])?;
            match python::apply(cx, Function::Ceil, &[python::apply(cx, Function::TrueDiv, &[span, step])?])? {
                Argument::Computed(length) => cx.tensor(length).read_size(0, i64::MAX),
                length => Parameter::bind(cx, &length)?,
            }
        }
    };
    cx.guard(length.clone(), "a range cannot have {} elements", &[&length]);
    // PyTorch computes each element in `f64`. That is spared where the start and the step are short binary fractions.
    let is_short = |bound: &Argument| {
        whole(bound).is_some() || matches!(bound, Argument::Float(value) if (value * 1024.0).fract() == 0.0)
    };
    let computed_in = match [&bounds[0], &bounds[2]] {
        own if !dtype.is_float() || own.iter().all(|bound| whole(bound).is_some()) => DType::I64,
        own if dtype.size() < 4 || own.into_iter().all(is_short) => vitric_build::widened(dtype),
        _ => DType::F64,
    };
    let steps = cx.iota(&length).cast(computed_in).scaled(step);
    Ok(if start.is(0.0) { steps } else { steps + start }.cast(dtype))
}

/// Each half is measured from its own end, as in PyTorch, so that both ends are exact.
fn linspace<'a>(start: Tensor<'a>, end: Tensor<'a>, steps: &Dim) -> Tensor<'a> {
    let (start, end, position) = (start.float(), end.float(), start.cx.iota(steps));
    let step = (end - start) / &(steps - 1).greater(&Dim::ONE);
    let second_half = position.ge(&(steps / 2).greater(&Dim::ONE));
    (start + step * position).unless(second_half, end + step * (position - &(steps - 1)))
}

/// PyTorch truncates `f64` values. Those are exact where the step is whole or the point is not.
fn integer_linspace<'a>(start: Tensor<'a>, end: Tensor<'a>, steps: &Dim) -> Tensor<'a> {
    if start.known().is_some() && end.known().is_some() {
        return linspace(start.cast(DType::F64), end.cast(DType::F64), steps).cast(start.dtype());
    }
    let start = start.cast(DType::I64);
    let intervals = (steps - 1).greater(&Dim::ONE);
    (start * &intervals + start.cx.iota(steps) * (end.cast(DType::I64) - start)) / &intervals
}

/// The number of the diagonal that each element of a matrix lies on.
fn diagonals<'a>(cx: &'a vitric_build::Context, rows: &Dim, columns: &Dim) -> Tensor<'a> {
    cx.iota(columns) - cx.iota(rows).along(0, 2)
}

fn diagonals_of(x: Tensor) -> Result<Tensor> {
    Ok(diagonals(x.cx, &x.size(x.ranked(2..)?.rank() - 2), &x.size(x.last())))
}

fn eye<'a>(cx: &'a vitric_build::Context, rows: &Dim, columns: &Dim) -> Tensor<'a> {
    diagonals(cx, rows, columns).eq(0).cast(cx.result_dtype())
}

fn triangle_indices<'a>(cx: &'a Context, mask: Tensor<'a>) -> Result<Tensor<'a>> {
    let count = cx.declared_size(1).unwrap_or_else(|| mask.count_true());
    stack(&mask.true_positions(&count).unravel(&mask.shape()), 0)
}

fn embed<'a>(cx: &'a Context, x: Tensor<'a>, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor<'a>> {
    let side = x.size(x.ranked(1..)?.last()) + offset.saturating_abs();
    let mut shape = x.shape()[..x.last()].to_vec();
    for axis in [position(dim1, x.rank() + 1)?, position(dim2, x.rank() + 1)?].into_iter().sorted() {
        if axis > shape.len() {
            bail!(Invalid, "the two dimensions are the same");
        }
        shape.insert(axis, side.clone());
    }
    assign(cx, x.cx.full(x.dtype(), shape, 0), x, |zeros| diagonal(zeros, offset, dim1, dim2))
}
