//! The limits on a model file, which each reader checks before it spends time or memory on the file's contents.

use crate::{Result, ensure};

/// The most operators, constants included, in a file.
pub const MAX_OPERATORS: usize = 500_000;
/// The most nodes in a graph. One operator of a file often becomes several.
pub const MAX_NODES: usize = 4_000_000;
/// The most branches and loops inside one another.
pub const MAX_NESTING: usize = 64;

/// Refuses a file with too many operators.
pub fn check_operators(count: usize) -> Result<()> {
    ensure!(count <= MAX_OPERATORS, Unsupported, "the file holds more operators than the limit of {MAX_OPERATORS}");
    Ok(())
}
