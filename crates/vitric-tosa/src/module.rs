//! A TOSA graph as a file states it, whatever the form of the file.

use std::collections::HashSet;
use std::fmt;

use itertools::Itertools;
use vitric_ir::{DType, Origin, Result, Rules, Scalar, Tensor, ensure};

use crate::table::Operator;

/// The version of the specification that a file names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub major: i64,
    pub minor: i64,
    pub patch: i64,
    pub draft: bool,
}

impl Version {
    pub const RELEASE: Self = Self { major: 1, minor: 0, patch: 2, draft: false };
    /// The first version with `i64` and the shape operators.
    pub const NEXT: Self = Self { major: 1, minor: 1, patch: 0, draft: true };

    /// Refuses a version whose files would be misread. Version 1.1 only adds to 1.0.
    pub fn readable(self) -> Result<Self> {
        let known = self.major == 1 && (0..=Self::NEXT.minor).contains(&self.minor);
        ensure!(known, Unsupported, "this file is TOSA {self}, and vitric reads TOSA 1.0");
        Ok(self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}{}", self.major, self.minor, self.patch, if self.draft { " draft" } else { "" })
    }
}

/// The type that a file gives a tensor or a shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub dtype: DType,
    /// Absent if the rank is not known. So is each size that is not known.
    pub sizes: Option<Vec<Option<i64>>>,
    /// Whether this is a shape, which is held as a vector of `i64`.
    pub is_shape: bool,
}

impl Declared {
    pub fn shape(length: i64) -> Self {
        Self { dtype: DType::I64, sizes: Some(vec![Some(length)]), is_shape: true }
    }

    /// The sizes, if all are known and none is negative.
    pub fn known_sizes(&self) -> Option<Vec<usize>> {
        self.sizes.as_ref()?.iter().map(|size| usize::try_from((*size)?).ok()).collect()
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Option<i64>| size.map_or("?".into(), |size| size.to_string());
        let sizes = self.sizes.as_ref().map_or("*".into(), |sizes| sizes.iter().map(size).join(", "));
        if self.is_shape { write!(f, "shape[{sizes}]") } else { write!(f, "{}[{sizes}]", self.dtype) }
    }
}

/// A position in [`Module::values`].
pub type Id = usize;

/// A tensor or a shape. Its name need not be unique.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub name: String,
    pub ty: Declared,
}

/// The value of an attribute. [`crate::table::Kind`] says which variant each has.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Int(i64),
    Bool(bool),
    Ints(Vec<i64>),
    Choice(&'static str),
    Type(DType),
    Element(Scalar),
    Bytes(Vec<u8>),
}

/// One use of an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub operator: Operator,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    /// A value for each of the operator's attributes, except its graphs.
    pub settings: Vec<(&'static str, Setting)>,
    /// The graphs of `COND_IF` and `WHILE_LOOP`.
    pub blocks: Vec<Block>,
    /// The values of `CONST` and `CONST_SHAPE`. One element may stand for a large tensor that is the same throughout.
    pub constant: Option<Tensor>,
    /// For `VARIABLE_READ` and `VARIABLE_WRITE`, a position in [`Module::variables`].
    pub variable: usize,
    /// What the file says of the operator's source.
    pub location: String,
    /// Where it is in the file.
    pub place: String,
}

impl Operation {
    /// The setting of a `CONST` that has no values, but the name of an MLIR resource.
    pub const RESOURCE: &str = "resource";

    pub fn new(operator: Operator, inputs: Vec<Id>, outputs: Vec<Id>, place: String) -> Self {
        let (settings, blocks, location) = Default::default();
        Self { operator, inputs, outputs, settings, blocks, constant: None, variable: 0, location, place }
    }

    pub fn setting(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|(own, _)| *own == name).map(|(_, setting)| setting)
    }

    /// A list attribute, which is empty if the operator has none of that name.
    pub fn ints(&self, name: &str) -> &[i64] {
        if let Some(Setting::Ints(values)) = self.setting(name) { values } else { &[] }
    }

    pub fn axis(&self) -> i64 {
        if let Some(&Setting::Int(axis)) = self.setting("axis") { axis } else { 0 }
    }

    pub fn flag(&self, name: &str) -> bool {
        self.setting(name) == Some(&Setting::Bool(true))
    }

    pub fn chose(&self, name: &str, choice: &'static str) -> bool {
        self.setting(name) == Some(&Setting::Choice(choice))
    }

    pub fn element(&self, name: &str) -> Scalar {
        if let Some(&Setting::Element(value)) = self.setting(name) { value } else { Scalar::Int(0) }
    }

    pub fn bytes(&self, name: &str) -> &[u8] {
        if let Some(Setting::Bytes(bytes)) = self.setting(name) { bytes } else { &[] }
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.bytes(name)).into()
    }
}

/// Operations in the order they run. Each uses only values that are defined before it, here or in a block around it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub inputs: Vec<Id>,
    pub operations: Vec<Operation>,
    pub outputs: Vec<Id>,
}

/// State that lasts from call to call.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub ty: Declared,
    /// As [`Operation::constant`].
    pub initial: Option<Tensor>,
}

/// A whole file. Its names are resolved, but nothing else has been checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// Only MLIR may state none.
    pub version: Option<Version>,
    pub values: Vec<Declaration>,
    pub variables: Vec<Variable>,
    pub main: Block,
}

impl Module {
    /// Whether the file may use what the 1.1 draft adds.
    pub fn admits_draft(&self) -> bool {
        self.version.is_none_or(|version| version.minor > 0)
    }

    pub fn declare(&mut self, name: impl Into<String>, ty: Declared) -> Id {
        self.values.push(Declaration { name: name.into(), ty });
        self.values.len() - 1
    }

    pub fn origin(&self, operation: &Operation) -> Origin {
        let Operation { place, location, .. } = operation;
        Origin {
            operator: operation.operator.name().into(),
            name: operation.outputs.first().map_or_else(String::new, |&output| self.values[output].name.clone()),
            module: String::new(),
            source: if location.is_empty() { place.clone() } else { format!("{place}, from {location}") },
            rules: Rules::Tosa,
        }
    }
}

/// Hands out names, none of them twice.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// `wanted` if it is free, and else a name that starts with it.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.0.insert(name.clone()) {
            name = format!("{name}_{}", self.0.len());
        }
        name
    }

    pub fn release(&mut self, name: &str) {
        self.0.remove(name);
    }
}

/// What a file uses that is not TOSA 1.0. Readers collect it all, so that one message can name it.
#[derive(Default)]
pub struct Lacks(std::collections::BTreeSet<String>);

impl Lacks {
    pub fn add(&mut self, what: String) {
        self.0.insert(what);
    }

    pub fn refuse(&self, version: Option<Version>) -> Result<()> {
        let file = version.map_or("this file".into(), |version| format!("this TOSA {version} file"));
        let lacks = self.0.iter().format(", ");
        ensure!(self.0.is_empty(), Unsupported, "vitric runs TOSA 1.0, which lacks what {file} uses: {lacks}");
        Ok(())
    }
}
