//! `libvitric` as a module of TVM FFI, whose functions `load` and `load_into` return packed functions.

mod runtime;

use std::ffi::{CStr, c_void};
use std::io::Write;

use vitric::{
    Argument, Destination, Device, Error, ErrorKind, LoadOptions, Model, Result, SharedFunction, TensorInfo, TensorView,
};

use self::runtime::{ByteArray, Held, Runtime};
use crate::function::Few;
use crate::model::path_of;
use crate::pointers::{array, put, wrong};
use crate::status::{VitricStatus, guard};
use crate::value::{
    VITRIC_TAG_BOOL, VITRIC_TAG_TENSOR, VitricValue, call_updating, vitric_value_bool, vitric_value_float,
    vitric_value_int, vitric_value_none,
};

// TVM's type indices, beyond those that are vitric's tags too.
const RAW_STRING: i32 = 8;
const SMALL_STRING: i32 = 11;
const FIRST_OBJECT: i32 = 64;
const STRING: i32 = 65;
const FUNCTION: i32 = 68;
const TENSOR: i32 = 70;
const ARRAY: i32 = 71;
const MAP: i32 = 72;
/// The bytes before an object's own fields.
const OBJECT_HEADER: usize = 24;

/// The bytes of a string, in any of its three forms. The tag must tell the truth.
unsafe fn string(value: &VitricValue) -> Option<&[u8]> {
    // SAFETY: each arm reads what its tag says is there.
    unsafe {
        let ByteArray { data, size } = match value.tag {
            RAW_STRING => return Some(CStr::from_ptr(value.payload.pointer.cast()).to_bytes()),
            SMALL_STRING => ByteArray { data: (&raw const value.payload).cast(), size: value.count as usize },
            STRING => value.payload.pointer.byte_add(OBJECT_HEADER).cast::<ByteArray>().read(),
            _ => return None,
        };
        array(data, size, "string").ok()
    }
}

/// A value for the binder. The tag must tell the truth.
unsafe fn argument(value: &VitricValue) -> Argument<'_> {
    // SAFETY: a tensor object holds a `DLTensor` after its header.
    unsafe {
        match value.tag {
            TENSOR => {
                VitricValue::pointing(VITRIC_TAG_TENSOR, value.payload.pointer.byte_add(OBJECT_HEADER)).argument()
            }
            ARRAY => Argument::Other("an array of values"),
            MAP => Argument::Other("a map"),
            _ => match string(value).map(str::from_utf8) {
                Some(Ok(text)) => Argument::Text(text),
                _ => value.argument(),
            },
        }
    }
}

fn exception(error: &Error) -> &'static CStr {
    match error.kind() {
        ErrorKind::Argument if error.is_type_error() => c"TypeError",
        ErrorKind::Argument => c"ValueError",
        _ => c"RuntimeError",
    }
}

/// Runs the body of a packed function, and reports to TVM. The pointers must be as TVM's convention has them.
unsafe fn packed(
    values: *const VitricValue,
    count: i32,
    result: *mut VitricValue,
    body: impl FnOnce(&Runtime, &[VitricValue]) -> Result<Held>,
) -> i32 {
    let mut kind = c"RuntimeError";
    let status = guard(|| {
        // SAFETY: TVM gives `count` values, and room for the result, which it then owns.
        let values = unsafe { array(values, count.max(0) as usize, "args") }?;
        let held = body(Runtime::get()?, values).inspect_err(|error| kind = exception(error))?;
        // SAFETY: as above.
        unsafe { put(result, std::mem::ManuallyDrop::new(held).0, "result") }
    });
    if status == VitricStatus::Ok {
        return 0;
    }
    Runtime::get().iter().for_each(|runtime| runtime.raise_last_error(kind));
    -1
}

fn output(runtime: &Runtime, info: &TensorInfo, view: TensorView<'_>) -> Result<Held> {
    if !info.is_number() {
        return runtime.tensor(view.to_tensor()?);
    }
    Ok(Held(match view.dtype() {
        vitric::DType::Bool => vitric_value_bool(view.as_slice::<bool>()?[0]),
        vitric::DType::I64 => vitric_value_int(view.as_slice::<i64>()?[0]),
        _ => vitric_value_float(view.to_f64()[0]),
    }))
}

