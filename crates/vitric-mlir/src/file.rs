//! What every dialect asks of a file: its functions and its constants.

use itertools::Itertools;
use vitric_ir::{DType, Result, Tensor, bail, error};

use crate::{Attribute, File, Operation, literal};

/// The key of the resource that an input stands for, if its name came from [`File::stand_in`].
pub fn absent_resource(name: &str) -> Option<&str> {
    name.strip_prefix("dense_resource<")?.strip_suffix('>')
}

impl<'a> File<'a> {
    /// MLIR may leave the data of a resource out. This is the name of the input that then stands for it.
    pub fn stand_in(&self, attribute: &Attribute<'_>) -> Option<String> {
        let Attribute::Resource { key, .. } = attribute else { return None };
        (!self.resources.contains_key(key)).then(|| format!("dense_resource<{key}>"))
    }

    /// The module that holds the whole file, if there is one.
    pub fn module(&self) -> Option<&Operation<'a>> {
        match &self.operations[..] {
            [module @ Operation { name: "builtin.module", regions, .. }] if regions.len() == 1 => Some(module),
            _ => None,
        }
    }

    /// The operations at the top, inside the module if there is one.
    pub fn top(&self) -> &[Operation<'a>] {
        self.module().map_or(&self.operations, |module| &module.regions[0].operations)
    }

    /// The functions that have a body, with their names.
    pub fn functions(&self) -> Vec<(String, &Operation<'a>)> {
        let name = |function: &Operation<'_>| match function.attribute("sym_name") {
            Some(Attribute::String(name)) => String::from_utf8_lossy(name).into_owned(),
            _ => String::new(),
        };
        let functions =
            self.top().iter().filter(|operation| operation.name == "func.func" && !operation.regions.is_empty());
        functions.map(|function| (name(function), function)).collect()
    }

    /// The function with the given name. Without one it is the only function, or `main`.
    pub fn function(&self, wanted: Option<&str>) -> Result<&Operation<'a>> {
        let functions = self.functions();
        let only = wanted.is_none() && functions.len() == 1;
        let found = functions.iter().find(|(name, _)| only || name == wanted.unwrap_or("main"));
        found.map(|&(_, function)| function).ok_or_else(|| {
            let expected =
                wanted.map_or("one function, or one named `main`".into(), |name| format!("a function `{name}`"));
            let names = functions.iter().map(|(name, _)| format!("`{name}`")).join(", ");
            error!(
                File,
                "expected {expected}, found {}{}{names}",
                functions.len(),
                if names.is_empty() { "" } else { ": " }
            )
        })
    }

    /// The elements of a `dense` or `dense_resource` attribute, as [`crate::packed::splat`] gives them.
    pub fn constant(&self, attribute: &Attribute<'_>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match attribute {
            Attribute::Dense { body, .. } => literal::dense(body, dtype, shape),
            Attribute::Resource { key, .. } => match self.resources.get(key).and_then(|digits| digits.get(8..)) {
                Some(digits) => literal::blob(digits, dtype, shape),
                None => bail!(File, "the file lacks the data of the resource `{key}`"),
            },
            _ => bail!(File, "expected `dense` or `dense_resource`"),
        }
    }
}
