//! The attention operators that ONNX Runtime's optimiser and its builder of language models write.

use itertools::Itertools;
use vitric_build::formulas::norm::affine;
use vitric_build::formulas::product::product_in;
use vitric_build::{At, Tensor, stack};
use vitric_ir::{DType, Dim, Result, bail, ensure};

use super::Maybe;
use super::attention::{Scores, after_past, in_heads, joined_heads, rotated};
use super::integer_products::scaled_product;
use super::slice::pieces;
use crate::call::{Call, Unused};

rules! { call;
    "ms:RotaryEmbedding"(
        x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor;
        interleaved: bool, num_heads: usize = 0, rotary_embedding_dim: usize = 0, scale: f64 = 1.0, is_packed_batching: bool
    ) => {
        ensure!(scale == 1.0 && !is_packed_batching, Unsupported, "a scale, or packed batches");
        let width = if rotary_embedding_dim == 0 { cosines.size(1) * 2 } else { rotary_embedding_dim.into() };
        let count = if num_heads == 0 { (x.size(x.last()) / &width).size().unwrap_or(0) } else { num_heads };
        let heads = in_heads(x, count)?;
        // One number is the position of the first token.
        let positions = if positions.rank() < 2 { call.cx.iota(&heads.size(2)) + positions.reshape(Vec::new()) } else { positions };
        let result = rotated(heads, [cosines, sines].map(|table| table.take(0, positions)), &width, interleaved)?;
        if x.rank() == 3 { joined_heads(result) } else { result }
    };
    "ms:GroupQueryAttention"(
        query: Tensor, key: Maybe, value: Maybe, past_key: Maybe, past_value: Maybe, last_positions: Tensor, total: Tensor,
        cosines: Maybe, sines: Maybe, positions: Maybe, bias: Maybe;
        num_heads: usize, kv_num_heads: usize, scale: f64 = 0.0, softcap: f64 = 0.0, local_window_size: i64 = -1,
        do_rotary: bool, rotary_interleaved: bool, smooth_softmax: i64 = -1, qk_output: bool
    ) => {
        ensure!(smooth_softmax <= 0 && !qk_output, Unsupported, "a smooth softmax, or the scores as an output");
        let [mut query, mut key, value] = match key.zip(value) {
            Some((key, value)) => [in_heads(query, num_heads)?, in_heads(key, kv_num_heads)?, in_heads(value, kv_num_heads)?],
            None => three(in_heads(query, num_heads + 2 * kv_num_heads)?, 1, [num_heads, kv_num_heads, kv_num_heads].map(Dim::from)),
        };
        let (total, count) = (call.extent(total)?, query.size(2));
        let lengths = last_positions.flatten().cast(DType::I64).along(0, 2) + 1;
        // A first prompt starts at 0, and may be padded at its end.
        let places = (lengths - &count).unless(call.cx.size(&total).eq(&count), 0) + call.cx.iota(&count);
        if let Some(tables) = cosines.zip(sines).filter(|_| do_rotary) {
            let angles = <[_; 2]>::from(tables).map(|table| table.take(0, positions.unwrap_or(places)));
            let turned = |x| rotated(x, angles, &(tables.0.size(1) * 2), rotary_interleaved);
            (query, key) = (turned(query)?, turned(key)?);
        }
        let places = places.unsqueeze(1).unsqueeze(3);
        let [key, value] = [(past_key, key), (past_value, value)].map(|(past, new)| written(past, new, places, &total));
        let seen = |cache: Tensor<'_>| cache.size(2).lesser(&total);
        let keys = key.narrow(2, 0, seen(key));
        let mut scores = Scores { scale: Some(scale).filter(|&scale| scale != 0.0), softcap, ..Scores::of(query, keys) };
        let behind = places - keys.positions(2).transpose(2, 3);
        scores.restrict(Some(behind.ge(0)));
        scores.restrict((local_window_size > 0).then(|| behind.lt(local_window_size)));
        scores.restrict(bias.map(|bias| bias.narrow(3, 0, keys.size(2))));
        [joined_heads(scores.attend(call, value.narrow(2, 0, seen(value)))?), key, value]
    };
    "ms:MultiHeadAttention"(
        query: Tensor, key: Maybe, value: Maybe, bias: Maybe, padding: Maybe, added: Maybe, past_key: Maybe, past_value: Maybe;
        num_heads: usize, scale: f64 = 0.0, unidirectional: bool, mask_filter_value: f64 = FILTER
    ) => {
        let mut operands = match (key, value) {
            (Some(key), Some(value)) => [query, key, value],
            (Some(pairs), None) => [query, unpacked(pairs, 0)?, unpacked(pairs, 1)?],
            (None, _) => [unpacked(query, 0)?, unpacked(query, 1)?, unpacked(query, 2)?],
        };
        let mut start = Dim::ZERO;
        for x in operands.iter_mut().filter(|x| x.rank() == 3) {
            *x = bias.map_or(*x, |bias| *x + bias.narrow(0, &start, x.size(2)));
            start = start + x.size(2);
        }
        let settings = Settings { heads: num_heads, scale, causal: unidirectional, filter: mask_filter_value };
        settings.attend(call, operands, [past_key, past_value], padding, added)?
    };
    "ms:Attention"(
        x: Tensor, weights: Tensor, bias: Maybe, padding: Maybe, past: Maybe, added: Maybe;
        num_heads: usize, qkv_hidden_sizes: Vec<usize>, scale: f64 = 0.0, unidirectional: bool, mask_filter_value: f64 = FILTER,
        do_rotary: bool, past_present_share_buffer: bool, _rotary_embedding_dim: Unused
    ) => {
        ensure!(!do_rotary && !past_present_share_buffer, Unsupported, "rotation, or one buffer for the past and the present");
        let projected = affine(product_in(x.dtype(), x.ranked(3..=3)?, weights)?, [None, bias]).cast(x.dtype());
        let settings = Settings { heads: num_heads, scale, causal: unidirectional, filter: mask_filter_value };
        settings.after_projection(call, projected, &qkv_hidden_sizes, [past, padding, added])?
    };
    "ms:QAttention"(
        x: Tensor, weights: Tensor, bias: Tensor, x_scale: Tensor, weight_scale: Tensor, padding: Maybe, x_zero: Maybe,
        weight_zero: Maybe, past: Maybe; num_heads: usize, scale: f64 = 0.0, unidirectional: bool, mask_filter_value: f64 = FILTER
    ) => {
        let projected = scaled_product(call, [x.ranked(3..=3)?, weights], [x_scale, weight_scale], [x_zero, weight_zero])? + bias;
        let settings = Settings { heads: num_heads, scale, causal: unidirectional, filter: mask_filter_value };
        settings.after_projection(call, projected.cast(bias.dtype()), &[], [past, padding, None])?
    };
}

