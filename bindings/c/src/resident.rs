//! Tensors that stay on a device between calls and between models.

use std::ptr;

use vitric::dlpack::{DLTensor, RawTensor};
use vitric::{Destination, DeviceTensor, Error};

use crate::function::{Few, VitricFunction, read_arguments};
use crate::model::VitricDevice;
use crate::pointers::{create, free, given, put};
use crate::status::{VitricStatus, guard};
use crate::value::VitricValue;

/// A dense tensor that stays on a device. Any function on that device takes it without a trip through the host.
pub struct VitricDeviceTensor {
    tensor: DeviceTensor,
    description: DLTensor,
}

impl VitricDeviceTensor {
    fn new(tensor: DeviceTensor) -> Self {
        Self { description: tensor.dlpack(), tensor }
    }
}

/// Copies a tensor from host memory to a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_upload(
    device: Option<&VitricDevice>,
    source: Option<&DLTensor>,
    tensor: *mut *mut VitricDeviceTensor,
) -> VitricStatus {
    let upload = || {
        // SAFETY: the caller's pointers are null or valid.
        let source = unsafe { RawTensor::new(given(source, "source")?) };
        given(device, "device")?.device.upload_raw(source).map(VitricDeviceTensor::new)
    };
    // SAFETY: as above.
    unsafe { create(tensor, "tensor", upload) }
}

/// Copies it into a tensor of its dtype and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_download(
    tensor: Option<&VitricDeviceTensor>,
    destination: Option<&DLTensor>,
) -> VitricStatus {
    guard(|| {
        // SAFETY: the caller's pointers are null or valid, and it gives the tensor to be written.
        let raw = unsafe { RawTensor::new(given(destination, "destination")?) };
        given(tensor, "tensor")?.tensor.download()?.view().write_to(&mut Destination::Raw(raw))
    })
}

/// Its dtype and shape, as a tensor that can be an argument of any call or an output of `vitric_call_into`. That lasts
/// as long as the handle. On a GPU its `data` means something only to this library.
#[unsafe(no_mangle)]
pub extern "C" fn vitric_device_tensor_view(tensor: Option<&VitricDeviceTensor>) -> *const DLTensor {
    tensor.map_or(ptr::null(), |tensor| &tensor.description)
}

/// As `vitric_call`, but each output stays on the device. `outputs` has room for a new handle for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_call_on_device(
    function: Option<&VitricFunction>,
    arguments: *const VitricValue,
    argument_count: usize,
    outputs: *mut *mut VitricDeviceTensor,
    output_count: usize,
) -> VitricStatus {
    // SAFETY: the caller gives room for `output_count` handles, unless `outputs` is null, which is refused at once.
    let hand_over = |position, handle| unsafe { put(outputs.wrapping_add(position), handle, "outputs") };
    guard(|| {
        (0..output_count).try_for_each(|position| hand_over(position, ptr::null_mut()))?;
        let handle = given(function, "function")?;
        let mut values = Few::new();
        // SAFETY: the caller's pointers are null or valid.
        unsafe { read_arguments(arguments, argument_count, &mut values) }?;
        handle.with(|instance| {
            let signature = instance.function.signature();
            let name = signature.name();
            let count = signature.outputs().len();
            if count != output_count {
                return Err(Error::type_error(format!("{name}: expected {count} outputs, got {output_count}")));
            }
            instance.function.update_in_place();
            let results = instance.function.call_on_device(&values)?;
            let handles = results.into_iter().map(|tensor| Box::into_raw(Box::new(VitricDeviceTensor::new(tensor))));
            handles.enumerate().try_for_each(|(position, handle)| hand_over(position, handle))
        })
    })
}

/// Frees the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vitric_device_tensor_free(tensor: *mut VitricDeviceTensor) {
    // SAFETY: the caller's handle is null or valid.
    unsafe { free(tensor) }
}
