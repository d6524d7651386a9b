//! The structures of DLPack, through which other libraries and languages pass their tensors.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use vitric_ir::infer::MAX_RANK;
use vitric_ir::{DType, Result, bail, ensure, error};

use crate::DeviceId;
use crate::host::{Axes, HostTensor};

/// The [`DLDevice::device_type`] of host memory.
pub const DEVICE_CPU: i32 = 1;
/// The [`DLDevice::device_type`] of a Vulkan device's memory.
pub const DEVICE_VULKAN: i32 = 7;

/// Where a tensor lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDevice {
    /// The kind of device.
    pub device_type: i32,
    /// Its number among those of its kind.
    pub device_id: i32,
}

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// The kind of number.
    pub code: u8,
    /// Its width.
    pub bits: u8,
    /// How many make one element. vitric takes only 1.
    pub lanes: u16,
}

/// A tensor that somebody else owns.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// The memory. It may be null if there is no element.
    pub data: *mut c_void,
    /// Where the memory is.
    pub device: DLDevice,
    /// The rank.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The size of each axis.
    pub shape: *mut i64,
    /// The elements between neighbours along each axis, or null for row-major order.
    pub strides: *mut i64,
    /// The bytes from `data` to the first element.
    pub byte_offset: u64,
}

/// A [`DLTensor`] as an argument or a destination of a call. The call checks its fields.
#[derive(Clone, Copy, Debug)]
pub struct RawTensor<'a>(&'a DLTensor);

// SAFETY: by `new`'s contract, nothing else changes the memory during a call, whichever thread makes that.
unsafe impl Send for RawTensor<'_> {}
// SAFETY: as above.
unsafe impl Sync for RawTensor<'_> {}

const CODES: [(DType, u8); 12] = [
    (DType::F32, 2),
    (DType::I64, 0),
    (DType::I32, 0),
    (DType::F16, 2),
    (DType::BF16, 4),
    (DType::F64, 2),
    (DType::Bool, 6),
    (DType::I8, 0),
    (DType::U8, 1),
    (DType::I16, 0),
    (DType::F8E4M3, 10),
    (DType::F8E5M2, 12),
];

impl DLDevice {
    /// Host memory.
    pub const CPU: Self = Self { device_type: DEVICE_CPU, device_id: 0 };
}

/// `i4` and `i48` are passed in the integers that store them: `int8` and `int64`.
impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = CODES.iter().find(|(own, _)| *own == dtype).map_or(0, |&(_, code)| code);
        Self { code, bits: dtype.size() as u8 * 8, lanes: 1 }
    }
}

impl DLDataType {
    /// The dtype, if vitric has it.
    pub fn dtype(self) -> Option<DType> {
        CODES.iter().map(|&(dtype, _)| dtype).find(|&dtype| Self::from(dtype) == self)
    }
}

impl fmt::Display for DLDataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.dtype(), *self) {
            (Some(dtype), _) => dtype.fmt(f),
            (None, Self { code: 1, bits, lanes: 1 }) => write!(f, "u{bits}"),
            (None, Self { code: 5, bits, lanes: 1 }) => write!(f, "complex{bits}"),
            (None, Self { code, bits, lanes }) => write!(f, "(DLPack code {code}, {bits} bits, {lanes} lanes)"),
        }
    }
}

impl fmt::Display for DLDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CPU => f.write_str("the host"),
            Self { device_type: DEVICE_CPU, device_id } => write!(f, "cpu:{device_id}"),
            Self { device_type: 2, device_id } => write!(f, "cuda:{device_id}"),
            Self { device_type: DEVICE_VULKAN, device_id } => write!(f, "vulkan:{device_id}"),
            Self { device_type, device_id } => write!(f, "device {device_id} of DLPack type {device_type}"),
        }
    }
}

impl<'a> RawTensor<'a> {
    /// Wraps a tensor without looking at it.
    ///
    /// # Safety
    /// `shape` and `strides` must each be null or point to `ndim` numbers. If the tensor is on the host and `data` is
    /// not null, each element that the fields describe must be readable, and writable for a destination or an input
    /// that is [updated in place](crate::Function::update_in_place). During a call nothing else may change any of this
    /// memory, or read what must be writable.
    pub unsafe fn new(tensor: &'a DLTensor) -> Self {
        Self(tensor)
    }

    pub(crate) fn fields(self) -> &'a DLTensor {
        self.0
    }

    /// The numbers behind `shape` or `strides`, for a rank that has been checked.
    fn numbers(self, start: *const i64) -> Option<&'a [i64]> {
        let rank = self.0.ndim as usize;
        if rank == 0 {
            return Some(&[]);
        }
        // SAFETY: by `new`'s contract, a pointer that is not null leads to `ndim` numbers, which do not change.
        (!start.is_null() && start.is_aligned()).then(|| unsafe { std::slice::from_raw_parts(start, rank) })
    }

    pub(crate) fn shape(self) -> Result<Axes<'a>> {
        let rank = self.0.ndim;
        ensure!((0..=MAX_RANK as i32).contains(&rank), Argument, "a rank must be from 0 to {MAX_RANK}, but is {rank}");
        let shape = self.numbers(self.0.shape).ok_or_else(|| error!(Argument, "the shape is null or misaligned"))?;
        ensure!(shape.iter().all(|&size| size >= 0), Argument, "a size is negative");
        Ok(Axes::Signed(shape))
    }

    fn strides(self) -> Result<Option<Axes<'a>>> {
        ensure!(self.0.strides.is_aligned(), Argument, "the strides are misaligned");
        self.shape().map(|_| self.numbers(self.0.strides).map(Axes::Signed))
    }

    pub(crate) fn is_row_major(self) -> Result<bool> {
        let (shape, Some(strides)) = (self.shape()?, self.strides()?) else { return Ok(true) };
        let follow = |step: i64, (size, stride)| (size == 1 || stride == step).then(|| step.saturating_mul(size));
        Ok(shape.contains_zero() || shape.iter().zip(strides.iter()).rev().try_fold(1, follow).is_some())
    }

    /// The elements, taken as `dtype`, for a function on `device`.
    pub(crate) fn on_host(self, dtype: DType, device: DeviceId) -> Result<HostTensor<'a>> {
        let (shape, &DLTensor { data, device: place, byte_offset, .. }) = (self.shape()?, self.0);
        if place != DLDevice::CPU {
            bail!(Argument, "it is on {place}, but the function runs on {device}");
        }
        ensure!(!data.is_null() || shape.contains_zero(), Argument, "the data is null");
        let offset = usize::try_from(byte_offset)
            .ok()
            .filter(|&offset| offset <= isize::MAX as usize && data.addr().checked_add(offset).is_some());
        let Some(offset) = offset else { bail!(Argument, "the byte offset {byte_offset} leads outside memory") };
        let first = data.cast::<u8>().wrapping_add(offset);
        // SAFETY: by `new`'s contract, each element that these fields describe is accessible. The binder has compared
        // the dtype, so they have its size.
        unsafe { HostTensor::new(dtype, shape, self.strides()?, first) }
    }
}
