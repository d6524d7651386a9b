//! The outside of the file: a header, and named sections that each have a checksum.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use crc32fast::Hasher;
use itertools::Itertools;
use vitric_ir::{Result, bail, ensure, error};

const MAGIC: &[u8; 8] = b"\x89VITRIC\n";
/// The newest version of the format, which is the one that is written.
const VERSION: u32 = 4;
const RELEASE_BYTES: usize = 16;
const NAME_BYTES: usize = 12;
/// The size of the start of the header, and of each entry in its table.
const ROW: usize = 32;
const MAX_SECTIONS: usize = 64;
/// A cache line, which each section starts on.
pub const ALIGNMENT: usize = 64;

/// A section to write, in pieces so that weights are not gathered in memory.
pub struct Section {
    pub name: &'static str,
    pub pieces: Vec<Bytes>,
}

impl Section {
    pub fn of(name: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self { name, pieces: vec![bytes.into()] }
    }

    fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

struct Entry {
    name: String,
    checksum: u32,
    bytes: Bytes,
}

/// The sections of a file whose header is sound.
#[derive(Clone)]
pub struct Sections(Arc<[Entry]>);

/// Whether the bytes begin as a `.vitric` file does.
pub fn is_vitric(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

fn put_text(header: &mut Vec<u8>, text: &str, room: usize) {
    header.extend(text.bytes().pad_using(room, |_| 0).take(room));
}

fn take_text(header: &mut &[u8], room: usize) -> String {
    let text = header[..room].split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().to_string();
    header.advance(room);
    text
}

/// `release` is told of each piece once it has been read.
pub fn write(sections: &[Section], writer: &mut dyn Write, release: &dyn Fn(&[u8])) -> io::Result<()> {
    let mut header = MAGIC.to_vec();
    header.put_u32_le(VERSION);
    header.put_u32_le(sections.len() as u32);
    put_text(&mut header, env!("CARGO_PKG_VERSION"), RELEASE_BYTES);
    let mut end = ROW * (1 + sections.len()) + 4;
    let mut gaps = Vec::new();
    for section in sections {
        let start = end.next_multiple_of(ALIGNMENT);
        let mut hasher = Hasher::new();
        for piece in &section.pieces {
            hasher.update(piece);
            release(piece);
        }
        put_text(&mut header, section.name, NAME_BYTES);
        header.put_u32_le(hasher.finalize());
        header.put_u64_le(start as u64);
        header.put_u64_le(section.len() as u64);
        gaps.push(start - end);
        end = start + section.len();
    }
    header.put_u32_le(crc32fast::hash(&header));
    writer.write_all(&header)?;
    for (section, gap) in sections.iter().zip(gaps) {
        writer.write_all(&[0; ALIGNMENT][..gap])?;
        section.pieces.iter().try_for_each(|piece| writer.write_all(piece).map(|()| release(piece)))?;
    }
    writer.flush()
}

/// The CRC-32 of many bytes, on several threads. `release` is told of each part once it has been read.
pub fn checksum(bytes: &[u8], release: &(dyn Fn(&[u8]) + Sync)) -> u32 {
    const PART: usize = 8 << 20;
    const MOST_THREADS: usize = 8;
    let hash = |share: &[u8]| {
        let mut hasher = Hasher::new();
        for part in share.chunks(PART) {
            hasher.update(part);
            release(part);
        }
        hasher
    };
    if bytes.len() <= PART {
        return hash(bytes).finalize();
    }
    let shares = bytes.chunks(bytes.len().div_ceil(MOST_THREADS).max(PART));
    let mut whole = Hasher::new();
    vitric_fork::parallel::map(shares.collect(), hash).iter().for_each(|share| whole.combine(share));
    whole.finalize()
}

impl Sections {
    pub fn open(file: &Bytes) -> Result<Self> {
        let truncated = || error!(File, "the .vitric file is truncated: it ends after {} bytes", file.len());
        let alike = MAGIC.iter().zip(file).all(|(a, b)| a == b);
        ensure!(alike, File, "not a .vitric file: expected what `vitric compile` writes");
        let mut start = file.get(MAGIC.len()..ROW).ok_or_else(truncated)?;
        let version = start.get_u32_le();
        let count = start.get_u32_le() as usize;
        ensure!(
            version <= VERSION,
            File,
            "the .vitric file has version {version} of the format, and was written by vitric {}; this release reads \
             up to version {VERSION}, so use a newer one",
            take_text(&mut start, RELEASE_BYTES)
        );
        ensure!(version > 0 && count <= MAX_SECTIONS, File, "the .vitric file is damaged: its header is wrong");
        let mut end = ROW * (1 + count) + 4;
        let (header, mut sum) = file.get(..end).ok_or_else(truncated)?.split_at(end - 4);
        let intact = crc32fast::hash(header) == sum.get_u32_le();
        ensure!(intact, File, "the .vitric file is damaged: the checksum of its header is wrong");

        let mut entries: Vec<Entry> = Vec::new();
        for mut row in header[ROW..].chunks(ROW) {
            let name = take_text(&mut row, NAME_BYTES);
            let checksum = row.get_u32_le();
            let start = end.next_multiple_of(ALIGNMENT);
            let offset = row.get_u64_le();
            let length = row.get_u64_le();
            let rest = file.get(start..).filter(|rest| length <= rest.len() as u64).ok_or_else(truncated)?;
            let in_place = offset == start as u64 && file[end..start].iter().all(|&byte| byte == 0);
            let unique = entries.iter().all(|other| other.name != name);
            ensure!(in_place && unique, File, "the .vitric file is damaged before its section `{name}`");
            end = start + length as usize;
            entries.push(Entry { name, checksum, bytes: file.slice_ref(&rest[..length as usize]) });
        }
        ensure!(end == file.len(), File, "the .vitric file is damaged: {} bytes follow its end", file.len() - end);
        Ok(Self(entries.into()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.name.as_str())
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let Some(entry) = self.0.iter().find(|entry| entry.name == name) else {
            bail!(File, "the .vitric file is damaged: it lacks the section `{name}`")
        };
        Ok(entry)
    }

    pub fn get(&self, name: &str) -> Result<Bytes> {
        self.entry(name).map(|entry| entry.bytes.clone())
    }

    pub fn verify(&self, name: &str, release: &(dyn Fn(&[u8]) + Sync)) -> Result<()> {
        let entry = self.entry(name)?;
        let intact = checksum(&entry.bytes, release) == entry.checksum;
        ensure!(intact, File, "the .vitric file is damaged: the checksum of its section `{name}` is wrong");
        Ok(())
    }
}
