//! One node, as its rule sees it.

use vitric_build::{Context, Tensor};
use vitric_ir::{DType, Result, Scalar, bail, ensure, error};

use crate::graph::{Reader, Scope};
use crate::proto::{Attribute, Graph, Node, kind};
use crate::weights;

/// What a name stands for.
#[derive(Clone)]
pub enum Item<'a> {
    /// An input that is left out, or an optional value without an element.
    Absent,
    Tensor(Tensor<'a>),
    Sequence(Vec<Tensor<'a>>),
}

impl<'a> Item<'a> {
    pub fn tensor(&self) -> Result<Tensor<'a>> {
        match self {
            Self::Tensor(tensor) => Ok(*tensor),
            Self::Absent => bail!(Invalid, "it is missing"),
            Self::Sequence(_) => bail!(Unsupported, "a sequence in place of a tensor"),
        }
    }

    pub fn sequence(self) -> Result<Vec<Tensor<'a>>> {
        if let Self::Sequence(tensors) = self { Ok(tensors) } else { bail!(Invalid, "expected a sequence") }
    }
}

pub struct Call<'a, 'c> {
    pub reader: &'c Reader<'a>,
    pub cx: &'a Context,
    pub scope: &'c Scope<'a, 'c>,
    pub node: &'a Node,
    /// The version of the operator's domain that the model imports.
    pub opset: i64,
    pub inputs: Vec<Item<'a>>,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
}

impl<'a> Call<'a, '_> {
    /// The operator, without its domain.
    pub fn operator(&self) -> &'a str {
        &self.node.op_type
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output.get(output).is_some_and(|name| !name.is_empty())
    }

    fn find(&self, name: &str) -> Option<&'a Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|(_, attribute)| *attribute)
    }

    /// Later versions of many operators take as an input what was an attribute, so either will do.
    pub fn input<T: FromInput<'a>>(&self, position: usize, name: &str) -> Result<T> {
        let rest = self.inputs.get(position..).unwrap_or_default();
        let bound = match (rest.first(), self.find(name)) {
            (None | Some(Item::Absent), Some(attribute)) => {
                T::from_inputs(&[Item::Tensor(self.as_constant(attribute)?)])
            }
            _ => T::from_inputs(rest),
        };
        bound.map_err(|error| error.at(format_args!("input `{name}`")))
    }

    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str, default: Option<T>) -> Result<T> {
        match self.find(name) {
            Some(attribute) => T::read(attribute).map_err(|error| error.at(format_args!("attribute `{name}`"))),
            None => default.or_else(T::absent).ok_or_else(|| error!(Invalid, "the attribute `{name}` is missing")),
        }
    }

    /// A constant vector.
    pub fn vector(&self, dtype: DType, elements: &[impl Into<Scalar> + Copy]) -> Tensor<'a> {
        let tensor = vitric_ir::Tensor::from_fn(dtype, vec![elements.len()], |at| elements[at].into());
        self.cx.tensor(self.cx.build(|b| b.constant(tensor)))
    }

    pub fn as_constant(&self, attribute: &'a Attribute) -> Result<Tensor<'a>> {
        Ok(match (attribute.kind, &attribute.tensor) {
            (kind::FLOAT, _) => self.cx.scalar(DType::F32, f64::from(attribute.float)),
            (kind::INT, _) => self.cx.scalar(DType::I64, attribute.int),
            (kind::FLOATS, _) => self.vector(DType::F32, &Vec::<f64>::read(attribute)?),
            (kind::INTS, _) => self.vector(DType::I64, &attribute.ints),
            (kind::TENSOR, Some(tensor)) => self.reader.constant(tensor)?,
            _ => bail!(Unsupported, "a constant of text, or a sparse one"),
        })
    }

    /// Lowers a subgraph in place.
    pub fn subgraph(&self, graph: &'a Graph, inputs: Vec<Item<'a>>) -> Result<Vec<Item<'a>>> {
        let (given, taken) = (inputs.len(), graph.input.len());
        ensure!(given == taken, Invalid, "a subgraph has {taken} inputs, and needs {given}");
        self.reader.graph(graph, graph.input.iter().map(|input| input.name.as_str()).zip(inputs).collect(), self.scope)
    }

    /// Lowers a subgraph of tensors inside a region that is open.
    pub fn region(&self, graph: &'a Graph, inputs: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let outside = self.reader.knowledge.borrow().read.clone();
        let results = self.subgraph(graph, inputs.iter().copied().map(Item::Tensor).collect());
        self.reader.knowledge.borrow_mut().read = outside;
        results?.iter().map(Item::tensor).collect()
    }
}

