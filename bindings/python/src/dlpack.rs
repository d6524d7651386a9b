//! Tensors to and from Python, through DLPack's capsules and its table of C functions.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyType};
use pyo3::{ffi, intern};
use vitric::Tensor;
use vitric::dlpack::{DLTensor, RawTensor};
use vitric_dlpack::{Managed, Owned, VERSION, Version};

const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";

/// A Python tensor, which is kept alive while its memory is in use.
pub struct Borrowed<'py> {
    tensor: DLTensor,
    pub read_only: bool,
    _keeper: Keeper<'py>,
}

/// A capsule that no consumer has renamed frees its tensor itself.
type Keeper<'py> = (Option<Bound<'py, PyCapsule>>, Option<Owned>);

impl<'py> Borrowed<'py> {
    /// Borrows any object that has `__dlpack__`.
    pub fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        static KEYWORDS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = object.py();
        let keywords = KEYWORDS.get_or_try_init(py, || {
            let keywords = PyDict::new(py);
            keywords.set_item(intern!(py, "max_version"), (VERSION.major, VERSION.minor)).map(|()| keywords.unbind())
        })?;
        let method = intern!(py, "__dlpack__");
        let capsule = match object.call_method(method, (), Some(keywords.bind(py))) {
            // This is how the protocol has a producer from before DLPack 1.0 show itself.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0(method),
            other => other,
        };
        let capsule = capsule?.cast_into::<PyCapsule>()?;
        if capsule.is_valid_checked(Some(UNVERSIONED)) {
            // SAFETY: a capsule of this name holds a `DLManagedTensor`, which begins with the tensor.
            let tensor = unsafe { capsule.pointer_checked(Some(UNVERSIONED))?.cast::<DLTensor>().read() };
            return Ok(Self { tensor, read_only: false, _keeper: (Some(capsule), None) });
        }
        // SAFETY: a capsule of this name holds a `Managed`, for as long as it lives.
        let managed = unsafe { capsule.pointer_checked(Some(VERSIONED))?.cast::<Managed>().as_ref() };
        let (tensor, read_only) = open(managed)?;
        Ok(Self { tensor, read_only, _keeper: (Some(capsule), None) })
    }

    pub fn raw(&self) -> RawTensor<'_> {
        // SAFETY: the keeper holds the memory that the producer described.
        unsafe { RawTensor::new(&self.tensor) }
    }
}

fn open(managed: &Managed) -> PyResult<(DLTensor, bool)> {
    let tensor = managed.tensor().ok_or_else(|| PyBufferError::new_err("its DLPack version is not 1"))?;
    Ok((*tensor, managed.is_read_only()))
}

/// The start of `DLPackExchangeAPI`, by which a tensor crosses without running Python code.
#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    version: Version,
    _previous: usize,
    _allocate: usize,
    from_python: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Managed) -> i32,
    to_python: unsafe extern "C" fn(*mut Managed, *mut *mut c_void) -> i32,
}

/// PyTorch's tensor type, with its table. Its `__dlpack__` alone takes longer than a whole small call.
pub struct Torch {
    class: Py<PyType>,
    table: Table,
}

impl Torch {
    /// There is none until the program itself has imported PyTorch.
    pub fn imported(py: Python<'_>) -> PyResult<Option<&'static Self>> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        let module = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch",))?;
        let Some(class) = module.getattr_opt("Tensor")? else { return Ok(None) };
        let capsule = class.getattr_opt("__dlpack_c_exchange_api__")?;
        let Some(capsule) = capsule.and_then(|capsule| capsule.cast_into::<PyCapsule>().ok()) else { return Ok(None) };
        // SAFETY: a capsule of this name holds a table, which begins with its version.
        let table = unsafe { capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Table>().read() };
        let torch = Self { class: class.cast_into::<PyType>()?.unbind(), table };
        Ok((table.version.major == VERSION.major).then(|| TORCH.get_or_init(py, || torch)))
    }

    /// Borrows an object, if it is a PyTorch tensor.
    pub fn borrow<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Option<Borrowed<'py>>> {
        let py = object.py();
        if !object.get_type().is_subclass(self.class.bind(py))? {
            return Ok(None);
        }
        // A view may stand for the negation of its memory, which DLPack cannot say.
        let negated = object.call_method0(intern!(py, "is_neg"))?.is_truthy()?;
        let plain = if negated { object.call_method0("resolve_neg")? } else { object.clone() };
        let mut managed = ptr::null_mut();
        // SAFETY: the object is of the table's type.
        let status = unsafe { (self.table.from_python)(plain.as_ptr(), &mut managed) };
        let managed = NonNull::new(managed).filter(|_| status == 0).ok_or_else(|| PyErr::fetch(py))?;
        // SAFETY: the table has handed the tensor over.
        let owned = unsafe { Owned::from_raw(managed) };
        let (tensor, read_only) = open(&owned)?;
        Ok(Some(Borrowed { tensor, read_only: read_only || negated, _keeper: (None, Some(owned)) }))
    }

    pub fn tensor<'py>(&self, py: Python<'py>, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
        let mut object = ptr::null_mut();
        // SAFETY: the table takes the tensor over, and gives a new reference or sets an exception.
        unsafe {
            (self.table.to_python)(Owned::from(tensor).into_raw().as_ptr(), &mut object);
            Bound::from_owned_ptr_or_err(py, object.cast())
        }
    }
}
