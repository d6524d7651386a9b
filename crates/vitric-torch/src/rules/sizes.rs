//! Python's own numbers: sizes, the values that `item` gives, the arithmetic on them, and assertions.
//!
//! A reader takes integers from the model's recorded expressions where it can. These rules serve the others.

use vitric_ir::{DType, Dim, Result};

use super::arithmetic::{floor_divide, join, join_floats, power, remainder, rounded};
use crate::argument::{Argument, Unused};
use crate::storage::Handle;
use crate::tensor::{Number, Tensor, op_math};

rules! { cx;
    "sym_size.int"(x: Tensor, dim: i64) => x.size(x.axis(dim)?);
    "sym_storage_offset"(x: Handle) => cx.layout(x)?.offset;
    "sym_stride.int"(x: Handle, dim: i64) => {
        cx.layout(x)?.strides.get(cx.read(x).axis(dim)?).cloned().unwrap_or(Dim::ONE)
    };
    "sym_numel"(x: Tensor) => x.elements();
    "item _local_scalar_dense"(x: Tensor) => computed(x.reshape(Vec::new()));
    "is_nonzero"(x: Tensor) => computed(x.reshape(Vec::new()).truth());

    "_operator::add"(a: Number, b: Number) => computed(join([a, b], |a, b| a + b));
    "_operator::sub"(a: Number, b: Number) => computed(join([a, b], |a, b| a - b));
    "_operator::mul"(a: Number, b: Number) => computed(join([a, b], |a, b| a * b));
    "_operator::truediv"(a: Number, b: Number) => computed(join_floats([a, b], |a, b| a / b));
    "_operator::floordiv"(a: Number, b: Number) => computed(join([a, b], floor_divide));
    "_operator::mod"(a: Number, b: Number) => computed(join([a, b], remainder));
    "_operator::pow"(a: Number, b: Number) => {
        let [a, b] = op_math([a, b]);
        computed(power(a, b)?)
    };
    "_operator::neg"(a: Number) => computed(-a);
    "_operator::pos"(a: Argument) => a;
    "_operator::abs"(a: Number) => computed(a.abs());
    "_operator::eq"(a: Number, b: Number) => computed(join([a, b], Tensor::eq));
    "_operator::ne"(a: Number, b: Number) => computed(join([a, b], Tensor::ne));
    "_operator::lt"(a: Number, b: Number) => computed(join([a, b], Tensor::lt));
    "_operator::le"(a: Number, b: Number) => computed(join([a, b], Tensor::le));
    "_operator::gt"(a: Number, b: Number) => computed(join([a, b], Tensor::gt));
    "_operator::ge"(a: Number, b: Number) => computed(join([a, b], Tensor::ge));
    "_operator::and_"(a: Number, b: Number) => computed(a & b);
    "_operator::or_"(a: Number, b: Number) => computed(a | b);
    "torch::sym_not"(a: Number) => computed(!a.truth());
    "torch::sym_max"(a: Number, b: Number) => computed(join([a, b], Tensor::max));
    "torch::sym_min"(a: Number, b: Number) => computed(join([a, b], Tensor::min));
    "torch::sym_ite"(condition: Number, a: Number, b: Number) => computed(a.only(condition.truth(), b));
    "torch::sym_float"(a: Number) => computed(a.float());
    "torch::_sym_sqrt torch::sym_sqrt"(a: Number) => computed(a.float().sqrt());
    "math::trunc torch::sym_int"(a: Number) => computed(a.cast(DType::I64));
    "math::floor"(a: Number) => computed(rounded(a, |a| a.float().floor()).cast(DType::I64));
    "math::ceil"(a: Number) => computed(rounded(a, |a| a.float().ceil()).cast(DType::I64));
    "builtins::round"(a: Number) => computed(rounded(a, |a| a.float().round()).cast(DType::I64));

    "_assert_tensor_metadata"(
        _a: Unused, _size: Unused, _stride: Unused, _dtype: Unused, _device: Unused, _layout: Unused
    ) => ();
    "_assert_async{,.msg}"(x: Tensor, assert_msg: String = "an assertion of the model failed") => x.check(&assert_msg);
    "_assert_scalar"(x: Argument, assert_msg: String) => match x {
        Argument::Bool(holds) | Argument::Int(holds) => cx.guard(holds - 1, &assert_msg, &[]),
        other => <Tensor as crate::argument::Parameter>::bind(cx, &other)?.check(&assert_msg),
    };
    "sym_constrain_range"(size: Dim, min: Option<Dim>, max: Option<Dim>) => constrain(cx, &size, min, max)?;
    "sym_constrain_range_for_size"(size: Dim, min: Option<Dim>, max: Option<Dim>) => {
        constrain(cx, &size, min.or(Some(Dim::ZERO)), max)?
    };
}

/// Python has one type of integer and one of float. The float is computed in `f32`, which every device has.
fn computed(value: Tensor) -> Argument {
    Argument::Computed(
        if value.dtype().is_integer() {
            value.cast(DType::I64)
        } else if value.is_float() {
            value.float()
        } else {
            value
        }
        .value,
    )
}

fn constrain(cx: &crate::context::Context, size: &Dim, min: Option<Dim>, max: Option<Dim>) -> Result<()> {
    min.inspect(|min| cx.guard(size - min, "{} is below the model's limit of {}", &[size, min]));
    max.inspect(|max| cx.guard(max - size, "{} is above the model's limit of {}", &[size, max]));
    cx.status()
}
