//! The sums of one tile, in the registers of a workgroup.

use itertools::{Itertools, iproduct};
use vitric_ir::Dim;
use vitric_ir::view::unflatten;

use super::panel::Panel;
use super::tile::{Tile, Unit};
use crate::builder::{Role, Ty, Val, Var, multiply_add, unrolled};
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

    /// Adds the product of the left panel and the transpose of the right.
    pub fn add(&self, panels: &[Panel; 2]) {
        let (cx, tile) = (self.cx, self.tile);
        let chunks = tile.unit.shape()[2] / tile.unit.lanes();
        let steps = panels[0].width / chunks / tile.splits;
        unrolled(steps, |step| {
            let chunk = (cx.variable(step, steps) * tile.splits + &self.split) * chunks;
            let load = |side: usize, fragment: usize| {
                let (panel, at) = (&panels[side], panels[side].at(cx, &self.row_of(side, fragment), &chunk));
                let Unit::Subgroup { shape: [m, n, k], .. } = tile.unit else {
                    return panel.shared.load_as(self.number, at);
                };
                let ty = if side == 0 { matrix(Role::Left, m, k) } else { matrix(Role::Right, k, n) };
                vec![panel.shared.load_matrix(ty, at, Panel::pitch(panel.width), side == 0)]
            };
            let rights = (0..tile.fragments()[1]).map(|column| load(1, column)).collect_vec();
            for (row, sums) in self.sums.iter().enumerate() {
                let mut values = sums.iter().map(|sum| sum.get()).collect_vec();
                for ((depth, left), column) in iproduct!(load(0, row).into_iter().enumerate(), 0..sums.len()) {
                    let (right, sum) = (rights[column][depth], values[column]);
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
