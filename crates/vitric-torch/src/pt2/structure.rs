//! The nesting of a program's arguments and result, which PyTorch calls a pytree.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};
use vitric_ir::{Constant, Parameter, Structure, Tree};

use super::schema::{Arg, CallSignature, Float, GraphModule};

/// What stands at each leaf of the arguments or of the result.
#[derive(Default)]
pub struct Leaves {
    trees: Vec<Tree>,
    count: usize,
    numbers: Vec<usize>,
}

impl Leaves {
    /// Adds the graph's next input or output.
    pub fn value(&mut self, is_number: bool) {
        self.trees.push(Tree::Leaf(self.count));
        self.numbers.extend(is_number.then_some(self.count));
        self.count += 1;
    }

    /// Says that the last of those is a complex tensor, whose parts lie along one more axis.
    pub fn mark_complex(&mut self) {
        let pairs = self.trees.pop().map(|leaf| ("pairs".into(), leaf));
        self.trees.push(Tree::Object { class: "torch.complex".into(), fields: pairs.into_iter().collect() });
    }

    /// Adds a value that the graph neither takes nor gives.
    pub fn constant(&mut self, value: &Arg) {
        self.trees.push(Tree::Constant(constant(value)));
    }
}

fn constant(value: &Arg) -> Constant {
    match value {
        Arg::AsBool(value) => Constant::Bool(*value),
        Arg::AsInt(value) => Constant::Int(*value),
        Arg::AsFloat(Float::Number(value)) => Constant::Float(*value),
        Arg::AsFloat(Float::Text(text)) => Constant::Float(text.parse().unwrap_or(f64::NAN)),
        Arg::AsString(text) => Constant::Text(text.clone()),
        Arg::One(inner) => constant(inner),
        _ => Constant::None,
    }
}

/// PyTorch's description of nested containers. A leaf has no type.
#[derive(Deserialize)]
struct Spec {
    #[serde(rename = "type")]
    container: Option<String>,
    context: Value,
    children_spec: Vec<Spec>,
}

fn text(key: &Value) -> String {
    key.as_str().map_or_else(|| key.to_string(), String::from)
}

fn dictionary_key(key: &Value) -> Constant {
    match key {
        Value::Null => Constant::None,
        Value::Bool(value) => Constant::Bool(*value),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| Constant::Float(number.as_f64().unwrap_or(f64::NAN)), Constant::Int)
        }
        other => Constant::Text(text(other)),
    }
}

