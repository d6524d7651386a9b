//! Brings constants to the device.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::Result;
use vitric_plan::{Kernel, Plan};
use vitric_spirv::{Code, Parameter};

use crate::driver::{ALIGNMENT, Buffer, Commands, Device, Image, Side};
use crate::generate::kernels;
use crate::pack::{Contents, Release, Weight};
use crate::parallel;
use crate::textures::Textures;

/// The bytes that one thread packs at a time. They are whole rows of any image.
const PIECE: u64 = 1 << 20;
/// The most bytes that are on their way at once.
pub const STAGING: u64 = 32 << 20;

/// Where contents go.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// To this offset.
    Buffer(&'a Buffer, u64),
    Image(&'a Image),
}

/// Part of one tensor.
#[derive(Clone, Copy)]
struct Piece<'a> {
    contents: Contents<'a>,
    start: u64,
    size: u64,
}

fn pieces(contents: Contents<'_>) -> impl Iterator<Item = Piece<'_>> {
    let size = contents.size();
    (0..size).step_by(PIECE as usize).map(move |start| Piece { contents, start, size: PIECE.min(size - start) })
}

/// The bytes from the start of contents of this size to the start of the next.
fn padded(size: u64) -> u64 {
    size.min(1 << 62).next_multiple_of(ALIGNMENT)
}

/// Packs pieces into a mapped buffer, one after the other, on all processors.
fn pack_into<'a>(buffer: &mut Buffer, pieces: impl Iterator<Item = Piece<'a>>) -> Result<()> {
    let mut room = buffer.bytes_mut();
    let with_room = pieces.filter_map(|piece| Some((piece, room.split_off_mut(..padded(piece.size) as usize)?)));
    let mut done = 0;
    let rounds = with_room.chunk_by(|(piece, _)| {
        done += padded(piece.size);
        done.div_ceil(STAGING)
    });
    for (_, round) in &rounds {
        let read = |(piece, own): (Piece<'a>, &mut [u8])| {
            piece.contents.read(piece.start as usize, &mut own[..piece.size as usize]);
            piece
        };
        for Piece { contents, start, size } in parallel::map(round.collect(), read) {
            contents.finish(start as usize..(start + size) as usize);
        }
    }
    buffer.flush()
}

/// Copies contents through a staging buffer, and waits for that.
fn stage(device: &Arc<Device>, all: &[(Contents, Target)]) -> Result<()> {
    let all =
        all.iter().flat_map(|&(contents, target)| pieces(contents).map(move |piece| (piece, target))).collect_vec();
    if all.is_empty() {
        return Ok(());
    }
    let size = all.iter().map(|(piece, _)| padded(piece.size)).sum();
    let mut staging = Buffer::new(device, device.physical.largest_allocation.min(STAGING).min(size), Side::Host)?;
    let (mut commands, mut rest) = (Commands::new(device)?, &all[..]);
    while !rest.is_empty() {
        let ends = rest.iter().scan(0, |end, (piece, _)| {
            *end += padded(piece.size);
            Some(*end)
        });
        let batch;
        (batch, rest) = rest.split_at(ends.take_while(|&end| end <= staging.size).count());
        pack_into(&mut staging, batch.iter().map(|&(piece, _)| piece))?;
        commands.record(|recorder| {
            let mut at = 0;
            for &(Piece { start, size, .. }, target) in batch {
                match target {
                    Target::Buffer(buffer, offset) => recorder.copy((&staging, at), (buffer, offset + start), size),
                    Target::Image(image) => recorder.fill_image((&staging, at), (image, start), size),
                }
                at += padded(size);
            }
        })?;
        commands.run(None, None)?;
    }
    Ok(())
}

/// The offsets that contents get in a buffer, one after the other.
fn offsets<'a>(all: &'a [Contents]) -> impl Iterator<Item = u64> + 'a {
    all.iter().scan(0, |end, contents| Some(std::mem::replace(end, *end + padded(contents.size()))))
}

