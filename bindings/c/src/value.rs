//! The tagged values of a packed call.

use std::ffi::c_void;
use std::ptr;

use vitric::dlpack::{DLDataType, DLDevice, DLTensor, RawTensor};
use vitric::{Argument, Destination, Function, Outputs, Result};

/// The tag of a value that holds nothing.
pub const VITRIC_TAG_NONE: i32 = 0;
/// The tag of an integer.
pub const VITRIC_TAG_INT: i32 = 1;
/// The tag of a bool, which is held as the integer 0 or 1.
pub const VITRIC_TAG_BOOL: i32 = 2;
/// The tag of a float.
pub const VITRIC_TAG_FLOAT: i32 = 3;
/// The tag of a pointer to a tensor.
pub const VITRIC_TAG_TENSOR: i32 = 7;
/// The tag of several values that stand in the place of one. They cannot hold a further such value.
pub const VITRIC_TAG_SEVERAL: i32 = -1;

/// What a value holds. Its tag says which field that is.
#[repr(C)]
#[derive(Clone, Copy)]
pub union VitricPayload {
    pub integer: i64,
    pub real: f64,
    pub pointer: *const c_void,
}

/// One argument of a call, laid out as TVM FFI's `TVMFFIAny`. The `vitric_value_*` functions make one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct VitricValue {
    /// One of `VITRIC_TAG_*`.
    pub tag: i32,
    /// How many values `VITRIC_TAG_SEVERAL` points to, and otherwise 0.
    pub count: u32,
    pub payload: VitricPayload,
}

impl VitricValue {
    pub fn pointing(tag: i32, pointer: *const c_void) -> Self {
        Self { tag, count: 0, payload: VitricPayload { pointer } }
    }

    /// The value for the binder, which refuses what is no argument at all.
    ///
    /// # Safety
    /// The tag tells the truth, and a tensor is null or outlives the argument.
    pub unsafe fn argument<'a>(&self) -> Argument<'a> {
        // SAFETY: each arm reads the field that its tag names.
        unsafe {
            match self.tag {
                VITRIC_TAG_NONE => Argument::None,
                VITRIC_TAG_INT => Argument::Int(self.payload.integer),
                VITRIC_TAG_BOOL => Argument::Bool(self.payload.integer != 0),
                VITRIC_TAG_FLOAT => Argument::Float(self.payload.real),
                VITRIC_TAG_TENSOR => match self.payload.pointer.cast::<DLTensor>().as_ref() {
                    Some(tensor) => Argument::Raw(RawTensor::new(tensor)),
                    None => Argument::Other("a null pointer"),
                },
                _ => Argument::Other("a value with an unknown tag"),
            }
        }
    }
}

/// Why the state is lost if a call's results do not reach the caller.
const NOT_HANDED_OVER: &str = "the results of a call could not be handed over";

/// Makes a call, writes the new value of each input that the model changes into the caller's tensor, as PyTorch would,
/// and has `take` copy the results. All that can be refused is refused before the model's state changes.
pub fn call_updating<T>(
    function: &mut Function,
    arguments: &[Argument<'_>],
    destinations: Option<&mut [Destination<'_>]>,
    take: impl FnOnce(Outputs<'_>) -> Result<T>,
) -> Result<T> {
    function.update_in_place();
    let outputs = match destinations {
        Some(destinations) => function.call_into(arguments, destinations)?,
        None => function.call(arguments)?,
    };
    take(outputs).inspect_err(|_| function.refuse_until_reset(NOT_HANDED_OVER))
}

/// Describes dense, row-major elements in host memory. Nothing is copied, so `data` and `shape` must outlive it.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_tensor(data: *const c_void, dtype: DLDataType, ndim: i32, shape: *const i64) -> DLTensor {
    let (data, shape) = (data.cast_mut(), shape.cast_mut());
    DLTensor { data, device: DLDevice::CPU, ndim, dtype, shape, strides: ptr::null_mut(), byte_offset: 0 }
}

/// The type of an element: one of `VITRIC_CODE_*`, and its width.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_dtype(code: u8, bits: u8) -> DLDataType {
    DLDataType { code, bits, lanes: 1 }
}

/// A tensor as an argument. It is borrowed, not copied.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_tensor(tensor: *const DLTensor) -> VitricValue {
    VitricValue::pointing(VITRIC_TAG_TENSOR, tensor.cast())
}

/// An integer as an argument, for an input of rank 0.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_int(value: i64) -> VitricValue {
    VitricValue { tag: VITRIC_TAG_INT, count: 0, payload: VitricPayload { integer: value } }
}

/// A float as an argument, for an input of rank 0.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_float(value: f64) -> VitricValue {
    VitricValue { tag: VITRIC_TAG_FLOAT, count: 0, payload: VitricPayload { real: value } }
}

/// A bool as an argument, for an input of rank 0.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_bool(value: bool) -> VitricValue {
    VitricValue { tag: VITRIC_TAG_BOOL, ..vitric_value_int(value.into()) }
}

/// Nothing as an argument, for one that was `None` at export.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_none() -> VitricValue {
    VitricValue { tag: VITRIC_TAG_NONE, ..vitric_value_int(0) }
}

/// `count` arguments in the place of one, so that two arrays can make one call. They are borrowed, not copied.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_value_several(values: *const VitricValue, count: u32) -> VitricValue {
    VitricValue { count, ..VitricValue::pointing(VITRIC_TAG_SEVERAL, values.cast()) }
}
