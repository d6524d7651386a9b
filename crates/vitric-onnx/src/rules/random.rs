//! Random numbers. They follow the seed of the session, so that of a node has no effect.

use vitric_build::Tensor;
use vitric_build::formulas::random::{choices, normal, uniform};
use vitric_ir::{Composite, DType, Dim};

use crate::call::Unused;

rules! { call;
    "RandomNormal"(; shape: Vec<usize>, dtype: DType = DType::F32, mean: f64 = 0.0, scale: f64 = 1.0, _seed: Unused) => {
        (normal(call.cx, shape.into_iter().map(Dim::from).collect(), dtype) * scale + mean).cast(dtype)
    };
    "RandomNormalLike"(x: Tensor; dtype: DType = x.dtype(), mean: f64 = 0.0, scale: f64 = 1.0, _seed: Unused) => {
        (normal(call.cx, x.shape(), dtype) * scale + mean).cast(dtype)
    };
    "RandomUniform"(; shape: Vec<usize>, dtype: DType = DType::F32, low: f64 = 0.0, high: f64 = 1.0, _seed: Unused) => {
        (uniform(call.cx, shape.into_iter().map(Dim::from).collect(), dtype) * (high - low) + low).cast(dtype)
    };
    "RandomUniformLike"(x: Tensor; dtype: DType = x.dtype(), low: f64 = 0.0, high: f64 = 1.0, _seed: Unused) => {
        (uniform(call.cx, x.shape(), dtype) * (high - low) + low).cast(dtype)
    };
    "Bernoulli"(x: Tensor; dtype: DType = x.dtype(), _seed: Unused) => uniform(call.cx, x.shape(), x.float().dtype()).lt(x).cast(dtype);
    "Multinomial"(logits: Tensor; dtype: DType = DType::I32, sample_size: usize = 1, _seed: Unused) => {
        let weights = logits.ranked(2..=2)?.float().apply(Composite::Softmax { axis: 1, log: false, safe: false }, &[]);
        choices(weights, &sample_size.into()).cast(dtype)
    };
}

pub fn is_random(operator: &str) -> bool {
    RULES.iter().any(|rule| rule.names == operator)
}
