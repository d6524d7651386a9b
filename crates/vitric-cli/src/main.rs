//! The vitric command.
fn main() {}
