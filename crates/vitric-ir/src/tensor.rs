//! Constant tensors.

use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use itertools::Itertools;

use crate::{DType, Dim, Result, Scalar, Type, ensure};

/// An immutable, dense, row-major tensor. Its bytes are shared, often with a mapped file, so a clone is cheap.
#[derive(Clone, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

/// Bytes that are aligned for every element type.
struct Words(Vec<u64>, usize);

impl AsRef<[u8]> for Words {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[..self.1]
    }
}

fn aligned(length: usize, fill: impl FnOnce(&mut [u8])) -> Bytes {
    let mut words = vec![0u64; length.div_ceil(8)];
    fill(&mut bytemuck::cast_slice_mut(&mut words)[..length]);
    Bytes::from_owner(Words(words, length))
}

/// The bytes that a dense tensor takes, unless that overflows.
pub fn byte_size(dtype: DType, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))
}

impl Tensor {
    /// A tensor over `bytes`, which are copied only if they are not aligned for `dtype`.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Self> {
        let fits = byte_size(dtype, &shape) == Some(bytes.len());
        ensure!(fits, Invalid, "{} bytes are not a tensor of type {dtype}{shape:?}", bytes.len());
        let in_place = bytes.as_ptr().addr().is_multiple_of(dtype.size());
        let bytes = if in_place { bytes } else { aligned(bytes.len(), |copy| copy.copy_from_slice(&bytes)) };
        Ok(Self { dtype, shape, bytes })
    }

    /// A tensor whose bytes, zero at first, are written by `fill`.
    pub fn filled(dtype: DType, shape: Vec<usize>, fill: impl FnOnce(&mut [u8])) -> Self {
        let bytes = aligned(shape.iter().product::<usize>() * dtype.size(), fill);
        Self { dtype, shape, bytes }
    }

    /// A tensor whose element at each row-major position is `element(position)`, converted as by [`Scalar::to`].
    pub fn from_fn(dtype: DType, shape: Vec<usize>, mut element: impl FnMut(usize) -> Scalar) -> Self {
        Self::filled(dtype, shape, |bytes| {
            for (position, slot) in bytes.chunks_exact_mut(dtype.size()).enumerate() {
                slot.copy_from_slice(&element(position).encode(dtype).to_le_bytes()[..dtype.size()]);
            }
        })
    }

    /// A tensor of rank 0.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        Self::from_fn(dtype, Vec::new(), |_| value)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype and shape together.
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.iter().map(|&size| Dim::from(size)).collect())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The stored elements, aligned for their type.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        Scalar::decode(self.dtype, u64::from_le_bytes(bits))
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let same_bytes = || std::ptr::eq::<[u8]>(&*self.bytes, &*other.bytes) || self.bytes == other.bytes;
        self.dtype == other.dtype && self.shape == other.shape && same_bytes()
    }
}

impl Hash for Tensor {
    /// Looks at the first bytes only, so that mapped weights stay unread.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, &self.bytes[..self.bytes.len().min(64)]).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        let rest = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "[{}{rest}]", self.iter().take(SHOWN).format(", "))
    }
}