/// What a packed function does with its arguments.
type Body = fn(&Runtime, &SharedFunction, &[Argument<'_>]) -> Result<Held>;

/// Takes the inputs, and returns the one output, or an array of several.
fn call(runtime: &Runtime, shared: &SharedFunction, arguments: &[Argument<'_>]) -> Result<Held> {
    let signature = shared.compiled().signature();
    let mut held: Few<_> = shared.with(|function| {
        call_updating(function, arguments, None, |outputs| {
            signature
                .outputs()
                .iter()
                .zip(outputs.iter())
                .map(|(info, (_, view))| output(runtime, info, view))
                .collect()
        })
    })?;
    if held.len() == 1 { Ok(held.remove(0)) } else { runtime.array(&held) }
}

/// An argument as a place to write to.
fn destination<'a>(argument: &Argument<'a>) -> Destination<'a> {
    match *argument {
        Argument::Raw(tensor) => Destination::Raw(tensor),
        Argument::Other(what) => Destination::Other(what),
        _ => Destination::Other("a value that is no tensor"),
    }
}

/// Takes the inputs and then a tensor for each output, as the functions that TVM compiles do.
fn call_into(_: &Runtime, shared: &SharedFunction, all: &[Argument<'_>]) -> Result<Held> {
    let signature = shared.compiled().signature();
    let (arguments, outputs) = all.split_at(signature.inputs().len().min(all.len()));
    let mut destinations: Few<_> = outputs.iter().map(destination).collect();
    shared.with(|function| call_updating(function, arguments, Some(&mut destinations), |_| Ok(())))?;
    Ok(Held(vitric_value_none()))
}

/// Where TVM enters a function that `load` made.
unsafe extern "C" fn enter(
    handle: *mut c_void,
    values: *const VitricValue,
    count: i32,
    result: *mut VitricValue,
) -> i32 {
    // SAFETY: the handle is the state that `load` gave to TVM, whose convention the rest follows.
    unsafe {
        let (shared, body) = &*handle.cast::<(SharedFunction, Body)>();
        packed(values, count, result, |runtime, values| {
            body(runtime, shared, &values.iter().map(|value| argument(value)).collect::<Few<_>>())
        })
    }
}

/// Takes a path, perhaps a device and a function, and perhaps whether to map the file, and returns `body` bound to
/// that function.
unsafe fn load(values: *const VitricValue, count: i32, result: *mut VitricValue, body: Body) -> i32 {
    // SAFETY: the pointers follow TVM's convention.
    unsafe {
        packed(values, count, result, |runtime, values| {
            let (values, map) = match values {
                [rest @ .., last] if last.tag == VITRIC_TAG_BOOL => (rest, last.payload.integer != 0),
                _ => (values, false),
            };
            let options = LoadOptions::default().map(map);
            let (path, device, options) = match *values.iter().map(|value| string(value)).collect::<Few<_>>() {
                [Some(path)] => (path, "auto".into(), options),
                [Some(path), Some(device)] => (path, String::from_utf8_lossy(device), options),
                [Some(path), Some(device), Some(function)] => {
                    (path, String::from_utf8_lossy(device), options.function(String::from_utf8_lossy(function)))
                }
                _ => {
                    return Err(wrong(
                        "load: expected a path and perhaps a device and a function, all as strings, and perhaps a bool"
                            .into(),
                    ));
                }
            };
            let compiled = Model::load_with(path_of(path)?, &options)?.compile(&Device::open(device.parse()?)?)?;
            // A TVM function has no other way to say that it is not on the GPU that its caller may expect.
            for gpu in compiled.device().passed_over() {
                writeln!(std::io::stderr(), "vitric runs on {}, since it passed over {gpu}", compiled.device()).ok();
            }
            runtime.function((compiled.share()?, body), enter)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tvm_ffi_load(
    _: *mut c_void,
    values: *const VitricValue,
    count: i32,
    result: *mut VitricValue,
) -> i32 {
    // SAFETY: TVM is the caller.
    unsafe { load(values, count, result, call) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tvm_ffi_load_into(
    _: *mut c_void,
    values: *const VitricValue,
    count: i32,
    result: *mut VitricValue,
) -> i32 {
    // SAFETY: TVM is the caller.
    unsafe { load(values, count, result, call_into) }
}
