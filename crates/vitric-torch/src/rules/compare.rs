//! Comparisons, logic and selection.

use vitric_build::{MIN, Number, Tensor, common};
use vitric_ir::{DType, Numeric};

use crate::argument::{Argument, Unused};

rules! { cx;
    "eq{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::eq);
    "{ne,not_equal}{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::ne);
    "{gt,greater}{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::gt);
    "{ge,greater_equal}{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::ge);
    "{lt,less}{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::lt);
    "{le,less_equal}{,_}.{Tensor,Scalar}"(x: Tensor, other: Tensor) => compare(x, other, Tensor::le);
    "logical_not{,_}"(x: Tensor) => !x.truth();
    "logical_and{,_}"(x: Tensor, other: Tensor) => x.truth() & other;
    "logical_or{,_}"(x: Tensor, other: Tensor) => x.truth() | other;
    "logical_xor{,_}"(x: Tensor, other: Tensor) => x.truth() ^ other;

    "isnan"(x: Tensor) => x.is_nan();
    "isinf"(x: Tensor) => x.is_infinite();
    "isfinite"(x: Tensor) => x.is_finite();
    "isposinf"(x: Tensor) => x.float().eq(f64::INFINITY);
    "isneginf"(x: Tensor) => x.float().eq(f64::NEG_INFINITY);
    "isreal"(x: Tensor) => cx.full(DType::Bool, x.shape(), true);
    "isclose"(x: Tensor, other: Tensor, rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = false) => {
        let error = (x.float() - other).abs();
        let close = x.eq(other) | (error.is_finite() & error.le((other.float() * rtol).abs() + atol));
        if equal_nan { close | (x.is_nan() & other.is_nan()) } else { close }
    };
    "isin.Tensor_Tensor"(elements: Tensor, test_elements: Tensor, _assume_unique: Unused, invert: bool = false) => {
        is_in(elements, test_elements, invert)
    };
    "isin.Tensor_Scalar"(elements: Tensor, test_element: Number, _assume_unique: Unused, invert: bool = false) => {
        is_in(elements, test_element, invert)
    };
    "isin.Scalar_Tensor"(element: Number, test_elements: Tensor, _assume_unique: Unused, invert: bool = false) => {
        is_in(element, test_elements, invert)
    };
    "equal"(x: Tensor, other: Tensor) => {
        let alike = x.rank() == other.rank() && x.shape().iter().zip(other.shape())
            .all(|(a, b)| (a - b).known().is_none_or(|gap| gap == 0));
        if alike { Argument::Computed(compare(x, other.expand(x.shape()), Tensor::eq).reduce_all(MIN).value) }
            else { false.into() }
    };

    "where.{self,ScalarOther,ScalarSelf,Scalar}"(condition: Tensor, x: Tensor, other: Tensor) => {
        let [x, other] = common([x, other]);
        x.only(condition.truth(), other)
    };
    "masked_fill{,_}.{Tensor,Scalar}"(x: Tensor, mask: Tensor, value: Tensor) => x.unless(mask.truth(), value);
    "heaviside{,_}"(x: Tensor, values: Tensor) => values.only(x.eq(0), x.gt(0));
    "nan_to_num{,_}"(x: Tensor, nan: Option<f64>, posinf: Option<f64>, neginf: Option<f64>) => {
        let most = greatest_finite(x.dtype());
        let replace = |y, infinity: f64, by: f64| Tensor::unless(y, x.eq(infinity), by);
        let finite =
            |y| replace(replace(y, f64::INFINITY, posinf.unwrap_or(most)), f64::NEG_INFINITY, neginf.unwrap_or(-most));
        if x.is_float() { finite(x.unless(x.is_nan(), nan.unwrap_or(0.0))) } else { x }
    };
}

fn compare<'a>(a: Tensor<'a>, b: Tensor<'a>, relation: fn(Tensor<'a>, Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
    let [a, b] = common([a, b]);
    relation(a, b)
}

fn is_in<'a>(elements: Tensor<'a>, tests: Tensor<'a>, invert: bool) -> Tensor<'a> {
    let found = vitric_build::formulas::order::is_in(elements, tests);
    if invert { !found } else { found }
}

/// `torch.finfo(dtype).max`.
fn greatest_finite(dtype: DType) -> f64 {
    let infinity = dtype.limits().1.encode(dtype);
    vitric_ir::Scalar::decode(dtype, infinity.saturating_sub(1)).float()
}
