//! Attention and rotary embeddings of the default domain.

use vitric_build::formulas::attention::attention;
use vitric_build::formulas::product::product_in;
use vitric_build::{Operand, Tensor, concat, stack};
use vitric_ir::{Composite, DType, Dim, Result, bail, ensure};

use super::Maybe;
use crate::broadcast::same_dtype;
use crate::call::Call;
use crate::proto::Graph;

rules! { call;
    "Attention"(
        query: Tensor, key: Tensor, value: Tensor, mask: Maybe, past_key: Maybe, past_value: Maybe, lengths: Maybe;
        is_causal: bool, q_num_heads: usize = 0, kv_num_heads: usize = 0, scale: Option<f64>, softcap: f64 = 0.0,
        softmax_precision: Option<DType>, qk_matmul_output_mode: usize = 0, left_window_size: i64 = -1, right_window_size: i64 = -1
    ) => {
        let is_packed = query.rank() == 3;
        let query = in_heads(query, q_num_heads)?;
        let key = after_past(past_key, in_heads(key, kv_num_heads)?)?;
        let value = after_past(past_value, in_heads(value, kv_num_heads)?)?;
        let lengths = lengths.map(|lengths| lengths.along(0, 4));
        let first = match (past_key, lengths) {
            (Some(past), _) => Some(call.cx.size(&past.size(2))),
            (None, lengths) => lengths.map(|lengths| lengths - &query.size(2)),
        };
        let mut scores = Scores { scale, softcap, precision: softmax_precision, ..Scores::of(query, key) };
        let behind = scores.distances(first);
        scores.causal = is_causal && first.is_none();
        let hidden = |mask: Tensor| if mask.is_float() { f64::NEG_INFINITY } else { 0.0 };
        scores.restrict(mask.map(|mask| {
            let missing = (key.size(2) - mask.size(mask.last())).greater(&Dim::ZERO);
            mask.pad_axis(mask.last(), [Dim::ZERO, missing], hidden(mask))
        }));
        scores.restrict((is_causal && !scores.causal).then(|| behind.ge(0)));
        scores.restrict((left_window_size >= 0).then(|| behind.le(left_window_size)));
        scores.restrict((right_window_size >= 0).then(|| behind.ge(-right_window_size)));
        scores.restrict(lengths.map(|lengths| key.positions(2).transpose(2, 3).lt(lengths)));
        let result = scores.attend(call, value)?;
        let mut outputs = vec![if is_packed { joined_heads(result) } else { result }, key, value];
        if call.wants(3) {
            let Some(stage) = scores.stages()?.get(qk_matmul_output_mode).copied() else { bail!(Invalid, "no such output mode") };
            outputs.push(stage.cast(query.dtype()));
        }
        outputs
    };
    "ai.onnx.preview.FlexAttention"(
        query: Tensor, key: Tensor, value: Tensor; scale: Option<f64>, softmax_precision: Option<DType>,
        score_mod: Option<&Graph>, prob_mod: Option<&Graph>
    ) => {
        let changed = |x, graph: Option<_>| graph.map_or(Ok(x), |graph| {
            call.region(graph, &[x])?.first().copied().ok_or_else(|| vitric_ir::error!(Invalid, "a subgraph has no output"))
        });
        let scores = Scores { scale, ..Scores::of(query.ranked(4..=4)?, key.ranked(4..=4)?) };
        let products = scores.stages()?[0];
        let products = changed(products.cast(softmax_precision.unwrap_or(products.dtype())), score_mod)?;
        let weights = changed(products.apply(Composite::Softmax { axis: 3, log: false, safe: false }, &[]), prob_mod)?;
        product_in(weights.dtype(), weights, scores.for_each_head(value))?.cast(query.dtype())
    };
    "RotaryEmbedding"(
        x: Tensor, cosines: Tensor, sines: Tensor, positions: Maybe; interleaved: bool, num_heads: usize = 0, rotary_embedding_dim: usize = 0
    ) => {
        let heads = in_heads(x, num_heads)?;
        let width = if rotary_embedding_dim == 0 { heads.size(3) } else { rotary_embedding_dim.into() };
        let angles = [cosines, sines].map(|table| positions.map_or(table, |positions| table.take(0, positions)));
        let result = rotated(heads, angles, &width, interleaved)?;
        if x.rank() == 3 { joined_heads(result) } else { result }
    };
}

/// `[batch, heads, positions, features]`, from that or from `[batch, positions, heads * features]`.
pub fn in_heads(x: Tensor, heads: usize) -> Result<Tensor> {
    if x.ranked(3..=4)?.rank() == 4 {
        return Ok(x);
    }
    ensure!(heads > 0, Invalid, "an operand of rank 3 needs the number of heads");
    Ok(x.split_axis(2, &[heads.into(), x.size(2) / heads]).transpose(1, 2))
}

pub fn joined_heads(x: Tensor) -> Tensor {
    x.transpose(1, 2).merge(2..4)
}

