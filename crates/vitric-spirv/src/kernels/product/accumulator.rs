//! The sums of one tile, in the registers of a workgroup.

use itertools::{Itertools, iproduct};
use vitric_ir::Dim;
use vitric_ir::view::unflatten;

use super::panel::Panel;
use super::tile::{Tile, Unit};
use crate::builder::{Role, Ty, Val, Var, for_count, multiply_add};
use crate::context::Context;

/// This worker's sums. The workers' fragments are interleaved, so that neighbours read neighbouring rows of a panel.
pub struct Accumulator<'a> {
    cx: &'a Context<'a>,
    tile: &'a Tile,
    /// `F32` or `I32`.
    number: Ty,
    /// Which share of the depth this worker sums.
    split: Dim,
    /// Its row and column among the workers with that share.
    place: [Dim; 2],
    sums: Vec<Vec<Var>>,
}

/// How a panel holds the right operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// A row for each column of the result, in the order of [`Tile::column_of`].
    Transposed,
    /// A row for each step in depth.
    Plain,
}

fn matrix(role: Role, rows: usize, columns: usize) -> Ty {
    Ty::Matrix(role, [rows as u8, columns as u8])
}

impl<'a> Accumulator<'a> {
    /// Sums that are all 0.
    pub fn new(cx: &'a Context<'a>, tile: &'a Tile, number: Ty) -> Self {
        let [rows, columns] = tile.workers();
        let worker = unflatten(&cx.thread / tile.unit.threads(), &[tile.splits, rows, columns].map(Dim::from));
        let zero = match tile.unit {
            Unit::Invocation => number.zero(),
            Unit::Subgroup { shape: [m, n, _], .. } => matrix(Role::Sum, m, n).zero(),
        };
        let [rows, columns] = tile.fragments();
        let sums = (0..rows).map(|_| (0..columns).map(|_| Var::new(zero)).collect()).collect();
        Self { cx, tile, number, split: worker[0].clone(), place: [worker[1].clone(), worker[2].clone()], sums }
    }

    /// The first row of a fragment in the left (0) or the right (1) panel.
    fn row_of(&self, side: usize, fragment: usize) -> Dim {
        (&self.place[side] + fragment * self.tile.workers()[side]) * self.tile.unit.shape()[side]
    }

    /// A fragment of the left (0) or the transposed right (1) operand, from `depth` on: a matrix, or four numbers.
    fn fragment(&self, panel: &Panel, side: usize, fragment: usize, depth: &Dim) -> Vec<Val> {
        let at = panel.at(self.cx, &self.row_of(side, fragment), &(depth / self.tile.unit.lanes()));
        let Unit::Subgroup { shape: [m, n, k], .. } = self.tile.unit else {
            return panel.shared.load_as(self.number, at);
        };
        let ty = if side == 0 { matrix(Role::Left, m, k) } else { matrix(Role::Right, k, n) };
        vec![panel.shared.load_matrix(ty, at, Panel::pitch(panel.width), side == 0)]
    }

    /// All fragments of the right operand, from `depth` on.
    fn right_fragments(&self, panel: &Panel, layout: Right, depth: &Dim) -> Vec<Vec<Val>> {
        let (cx, columns) = (self.cx, self.tile.fragments()[1]);
        match (layout, self.tile.unit) {
            (Right::Transposed, _) => (0..columns).map(|column| self.fragment(panel, 1, column, depth)).collect(),
            (Right::Plain, Unit::Invocation) => {
                let block = |block: usize| {
                    let at = |step: usize| panel.at(cx, &(depth + step), &self.row_of(1, block));
                    let rows = [0, 1, 2, 3].map(|step| panel.shared.load_as(self.number, at(step)));
                    (0..4).map(move |column| rows.iter().map(|row| row[column]).collect())
                };
                (0..columns / 4).flat_map(block).collect()
            }
            (Right::Plain, unit @ Unit::Subgroup { shape: [_, n, k], .. }) => {
                let at = |column| panel.at(cx, depth, &(self.row_of(1, column) / unit.lanes()));
                let load =
                    |at| panel.shared.load_matrix(matrix(Role::Right, k, n), at, Panel::pitch(panel.width), true);
                (0..columns).map(|column| vec![load(at(column))]).collect()
            }
        }
    }

    /// Adds the product of two panels.
    pub fn add(&self, [left, right]: &[Panel; 2], layout: Right) {
        let (cx, tile, stride) = (self.cx, self.tile, self.tile.unit.shape()[2]);
        let steps = tile.depth / stride / tile.splits;
        // A long step gains less from unrolling than the longer code costs, which is fetched anew for each kernel.
        let is_short = tile.fragments().iter().product::<usize>() < 64;
        for_count(steps, is_short && !cx.hardware.software, |step| {
            let depth = (cx.variable(step, steps) * tile.splits + &self.split) * stride;
            let rights = self.right_fragments(right, layout, &depth);
            for (row, sums) in self.sums.iter().enumerate() {
                let mut values = sums.iter().map(|sum| sum.get()).collect_vec();
                let lefts = self.fragment(left, 0, row, &depth);
                for ((step, left), column) in iproduct!(lefts.into_iter().enumerate(), 0..sums.len()) {
                    let (right, sum) = (rights[column][step], values[column]);
                    values[column] =
                        if left.ty == self.number { left.mul_add(right, sum) } else { multiply_add(left, right, sum) };
                }
                sums.iter().zip(values).for_each(|(sum, value)| sum.set(value));
            }
        });
    }

    /// Writes the sums of one of `rounds` equal bands of rows to a panel, one split below the other.
    pub fn write(&self, panel: &Panel, round: usize, rounds: usize) {
        let (cx, fragments) = (self.cx, self.sums.len() / rounds);
        for (fragment, sums) in self.sums[round * fragments..][..fragments].iter().enumerate() {
            let row = &self.split * (self.tile.size[0] / rounds) + self.row_of(0, fragment);
            let sums = sums.iter().map(|sum| sum.get()).collect_vec();
            if self.tile.unit == Unit::Invocation {
                for (block, four) in sums.chunks(4).enumerate() {
                    panel.shared.store_all(panel.at(cx, &row, &self.row_of(1, block)), four);
                }
            } else {
                for (column, &sum) in sums.iter().enumerate() {
                    let at = panel.at(cx, &row, &(self.row_of(1, column) / 4));
                    panel.shared.store_matrix(at, Panel::pitch(panel.width), sum);
                }
            }
        }
    }
}

impl Tile {
    /// The column of the result that a row of the right panel belongs to. An invocation reads interleaved rows, which
    /// are chosen so that its sums are four neighbouring columns, and make a chunk.
    pub fn column_of(&self, row: &Dim) -> Dim {
        if self.unit != Unit::Invocation {
            return row.clone();
        }
        let workers = self.workers()[1];
        row / (4 * workers) * (4 * workers) + row % workers * 4 + row / workers % 4
    }

    /// A chunk of four results, from a panel that [`Accumulator::write`] has filled.
    pub fn read(&self, cx: &Context, panel: &Panel, number: Ty, row: &Dim, chunk: &Dim) -> Vec<Val> {
        let part = |split: usize| {
            panel.shared.load_as(number, panel.at(cx, &(row + split * (panel.rows / self.splits)), chunk))
        };
        (1..self.splits).fold(part(0), |sums, split| sums.into_iter().zip(part(split)).map(|(a, b)| a + b).collect())
    }
}
