//! LSTM, GRU and plain recurrent layers.
//!
//! ```text
//! gates from the input = x * W' + bias        for all steps at once
//! for each step, in both directions together:
//!     gates += hidden * R'                    a product for each gate
//!     the next state, for the rows whose sequence has not ended
//! ```

use itertools::Itertools;
use vitric_build::formulas::product::product_in;
use vitric_build::formulas::quantise::dequantize;
use vitric_build::{Tensor, stack};
use vitric_ir::{Dim, Op, Result, bail, ensure};

use super::activation::{elu, hard_sigmoid, leaky, softplus, softsign};
use super::slice::reversed;
use super::{Maybe, choice, expect_length};
use crate::broadcast::same_dtype;
use crate::call::{Call, Unused};

rules! { call;
    "RNN GRU LSTM"(
        x: Tensor, weights: Tensor, recurrence: Tensor, biases: Maybe, lengths: Maybe, hidden: Maybe, cell: Maybe, peepholes: Maybe;
        _hidden_size: Unused, _direction: Unused, _layout: Unused, _clip: Unused, _activations: Unused,
        _activation_alpha: Unused, _activation_beta: Unused, _input_forget: Unused, _linear_before_reset: Unused
    ) => Layer { x, weights, recurrence, biases, lengths, initial: [hidden, cell], peepholes }.lower(call)?;
    "ms:DynamicQuantizeLSTM"(
        x: Tensor, weights: Tensor, recurrence: Tensor, biases: Maybe, lengths: Maybe, hidden: Maybe, cell: Maybe, peepholes: Maybe,
        weight_scale: Tensor, weight_zero: Tensor, recurrence_scale: Tensor, recurrence_zero: Tensor;
        _hidden_size: Unused, _direction: Unused, _clip: Unused, _activations: Unused,
        _activation_alpha: Unused, _activation_beta: Unused, _input_forget: Unused
    ) => {
        // The weights are stored transposed. The activations stay floats, which is closer to the model before quantising.
        let [weights, recurrence] = [[weights, weight_scale, weight_zero], [recurrence, recurrence_scale, recurrence_zero]]
            .map(|[levels, scale, zero]| dequantize(levels.with_rank(3).transpose(1, 2), scale.along(0, 3), Some(zero.along(0, 3))));
        Layer { x, weights, recurrence, biases, lengths, initial: [hidden, cell], peepholes }.lower(call)?
    };
}

/// A function of the gates, and its two parameters.
#[derive(Clone, Copy)]
struct Activation {
    formula: for<'a> fn(Tensor<'a>, f64, f64) -> Tensor<'a>,
    parameters: [f64; 2],
}

/// Each takes its parameters from the two lists in turn, if it has any.
fn activations(call: &Call, usual: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let mut names: Vec<&str> = call.attribute("activations", None)?;
    if names.is_empty() {
        names = usual.repeat(directions);
    }
    names.truncate(usual.len() * directions);
    expect_length("activations", &names, usual.len() * directions)?;
    let lists: [Vec<f64>; 2] = [call.attribute("activation_alpha", None)?, call.attribute("activation_beta", None)?];
    let mut lists = lists.map(Vec::into_iter);
    let activation = |name: &str| {
        type Formula = for<'a> fn(Tensor<'a>, f64, f64) -> Tensor<'a>;
        let (formula, defaults): (Formula, &[f64]) = match name.to_lowercase().as_str() {
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "relu" => (|x, _, _| x.max(0), &[]),
            "softsign" => (|x, _, _| softsign(x), &[]),
            "softplus" => (|x, _, _| softplus(x), &[]),
            "leakyrelu" => (|x, alpha, _| leaky(x, alpha), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| x.only(x.gt(alpha), 0), &[1.0]),
            "elu" => (|x, alpha, _| elu(x, alpha), &[1.0]),
            "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "hardsigmoid" => (hard_sigmoid, &[0.2, 0.5]),
            _ => bail!(Unsupported, "the activation `{name}`"),
        };
        let parameters =
            [0, 1].map(|own| defaults.get(own).map_or(0.0, |&default| lists[own].next().unwrap_or(default)));
        Ok(Activation { formula, parameters })
    };
    names.into_iter().map(activation).collect()
}

/// The operands. Weights and biases have a row for each direction.
struct Layer<'a> {
    x: Tensor<'a>,
    weights: Tensor<'a>,
    recurrence: Tensor<'a>,
    biases: Maybe<'a>,
    lengths: Maybe<'a>,
    initial: [Maybe<'a>; 2],
    peepholes: Maybe<'a>,
}

/// What one direction does with its hidden state.
struct Cell<'a, 'l> {
    recurrence: Tensor<'a>,
    bias: Maybe<'a>,
    peepholes: Maybe<'a>,
    activations: &'l [Activation],
    clip: Option<f64>,
    /// For an LSTM, whether it forgets as much as it admits. For a GRU, whether it resets after the product.
    is_variant: bool,
}

