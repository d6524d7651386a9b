//! Reads a call's inputs, and matches them to the model's.

use std::path::Path;

use itertools::Itertools;
use safetensors::SafeTensors;
use vitric::{Argument, DType, Error, ErrorKind, Result, Signature, TensorInfo, TensorView};

use super::{dtype_spelt, failure, npy, position};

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

/// Reads one tensor of a file, given the dtype that is wanted of it.
type Reader<'a> = &'a dyn Fn(DType) -> Result<Array>;

/// Visits each tensor of a `.safetensors` file, with its name.
pub fn each_tensor(path: &Path, mut visit: impl FnMut(&str, Reader<'_>) -> Result<()>) -> Result<()> {
    let file = read_file(path)?;
    let damaged = |cause| failure(path.display(), format_args!("not a whole .safetensors file: {cause}"));
    let tensors = SafeTensors::deserialize(&file).map_err(damaged)?;
    let visited = tensors.iter().sorted_by_key(|(name, _)| *name).try_for_each(|(name, tensor)| {
        visit(name, &|wanted| {
            let unknown =
                || failure(format_args!("`{name}`"), format_args!("expected {wanted}, got {}", tensor.dtype()));
            let dtype = dtype_spelt(wanted, |_, dtype| dtype == tensor.dtype()).ok_or_else(unknown)?;
            Ok(Array { dtype, shape: tensor.shape().to_vec(), strides: None, bytes: tensor.data().to_vec() })
        })
    });
    visited.map_err(|error| error.at(path.display()))
}

pub fn from_safetensors(signature: &Signature, path: &Path) -> Result<Vec<Array>> {
    let mut slots = Slots::new(signature);
    each_tensor(path, |name, read| slots.fill(slots.position(name).ok_or_else(|| slots.unknown(name))?, read))?;
    slots.finish().map_err(|error| error.at(path.display()))
}

/// Reads `[NAME=]FILE` arguments. Those without a name go, in order, to the inputs that are not named.
pub fn from_npy(signature: &Signature, arguments: &[String]) -> Result<Vec<Array>> {
    let read = |path: &str, wanted| npy::read(&read_file(path.as_ref())?, wanted).map_err(|cause| failure(path, cause));
    let (mut slots, mut unnamed) = (Slots::new(signature), Vec::new());
    for argument in arguments {
        // Names and paths may both hold `=`.
        let splits = argument.match_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..])).collect_vec();
        match (splits.iter().find_map(|(name, path)| Some((slots.position(name)?, path))), splits.first()) {
            (Some((position, path)), _) => slots.fill(position, |wanted| read(path, wanted))?,
            (None, Some((name, _))) if !Path::new(argument).exists() => return Err(slots.unknown(name)),
            (None, _) => unnamed.push(argument),
        }
    }
    for path in unnamed {
        let too_many = || slots.error(format!("{} inputs are too many", arguments.len()));
        slots.fill(slots.arrays.iter().position(Option::is_none).ok_or_else(too_many)?, |wanted| read(path, wanted))?;
    }
    slots.finish()
}

/// Inputs to time a model with: floats are random in -1..1, and the rest is 0, which is a valid index.
pub fn made_up(signature: &Signature) -> Result<Vec<Array>> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut made_up = |input: &TensorInfo| {
        let dynamic =
            || Error::new(ErrorKind::Argument, format!("`{input}` has a dynamic size, so give inputs to time"));
        let shape: Vec<usize> = input.shape().iter().map(|size| size.fixed().ok_or_else(dynamic)).try_collect()?;
        let (dtype, mut bytes) = (input.dtype(), Vec::new());
        let length = shape.iter().product::<usize>() * dtype.size();
        bytes.try_reserve_exact(length).map_err(|cause| failure(input, cause))?;
        while bytes.len() < length {
            let value = random.f32() * 2.0 - 1.0;
            match dtype {
                DType::F16 => bytes.extend(half::f16::from_f32(value).to_le_bytes()),
                DType::BF16 => bytes.extend(half::bf16::from_f32(value).to_le_bytes()),
                DType::F32 => bytes.extend(value.to_le_bytes()),
                DType::F64 => bytes.extend(f64::from(value).to_le_bytes()),
                _ => bytes.resize(length, 0),
            }
        }
        Ok(Array { dtype, shape, strides: None, bytes })
    };
    signature.inputs().iter().map(&mut made_up).collect()
}
