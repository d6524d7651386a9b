//! Operators that a C function computes.

use std::ffi::{c_char, c_int, c_void};

use vitric::dlpack::DLTensor;
use vitric::{OperatorCall, Result, Tensor};
use vitric_dlpack::Layout;

use crate::pointers::{text, wrong};
use crate::status::{VitricStatus, c_text, guard};

/// One use of a registered operator. All that it points to lasts until the function returns.
#[repr(C)]
pub struct VitricOperatorCall {
    /// All of its arguments as JSON: `{"args": [...], "kwargs": {...}}`, in which `{"tensor": N}` stands for `inputs[N]`.
    pub arguments: *const c_char,
    /// The tensors among the arguments, dense and in host memory.
    pub inputs: *const DLTensor,
    pub input_count: usize,
    /// The results, whose elements the function writes.
    pub outputs: *const DLTensor,
    pub output_count: usize,
}

/// Computes an operator, and returns 0. Anything else fails the model's call. Several threads may call it at once.
pub type VitricOperator = Option<unsafe extern "C" fn(call: *const VitricOperatorCall, context: *mut c_void) -> c_int>;

fn describe(tensors: &mut [Tensor], layouts: &mut Vec<Layout>) -> Vec<DLTensor> {
    layouts.resize_with(tensors.len(), Layout::default);
    layouts.iter_mut().zip(tensors).map(|(layout, tensor)| layout.describe(tensor)).collect()
}

/// Has `function` compute an operator that vitric lacks, in every model that is loaded afterwards. The name is
/// "library.operator" for PyTorch, and "domain.operator" for ONNX and TOSA. `context` is passed to it, and must last
/// while it is registered. A null function takes the registration back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_register_operator(
    name: *const c_char,
    function: VitricOperator,
    context: *mut c_void,
) -> VitricStatus {
    let context = context.expose_provenance();
    guard(|| {
        // SAFETY: the caller's pointers are null or valid.
        let name = unsafe { text(name, "name") }?.to_string_lossy().into_owned();
        let Some(function) = function else {
            vitric::unregister_operator(&name);
            return Ok(());
        };
        vitric::register_operator(&name.clone(), move |call: OperatorCall<'_>| {
            let mut copies = call.inputs.iter().map(|view| view.to_tensor()).collect::<Result<Vec<_>>>()?;
            let (mut input_layouts, mut output_layouts) = (Vec::new(), Vec::new());
            let inputs = describe(&mut copies, &mut input_layouts);
            let outputs = describe(call.outputs, &mut output_layouts);
            let arguments = c_text(call.arguments);
            let described = VitricOperatorCall {
                arguments: arguments.as_ptr(),
                inputs: inputs.as_ptr(),
                input_count: inputs.len(),
                outputs: outputs.as_ptr(),
                output_count: outputs.len(),
            };
            // SAFETY: all that the call points to outlives this line, and the caller vouches for its function.
            match unsafe { function(&raw const described, std::ptr::with_exposed_provenance_mut(context)) } {
                0 => Ok(()),
                code => Err(wrong(format!("the function for `{name}` returned {code}"))),
            }
        });
        Ok(())
    })
}
