//! One call of an operator: its arguments are bound, its rule is applied and its results are checked.

use itertools::Itertools;
use vitric_build::{Tensor, stack};
use vitric_ir::{Atom, DType, Dim, Result, bail, ensure};

use crate::argument::{Argument, Outcome};
use crate::context::Context;
use crate::rules::{self, Aliasing, Overload};
use crate::storage::{Placement, Sharing, Sources};

/// The operators whose results are row-major, whatever the strides of their operands.
const ROW_MAJOR: &str = "addmm arange baddbmm bmm embedding eye full layer_norm linear log_softmax matmul mm \
    new_empty new_full new_ones new_zeros ones softmax zeros";

/// What the model says of a tensor. A size is absent if this call is what decides it.
#[derive(Clone, Debug)]
pub struct Declared {
    /// For a complex tensor, that of its parts.
    pub dtype: DType,
    pub complex: bool,
    pub shape: Vec<Option<Dim>>,
    pub placement: Placement,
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
            // But sympy rearranges floats, so that they may round otherwise than in the model's own steps.
            let is_formula = |size: &Dim| {
                size.terms().iter().flat_map(|term| &term.factors).any(|atom| matches!(atom, Atom::Formula(_)))
            };
            if let Some(declared) = declared.as_ref().filter(|&declared| declared != size && !is_formula(declared)) {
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
            // A rule may lack some arguments, and the application's function then stands in for it.
            (Some(real), _) if !complex && crate::custom::registered_name(operator).is_some() => {
                match real.rule.arrange(given.clone()).and_then(|arguments| self.apply(real, &arguments, declared)) {
                    Err(error) if error.kind() == vitric_ir::ErrorKind::Unsupported => {
                        self.call_registered(operator, &given, declared)
                    }
                    other => other,
                }
            }
            (Some(real), _) if !complex => self.apply(real, &real.rule.arrange(given)?, declared),
            (_, Some(own)) => self.apply(own, &own.rule.arrange(given)?, declared),
            (Some(real), None) => self.call_partwise(real, &real.rule.arrange(given)?, declared),
            (None, None) => self.call_without_rule(operator, given, declared),
        }
    }

    /// An `out=` form of an operator that has a rule, or one that the application has registered.
    fn call_without_rule(
        &self,
        operator: &str,
        mut given: Vec<(Option<&str>, Argument)>,
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        if let (Some(plain), Some(&(Some("out"), Argument::Tensor(out)))) = (rules::without_out(operator), given.last())
        {
            given.pop();
            let [Argument::Tensor(result)] = self.call(&plain, given, declared)?[..] else { bail!(Unsupported, "") };
            let result = self.read(result);
            ensure!(
                result.shape() == self.shape(out),
                Unsupported,
                "an `out` that does not have the shape of the result"
            );
            return self.update(out, result).map(|()| vec![Argument::Tensor(out)]);
        }
        self.call_registered(operator, &given, declared)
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
        self.expect_result(declared.iter().flatten().next().map(|first| first.dtype));
        let outcomes = (overload.rule.lower)(self, arguments);
        let outcomes = self.status().and(outcomes)?;
        let enough = outcomes.len() == declared.len() || declared.iter().all(Option::is_none);
        ensure!(enough, Invalid, "there are {} results, but the model declares {}", outcomes.len(), declared.len());
        let is_row_major = ROW_MAJOR.split(' ').contains(&overload.operator);
        let sources = if is_row_major { Sources::default() } else { self.sources(arguments) };
        let first = arguments.iter().find(|argument| !argument.handles().is_empty()).unwrap_or(&Argument::None);
        let results = outcomes.into_iter().zip(declared).enumerate().map(|(position, pair)| {
            let parent = if let Argument::List(items) = first { items.get(position) } else { Some(first) };
            let place = |result, declared, aliasing, parent| self.place(result, declared, &sources, aliasing, parent);
            match pair {
                (Outcome::Other(other), _) => Ok(other),
                (_, None) => Ok(Argument::None),
                (Outcome::Tensor(tensor, sharing), Some(declared)) => {
                    place((tensor, sharing), declared, overload.aliasing, parent)
                }
                (Outcome::Complex(parts), Some(declared)) if declared.complex => {
                    let parents = if let Some(Argument::Complex(parts)) = parent { &parts[..] } else { &[] };
                    let [re, im] = [0, 1].map(|part| {
                        place((parts[part], Sharing::Always), declared, overload.aliasing, parents.get(part))
                    });
                    Ok(Argument::Complex(Box::new([re?, im?])))
                }
                // A real result is the real part, or both parts along one more axis.
                (Outcome::Complex(parts @ [re, _]), Some(declared)) => {
                    let real = if declared.shape.len() == re.rank() { re } else { stack(&parts, re.rank())? };
                    place((real, Sharing::Never), declared, Aliasing::Fresh, None)
                }
            }
        });
        let results = results.collect();
        self.status().and(results)
    }

    /// The inputs whose strides those of a new tensor may follow, if it is computed from these arguments.
    pub fn sources(&self, arguments: &[Argument]) -> Sources {
        let tensors = arguments.iter().flat_map(Argument::handles);
        tensors.fold(Sources::default(), |sources, handle| sources.with(&self.placement(handle).sources))
    }

    /// Gives a result its storage, which may be that of `parent`.
    fn place(
        &self,
        (result, sharing): (Tensor, Sharing),
        declared: &Declared,
        sources: &Sources,
        aliasing: Aliasing,
        parent: Option<&Argument>,
    ) -> Result<Argument> {
        let same_kind = result.is_float() == declared.dtype.is_float() || aliasing == Aliasing::InPlace;
        ensure!(same_kind, Invalid, "the result is {}, but the model declares {}", result.dtype(), declared.dtype);
        let result = declared.conform(result)?;
        // A vector has only one order.
        let has_order = result.shape().iter().filter(|&size| *size != 1).count() > 1;
        let sources = if has_order { sources.clone() } else { Sources::default() };
        let placement = Placement { sources, ..declared.placement.clone() };
        Ok(Argument::Tensor(match (aliasing, parent) {
            (Aliasing::InPlace, Some(&Argument::Tensor(target))) => {
                self.status()?;
                self.update(target, result)?;
                target
            }
            (Aliasing::View, Some(&Argument::Tensor(parent))) => self.derive(parent, result, placement, sharing),
            _ => self.allocate(result, placement),
        }))
    }
}
