//! A kernel's variables, seen as the rows and the columns of one table.

use std::ops::Range;

use vitric_ir::{Atom, Dim};

/// The offsets of nested strided loops, numbered in row-major order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Walk {
    /// Extents and strides, the outermost first. Loops that continue each other are merged.
    axes: Vec<(usize, isize)>,
}

impl Walk {
    pub fn new(loops: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut axes: Vec<(usize, isize)> = Vec::new();
        for (extent, stride) in loops.into_iter().filter(|&(extent, _)| extent != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * extent as isize => *outer = (outer.0 * extent, stride),
                _ => axes.push((extent, stride)),
            }
        }
        Self { axes }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// The least and the greatest offset.
    pub fn reach(&self) -> (i128, i128) {
        let ends = self.axes.iter().map(|&(extent, stride)| extent.saturating_sub(1) as i128 * stride as i128);
        ends.fold((0, 0), |(low, high), end| (low + end.min(0), high + end.max(0)))
    }

    /// The distance between neighbours, if that is the same everywhere.
    pub fn stride(&self) -> Option<isize> {
        match self.axes[..] {
            [] => Some(0),
            [(_, stride)] => Some(stride),
            _ => None,
        }
    }

    pub fn offset(&self, mut position: usize) -> isize {
        let Some(((_, outermost), inner)) = self.axes.split_first() else { return 0 };
        let mut offset = 0;
        for &(extent, stride) in inner.iter().rev() {
            offset += (position % extent) as isize * stride;
            position /= extent;
        }
        offset + position as isize * outermost
    }

    /// Whether the offsets are those from 0 up to the count, in some order.
    pub fn is_dense(&self) -> bool {
        let below =
            |stride: isize| self.axes.iter().filter(|axis| axis.1 < stride).map(|axis| axis.0).product::<usize>();
        let distinct = |stride: isize| self.axes.iter().filter(|axis| axis.1 == stride).count() == 1;
        self.axes.iter().all(|&(_, stride)| stride == below(stride) as isize && distinct(stride))
    }

    /// The position that has an offset, in a dense walk.
    #[inline]
    pub fn position(&self, offset: usize) -> usize {
        if self.axes.len() == 1 {
            return offset;
        }
        self.axes.iter().fold(0, |position, &(extent, stride)| position * extent + offset / stride as usize % extent)
    }

    /// The offsets from position `first` on.
    pub fn fill(&self, mut first: usize, mut offsets: &mut [i64]) {
        let (extent, stride) = self.axes.last().copied().unwrap_or((usize::MAX, 0));
        while !offsets.is_empty() {
            let (run, rest) = offsets.split_at_mut(offsets.len().min(extent - first % extent));
            let start = self.offset(first);
            run.iter_mut().zip(0..).for_each(|(offset, step)| *offset = (start + step * stride) as i64);
            (first, offsets) = (first + run.len(), rest);
        }
    }
}

pub const ROWS: usize = 0;
pub const COLUMNS: usize = 1;

/// Two lists of variables, each flattened into one side of a table.
#[derive(Clone, Debug)]
pub struct Grid {
    extents: Vec<usize>,
    sides: [Vec<usize>; 2],
}

/// The variable, if a product of atoms is nothing more.
pub fn lone_variable(factors: &[Atom]) -> Option<usize> {
    if let [Atom::Var { id, .. }] = factors { Some(*id as usize) } else { None }
}

impl Grid {
    pub fn new(extents: &[usize], rows: impl Iterator<Item = usize>, columns: Range<usize>) -> Self {
        Self { extents: extents.to_vec(), sides: [rows.collect(), columns.collect()] }
    }

    /// The variables from `split` on are the columns.
    pub fn split(extents: &[usize], split: usize) -> Self {
        Self::new(extents, 0..split, split..extents.len())
    }

    /// The last variable is the columns.
    pub fn of_rows(extents: &[usize]) -> Self {
        Self::split(extents, extents.len().saturating_sub(1))
    }

    pub fn count(&self, side: usize) -> usize {
        self.sides[side].iter().map(|&variable| self.extents[variable]).product()
    }

    /// How the terms of `index` that are multiples of single variables move along one side.
    pub fn walk(&self, side: usize, index: &Dim) -> Walk {
        let stride = |variable| index.terms().iter().find(|term| lone_variable(&term.factors) == Some(variable));
        Walk::new(self.sides[side].iter().map(|&v| (self.extents[v], stride(v).map_or(0, |t| t.coefficient as isize))))
    }

    /// The distances between rows and between columns, if those describe `index` completely.
    pub fn strides(&self, index: &Dim) -> Option<[isize; 2]> {
        let affine = index.terms().iter().all(|term| lone_variable(&term.factors).is_some());
        Some([self.walk(ROWS, index).stride()?, self.walk(COLUMNS, index).stride()?]).filter(|_| affine)
    }
}
