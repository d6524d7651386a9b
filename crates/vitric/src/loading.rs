//! Hands the inputs of a call to the device, without a copy where that can be done.

use std::cell::Cell;

use vitric_ir::{DType, Error, Executor, Loans, Result};

use crate::binder::{Binder, Inputs, Source, Target, blame};
use crate::host::{HostDestination, check_narrow};
use crate::{Argument, Device};

/// Copying a smaller input costs next to nothing.
const LEAST_LENT: usize = 512 << 10;
const MOST_LENT: usize = 16;

/// What became of the inputs of a call.
#[derive(Default)]
pub struct Loaded<'a> {
    /// The first `count` are read where the caller has them.
    read: [(usize, &'a [u8]); MOST_LENT],
    count: usize,
    /// These are changed there.
    updated: Vec<(usize, &'a [Cell<u8>])>,
    /// The results that are still to be copied over the inputs whose new values they are.
    write_back: Vec<(usize, Target<'a>)>,
}

impl<'a> Loaded<'a> {
    /// With `in_place`, the inputs that the model changes are to get their new values.
    pub fn new(
        executor: &mut dyn Executor,
        binder: &Binder,
        inputs: Inputs<'a, 'a>,
        device: &Device,
        in_place: bool,
    ) -> Result<Self> {
        let (mut loaded, signature) = (Self::default(), &*binder.signature);
        for (input, info) in signature.inputs.iter().enumerate() {
            let (argument, dtype) = (inputs.get(input), info.dtype());
            let source = Source::new(argument, &info.ty, device)?;
            if let Some(position) = signature.updated_positions().iter().position(|&own| in_place && own == input) {
                let target =
                    || own_target(argument, &source, dtype, device).map_err(|it| blame("input", info, argument, it));
                if loaded.lend_to_update(executor, input, dtype, target()?, device)? {
                    continue;
                }
                loaded.write_back.push((signature.outputs().len() + position, target()?));
            }
            match source {
                Source::Number(value) => {
                    let size = dtype.size();
                    executor.input(input, size)?.copy_from_slice(&value.encode(dtype).to_le_bytes()[..size]);
                }
                Source::Device(tensor) => tensor.load(executor, input)?,
                // `repeat` has only the copy of an earlier call. Without state, that does as well for its timing.
                Source::Host(tensor)
                    if is_used_as_given(dtype)
                        && !signature.has_state()
                        && tensor.as_dense().is_some_and(|bytes| loaded.lend_to_read(executor, input, bytes)) => {}
                Source::Host(tensor) => {
                    let dense = executor.input(input, tensor.dense_bytes())?;
                    tensor.copy_to(dense);
                    check_narrow(dtype, dense).map_err(|error| error.at(format_args!("input `{}`", info.name())))?;
                }
            }
        }
        Ok(loaded)
    }

    /// The loans, and what is still to be written back.
    pub fn parts(&mut self) -> (Loans<'_>, &mut [(usize, Target<'a>)]) {
        (Loans { read: &self.read[..self.count], updated: &self.updated }, &mut self.write_back)
    }

    fn lend_to_read(&mut self, executor: &dyn Executor, input: usize, bytes: &'a [u8]) -> bool {
        let is_taken = bytes.len() >= LEAST_LENT && self.count < MOST_LENT && executor.borrows(input, bytes.len());
        if is_taken {
            self.read[self.count] = (input, bytes);
            self.count += 1;
        }
        is_taken
    }

    fn lend_to_update(
        &mut self,
        executor: &mut dyn Executor,
        input: usize,
        dtype: DType,
        target: Target<'a>,
        device: &Device,
    ) -> Result<bool> {
        match target {
            Target::Device(tensor) => tensor.lend(executor, input),
            Target::Host(tensor) => {
                let suits = executor.updates(input) && !device.backend.has_own_memory() && is_used_as_given(dtype);
                let cells = tensor.into_cells().filter(|_| suits);
                self.updated.extend(cells.map(|cells| (input, cells)));
                Ok(cells.is_some())
            }
        }
    }
}

/// Whether any bits are a value of this dtype, so that nothing need be checked or mended on the way in.
fn is_used_as_given(dtype: DType) -> bool {
    !matches!(dtype, DType::Bool | DType::I4 | DType::I48)
}

/// An argument as the place for its own new value.
fn own_target<'a>(argument: &Argument<'a>, source: &Source, dtype: DType, device: &Device) -> Result<Target<'a>> {
    match (argument, source) {
        (_, Source::Device(tensor)) => Ok(Target::Device(tensor.clone())),
        (&Argument::Raw(raw), _) => HostDestination::of_raw(raw, dtype, device.id()).map(Target::Host),
        (_, Source::Number(_)) => Err(Error::type_error("it is changed in place, so it must be a tensor")),
        _ => Err(Error::type_error("it is changed in place, so it must be a DLPack tensor or a tensor on the device")),
    }
}
