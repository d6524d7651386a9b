//! A segmented reduction as a scatter: the number of bounds at or before a row says which segment it goes to.

use crate::{Binary, Builder, Combine, Coordinate, DType, Dim, Nan, Op, Result, Value};

pub fn expand(b: &mut Builder, rows: Value, bounds: Value, combine: Combine) -> Result<Value> {
    let (shape, dtype, marks) = (b.shape(rows), b.dtype(rows), b.shape(bounds).remove(0));
    let indexed = Coordinate::Indexed { wrap: false };
    let (length, bounds) = (b.size(&shape[0], DType::I64)?, b.map_scalar(Binary::Max(Nan::Propagate), bounds, 0)?);
    let bounds = b.map(Binary::Min(Nan::Propagate), &[bounds, length])?;
    let (zeros, ones) = (b.full(DType::I32, vec![&shape[0] + 1], 0)?, b.full(DType::I32, vec![marks.clone()], 1)?);
    let count = Op::Scatter { coordinates: vec![indexed.clone()], combine: Some(Combine::Sum) };
    let counts = b.op(count, &[zeros, ones, bounds])?;
    let owners = b.op(Op::Scan { combine: Combine::Sum, axis: 0 }, &[counts])?;
    let owners = b.slice(owners, 0, Dim::ZERO, 1, shape[0].clone())?;
    let owners = b.reshape(owners, vec![shape[0].clone(), Dim::ONE])?;
    // What lies before the first bound or after the last goes to one more segment at each end.
    let empty = b.full(dtype, vec![&marks + 1, shape[1].clone()], combine.identity(dtype))?;
    let coordinates = vec![indexed, Coordinate::Mapped(Dim::vars(&shape).remove(1))];
    let totals = b.op(Op::Scatter { coordinates, combine: Some(combine) }, &[empty, rows, owners])?;
    b.slice(totals, 0, Dim::ONE, 1, marks - 1)
}
