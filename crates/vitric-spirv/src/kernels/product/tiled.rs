//! The GEMM: a workgroup stages panels of both operands in shared memory, and sums one tile of the result in registers.
//!
//! ```text
//! load stage 0 into shared memory; barrier
//! for each further stage of this split of K:
//!     start loading it into registers             (software pipelining)
//!     sums += left panel * right panels           (of the stage before)
//!     write it to the other buffer; barrier       (double buffering; with one buffer, a barrier before the write too)
//! sums += left panel * right panels
//! for each round, a band of the tile's rows:
//!     write its sums to shared memory; barrier
//!     for each run of neighbouring columns that this invocation stores:
//!         add the slices of K, compute the epilogue, and store
//! ```
//!
//! With split-K, the last step stores partial sums instead. A second shader adds those and computes the epilogue.

use itertools::Itertools;
use vitric_ir::{DType, Dim, Numeric, Result, view};

use super::accumulator::Accumulator;
use super::fragments::Worker;
use super::matrix::Matrix;
use super::panel::{Delivery, Panel};
use super::problem::Problem;
use super::tile::{Feed, Layout, Tile};
use crate::builder::{Operand, Shared, Ty, Val, barrier, when};
use crate::context::{Context, Launch, divisible, typical};
use crate::evaluate::{lanes_for, most_lanes};
use crate::kernels::map::each_run;
use crate::shader::Course;
use crate::storage::Place;
use crate::{Code, Parameter, Shader, Source, math};

/// With this many registers for each of its sums, an invocation has room to load ahead what its epilogue needs.
const ROOMY: usize = 8;

/// The most outputs of an invocation whose loads, of a bias or a residual, are in flight together.
const TOGETHER: usize = 4;

/// A deep sum is moved to the second level each time that it has taken about this many terms.
const FIRST_LEVEL: usize = 2048;

/// Neighbouring results that one invocation stores.
pub struct Output {
    pub points: Vec<Vec<Dim>>,
    /// False where the tile reaches beyond the result.
    pub wanted: Val,
}

/// Where the first of them is in its band of the tile.
struct Origin {
    row: Dim,
    column: Dim,
}

/// How a workgroup stores one band of rows.
struct Turns {
    count: usize,
    /// Those of an invocation in each turn.
    outputs: usize,
}

/// The work of one workgroup.
pub struct Work<'a> {
    pub cx: &'a Context<'a>,
    pub problem: &'a Problem<'a>,
    pub tile: &'a Tile,
    pub shared: Shared,
    number: Ty,
    pub batch: Dim,
    /// Which split of K it sums.
    pub split: Dim,
    /// The tile's first row and column.
    pub corner: [Dim; 2],
    /// The first that are its own to store.
    own: [Dim; 2],
}

/// The dtype of partial sums.
fn sum_dtype(problem: &Problem) -> DType {
    problem.dtypes[0].register()
}

/// Where the first pass leaves the partial sum of one split and result at a point.
fn partial(cx: &Context, problem: &Problem, split: &Dim, result: usize, point: &[Dim]) -> Dim {
    (split * problem.results + result) * cx.body.space.iter().product::<Dim>() + view::flatten(point, &cx.body.space)
}

/// The shader for a tile and, with split-K, the one that adds the partial sums and carries out the epilogue.
pub fn code(source: Source, problem: &Problem, tile: &Tile) -> Result<Code> {
    let first = shader(source, problem, tile, problem.may_be_deep(tile.k_splits))?;
    if tile.k_splits == 1 {
        return Ok(first.into());
    }
    let second = each_run(source, lanes_for(&problem.columns), |cx, points| {
        let scratch = cx.scratch(Parameter::Previous, sum_dtype(problem));
        let total = |result: usize| {
            let load = |split: usize| {
                scratch.load(points.iter().map(|point| partial(cx, problem, &split.into(), result, point)))
            };
            let partials = (0..tile.k_splits).map(load).collect_vec();
            (0..points.len())
                .map(|lane| partials[1..].iter().fold(partials[0][lane], |sum, more| sum + more[lane]))
                .collect()
        };
        (0..problem.results).map(total).fold(cx.at(points.clone()), |lanes, sums| lanes.with(sums)).store();
    })?;
    let scratch = source.points() * tile.k_splits * problem.results * sum_dtype(problem).size();
    Ok(Code {
        shaders: vec![first, Shader { method: "adding K splits".into(), ..second }],
        scratch,
        course: Course::InTurn,
    })
}

