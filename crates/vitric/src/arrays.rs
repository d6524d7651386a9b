//! Arrays of the `ndarray` crate as arguments and results.

use ndarray::{ArrayRef, ArrayViewD, Dimension, ShapeBuilder};
use vitric_ir::{Error, Result, error};

use crate::{Element, TensorView};

const SCATTERED: &str = "the array has gaps or negative strides; pass a copy from `as_standard_layout`";

/// Borrows an array whose elements fill one block of memory, with its axes in any order.
///
/// ```
/// let array = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
/// let transposed = array.t();
/// let view = vitric::TensorView::try_from(&*transposed)?;
/// assert_eq!(view.to_ndarray::<f32>()?, transposed.into_dyn());
/// # Ok::<(), vitric::Error>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<&'a ArrayRef<T, D>> for TensorView<'a> {
    type Error = Error;

    fn try_from(array: &'a ArrayRef<T, D>) -> Result<Self> {
        if let Some(elements) = array.as_slice() {
            return Self::new(elements, array.shape());
        }
        let forwards = array.strides().iter().all(|&stride| stride >= 0);
        let elements = array.as_slice_memory_order().filter(|_| forwards);
        let elements = elements.ok_or_else(|| error!(Argument, "{SCATTERED}"))?;
        Self::strided(T::DTYPE, bytemuck::cast_slice(elements), array.shape(), bytemuck::cast_slice(array.strides()))
    }
}

impl<'a> TensorView<'a> {
    /// The same elements as an array. It fails if `T` is not the dtype.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayViewD<'a, T>> {
        let elements = Self { strides: None, ..*self }.as_slice()?;
        let array = match self.strides {
            Some(strides) => ArrayViewD::from_shape(self.shape.strides(strides), elements),
            None => ArrayViewD::from_shape(self.shape, elements),
        };
        array.map_err(|cause| error!(Argument, "the view is not an array: {cause}"))
    }
}
