//! The `.npy` format.

use std::io::{self, Write};

use itertools::Itertools;
use npyz::{Endianness, NpyHeader, Order};
use vitric::{DType, TensorView};

use super::inputs::Array;
use super::{dtype_spelt, spelling};

/// Reads an array in either order of axes and of bytes.
pub fn read(file: &[u8], wanted: DType) -> io::Result<Array> {
    let mut data = file;
    let header =
        NpyHeader::from_reader(&mut data).map_err(|cause| io::Error::other(format!("not an .npy file: {cause}")))?;
    let unknown = || io::Error::other(format!("expected elements of {wanted}, got NumPy's {}", header.dtype().descr()));
    let npyz::DType::Plain(descr) = header.dtype() else { return Err(unknown()) };
    let text = descr.to_string();
    let dtype = dtype_spelt(wanted, |numpy, _| numpy[1..] == text[1..]).ok_or_else(unknown)?;

    let sizes = |list: &[u64]| list.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect::<Vec<_>>();
    let shape = sizes(header.shape());
    TensorView::from_bytes(dtype, data, &shape)
        .map_err(|cause| io::Error::other(format!("cut short or damaged: {cause}")))?;
    let mut bytes = data.to_vec();
    if descr.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(Array { dtype, shape, strides: (header.order() == Order::Fortran).then(|| sizes(header.strides())), bytes })
}

/// The header is spelt exactly as NumPy spells it. `npyz` ends every shape with a comma, which Arm's TOSA tools take
/// for one more axis.
pub fn write(tensor: &TensorView<'_>, file: &mut dyn Write) -> io::Result<()> {
    const START: &[u8] = b"\x93NUMPY\x01\x00";
    let (descr, shape) = (spelling(tensor.dtype()).0, tensor.shape().iter().format(", "));
    let comma = if tensor.shape().len() == 1 { "," } else { "" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}{comma}), }}");
    let before = START.len() + size_of::<u16>();
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    file.write_all(&[START, &(length as u16).to_le_bytes()].concat())?;
    writeln!(file, "{header:0$}", length - 1)?;
    file.write_all(tensor.bytes())
}
