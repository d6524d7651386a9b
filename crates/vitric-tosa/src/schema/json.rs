//! Records in and out of the JSON that `flatc` makes of a flatbuffer.

use std::fmt;
use std::io::{self, Write};

use itertools::Itertools;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use vitric_ir::{Result, error};

use super::{Field, GRAPH, Item, Layout, Record, attribute_fields};
use crate::table::Operator;

pub fn read(bytes: &[u8]) -> Result<Record> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let pass = |fields| {
        let mut json = serde_json::Deserializer::from_slice(bytes);
        let record = json.deserialize_map(fields).and_then(|record| json.end().map(|()| record));
        record.map_err(|error| error!(File, "this is not TOSA as JSON: {error}"))
    };
    pass(Fields { fields: &GRAPH[..1], others: Others::Skip })?.version()?;
    pass(Fields { fields: GRAPH, others: Others::Refuse })
}

/// What is done with a key that is not among the fields.
#[derive(Clone, Copy, PartialEq)]
enum Others {
    Refuse,
    Skip,
    /// It is noted, and refused later unless its whole operator is.
    Note,
}

/// Reads a table.
#[derive(Clone, Copy)]
struct Fields<'a> {
    fields: &'a [Field],
    others: Others,
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let mut record = Record::default();
        while let Some(key) = map.next_key::<String>()? {
            match self.fields.iter().find(|(name, _)| *name == key) {
                Some(&(name, _)) if record.get(name).is_some() => return Err(de::Error::duplicate_field(name)),
                Some(&(name, layout)) => record.0.extend(map.next_value_seed(layout)?.map(|item| (name, item))),
                None if self.others == Others::Refuse => return Err(de::Error::custom(format!("unknown key `{key}`"))),
                None => {
                    map.next_value::<IgnoredAny>()?;
                    record.0.extend((self.others == Others::Note).then_some(("", Item::Text(key))));
                }
            }
        }
        Ok(record)
    }
}

impl<'de> DeserializeSeed<'de> for Fields<'_> {
    type Value = Record;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Record, D::Error> {
        json.deserialize_map(self)
    }
}

/// Reads a list of tables.
struct List(Fields<'static>);

impl<'de> Visitor<'de> for List {
    type Value = Vec<Record>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Record>, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self.0).transpose()).collect()
    }
}

impl<'de> DeserializeSeed<'de> for Layout {
    type Value = Option<Item>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Option<Item>, D::Error> {
        let strictly = |fields| Fields { fields, others: Others::Refuse };
        Ok(Some(match self {
            Self::Bool => Item::Number(bool::deserialize(json)?.into()),
            Self::I32 => Item::Number(i32::deserialize(json)?.into()),
            Self::U64 => Item::Number(u64::deserialize(json)? as i64),
            Self::Enum(names) => {
                let value = serde_json::Value::deserialize(json)?;
                let number = value.as_str().map_or(value.as_i64(), |name| names.number(name));
                Item::Number(number.ok_or_else(|| de::Error::custom(format!("unknown name {value}")))?)
            }
            Self::Text => Item::Text(String::deserialize(json)?),
            Self::Bytes => Item::Bytes(Vec::<u8>::deserialize(json)?.into()),
            Self::I32s => Item::Numbers(Vec::<i32>::deserialize(json)?.into_iter().map_into().collect()),
            Self::Texts => Item::Texts(Vec::deserialize(json)?),
            Self::Table(fields) => Item::Table(strictly(fields).deserialize(json)?),
            Self::Tables(fields) => Item::Tables(json.deserialize_seq(List(strictly(fields)))?),
            Self::Attributes => {
                // Keys may come in any order, so the operator may not be known yet. A name has one layout in all.
                let fields =
                    Operator::ALL.iter().flat_map(|operator| attribute_fields(operator.number())).collect_vec();
                Item::Table(Fields { fields: &fields, others: Others::Note }.deserialize(json)?)
            }
            Self::Skipped => return IgnoredAny::deserialize(json).map(|_| None),
        }))
    }
}

pub fn write(graph: &Record, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Table(graph, GRAPH))?;
    writeln!(out)
}

/// Writes a table.
struct Table<'a>(&'a Record, &'a [Field]);

/// Writes a field of the record.
struct Value<'a>(&'a Item, Layout, &'a Record);

impl Serialize for Table<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Self(record, fields) = *self;
        json.collect_map(
            fields.iter().filter_map(|&(name, layout)| Some((name, Value(record.get(name)?, layout, record)))),
        )
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (Item::Number(number), Layout::Bool) => json.serialize_bool(*number != 0),
            (Item::Number(number), Layout::Enum(names)) => names.name(*number).serialize(json),
            (Item::Number(number), _) => number.serialize(json),
            (Item::Text(text), _) => text.serialize(json),
            (Item::Bytes(bytes), _) => json.serialize_bytes(bytes),
            (Item::Numbers(numbers), _) => numbers.serialize(json),
            (Item::Texts(texts), _) => texts.serialize(json),
            (Item::Table(table), Layout::Table(fields)) => Table(table, fields).serialize(json),
            (Item::Table(table), _) => Table(table, &attribute_fields(self.2.number("attribute_type"))).serialize(json),
            (Item::Tables(tables), Layout::Tables(fields)) => json.collect_seq(tables.iter().map(|t| Table(t, fields))),
            (Item::Tables(_), _) => unreachable!("only a list of tables is given one"),
        }
    }
}
