//! The tensors that a model holds, in its own file or beside it.

use bytes::Bytes;
use vitric_ir::{DType, Result, Scalar, Tensor, bail, ensure, error};

use crate::proto;

/// The files of a model.
pub trait Files {
    /// All of the file that a tensor's external data names.
    fn external(&self, location: &str) -> Result<Bytes>;
    /// Says that these bytes of any of the files have been copied, and need not stay in memory.
    fn release(&self, bytes: &[u8]);
}

/// ONNX's element types, in the order of their codes.
const TYPES: [(&str, Option<DType>); 23] = [
    ("undefined", None),
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", None),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", None),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", None),
    ("uint64", None),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(DType::BF16)),
    ("float8e4m3fn", Some(DType::F8E4M3)),
    ("float8e4m3fnuz", None),
    ("float8e5m2", Some(DType::F8E5M2)),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
];
/// The graph has no such type. It holds the values less [`NIBBLE_BIAS`], as `i4`.
pub const UINT4: i32 = 21;
const INT4: i32 = 22;
pub const NIBBLE_BIAS: u8 = 8;
const EXTERNAL: i32 = 1;

pub fn dtype(code: i64) -> Result<DType> {
    match usize::try_from(code).ok().and_then(|code| TYPES.get(code)) {
        Some((_, Some(dtype))) => Ok(*dtype),
        Some((name, None)) => bail!(Unsupported, "elements of type {name}"),
        None => bail!(Unsupported, "elements of type number {code}"),
    }
}

fn external(tensor: &proto::Tensor, length: usize, files: &dyn Files) -> Result<Bytes> {
    let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str, default: usize| match entry(key) {
        Some(text) => text.parse().map_err(|_| error!(File, "the {key} of its external data is `{text}`")),
        None => Ok(default),
    };
    let Some(location) = entry("location") else { bail!(File, "its external data has no location") };
    let (file, offset, stated) = (files.external(location)?, number("offset", 0)?, number("length", length)?);
    ensure!(stated == length, File, "its external data has {stated} bytes, and its type needs {length}");
    let end = offset.checked_add(length).filter(|&end| end <= file.len());
    let short =
        || error!(File, "`{location}` ends after {} bytes, before the tensor does; download it again", file.len());
    Ok(file.slice(offset..end.ok_or_else(short)?))
}

/// The bytes of a tensor whose elements are listed as numbers. Narrow floats are listed as their bits.
fn listed(tensor: &proto::Tensor, dtype: DType) -> Bytes {
    match dtype {
        DType::F32 => tensor.float_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        DType::F64 => tensor.double_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        DType::I64 => tensor.int64_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        _ => tensor.int32_data.iter().flat_map(|it| it.to_le_bytes().into_iter().take(dtype.size())).collect(),
    }
}

pub fn decode(tensor: &proto::Tensor, files: &dyn Files) -> Result<Tensor> {
    let is_packed = matches!(tensor.data_type, UINT4 | INT4);
    let dtype = if is_packed { DType::I4 } else { dtype(tensor.data_type.into())? };
    let shape: Option<Vec<usize>> = tensor.dims.iter().map(|&size| size.try_into().ok()).collect();
    let sized = shape.and_then(|shape| Some((vitric_ir::byte_size(dtype, &shape)?, shape)));
    let Some((size, shape)) = sized else { bail!(File, "its shape is {:?}", tensor.dims) };
    let length = if is_packed { size.div_ceil(2) } else { size };
    let bytes = match &tensor.raw_data {
        _ if tensor.data_location == EXTERNAL => external(tensor, length, files)?,
        Some(raw) => raw.clone(),
        None => listed(tensor, dtype),
    };
    ensure!(bytes.len() == length, File, "it has {} bytes, and {dtype}{shape:?} needs {length}", bytes.len());
    let decoded = match dtype {
        DType::I4 => {
            let flipped = if tensor.data_type == INT4 { NIBBLE_BIAS } else { 0 };
            Tensor::filled(dtype, shape, |elements| {
                for (at, element) in elements.iter_mut().enumerate() {
                    *element = (((bytes[at / 2] >> (at % 2 * 4)) & 0xf) ^ flipped).wrapping_sub(NIBBLE_BIAS);
                }
            })
        }
        DType::Bool => Tensor::from_fn(dtype, shape, |at| Scalar::from(bytes[at] != 0)),
        _ => Tensor::new(dtype, shape, bytes.clone())?,
    };
    if decoded.bytes().as_ptr() != bytes.as_ptr() {
        files.release(&bytes);
    }
    Ok(decoded)
}
