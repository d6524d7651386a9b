//! An [`Op::Recurrence`] written out step by step, or as a loop that the host drives.

use itertools::{Itertools, izip};

use crate::{Binary, Builder, Compare, Coordinate, DType, Dim, Graph, Node, Op, Region, Result, Rewriter, Value};

impl Region {
    /// Whether the host has nothing to decide or to do while it runs.
    pub fn is_straight(&self) -> bool {
        let needs_host = |op: &Op| matches!(op, Op::VariableRead(_) | Op::Custom(_)) || op.has_effect();
        self.nodes
            .iter()
            .all(|node| node.regions.is_empty() && (matches!(node.op, Op::Check(_)) || !needs_host(&node.op)))
    }
}

impl Graph {
    /// A copy without recurrences, except those that `keep` accepts. A straight one of up to `most_unrolled` steps is
    /// written out.
    pub fn expand_recurrences(&self, most_unrolled: usize, keep: &dyn Fn(&Node) -> bool) -> Result<Graph> {
        let expands = |node: &Node| matches!(node.op, Op::Recurrence { .. }) && !keep(node);
        let mut graph = self.clone();
        while graph.main.all_nodes().into_iter().any(expands) {
            graph = graph.rewrite(&mut |rewriter, node| {
                let (Op::Recurrence { states }, true) = (&node.op, expands(node)) else { return Ok(None) };
                let operands = rewriter.operands(node);
                let (initial, sequences) = operands.split_at(*states);
                let body = &node.regions[0];
                let steps = rewriter.new.shape(sequences[0]).remove(0);
                match steps.size().filter(|steps| (1..=most_unrolled).contains(steps) && body.is_straight()) {
                    Some(steps) => unroll(rewriter, body, initial, sequences, steps).map(Some),
                    None => repeat(rewriter, node, initial, sequences, &steps).map(Some),
                }
            })?;
        }
        Ok(graph)
    }
}

fn unroll<'a>(
    rewriter: &mut Rewriter<'a>,
    body: &'a Region,
    initial: &[Value],
    sequences: &[Value],
    steps: usize,
) -> Result<Vec<Value>> {
    let mut states = initial.to_vec();
    let mut outputs = vec![Vec::new(); body.results.len() - states.len()];
    for step in 0..steps {
        let b = &mut rewriter.new;
        for &sequence in sequences {
            let row = b.slice(sequence, 0, step.into(), 1, Dim::ONE)?;
            states.push(b.reshape(row, b.shape(sequence).split_off(1))?);
        }
        states = rewriter.inline(body, &states)?;
        for (rows, row) in outputs.iter_mut().zip(states.split_off(initial.len())) {
            rows.push(rewriter.new.with_rank(row, rewriter.new.rank(row) + 1)?);
        }
    }
    states.into_iter().map(Ok).chain(outputs.iter().map(|rows| rewriter.new.op(Op::Concat(0), rows))).collect()
}

/// The coordinates of the row that an index chooses, for a row of this `shape`.
fn row_at(shape: &[Dim], skipped: usize) -> Vec<Coordinate> {
    let rest = Dim::vars(shape).into_iter().skip(skipped).map(Coordinate::Mapped);
    [Coordinate::Indexed { wrap: false }].into_iter().chain(rest).collect()
}

fn take_row(b: &mut Builder, sequence: Value, step: Value) -> Result<Value> {
    let shape = b.shape(sequence).split_off(1);
    let index = b.with_rank(step, shape.len())?;
    b.op(Op::Gather { coordinates: row_at(&shape, 0), shape }, &[sequence, index])
}

fn put_row(b: &mut Builder, output: Value, step: Value, row: Value) -> Result<Value> {
    let (row, index) = (b.with_rank(row, b.rank(output))?, b.with_rank(step, b.rank(output))?);
    b.op(Op::Scatter { coordinates: row_at(&b.shape(row), 1), combine: None }, &[output, row, index])
}

/// The loop carries the step, the states and the outputs.
fn repeat<'a>(
    rewriter: &mut Rewriter<'a>,
    node: &'a Node,
    initial: &[Value],
    sequences: &[Value],
    steps: &Dim,
) -> Result<Vec<Value>> {
    let b = &mut rewriter.new;
    let mut carried = [&[b.scalar(DType::I64, 0)], initial].concat();
    for ty in node.results[initial.len()..].iter().map(|&output| rewriter.old.ty(output)) {
        carried.push(b.full(ty.dtype, ty.shape.clone(), 0)?);
    }
    let types = carried.iter().map(|&value| b.ty(value).clone()).collect_vec();
    let condition = b.region(types.clone(), |b, given| {
        let steps = b.size(steps, DType::I64)?;
        Ok(vec![b.map(Compare::Greater, &[steps, given[0]])?])
    })?;
    let given = b.open_region(types);
    let (step, (states, outputs)) = (given[0], given[1..].split_at(initial.len()));
    let rows: Vec<Value> = sequences.iter().map(|&sequence| take_row(b, sequence, step)).try_collect()?;
    let mut results = rewriter.inline(&node.regions[0], &[states, &rows].concat())?;
    let b = &mut rewriter.new;
    for (row, &output) in izip!(&mut results[initial.len()..], outputs) {
        *row = put_row(b, output, step, *row)?;
    }
    results.insert(0, b.map_scalar(Binary::Add, step, 1)?);
    let body = b.close_region(results);
    Ok(b.node(Op::While, &carried, vec![condition, body])?.split_off(1))
}
