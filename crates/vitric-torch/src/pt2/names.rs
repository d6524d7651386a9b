//! The names by which users know a model's nodes and outputs.

use std::collections::HashSet;

use serde::Deserialize;
use vitric_ir::Origin;

use super::schema::{GraphModule, Node};

/// A node's operator, such as `aten.add.Tensor`.
pub fn operator(node: &Node) -> &str {
    node.target.strip_prefix("torch.ops.").unwrap_or(&node.target)
}

/// Where a node came from.
pub fn origin(node: &Node) -> Origin {
    let output = node.outputs.iter().flat_map(|output| output.names()).flatten().next();
    // Each module on the stack is `key,path,class`.
    let module = node.metadata.nn_module_stack.rsplit(';').next().and_then(|module| module.split(',').nth(1));
    Origin {
        operator: operator(node).into(),
        name: node.name.as_deref().or(output).unwrap_or_default().into(),
        module: module.unwrap_or_default().into(),
        source: source(&node.metadata.stack_trace).unwrap_or_default(),
        ..Origin::default()
    }
}

/// The innermost line of a stack trace that is neither PyTorch's own nor generated.
fn source(trace: &str) -> Option<String> {
    let mut frames =
        trace.lines().rev().filter_map(|line| line.trim().strip_prefix("File \"")?.split_once("\", line "));
    let foreign = |file: &str| file.starts_with('<') || file.contains("-packages/torch/");
    let (file, rest) = frames.clone().find(|(file, _)| !foreign(file)).or_else(|| frames.next())?;
    Some(format!("{}:{}", file.rsplit("-packages/").next()?, rest.split(',').next()?))
}

/// PyTorch's description of nested containers. A leaf has no type.
#[derive(Deserialize)]
struct Tree {
    #[serde(rename = "type")]
    container: Option<String>,
    context: serde_json::Value,
    children_spec: Vec<Tree>,
}

impl Tree {
    /// The keys of a dictionary or the fields of a class.
    fn keys(&self) -> Option<Vec<String>> {
        let context: serde_json::Value = serde_json::from_str(self.context.as_str()?).ok()?;
        let keys = context.as_array()?;
        let keys = keys.first().and_then(|fields| fields.as_array()).unwrap_or(keys);
        let keys = keys.iter().map(|key| key.as_str().map_or_else(|| key.to_string(), String::from));
        Some(keys.collect()).filter(|keys: &Vec<String>| keys.len() == self.children_spec.len())
    }

    fn leaves(&self, path: Option<String>, found: &mut Vec<Option<String>>) {
        if self.container.is_none() {
            return found.push(path);
        }
        let keys = self.keys();
        for (position, child) in self.children_spec.iter().enumerate() {
            let key = keys.as_ref().map(|keys| keys[position].clone());
            let inner = path.as_ref().map(|path| format!("{path}.{}", key.clone().unwrap_or(position.to_string())));
            child.leaves(inner.or(key), found);
        }
    }
}

/// The name of each of the model's own outputs that lies under a key, unless another has the same.
pub fn outputs(module: &GraphModule) -> Vec<Option<String>> {
    let signature = module.module_call_graph.first().and_then(|call| call.signature.as_ref());
    let mut found = Vec::new();
    if let Some((_, tree)) =
        signature.and_then(|signature| serde_json::from_str::<(u32, Tree)>(&signature.out_spec).ok())
    {
        tree.leaves(None, &mut found);
    }
    let mut taken = HashSet::new();
    found.into_iter().map(|name| name.filter(|name| !name.is_empty() && taken.insert(name.clone()))).collect()
}
