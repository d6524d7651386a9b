//! How a workgroup divides its tile of a product.

use std::fmt;

use vitric_ir::DType;

use super::packed::ByteDot;
use super::panel::Panel;
use crate::builder::{Factor, Role, Shared, Ty};
use crate::{Hardware, MatrixShape};

/// What a worker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// One invocation, which multiplies numbers.
    Invocation,
    /// One invocation, which takes dot products of packed bytes.
    Bytes(ByteDot),
    /// A subgroup of this size, which multiplies cooperative matrices of this dtype.
    Subgroup { size: usize, shape: MatrixShape, dtype: DType },
}

impl Unit {
    /// The best unit for operands of this dtype.
    pub fn of(hardware: &Hardware, dtype: DType) -> Self {
        let shape = match dtype {
            DType::F16 => hardware.matrix,
            DType::BF16 => hardware.matrix.filter(|_| hardware.bfloat_matrix),
            // A step in depth must be whole chunks.
            DType::I8 => {
                hardware.matrix.and(hardware.integer_matrix).filter(|shape| hardware.narrow_storage && shape[2] >= 16)
            }
            _ => None,
        };
        hardware.subgroup.zip(shape).map_or(Self::Invocation, |(size, shape)| Self::Subgroup { size, shape, dtype })
    }

    pub fn has_matrices(self) -> bool {
        matches!(self, Self::Subgroup { .. })
    }

    /// Whether it is known which elements of its matrices each invocation holds.
    pub fn has_fragments(self, hardware: &Hardware) -> bool {
        hardware.known_fragments && matches!(self, Self::Subgroup { dtype: DType::F16 | DType::BF16, .. })
    }

    pub fn byte_dot(self) -> Option<ByteDot> {
        if let Self::Bytes(dot) = self { Some(dot) } else { None }
    }

    /// The dtype of the elements in a panel, unless they are unpacked to a word each.
    pub fn packed_dtype(self) -> Option<DType> {
        match self {
            Self::Invocation => None,
            Self::Bytes(_) => Some(DType::I8),
            Self::Subgroup { dtype, .. } => Some(dtype),
        }
    }

    pub fn threads(self) -> usize {
        if let Self::Subgroup { size, .. } = self { size } else { 1 }
    }

    /// The rows, columns and depth of one step on one fragment.
    pub fn shape(self) -> MatrixShape {
        if let Self::Subgroup { shape, .. } = self { shape } else { [1, 1, self.lanes()] }
    }

    /// The type of a subgroup's fragments.
    pub fn matrix(self, role: Role) -> Ty {
        let [m, n, k] = self.shape().map(|size| size as u8);
        let factor = match self {
            Self::Subgroup { dtype: DType::BF16, .. } => Factor::BF16,
            Self::Subgroup { dtype: DType::I8, .. } => Factor::I8,
            _ => Factor::F16,
        };
        Ty::Matrix(
            role,
            factor,
            match role {
                Role::Left => [m, k],
                Role::Right => [k, n],
                Role::Sum => [m, n],
            },
        )
    }

    /// The rows and columns of sums that one worker may hold.
    pub fn shares(self) -> &'static [[usize; 2]] {
        match self {
            Self::Invocation | Self::Bytes(_) => &[[2, 4], [4, 4], [8, 4], [8, 8], [16, 8], [8, 16]],
            Self::Subgroup { size: 32.., .. } => &[
                [16, 16],
                [32, 16],
                [16, 32],
                [32, 32],
                [64, 16],
                [64, 32],
                [32, 64],
                [48, 32],
                [48, 64],
                [32, 48],
                [64, 48],
                [64, 64],
            ],
            Self::Subgroup { .. } => &[[8, 8], [16, 8], [16, 16]],
        }
    }

    /// The elements in a chunk of a panel.
    pub fn lanes(self) -> usize {
        self.packed_dtype().map_or(4, |dtype| Shared::CHUNK_BYTES / dtype.size())
    }
}

/// How a panel holds an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// A row for each row of the result or, in the order of [`Tile::column_of`], for each of its columns.
    Along,
    /// A row for each step in depth. An invocation then multiplies faster, since its factors lie in different banks
    /// of registers, but an operand that does not lie so in memory must be turned on its way.
    Across,
}

/// How the operands reach a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feed {
    /// Both through panels in shared memory.
    Panels,
    /// The left through shared memory, and the right ones straight to the registers. See [`super::fragments`].
    Staged,
    /// All straight to the registers. That has no barrier to wait at, and suits small products.
    Direct,
}

