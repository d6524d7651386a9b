//! Chooses the next token on the device, so that only its number comes to the host.
//!
//! The steps are those of transformers, in its order, and the graph has just the ones that are asked for:
//!
//! ```text
//! x = the last row of the logits
//! x[t] = x[t] / penalty if x[t] > 0 else x[t] * penalty     for each t so far
//! x[t] = -inf                                               for each banned t, and each outside the two ranges
//! greedy: the position of the greatest x
//! else:   w = exp((x - max x) / temperature), of the top k, in falling order
//!         w = 0 where the sum before it has reached top_p, or w < min_p
//!         the first position whose running sum of w reaches uniform * total
//! ```

use std::ops::Range;

use vitric::{Argument, DType, DeviceTensor, Function, Model, Result, TensorView};
use vitric_build::{At, Context, MAX, Tensor};
use vitric_ir::{Combine, Dim, Type, ensure};

use super::decoder::as_integers;
use crate::task::first_output;

/// What stays the same from token to token.
#[derive(Clone, Copy, PartialEq)]
pub struct Method {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    /// Whether a step may have anything in [`Allowed`].
    pub restricts: bool,
}

impl Method {
    /// For a model that always takes the likeliest of the tokens that are allowed.
    pub const GREEDY: Self =
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0, restricts: true };
}

/// The tokens that one step may choose.
pub struct Allowed {
    pub banned: Vec<u32>,
    pub words: Range<u32>,
    /// These are allowed too. If together they are likelier than each of the words, one of them is chosen.
    pub timestamps: Range<u32>,
}

impl Default for Allowed {
    fn default() -> Self {
        Self { banned: Vec::new(), words: 0..u32::MAX, timestamps: 0..0 }
    }
}

/// The graph of the last method, which is compiled when it is first needed.
#[derive(Default)]
pub struct Sampler(Option<(Method, Function)>);

impl Sampler {
    /// `uniform` lies in `0..1`.
    pub fn choose(
        &mut self,
        method: Method,
        logits: &DeviceTensor,
        history: &[u32],
        allowed: &Allowed,
        uniform: f32,
    ) -> Result<u32> {
        let vocabulary = logits.shape().last().copied().unwrap_or(0);
        ensure!(vocabulary > 0 && logits.dtype().is_float(), Invalid, "expected logits, got {logits:?}");
        let function = match &mut self.0 {
            Some((own, function)) if *own == method => function,
            other => {
                let model = Model::from_graph(graph(method, logits)?)?;
                // `auto` must not move it away from the logits.
                let function = model.compile(&logits.device().named())?.instantiate()?;
                &mut other.insert((method, function)).1
            }
        };
        // A list is padded with the token past the last, so that its size seldom changes.
        let padded = |tokens: &[u32], is_used: bool| {
            let mut list = as_integers(if is_used { tokens } else { &[] });
            list.retain(|&token| token < vocabulary as i64);
            list.resize(list.len().max(SHORTEST_LIST).next_power_of_two(), vocabulary as i64);
            ([list.len()], list)
        };
        let history = padded(history, method.repetition_penalty != 1.0);
        let banned = padded(&allowed.banned, method.restricts);
        let Allowed { words, timestamps, .. } = allowed;
        let bounds = [words.start, words.end, timestamps.start, timestamps.end];
        let bounds = bounds.map(|bound| i64::from(bound).min(vocabulary as i64));
        let arguments = [
            Argument::Device(logits),
            TensorView::new(&history.1, &history.0)?.into(),
            TensorView::new(&banned.1, &banned.0)?.into(),
            TensorView::new(&bounds, &[4])?.into(),
            Argument::Float(uniform.into()),
        ];
        let token = first_output(function, &arguments)?.as_slice::<i64>()?[0];
        ensure!(
            token >= 0,
            Argument,
            "no token can follow: the model's logits are not finite, or its settings ban all. At half precision, try its own"
        );
        Ok(token as u32)
    }
}

const SHORTEST_LIST: usize = 128;

