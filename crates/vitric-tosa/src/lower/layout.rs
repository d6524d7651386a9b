//! Constants, and the operators that move elements.

use vitric_ir::{Builder, Coordinate, DType, Dim, Op, Result, Value};

use super::{Site, number};
use crate::table::Operator;

pub fn lower(b: &mut Builder, site: &Site) -> Result<Value> {
    let shape = site.result.shape.clone();
    if let Some(constant) = &site.operation.constant {
        let constant = b.constant(constant.clone());
        return b.expand(constant, shape);
    }
    let x = site.inputs[0];
    match site.operation.operator {
        Operator::Identity | Operator::Reshape => b.reshape(x, shape),
        Operator::Concat => b.op(Op::Concat(site.axis()), site.inputs),
        Operator::Pad => {
            let fill = number(b, site.inputs[2], site.result.dtype)?;
            b.op(Op::Pad(site.entries(1).as_chunks().0.to_vec()), &[x, fill])
        }
        Operator::Reverse => b.op(Op::Reverse(site.axis()), &[x]),
        Operator::Slice => b.op(Op::Slice { start: site.entries(1), step: vec![1; shape.len()], size: shape }, &[x]),
        Operator::Tile if b.shape(x).iter().zip(&shape).all(|(from, to)| from == to || *from == 1) => {
            b.expand(x, shape)
        }
        Operator::Tile => b.op(Op::Tile(site.entries(1)), &[x]),
        Operator::Transpose => b.transpose(x, site.operation.ints("perms").iter().map(|&axis| axis as usize).collect()),
        Operator::Gather => {
            let (coordinates, indices) = rows(b, &shape, site.inputs[1])?;
            b.op(Op::Gather { shape, coordinates }, &[x, indices])
        }
        Operator::Scatter => {
            let (coordinates, indices) = rows(b, &b.shape(site.inputs[2]), site.inputs[1])?;
            b.op(Op::Scatter { coordinates, combine: None }, &[x, site.inputs[2], indices])
        }
        other => unreachable!("{} does not move elements", other.name()),
    }
}

/// A shape as a vector. Validation has worked out its entries, so only a graph's outputs and control flow read this.
pub fn shape(b: &mut Builder, entries: &[Dim]) -> Result<Value> {
    let mut parts = vec![b.full(DType::I64, vec![Dim::ZERO], 0)?];
    for entry in entries {
        parts.push(b.size(entry, DType::I64).and_then(|entry| b.with_rank(entry, 1))?);
    }
    b.op(Op::Concat(0), &parts)
}

/// The coordinates and the index operand with which `[N, W]` indices pick rows of the shape `[N, W, C]`.
fn rows(b: &mut Builder, shape: &[Dim], indices: Value) -> Result<(Vec<Coordinate>, Value)> {
    let mut coordinates: Vec<Coordinate> = Dim::vars(shape).into_iter().map(Coordinate::Mapped).collect();
    coordinates[1] = Coordinate::Indexed { wrap: false };
    Ok((coordinates, b.reshape(indices, [&shape[..2], &[Dim::ONE]].concat())?))
}
