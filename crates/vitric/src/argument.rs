//! The tagged values that a call takes, and the places that it can write its outputs to.

use std::fmt;

use crate::dlpack::{DLTensor, RawTensor};
use crate::{DeviceTensor, TensorView, TensorViewMut};

/// One argument of a call. A plain number stands for an input of rank 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// A tensor in host memory.
    Tensor(TensorView<'a>),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A bool.
    Bool(bool),
    /// No value, for a parameter that was `None` at export.
    None,
    /// A string, for a parameter that was that string at export.
    Text(&'a str),
    /// A DLPack tensor.
    Raw(RawTensor<'a>),
    /// A tensor on the function's device.
    Device(&'a DeviceTensor),
    /// A value from another language that is none of these, with a description such as `a list`. The call refuses it.
    Other(&'a str),
}

/// Where [`crate::Function::call_into`] writes one output.
#[derive(Debug)]
#[non_exhaustive]
pub enum Destination<'a> {
    /// A tensor in host memory.
    Tensor(TensorViewMut<'a>),
    /// A DLPack tensor.
    Raw(RawTensor<'a>),
    /// A tensor on the function's device.
    Device(&'a mut DeviceTensor),
    /// As [`Argument::Other`].
    Other(&'a str),
}

macro_rules! from_payloads {
    ($enum:ident: $($variant:ident($type:ty)),+) => {$(
        impl<'a> From<$type> for $enum<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}
from_payloads!(Argument: Tensor(TensorView<'a>), Int(i64), Float(f64), Bool(bool), Text(&'a str), Raw(RawTensor<'a>));
from_payloads!(Argument: Device(&'a DeviceTensor));
from_payloads!(Destination: Tensor(TensorViewMut<'a>), Raw(RawTensor<'a>), Device(&'a mut DeviceTensor));

impl Destination<'_> {
    /// The same value for reading.
    pub(crate) fn as_argument(&self) -> Argument<'_> {
        match self {
            Self::Tensor(tensor) => tensor.view().into(),
            Self::Raw(raw) => (*raw).into(),
            Self::Device(tensor) => Argument::Device(tensor),
            Self::Other(what) => Argument::Other(what),
        }
    }
}

/// Shows what sort of value it is, and a tensor's dtype and shape.
impl fmt::Display for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => write!(f, "{}{:?}", tensor.dtype, tensor.shape),
            Self::Int(value) => write!(f, "the integer {value}"),
            Self::Float(value) => write!(f, "the float {value:?}"),
            Self::Bool(value) => write!(f, "the bool {value}"),
            Self::None => f.write_str("none"),
            Self::Text(text) => write!(f, "the string {text:?}"),
            Self::Raw(raw) => match (raw.shape(), raw.fields()) {
                (Ok(shape), DLTensor { dtype, .. }) => write!(f, "{dtype}{shape}"),
                (Err(_), DLTensor { dtype, ndim, .. }) => write!(f, "a tensor of {dtype} and rank {ndim}"),
            },
            Self::Device(tensor) => write!(f, "{tensor:?}"),
            Self::Other(what) => f.write_str(what),
        }
    }
}
