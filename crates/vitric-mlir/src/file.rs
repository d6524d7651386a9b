//! What every dialect asks of a file: its functions and its constants.

use itertools::Itertools;
use vitric_ir::{DType, Result, Tensor, bail, error};

use crate::{Attribute, File, Operation, literal};

impl<'a> File<'a> {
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

    /// The function with the given name. Without one it is the only function, or `main`.
    pub fn function(&self, wanted: Option<&str>) -> Result<&Operation<'a>> {
        let name = |function: &Operation<'_>| match function.attribute("sym_name") {
            Some(Attribute::String(name)) => String::from_utf8_lossy(name).into_owned(),
            _ => String::new(),
        };
        let functions = self.top().iter().filter(|operation| operation.name == "func.func").collect_vec();
        let only = wanted.is_none() && functions.len() == 1;
        functions.iter().copied().find(|function| only || name(function) == wanted.unwrap_or("main")).ok_or_else(|| {
            let expected =
                wanted.map_or("one function, or one named `main`".into(), |name| format!("a function `{name}`"));
            let names = functions.iter().map(|function| format!("`{}`", name(function))).join(", ");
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