impl Spec {
    fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<(u32, Self)>(text).ok().map(|(_, spec)| spec)
    }

    /// The keys of a dictionary or the fields of a class.
    fn keys(&self) -> Option<Vec<Value>> {
        let context: Value = serde_json::from_str(self.context.as_str()?).ok()?;
        let keys = context.as_array()?;
        let keys = keys.first().and_then(|fields| fields.as_array()).unwrap_or(keys);
        (keys.len() == self.children_spec.len()).then(|| keys.clone())
    }

    /// The name of a class. If an instance holds more than its fields, that *context* follows as JSON, in parentheses.
    fn class(&self, name: &str) -> String {
        let context = self.context.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let only_names = |keys: Vec<Value>| {
            keys.iter().all(Value::is_string) && (context == Some(json!(keys)) || context == Some(json!([keys, []])))
        };
        if self.keys().is_some_and(only_names) { name.into() } else { format!("{name}({})", self.context) }
    }

    fn paths(&self, path: Option<String>, found: &mut Vec<Option<String>>) {
        if self.container.is_none() {
            return found.push(path);
        }
        let keys = self.keys();
        for (position, child) in self.children_spec.iter().enumerate() {
            let key = keys.as_ref().map(|keys| text(&keys[position]));
            let inner = path.as_ref().map(|path| format!("{path}.{}", key.clone().unwrap_or(position.to_string())));
            child.paths(inner.or(key), found);
        }
    }

    fn tree(&self, module: &GraphModule, leaves: &mut dyn Iterator<Item = Tree>) -> Option<Tree> {
        let Some(container) = self.container.as_deref() else { return leaves.next() };
        let children: Vec<Tree> =
            self.children_spec.iter().map(|child| child.tree(module, leaves)).collect::<Option<_>>()?;
        let named = |names: Vec<String>, children: Vec<Tree>| {
            names.into_iter().chain((0..).map(|number: usize| number.to_string())).zip(children).collect()
        };
        let keyed = |keys: &[Value], children: Vec<Tree>| {
            (keys.len() == children.len()).then(|| Tree::Dict(keys.iter().map(dictionary_key).zip(children).collect()))
        };
        Some(match container.rsplit('.').next()? {
            "tuple" | "Size" => Tree::Tuple(children),
            "list" | "immutable_list" | "deque" => Tree::List(children),
            "dict" | "immutable_dict" | "OrderedDict" => {
                keyed(&serde_json::from_str::<Vec<Value>>(self.context.as_str()?).ok()?, children)?
            }
            "defaultdict" => keyed(self.context["dict_context"].as_array()?, children)?,
            "namedtuple" => {
                let class = self.context.as_str()?.to_owned();
                let names = module.treespec_namedtuple_fields.get(&class).map(|fields| fields.field_names.clone());
                Tree::NamedTuple { class, fields: named(names.unwrap_or_default(), children) }
            }
            // `torch.max` and its like return tuples with names that the file does not record.
            _ if container.starts_with("torch.return_types.") => Tree::Tuple(children),
            _ => {
                let names = self.keys().unwrap_or_default().iter().map(text).collect();
                Tree::Object { class: self.class(container), fields: named(names, children) }
            }
        })
    }
}

fn call_signature(module: &GraphModule) -> Option<&CallSignature> {
    module.module_call_graph.first()?.signature.as_ref()
}

/// The tree that a text describes, if it has just these leaves.
fn tree(module: &GraphModule, text: &str, leaves: Vec<Tree>) -> Option<Tree> {
    let mut leaves = leaves.into_iter();
    Spec::parse(text)?.tree(module, &mut leaves).filter(|_| leaves.next().is_none())
}

/// The parameters of `forward`, if the file records some that have just these leaves.
pub fn parameters(module: &GraphModule, leaves: Vec<Tree>) -> Option<Vec<Parameter>> {
    let signature = call_signature(module)?;
    let Tree::Tuple(pair) = tree(module, &signature.in_spec, leaves)? else { return None };
    let Ok([Tree::Tuple(positional), Tree::Dict(keywords)]) = <[Tree; 2]>::try_from(pair) else { return None };
    let mut parameters = Vec::new();
    for (position, tree) in positional.into_iter().enumerate() {
        let name = signature.forward_arg_names.as_ref().and_then(|names| names.get(position).cloned());
        parameters.push(Structure::parameter(name.unwrap_or_else(|| format!("input{position}")), false, tree));
    }
    for (key, tree) in keywords {
        let Constant::Text(name) = key else { return None };
        parameters.push(Structure::parameter(name, true, tree));
    }
    Some(parameters)
}

/// The structure, if the file records one that has just these leaves.
pub fn read(module: &GraphModule, inputs: Leaves, outputs: Leaves) -> Option<Structure> {
    let parameters = parameters(module, inputs.trees)?;
    let result = tree(module, &call_signature(module)?.out_spec, outputs.trees)?;
    Some(Structure { parameters, result, number_inputs: inputs.numbers, number_outputs: outputs.numbers })
}

/// The name of each of the model's own outputs that lies under a key, unless another has the same.
pub fn output_names(module: &GraphModule) -> Vec<Option<String>> {
    let mut found = Vec::new();
    if let Some(spec) = call_signature(module).and_then(|signature| Spec::parse(&signature.out_spec)) {
        spec.paths(None, &mut found);
    }
    let mut taken = HashSet::new();
    found.into_iter().map(|name| name.filter(|name| !name.is_empty() && taken.insert(name.clone()))).collect()
}
