//! Packs tensors and copies them to the device.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Result, Tensor};
use vitric_spirv::Packing;

use crate::driver::{ALIGNMENT, Buffer, Commands, Device, Side};
use crate::parallel;

/// The bytes that one thread packs at a time.
const PIECE: u64 = 1 << 20;
/// The most bytes that are on their way at once.
const STAGING: u64 = 32 << 20;

/// The bytes that a tensor has on the device.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    pub tensor: &'a Tensor,
    pub packing: Option<&'a Packing>,
}

/// The position in the source of the element at a row-major `position` of these axes.
fn source_of(axes: &[(usize, i64)], mut position: usize) -> i64 {
    let step = |&(size, stride): &(usize, i64)| {
        let coordinate = position % size;
        position /= size;
        coordinate as i64 * stride
    };
    axes.iter().rev().map(step).sum()
}

/// Fills `packed` with a packing's elements of `SIZE` bytes, from the one at `position`.
fn pack<const SIZE: usize>(source: &[u8], packing: &Packing, mut position: usize, packed: &mut [u8]) {
    let (source, mut packed) = (source.as_chunks::<SIZE>().0, packed.as_chunks_mut::<SIZE>().0);
    let (outer, inner) = packing.axes.split_at(packing.axes.len() - packing.row_axes);
    let row: usize = inner.iter().map(|&(size, _)| size).product();
    let (length, stride) = inner.iter().copied().rfind(|&(size, _)| size > 1).unwrap_or((1, 1));
    while !packed.is_empty() {
        let column = position % packing.pitch;
        let count = if column < row { length - column % length } else { packing.pitch - column }.min(packed.len());
        let (run, rest) = packed.split_at_mut(count);
        let first = packing.offset + source_of(outer, position / packing.pitch) + source_of(inner, column);
        match stride {
            _ if column >= row => run.fill([0; SIZE]),
            1 => run.copy_from_slice(&source[first as usize..][..count]),
            _ => run.iter_mut().zip(0..).for_each(|(element, at)| *element = source[(first + at * stride) as usize]),
        }
        (packed, position) = (rest, position + count);
    }
}

impl Contents<'_> {
    pub fn size(&self) -> u64 {
        let Some(Packing { axes, row_axes, pitch, bits, .. }) = self.packing else {
            return self.tensor.bytes().len() as u64;
        };
        let rows = axes[..axes.len() - row_axes].iter().map(|&(size, _)| size);
        rows.chain([pitch * bits / 8]).fold(1, |bytes, size| bytes.saturating_mul(size as u64))
    }

    /// Fills `bytes` with those from `start`.
    fn read(&self, start: usize, bytes: &mut [u8]) {
        let source = self.tensor.bytes();
        let Some(packing) = self.packing else { return bytes.copy_from_slice(&source[start..][..bytes.len()]) };
        match packing.bits {
            4 => {
                let mut loose = vec![0; 2 * bytes.len()];
                pack::<1>(source, packing, 2 * start, &mut loose);
                bytes.iter_mut().zip(loose.as_chunks().0).for_each(|(byte, [low, high])| *byte = low & 0xf | high << 4);
            }
            8 => pack::<1>(source, packing, start, bytes),
            16 => pack::<2>(source, packing, start / 2, bytes),
            _ => pack::<4>(source, packing, start / 4, bytes),
        }
    }
}

/// Part of one tensor, and where it goes.
struct Piece<'a> {
    contents: Contents<'a>,
    start: u64,
    size: u64,
    target: (&'a Buffer, u64),
}

/// Puts each of the contents at an offset in a buffer, and waits for that.
pub fn upload<'a>(device: &Arc<Device>, all: impl Iterator<Item = (Contents<'a>, &'a Buffer, u64)>) -> Result<()> {
    let limit = device.physical.largest_allocation.min(STAGING);
    let split = |(contents, buffer, offset): (Contents<'a>, &'a Buffer, u64)| {
        let piece = move |start| Piece {
            contents,
            start,
            size: PIECE.min(contents.size() - start),
            target: (buffer, offset + start),
        };
        (0..contents.size()).step_by(PIECE as usize).map(piece)
    };
    let pieces = all.flat_map(split).collect_vec();
    let mut staging = Buffer::new(device, limit.min(pieces.iter().map(|piece| piece.size).sum()), Side::Host)?;
    let (mut commands, mut pieces) = (Commands::new(device)?, pieces.iter().peekable());
    while pieces.peek().is_some() {
        let (mut room, mut batch) = (staging.bytes_mut(), Vec::new());
        while let Some(piece) = pieces.next_if(|piece| piece.size <= room.len() as u64) {
            let (own, rest) = room.split_at_mut(piece.size as usize);
            batch.push((piece, own));
            room = rest;
        }
        let batch = parallel::map(batch, |(piece, own)| {
            piece.contents.read(piece.start as usize, own);
            piece
        });
        commands.record(|recorder| {
            let mut offset = 0;
            for piece in batch {
                recorder.copy((&staging, offset), piece.target, piece.size);
                offset += piece.size;
            }
        })?;
        commands.run(None, None)?;
    }
    Ok(())
}

/// Uploads contents one after the other into as few buffers as hold them. It gives these, and the address of each.
pub fn upload_together(device: &Arc<Device>, all: &[Contents]) -> Result<(Vec<Buffer>, Vec<u64>)> {
    let (mut sizes, mut places) = (Vec::<u64>::new(), Vec::new());
    for contents in all {
        let size = contents.size().clamp(1, 1 << 62).next_multiple_of(ALIGNMENT);
        if sizes.last().is_none_or(|used| used + size > device.physical.largest_allocation) {
            sizes.push(0);
        }
        let block = sizes.len() - 1;
        places.push((block, sizes[block]));
        sizes[block] += size;
    }
    let blocks: Vec<Buffer> = sizes.into_iter().map(|size| Buffer::new(device, size, Side::Device)).try_collect()?;
    upload(device, all.iter().zip(&places).map(|(&contents, &(block, offset))| (contents, &blocks[block], offset)))?;
    let addresses = places.iter().map(|&(block, offset)| blocks[block].address + offset).collect();
    Ok((blocks, addresses))
}
