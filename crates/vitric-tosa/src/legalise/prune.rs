//! Removes the operations whose results nothing uses.

use crate::module::{Block, Operation};
use crate::table::Operator;

fn writes(operation: &Operation) -> bool {
    operation.operator == Operator::VariableWrite
        || operation.blocks.iter().flat_map(|block| &block.operations).any(writes)
}

/// `used` has a flag for each value of the module, false at first.
pub fn prune(block: &mut Block, used: &mut [bool]) {
    block.outputs.iter().for_each(|&output| used[output] = true);
    block.operations.reverse();
    block.operations.retain_mut(|operation| {
        let needed = operation.outputs.iter().any(|&output| used[output]) || writes(operation);
        if needed {
            operation.inputs.iter().for_each(|&input| used[input] = true);
            operation.blocks.iter_mut().for_each(|inner| prune(inner, used));
        }
        needed
    });
    block.operations.reverse();
}