/// Where a tile of this `size` starts along an axis. The last is moved back until it fits, if it can be. No load then
/// needs a test, nor a register for its own row.
fn within(cx: &Context, start: &Dim, size: usize, extent: &Dim) -> Dim {
    if divisible(extent, size) || !Dim::from(size).at_most(extent) {
        return start.clone();
    }
    let step = [16, 8, 4].into_iter().find(|&step| divisible(extent, step)).unwrap_or(1);
    let last = (extent - size) / step;
    cx.variable(cx.index(&(start / step)).min(cx.index(&last)), &last + 1) * step
}

/// With `is_deep`, the sums are taken in two levels.
pub fn shader(source: Source, problem: &Problem, tile: &Tile, is_deep: bool) -> Result<Shader> {
    let tiles = [problem.rows.div_ceil(tile.size[0]), problem.columns.div_ceil(tile.size[1])];
    // Workgroups that run together should share blocks of the larger operand, so that it is read from memory once.
    let inner = usize::from(typical(&problem.columns) * problem.results <= typical(&problem.rows));
    let grid = [&problem.batches * tile.k_splits, tiles[1 - inner].clone(), tiles[inner].clone()];
    let launch = Launch {
        threads: tile.threads(),
        groups: grid.iter().product(),
        matrices: tile.unit.has_matrices(),
        method: tile.to_string(),
    };
    source.shader(launch, |cx| {
        let at = cx.place_in(&grid);
        let own = [&at[2 - inner] * tile.size[0], &at[1 + inner] * tile.size[1]];
        let mut corner = [within(cx, &own[0], tile.size[0], &problem.rows), own[1].clone()];
        // A plain right operand is read in whole chunks of columns.
        if tile.feed == Feed::Panels && (!problem.right_is_plain || divisible(&problem.columns, tile.unit.lanes())) {
            corner[1] = within(cx, &own[1], tile.size[1], &problem.columns);
        }
        let work = Work {
            cx,
            problem,
            tile,
            shared: Shared::new(tile.shared_chunks()),
            number: math::register(problem.dtypes[0]),
            batch: &at[0] / tile.k_splits,
            split: cx.remainder(&at[0], tile.k_splits),
            corner,
            own,
        };
        match tile.feed {
            Feed::Panels => work.store(&work.sum(is_deep)),
            Feed::Staged | Feed::Direct => Worker::new(&work).run(),
        }
    })
}

impl<'a> Work<'a> {
    /// The `first` panel, and so many more of one size after it.
    fn followed(first: Panel, count: usize, [rows, width]: [usize; 2]) -> Vec<Panel> {
        std::iter::successors(Some(first), |panel| Some(panel.followed_by(rows, width))).take(1 + count).collect()
    }

    /// The panels of one stage, the left one first.
    fn panels(&self, stage: &Dim) -> Vec<Panel> {
        let tile = self.tile;
        let [rows, width] = tile.panel(0);
        let start = self.cx.pin(&(stage % tile.buffers), &tile.buffers.into()) * tile.stage_chunks();
        Self::followed(Panel { shared: self.shared, start, rows, width }, tile.results, tile.panel(1))
    }

