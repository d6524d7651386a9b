//! Reads the outputs that a user expects.

use std::path::Path;

use itertools::Itertools;
use vitric::{Result, Signature};

use super::inputs::{Array, each_tensor, read_file};
use super::{failure, npy, position};

/// An array for each of the model's outputs that the file has. Its dtype need not be the output's.
pub fn read(signature: &Signature, path: &Path) -> Result<Vec<Option<Array>>> {
    let (outputs, refuse) = (signature.outputs(), |cause: String| failure(path.display(), cause));
    let mut arrays = outputs.iter().map(|_| None).collect_vec();
    if let ([first, ..], true) = (outputs, path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npy"))) {
        arrays[0] = Some(npy::read(&read_file(path)?, first.dtype()).map_err(|cause| failure(path.display(), cause))?);
        return Ok(arrays);
    }
    each_tensor(path, |name, read| {
        let unknown = || {
            failure(format_args!("`{name}`"), format_args!("it is none of the outputs {}", outputs.iter().join("; ")))
        };
        let position = position(outputs, "output", name).ok_or_else(unknown)?;
        match arrays[position].replace(read(outputs[position].dtype())?) {
            Some(_) => Err(failure(format_args!("`{}`", outputs[position].name()), "it is given twice")),
            None => Ok(()),
        }
    })?;
    if arrays.iter().all(Option::is_none) { Err(refuse("it holds no output".into())) } else { Ok(arrays) }
}
