//! What a model's weights take, and which of its products have no fast kernel.

use itertools::Itertools;
use vitric_ir::{Op, Result};

use crate::Model;

impl Model {
    /// The constants of all functions, each once.
    pub(crate) fn constants(&self) -> impl Iterator<Item = &vitric_ir::Tensor> {
        let nodes = self.functions.iter().flat_map(|function| function.import.graph.main.all_nodes());
        let tensors = nodes.filter_map(|node| if let Op::Const(tensor) = &node.op { Some(tensor) } else { None });
        tensors.unique_by(|tensor| (tensor.bytes().as_ptr().addr(), tensor.bytes().len()))
    }

    /// The size of the model's constants, for each dtype that it has any of.
    pub fn weight_bytes(&self) -> Vec<(crate::DType, usize)> {
        let sizes = self.constants().map(|tensor| (tensor.dtype(), tensor.bytes().len()));
        sizes.into_grouping_map().sum().into_iter().sorted().collect()
    }

    /// For people to read: each product or convolution whose dtypes no fast kernel takes. Those are many times slower.
    pub fn untuned_products(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for function in self.functions.iter().filter(|function| function.import.unsupported.is_empty()) {
            let graph = vitric_passes::sign_bytes(&vitric_passes::form_quantised_products(&function.import.graph)?)?;
            lines.extend(vitric_plan::untuned_products(&graph).into_iter().map(|node| {
                let [a, b] = [0, 1].map(|side| graph.ty(node.operands[side]).dtype);
                format!("{a} times {b} in {}", node.origin)
            }));
        }
        Ok(lines)
    }
}
