//! Runs PyTorch, ONNX and TOSA models on any Vulkan GPU or on the CPU, with no Python and no vendor SDK.
//!
//! A [`Model`] is a file as it was read. Compiled for a [`Device`] it is a [`Compiled`], which holds the weights and
//! is shared between threads. Each [`Function`] made from that has its own working memory and state. A model
//! may have several functions over one set of weights, and a [`Session`] has an instance of each over one [`State`].
//!
//! ```
//! use vitric::{Device, Model, TensorView};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! let model = Model::load("examples/digits/digits.pt2")?;
//! let mut classify = model.compile(&Device::auto()?)?.instantiate()?;
//!
//! // A vertical stroke, two pixels wide.
//! let pixels: Vec<f32> = (0..64).map(|i| if matches!(i % 8, 3 | 4) { 1.0 } else { 0.0 }).collect();
//! let outputs = classify.call(&[TensorView::new(&pixels, &[1, 1, 8, 8])?.into()])?;
//!
//! assert_eq!(outputs.get("digit")?.as_slice::<i64>()?, [1]);
//! # Ok::<(), vitric::Error>(())
//! ```
//!
//! | Feature | Adds |
//! | --- | --- |
//! | none | `.vitric` files, and the CPU |
//! | `torch`, `onnx`, `tosa` | the other readers. `tosa` also writes TOSA |
//! | `vulkan`, `reference` | the other devices |
//! | `quantize` | `Model::quantize` |
//! | `ndarray` | that crate's arrays as arguments and results. All others are on by default |
//!
//! For text, embeddings, speech and pictures, see the crate `vitric-tasks`.

#![cfg_attr(
    not(all(
        feature = "internal",
        feature = "onnx",
        feature = "quantize",
        feature = "torch",
        feature = "tosa",
        feature = "vulkan"
    )),
    allow(
        dead_code,
        unused_imports,
        reason = "the features share helpers, and the full build finds those that none uses"
    )
)]

#[cfg(feature = "torch")]
mod archive;
mod argument;
#[cfg(feature = "ndarray")]
mod arrays;
#[cfg(feature = "vulkan")]
mod auto;
mod binder;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod check;
mod compile;
#[cfg(all(feature = "internal", feature = "vulkan"))]
#[doc(hidden)]
pub mod cost_model;
mod device;
pub mod dlpack;
#[cfg(all(feature = "internal", feature = "vulkan"))]
#[doc(hidden)]
pub mod emit;
mod format;
mod function;
mod host;
mod loading;
mod model;
#[cfg(feature = "onnx")]
mod onnx;
mod operator;
mod operator_limit;
mod owned;
#[cfg(feature = "quantize")]
mod quantize;
mod resident;
mod save;
mod session;
#[cfg(feature = "internal")]
mod shapes;
mod shared;
mod signature;
mod snapshot;
mod state;
mod tensor;
#[cfg(feature = "tosa")]
mod tosa;
mod trim;
#[cfg(feature = "vulkan")]
mod vulkan;
mod weights;

pub use argument::{Argument, Destination};
pub use compile::{CompileOptions, Compiled, Precision};
pub use device::{Device, DeviceId, DeviceInfo, DeviceOptions};
pub use function::{Function, KernelTime, Outputs};
#[cfg(feature = "torch")]
pub use model::supported_operators;
pub use model::{LoadOptions, Model};
pub use operator::{OperatorCall, register_operator, unregister_operator};
pub use owned::Tensor;
#[cfg(feature = "quantize")]
pub use quantize::{Activations, LayerError, QuantizeOptions, QuantizeReport, Weights};
pub use resident::DeviceTensor;
pub use session::Session;
pub use shared::SharedFunction;
pub use signature::{Signature, Size, SizeRange, TensorInfo};
pub use state::State;
pub use tensor::{Element, TensorView, TensorViewMut};
#[cfg(feature = "tosa")]
pub use tosa::{IntegerBoundary, TosaOptions};
pub use vitric_ir::{Constant, DType, Error, ErrorKind, Parameter, Result, Tree};
pub use vitric_runtime::LoadProgress;
#[cfg(feature = "tosa")]
pub use vitric_tosa::{TosaForm, TosaLevel};
#[cfg(feature = "vulkan")]
pub use vitric_vulkan::{Limits, Storage, VulkanHandles};
