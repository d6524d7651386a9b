//! Records in and out of a flatbuffer.

use std::io::{self, Write};

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};
use vitric_ir::limits::check_operators;
use vitric_ir::{Result, ensure, error};

use super::{Enum, Field, GRAPH, Item, Layout, Record, attribute_fields};

const IDENTIFIER: &str = "TOSA";
/// How much more than its own size a file may stand for, by referring to one thing many times.
const SHARING: usize = 64;
/// The most tensor data that is written inside the flatbuffer, whose offsets reach 2 GB.
const INLINE_BYTES: usize = (1 << 31) - (1 << 26);
const ALIGNMENT: usize = 8;

/// Every offset is checked as it is followed, so that a message can say where a file is damaged.
struct Reader<'a> {
    bytes: &'a Bytes,
    budget: usize,
}

pub fn read(bytes: &Bytes) -> Result<Record> {
    let identified = bytes.get(4..8) == Some(IDENTIFIER.as_bytes());
    ensure!(identified, File, "this is not a TOSA flatbuffer: bytes 4 to 7 are not `{IDENTIFIER}`");
    let mut reader = Reader { bytes, budget: bytes.len().saturating_mul(SHARING) };
    let root = reader.follow(0)?;
    reader.table(root, &GRAPH[..1])?.version()?;
    reader.table(root, GRAPH)
}

impl Reader<'_> {
    fn slice(&self, at: usize, length: usize) -> Result<&[u8]> {
        let size = self.bytes.len();
        let slice = self.bytes.get(at..).and_then(|rest| rest.get(..length));
        slice.ok_or_else(|| error!(File, "the file is damaged: {length} bytes at byte {at} lie past its end at {size}"))
    }

    fn unsigned(&self, at: usize, size: usize) -> Result<usize> {
        Ok(self.slice(at, size)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    fn signed(&self, at: usize) -> Result<i64> {
        Ok((self.unsigned(at, 4)? as i32).into())
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at + self.unsigned(at, 4)?)
    }

    /// The bytes of the vector that the offset `at` refers to.
    fn vector(&mut self, at: usize, element: usize) -> Result<std::ops::Range<usize>> {
        let start = self.follow(at)?;
        let length = self.slice(start + 4, self.unsigned(start, 4)? * element)?.len();
        ensure!(length <= self.budget, File, "the file is damaged: what is at byte {start} is used too many times");
        self.budget -= length;
        Ok(start + 4..start + 4 + length)
    }

    fn each<T>(&mut self, at: usize, mut item: impl FnMut(&mut Self, usize) -> Result<T>) -> Result<Vec<T>> {
        self.vector(at, 4)?.step_by(4).map(|at| item(self, at)).collect()
    }

    fn text(&mut self, at: usize) -> Result<String> {
        let range = self.vector(at, 1)?;
        let text = str::from_utf8(&self.bytes[range.clone()]).map(str::to_owned);
        text.map_err(|_| error!(File, "the file is damaged: the text at byte {} is not UTF-8", range.start))
    }

    fn table(&mut self, at: usize, fields: &[Field]) -> Result<Record> {
        let directory = usize::try_from(at as i64 - self.signed(at)?)
            .map_err(|_| error!(File, "the file is damaged: the table at byte {at} refers to before its start"))?;
        let present = self.unsigned(directory, 2)?.saturating_sub(4) / 2;
        let mut record = Record::default();
        for (number, &(name, layout)) in fields.iter().enumerate().take(present) {
            let offset = self.unsigned(directory + 4 + 2 * number, 2)?;
            if offset != 0 {
                if name == "operators" {
                    check_operators(self.unsigned(self.follow(at + offset)?, 4)?)?;
                }
                let item = self.field(at + offset, layout, &record)?;
                record.0.extend(item.map(|item| (name, item)));
            }
        }
        Ok(record)
    }

    fn field(&mut self, at: usize, layout: Layout, earlier: &Record) -> Result<Option<Item>> {
        Ok(Some(match layout {
            Layout::Bool | Layout::Enum(Enum::AttributeTable) => Item::Number(self.unsigned(at, 1)? as i64),
            Layout::I32 | Layout::Enum(_) => Item::Number(self.signed(at)?),
            Layout::U64 => Item::Number(self.unsigned(at, 8)? as i64),
            Layout::Text => Item::Text(self.text(at)?),
            Layout::Bytes => Item::Bytes(self.bytes.slice(self.vector(at, 1)?)),
            Layout::I32s => Item::Numbers(self.each(at, |reader, at| reader.signed(at))?),
            Layout::Texts => Item::Texts(self.each(at, Self::text)?),
            Layout::Table(fields) => Item::Table(self.table(self.follow(at)?, fields)?),
            Layout::Tables(fields) => {
                Item::Tables(self.each(at, |reader, at| reader.table(reader.follow(at)?, fields))?)
            }
            Layout::Attributes => {
                Item::Table(self.table(self.follow(at)?, &attribute_fields(earlier.number("attribute_type")))?)
            }
            Layout::Skipped => return Ok(None),
        }))
    }
}