/// The part of a product that one workgroup sums.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub unit: Unit,
    pub feed: Feed,
    /// Its rows and columns.
    pub size: [usize; 2],
    /// Those of one worker.
    pub each: [usize; 2],
    /// How many right operands there are, each with a panel and sums of its own.
    pub results: usize,
    /// Of the left operand, and of the right ones.
    pub layouts: [Layout; 2],
    /// Likewise: the chunks that one load fills, in a panel that lies along.
    pub chunks_per_load: [usize; 2],
    /// Sliced-K: how many workers of one workgroup share the depth of each sum. They add their sums in shared memory.
    /// This is what keeps a workgroup busy on a small tile.
    pub k_slices: usize,
    /// Split-K: how many workgroups share it. With more than one, a second pass adds their partial sums.
    pub k_splits: usize,
    /// The depth of one stage.
    pub depth: usize,
    /// How many stages shared memory holds. With two, a stage needs one barrier instead of two.
    pub buffers: usize,
    /// In how many bands the sums pass through shared memory.
    pub rounds: usize,
}

impl Tile {
    /// The tile for so many `threads`, if they can share it evenly. Its depth is padded until the slices of K can too.
    pub fn new(unit: Unit, size: [usize; 2], each: [usize; 2], threads: usize, depth: usize) -> Option<Self> {
        let layouts = [Layout::Along; 2];
        let whole = Self {
            unit,
            feed: Feed::Panels,
            size,
            each,
            results: 1,
            layouts,
            chunks_per_load: [1; 2],
            k_slices: 1,
            k_splits: 1,
            depth,
            buffers: 1,
            rounds: 1,
        };
        let nests = (0..2).all(|side| each[side] >= unit.shape()[side] && size[side].is_multiple_of(each[side]));
        let k_slices = (nests && threads.is_multiple_of(whole.threads())).then(|| threads / whole.threads())?;
        Some(Self { k_slices, depth: depth.next_multiple_of(unit.shape()[2] * k_slices), ..whole })
    }

    /// The tile with as many buffers and as few rounds as the device has room for.
    pub fn fitted(mut self, hardware: &Hardware) -> Option<Self> {
        let room = hardware.shared_bytes / Shared::CHUNK_BYTES;
        if self.feed != Feed::Panels {
            return Some(self).filter(|tile| tile.threads() <= hardware.threads && tile.shared_chunks() <= room);
        }
        self.buffers = (room / self.stage_chunks()).clamp(1, 2);
        let bands = self.fragments()[0] / if self.layouts[0] == Layout::Across { 4 } else { 1 };
        let mut ways = (1..=bands).filter(|&rounds| bands.is_multiple_of(rounds)).map(|rounds| Self { rounds, ..self });
        ways.find(|tile| tile.threads() <= hardware.threads && tile.shared_chunks() <= room)
    }

    /// The rows and columns of workers in one slice of K.
    pub fn workers(&self) -> [usize; 2] {
        [0, 1].map(|side| self.size[side] / self.each[side])
    }

    /// The rows and columns of fragments that one worker holds for each result.
    pub fn fragments(&self) -> [usize; 2] {
        [0, 1].map(|side| self.each[side] / self.unit.shape()[side])
    }

    /// The sums that one invocation holds.
    pub fn sums(&self) -> usize {
        self.each[0] * self.each[1] * self.results / self.unit.threads()
    }

    pub fn threads(&self) -> usize {
        self.workers().iter().product::<usize>() * self.k_slices * self.unit.threads()
    }

    /// The chunks in the depth of a stage.
    pub fn width(&self) -> usize {
        self.depth / self.unit.lanes()
    }

    /// The rows and the width of the panel for the left (0) or a right (1) operand.
    pub fn panel(&self, side: usize) -> [usize; 2] {
        match self.layouts[side] {
            Layout::Along => [self.size[side], self.width()],
            Layout::Across => [self.depth, self.size[side] / self.unit.lanes()],
        }
    }

    pub fn stage_chunks(&self) -> usize {
        let [left, right] = [0, 1].map(|side| self.panel(side)).map(|[rows, width]| Panel::chunks(rows, width));
        left + self.results * right
    }

    /// The chunks that the sums take, in one round.
    pub fn sum_chunks(&self) -> usize {
        self.results * Panel::chunks(self.size[0] / self.rounds * self.k_slices, self.size[1] / 4)
    }

    pub fn shared_chunks(&self) -> usize {
        let slices = if self.k_slices > 1 { self.sums() * self.threads() / 4 } else { 1 };
        match self.feed {
            Feed::Panels => (self.buffers * self.stage_chunks()).max(self.sum_chunks()),
            Feed::Staged => (2 * self.staged_chunks()).max(slices),
            Feed::Direct => slices,
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size: [rows, columns], each: [each_rows, each_columns], depth, k_slices, .. } = self;
        write!(f, "tile {rows}x{columns}x{depth} in {each_rows}x{each_columns}")?;
        if self.layouts[0] == Layout::Across {
            write!(f, ", turned")?;
        }
        match self.feed {
            Feed::Panels => {}
            Feed::Staged => write!(f, ", staged")?,
            Feed::Direct => write!(f, ", direct")?,
        }
        if self.unit.byte_dot().is_some() {
            write!(f, ", packed bytes")?;
        }
        let counts = [(self.results, "results"), (*k_slices, "K slices"), (self.k_splits, "K splits")];
        counts.iter().filter(|(count, _)| *count > 1).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}