pub fn after_past<'a>(past: Maybe<'a>, new: Tensor<'a>) -> Result<Tensor<'a>> {
    past.map_or(Ok(new), |past| concat(&[past.ranked(4..=4)?, new], 2))
}

/// Turns pairs among the first `width` features of each head. The cosines and sines are `[batch, positions, pairs]`.
pub fn rotated<'a>(x: Tensor<'a>, angles: [Tensor<'a>; 2], width: &Dim, interleaved: bool) -> Result<Tensor<'a>> {
    let half = width / 2;
    let [cos, sin] = angles.map(|table| table.with_rank(3).narrow(2, 0, &half).unsqueeze(1).float());
    let (sizes, axis) = if interleaved { ([half, 2.into()], 4) } else { ([2.into(), half], 3) };
    let pairs = x.narrow(3, 0, width).float().split_axis(3, &sizes);
    let [first, second] = [0, 1].map(|part| pairs.select(axis, part));
    let turned = stack(&[first * cos - second * sin, first * sin + second * cos], axis)?.merge(3..5);
    concat(&[turned.cast(x.dtype()), x.narrow(3, width, x.size(3) - width)], 3)
}

/// How queries and keys, `[batch, heads, positions, features]`, give the weights of the values.
pub struct Scores<'a> {
    pub query: Tensor<'a>,
    pub key: Tensor<'a>,
    /// By default the reciprocal of the square root of the features.
    pub scale: Option<f64>,
    /// If it is positive, the scores are squashed to stay below it.
    pub softcap: f64,
    pub precision: Option<DType>,
    /// Whether query `s` sees only the keys up to `s`.
    pub causal: bool,
    /// Bools for the scores that count, or floats that are added.
    pub mask: Maybe<'a>,
}

impl<'a> Scores<'a> {
    pub fn of(query: Tensor<'a>, key: Tensor<'a>) -> Self {
        Self { query, key, scale: None, softcap: 0.0, precision: None, causal: false, mask: None }
    }

    /// How far each key lies before each query, given the position of the first query.
    pub fn distances(&self, first: Maybe<'a>) -> Tensor<'a> {
        let queries = self.query.positions(2);
        first.map_or(queries, |first| queries + first) - self.key.positions(2).transpose(2, 3)
    }

    /// Adds a mask to those so far.
    pub fn restrict(&mut self, other: Maybe<'a>) {
        let joined = |(a, b): (Tensor<'a>, Tensor<'a>)| match (a.is_float(), b.is_float()) {
            (true, true) => a + b,
            (true, false) => a.only(b.truth(), f64::NEG_INFINITY),
            (false, true) => b.only(a.truth(), f64::NEG_INFINITY),
            (false, false) => a.truth() & b,
        };
        self.mask = self.mask.zip(other).map(joined).or(self.mask).or(other);
    }

    /// Keys or values, repeated for the query heads that share them.
    fn for_each_head(&self, x: Tensor<'a>) -> Tensor<'a> {
        let heads = self.query.size(1);
        x.cx.guard_equal(&(&heads % x.size(1)), &Dim::ZERO);
        x.view_axis(1, std::slice::from_ref(&heads), |at| &at[0] / (&heads / x.size(1)))
    }

    /// The scaled products, those after the cap, those after the masks, and the weights.
    pub fn stages(&self) -> Result<[Tensor<'a>; 4]> {
        let products = product_in(self.query.dtype(), self.query, self.for_each_head(self.key).transpose(2, 3))?;
        let scaled = products
            * self.scale.map_or_else(|| (&self.query.size(3)).like(products).rsqrt(), |scale| scale.like(products));
        let capped = if self.softcap > 0.0 { (scaled / self.softcap).tanh() * self.softcap } else { scaled };
        let masked = match self.mask {
            Some(mask) if mask.is_float() => capped + mask,
            Some(mask) => capped.only(mask.truth(), f64::NEG_INFINITY),
            None => capped,
        };
        let masked = if self.causal { masked.only(self.distances(None).ge(0), f64::NEG_INFINITY) } else { masked };
        let precise = if self.precision == Some(DType::F64) { masked.cast(DType::F64) } else { masked };
        Ok([scaled, capped, masked, precise.apply(Composite::Softmax { axis: 3, log: false, safe: true }, &[])])
    }

    pub fn attend(&self, call: &Call<'a, '_>, value: Tensor<'a>) -> Result<Tensor<'a>> {
        same_dtype(&[self.query, self.key])?;
        let dtype = self.query.dtype();
        if self.softcap > 0.0 || self.precision == Some(DType::F64) || value.dtype() != dtype {
            return Ok(product_in(value.float().dtype(), self.stages()?[3], self.for_each_head(value))?.cast(dtype));
        }
        let mask = self.mask.map(|mask| if mask.is_float() { mask.cast(dtype) } else { mask.truth() });
        let scale = self.scale.map(|scale| call.cx.scalar(DType::F64, scale));
        Ok(attention([self.query, self.key, value], mask, self.causal, scale, true)?.cast(dtype))
    }
}
