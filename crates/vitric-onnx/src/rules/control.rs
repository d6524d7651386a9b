//! Branches and loops.

use itertools::Itertools;
use vitric_build::{Tensor, position, stack};
use vitric_ir::{Atom, DType, Dim, Op, Result, bail, ensure};

use super::Maybe;
use crate::call::{Call, Item, Outputs};
use crate::proto::Graph;
use crate::sizes::single;

/// The most turns of a loop over tensors that are written out. That lets their sizes change from turn to turn.
const MOST_UNROLLED: i64 = 32;
/// And of one over sequences, which can run in no other way.
const MOST_UNROLLED_WITH_SEQUENCES: i64 = 4096;

rules! { call;
    "If"(condition: Tensor; then_branch: &Graph, else_branch: &Graph) => choose(call, single(condition)?, [else_branch, then_branch])?;
    "Loop"(limit: Maybe, condition: Maybe, carried: Vec<Item>; body: &Graph) => {
        ensure!(body.output.len() > carried.len(), Invalid, "the body has too few outputs");
        let (limit, condition) = (limit.map(single).transpose()?, condition.map(single).transpose()?);
        let repeated = Loop { call, body, limit, condition };
        match repeated.unrolled(&carried)? {
            Some(outputs) => outputs,
            None => repeated.lowered(&carried.iter().map(Item::tensor).collect::<Result<Vec<_>>>()?)?.items(),
        }
    };
    "Scan"(
        operands: Vec<Maybe>; body: &Graph, num_scan_inputs: usize, directions: Vec<i64>, scan_input_axes: Vec<i64>,
        scan_input_directions: Vec<i64>, scan_output_axes: Vec<i64>, scan_output_directions: Vec<i64>
    ) => {
        let has_batches = call.opset < 9;
        ensure!(!has_batches || operands.first().is_some_and(Option::is_none), Unsupported, "`sequence_lens`");
        let operands = operands.into_iter().flatten().collect_vec();
        let Some(states) = operands.len().checked_sub(num_scan_inputs).filter(|_| num_scan_inputs > 0) else {
            bail!(Invalid, "there are {} inputs, of which {num_scan_inputs} cannot be scanned", operands.len())
        };
        let inputs = Layouts { axes: &scan_input_axes, directions: if has_batches { &directions } else { &scan_input_directions } };
        let outputs = Layouts { axes: &scan_output_axes, directions: &scan_output_directions };
        let mut run = |operands: &[_]| scan(call, body, operands.split_at(states), [inputs, outputs]);
        if has_batches { call.cx.scan(&[], &operands, &mut run)? } else { run(&operands)? }
    };
}

