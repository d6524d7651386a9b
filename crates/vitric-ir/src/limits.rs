//! The limits on a model file, which each reader checks before it spends time or memory on the file's contents.

use crate::{Result, ensure};

/// The most operators, constants included, in a file.
pub const MAX_OPERATORS: usize = 1_000_000;
/// The most nodes in a graph. One operator of a file often becomes several.
pub const MAX_NODES: usize = 8_000_000;
/// The most branches and loops inside one another.
pub const MAX_NESTING: usize = 256;
/// The most bytes of state that a file may declare without holding them.
pub const MAX_IMPLIED_STATE: u64 = 1 << 32;

/// Refuses a file with too many operators.
pub fn check_operators(count: usize) -> Result<()> {
    ensure!(count <= MAX_OPERATORS, Unsupported, "the file holds more operators than the limit of {MAX_OPERATORS}");
    Ok(())
}

/// Refuses a graph with too many nodes.
pub fn check_nodes(count: usize) -> Result<()> {
    ensure!(count <= MAX_NODES, Unsupported, "the graph has more nodes than the limit of {MAX_NODES}");
    Ok(())
}
