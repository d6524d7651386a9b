//! Operators that the application computes, for those that vitric lacks.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::custom::{self, Request};
use vitric_ir::{Op, Result, ensure};

use crate::{Model, Tensor, TensorView};

/// One use of a registered operator.
#[derive(Debug)]
#[non_exhaustive]
pub struct OperatorCall<'a> {
    /// All of its arguments as JSON: `{"args": [...], "kwargs": {...}}`. In there, `{"tensor": N}` stands for one of
    /// [`Self::inputs`], and `{"number": N}` for the one element of one. A dtype is `{"dtype": "f32"}`, and a float that
    /// JSON lacks is `{"float": "inf"}`.
    pub arguments: &'a str,
    /// The tensors among the arguments, dense and in row-major order.
    pub inputs: Vec<TensorView<'a>>,
    /// The results, which have their dtypes and shapes and are to be filled in.
    pub outputs: &'a mut [Tensor],
}

/// The form in which a name is kept. PyTorch writes `library::name` and `library.name.default` for the same.
fn canonical(name: &str) -> String {
    name.strip_suffix(".default").unwrap_or(name).replace("::", ".")
}

/// Has `function` compute an operator that vitric lacks, in every model that this process loads afterwards.
///
/// The name is `library.operator` or `library.operator.overload` for PyTorch, and `domain.operator` for ONNX and for
/// TOSA's `CUSTOM`. The function runs on the calling thread, in host memory, so a GPU waits for it. It must depend on
/// nothing but its arguments, and the model must know the shapes of its results.
///
/// ```
/// vitric::register_operator("mylib.twice", |call| {
///     let doubled = call.inputs[0].as_slice::<f32>()?.iter().flat_map(|x| (2.0 * x).to_ne_bytes());
///     call.outputs[0].bytes_mut().iter_mut().zip(doubled).for_each(|(byte, value)| *byte = value);
///     Ok(())
/// });
/// ```
pub fn register_operator(name: &str, function: impl Fn(OperatorCall<'_>) -> Result<()> + Send + Sync + 'static) {
    let adapted = move |request: &Request| {
        let inputs = request.operands.iter().map(|it| TensorView::from_bytes(it.dtype(), it.bytes(), it.shape()));
        let mut outputs: Vec<Tensor> =
            request.results.iter().map(|(dtype, shape)| Tensor::zeros(*dtype, shape)).try_collect()?;
        function(OperatorCall { arguments: request.attributes, inputs: inputs.try_collect()?, outputs: &mut outputs })?;
        let copy = |it: &Tensor| {
            vitric_ir::Tensor::filled(it.dtype(), it.shape().to_vec(), |own| own.copy_from_slice(it.bytes()))
        };
        Ok(outputs.iter().map(copy).collect())
    };
    custom::register(&canonical(name), Some(Arc::new(adapted)));
}

/// Takes back [`register_operator`]. Calls of models that use the operator fail from then on.
pub fn unregister_operator(name: &str) {
    custom::register(&canonical(name), None);
}

impl Model {
    /// The names of the operators in the model that are computed by registered functions.
    pub fn custom_operators(&self) -> Vec<&str> {
        let nodes = self.functions.iter().flat_map(|function| function.import.graph.main.all_nodes());
        let names =
            nodes.filter_map(|node| if let Op::Custom(custom) = &node.op { Some(custom.name.as_str()) } else { None });
        names.sorted().dedup().collect()
    }

    /// For vitric's own bindings: the operators that vitric has no rule for, or none for these arguments.
    #[doc(hidden)]
    pub fn lacking(&self) -> Vec<&str> {
        self.functions.iter().flat_map(|function| function.import.unsupported.keys()).map(String::as_str).collect()
    }

    pub(crate) fn check_registered(&self) -> Result<()> {
        let missing =
            self.custom_operators().into_iter().filter(|name| custom::registered(name).is_none()).join("`, `");
        ensure!(
            missing.is_empty(),
            Unsupported,
            "the model needs a function for `{missing}`; give it one with `register_operator`"
        );
        Ok(())
    }
}
