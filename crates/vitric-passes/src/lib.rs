//! Rewrites from graph to graph, which prepare a model for the fast devices.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod fold;
mod half;
mod share;

pub use fold::fold_constants;
pub use half::halve_products;
pub use share::share_equal_nodes;