/// What is added to the score of padding, by default.
const FILTER: f64 = -10000.0;

fn three(x: Tensor, axis: usize, lengths: [Dim; 3]) -> [Tensor; 3] {
    let parts = pieces(x, axis, &lengths);
    [parts[0], parts[1], parts[2]]
}

/// One of the operands in `[batch, positions, heads, operands, features]`.
fn unpacked(x: Tensor, operand: usize) -> Result<Tensor> {
    Ok(x.ranked(5..=5)?.select(3, operand).merge(2..4))
}

/// The cache with the new keys or values in their places. It grows to `total` if it is shorter.
fn written<'a>(past: Maybe<'a>, new: Tensor<'a>, places: Tensor<'a>, total: &Dim) -> Tensor<'a> {
    let Some(past) = past else { return new };
    let room = past.pad_axis(2, [Dim::ZERO, total.greater(&past.size(2)) - past.size(2)], 0);
    room.scatter(new, At::Index(places).on_axis(2, &new.shape()), None)
}

struct Settings {
    heads: usize,
    /// 0 for the usual one.
    scale: f64,
    causal: bool,
    filter: f64,
}

impl Settings {
    /// The result, and the present keys and values.
    fn attend<'a>(
        &self,
        call: &Call<'a, '_>,
        [query, key, value]: [Tensor<'a>; 3],
        past: [Maybe<'a>; 2],
        padding: Maybe<'a>,
        added: Maybe<'a>,
    ) -> Result<[Tensor<'a>; 3]> {
        let query = in_heads(query, self.heads)?;
        let (key, value) =
            (after_past(past[0], in_heads(key, self.heads)?)?, after_past(past[1], in_heads(value, self.heads)?)?);
        let mut scores = Scores { scale: Some(self.scale).filter(|&scale| scale != 0.0), ..Scores::of(query, key) };
        let shown = |padding: Tensor<'a>| match padding.rank() {
            1 => {
                call.cx.guard_equal(&padding.size(0), &query.size(0));
                Ok(key.positions(2).transpose(2, 3).lt(padding.along(0, 4)))
            }
            2 => Ok(padding.gt(0).unsqueeze(1).unsqueeze(1)),
            3 => Ok(padding.gt(0).unsqueeze(1)),
            rank => bail!(Unsupported, "a mask of rank {rank}"),
        };
        let filter = call.cx.scalar(query.dtype(), self.filter);
        scores.restrict(padding.map(shown).transpose()?.map(|shown| filter.unless(shown, 0)));
        scores.restrict(added);
        scores.causal = self.causal && past[0].is_none();
        scores.restrict(
            past[0].filter(|_| self.causal).map(|past| scores.distances(Some(call.cx.size(&past.size(2)))).ge(0)),
        );
        Ok([joined_heads(scores.attend(call, value)?), key, value])
    }

    /// For queries, keys and values side by side, and a cache that has the keys and then the values.
    fn after_projection<'a>(
        &self,
        call: &Call<'a, '_>,
        projected: Tensor<'a>,
        widths: &[usize],
        [past, padding, added]: [Maybe<'a>; 3],
    ) -> Result<[Tensor<'a>; 2]> {
        let listed = widths.iter().copied().map(Dim::from).collect_array();
        let operands = three(projected, 2, listed.unwrap_or_else(|| std::array::from_fn(|_| projected.size(2) / 3)));
        let past = [0, 1].map(|part| past.map(|past| past.select(0, part)));
        let [result, key, value] = self.attend(call, operands, past, padding, added)?;
        Ok([result, if call.wants(1) { stack(&[key, value], 0)? } else { key }])
    }
}
