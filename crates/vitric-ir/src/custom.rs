//! Operators that a function of the application computes, on the host.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use crate::{DType, Dim, Origin, Result, Tensor, Type, ensure, error};

/// One use of such an operator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// What its function is registered as.
    pub name: String,
    /// Its arguments that are not tensors, as JSON.
    pub attributes: String,
    /// The types of its results.
    pub results: Vec<Type>,
}

/// What a function is given.
pub struct Request<'a> {
    /// As [`Custom::attributes`].
    pub attributes: &'a str,
    /// The tensors among the arguments, in order.
    pub operands: &'a [Tensor],
    /// The dtype and the shape that each result must have.
    pub results: &'a [(DType, Vec<usize>)],
}

/// Computes an operator's results.
pub type Function = Arc<dyn Fn(&Request) -> Result<Vec<Tensor>> + Send + Sync>;

static FUNCTIONS: RwLock<BTreeMap<String, Function>> = RwLock::new(BTreeMap::new());

/// Sets the function of an operator for the whole process or, with `None`, takes it away.
pub fn register(name: &str, function: Option<Function>) {
    let mut functions = FUNCTIONS.write().unwrap_or_else(PoisonError::into_inner);
    let replaced = match function {
        Some(function) => functions.insert(name.into(), function),
        None => functions.remove(name),
    };
    // Dropping it runs the application's code, which may register another.
    drop(functions);
    drop(replaced);
}

/// The function of an operator, if it has one.
pub fn registered(name: &str) -> Option<Function> {
    FUNCTIONS.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
}

/// How to get past an operator that vitric lacks.
pub const WAYS_PAST: &str = "To run an operator that vitric lacks, register a function for it with `register_operator`, \
    in Rust, C or Python. For a PyTorch model, `vitric.compile` also decomposes what PyTorch can, and with \
    `fallback=True` it leaves the rest to PyTorch.";

/// The sizes of a shape in one call.
pub fn shape_at(shape: &[Dim], sizes: &[i64]) -> Vec<usize> {
    shape.iter().map(|size| size.evaluate(sizes).max(0) as usize).collect()
}

impl Custom {
    /// Calls the function, and holds its results to their types.
    pub fn call(&self, operands: &[Tensor], sizes: &[i64], origin: &Origin) -> Result<Vec<Tensor>> {
        let name = &self.name;
        let function = registered(name).ok_or_else(|| error!(Unsupported, "{origin}: `{name}` is not registered"))?;
        let types: Vec<_> = self.results.iter().map(|ty| (ty.dtype, shape_at(&ty.shape, sizes))).collect();
        let request = Request { attributes: &self.attributes, operands, results: &types };
        let results = function(&request).map_err(|error| error.at(origin))?;
        let (got, expected) = (results.len(), types.len());
        ensure!(got == expected, Argument, "{origin}: the function for `{name}` gave {got} results, not {expected}");
        for (result, (dtype, shape)) in results.iter().zip(&types) {
            let fits = result.dtype() == *dtype && result.shape() == shape;
            ensure!(fits, Argument, "{origin}: the function for `{name}` gave {}, not {dtype}{shape:?}", result.ty());
            let is_clean = *dtype != DType::Bool || result.bytes().iter().all(|&byte| byte <= 1);
            ensure!(is_clean, Argument, "{origin}: the function for `{name}` gave a bool that is neither 0 nor 1");
        }
        Ok(results)
    }
}
