//! The variables of a model on a device, such as a key/value cache.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Result, Type, bail, ensure, error};
use vitric_runtime::{StateLayout, Turn};

use crate::binder::{Source, blame, check_fixed};
use crate::host::check_narrow;
use crate::{Argument, Device, Tensor, TensorInfo};

/// The variables that a [`crate::Session`] or a [`crate::Function`] works on. They stay on the device.
///
/// A clone is cheap, and is the same state. Each method waits for a call that another thread is making on it.
#[derive(Clone)]
pub struct State {
    pub(crate) variables: Arc<vitric_runtime::State>,
    pub(crate) device: Device,
}

impl State {
    pub(crate) fn new(device: &Device, layout: Arc<StateLayout>) -> Result<Self> {
        let variables = Arc::new(vitric_runtime::State::new(device.backend.clone(), layout)?);
        Ok(Self { variables, device: device.clone() })
    }

    fn declared(&self) -> &[vitric_ir::Variable] {
        self.variables.layout().variables()
    }

    /// The name, dtype and shape of each variable. The name is that of the buffer in the source model. If the model has
    /// several functions that do not share their state, it is `FUNCTION/BUFFER`.
    pub fn variables(&self) -> Vec<TensorInfo> {
        self.declared().iter().map(TensorInfo::of_variable).collect()
    }

    fn unknown(&self, name: &str) -> vitric_ir::Error {
        const SHOWN: usize = 8;
        let names = self.declared().iter().take(SHOWN).map(|variable| format!("`{}`", variable.name)).join(", ");
        match self.declared().len() {
            0 => error!(Argument, "there is no variable `{name}`: the model has no state"),
            1..=SHOWN => error!(Argument, "there is no variable `{name}`, only {names}"),
            count => error!(Argument, "there is no variable `{name}`, only {names} and {} more", count - SHOWN),
        }
    }

    fn download(&self, turn: &Turn<'_>, position: usize) -> Result<Tensor> {
        let initial = &self.declared()[position].initial;
        let mut copy = Tensor::zeros(initial.dtype(), initial.shape())?;
        turn.read(position, copy.bytes_mut()).map(|()| copy)
    }

    /// A copy of a variable in host memory.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let position = self.declared().iter().position(|variable| variable.name == name);
        self.download(&self.variables.turn(), position.ok_or_else(|| self.unknown(name))?)
    }

    /// A copy of every variable, with its name. No call comes between them.
    pub fn read_all(&self) -> Result<Vec<(&str, Tensor)>> {
        let turn = self.variables.turn();
        let names = self.declared().iter().map(|variable| variable.name.as_str());
        names.enumerate().map(|(position, name)| Ok((name, self.download(&turn, position)?))).collect()
    }

    /// Overwrites a variable with a tensor of its dtype and shape.
    pub fn write<'a>(&self, name: &str, value: impl Into<Argument<'a>>) -> Result<()> {
        self.write_all(&[(name, value.into())])
    }

    /// Overwrites several variables. If any name or value is refused, none changes. State that has been lost is sound
    /// again once this has written all of it.
    pub fn write_all(&self, values: &[(&str, Argument<'_>)]) -> Result<()> {
        if let Some(name) = values.iter().map(|(name, _)| name).duplicates().next() {
            bail!(Argument, "the variable `{name}` is given twice");
        }
        let positions: HashMap<&str, usize> =
            self.declared().iter().enumerate().rev().map(|(at, variable)| (variable.name.as_str(), at)).collect();
        let copies = values.iter().map(|(name, value)| {
            let position = *positions.get(name).ok_or_else(|| self.unknown(name))?;
            let variable = &self.declared()[position];
            let copy = dense_copy(value, &variable.initial.ty(), variable.initial.shape(), &self.device);
            Ok((position, copy.map_err(|error| blame("variable", &TensorInfo::of_variable(variable), value, error))?))
        });
        let copies = copies.collect::<Result<Vec<_>>>()?;
        self.variables.turn().write(&copies)
    }

    /// Gives each variable the value that it has in `source`, which must have the same variables. If the two are on
    /// one device, nothing passes through the host.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        let described = |state: &Self| state.variables().iter().map(TensorInfo::to_string).collect_vec();
        let is_alike =
            Arc::ptr_eq(self.variables.layout(), source.variables.layout()) || described(self) == described(source);
        ensure!(is_alike, Argument, "the state to copy is of a model with other variables");
        self.variables.copy_from(&source.variables)
    }

    /// Starts the model's random numbers afresh from a seed, which is 0 at first. They are the same on every device.
    /// A model that draws none is left as it is.
    pub fn seed(&self, seed: u64) -> Result<()> {
        let is_random = |name: &&str| name.rsplit('/').next() == Some(vitric_ir::RANDOM_STATE);
        let names = self.declared().iter().map(|variable| variable.name.as_str()).filter(is_random);
        let words = [seed as i64, 0];
        let value = crate::TensorView::new(&words, &[2])?;
        self.write_all(&names.map(|name| (name, value.into())).collect_vec())
    }

    /// Sets every variable back to what the model's file holds.
    pub fn reset(&self) -> Result<()> {
        self.variables.turn().reset()
    }
}

/// The elements of an argument that must be of this type and shape.
pub(crate) fn dense_copy(
    value: &Argument<'_>,
    ty: &Type,
    shape: &[usize],
    device: &Device,
) -> Result<vitric_ir::Tensor> {
    check_fixed(value, ty)?;
    let filled = |fill: &dyn Fn(&mut [u8])| vitric_ir::Tensor::filled(ty.dtype, shape.to_vec(), fill);
    let copy = match Source::new(value, ty, device)? {
        Source::Number(number) => vitric_ir::Tensor::scalar(ty.dtype, number),
        Source::Host(tensor) => filled(&|dense| tensor.copy_to(dense)),
        Source::Device(tensor) => {
            let on_host = tensor.download()?;
            filled(&|dense| dense.copy_from_slice(on_host.bytes()))
        }
    };
    check_narrow(ty.dtype, copy.bytes()).map(|()| copy)
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "State({}) on {}", self.variables().iter().format("; "), self.device.id())
    }
}
