//! Sorts of which only a part is read: top-k, the k-th value and the median.
//!
//! A processor selects that part. For a GPU, which sorts whole rows, the rows are first made short:
//!
//! ```text
//! cut each row into blocks, and sort their extremes
//! the first k of a row lie in the first k of those blocks:  sort their elements, in the order that they had
//! ```

use std::collections::HashMap;

use itertools::Itertools;
use vitric_ir::{Binary, Builder, Combine, Coordinate, DType, Dim, Graph, Nan, Numeric, Op, Result, Value};

/// A GPU sorts a row of up to this length in one dispatch.
const SHORT_ROW: usize = 256;

/// For each sort that only the slice right after it reads: the start of that slice in a row, and its length.
pub fn wanted_parts(graph: &Graph) -> HashMap<Value, [Dim; 2]> {
    let uses = graph.use_counts();
    let parts = graph.main.all_nodes().into_iter().tuple_windows().filter_map(|(sort, next)| {
        let (&Op::ArgSort { axis, .. }, Op::Slice { start, step, size }) = (&sort.op, &next.op) else { return None };
        let is_all = next.operands == sort.results && uses[sort.results[0].index()] == 1 && step[axis] == 1;
        is_all.then(|| (sort.results[0], [start[axis].clone(), size[axis].clone()]))
    });
    parts.collect()
}

/// Chooses along the last axis of a matrix.
fn take(b: &mut Builder, matrix: Value, columns: Value) -> Result<Value> {
    let shape = b.shape(columns);
    let coordinates = vec![Coordinate::Mapped(Dim::var(0, &shape[0])), Coordinate::Indexed { wrap: false }];
    b.op(Op::Gather { shape, coordinates }, &[matrix, columns])
}

fn first(b: &mut Builder, matrix: Value, count: usize, descending: bool) -> Result<Value> {
    let order = b.op(Op::ArgSort { axis: 1, descending }, &[matrix])?;
    b.slice(order, 1, Dim::ZERO, 1, count.into())
}

/// The columns of the first `count` of each row of a matrix, which are `length` long.
fn first_through_blocks(
    b: &mut Builder,
    matrix: Value,
    [length, count]: [usize; 2],
    descending: bool,
) -> Result<Value> {
    let (rows, dtype) = (b.shape(matrix).remove(0), b.dtype(matrix));
    let block = (length / count).isqrt();
    let blocks = length.div_ceil(block);
    let (last, extreme) = match descending {
        true => (dtype.limits().0, Combine::Max(Nan::Propagate)),
        false => (Combine::Min(Nan::Ignore).identity(dtype), Combine::Min(Nan::Ignore)),
    };
    let padded = b.pad(matrix, vec![[Dim::ZERO; 2], [Dim::ZERO, (blocks * block - length).into()]], last)?;
    let split = b.reshape(padded, vec![rows.clone(), blocks.into(), block.into()])?;
    let extremes = b.reduce(extreme, split, &[2])?;
    let extremes = b.reshape(extremes, vec![rows.clone(), blocks.into()])?;
    let best = first(b, extremes, count, descending)?;
    let in_order = first(b, best, count, false)?;
    let best = take(b, best, in_order)?;
    let starts = b.map_scalar(Binary::Mul, best, block as i64)?;
    let starts = b.reshape(starts, vec![rows.clone(), count.into(), Dim::ONE])?;
    let within = b.op(Op::Iota(block.into()), &[])?;
    let columns = b.map(Binary::Add, &[starts, within])?;
    let columns = b.reshape(columns, vec![rows, (count * block).into()])?;
    let candidates = take(b, padded, columns)?;
    let chosen = first(b, candidates, count, descending)?;
    take(b, columns, chosen)
}

/// A copy in which the first few of a long row are found through the extremes of its blocks.
pub fn shorten_sorts(graph: &Graph) -> Result<Graph> {
    let wanted = wanted_parts(graph);
    graph.rewrite(&mut |rewriter, node| {
        let Some((part, sort)) = node.operands.first().and_then(|x| wanted.get(x).zip(rewriter.producer(*x))) else {
            return Ok(None);
        };
        let (&Op::ArgSort { axis, descending }, x) = (&sort.op, rewriter.copy_of(sort.operands[0])) else {
            return Ok(None);
        };
        let b = &mut rewriter.new;
        let (length, count) = (b.shape(x)[axis].size().unwrap_or(0), (&part[0] + &part[1]).size().unwrap_or(0));
        if length <= SHORT_ROW || !(1..=length / 9).contains(&count) || b.dtype(x) == DType::Bool {
            return Ok(None);
        }
        let last = b.rank(x) - 1;
        let rows = b.move_axis(x, axis, last)?;
        let mut shape = b.shape(rows);
        let matrix = b.reshape(rows, vec![shape[..last].iter().product(), length.into()])?;
        let columns = first_through_blocks(b, matrix, [length, count], descending)?;
        shape[last] = count.into();
        let columns = b.reshape(columns, shape)?;
        let columns = b.move_axis(columns, last, axis)?;
        Ok(Some(vec![b.op(node.op.clone(), &[columns])?]))
    })
}
