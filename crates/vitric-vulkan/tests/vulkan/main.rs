//! These tests run on the first Vulkan device, and fail if there is none or if the validation layers say anything.
//! Where the layers cannot be installed, set `VITRIC_TEST_WITHOUT_LAYERS`.

mod barriers;
mod blocks;
mod cache;
mod devices;
mod faults;
mod fragments;
mod kernels;
mod large;
mod math;
mod operators;
mod profiles;
mod recorded;
mod resident;
mod resources;
mod shim;
mod support;