pub fn write(graph: Record, out: &mut dyn Write) -> io::Result<()> {
    write_with_limit(graph, INLINE_BYTES, out)
}

/// If there are more than `limit` bytes of tensor data, they go behind the flatbuffer.
pub(super) fn write_with_limit(mut graph: Record, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    let data: Vec<Bytes> = tensors(&mut graph).map(|tensor| tensor.bytes("data")).collect();
    let bytes = data.iter().map(Bytes::len).sum::<usize>();
    if bytes <= limit {
        return out.write_all(build(&graph, bytes).finished_data());
    }
    let mut place = |mut offset: usize| {
        for (tensor, data) in tensors(&mut graph).zip(&data).filter(|(_, data)| !data.is_empty()) {
            tensor.0.retain(|(name, _)| !["data", "offset", "size"].contains(name));
            let numbers = [("offset", offset), ("size", data.len())].map(|(name, n)| (name, Item::Number(n as i64)));
            tensor.0.extend(numbers.into_iter().chain([("data", Item::Bytes(Bytes::new()))]));
            offset += data.len().next_multiple_of(ALIGNMENT);
        }
        build(&graph, 0)
    };
    // The length of the flatbuffer does not depend on the offsets in it, so a first one tells where the data starts.
    let start = place(0).finished_data().len().next_multiple_of(ALIGNMENT);
    let head = place(start);
    [head.finished_data()].into_iter().chain(data.iter().map(|data| &data[..])).try_for_each(|part| {
        out.write_all(part)?;
        out.write_all(&[0; ALIGNMENT][..padding(part.len())])
    })
}

fn padding(length: usize) -> usize {
    length.next_multiple_of(ALIGNMENT) - length
}

fn tensors(graph: &mut Record) -> impl Iterator<Item = &mut Record> {
    fn tables<'r>(record: &'r mut Record, name: &str) -> &'r mut [Record] {
        match record.0.iter_mut().find(|(own, _)| *own == name) {
            Some((_, Item::Tables(tables))) => tables,
            _ => &mut [],
        }
    }
    let blocks = tables(graph, "regions").iter_mut().flat_map(|region| tables(region, "blocks"));
    blocks.flat_map(|block| tables(block, "tensors"))
}

/// The buffer starts with room for the `data` and more, since it copies all that it holds whenever it grows.
fn build(graph: &Record, data: usize) -> FlatBufferBuilder<'static> {
    let mut builder = FlatBufferBuilder::with_capacity((data + data / 8).min(flatbuffers::FLATBUFFERS_MAX_BUFFER_SIZE));
    let root = build_table(&mut builder, graph, GRAPH);
    builder.finish(root, Some(IDENTIFIER));
    builder
}