    /// Starts to load one stage of the left (0) or a right (1) operand.
    fn fetch(&self, panel: &Panel, operand: &Matrix, side: usize, stage: &Dim) -> Delivery {
        let Self { cx, tile, .. } = *self;
        let corner = &self.corner[side];
        let depth_of = |row: &Dim| {
            if tile.layouts[0] == Layout::Across {
                cx.pin(&panel.turned_depth(row), &tile.depth.into())
            } else {
                row.clone()
            }
        };
        match tile.layouts[side] {
            _ if operand.sums_rows => panel.fetch(
                cx,
                operand,
                tile.unit,
                &|row| stage * tile.depth + depth_of(row),
                &(corner / tile.unit.lanes()),
            ),
            Layout::Across => panel.fetch_turned(cx, operand, corner, &(stage * tile.width())),
            Layout::Along => {
                let source_row = |row: &Dim| corner + if side == 0 { row.clone() } else { tile.column_of(row) };
                panel.fetch_wide(
                    cx,
                    operand,
                    (tile.unit, tile.chunks_per_load[side]),
                    &source_row,
                    &(stage * tile.width()),
                )
            }
        }
    }

    /// Goes through the depth in stages. The blocks of the next are in flight while this one is multiplied.
    fn sum(&self, is_deep: bool) -> Accumulator<'a> {
        let Self { cx, problem, tile, .. } = *self;
        let rights = problem
            .rights(cx, &self.batch)
            .into_iter()
            .map(|right| if problem.right_is_plain { right.flipped() } else { right });
        let operands = [problem.left(cx, &self.batch, tile.unit.byte_dot())].into_iter().chain(rights).collect_vec();
        let sums = Accumulator::new(cx, tile, self.number, problem.zero_points[0]);
        let second_level = is_deep.then(|| Accumulator::new(cx, tile, self.number, 0));
        let stages = problem.depth.div_ceil(tile.depth * tile.k_splits).greater(&Dim::ONE);
        let load_during = |stage: &Dim, meanwhile: &dyn Fn()| {
            let panels = self.panels(stage);
            let stage = &self.split * &stages + stage;
            let blocks =
                (0..panels.len()).map(|at| self.fetch(&panels[at], &operands[at], at.min(1), &stage)).collect_vec();
            meanwhile();
            panels.iter().zip(&blocks).for_each(|(panel, block)| panel.receive(cx, block));
            barrier();
        };
        load_during(&Dim::ZERO, &|| {
            if tile.sums() * ROOMY <= cx.frugality.of(cx.hardware.registers.per_invocation + 1) {
                self.prefetch(&self.outputs(&Dim::ZERO, &Dim::ZERO).0);
            }
        });
        cx.for_range(&Dim::ZERO, &(&stages - 1), 1, |stage| {
            load_during(&(&stage + 1), &|| {
                sums.add(&self.panels(&stage));
                if tile.buffers == 1 {
                    barrier();
                }
            });
            if let Some(second_level) = &second_level {
                when(cx.index(&(&stage % FIRST_LEVEL.div_ceil(tile.depth))).equals(0), || sums.move_to(second_level));
            }
        });
        sums.add(&self.panels(&(&stages - 1)));
        second_level.inspect(|second_level| second_level.move_to(&sums));
        sums
    }

    /// The neighbouring columns that an invocation stores together.
    fn lanes(&self) -> usize {
        let Self { cx, problem, tile, .. } = *self;
        let most = most_lanes(cx.body, &problem.columns);
        let has_enough = tile.size[0] / tile.rounds * tile.size[1] >= most * cx.threads;
        if has_enough && tile.k_splits == 1 { most } else { lanes_for(&problem.columns) }
    }

    fn turns(&self) -> Turns {
        let steps = (self.tile.size[0] / self.tile.rounds * self.tile.size[1] / self.lanes()).div_ceil(self.cx.threads);
        let most = if self.cx.hardware.software { 1 } else { self.cx.frugality.of(TOGETHER / self.tile.results) };
        let together = (1..=most).rfind(|&together| steps.is_multiple_of(together)).unwrap_or(1);
        Turns { count: steps / together, outputs: together }
    }

    /// The run of so many `lanes` that has this number in a `row` of the tile.
    pub fn output(&self, row: &Dim, run: &Dim, lanes: usize) -> Output {
        let Self { cx, problem, .. } = *self;
        let (whole_row, has_row) = cx.clamp(&(&self.corner[0] + row), &problem.rows);
        let (whole_run, has_run) = cx.clamp(&(&self.corner[1] / lanes + run), &(&problem.columns / lanes));
        let points = (0..lanes).map(|lane| problem.point(&self.batch, &whole_row, &(&whole_run * lanes + lane)));
        let is_own = |side: usize, at: &Dim| {
            let is_moved = self.corner[side] != self.own[side];
            if is_moved { cx.index(at).ge(cx.index(&self.own[side])) } else { true.of(Ty::Bool) }
        };
        let wanted = has_row & has_run & is_own(0, &whole_row) & is_own(1, &(&whole_run * lanes));
        Output { points: points.collect(), wanted }
    }

    /// What this invocation stores in one turn of a round.
    fn outputs(&self, round: &Dim, turn: &Dim) -> (Vec<Output>, Vec<Origin>) {
        let Self { cx, tile, .. } = *self;
        let band = tile.size[0] / tile.rounds;
        let lanes = self.lanes();
        let together = self.turns().outputs;
        let output = |step: usize| {
            let number = &cx.thread + (turn * together + step) * cx.threads;
            let across = tile.size[1] / lanes;
            let (row, run) = (&number / across, cx.remainder(&number, across));
            let output = self.output(&(round * band + &row), &run, lanes);
            let wanted = cx.inside(&row, &band.into()) & output.wanted;
            (Output { wanted, ..output }, Origin { row, column: run * lanes })
        };
        (0..together).map(output).unzip()
    }

    pub fn prefetch(&self, outputs: &[Output]) {
        if self.tile.k_splits == 1 {
            outputs.iter().for_each(|output| self.cx.at(output.points.clone()).prefetch());
        }
    }

    /// So many neighbouring sums of a panel.
    fn read(&self, panel: &Panel, Origin { row, column }: &Origin, lanes: usize) -> Vec<Val> {
        let Self { cx, tile, .. } = *self;
        let chunk = |chunk: usize| tile.read(cx, panel, self.number, row, &(column / 4 + chunk));
        let sums = (0..lanes.div_ceil(4)).flat_map(chunk).collect_vec();
        if lanes > 1 {
            return sums;
        }
        let lane = cx.index(&(column % 4));
        vec![(1..4).fold(sums[0], |chosen, at| lane.equals(at).select(sums[at], chosen))]
    }

    /// Carries out the epilogue of one output, or leaves the `sums` of each result for the second pass.
    pub fn finish(&self, Output { points, .. }: &Output, sums: Vec<Vec<Val>>) {
        let Self { cx, problem, tile, .. } = *self;
        if tile.k_splits == 1 {
            return sums.into_iter().fold(cx.at(points.clone()), |lanes, sums| lanes.with(sums)).store();
        }
        for (result, sums) in sums.iter().enumerate() {
            let places = points.iter().map(|point| Place::from(partial(cx, problem, &self.split, result, point)));
            cx.scratch(Parameter::Next, sum_dtype(problem)).store(&places.collect_vec(), sums);
        }
    }

    /// Passes the sums through shared memory, where the slices of K meet and each invocation gets neighbouring columns.
    fn store(&self, sums: &Accumulator) {
        let Self { cx, tile, .. } = *self;
        let size @ [rows, width] = [tile.size[0] / tile.rounds * tile.k_slices, tile.size[1] / 4];
        let panels =
            Self::followed(Panel { shared: self.shared, start: Dim::ZERO, rows, width }, tile.results - 1, size);
        cx.for_range(&Dim::ZERO, &tile.rounds.into(), 1, |round| {
            self.prefetch(&self.outputs(&round, &Dim::ZERO).0);
            barrier();
            (0..tile.rounds)
                .for_each(|this| when(cx.index(&round).equals(this), || sums.write(&panels, this, tile.rounds)));
            barrier();
            cx.for_range(&Dim::ZERO, &self.turns().count.into(), 1, |turn| {
                let (outputs, origins) = self.outputs(&round, &turn);
                self.prefetch(&outputs);
                for (output, origin) in outputs.iter().zip(&origins) {
                    let sums = |panel: &Panel| self.read(panel, origin, output.points.len());
                    when(output.wanted, || self.finish(output, panels.iter().map(sums).collect()));
                }
            });
        });
    }
}
