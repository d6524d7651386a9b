//! Inputs for a model that is timed or checked without files.

use itertools::Itertools;
use vitric::{DType, Model, Result, TensorInfo};

use super::failure;
use super::inputs::Array;

/// Reads the value of `--shape`.
pub fn named_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let wrong = || "expected INPUT=1x3x224x224, or SIZE=128".to_owned();
    let (name, sizes) = text.rsplit_once('=').ok_or_else(wrong)?;
    let sizes = sizes.trim_matches(['[', ']']).split(['x', ',']).map(|size| size.trim().parse::<u32>());
    Ok((name.into(), sizes.map_ok(|size| size as usize).try_collect().map_err(|_| wrong())?))
}

/// Floats are random in -1..1, and the rest is 0, which is a valid index. `shapes` decide the dynamic sizes.
pub fn inputs(model: &Model, shapes: &[(String, Vec<usize>)]) -> Result<Vec<Array>> {
    let mut random = fastrand::Rng::with_seed(0);
    let made_up = |(input, (shape, number)): (&TensorInfo, (Vec<usize>, Option<i64>))| {
        let dtype = input.dtype();
        let mut bytes = Vec::new();
        let length = shape.iter().fold(dtype.size(), |length, &size| length.saturating_mul(size));
        bytes.try_reserve_exact(length).map_err(|cause| failure(input, cause))?;
        while bytes.len() < length {
            let value = number.map_or_else(|| random.f32() * 2.0 - 1.0, |number| number as f32);
            match (dtype, number) {
                (DType::F16, _) => bytes.extend(half::f16::from_f32(value).to_le_bytes()),
                (DType::BF16, _) => bytes.extend(half::bf16::from_f32(value).to_le_bytes()),
                (DType::F32, _) => bytes.extend(value.to_le_bytes()),
                (DType::F64, _) => bytes.extend(f64::from(value).to_le_bytes()),
                (_, Some(number)) => bytes.extend(&number.to_le_bytes()[..dtype.size()]),
                _ => bytes.resize(length, 0),
            }
        }
        Ok(Array { dtype, shape, strides: None, bytes })
    };
    model.signature().inputs().iter().zip(model.input_shapes(shapes)?).map(made_up).collect()
}
