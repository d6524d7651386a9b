//! One call of an operator: its arguments are bound, its rule is applied and its results are checked.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Result, bail, ensure};

use crate::argument::{Argument, Outcome};
use crate::context::Context;
use crate::rules::{Aliasing, Overload};
use crate::storage::Layout;
use crate::tensor::Tensor;

/// What the model says of a tensor. A size is absent if this call is what decides it.
#[derive(Clone, Debug)]
pub struct Declared {
    pub dtype: DType,
    pub shape: Vec<Option<Dim>>,
    pub layout: Option<Layout>,
}

impl Declared {
    /// Rounds a result to the declared dtype, and checks its shape, now or at each call.
    pub fn conform<'a>(&self, result: Tensor<'a>) -> Result<Tensor<'a>> {
        let differs = |(size, declared): (&Dim, &Option<Dim>)| {
            declared.as_ref().and_then(|declared| (size - declared).known()).is_some_and(|gap| gap != 0)
        };
        let (shape, ty) = (result.shape(), result.ty());
        if shape.len() != self.shape.len() || shape.iter().zip(&self.shape).any(differs) {
            let sizes = self.shape.iter().map(|size| size.as_ref().map_or("?".into(), Dim::to_string)).format(", ");
            bail!(Invalid, "the result is {ty}, but the model declares {}[{sizes}]", self.dtype);
        }
        let mut result = result.cast(self.dtype);
        for (axis, (size, declared)) in shape.iter().zip(&self.shape).enumerate() {
            // PyTorch's spelling of a size is the one that later sizes are written in, and is often simpler.
            if let Some(declared) = declared.as_ref().filter(|&declared| declared != size) {
                result.cx.guard_equal(size, declared);
                result = result.narrow(axis, 0, declared);
            }
        }
        Ok(result)
    }
}

impl Context {
    /// Lowers a call. Arguments without a name go by position. `declared` has an entry for each result, with lists
    /// flattened, which is absent for a result that is not a tensor or is not used.
    pub fn call(
        &self,
        overload: Overload,
        given: Vec<(Option<&str>, Argument)>,
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        let arguments = overload.rule.arrange(given)?;
        self.operator.set(overload.operator);
        self.declared.replace(declared.to_vec());
        let outcomes = (overload.rule.lower)(self, &arguments);
        let outcomes = self.status().and(outcomes)?;
        let enough = outcomes.len() == declared.len() || declared.iter().all(Option::is_none);
        ensure!(enough, Invalid, "there are {} results, but the model declares {}", outcomes.len(), declared.len());
        let results = outcomes.into_iter().zip(declared).map(|pair| match pair {
            (Outcome::Other(other), _) => Ok(other),
            (Outcome::Tensor(_), None) => Ok(Argument::None),
            (Outcome::Tensor(tensor), Some(declared)) => self.place(tensor, declared, overload.aliasing, &arguments),
        });
        let results = results.collect();
        self.status().and(results)
    }

    /// Gives a result its storage.
    fn place(
        &self,
        result: Tensor,
        declared: &Declared,
        aliasing: Aliasing,
        arguments: &[Argument],
    ) -> Result<Argument> {
        let same_kind = result.is_float() == declared.dtype.is_float() || aliasing == Aliasing::InPlace;
        ensure!(same_kind, Invalid, "the result is {}, but the model declares {}", result.dtype(), declared.dtype);
        let (result, layout) = (declared.conform(result)?, declared.layout.clone());
        Ok(Argument::Tensor(match (aliasing, arguments.first()) {
            (Aliasing::InPlace, Some(&Argument::Tensor(target))) => {
                self.status()?;
                self.write(target, result.expand(self.read(target).shape()))?;
                target
            }
            (Aliasing::View | Aliasing::ViewOrCopy, Some(&Argument::Tensor(parent))) => {
                self.derive(parent, result, layout, aliasing == Aliasing::ViewOrCopy)
            }
            _ => self.allocate(result, layout),
        }))
    }
}
