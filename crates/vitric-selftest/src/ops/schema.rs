//! The ATen schemas, which name a case's arguments and supply those that it leaves out.

use std::collections::HashMap;

use super::notation::{self, Kind, Value, Written};

/// One line for each operator, as PyTorch prints it.
const SCHEMAS: &str = include_str!("../../cases/recorded/schemas.txt");

/// An argument of a call. Python's own functions and higher-order operators have no schema, and so no names.
pub type Argument = (Option<&'static str>, Value);

pub struct Parameter {
    name: &'static str,
    ty: &'static str,
    has_default: bool,
    needs_name: bool,
}

/// `aten.add.Tensor` for `add.Tensor`, and `aten.abs.default` for `abs`.
pub fn full_name(short: &str) -> String {
    let (namespace, name) = short.split_once("::").unwrap_or(("aten", short));
    format!("{namespace}.{name}{}", if name.contains('.') { "" } else { ".default" })
}

/// The parameters of each operator.
pub fn schemas() -> HashMap<String, Vec<Parameter>> {
    let parameter = |(text, needs_name): (&'static str, bool)| {
        let (ty, name) = text.split('=').next()?.rsplit_once(' ')?;
        Some(Parameter { name, ty, has_default: text.contains('='), needs_name })
    };
    let schema = |line: &'static str| {
        let (name, parameters) = line.rsplit_once(") -> ")?.0.split_once('(')?;
        let groups = parameters.split("*, ").zip([false, true]);
        let texts = groups.flat_map(|(group, needs_name)| group.split(", ").map(move |text| (text, needs_name)));
        Some((full_name(name), texts.filter_map(parameter).collect()))
    };
    SCHEMAS.lines().filter_map(schema).collect()
}

impl Parameter {
    /// What a case passes if it says nothing, and the schema has no default.
    fn usual(&self) -> Option<Value> {
        let text = match self.ty {
            ty if ty.ends_with('?') => "None",
            ty if ty.starts_with("Tensor") && ty.ends_with("[]") => "[T[n,m], T[n,m]]",
            ty if ty.starts_with("Tensor") => "T[n,m]",
            "Scalar" => "2",
            "int" | "SymInt" => "1",
            "float" => "0.5",
            "bool" => "false",
            "str" => "\"text\"",
            "ScalarType" => "T",
            "Device" => "cpu",
            _ => return None,
        };
        notation::value(text).ok()
    }

    /// PyTorch would also take a tensor of one element for a number, but an exported program never holds that.
    fn takes(&self, value: &Value) -> bool {
        let is_tensor = |leaf: &&Value| matches!(leaf, Value::Tensor(operand) if operand.kind != Kind::Number);
        self.ty.starts_with("Tensor") || !value.leaves().iter().any(is_tensor)
    }
}

/// The arguments of a call, unless the case does not fit this schema. Those with a default are passed only if they
/// are written, so a rule's defaults are tested against PyTorch's.
pub fn bind(parameters: &[Parameter], written: &[Written]) -> Option<Vec<Argument>> {
    let mut given = vec![None; parameters.len()];
    for (position, (name, value)) in written.iter().enumerate() {
        let named = |name: &String| parameters.iter().position(|parameter| parameter.name == name);
        let placed = parameters.get(position).filter(|parameter| !parameter.needs_name).map(|_| position);
        given[name.as_ref().map_or(placed, named)?] = value.clone();
    }
    let passed = parameters.iter().zip(given).filter(|(parameter, value)| value.is_some() || !parameter.has_default);
    let arguments = passed.map(|(parameter, value)| {
        let value = value.or_else(|| parameter.usual()).filter(|value| parameter.takes(value))?;
        Some((Some(parameter.name), value))
    });
    arguments.collect()
}
