//! Tensors that are made from attributes and sizes.

use itertools::Itertools;
use vitric_build::{Tensor, stack};
use vitric_ir::{DType, Dim, Result, bail};

use super::Maybe;
use crate::broadcast::same_dtype;
use crate::call::{Call, Unused};
use crate::sizes::single;

rules! { call;
    "Constant"(; _value: Unused, _value_float: Unused, _value_floats: Unused, _value_int: Unused, _value_ints: Unused) => {
        let [(_, value)] = call.attributes[..] else { bail!(Invalid, "expected one attribute") };
        call.as_constant(value)?
    };
    "ConstantOfShape"(shape: Tensor, value: Maybe) => {
        value.map_or(Ok(call.cx.scalar(DType::F32, 0)), single)?.expand(call.extents(shape)?)
    };
    "Shape"(x: Tensor; start: i64 = 0, end: i64 = i64::MAX) => {
        let rank = x.rank() as i64;
        let [start, end] = [start, end].map(|at| if at < 0 { at.saturating_add(rank) } else { at }.clamp(0, rank) as usize);
        let sizes = (start..end).map(|axis| call.cx.size(&x.size(axis))).collect_vec();
        if sizes.is_empty() { call.cx.iota(&Dim::ZERO) } else { stack(&sizes, 0)? }
    };
    "Size"(x: Tensor) => call.cx.size(&x.elements());
    "Range"(start: Tensor, limit: Tensor, delta: Tensor; _stash_type: Unused) => {
        same_dtype(&[start, limit, delta])?;
        range(call, [single(start)?.wide(), single(limit)?.wide(), single(delta)?.wide()])?.cast(start.dtype())
    };
    "EyeLike"(x: Tensor; dtype: Option<DType>, k: i64 = 0) => {
        (x.ranked(2..=2)?.positions(1) - x.positions(0)).eq(k).cast(dtype.unwrap_or(x.dtype()))
    };
    "Trilu"(x: Tensor, k: Maybe; upper: bool = true) => {
        let above = x.ranked(2..)?.positions(x.last()) - x.positions(x.last() - 1);
        let k = k.map_or(Ok(call.cx.scalar(DType::I64, 0)), single)?;
        x.only(if upper { above.ge(k) } else { above.le(k) }, 0)
    };
    "OneHot"(indices: Tensor, depth: Tensor, values: Tensor; axis: i64 = -1) => {
        let (axis, depth) = (vitric_build::position(axis, indices.rank() + 1)?, call.extent(depth)?);
        let indices = indices.cast(DType::I64).unsqueeze(axis);
        let is_hot = indices.unless(indices.lt(0), indices + &depth).eq(call.cx.iota(&depth).along(axis, indices.rank()));
        values.ranked(1..=1)?.select(0, 1).only(is_hot, values.select(0, 0))
    };
}

fn range<'a>(call: &Call<'a, '_>, [start, limit, delta]: [Tensor<'a>; 3]) -> Result<Tensor<'a>> {
    let is_plain = start.is(0.0) && delta.is(1.0);
    let distance = if start.is(0.0) { limit } else { limit - start };
    let steps = match delta.is_float() {
        _ if delta.is(1.0) && !delta.is_float() => distance,
        true => (distance / delta).ceil(),
        false => (distance + delta - vitric_build::formulas::arithmetic::sign(delta)) / delta,
    };
    let count = call.extent(steps.max(0))?;
    let positions = call.cx.iota(&count).cast(start.dtype());
    Ok(if is_plain { positions } else { start + positions * delta })
}
