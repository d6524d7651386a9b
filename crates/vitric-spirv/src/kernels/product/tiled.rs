//! The tiled product: a workgroup stages blocks of both operands in shared memory, and sums one tile of the result.

use vitric_ir::{Dim, Result};

use super::accumulator::{Accumulator, Right};
use super::panel::Panel;
use super::problem::Problem;
use super::tile::{Tile, Unit};
use crate::builder::{Shared, Ty, barrier, when};
use crate::context::{Context, Launch, typical};
use crate::evaluate::{LANES, lanes_for};
use crate::{Shader, Source, math};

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

    /// Goes through the depth in stages. The blocks of the next are in flight while those of this one are multiplied.
    fn sum(&self) -> Accumulator<'a> {
        let Self { cx, problem, tile, .. } = *self;
        let (operands, sums) = (problem.operands(cx, &self.batch), Accumulator::new(cx, tile, self.number));
        let source_row =
            |side: usize, row: &Dim| &self.corner[side] + if side == 0 { row.clone() } else { tile.column_of(row) };
        let load_during = |stage: &Dim, meanwhile: &dyn Fn()| {
            let (panels, first) = (self.panels(stage), stage * tile.width());
            let blocks = [0, 1].map(|side| {
                panels[side].fetch(cx, &operands[side], tile.unit.lanes(), &|row| source_row(side, row), &first)
            });
            meanwhile();
            panels.iter().zip(&blocks).for_each(|(panel, block)| panel.receive(cx, block));
            barrier();
        };
        let stages = problem.depth.div_ceil(tile.depth).greater(&Dim::ONE);
        load_during(&Dim::ZERO, &|| {});
        cx.for_range(&Dim::ZERO, &(&stages - 1), 1, |stage| {
            load_during(&(&stage + 1), &|| {
                sums.add(&self.panels(&stage), Right::Transposed);
                if tile.buffers == 1 {
                    barrier();
                }
            });
        });
        sums.add(&self.panels(&(stages - 1)), Right::Transposed);
        sums
    }

    /// Passes the sums through shared memory, where the splits meet and each invocation gets neighbouring columns.
    fn store(&self, sums: &Accumulator) {
        let Self { cx, problem, tile, .. } = *self;
        let (band, lanes) = (tile.size[0] / tile.rounds, lanes_for(&problem.columns));
        let panel = Panel { shared: self.shared, start: Dim::ZERO, rows: band * tile.splits, width: tile.size[1] / 4 };
        let (across, runs) = (tile.size[1] / lanes, &problem.columns / lanes);
        for round in 0..tile.rounds {
            barrier();
            sums.write(&panel, round, tile.rounds);
            barrier();
            cx.for_range(&cx.thread, &(band * across).into(), cx.threads, |item| {
                let (row, run) = (&item / across, &item % across);
                let mut results = tile.read(cx, &panel, self.number, &row, &(&run * lanes / LANES));
                if lanes == 1 {
                    let lane = cx.index(&(&run % LANES));
                    results =
                        vec![(1..LANES).fold(results[0], |chosen, at| lane.equals(at).select(results[at], chosen))];
                }
                let (row, run) = (&self.corner[0] + round * band + row, &self.corner[1] / lanes + run);
                when(cx.inside(&row, &problem.rows) & cx.inside(&run, &runs), || {
                    let (row, run) = (cx.settle(&row, &problem.rows), cx.settle(&run, &runs));
                    let points = (0..lanes).map(|lane| problem.point(&self.batch, &row, &(&run * lanes + lane)));
                    cx.at(points.collect()).with(results).store();
                });
            });
        }
    }
}
