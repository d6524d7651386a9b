//! Strided tensors in host memory, whoever owns them. Every copy between a caller's memory and a function's is here.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use vitric_ir::infer::MAX_ELEMENTS;
use vitric_ir::{DType, Result, Scalar, bail, ensure};

use crate::dlpack::RawTensor;
use crate::{DeviceId, TensorView, TensorViewMut};

/// A number for each axis, as Rust or as DLPack keeps them.
#[derive(Clone, Copy)]
pub enum Axes<'a> {
    Unsigned(&'a [usize]),
    Signed(&'a [i64]),
}

impl Axes<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Unsigned(numbers) => numbers.len(),
            Self::Signed(numbers) => numbers.len(),
        }
    }

    pub fn get(self, axis: usize) -> i64 {
        match self {
            Self::Unsigned(numbers) => numbers[axis].try_into().unwrap_or(i64::MAX),
            Self::Signed(numbers) => numbers[axis],
        }
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = i64> + ExactSizeIterator + Clone {
        (0..self.len()).map(move |axis| self.get(axis))
    }

    pub fn contains_zero(self) -> bool {
        self.iter().any(|size| size == 0)
    }
}

impl fmt::Display for Axes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A tensor all of whose elements can be read.
#[derive(Clone, Copy)]
pub struct HostTensor<'a> {
    dtype: DType,
    shape: Axes<'a>,
    /// In elements. Without them the order is row-major.
    strides: Option<Axes<'a>>,
    first: *mut u8,
    elements: usize,
    /// The address of the lowest byte, and of the one after the highest.
    span: (usize, usize),
}

/// A tensor all of whose elements can be written too, and lie apart.
pub struct HostDestination<'a>(HostTensor<'a>);

impl<'a> HostTensor<'a> {
    /// It fails if the tensor could not be in any memory.
    ///
    /// # Safety
    /// Otherwise its elements must be readable for `'a`. No size may be negative.
    pub unsafe fn new(dtype: DType, shape: Axes<'a>, strides: Option<Axes<'a>>, first: *mut u8) -> Result<Self> {
        let elements = shape.iter().fold(1, i64::saturating_mul);
        ensure!(elements <= MAX_ELEMENTS, Argument, "it has more elements than the limit of {MAX_ELEMENTS}");
        let start = first.addr() as i128;
        let width = dtype.size() as i128;
        let mut low = 0;
        let mut high = i128::from(elements);
        if let Some(strides) = strides.filter(|_| elements > 0) {
            let reaches = shape.iter().zip(strides.iter()).map(|(size, step)| i128::from(size - 1) * i128::from(step));
            (low, high) = reaches.fold((0, 1), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        }
        let fits = (high - low) * width <= isize::MAX as i128 && i128::from(elements) * width <= isize::MAX as i128;
        let (true, Ok(low), Ok(high)) = (fits, (start + low * width).try_into(), (start + high * width).try_into())
        else {
            bail!(Argument, "its shape and strides lead outside memory")
        };
        Ok(Self { dtype, shape, strides, first, elements: elements as usize, span: (low, high) })
    }

    pub fn of(view: TensorView<'a>) -> Result<Self> {
        let shape = Axes::Unsigned(view.shape);
        let strides = view.strides.map(Axes::Unsigned);
        // SAFETY: a view's elements lie in the bytes that it borrows.
        unsafe { Self::new(view.dtype, shape, strides, view.bytes.as_ptr().cast_mut()) }
    }

    /// The size of a dense copy.
    pub fn dense_bytes(&self) -> usize {
        self.elements * self.dtype.size()
    }

    /// Its own memory, if that holds the elements aligned and in row-major order.
    pub fn as_dense(&self) -> Option<&'a [u8]> {
        let in_order =
            self.axes().rev().try_fold(1, |run, (size, stride)| (size == 1 || stride == run).then_some(run * size));
        let is_dense = self.elements > 0 && in_order.is_some() && self.first.addr().is_multiple_of(self.dtype.size());
        // SAFETY: the elements are readable for `'a`, and cover just these bytes.
        is_dense.then(|| unsafe { std::slice::from_raw_parts(self.first, self.dense_bytes()) })
    }

    /// The addresses from the lowest element to the highest.
    pub fn span(&self) -> Range<usize> {
        self.span.0..self.span.1
    }

