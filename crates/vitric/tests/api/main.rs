//! The public API, as a program uses it.

mod calls;
mod dialect;
mod memory;
mod tensors;
mod torch;
mod tosa;

use vitric::{Device, DeviceId, Model};

/// One device of each kind. Vulkan must be there: `scripts/test` provides it.
fn devices() -> [Device; 3] {
    [DeviceId::Reference, DeviceId::Cpu, DeviceId::Vulkan(None)].map(|id| Device::open(id).unwrap())
}

fn digits() -> Model {
    Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/digits.pt2")).unwrap()
}

/// Pictures of a one and a zero, in turn.
fn pictures(count: usize) -> Vec<f32> {
    let one = |position: usize| matches!(position % 8, 3 | 4);
    let zero = |position: usize| matches!((position / 8, position % 8), (0 | 7, 3 | 4) | (1..=6, 2 | 5));
    (0..count * 64).map(|i| f32::from(if i / 64 % 2 == 0 { one(i % 64) } else { zero(i % 64) })).collect()
}