fn choose<'a>(call: &Call<'a, '_>, condition: Tensor<'a>, branches: [&'a Graph; 2]) -> Result<Vec<Item<'a>>> {
    ensure!(
        branches[0].output.len() == branches[1].output.len(),
        Invalid,
        "the branches differ in their number of outputs"
    );
    let decided = call.decided(condition);
    let inline = |truth: i64| call.subgraph(branches[usize::from(truth != 0)], Vec::new());
    if let Some(truth) = decided.as_ref().and_then(Dim::known) {
        return inline(truth);
    }
    let mut first_ranks = None;
    let mut ranks_differ = false;
    let outputs = call.cx.branch(condition, &mut |truth| {
        let results = call.region(branches[usize::from(truth)], &[])?;
        let ranks = results.iter().map(|result| result.rank()).collect_vec();
        ranks_differ = first_ranks.replace(ranks.clone()).is_some_and(|first| first != ranks);
        ensure!(!ranks_differ, Unsupported, "branches whose results differ in rank");
        Ok(results)
    });
    // PyTorch exports `squeeze` of a dynamic size so. The branch for sizes other than 1 is taken, and a call checks it.
    let Some(decided) = decided.filter(|_| ranks_differ) else { return outputs.map(Outputs::items) };
    let usual = decided.typical();
    call.cx.guard(
        decided.is_equal(&usual.into()) - 1,
        "at these sizes a branch of the model would change the rank of its result",
        &[],
    );
    inline(usual)
}

/// Gives the next values of a loop the shapes of the first, which a call checks. Rows must not depend on the turn.
fn settled<'a>(
    call: &Call<'a, '_>,
    carried: &[Tensor<'a>],
    body: impl FnOnce() -> Result<Vec<Tensor<'a>>>,
) -> Result<Vec<Tensor<'a>>> {
    const CHANGING: &str = "a loop of more than 32 turns, or of a dynamic number, whose tensors change their shapes";
    let outer = call.cx.build(|b| b.graph().symbols.len());
    let mut results = body()?;
    ensure!(results.len() >= carried.len(), Invalid, "the body has too few outputs");
    for (next, first) in results.iter_mut().zip(carried) {
        let is_other = |(a, b): (Dim, Dim)| a.is_equal(&b) == 0;
        ensure!(
            next.rank() == first.rank() && !next.shape().into_iter().zip(first.shape()).any(is_other),
            Unsupported,
            "{CHANGING}"
        );
        next.shape().iter().zip(first.shape()).for_each(|(a, b)| call.cx.guard_equal(a, &b));
        *next = next.reshape(first.shape());
    }
    let is_inner = |size: Dim| size.any(&mut |atom| matches!(atom, Atom::Symbol { id, .. } if *id as usize >= outer));
    ensure!(!results.iter().flat_map(|result| result.shape()).any(is_inner), Unsupported, "{CHANGING}");
    Ok(results)
}

struct Loop<'a, 'c> {
    call: &'c Call<'a, 'c>,
    /// From the turn, the condition and the carried values, to the condition, those values and a row of each output.
    body: &'a Graph,
    limit: Maybe<'a>,
    /// Without it, the body's own has no effect.
    condition: Maybe<'a>,
}

