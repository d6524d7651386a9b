//! The TOSA dialect of MLIR.

mod read;
mod write;

use vitric_ir::DType;
use vitric_mlir::literal;

pub use self::read::read;
pub use self::write::write;

/// The attribute of a module that states the version, as in `1.0.2`, or `1.1.0d` for a draft.
const VERSION: &str = "tosa.fbs_version";
/// The attribute that names an argument or a result of the function.
const TENSOR_NAME: &str = "tosa.tensor_name";

const DTYPES: [(DType, &str); 13] = [
    (DType::Bool, "i1"),
    (DType::I4, "i4"),
    (DType::I8, "i8"),
    (DType::I16, "i16"),
    (DType::I32, "i32"),
    (DType::I48, "i48"),
    (DType::I64, "i64"),
    (DType::F8E4M3, "f8E4M3FN"),
    (DType::F8E5M2, "f8E5M2"),
    (DType::F16, "f16"),
    (DType::BF16, "bf16"),
    (DType::F32, "f32"),
    (DType::F64, "f64"),
];

fn dtype(spelling: &str) -> Option<DType> {
    let spelling = if spelling == "index" { "i64" } else { spelling };
    DTYPES.iter().find(|(_, own)| *own == spelling).map(|(dtype, _)| *dtype)
}

fn spelling(dtype: DType) -> &'static str {
    DTYPES.iter().find(|(own, _)| *own == dtype).expect("readers make no other dtypes").1
}
