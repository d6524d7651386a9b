//! The CPU device, on every instruction set that the processor has, against the reference.

mod checked;
mod depthwise;
mod elementwise;
mod fourier;
mod generated;
mod layout;
mod math;
mod pieces;
mod products;
mod quantised;
mod reductions;
mod resources;
mod support;
mod winograd;
