//! One call of an operator: its arguments are bound, its rule is applied and its results are checked.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Result, bail, ensure};

use crate::argument::{Argument, Outcome};
use crate::context::Context;
use crate::rules::{self, Aliasing, Overload};
use crate::storage::Layout;
use crate::tensor::{Tensor, stack};

/// What the model says of a tensor. A size is absent if this call is what decides it.
#[derive(Clone, Debug)]
pub struct Declared {
    /// For a complex tensor, that of its parts.
    pub dtype: DType,
    pub complex: bool,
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
    /// Lowers a call of an operator such as `aten.add.Tensor`. Arguments without a name go by position. `declared`
    /// has an entry for each result, with lists flattened, which is absent for one that is no tensor or is not used.
    ///
    /// An operator without a rule is unsupported with an empty message.
    pub fn call(
        &self,
        operator: &str,
        given: Vec<(Option<&str>, Argument)>,
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        let complex = given.iter().any(|(_, argument)| argument.is_complex())
            || declared.iter().flatten().any(|result| result.complex);
        match (rules::find(operator), rules::find_complex(operator)) {
            (Some(real), _) if !complex => self.apply(real, &real.rule.arrange(given)?, declared),
            (_, Some(own)) => self.apply(own, &own.rule.arrange(given)?, declared),
            (Some(real), None) => self.call_partwise(real, &real.rule.arrange(given)?, declared),
            (None, None) => bail!(Unsupported, ""),
        }
    }

    /// Applies a rule to arguments in the order of its parameters.
    pub fn apply(
        &self,
        overload: Overload,
        arguments: &[Argument],
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        self.operator.set(overload.operator);
        self.declared.replace(declared.to_vec());
        let outcomes = (overload.rule.lower)(self, arguments);
        let outcomes = self.status().and(outcomes)?;
        let enough = outcomes.len() == declared.len() || declared.iter().all(Option::is_none);
        ensure!(enough, Invalid, "there are {} results, but the model declares {}", outcomes.len(), declared.len());
        let first = arguments.first().unwrap_or(&Argument::None);
        let results = outcomes.into_iter().zip(declared).map(|pair| match pair {
            (Outcome::Other(other), _) => Ok(other),
            (_, None) => Ok(Argument::None),
            (Outcome::Tensor(tensor), Some(declared)) => self.place(tensor, declared, overload.aliasing, first),
            (Outcome::Complex(parts), Some(declared)) if declared.complex => {
                let first =
                    |part: usize| if let Argument::Complex(parts) = first { &parts[part] } else { &Argument::None };
                let [re, im] = [0, 1].map(|part| self.place(parts[part], declared, overload.aliasing, first(part)));
                Ok(Argument::Complex(Box::new([re?, im?])))
            }
            // A real result is the real part, or both parts along one more axis.
            (Outcome::Complex(parts @ [re, _]), Some(declared)) => {
                let real = if declared.shape.len() == re.rank() { re } else { stack(&parts, re.rank())? };
                self.place(real, declared, Aliasing::Fresh, first)
            }
        });
        let results = results.collect();
        self.status().and(results)
    }

    /// Gives a result its storage, which may be that of the first argument.
    fn place(&self, result: Tensor, declared: &Declared, aliasing: Aliasing, first: &Argument) -> Result<Argument> {
        let same_kind = result.is_float() == declared.dtype.is_float() || aliasing == Aliasing::InPlace;
        ensure!(same_kind, Invalid, "the result is {}, but the model declares {}", result.dtype(), declared.dtype);
        let (result, layout) = (declared.conform(result)?, declared.layout.clone());
        Ok(Argument::Tensor(match (aliasing, first) {
            (Aliasing::InPlace, &Argument::Tensor(target)) => {
                self.status()?;
                self.write(target, result.expand(self.read(target).shape()))?;
                target
            }
            (Aliasing::View | Aliasing::ViewOrCopy, &Argument::Tensor(parent)) => {
                self.derive(parent, result, layout, aliasing == Aliasing::ViewOrCopy)
            }
            _ => self.allocate(result, layout),
        }))
    }
}
