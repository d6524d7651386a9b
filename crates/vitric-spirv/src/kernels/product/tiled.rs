//! The tiled product: a workgroup stages blocks of both operands in shared memory, and sums one tile of the result.

use vitric_ir::{Dim, Result};

use super::accumulator::{Accumulator, Right};
use super::panel::Panel;
use super::problem::Problem;
use super::tile::{Tile, Unit};
use crate::builder::{Shared, Ty, Val, barrier, when};
use crate::context::{Context, Launch, typical};
use crate::evaluate::{Lanes, lanes_for};
use crate::{Shader, Source, math};

/// The most outputs of an invocation whose loads, of a bias or a residual, are in flight together.
const TOGETHER: usize = 4;

/// Neighbouring results that one invocation stores.
struct Output<'a> {
    lanes: Lanes<'a>,
    /// Where the first is in its band of the tile.
    row: Dim,
    column: Dim,
    /// False where the tile reaches beyond the result.
    wanted: Val,
}

/// The work of one workgroup.
struct Work<'a> {
    cx: &'a Context<'a>,
    problem: &'a Problem<'a>,
    tile: &'a Tile,
    shared: Shared,
    number: Ty,
    batch: Dim,
    /// The tile's first row and column.
    corner: [Dim; 2],
}

pub fn shader(source: Source, problem: &Problem, tile: &Tile) -> Result<Shader> {
    let tiles = [problem.rows.div_ceil(tile.size[0]), problem.columns.div_ceil(tile.size[1])];
    // Workgroups that run together should share blocks of the larger operand, so that it is read from memory once.
    let inner = usize::from(typical(&problem.columns) <= typical(&problem.rows));
    let grid = [problem.batches.clone(), tiles[1 - inner].clone(), tiles[inner].clone()];
    let launch = Launch {
        threads: tile.threads(),
        groups: grid.iter().product(),
        matrices: tile.unit != Unit::Invocation,
        method: tile.to_string(),
    };
    source.shader(launch, |cx| {
        let at = cx.place_in(&grid);
        let corner = [&at[2 - inner] * tile.size[0], &at[1 + inner] * tile.size[1]];
        let (shared, number) = (Shared::new(tile.shared_chunks()), math::register(problem.dtypes[0]));
        let work = Work { cx, problem, tile, shared, number, batch: at[0].clone(), corner };
        work.store(&work.sum());
    })
}

impl<'a> Work<'a> {
    /// The panels of one stage.
    fn panels(&self, stage: &Dim) -> [Panel; 2] {
        let tile = self.tile;
        let start = self.cx.settle(&(stage % tile.buffers), &tile.buffers.into()) * tile.stage_chunks();
        let left = Panel { shared: self.shared, start, rows: tile.size[0], width: tile.width() };
        [left.clone(), left.followed_by(tile.size[1], tile.width())]
    }

    /// Goes through the depth in stages. The blocks of the next are in flight while this one is multiplied.
    fn sum(&self) -> Accumulator<'a> {
        let Self { cx, problem, tile, .. } = *self;
        let (operands, sums) = (problem.operands(cx, &self.batch), Accumulator::new(cx, tile, self.number));
        let load_during = |stage: &Dim, meanwhile: &dyn Fn()| {
            let (panels, first) = (self.panels(stage), stage * tile.width());
            let blocks = [0, 1].map(|side| {
                let source_row =
                    |row: &Dim| &self.corner[side] + if side == 0 { row.clone() } else { tile.column_of(row) };
                panels[side].fetch(cx, &operands[side], tile.unit.lanes(), &source_row, &first)
            });
            meanwhile();
            panels.iter().zip(&blocks).for_each(|(panel, block)| panel.receive(cx, block));
            barrier();
        };
        let last = problem.depth.div_ceil(tile.depth).greater(&Dim::ONE) - 1;
        load_during(&Dim::ZERO, &|| self.outputs(0, &Dim::ZERO).iter().for_each(|output| output.lanes.prefetch()));
        cx.for_range(&Dim::ZERO, &last, 1, |stage| {
            load_during(&(&stage + 1), &|| {
                sums.add(&self.panels(&stage), Right::Transposed);
                if tile.buffers == 1 {
                    barrier();
                }
            });
        });
        sums.add(&self.panels(&last), Right::Transposed);
        sums
    }

    /// The turns that the workgroup needs to store one band of rows, and the outputs of an invocation in each.
    fn turns(&self) -> (usize, usize) {
        let runs = self.tile.size[0] / self.tile.rounds * self.tile.size[1] / lanes_for(&self.problem.columns);
        let together = if self.cx.hardware.software { 1 } else { runs.div_ceil(self.cx.threads).min(TOGETHER) };
        (runs.div_ceil(together * self.cx.threads), together)
    }

    /// What this invocation stores in one turn of a round.
    fn outputs(&self, round: usize, turn: &Dim) -> Vec<Output<'a>> {
        let Self { cx, problem, tile, .. } = *self;
        let (band, lanes, (_, together)) = (tile.size[0] / tile.rounds, lanes_for(&problem.columns), self.turns());
        let output = |step: usize| {
            let (number, across) = (&cx.thread + (turn * together + step) * cx.threads, tile.size[1] / lanes);
            let (row, run) = (&number / across, &number % across);
            let (whole_row, has_row) = cx.clamp(&(&self.corner[0] + round * band + &row), &problem.rows);
            let (whole_run, has_run) = cx.clamp(&(&self.corner[1] / lanes + &run), &(&problem.columns / lanes));
            let points = (0..lanes).map(|lane| problem.point(&self.batch, &whole_row, &(&whole_run * lanes + lane)));
            let wanted = cx.inside(&row, &band.into()) & has_row & has_run;
            Output { lanes: cx.at(points.collect()), row, column: run * lanes, wanted }
        };
        (0..together).map(output).collect()
    }

    /// Passes the sums through shared memory, where the splits meet and each invocation gets neighbouring columns.
    fn store(&self, sums: &Accumulator) {
        let Self { cx, problem, tile, .. } = *self;
        let rows = tile.size[0] / tile.rounds * tile.splits;
        let panel = Panel { shared: self.shared, start: Dim::ZERO, rows, width: tile.size[1] / 4 };
        let store = |Output { lanes, row, column, wanted }| {
            when(wanted, || {
                let mut results = tile.read(cx, &panel, self.number, &row, &(&column / 4));
                if lanes_for(&problem.columns) == 1 {
                    let lane = cx.index(&(&column % 4));
                    results = vec![(1..4).fold(results[0], |chosen, at| lane.equals(at).select(results[at], chosen))];
                }
                lanes.with(results).store();
            });
        };
        for round in 0..tile.rounds {
            barrier();
            sums.write(&panel, round, tile.rounds);
            barrier();
            cx.for_range(&Dim::ZERO, &self.turns().0.into(), 1, |turn| {
                let outputs = self.outputs(round, &turn);
                outputs.iter().for_each(|output| output.lanes.prefetch());
                outputs.into_iter().for_each(store);
            });
        }
    }
}
