//! Common subexpression elimination, by value numbering.
//!
//! One walk keeps a table from an operator and its new operands to its results. A node that is in the table is replaced by
//! them. Only nodes of the main region enter it, since those of a branch or a loop are out of scope after it.

use std::collections::HashMap;

use vitric_ir::{Graph, Op, Result, Value};

/// A copy in which a node that repeats an earlier one of the main region is replaced by it.
pub fn share_equal_nodes(graph: &Graph) -> Result<Graph> {
    let mut seen: HashMap<(&Op, Vec<Value>), &[Value]> = HashMap::new();
    let main = graph.main.nodes.as_ptr_range();
    graph.rewrite(&mut |rewriter, node| {
        let stateful = matches!(node.op, Op::VariableRead(_) | Op::VariableWrite(_) | Op::ReadSize(_) | Op::Custom(_));
        // Telling large constants apart could mean reading them whole.
        let large = matches!(&node.op, Op::Const(tensor) if tensor.len() > 64);
        if stateful || large || !node.regions.is_empty() {
            return Ok(None);
        }
        let key = (&node.op, rewriter.operands(node));
        let earlier = seen.get(&key).map(|results| results.iter().map(|&result| rewriter.copy_of(result)).collect());
        if earlier.is_none() && main.contains(&std::ptr::from_ref(node)) {
            seen.insert(key, &node.results);
        }
        Ok(earlier)
    })
}
