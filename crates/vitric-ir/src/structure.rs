//! How the source model nests its arguments and its result, which the graph takes and gives flattened.

use std::fmt;

/// A value that was fixed when the model was exported.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constant {
    /// Python's `None`.
    None,
    /// A bool.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(String),
}

/// An argument or a result: nested containers of tensors and numbers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Tree {
    /// The input or the output at this position.
    Leaf(usize),
    /// A value that is the same in every call.
    Constant(Constant),
    /// A tuple.
    Tuple(Vec<Tree>),
    /// A list.
    List(Vec<Tree>),
    /// A dictionary, in the order of its keys.
    Dict(Vec<(Constant, Tree)>),
    /// A tuple whose elements have names.
    NamedTuple {
        /// The name that the file gives its class.
        class: String,
        /// The elements.
        fields: Vec<(String, Tree)>,
    },
    /// An instance of any other class, such as a dataclass. Fields without names are numbered from 0.
    Object {
        /// The name that the file gives its class.
        class: String,
        /// The fields.
        fields: Vec<(String, Tree)>,
    },
}

/// One parameter of the source model's function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Whether it was passed by name at export. Those that were come last.
    pub keyword: bool,
    /// The inputs that it is made of.
    pub tree: Tree,
}

/// The source model's own view of a graph's inputs and outputs. The leaves on each side count up from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Structure {
    /// What it takes.
    pub parameters: Vec<Parameter>,
    /// What it gives.
    pub result: Tree,
    /// The positions of the inputs that are plain numbers and not tensors.
    pub number_inputs: Vec<usize>,
    /// The same for the outputs.
    pub number_outputs: Vec<usize>,
}

impl Structure {
    /// A parameter. [`Parameter`] is public, so it has no constructor of its own.
    pub fn parameter(name: String, keyword: bool, tree: Tree) -> Parameter {
        Parameter { name, keyword, tree }
    }
}

impl Tree {
    /// Each [`Tree::Leaf`] and [`Tree::Constant`], from first to last.
    pub fn leaves(&self) -> Vec<&Tree> {
        match self {
            Self::Leaf(_) | Self::Constant(_) => vec![self],
            Self::Tuple(items) | Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Dict(entries) => entries.iter().flat_map(|(_, tree)| tree.leaves()).collect(),
            Self::NamedTuple { fields, .. } | Self::Object { fields, .. } => {
                fields.iter().flat_map(|(_, tree)| tree.leaves()).collect()
            }
        }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}