type Offset = WIPOffset<UnionWIPOffset>;

fn build_table(builder: &mut FlatBufferBuilder, record: &Record, fields: &[Field]) -> Offset {
    let child = |&(name, layout): &Field| build_child(builder, record.get(name)?, layout, record);
    let children: Vec<Option<Offset>> = fields.iter().map(child).collect();
    let start = builder.start_table();
    for (number, (&(name, layout), child)) in (0..).zip(fields.iter().zip(children)) {
        let slot = field_index_to_field_offset(number);
        match (child, record.get(name), layout) {
            (Some(child), ..) => builder.push_slot_always(slot, child),
            (_, Some(&Item::Number(value)), Layout::Bool | Layout::Enum(Enum::AttributeTable)) => {
                builder.push_slot_always(slot, value as u8);
            }
            (_, Some(&Item::Number(value)), Layout::U64) => builder.push_slot_always(slot, value),
            (_, Some(&Item::Number(value)), _) => builder.push_slot_always(slot, value as i32),
            _ => {}
        }
    }
    builder.end_table(start).as_union_value()
}

/// Writes a field that is stored outside its table.
fn build_child(builder: &mut FlatBufferBuilder, item: &Item, layout: Layout, parent: &Record) -> Option<Offset> {
    let offsets: Vec<Offset> = match (item, layout) {
        (Item::Text(text), _) => return Some(builder.create_string(text).as_union_value()),
        (Item::Bytes(bytes), _) => {
            // The builder works backwards. A word and then padding leave the first byte aligned for any dtype.
            if !bytes.is_empty() {
                builder.push(0u64);
                (0..padding(bytes.len())).for_each(|_| _ = builder.push(0u8));
            }
            return Some(builder.create_vector(bytes).as_union_value());
        }
        (Item::Numbers(numbers), _) => {
            return Some(builder.create_vector_from_iter(numbers.iter().map(|&n| n as i32)).as_union_value());
        }
        (Item::Table(table), Layout::Table(fields)) => return Some(build_table(builder, table, fields)),
        (Item::Table(table), _) => {
            return Some(build_table(builder, table, &attribute_fields(parent.number("attribute_type"))));
        }
        (Item::Texts(texts), _) => texts.iter().map(|text| builder.create_string(text).as_union_value()).collect(),
        (Item::Tables(tables), Layout::Tables(fields)) => {
            tables.iter().map(|table| build_table(builder, table, fields)).collect()
        }
        _ => return None,
    };
    Some(builder.create_vector(&offsets).as_union_value())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{TosaForm, TosaLevel, check, parse, schema};

    #[test]
    fn data_behind_the_flatbuffer_reads_the_same_and_in_place() {
        let text = "func.func @main() -> (tensor<3xi8>, tensor<2xf32>) {
            %a = tosa.const values(dense<[1, 2, 3]> : tensor<3xi8>) : () -> tensor<3xi8>
            %b = tosa.const values(dense<[1.5, 2.5]> : tensor<2xf32>) : () -> tensor<2xf32>
            return %a, %b : tensor<3xi8>, tensor<2xf32> }";
        let module = parse(&text.into(), TosaForm::Mlir).unwrap();
        let graph = schema::encode(&module, &check::validate(&module, TosaLevel::EightK).unwrap()).unwrap();
        let [inside, behind] = [usize::MAX, 0].map(|limit| {
            let mut bytes = Vec::new();
            write_with_limit(graph.clone(), limit, &mut bytes).unwrap();
            let bytes = Bytes::from(bytes);
            let module = parse(&bytes, TosaForm::Flatbuffer).unwrap();
            let floats = module.main.operations[1].constant.as_ref().unwrap().bytes().as_ptr();
            assert!(bytes.as_ptr_range().contains(&floats));
            (module, bytes)
        });
        assert_eq!(inside.0, behind.0);
        assert!(behind.1.ends_with(&2.5f32.to_le_bytes()));
    }
}