impl<'a> Cell<'a, '_> {
    fn activate(&self, which: usize, x: Tensor<'a>) -> Tensor<'a> {
        let Activation { formula, parameters: [alpha, beta] } = self.activations[which];
        formula(self.clip.map_or(x, |clip| x.max(-clip).min(clip)), alpha, beta)
    }

    /// The next state, given the input's share of the gates.
    fn step(&self, input: Tensor<'a>, state: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let (hidden, size) = (state[0], state[0].size(1));
        let part = |all: Tensor<'a>, axis: usize, gate: usize| all.narrow(axis, &size * gate, &size);
        let own = |x: Tensor<'a>, gate: usize| -> Result<Tensor<'a>> {
            let product = product_in(hidden.dtype(), x, part(self.recurrence, 0, gate).transpose(0, 1))?;
            Ok(self.bias.map_or(product, |bias| product + part(bias, 0, gate)))
        };
        let sum = |gate: usize| own(hidden, gate).map(|own| part(input, 1, gate) + own);
        let next = match (state, self.activations.len()) {
            (&[_, cell], _) => {
                let gate = |gate: usize, cell: Tensor<'a>| {
                    sum(gate).map(|sum| {
                        self.activate(0, self.peepholes.map_or(sum, |all| sum + cell.float() * part(all, 0, gate)))
                    })
                };
                let admit = gate(0, cell)?;
                let keep = if self.is_variant { 1.0 - admit } else { gate(2, cell)? };
                let cell = keep * cell + admit * self.activate(1, sum(3)?);
                let Activation { formula, parameters: [alpha, beta] } = self.activations[2];
                vec![gate(1, cell)? * formula(cell, alpha, beta), cell]
            }
            (_, 2) => {
                let (update, reset) = (self.activate(0, sum(0)?), self.activate(0, sum(1)?));
                let recalled = if self.is_variant { reset * own(hidden, 2)? } else { own(reset * hidden, 2)? };
                let new = self.activate(1, part(input, 1, 2) + recalled);
                vec![new + update * (hidden.float() - new)]
            }
            _ => vec![self.activate(0, sum(0)?)],
        };
        Ok(next.into_iter().map(|next| next.cast(hidden.dtype())).collect())
    }
}

impl<'a> Layer<'a> {
    /// All hidden states, and each part of the last state.
    fn lower(&self, call: &Call<'a, '_>) -> Result<Vec<Tensor<'a>>> {
        let cx = call.cx;
        let (gates, usual): (usize, &[&str]) = match call.operator() {
            "RNN" => (1, &["tanh"]),
            "GRU" => (3, &["sigmoid", "tanh"]),
            _ => (4, &["sigmoid", "tanh", "tanh"]),
        };
        let parts = if gates == 4 { 2 } else { 1 };
        let directions: [(&str, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let backwards = choice("direction", call.attribute("direction", Some("forward"))?, &directions)?;
        let activations = activations(call, usual, backwards.len())?;
        let batch_first = usize::from(call.attribute::<bool>("layout", None)?);
        let is_variant = call.attribute(if gates == 4 { "input_forget" } else { "linear_before_reset" }, None)?;
        same_dtype(&[self.x, self.weights.ranked(3..=3)?, self.recurrence.ranked(3..=3)?])?;
        ensure!(
            self.weights.size(0) == backwards.len() as i64,
            Invalid,
            "the weights are for another number of directions"
        );

        let (x, size) = (self.x.ranked(3..=3)?.transpose(0, batch_first), self.recurrence.size(2));
        let width: Dim = &size * gates;
        cx.guard_equal(&self.weights.size(1), &width);
        let lengths = self.lengths.map(|lengths| lengths.cast(vitric_ir::DType::I64).along(1, 3));
        let in_order = |is_backwards: bool, x: Tensor<'a>| match lengths {
            _ if !is_backwards => x,
            Some(lengths) => reversed(x, 0, lengths),
            None => x.apply(Op::Reverse(0), &[]),
        };
        let (mut cells, mut states, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for (direction, &is_backwards) in backwards.iter().enumerate() {
            let [input_bias, bias] =
                [0, 1].map(|half| self.biases.map(|all| all.select(0, direction).narrow(0, &width * half, &width)));
            let product = product_in(x.dtype(), x, self.weights.select(0, direction).transpose(0, 1))?;
            inputs.push(in_order(is_backwards, input_bias.map_or(product, |bias| product + bias)));
            let first = |given: Tensor<'a>| {
                given.transpose(0, batch_first).select(0, direction).reshape(vec![x.size(1), size.clone()])
            };
            states.extend(
                self.initial[..parts]
                    .iter()
                    .map(|given| given.map_or(cx.full(x.dtype(), vec![x.size(1), size.clone()], 0), first)),
            );
            cells.push(Cell {
                recurrence: self.recurrence.select(0, direction),
                bias,
                peepholes: self.peepholes.map(|all| all.select(0, direction)),
                activations: &activations[direction * usual.len()..][..usual.len()],
                clip: call.attribute("clip", None)?,
                is_variant,
            });
        }
        let is_live = lengths.map(|lengths| x.positions(0).lt(lengths));
        inputs.extend(is_live);
        let mut results = cx.scan(&states, &inputs, &mut |given| {
            let (old, inputs) = given.split_at(states.len());
            let steps =
                cells.iter().zip(inputs).zip(old.chunks(parts)).map(|((cell, &input), state)| cell.step(input, state));
            let next: Vec<Tensor> = steps.flatten_ok().try_collect()?;
            let kept = |(&next, &old): (&Tensor<'a>, &Tensor<'a>)| {
                inputs.get(cells.len()).map_or(next, |&live| next.only(live, old))
            };
            let next = next.iter().zip(old).map(kept).collect_vec();
            Ok(next.iter().chain(next.iter().step_by(parts)).copied().collect())
        })?;
        let rows = results.split_off(states.len()).into_iter().zip(backwards);
        let rows =
            rows.map(|(all, &is_backwards)| in_order(is_backwards, is_live.map_or(all, |live| all.only(live, 0))));
        let all = stack(&rows.collect_vec(), 1)?;
        let last =
            (0..parts).map(|part| stack(&results.iter().copied().skip(part).step_by(parts).collect_vec(), batch_first));
        [Ok(if batch_first == 1 { all.move_axis(2, 0) } else { all })].into_iter().chain(last).collect()
    }
}
