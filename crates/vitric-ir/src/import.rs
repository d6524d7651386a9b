//! What a reader makes of a model file.

use std::collections::BTreeMap;

use crate::{Graph, Structure};

/// A model as it was read.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// If anything is `unsupported`, only the inputs and the types of the outputs mean something.
    pub graph: Graph,
    /// How the source model nests its inputs and outputs, if it does.
    pub structure: Option<Structure>,
    /// The kind and version of the file, such as `PyTorch 2.16 export`.
    pub format: String,
    /// How often each operator of the source format occurs.
    pub operators: BTreeMap<String, usize>,
    /// What the format says the model needs, as a heading and a text: TOSA's profiles, extensions and level.
    pub needs: Vec<(String, String)>,
    /// What the model calls its symbols, where it names them.
    pub size_names: BTreeMap<u32, String>,
    /// Each thing that vitric lacks, with every module or location where the model uses it.
    pub unsupported: BTreeMap<String, Vec<String>>,
}
