//! LSTM, GRU and plain recurrent layers.

use itertools::{Itertools, izip};
use vitric_build::formulas::product::linear;
use vitric_build::{Tensor, concat, stack};
use vitric_ir::{Result, bail, ensure};

use super::TRAINING;
use super::join::flip;
use crate::context::Context;

type Maybe<'a> = Option<Tensor<'a>>;

rules! { cx;
    "{lstm,gru,rnn_tanh,rnn_relu}.input"(
        x: Tensor, hx: Vec<Tensor>, params: Vec<Tensor>, has_biases: bool, num_layers: usize, dropout: f64, train: bool,
        bidirectional: bool, batch_first: bool
    ) => {
        ensure!(!train || dropout == 0.0 || num_layers == 1, Unsupported, "{TRAINING}");
        let time = usize::from(batch_first);
        let mut results = layers(cx, x.ranked(3..=3)?.transpose(0, time), &hx, &params, has_biases, num_layers,
            1 + usize::from(bidirectional))?;
        results[0] = results[0].transpose(0, time);
        results
    };
    "{lstm,gru,rnn_tanh,rnn_relu}_cell"(
        x: Tensor, hx: Vec<Tensor>, w_ih: Tensor, w_hh: Tensor, b_ih: Maybe, b_hh: Maybe
    ) => {
        let cell = Cell { kind: cx.operator.get(), weight: w_hh, bias: b_hh, projection: None };
        cell.step(linear(x, w_ih, b_ih)?, &hx)?
    };
}

/// The weights that act on the hidden state.
struct Cell<'a> {
    /// The operator's name, which tells the kinds of cell apart.
    kind: &'static str,
    weight: Tensor<'a>,
    bias: Maybe<'a>,
    projection: Maybe<'a>,
}

impl<'a> Cell<'a> {
    /// The next state, given the input's share of the gates.
    fn step(&self, input: Tensor<'a>, state: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let Some(&hidden) = state.first() else { bail!(Invalid, "there is no hidden state") };
        // A product for each gate, so that a GPU has all of a unit's gates in one invocation.
        let gates = |count: usize| -> Result<Vec<[Tensor<'a>; 2]>> {
            let part = |all: Tensor<'a>, axis: usize, gate: usize| {
                let size = all.size(axis) / count;
                all.narrow(axis, &size * gate, size)
            };
            let own = |gate| linear(hidden, part(self.weight, 0, gate), self.bias.map(|bias| part(bias, 0, gate)));
            (0..count).map(|gate| Ok([part(input, input.last(), gate), own(gate)?])).collect()
        };
        let sums = |count: usize| -> Result<Vec<Tensor<'a>>> {
            Ok(gates(count)?.into_iter().map(|[input, own]| input + own).collect_vec())
        };
        let next = match state {
            [_, cell] => {
                let sums = sums(4)?;
                let [admit, keep, new, show] =
                    [sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()];
                let cell = keep * *cell + admit * new;
                let hidden = show * cell.tanh();
                vec![self.projection.map_or(Ok(hidden), |projection| linear(hidden, projection, None))?, cell]
            }
            _ if self.kind.starts_with("gru") => {
                let gates = gates(3)?;
                let [reset, update] = [0, 1].map(|gate| (gates[gate][0] + gates[gate][1]).sigmoid());
                let new = (gates[2][0] + reset * gates[2][1]).tanh();
                vec![new + update * (hidden.float() - new)]
            }
            _ if self.kind.contains("relu") => vec![sums(1)?[0].max(0)],
            _ => vec![sums(1)?[0].tanh()],
        };
        Ok(next.into_iter().zip(state).map(|(next, old)| next.cast(old.dtype())).collect())
    }
}

/// Takes `[time, batch, features]`. Gives the last layer's outputs, and then each part of the last states.
fn layers<'a>(
    cx: &'a Context,
    mut x: Tensor<'a>,
    initial: &[Tensor<'a>],
    weights: &[Tensor<'a>],
    biased: bool,
    count: usize,
    directions: usize,
) -> Result<Vec<Tensor<'a>>> {
    let cells = count * directions;
    let plain = if biased { 4 } else { 2 };
    let each = weights.len().checked_div(cells).unwrap_or(0);
    let fits = (plain..=plain + 1).contains(&each) && each * cells == weights.len() && (1..=2).contains(&initial.len());
    ensure!(fits, Invalid, "{} weights and {} states do not make {count} layers", weights.len(), initial.len());
    let parts = initial.len();
    let mut finals = Vec::new();
    for layer in weights.chunks(each * directions) {
        let in_order = |direction: usize, x| if direction == 0 { x } else { flip(x, &[0]) };
        let (mut cells, mut states, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for (direction, weights) in layer.chunks(each).enumerate() {
            let (bias, projection) = (biased.then(|| weights[3]), weights.get(plain).copied());
            cells.push(Cell { kind: cx.operator.get(), weight: weights[1], bias, projection });
            states.extend(initial.iter().map(|part| part.select(0, finals.len() / parts + direction)));
            inputs.push(in_order(direction, linear(x, weights[0], biased.then(|| weights[2]))?));
        }
        // Both directions take their steps together.
        let mut results = cx.scan(&states, &inputs, &mut |given| {
            let (states, inputs) = given.split_at(parts * directions);
            let next = izip!(&cells, inputs, states.chunks(parts)).map(|(cell, &input, state)| cell.step(input, state));
            let next: Vec<Tensor> = next.flatten_ok().try_collect()?;
            Ok(next.iter().chain(next.iter().step_by(parts)).copied().collect())
        })?;
        let outputs = results.split_off(states.len());
        x = concat(&outputs.into_iter().enumerate().map(|(direction, all)| in_order(direction, all)).collect_vec(), 2)?;
        finals.extend(results);
    }
    let states = (0..parts).map(|part| stack(&finals.iter().copied().skip(part).step_by(parts).collect_vec(), 0));
    [Ok(x)].into_iter().chain(states).collect()
}
