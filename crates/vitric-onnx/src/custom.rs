//! Nodes that a function of the application computes.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use vitric_ir::{Custom, Dim, Op, Result, Type, bail, error};

use crate::call::{Call, Item, Outputs};
use crate::proto::{Dimension, kind};
use crate::weights::dtype;

fn float(number: f32) -> Value {
    if number.is_finite() { f64::from(number).into() } else { json!({ "float": number.to_string() }) }
}

impl<'a> Call<'a, '_> {
    /// The type that the file declares for a value, in the sizes of the model's inputs.
    fn declared_type(&self, name: &str) -> Option<Type> {
        let ty = self.scope.declared(name)?.tensor_type()?;
        let size = |dimension: &Dimension| {
            let named = || self.reader.named_sizes.get(dimension.dim_param.as_str()).cloned();
            dimension.dim_value.filter(|&size| size >= 0).map(Dim::new).or_else(named)
        };
        Some(Type::new(
            dtype(ty.elem_type.into()).ok()?,
            ty.shape.as_ref()?.dim.iter().map(size).collect::<Option<_>>()?,
        ))
    }

    pub fn registered(&self) -> Result<Vec<Item<'a>>> {
        let mut operands = Vec::new();
        let mut operand = |item: &Item<'a>| -> Result<Value> {
            if matches!(item, Item::Absent) {
                return Ok(Value::Null);
            }
            operands.push(item.tensor()?);
            Ok(json!({ "tensor": operands.len() - 1 }))
        };
        let positional: Vec<Value> = self.inputs.iter().map(&mut operand).try_collect()?;
        let mut named = Map::new();
        for &(name, attribute) in &self.attributes {
            let text = |bytes: &Vec<u8>| Value::from(String::from_utf8_lossy(bytes));
            let value = match attribute.kind {
                kind::FLOAT => float(attribute.float),
                kind::INT => attribute.int.into(),
                kind::STRING => text(&attribute.string),
                kind::FLOATS => attribute.floats.iter().copied().map(float).collect(),
                kind::INTS => attribute.ints.clone().into(),
                kind::STRINGS => attribute.strings.iter().map(text).collect(),
                kind::TENSOR => operand(&Item::Tensor(self.as_constant(attribute)?))?,
                _ => bail!(Unsupported, "the attribute `{name}` cannot be passed to a registered function"),
            };
            named.insert(name.into(), value);
        }
        let undeclared =
            |name| error!(Unsupported, "the file must declare the type of `{name}`, in sizes that its inputs have");
        let results = self.node.output.iter().map(|name| self.declared_type(name).ok_or_else(|| undeclared(name)));
        let custom = Custom {
            name: self.node.operator(),
            attributes: json!({ "args": positional, "kwargs": named }).to_string(),
            results: results.try_collect()?,
        };
        Ok(self.cx.control(Op::Custom(custom), &operands, [])?.items())
    }
}
