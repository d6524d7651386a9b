//! A reduction of all elements does not care how they are arranged, so it takes them from before any reshape or
//! transpose. Its kernel then reads them in the order in which they lie.

use vitric_ir::{Graph, Op, Result, Value};

pub fn skip_rearrangements(graph: &Graph) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        let Op::Reduce { combine, ref axes } = node.op else { return Ok(None) };
        let before = |&value: &Value| {
            let node = rewriter.producer(value).filter(|node| matches!(node.op, Op::Reshape(_) | Op::Transpose(_)))?;
            Some(node.operands[0]).filter(|&operand| graph.ty(operand).rank() > 0)
        };
        let is_whole = axes.len() == graph.ty(node.operands[0]).rank();
        let source = std::iter::successors(before(&node.operands[0]), before).last().filter(|_| is_whole);
        let Some(source) = source.map(|source| rewriter.copy_of(source)) else { return Ok(None) };
        let b = &mut rewriter.new;
        let total = b.reduce(combine, source, &(0..b.rank(source)).collect::<Vec<_>>())?;
        Ok(Some(vec![b.reshape(total, graph.ty(node.results[0]).shape.clone())?]))
    })
}
