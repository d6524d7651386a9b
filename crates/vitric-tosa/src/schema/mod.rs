//! The tables of a TOSA flatbuffer, which its JSON form shares.
//!
//! Both forms are read into [`Record`]s, and written from them, by walking the description here. `decode` and
//! `encode` go between records and a module.

mod decode;
mod encode;
pub mod flatbuffer;
pub mod json;
mod order;

use bytes::Bytes;
use vitric_ir::{DType, Result, bail};

pub use self::decode::decode;
pub use self::encode::encode;
use crate::module::Version;
use crate::table::{Kind, Operator};

/// The name and the layout of a field. Its position in its table is its number.
pub type Field = (&'static str, Layout);

/// How a field is stored.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Bool,
    I32,
    U64,
    Enum(Enum),
    Text,
    Bytes,
    I32s,
    Texts,
    Table(&'static [Field]),
    Tables(&'static [Field]),
    /// An operator's attributes. The field before it says whose they are.
    Attributes,
    /// Something that vitric has no use for.
    Skipped,
}

/// A set of names. They are numbered from 1, and 0 stands for none.
#[derive(Clone, Copy, Debug)]
pub enum Enum {
    Of(&'static [&'static str]),
    Operator,
    /// The only one that takes one byte, not four.
    AttributeTable,
}

impl Enum {
    pub fn name(self, number: i64) -> Option<String> {
        let index = usize::try_from(number).ok()?.checked_sub(1)?;
        Some(match (self, operator(number)) {
            // The schema's one departure from the specification's names.
            (Self::Of(names), _) => names.get(index)?.trim_end_matches("_NEIGHBOR").into(),
            (Self::Operator, Some(operator)) => operator.name().into(),
            (Self::Operator, None) => {
                let known = Operator::ALL.iter().filter(|operator| operator.number() < number).count();
                LATER_OPERATORS.split(' ').nth(index - known)?.into()
            }
            (Self::AttributeTable, operator) => format!("{:?}Attribute", operator?),
        })
    }

    pub fn number(self, name: &str) -> Option<i64> {
        match ((1..u8::MAX.into()).find(|&number| self.name(number).is_some_and(|own| own == name)), self) {
            (Some(number), _) => Some(number),
            _ if name == "UNKNOWN" || name == "NONE" => Some(0),
            // The table of a later operator, which is refused by the operator's name.
            (None, Self::AttributeTable) => Some(u8::MAX.into()),
            (None, _) => None,
        }
    }
}

/// The operators of the 1.1 draft that are not in the table, in the order of their numbers.
const LATER_OPERATORS: &str = "MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED CONV2D_BLOCK_SCALED \
    MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN";

#[rustfmt::skip]
const DTYPE: Enum = Enum::Of(&[
    "BOOL", "INT4", "INT8", "INT16", "INT32", "INT48", "FP32", "FP16", "BF16", "SHAPE", "FP8E4M3", "FP8E5M2",
    "FP6E2M3", "FP6E3M2", "FP4E2M1", "FP8UE8M0", "INT64", "MXINT8",
]);

#[rustfmt::skip]
const DTYPE_NUMBERS: [(DType, i64); 12] = [
    (DType::Bool, 1), (DType::I4, 2), (DType::I8, 3), (DType::I16, 4), (DType::I32, 5), (DType::I48, 6),
    (DType::F32, 7), (DType::F16, 8), (DType::BF16, 9), (DType::F8E4M3, 11), (DType::F8E5M2, 12), (DType::I64, 17),
];

const VERSION: &[Field] =
    &[("_major", Layout::I32), ("_minor", Layout::I32), ("_patch", Layout::I32), ("_draft", Layout::Bool)];

const TENSOR: &[Field] = &[
    ("name", Layout::Text),
    ("shape", Layout::I32s),
    ("type", Layout::Enum(DTYPE)),
    ("data", Layout::Bytes),
    ("variable", Layout::Bool),
    ("is_unranked", Layout::Bool),
    ("variable_name", Layout::Text),
    ("offset", Layout::U64),
    ("size", Layout::U64),
    ("scale_type", Layout::Enum(DTYPE)),
    ("scale_data", Layout::Skipped),
    ("block_shape", Layout::Skipped),
    ("scale_offset", Layout::Skipped),
    ("scale_size", Layout::Skipped),
];

const SHAPE: &[Field] = &[("name", Layout::Text), ("rank", Layout::I32), ("data", Layout::Bytes)];

const OPERATOR: &[Field] = &[
    ("op", Layout::Enum(Enum::Operator)),
    ("attribute_type", Layout::Enum(Enum::AttributeTable)),
    ("attribute", Layout::Attributes),
    ("inputs", Layout::Texts),
    ("outputs", Layout::Texts),
    ("location", Layout::Table(&[("text", Layout::Text)])),
];

const BLOCK: &[Field] = &[
    ("name", Layout::Text),
    ("operators", Layout::Tables(OPERATOR)),
    ("tensors", Layout::Tables(TENSOR)),
    ("inputs", Layout::Texts),
    ("outputs", Layout::Texts),
    ("shapes", Layout::Tables(SHAPE)),
];

const GRAPH: &[Field] = &[
    ("version", Layout::Table(VERSION)),
    ("regions", Layout::Tables(&[("name", Layout::Text), ("blocks", Layout::Tables(BLOCK))])),
    ("software_version", Layout::Skipped),
    ("compatibility", Layout::Skipped),
];

/// The operator that has a number.
fn operator(number: i64) -> Option<Operator> {
    Operator::ALL.iter().copied().find(|operator| operator.number() == number)
}

/// The fields of the attribute table that has a number. One of a later version is taken to have none.
fn attribute_fields(number: i64) -> Vec<Field> {
    let layout = |kind| match kind {
        Kind::Int => Layout::I32,
        Kind::Bool | Kind::Later => Layout::Bool,
        Kind::Ints(_) => Layout::I32s,
        Kind::Choice { names, .. } => Layout::Enum(Enum::Of(names)),
        Kind::Type => Layout::Enum(DTYPE),
        Kind::Element | Kind::Bytes => Layout::Bytes,
        Kind::Text | Kind::Graph => Layout::Text,
    };
    let attributes = operator(number).into_iter().flat_map(|operator| operator.signature().attributes);
    attributes.map(|attribute| (attribute.name, layout(attribute.kind))).collect()
}

/// The value of a field. A bool or an enum is a number.
#[derive(Clone, Debug)]
pub enum Item {
    Number(i64),
    Text(String),
    Bytes(Bytes),
    Numbers(Vec<i64>),
    Texts(Vec<String>),
    Table(Record),
    Tables(Vec<Record>),
}

/// The fields that a table has. One that it lacks reads as 0 or as empty.
#[derive(Clone, Debug, Default)]
pub struct Record(Vec<(&'static str, Item)>);

impl Record {
    fn get(&self, name: &str) -> Option<&Item> {
        self.0.iter().find(|(own, _)| *own == name).map(|(_, item)| item)
    }

    fn number_or(&self, name: &str, default: i64) -> i64 {
        if let Some(&Item::Number(number)) = self.get(name) { number } else { default }
    }

    fn number(&self, name: &str) -> i64 {
        self.number_or(name, 0)
    }

    fn text(&self, name: &str) -> &str {
        if let Some(Item::Text(text)) = self.get(name) { text } else { "" }
    }

    fn bytes(&self, name: &str) -> Bytes {
        if let Some(Item::Bytes(bytes)) = self.get(name) { bytes.clone() } else { Bytes::new() }
    }

    fn numbers(&self, name: &str) -> &[i64] {
        if let Some(Item::Numbers(numbers)) = self.get(name) { numbers } else { &[] }
    }

    fn texts(&self, name: &str) -> &[String] {
        if let Some(Item::Texts(texts)) = self.get(name) { texts } else { &[] }
    }

    fn table(&self, name: &str) -> &Record {
        static EMPTY: Record = Record(Vec::new());
        if let Some(Item::Table(table)) = self.get(name) { table } else { &EMPTY }
    }

    fn tables(&self, name: &str) -> &[Record] {
        if let Some(Item::Tables(tables)) = self.get(name) { tables } else { &[] }
    }

    /// The version of a graph, if it is one that can be read. Readers ask before they read anything else.
    fn version(&self) -> Result<Version> {
        let Some(Item::Table(version)) = self.get("version") else {
            bail!(File, "this is not a TOSA graph: it has no `version`")
        };
        let [major, minor, patch] = ["_major", "_minor", "_patch"].map(|part| version.number(part));
        Version { major, minor, patch, draft: version.number_or("_draft", 1) != 0 }.readable()
    }
}