/// A type that a rule may give to an input.
pub trait FromInput<'a>: Sized {
    /// Whether it takes all remaining inputs.
    const IS_VARIADIC: bool = false;
    /// `rest` starts at the input's own position.
    fn from_inputs(rest: &[Item<'a>]) -> Result<Self>;
}

impl<'a> FromInput<'a> for Item<'a> {
    fn from_inputs(rest: &[Item<'a>]) -> Result<Self> {
        Ok(rest.first().cloned().unwrap_or(Self::Absent))
    }
}

impl<'a> FromInput<'a> for Tensor<'a> {
    fn from_inputs(rest: &[Item<'a>]) -> Result<Self> {
        Item::from_inputs(rest)?.tensor()
    }
}

impl<'a> FromInput<'a> for Option<Tensor<'a>> {
    fn from_inputs(rest: &[Item<'a>]) -> Result<Self> {
        rest.first().filter(|item| !matches!(item, Item::Absent)).map(Item::tensor).transpose()
    }
}

impl<'a, T: FromInput<'a>> FromInput<'a> for Vec<T> {
    const IS_VARIADIC: bool = true;
    fn from_inputs(rest: &[Item<'a>]) -> Result<Self> {
        rest.chunks(1).map(T::from_inputs).collect()
    }
}

/// A type that a rule may give to an attribute.
pub trait FromAttribute<'a>: Sized {
    fn read(attribute: &'a Attribute) -> Result<Self>;

    /// What it is if the node leaves it out and the rule gives no default.
    fn absent() -> Option<Self> {
        None
    }
}

/// An attribute without any effect on inference.
pub struct Unused;

fn count(number: i64) -> Result<usize> {
    ensure!((0..=i32::MAX.into()).contains(&number), Invalid, "{number} is out of range");
    Ok(number as usize)
}

fn text(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| error!(Invalid, "it is not UTF-8"))
}

macro_rules! attributes {
    ($($type:ty, $kind:ident, $absent:expr => |$attribute:ident| $read:expr;)+) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn read($attribute: &'a Attribute) -> Result<Self> {
                ensure!($attribute.kind == kind::$kind, Invalid, "expected the type {}", stringify!($kind));
                $read
            }

            fn absent() -> Option<Self> {
                $absent
            }
        }
    )+};
}

attributes! {
    i64, INT, None => |it| Ok(it.int);
    usize, INT, None => |it| count(it.int);
    bool, INT, Some(false) => |it| Ok(it.int != 0);
    DType, INT, None => |it| weights::dtype(it.int);
    f64, FLOAT, None => |it| Ok(it.float.into());
    &'a str, STRING, None => |it| text(&it.string);
    Vec<i64>, INTS, Some(Vec::new()) => |it| Ok(it.ints.clone());
    Vec<usize>, INTS, Some(Vec::new()) => |it| it.ints.iter().copied().map(count).collect();
    Vec<f64>, FLOATS, Some(Vec::new()) => |it| Ok(it.floats.iter().copied().map(f64::from).collect());
    Vec<&'a str>, STRINGS, Some(Vec::new()) => |it| it.strings.iter().map(|bytes| text(bytes)).collect();
}

impl<'a> FromAttribute<'a> for &'a Graph {
    fn read(attribute: &'a Attribute) -> Result<Self> {
        attribute.graph.as_deref().ok_or_else(|| error!(Invalid, "expected a graph"))
    }
}

impl<'a, T: FromAttribute<'a>> FromAttribute<'a> for Option<T> {
    fn read(attribute: &'a Attribute) -> Result<Self> {
        T::read(attribute).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl FromAttribute<'_> for Unused {
    fn read(_: &Attribute) -> Result<Self> {
        Ok(Self)
    }

    fn absent() -> Option<Self> {
        Some(Self)
    }
}

/// What a rule may give.
pub trait Outputs<'a> {
    fn items(self) -> Vec<Item<'a>>;
}

impl<'a> Outputs<'a> for Item<'a> {
    fn items(self) -> Vec<Item<'a>> {
        vec![self]
    }
}

impl<'a> Outputs<'a> for Tensor<'a> {
    fn items(self) -> Vec<Item<'a>> {
        vec![Item::Tensor(self)]
    }
}

impl<'a, T: Outputs<'a>> Outputs<'a> for Vec<T> {
    fn items(self) -> Vec<Item<'a>> {
        self.into_iter().flat_map(T::items).collect()
    }
}

impl<'a, const N: usize> Outputs<'a> for [Tensor<'a>; N] {
    fn items(self) -> Vec<Item<'a>> {
        self.to_vec().items()
    }
}
