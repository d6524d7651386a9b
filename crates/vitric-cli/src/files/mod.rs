//! Tensors in `.npy`, `.npz` and `.safetensors` files, and the pictures and texts that become tensors.

mod bundle;
pub mod expected;
pub mod inputs;
pub mod made_up;
pub mod npy;
pub mod outputs;
pub mod pictures;

use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::Path;

use safetensors::Dtype;
use vitric::{DType, Error, ErrorKind, TensorInfo};
use vitric_io::Kind;

/// Each dtype, as safetensors spells it. Where two share a spelling, there or in NumPy, a file means the first unless
/// the model wants the other.
const SPELLINGS: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I4, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::I48, Dtype::I64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// The dtype that a file's spelling stands for: `wanted` if it can.
fn dtype_spelt(wanted: DType, is_spelling: impl Fn(DType, Dtype) -> bool) -> Option<DType> {
    let candidates = SPELLINGS.iter().filter(|&&(dtype, safetensors)| is_spelling(dtype, safetensors));
    candidates.map(|(dtype, ..)| *dtype).min_by_key(|dtype| *dtype != wanted)
}

fn spelling(dtype: DType) -> Dtype {
    SPELLINGS.iter().find(|(own, _)| *own == dtype).expect("every dtype is listed").1
}

/// The position of the tensor with this name or, failing that, the number that follows `prefix`, as in `input0`.
/// `numpy.savez` gives unnamed arrays the prefix `arr_`.
fn position(tensors: &[TensorInfo], prefix: &str, name: &str) -> Option<usize> {
    let numbered =
        || (0..tensors.len()).find(|position| [prefix, "arr_"].iter().any(|own| name == format!("{own}{position}")));
    tensors.iter().position(|tensor| tensor.name() == name).or_else(numbered)
}

/// Fails, with the next step, if a file is recognised as something other than `wanted`.
fn check_kind(file: &[u8], wanted: &[Kind]) -> std::io::Result<()> {
    match Kind::of(Cursor::new(file)).filter(|kind| !wanted.contains(kind)) {
        Some(kind) => Err(std::io::Error::other(format!("it is {}; {}", kind.name(), kind.step_to_tensors()))),
        None => Ok(()),
    }
}

/// The text of a file or, for `-`, of standard input.
pub fn read_text(path: &Path) -> vitric::Result<String> {
    if path != Path::new("-") {
        return vitric_io::read_text(path).map_err(|cause| failure(path.display(), cause));
    }
    let mut bytes = Vec::new();
    let text = std::io::stdin().read_to_end(&mut bytes).and_then(|_| vitric_io::decode_text(&bytes));
    text.map_err(|cause| failure("standard input", cause))
}

/// An error about a file.
pub fn failure(place: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format!("{place}: {cause}"))
}
