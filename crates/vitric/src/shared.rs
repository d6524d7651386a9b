//! A function that several threads can call at once.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vitric_ir::Result;

use crate::{Argument, Compiled, Function, Tensor};

/// A function that several threads can call. A clone is cheap, and is the same function.
///
/// It keeps as many instances as there have been calls at one time. A model with state has just one, so its calls
/// take turns. For separate states, use [`Compiled::instantiate`].
///
/// ```
/// # use vitric::{Device, Model, TensorView};
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// let classify = Model::load("examples/digits/digits.pt2")?.compile(&Device::auto()?)?.share()?;
/// let picture = TensorView::new(&[0.0f32; 64], &[1, 1, 8, 8])?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert_eq!(classify.call(&[picture.into()]).unwrap().len(), 2));
///     }
/// });
/// # Ok::<(), vitric::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedFunction {
    compiled: Compiled,
    idle: Arc<Mutex<Vec<Function>>>,
}

impl Compiled {
    /// A function that several threads can call.
    pub fn share(&self) -> Result<SharedFunction> {
        Ok(SharedFunction { compiled: self.clone(), idle: Arc::new(Mutex::new(vec![self.instantiate()?])) })
    }
}

impl SharedFunction {
    /// The model that it runs.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Function>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lends an instance that no other thread is using. `work` must not use this same shared function.
    pub fn with<T>(&self, work: impl FnOnce(&mut Function) -> Result<T>) -> Result<T> {
        if self.compiled.signature().has_state() {
            return work(&mut self.idle()[0]);
        }
        let spare = self.idle().pop();
        let mut function = spare.map_or_else(|| self.compiled.instantiate(), Ok)?;
        let outcome = work(&mut function);
        self.idle().push(function);
        outcome
    }

    /// As [`Function::call`], with outputs that the caller owns, in the order of [`crate::Signature::outputs`].
    pub fn call(&self, arguments: &[Argument<'_>]) -> Result<Vec<Tensor>> {
        self.with(|function| function.call(arguments)?.iter().map(|(_, output)| output.to_tensor()).collect())
    }

    /// Sets the model's state back to what its file holds.
    pub fn reset(&self) -> Result<()> {
        self.with(Function::reset)
    }
}

impl fmt::Debug for SharedFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedFunction").field(&self.compiled).finish()
    }
}