/// Fills each buffer with its contents, one after the other. Those that the host reaches need no staging.
pub fn upload<'a>(device: &Arc<Device>, all: impl Iterator<Item = (&'a mut Buffer, &'a [Contents<'a>])>) -> Result<()> {
    let mut staged = Vec::new();
    for (buffer, contents) in all {
        if buffer.is_mapped() {
            pack_into(buffer, contents.iter().copied().flat_map(pieces))?;
        } else {
            let buffer = &*buffer;
            staged.extend(contents.iter().copied().zip(offsets(contents).map(|offset| Target::Buffer(buffer, offset))));
        }
    }
    stage(device, &staged)
}

/// The constants of a model, each in every form that a kernel reads it in.
pub struct Weights {
    addresses: HashMap<Weight, u64>,
    images: HashMap<Weight, Image>,
    _blocks: Vec<Buffer>,
}

/// Puts contents into as few buffers as hold them. It gives these, and the address of each.
fn upload_together(device: &Arc<Device>, all: Vec<Contents>) -> Result<(Vec<Buffer>, Vec<u64>)> {
    let mut groups: Vec<(u64, Vec<Contents>)> = Vec::new();
    for contents in all {
        let size = padded(contents.size());
        // An empty tensor's first element may be read, so a block ends with room for one.
        match groups.last_mut().filter(|(used, _)| used + size < device.physical.largest_allocation) {
            Some((used, group)) => {
                *used += size;
                group.push(contents);
            }
            None => groups.push((size, vec![contents])),
        }
    }
    let size = |used: u64| if used < device.physical.largest_allocation { used + 1 } else { used };
    let mut blocks: Vec<Buffer> =
        groups.iter().map(|(used, _)| Buffer::new(device, size(*used), Side::Device)).try_collect()?;
    upload(device, blocks.iter_mut().zip(groups.iter().map(|(_, group)| &group[..])))?;
    let addresses =
        blocks.iter().zip(&groups).flat_map(|(block, (_, group))| offsets(group).map(|at| block.address + at));
    let addresses = addresses.collect();
    Ok((blocks, addresses))
}

impl Weights {
    /// `code` has that of each of the plan's kernels in turn.
    pub fn upload<'a>(
        device: &Arc<Device>,
        plan: &'a Plan,
        textures: &Textures,
        code: impl Iterator<Item = &'a Code>,
        release: Release<'a>,
    ) -> Result<Self> {
        let used = kernels(plan).zip(code).flat_map(|(kernel, code)| {
            let tensors =
                code.shaders.iter().flat_map(|it| it.parameters.iter().chain(it.bindings.iter().map(|it| &it.tensor)));
            tensors.filter_map(move |parameter| Contents::of(plan, kernel, parameter))
        });
        let used = used.map(|(weight, contents)| (weight, Contents { release, ..contents }));
        let (in_images, in_buffers): (Vec<_>, Vec<_>) =
            used.unique_by(|(weight, _)| weight.clone()).partition(|((id, _), _)| textures.of(*id).is_some());
        let (blocks, addresses) = upload_together(device, in_buffers.iter().map(|&(_, contents)| contents).collect())?;
        let shapes = in_images.iter().filter_map(|((id, _), contents)| {
            textures.of(*id).map(|texture| (texture.row, texture.row.count_for(contents.size())))
        });
        let images = Image::several(device, shapes)?;
        stage(
            device,
            &in_images.iter().map(|&(_, contents)| contents).zip(images.iter().map(Target::Image)).collect_vec(),
        )?;
        Ok(Self {
            addresses: in_buffers.into_iter().map(|(weight, _)| weight).zip(addresses).collect(),
            images: in_images.into_iter().map(|(weight, _)| weight).zip(images).collect(),
            _blocks: blocks,
        })
    }

    /// The address for a parameter that stands for a constant.
    pub fn address(&self, plan: &Plan, kernel: &Kernel, parameter: &Parameter) -> Option<u64> {
        Contents::of(plan, kernel, parameter).map(|(weight, _)| self.addresses[&weight])
    }

    /// The image for a parameter that stands for a constant.
    pub fn image(&self, plan: &Plan, kernel: &Kernel, parameter: &Parameter) -> Option<&Image> {
        Contents::of(plan, kernel, parameter).map(|(weight, _)| &self.images[&weight])
    }
}
