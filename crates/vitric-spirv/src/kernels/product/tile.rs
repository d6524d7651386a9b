//! How a workgroup divides its tile of a product.

use std::fmt;

use vitric_ir::DType;

use super::panel::Panel;

use crate::builder::Shared;

use crate::{Hardware, MatrixShape};

/// What a worker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// One invocation, which multiplies numbers.
    Invocation,
    /// A subgroup of this size, which multiplies cooperative matrices.
    Subgroup { size: usize, shape: MatrixShape },
}

impl Unit {
    /// The best unit for operands of these dtypes.
    pub fn of(hardware: &Hardware, dtypes: [DType; 2]) -> Self {
        match hardware.subgroup.zip(hardware.matrix) {
            Some((size, shape)) if dtypes == [DType::F16; 2] => Self::Subgroup { size, shape },
            _ => Self::Invocation,
        }
    }

    pub fn threads(self) -> usize {
        if let Self::Subgroup { size, .. } = self { size } else { 1 }
    }

    /// The rows, columns and depth of one step on one fragment.
    pub fn shape(self) -> MatrixShape {
        if let Self::Subgroup { shape, .. } = self { shape } else { [1, 1, 4] }
    }

    /// The rows and columns of sums that one worker may hold.
    pub fn shares(self) -> &'static [[usize; 2]] {
        match self {
            Self::Invocation => &[[2, 4], [4, 4], [8, 4], [8, 8]],
            Self::Subgroup { size: 32.., .. } => &[[16, 16], [32, 16], [16, 32], [32, 32], [64, 32], [64, 64]],
            Self::Subgroup { .. } => &[[8, 8], [16, 8]],
        }
    }

    /// The elements in a chunk of a panel.
    pub fn lanes(self) -> usize {
        if self == Self::Invocation { 4 } else { 8 }
    }
}

/// The part of a product that one workgroup sums.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub unit: Unit,
    /// Its rows and columns.
    pub size: [usize; 2],
    /// Those of one worker.
    pub each: [usize; 2],
    /// How many workers share the depth of each sum. This is what keeps a workgroup busy on a small tile.
    pub splits: usize,
    /// The depth of one stage.
    pub depth: usize,
    /// How many stages shared memory holds. With two, a stage needs one barrier instead of two.
    pub buffers: usize,
    /// In how many bands the sums pass through shared memory.
    pub rounds: usize,
}

impl Tile {
    /// The tile for so many `threads`, if they can share it evenly. Its depth is padded until the splits can too.
    pub fn new(unit: Unit, size: [usize; 2], each: [usize; 2], threads: usize, depth: usize) -> Option<Self> {
        let whole = Self { unit, size, each, splits: 1, depth, buffers: 1, rounds: 1 };
        let nests = (0..2).all(|side| each[side] >= unit.shape()[side] && size[side].is_multiple_of(each[side]));
        let splits = (nests && threads.is_multiple_of(whole.threads())).then(|| threads / whole.threads())?;
        Some(Self { splits, depth: depth.next_multiple_of(unit.shape()[2] * splits), ..whole })
    }

    /// The tile with as many buffers and as few rounds as the device has room for.
    pub fn fitted(mut self, hardware: &Hardware) -> Option<Self> {
        let room = hardware.shared_bytes / Shared::CHUNK_BYTES;
        self.buffers = (room / self.stage_chunks()).clamp(1, 2);
        while self.shared_chunks() > room && self.rounds < self.fragments()[0] {
            self.rounds *= 2;
        }
        (self.threads() <= hardware.threads && self.shared_chunks() <= room).then_some(self)
    }

    /// The rows and columns of workers in one split.
    pub fn workers(&self) -> [usize; 2] {
        [0, 1].map(|side| self.size[side] / self.each[side])
    }

    /// The rows and columns of fragments that one worker holds.
    pub fn fragments(&self) -> [usize; 2] {
        [0, 1].map(|side| self.each[side] / self.unit.shape()[side])
    }

    pub fn threads(&self) -> usize {
        self.workers().iter().product::<usize>() * self.splits * self.unit.threads()
    }

    /// The chunks in a row of a stage.
    pub fn width(&self) -> usize {
        self.depth / self.unit.lanes()
    }

    pub fn stage_chunks(&self) -> usize {
        Panel::chunks(self.size[0] + self.size[1], self.width())
    }

    /// The chunks that the sums take, in one round.
    pub fn sum_chunks(&self) -> usize {
        Panel::chunks(self.size[0] / self.rounds * self.splits, self.size[1] / 4)
    }

    pub fn shared_chunks(&self) -> usize {
        (self.buffers * self.stage_chunks()).max(self.sum_chunks())
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size: [rows, columns], each: [each_rows, each_columns], depth, splits, .. } = self;
        write!(f, "tile {rows}x{columns}x{depth} in {each_rows}x{each_columns} split {splits} ")
    }
}
