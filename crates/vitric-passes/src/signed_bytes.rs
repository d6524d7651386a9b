//! Turns unsigned bytes into signed ones, which are all that the tuned integer kernels take.
//!
//! A `u8` and its zero point both move down by 128. A quantise makes such a *twin* directly, views pass it on, and
//! dequantises and products read it, so the unsigned tensor is usually never computed.

use std::collections::HashMap;

use vitric_ir::{Binary, Builder, Composite, DType, Graph, Node, Op, Result, Value};

const SHIFT: i64 = 128;

/// The twin of any `u8`.
fn shifted(b: &mut Builder, bytes: Value) -> Result<Value> {
    let wide = b.cast(bytes, DType::I32)?;
    let moved = b.map_scalar(Binary::Sub, wide, SHIFT)?;
    b.cast(moved, DType::I8)
}

fn shifted_zero(b: &mut Builder, zero: Value) -> Result<Value> {
    match b.as_constant(zero).filter(|zero| zero.shape().is_empty()).map(|zero| zero.get(0).float()) {
        Some(zero) => Ok(b.scalar(DType::F32, zero - SHIFT as f64)),
        None => b.map_scalar(Binary::Sub, zero, SHIFT),
    }
}

/// Whether a node is a product whose `u8` operands a device would take if they were signed.
fn wants_twins(graph: &Graph, node: &Node) -> bool {
    let (Op::MatMul(product) | Op::Conv { product, .. } | Op::Composite(Composite::TransposeConv { product, .. })) =
        &node.op
    else {
        return false;
    };
    product.output == DType::I32 && node.operands.iter().any(|&operand| graph.ty(operand).dtype == DType::U8)
}

/// A copy in which integer products have no `u8` operands.
pub fn sign_bytes(graph: &Graph) -> Result<Graph> {
    if !graph.main.all_nodes().into_iter().any(|node| wants_twins(graph, node)) {
        return Ok(graph.clone());
    }
    let mut twins: HashMap<Value, Value> = HashMap::new();
    graph.rewrite(&mut |rewriter, node| {
        let mut operands = rewriter.operands(node);
        let twin = node.operands.first().and_then(|first| twins.get(first)).copied();
        let b = &mut rewriter.new;
        match (node.op.clone(), twin) {
            (Op::Composite(Composite::Quantize { to: DType::U8, range }), _) => {
                operands[2] = shifted_zero(b, operands[2])?;
                let signed = Composite::Quantize { to: DType::I8, range: range.map(|bound| bound - SHIFT) };
                twins.insert(node.results[0], b.op(signed, &operands)?);
            }
            (view, Some(twin)) if view.is_view() => drop(twins.insert(node.results[0], b.op(view, &[twin])?)),
            (op @ Op::Composite(Composite::Dequantize), Some(twin)) => {
                let zero = shifted_zero(b, operands[2])?;
                return Ok(Some(vec![b.op(op, &[twin, operands[1], zero])?]));
            }
            (mut op, _) if wants_twins(graph, node) => {
                for side in (0..2).filter(|&side| graph.ty(node.operands[side]).dtype == DType::U8) {
                    operands[side] =
                        twins.get(&node.operands[side]).map_or_else(|| shifted(b, operands[side]), |&it| Ok(it))?;
                    if let Op::MatMul(product)
                    | Op::Conv { product, .. }
                    | Op::Composite(Composite::TransposeConv { product, .. }) = &mut op
                    {
                        product.zero_points[side] = product.zero_points[side].saturating_sub(SHIFT);
                    }
                }
                return Ok(Some(vec![b.op(op, &operands)?]));
            }
            _ => {}
        }
        Ok(None)
    })
}
