//! Spreads the scans of a few long rows over the whole device, where a `Scan` kernel would give each to one workgroup.
//!
//! ```text
//! cut the row into blocks, and scan each of them
//! scan the blocks' last elements, which are their totals
//! combine each element with the totals of the blocks before its own
//! ```

use vitric_ir::{Builder, Combine, DType, Dim, Graph, Numeric, Op, Result, Value};

use super::spread::has_few_long_rows;

/// One workgroup takes about as long over a row of this length as the dispatches that would replace it.
const LONG_ROW: i64 = 1 << 14;
const BLOCK: usize = 256;

/// A copy in which long scans are spread, for a device that is busy only with so many rows.
pub fn spread_scans(graph: &Graph, rows_to_fill: usize) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        // A block's product could overflow where that from the start of the row does not.
        let Op::Scan { combine: combine @ (Combine::Sum | Combine::Max(_) | Combine::Min(_)), axis } = node.op else {
            return Ok(None);
        };
        let ty = graph.ty(node.operands[0]);
        if !has_few_long_rows(ty, axis, LONG_ROW, rows_to_fill) || ty.dtype == DType::Bool {
            return Ok(None);
        }
        let x = rewriter.operands(node)[0];
        let b = &mut rewriter.new;
        let wide = b.cast(x, ty.dtype.register())?;
        let result = in_blocks(b, wide, combine, axis)?;
        Ok(Some(vec![b.cast(result, ty.dtype)?]))
    })
}

fn in_blocks(b: &mut Builder, x: Value, combine: Combine, axis: usize) -> Result<Value> {
    let pad = |b: &mut Builder, x: Value, amounts: [Dim; 2]| {
        let mut padding = vec![[Dim::ZERO; 2]; b.shape(x).len()];
        padding[axis] = amounts;
        b.pad(x, padding, combine.identity(b.dtype(x)))
    };
    let mut shape = b.shape(x);
    let length = shape[axis].clone();
    let count = length.div_ceil(BLOCK);
    let padded = pad(b, x, [Dim::ZERO, &count * BLOCK - &length])?;
    shape.splice(axis..=axis, [count.clone(), BLOCK.into()]);
    let blocks = b.reshape(padded, shape)?;
    let within = b.op(Op::Scan { combine, axis: axis + 1 }, &[blocks])?;
    let totals = b.slice(within, axis + 1, (BLOCK - 1).into(), 1, Dim::ONE)?;
    let through = b.op(Op::Scan { combine, axis }, &[totals])?;
    let shifted = pad(b, through, [Dim::ONE, Dim::ZERO])?;
    let before = b.slice(shifted, axis, Dim::ZERO, 1, count)?;
    let all = b.map(combine.binary(), &[before, within])?;
    let all = b.reshape(all, b.shape(padded))?;
    b.slice(all, axis, Dim::ZERO, 1, length)
}