impl<'a> Loop<'a, '_> {
    /// None if the number of turns is great, or not a constant.
    fn unrolled(&self, first: &[Item<'a>]) -> Result<Option<Vec<Item<'a>>>> {
        let (call, cx) = (self.call, self.call.cx);
        let constant = |x: Tensor<'a>| call.decided(x)?.known();
        let has_sequences = first.iter().any(|item| !matches!(item, Item::Tensor(_)));
        let most = if has_sequences { MOST_UNROLLED_WITH_SEQUENCES } else { MOST_UNROLLED };
        let turns = self.limit.and_then(constant).filter(|turns| (1..=most).contains(turns));
        let Some(turns) =
            turns.filter(|_| self.condition.is_none_or(|it| constant(it) == Some(1)) && self.never_breaks())
        else {
            ensure!(!has_sequences, Unsupported, "a loop over sequences whose number of turns is not a constant");
            return Ok(None);
        };
        let mut carried = first.to_vec();
        let mut rows = vec![Vec::new(); self.body.output.len() - 1 - first.len()];
        for turn in 0..turns {
            let leading = [cx.scalar(DType::I64, turn), cx.scalar(DType::Bool, true)].items();
            carried = call.subgraph(self.body, [leading, carried].concat())?.split_off(1);
            for (all, row) in rows.iter_mut().zip(carried.split_off(first.len())) {
                all.push(row.tensor()?);
            }
        }
        let stacked: Vec<Tensor> = rows.iter().map(|all| stack(all, 0)).try_collect()?;
        Ok(Some([carried, stacked.items()].concat()))
    }

    /// Whether the body hands on a condition that is true, as that of a `for` loop does.
    fn never_breaks(&self) -> bool {
        let mut name = &self.body.output[0].name;
        for node in self.body.node.iter().rev() {
            match &node.input[..] {
                _ if !node.output.contains(name) => {}
                [copied] if node.op_type == "Identity" => name = copied,
                _ => return self.condition.is_none(),
            }
        }
        let is_own = self.body.input.get(1).is_some_and(|input| input.name == *name);
        let is_first =
            self.call.node.input.get(1) == Some(name) && self.body.input.iter().all(|input| input.name != *name);
        self.condition.is_none() || is_own || is_first
    }

    /// One turn: the condition, the carried values and the rows.
    fn turn(&self, turn: Tensor<'a>, carried: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let goes_on = self.call.cx.scalar(DType::Bool, true);
        settled(self.call, &[&[goes_on], carried].concat(), || {
            let mut results = self.call.region(self.body, &[&[turn, goes_on], carried].concat())?;
            results[0] = if self.condition.is_some() { single(results[0])? } else { goes_on };
            Ok(results)
        })
    }

    /// The number of turns, and the last values.
    fn run(&self, first: &[Tensor<'a>]) -> Result<(Tensor<'a>, Vec<Tensor<'a>>)> {
        let cx = self.call.cx;
        let start = [cx.scalar(DType::I64, 0), self.condition.unwrap_or(cx.scalar(DType::Bool, true))];
        let goes_on = |state: &[Tensor<'a>]| self.limit.map_or(state[1], |limit| state[1] & state[0].lt(limit));
        let mut step =
            |state: &[Tensor<'a>]| Ok([&[state[0] + 1], &self.turn(state[0], &state[2..])?[..=first.len()]].concat());
        let mut state = cx.repeat(&[&start, first].concat(), &goes_on, &mut step)?;
        Ok((state[0], state.split_off(2)))
    }

    /// Rows need room, so a loop that has them and may end early runs once before, to count its turns.
    fn lowered(&self, first: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let (call, cx) = (self.call, self.call.cx);
        ensure!(
            self.limit.or(self.condition).is_some(),
            Invalid,
            "the loop has neither a limit nor a condition, and never ends"
        );
        if self.body.output.len() == first.len() + 1 {
            return Ok(self.run(first)?.1);
        }
        let turns = match self.limit.filter(|_| self.never_breaks()) {
            Some(limit) => self.condition.map_or(limit, |condition| limit.only(condition, 0)).max(0),
            None => {
                let turns = self.run(first)?.0;
                let draws = cx.build(|b| !b.graph().variables.is_empty());
                ensure!(
                    !draws,
                    Unsupported,
                    "a loop with outputs for each turn that may end early, in a model with random numbers"
                );
                turns
            }
        };
        cx.scan(first, &[cx.iota(&call.extent(turns)?)], &mut |given| {
            Ok(self.turn(given[first.len()], &given[..first.len()])?.split_off(1))
        })
    }
}

/// For each scanned tensor, the axis of its rows and whether they run backwards. Either list may be empty.
#[derive(Clone, Copy)]
struct Layouts<'l> {
    axes: &'l [i64],
    directions: &'l [i64],
}

impl Layouts<'_> {
    fn axis(self, tensor: usize, x: Tensor) -> Result<usize> {
        position(self.axes.get(tensor).copied().unwrap_or(0), x.rank())
    }

    fn in_order<'a>(self, tensor: usize, x: Tensor<'a>) -> Tensor<'a> {
        if self.directions.get(tensor) == Some(&1) { x.apply(Op::Reverse(0), &[]) } else { x }
    }
}

fn scan<'a>(
    call: &Call<'a, '_>,
    body: &'a Graph,
    (states, scanned): (&[Tensor<'a>], &[Tensor<'a>]),
    [inputs, outputs]: [Layouts; 2],
) -> Result<Vec<Tensor<'a>>> {
    let rows =
        scanned.iter().enumerate().map(|(own, &x)| Ok(inputs.in_order(own, x.move_axis(inputs.axis(own, x)?, 0))));
    let rows: Vec<Tensor> = rows.collect::<Result<_>>()?;
    let mut results = call.cx.scan(states, &rows, &mut |given| settled(call, states, || call.region(body, given)))?;
    for (own, all) in results[states.len()..].iter_mut().enumerate() {
        *all = outputs.in_order(own, *all).move_axis(0, outputs.axis(own, *all)?);
    }
    Ok(results)
}
