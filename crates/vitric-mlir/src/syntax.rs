//! What a file says, before any dialect gives it a meaning. Large literals stay slices of the text.
#![allow(missing_docs, reason = "each variant describes its fields")]

use std::collections::HashMap;
use std::fmt::{self, Write};

use crate::Position;

/// A type.
#[derive(Clone, Debug, PartialEq)]
pub enum Type<'a> {
    /// `tensor<2x?xf32>`. There are no `sizes` for `tensor<*xf32>`.
    Tensor { sizes: Option<Vec<Option<i64>>>, element: Box<Type<'a>> },
    /// `(inputs) -> results`.
    Function { inputs: Vec<Type<'a>>, results: Vec<Type<'a>> },
    /// Any other: `f32`, or `!tosa.shape` with the `body` `4`.
    Named { name: &'a str, body: &'a str },
}

/// Named attributes, in the order they were written.
pub type Dictionary<'a> = Vec<(String, Attribute<'a>)>;

/// An attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Attribute<'a> {
    /// A name without a value.
    Unit,
    /// A number as it is spelt, since only its user knows whether `0x7C00` is an integer or the bits of a float.
    Number(&'a str),
    /// A string, which need not be UTF-8, or a symbol's name.
    String(Vec<u8>),
    /// A bare word such as `true` or `f32`, or the body of a dialect's attribute: `IGNORE` in `#tosa.nan_mode<IGNORE>`.
    Word(&'a str),
    /// `[a, b]` or `array<i64: a, b>`.
    List(Vec<Attribute<'a>>),
    Dictionary(Dictionary<'a>),
    Type(Type<'a>),
    /// `dense<body> : ty`.
    Dense {
        body: &'a str,
        ty: Type<'a>,
    },
    /// `dense_resource<key> : ty`, whose data is in [`File::resources`].
    Resource {
        key: &'a str,
        ty: Type<'a>,
    },
}

/// A value that a region is given.
#[derive(Clone, Debug)]
pub struct Argument<'a> {
    /// The name, without `%`.
    pub name: &'a str,
    /// Absent for `%argument = %operand`, where it is the operand's.
    pub ty: Option<Type<'a>>,
}

/// A region of one block.
#[derive(Clone, Debug, Default)]
pub struct Region<'a> {
    pub arguments: Vec<Argument<'a>>,
    pub operations: Vec<Operation<'a>>,
}

/// An operation in its generic form, whichever way it was written.
///
/// In a custom form, `@symbol` becomes the attribute `sym_name`, `= value` becomes `initial_value`, a bare
/// literal becomes `value`, and an affine map becomes `shape_expressions`.
#[derive(Clone, Debug, Default)]
pub struct Operation<'a> {
    /// The name, with its dialect.
    pub name: &'a str,
    /// Each name without `%`, and how many results it stands for.
    pub results: Vec<(&'a str, usize)>,
    /// Each name without `%`, and the number after its `#`.
    pub operands: Vec<(&'a str, usize)>,
    /// Properties and attributes together.
    pub attributes: Dictionary<'a>,
    /// The types before the arrow. A custom form need not give one for each operand.
    pub operand_types: Vec<Type<'a>>,
    /// The types after the arrow or, in a custom form that has none, all the types.
    pub result_types: Vec<Type<'a>>,
    pub regions: Vec<Region<'a>>,
    /// What stands inside its `loc(...)`. See [`File::location`].
    pub location: &'a str,
    /// Where it starts.
    pub position: Position,
}

impl<'a> Operation<'a> {
    /// The attribute of that name.
    pub fn attribute(&self, name: &str) -> Option<&Attribute<'a>> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }
}

/// A whole file.
#[derive(Debug, Default)]
pub struct File<'a> {
    pub operations: Vec<Operation<'a>>,
    /// The hexadecimal digits of each resource. The first 8 are its alignment.
    pub resources: HashMap<&'a str, &'a str>,
    /// What each `#alias` of a location stands for.
    pub(crate) locations: HashMap<&'a str, &'a str>,
}

impl File<'_> {
    /// The location of an operation as text: empty if it is unknown, and without quotes if it is only a name.
    pub fn location(&self, operation: &Operation) -> String {
        let text = self.locations.get(operation.location).unwrap_or(&operation.location);
        match crate::cursor::unquote(text) {
            Some(name) => String::from_utf8_lossy(&name).into_owned(),
            None if *text == "unknown" => String::new(),
            None => (*text).to_owned(),
        }
    }
}

/// Displays bytes as a string literal.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for &byte in self.0 {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte.into())?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        f.write_char('"')
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Tensor { sizes: None, element } => write!(f, "tensor<*x{element}>"),
            Self::Tensor { sizes: Some(sizes), element } => {
                let size = |size: &Option<i64>| size.map_or("?x".into(), |size| format!("{size}x"));
                write!(f, "tensor<{}{element}>", sizes.iter().map(size).collect::<String>())
            }
            Self::Function { inputs, results } => write!(f, "({}) -> ({})", list(inputs), list(results)),
            Self::Named { name, body: "" } => f.write_str(name),
            Self::Named { name, body } => write!(f, "{name}<{body}>"),
        }
    }
}
