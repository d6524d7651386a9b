//! Sessions: state that several functions work on, and that can be read, written and copied.

use std::ffi::c_char;

use vitric::dlpack::{DLTensor, RawTensor};
use vitric::{Compiled, Destination, State};

use crate::function::VitricFunction;
use crate::model::{Description, VitricInfo, VitricModel, describe, info_of};
use crate::pointers::{create, free, given, put, text};
use crate::status::{VitricStatus, guard};

/// A model's variables on its device, such as the key/value cache of one conversation. It has no weights of its own.
/// Threads may share it: the calls of its functions, and all else that uses its variables, take turns.
pub struct VitricSession {
    compiled: Compiled,
    state: State,
    variables: Vec<Description>,
}

/// Makes a session, whose variables have their initial values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_new(
    model: Option<&VitricModel>,
    session: *mut *mut VitricSession,
) -> VitricStatus {
    let make = || {
        let compiled = given(model, "model")?.compiled.clone();
        let state = compiled.new_state()?;
        Ok(VitricSession { variables: describe(&state.variables(), &[]), compiled, state })
    };
    // SAFETY: the caller's pointers are null or valid.
    unsafe { create(session, "session", make) }
}

/// Makes an instance of the function with this name, which works on the session's variables. Keep it for all its
/// calls, and free it with `vitric_function_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_function(
    session: Option<&VitricSession>,
    name: *const c_char,
    function: *mut *mut VitricFunction,
) -> VitricStatus {
    let make = || {
        // SAFETY: the caller's pointers are null or valid.
        let (session, name) = (given(session, "session")?, unsafe { text(name, "name") }?.to_string_lossy());
        let compiled = session.compiled.function(&name)?;
        compiled.instantiate_on(&session.state).map(|function| VitricFunction::new(compiled, function))
    };
    // SAFETY: as above.
    unsafe { create(function, "function", make) }
}

/// The number of variables.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_session_variable_count(session: Option<&VitricSession>) -> usize {
    session.map_or(0, |session| session.variables.len())
}

/// Describes a variable. Its name is that of the buffer, or FUNCTION/BUFFER if several functions do not share state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_variable(
    session: Option<&VitricSession>,
    index: usize,
    info: *mut VitricInfo,
) -> VitricStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { put(info, info_of(&given(session, "session")?.variables, "variable", index)?, "info") })
}

/// Copies a variable into a tensor of its dtype and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_read(
    session: Option<&VitricSession>,
    name: *const c_char,
    destination: Option<&DLTensor>,
) -> VitricStatus {
    guard(|| {
        // SAFETY: the caller's pointers are null or valid, and it gives the tensor to be written.
        let (name, raw) = unsafe { (text(name, "name")?, RawTensor::new(given(destination, "destination")?)) };
        given(session, "session")?.state.read(&name.to_string_lossy())?.view().write_to(&mut Destination::Raw(raw))
    })
}

/// Overwrites a variable with a tensor of its dtype and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_write(
    session: Option<&VitricSession>,
    name: *const c_char,
    value: Option<&DLTensor>,
) -> VitricStatus {
    guard(|| {
        // SAFETY: the caller's pointers are null or valid.
        let (name, raw) = unsafe { (text(name, "name")?, RawTensor::new(given(value, "value")?)) };
        given(session, "session")?.state.write(&name.to_string_lossy(), raw)
    })
}

/// Gives each variable of `session` the value that it has in `source`, which must have the same variables.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_session_copy(session: Option<&VitricSession>, source: Option<&VitricSession>) -> VitricStatus {
    guard(|| given(session, "session")?.state.copy_from(&given(source, "source")?.state))
}

/// Sets every variable back to what the model's file holds.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_session_reset(session: Option<&VitricSession>) -> VitricStatus {
    guard(|| given(session, "session")?.state.reset())
}

/// Starts the model's random numbers afresh from a seed, which is 0 at first. They are the same on every device.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_session_seed(session: Option<&VitricSession>, seed: u64) -> VitricStatus {
    guard(|| given(session, "session")?.state.seed(seed))
}

/// Frees the handle. Functions that were made from the session keep working, on its variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_session_free(session: *mut VitricSession) {
    // SAFETY: the caller's handle is null or valid.
    unsafe { free(session) }
}
