//! Tensors that own their elements.

use std::fmt;

use vitric_ir::{DType, Result, bail, byte_size, error};

use crate::host::HostTensor;
use crate::{Argument, Destination, TensorView, TensorViewMut};

/// A cache line, which is also what other libraries like their tensors to start on.
const ALIGNMENT: usize = 64;

/// A dense, row-major tensor in host memory. Its elements start on a multiple of 64 bytes, and never move.
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// The elements are all that follows `start`.
    memory: Vec<u8>,
    start: usize,
}

impl Tensor {
    /// A tensor whose bytes are all 0.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let Some(bytes) = byte_size(dtype, shape).filter(|&bytes| bytes <= isize::MAX as usize) else {
            bail!(Argument, "{dtype}{shape:?} is too large for any memory")
        };
        let mut memory: Vec<u8> = bytemuck::allocation::try_zeroed_vec(bytes + ALIGNMENT)
            .map_err(|()| error!(Device, "no memory for a tensor of {bytes} bytes"))?;
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        memory.truncate(start + bytes);
        Ok(Self { dtype, shape: shape.to_vec(), memory, start })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    /// The elements' bytes, for writing.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }

    /// A view for reading the elements.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: &self.shape, strides: None, bytes: self.bytes() }
    }

    /// A view for writing them.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { dtype: self.dtype, shape: &self.shape, strides: None, bytes: &mut self.memory[self.start..] }
    }
}

impl TensorView<'_> {
    /// A dense copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, self.shape)?;
        HostTensor::of(*self)?.copy_to(tensor.bytes_mut());
        Ok(tensor)
    }
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

impl<'a> From<&'a mut Tensor> for Destination<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.view_mut().into()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
