//! The reader of `.pt2` files, which `torch.export.save` and `package_pt2` write.

mod archive;
mod control;
mod expression;
mod guards;
mod liveness;
mod names;
mod nodes;
mod programs;
mod schema;
mod signature;
mod structure;
mod symbols;
mod weights;

use std::collections::{BTreeMap, BTreeSet};

use vitric_ir::{Import, Result};

pub use control::HIGHER_ORDER;
pub use programs::{Selection, read, read_programs};

use crate::context::Context;
use archive::Archive;
use structure::Leaves;
use symbols::Symbols;

/// One pass over a program.
struct Reader<'a> {
    cx: &'a Context,
    archive: &'a Archive,
    symbols: Symbols<'a>,
    unsupported: BTreeMap<String, Vec<String>>,
    /// Whether the current node lies in a graph that nothing needs.
    is_dead: bool,
    inputs: Leaves,
    outputs: Leaves,
}

/// Lowers one program. The buffers named in `variables` become variables, and so do all that it writes to.
fn lower_program(archive: &Archive, mut variables: BTreeSet<String>) -> Result<Import> {
    // Nothing in the file says which buffers the program writes to. Lowering finds out, and if there are any it
    // starts again with those as variables.
    loop {
        let cx = Context::default();
        let symbols = Symbols::new(&archive.program.range_constraints);
        let mut reader = Reader {
            cx: &cx,
            archive,
            symbols,
            unsupported: BTreeMap::new(),
            is_dead: false,
            inputs: Leaves::default(),
            outputs: Leaves::default(),
        };
        let written = reader.program(&variables)?;
        if written.is_subset(&variables) {
            let (major, minor) = archive.program.version();
            let mut operators = BTreeMap::new();
            count_operators(&archive.program.graph_module.graph, &mut operators);
            let Reader { unsupported, inputs, outputs, .. } = reader;
            let structure = structure::read(&archive.program.graph_module, inputs, outputs);
            let graph = cx.finish();
            let size_names = axis_names(&graph);
            let format = format!("PyTorch {major}.{minor} export");
            return Ok(Import { graph, structure, format, operators, unsupported, size_names, ..Import::default() });
        }
        variables.extend(written);
    }
}

/// PyTorch does not save the names of dynamic sizes, so each is named after the first axis of an input that has it.
fn axis_names(graph: &vitric_ir::Graph) -> BTreeMap<u32, String> {
    let mut names = BTreeMap::new();
    for (input, &parameter) in graph.inputs.iter().zip(&graph.main.parameters) {
        for (axis, size) in graph.ty(parameter).shape.iter().enumerate() {
            if let Some(vitric_ir::Atom::Symbol { id, .. }) = size.as_atom() {
                names.entry(*id).or_insert_with(|| format!("{}.shape[{axis}]", input.name));
            }
        }
    }
    names
}

fn count_operators(graph: &schema::Graph, counts: &mut BTreeMap<String, usize>) {
    for node in &graph.nodes {
        *counts.entry(names::operator(node).into()).or_default() += 1;
        control::subgraphs(node).into_iter().for_each(|inner| count_operators(inner, counts));
    }
}
