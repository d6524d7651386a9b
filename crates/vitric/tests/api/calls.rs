use vitric::{
    Argument, CompileOptions, DType, Device, DeviceId, DeviceOptions, ErrorKind, Function, Precision, TensorView,
};

use crate::{devices, digits, pictures};

fn probabilities(function: &mut Function, count: usize) -> Vec<f32> {
    let outputs = function.call(&[TensorView::new(&pictures(count), &[count, 1, 8, 8]).unwrap().into()]).unwrap();
    let expected: Vec<i64> = (0..count as i64).map(|picture| 1 - picture % 2).collect();
    assert_eq!(outputs.get("digit").unwrap().as_slice::<i64>().unwrap(), expected);
    assert_eq!(outputs.get("probabilities").unwrap().shape(), [count, 10]);
    outputs.get("probabilities").unwrap().as_slice().unwrap().to_vec()
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn every_device_agrees_as_the_batch_grows_and_shrinks() {
    let [mut reference, fast @ ..] = devices().map(|device| digits().compile(&device).unwrap().instantiate().unwrap());
    for mut function in fast {
        for count in [2, 37, 1, 37] {
            assert!(distance(&probabilities(&mut function, count), &probabilities(&mut reference, count)) < 1e-5);
        }
    }
}

#[test]
fn half_precision_is_close_but_only_on_request() {
    for device in devices() {
        let [exact, half] = [Precision::Model, Precision::Half].map(|precision| {
            let compiled = digits().compile_with(&device, &CompileOptions::default().precision(precision)).unwrap();
            probabilities(&mut compiled.instantiate().unwrap(), 2)
        });
        assert!(exact != half && distance(&exact, &half) < 5e-3, "{device}");
    }
}

#[test]
fn one_compiled_model_serves_several_threads() {
    for device in devices() {
        let compiled = digits().compile(&device).unwrap();
        std::thread::scope(|scope| {
            for count in 1..=4 {
                let expected = probabilities(&mut compiled.instantiate().unwrap(), count);
                let mut function = compiled.instantiate().unwrap();
                scope.spawn(move || (0..10).for_each(|_| assert_eq!(probabilities(&mut function, count), expected)));
            }
        });
    }
}

#[test]
fn a_wrong_argument_is_named_and_leaves_the_function_usable() {
    let mut function = digits().compile(&Device::open(DeviceId::Cpu).unwrap()).unwrap().instantiate().unwrap();
    let bytes = vec![0; 4097 * 64 * 4];
    let tensor = |dtype: DType, shape: &'static [usize]| {
        Argument::from(
            TensorView::from_bytes(dtype, &bytes[..shape.iter().product::<usize>() * dtype.size()], shape).unwrap(),
        )
    };
    let expected = "digits: input `image`: expected f32[s0, 1, 8, 8], got";
    let range = "but the model was exported for s0 from 1 to 4096";
    let cases = [
        (vec![], "digits: expected 1 inputs (`image`), got 0".to_owned()),
        (vec![tensor(DType::F64, &[1, 1, 8, 8])], format!("{expected} f64[1, 1, 8, 8]: the dtype differs")),
        (vec![tensor(DType::F32, &[8, 8])], format!("{expected} f32[8, 8]: the rank is 2, not 4")),
        (vec![0.5.into()], format!("{expected} the float 0.5: it must be a tensor")),
        (
            vec![tensor(DType::F32, &[1, 1, 8, 9])],
            format!("{expected} f32[1, 1, 8, 9]: the size of axis 3 must be 8, but is 9"),
        ),
        (
            vec![tensor(DType::F32, &[4097, 1, 8, 8])],
            format!("{expected} f32[4097, 1, 8, 8]: the size of axis 0 makes s0 4097, {range}"),
        ),
    ];
    for (arguments, message) in cases {
        let error = function.call(&arguments).unwrap_err();
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Argument, message));
        assert!(function.repeat().is_err());
        probabilities(&mut function, 2);
    }
}

#[test]
fn a_profile_names_the_layers() {
    for device in devices() {
        let mut function = digits().compile(&device).unwrap().instantiate().unwrap();
        probabilities(&mut function, 1);
        let kernels = function.profile().unwrap();
        assert!(
            kernels.iter().any(|k| (&*k.operator, &*k.place) == ("aten.conv2d.default", "layers.3")),
            "{kernels:?}"
        );
    }
}

#[test]
fn auto_never_takes_a_software_driver() {
    let chosen = Device::auto().unwrap();
    assert!(!chosen.to_string().contains("software"), "{chosen}");
    assert!(Device::list().iter().any(|device| device.id == chosen.id()));
    assert_eq!(Device::open(DeviceId::Vulkan(Some(99))).unwrap_err().kind(), ErrorKind::Device);
    assert!(Device::open_with(DeviceId::Cpu, &DeviceOptions::default().threads(0)).is_err());
}

#[test]
fn the_signature_shows_fixed_and_dynamic_sizes() {
    let model = digits();
    let (image, batch) = (&model.signature().inputs()[0], &model.signature().dynamic_sizes()[0]);
    assert_eq!((image.name(), image.dtype()), ("image", DType::F32));
    assert_eq!(image.shape().iter().map(|size| size.fixed()).collect::<Vec<_>>(), [None, Some(1), Some(8), Some(8)]);
    assert_eq!((batch.name(), batch.min(), batch.max()), ("s0", 1, Some(4096)));
}
