//! Calls of operators that a function of the application computes.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use vitric_build::Tensor;
use vitric_ir::{Custom, Op, Result, Type, bail, custom, ensure, error};

use crate::argument::{Argument, Parameter};
use crate::context::Context;
use crate::lower::Declared;
use crate::rules;

/// The name that an operator's function is registered under, if it has one.
pub fn registered_name(operator: &str) -> Option<&str> {
    Some(operator.strip_suffix(".default").unwrap_or(operator)).filter(|name| custom::registered(name).is_some())
}

impl Context {
    /// An argument as JSON. What only a call knows is added to the operands.
    fn described<'a>(&'a self, argument: &Argument, operands: &mut Vec<Tensor<'a>>) -> Result<Value> {
        Ok(match argument {
            Argument::None => Value::Null,
            Argument::Int(size) if size.known().is_some() => size.offset().into(),
            Argument::Bool(truth) if truth.known().is_some() => (*truth != 0).into(),
            Argument::Float(number) if number.is_finite() => (*number).into(),
            Argument::Float(number) => json!({ "float": number.to_string() }),
            Argument::Text(text) => text.as_str().into(),
            Argument::DType(dtype) => json!({ "dtype": dtype.to_string() }),
            Argument::List(items) => {
                Value::Array(items.iter().map(|item| self.described(item, operands)).try_collect()?)
            }
            Argument::Complex(_) => bail!(Unsupported, "complex numbers for a registered function"),
            _ => {
                operands.push(Tensor::bind(self, argument)?);
                json!({ if matches!(argument, Argument::Tensor(_)) { "tensor" } else { "number" }: operands.len() - 1 })
            }
        })
    }

    /// Without a registered function, the operator is unsupported with an empty message.
    pub fn call_registered(
        &self,
        operator: &str,
        given: &[(Option<&str>, Argument)],
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        let Some(name) = registered_name(operator) else { bail!(Unsupported, "") };
        let in_place = rules::is_in_place(name.split('.').nth(1).unwrap_or_default());
        let has_tensors = !declared.is_empty() && declared.iter().all(|it| it.as_ref().is_some_and(|it| !it.complex));
        ensure!(has_tensors && !in_place, Unsupported, "a registered function must give real tensors, and change none");
        let (mut operands, mut positional, mut named) = (Vec::new(), Vec::new(), Map::new());
        for (key, argument) in given {
            let value = self.described(argument, &mut operands)?;
            match key {
                Some(key) => drop(named.insert((*key).into(), value)),
                None => positional.push(value),
            }
        }
        let results = declared
            .iter()
            .flatten()
            .map(|it| Some(Type::new(it.dtype, it.shape.iter().cloned().collect::<Option<_>>()?)));
        let custom = Custom {
            name: name.into(),
            attributes: json!({ "args": positional, "kwargs": named }).to_string(),
            results: results
                .collect::<Option<_>>()
                .ok_or_else(|| error!(Unsupported, "a result whose size depends on data"))?,
        };
        let results = self.control(Op::Custom(custom), &operands, [])?.into_iter().zip(declared.iter().flatten());
        Ok(results
            .map(|(result, declared)| Argument::Tensor(self.allocate(result, declared.placement.clone())))
            .collect())
    }
}
