//! The names by which users know a model's nodes.

use vitric_ir::Origin;

use super::schema::Node;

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
