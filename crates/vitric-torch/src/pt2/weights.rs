//! Stored tensors, each of which is a strided view of a whole storage.

use bytes::Bytes;
use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::view::inverse;
use vitric_ir::view::unflatten;
use vitric_ir::{DType, Dim, Result, Type, bail, ensure};

use super::schema::{self, Payload, Size};
use crate::context::Context;
use crate::storage::Layout;

/// The most bytes that a mutated buffer may take beyond those that the file holds for it.
const MOST_GROWTH: usize = 1 << 26;

/// A stored tensor whose elements all lie within its storage. A complex one has one more axis, for its parts.
pub struct Weight {
    dtype: DType,
    shape: Vec<Dim>,
    layout: Layout,
    /// From the first element to the last.
    bytes: Bytes,
}

fn fixed(size: &Size) -> Result<Dim> {
    let Size::AsInt(number @ 0..) = size else { bail!(File, "a size or stride is negative or not a number") };
    Ok((*number).into())
}

impl Weight {
    pub fn new(payload: &Payload, storage: &Bytes) -> Result<Self> {
        let Some(meta) = payload.tensor_meta.as_ref().filter(|_| !payload.use_pickle) else {
            bail!(
                Unsupported,
                "a weight that is a pickle (a tensor subclass), which vitric never loads; call torchao.utils.unwrap_tensor_subclass on the model before exporting it"
            )
        };
        ensure!(meta.layout == schema::STRIDED, Unsupported, "sparse tensors");
        let dtype = schema::dtype(meta.dtype)?;
        let mut shape: Vec<Dim> = meta.sizes.iter().map(fixed).try_collect()?;
        let mut layout = Layout { strides: meta.strides.iter().map(fixed).try_collect()?, offset: Dim::ZERO };
        ensure!(layout.strides.len() == shape.len(), File, "there are not as many strides as sizes");
        let parts = if schema::is_complex(meta.dtype) { 2 } else { 1 };
        if parts == 2 {
            shape.push(2.into());
            layout.strides = layout.strides.iter().map(|stride| stride * 2).chain([Dim::ONE]).collect();
        }
        vitric_ir::infer::within_limits(&Type::new(dtype, shape.clone()))?;
        if shape.contains(&Dim::ZERO) {
            return Ok(Self { dtype, shape, layout, bytes: Bytes::new() });
        }
        ensure!(!storage.is_empty(), Unsupported, "a weight without values (it was on the meta device)");
        let start = fixed(&meta.storage_offset)? * parts * dtype.size();
        let end = &start + (layout.address(&shape.iter().map(|size| size - 1).collect_vec()) + 1) * dtype.size();
        match (start.size(), end.size().filter(|&end| end <= storage.len())) {
            (Some(start), Some(end)) => Ok(Self { dtype, shape, layout, bytes: storage.slice(start..end) }),
            _ => bail!(File, "it needs {end} bytes, but {} has {}", payload.path_name, storage.len()),
        }
    }

    fn stored(&self, shape: impl IntoIterator<Item = Dim>) -> Result<vitric_ir::Tensor> {
        vitric_ir::Tensor::new(
            self.dtype,
            shape.into_iter().filter_map(|size| size.size()).collect(),
            self.bytes.clone(),
        )
    }

    /// The tensor as a constant over the file's own bytes.
    pub fn constant<'a>(&self, cx: &'a Context) -> Result<Tensor<'a>> {
        let constant = |tensor| cx.tensor(cx.build(|b| b.constant(tensor)));
        Ok(match self.layout.dense_order(&self.shape) {
            Some(order) => {
                constant(self.stored(order.iter().map(|&axis| self.shape[axis].clone()))?).permute(inverse(&order))
            }
            None => constant(self.flat()?).view(self.shape.clone(), |at| vec![self.layout.address(at)]),
        })
    }

    fn flat(&self) -> Result<vitric_ir::Tensor> {
        self.stored([(self.bytes.len() / self.dtype.size()).into()])
    }

    /// The tensor in row-major order, as a variable needs it.
    pub fn dense(&self) -> Result<vitric_ir::Tensor> {
        if self.layout.dense_order(&self.shape).is_some_and(|order| order.is_sorted()) {
            return self.stored(self.shape.clone());
        }
        let flat = self.flat()?;
        let shape = self.shape.iter().filter_map(Dim::size).collect_vec();
        let fits = vitric_ir::byte_size(self.dtype, &shape).is_some_and(|size| size <= self.bytes.len() + MOST_GROWTH);
        ensure!(fits, Unsupported, "a mutated buffer whose elements overlap");
        let address =
            |position: usize| self.layout.address(&unflatten(position.into(), &self.shape)).size().unwrap_or(0);
        Ok(vitric_ir::Tensor::from_fn(self.dtype, shape, |position| flat.get(address(position))))
    }
}