    /// The size and the stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> {
        let row_major = |axis: usize| self.shape.iter().skip(axis + 1).fold(1, i64::saturating_mul);
        let stride = move |axis: usize| self.strides.map_or_else(|| row_major(axis), |strides| strides.get(axis));
        self.shape.iter().enumerate().map(move |(axis, size)| (size, stride(axis)))
    }

    /// The value of a tensor of one element.
    pub fn scalar(&self) -> Scalar {
        let mut bits = [0; 8];
        self.copy_to(&mut bits[..self.dtype.size()]);
        Scalar::decode(self.dtype, u64::from_le_bytes(bits))
    }

    /// Writes the elements in row-major order.
    pub fn copy_to(&self, dense: &mut [u8]) {
        assert_eq!(dense.len(), self.dense_bytes());
        let start = dense.as_mut_ptr();
        // SAFETY: the runs cover `dense` once, and each is made of this tensor's elements.
        self.runs(|own, offset, bytes| unsafe { copy(own, start.add(offset), bytes) });
        if self.dtype == DType::Bool {
            dense.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
    }

    /// Visits each contiguous run with its address, its offset in a dense copy, and its bytes.
    fn runs(&self, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let Some(strides) = self.strides.filter(|_| self.elements > 0) else {
            return if self.elements > 0 {
                visit(self.first, 0, self.dense_bytes())
            };
        };
        let mut outer = self.shape.len();
        let mut run = 1;
        while outer > 0 && (self.shape.get(outer - 1) == 1 || strides.get(outer - 1) == run) {
            outer -= 1;
            run *= self.shape.get(outer);
        }
        let width = self.dtype.size();
        let bytes = run as usize * width;
        let Some(last) = outer.checked_sub(1) else { return visit(self.first, 0, bytes) };
        let count = self.shape.get(last) as usize;
        let step = strides.get(last) as isize * width as isize;
        for row in 0..self.dense_bytes() / (count * bytes) {
            let (start, _) = (0..last).rev().fold((0, row as i64), |(start, rest), axis| {
                let size = self.shape.get(axis);
                (start + rest % size * strides.get(axis), rest / size)
            });
            let mut own = self.first.wrapping_offset(start as isize * width as isize);
            for position in row * count..(row + 1) * count {
                visit(own, position * bytes, bytes);
                own = own.wrapping_offset(step);
            }
        }
    }

    /// Whether each axis steps over all that the finer ones cover, so that no two elements meet.
    pub fn is_one_to_one(&self) -> bool {
        let Some(strides) = self.strides.filter(|_| self.elements > 0) else { return true };
        let axes = (0..self.shape.len()).filter(|&axis| self.shape.get(axis) > 1);
        let axes = axes.map(|axis| (strides.get(axis).unsigned_abs(), axis));
        axes.clone().all(|own| {
            let finer = axes.clone().filter(|&other| other < own);
            own.0 > finer.map(|(stride, axis)| stride * (self.shape.get(axis) - 1) as u64).sum()
        })
    }
}

/// Single elements are the usual runs of a strided tensor, and a call to `memmove` for each would cost most of the time.
///
/// # Safety
/// `from` must be readable and `to` writable for so many bytes. They may overlap.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each arm copies exactly `bytes`, and `copy_to` allows an overlap.
    unsafe {
        match bytes {
            1 => from.copy_to(to, 1),
            2 => from.copy_to(to, 2),
            4 => from.copy_to(to, 4),
            8 => from.copy_to(to, 8),
            _ => from.copy_to(to, bytes),
        }
    }
}

impl<'a> HostDestination<'a> {
    fn new(tensor: HostTensor<'a>) -> Result<Self> {
        if let Some(strides) = tensor.strides {
            ensure!(tensor.is_one_to_one(), Argument, "with the strides {strides} its elements overlap each other");
        }
        Ok(Self(tensor))
    }

    pub fn of(view: &'a mut TensorViewMut<'_>) -> Result<Self> {
        let shape = Axes::Unsigned(view.shape);
        let strides = view.strides.map(Axes::Unsigned);
        // SAFETY: a view's elements lie in the bytes that it borrows.
        Self::new(unsafe { HostTensor::new(view.dtype, shape, strides, view.bytes.as_mut_ptr()) }?)
    }

    /// The tensor must have been given as a destination, which is what makes it writable.
    pub fn of_raw(raw: RawTensor<'a>, dtype: DType, device: DeviceId) -> Result<Self> {
        Self::new(raw.on_host(dtype, device)?)
    }

    pub fn span(&self) -> Range<usize> {
        self.0.span()
    }

    /// Its own memory, if that holds the elements aligned and in row-major order.
    pub fn into_cells(self) -> Option<&'a [Cell<u8>]> {
        let bytes = self.0.as_dense()?.len();
        // SAFETY: the elements are writable for `'a`, and cover just these bytes. A cell is laid out as its byte.
        Some(unsafe { std::slice::from_raw_parts(self.0.first.cast(), bytes) })
    }

    /// Takes the elements in row-major order.
    pub fn copy_from(&mut self, dense: &[u8]) {
        assert_eq!(dense.len(), self.0.dense_bytes());
        // SAFETY: the runs cover `dense` once, and each is made of this tensor's elements, which are writable.
        self.0.runs(|own, offset, bytes| unsafe { copy(dense.as_ptr().add(offset), own, bytes) });
    }
}

/// `i4` and `i48` are stored in wider integers, so their bytes can hold what is no value of theirs.
pub fn check_narrow(dtype: DType, bytes: &[u8]) -> Result<()> {
    let stored = match dtype {
        DType::I4 => DType::I8,
        DType::I48 => DType::I64,
        _ => return Ok(()),
    };
    let stored = TensorView { dtype: stored, shape: &[bytes.len() / dtype.size()], strides: None, bytes };
    match (0..stored.len()).map(|position| stored.get(position)).find(|&value| value.to(dtype) != value) {
        Some(value) => bail!(Argument, "{value} is not a value of {dtype}"),
        None => Ok(()),
    }
}
