//! The operators that frameworks have in common, without any framework's way of naming their arguments.

pub mod arithmetic;
pub mod attention;
pub mod boxes;
pub mod complex;
pub mod convolution;
pub mod einsum;
pub mod fourier;
pub mod linalg;
pub mod norm;
pub mod order;
pub mod overlap;
pub mod pad;
pub mod pool;
pub mod product;
pub mod quantise;
pub mod random;
pub mod resize;
pub mod sample;
pub mod segments;
pub mod transcendental;
pub mod window;
