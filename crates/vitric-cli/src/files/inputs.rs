//! Reads a call's inputs, and matches them to the model's.

use std::path::Path;

use itertools::Itertools;
use vitric::{Argument, DType, Error, ErrorKind, Model, Result, Signature, TensorInfo, TensorView};

use super::{bundle, failure, npy, pictures, position};

/// A tensor that owns its elements.
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Option<Vec<usize>>,
    pub bytes: Vec<u8>,
}

impl Array {
    pub fn view(&self) -> Result<TensorView<'_>> {
        match &self.strides {
            Some(strides) => TensorView::strided(self.dtype, &self.bytes, &self.shape, strides),
            None => TensorView::from_bytes(self.dtype, &self.bytes, &self.shape),
        }
    }
}

pub fn arguments(arrays: &[Array]) -> Result<Vec<Argument<'_>>> {
    arrays.iter().map(Array::view).map_ok(Argument::from).collect()
}

/// The model's inputs, each with its array once it has been given.
struct Slots<'a> {
    inputs: &'a [TensorInfo],
    arrays: Vec<Option<Array>>,
}

impl<'a> Slots<'a> {
    fn new(signature: &'a Signature) -> Self {
        Self { inputs: signature.inputs(), arrays: signature.inputs().iter().map(|_| None).collect() }
    }

    fn error(&self, fault: String) -> Error {
        let inputs = if self.inputs.is_empty() { "no inputs".into() } else { self.inputs.iter().join("; ") };
        Error::new(ErrorKind::Argument, format!("{fault} (the model takes {inputs})"))
    }

    fn position(&self, name: &str) -> Option<usize> {
        position(self.inputs, "input", name)
    }

    fn fill(&mut self, position: usize, read: impl FnOnce(DType) -> Result<Array>) -> Result<()> {
        let input = &self.inputs[position];
        if self.arrays[position].replace(read(input.dtype())?).is_some() {
            return Err(self.error(format!("the input `{}` is given twice", input.name())));
        }
        Ok(())
    }

    fn unknown(&self, name: &str) -> Error {
        self.error(format!("there is no input `{name}`"))
    }

    /// Takes each tensor of a file for the input that it is named after.
    fn fill_from_bundle(&mut self, file: &[u8]) -> Result<()> {
        bundle::each_tensor(file, |name, read| self.fill(self.position(name).ok_or_else(|| self.unknown(name))?, read))
    }

    fn finish(self) -> Result<Vec<Array>> {
        let missing = self.inputs.iter().zip(&self.arrays).filter(|(_, array)| array.is_none());
        match missing.map(|(input, _)| format!("`{}`", input.name())).join(", ") {
            names if names.is_empty() => Ok(self.arrays.into_iter().flatten().collect()),
            names => Err(self.error(format!("no input is given for {names}"))),
        }
    }
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| failure(path.display(), cause))
}

/// Reads a `.safetensors` or `.npz` file.
pub fn from_bundle(signature: &Signature, path: &Path) -> Result<Vec<Array>> {
    let mut slots = Slots::new(signature);
    let file = read_file(path)?;
    slots.fill_from_bundle(&file).and_then(|()| slots.finish()).map_err(|error| error.at(path.display()))
}

/// The position of the input that `[NAME=]FILE` names, if any, and the file. Names and paths may both hold `=`.
pub fn split_argument<'a>(signature: &Signature, argument: &'a str) -> (Option<usize>, &'a Path) {
    let named = |(at, _): (usize, &str)| {
        position(signature.inputs(), "input", &argument[..at])
            .map(|input| (Some(input), Path::new(&argument[at + 1..])))
    };
    argument.match_indices('=').find_map(named).unwrap_or((None, Path::new(argument)))
}

/// Reads `[NAME=]FILE` arguments. Those without a name go, in order, to the inputs that are not named. The arrays of an
/// `.npz` file have names of their own, unless the argument gives one.
/// `whole` is the model with all of its functions.
pub fn from_files(whole: &Model, signature: &Signature, arguments: &[String]) -> Result<Vec<Array>> {
    let read = |path: &Path, file: &[u8], position: usize, wanted| match pictures::is_picture(file) {
        true => pictures::read(whole, &signature.inputs()[position], path, file),
        false => npy::read(file, wanted).map_err(|cause| failure(path.display(), cause)),
    };
    let mut slots = Slots::new(signature);
    let mut unnamed = Vec::new();
    for argument in arguments {
        let (position, path) = split_argument(signature, argument);
        if let Some((name, _)) = argument.split_once('=').filter(|_| position.is_none() && !path.exists()) {
            return Err(slots.unknown(name));
        }
        let file = read_file(path)?;
        let in_file = |error: Error| error.at(path.display());
        match (position, bundle::is_npz(&file)) {
            (Some(position), true) => {
                bundle::each_tensor(&file, |_, read| slots.fill(position, read)).map_err(in_file)?
            }
            (Some(position), false) => slots.fill(position, |wanted| read(path, &file, position, wanted))?,
            (None, true) => slots.fill_from_bundle(&file).map_err(in_file)?,
            (None, false) => unnamed.push((path, file)),
        }
    }
    for (path, file) in unnamed {
        let too_many = || slots.error(format!("{} inputs are too many", arguments.len()));
        let position = slots.arrays.iter().position(Option::is_none).ok_or_else(too_many)?;
        slots.fill(position, |wanted| read(path, &file, position, wanted))?;
    }
    slots.finish()
}
