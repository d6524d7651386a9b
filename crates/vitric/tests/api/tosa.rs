//! A whole TOSA graph, on every device.

use vitric::{Argument, Model, TensorView};

use crate::devices;

#[test]
fn a_quantised_network_with_state_is_exact_on_every_device() {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/network.mlir")).unwrap();
    let inputs = model.signature().inputs().iter();
    let shapes: Vec<Vec<usize>> =
        inputs.map(|input| input.shape().iter().flat_map(|size| size.fixed()).collect()).collect();
    let [reference, cpu, vulkan] = devices().map(|device| {
        let mut function = model.compile(&device).unwrap().instantiate().unwrap();
        let mut call = |seed: usize| {
            let scrambled = |at: usize| (((at + seed) * (at + 7 * seed)).wrapping_mul(0x9E37_79B9) >> 13) as i8;
            let data: Vec<Vec<i8>> =
                shapes.iter().map(|shape| (0..shape.iter().product()).map(scrambled).collect()).collect();
            let views = data.iter().zip(&shapes).map(|(data, shape)| TensorView::new(data, shape).unwrap().into());
            let arguments: Vec<Argument> = views.collect();
            function.call(&arguments).unwrap().iter().map(|(_, output)| output.to_f64()).collect::<Vec<_>>()
        };
        [1, 2, 3, 1].map(&mut call)
    });
    assert!(reference[0][..3] == reference[3][..3] && reference[0][3] != reference[3][3]);
    assert!(cpu == reference && vulkan == reference);
}