fn graph(method: Method, logits: &DeviceTensor) -> Result<vitric_ir::Graph> {
    let cx = Context::default();
    let input = |name: &str, dtype, shape: Vec<Dim>| {
        cx.emit(shape.len(), |builder| builder.input(name, Type::new(dtype, shape)))
    };
    let any_size = || cx.symbol(1, i32::MAX.into()).1;
    let vocabulary = Dim::from(logits.shape()[logits.shape().len() - 1]);
    let rows = logits.shape()[1..].iter().map(|_| any_size());
    let mut x = input("logits", logits.dtype(), rows.chain([vocabulary]).collect());
    while x.rank() > 1 {
        x = x.select(0, x.size(0) - 1);
    }
    let history = input("history", DType::I64, vec![any_size()]);
    let banned = input("banned", DType::I64, vec![any_size()]);
    let bounds = input("bounds", DType::I64, vec![4.into()]);
    let uniform = input("uniform", DType::F32, Vec::new());

    x = x.cast(DType::F32);
    if method.repetition_penalty != 1.0 {
        let penalty = f64::from(method.repetition_penalty);
        x = x.unless(listed(history, x), (x / penalty).unless(x.lt(0.0), x * penalty));
    }
    if method.restricts {
        x = restricted(x.unless(listed(banned, x), f64::NEG_INFINITY), bounds);
    }
    let token = if method.temperature == 0.0 { x.arg_extreme(0, true) } else { drawn(x, method, uniform) };
    let token = token.cast(DType::I64).only(x.take(0, x.arg_extreme(0, true)).is_finite(), -1);
    let value = token.value;
    cx.build(|builder| builder.output("token", value));
    cx.status()?;
    Ok(cx.finish())
}

/// For each element of `x`, whether its position is among `tokens`.
fn listed<'a>(tokens: Tensor<'a>, x: Tensor<'a>) -> Tensor<'a> {
    let marks = x.cx.full(DType::I32, vec![x.size(0) + 1], 0);
    let marks = marks.scatter(x.cx.full(DType::I32, tokens.shape(), 1), vec![At::Index(tokens)], None);
    marks.narrow(0, 0, x.size(0)).truth()
}

fn restricted<'a>(x: Tensor<'a>, bounds: Tensor<'a>) -> Tensor<'a> {
    let token = x.positions(0);
    let between = |first: i64| {
        x.only(token.ge(bounds.select(0, first)) & token.lt(bounds.select(0, first + 1)), f64::NEG_INFINITY)
    };
    let (words, timestamps) = (between(0), between(2));
    let prefers_timestamps = (timestamps - words.reduce(MAX, &[0])).exp().sum(&[0]).gt(1.0);
    words.max(timestamps).unless(prefers_timestamps, timestamps)
}

fn drawn<'a>(x: Tensor<'a>, method: Method, uniform: Tensor<'a>) -> Tensor<'a> {
    let vocabulary = x.size(0).size().unwrap_or(0);
    let kept = if method.top_k == 0 { vocabulary } else { method.top_k.min(vocabulary) };
    let order = (kept < vocabulary || method.top_p < 1.0).then(|| x.arg_sort(0, true).narrow(0, 0, kept));
    let x = order.map_or(x, |order| x.take(0, order));
    let mut weights = ((x - x.reduce(MAX, &[0])) / f64::from(method.temperature)).exp();
    if method.top_p < 1.0 {
        let before = weights.scan(Combine::Sum, 0) - weights;
        weights = weights.only(before.lt(weights.sum(&[0]) * f64::from(method.top_p)) | x.positions(0).eq(0), 0.0);
    }
    if method.min_p > 0.0 {
        weights = weights.only(weights.ge(f64::from(method.min_p)), 0.0);
    }
    let sums = weights.scan(Combine::Sum, 0).only(weights.gt(0.0), -1.0);
    let place = sums.ge(sums.reduce(MAX, &[0]) * uniform).cast(DType::I32).arg_extreme(0, true);
    order.map_or(place, |order| order.take(0, place))
}
