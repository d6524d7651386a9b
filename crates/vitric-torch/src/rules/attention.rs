//! Scaled dot-product attention.

use vitric_build::Tensor;
use vitric_build::formulas::attention::attention;
use vitric_build::formulas::norm::{affine, normalised};
use vitric_build::formulas::product::{linear, matmul};
use vitric_ir::{Composite, Dim, Result, Unary, bail, ensure};

use super::TRAINING;
use crate::argument::Unused;
use crate::context::Context;

type Maybe<'a> = Option<Tensor<'a>>;

rules! { cx;
    "scaled_dot_product_attention"(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Maybe, dropout_p: f64 = 0.0,
        is_causal: bool = false, scale: Maybe, enable_gqa: bool = false
    ) => {
        ensure!(dropout_p == 0.0, Unsupported, "{TRAINING}");
        let [query, key, value] = [query, key, value].map(|operand| operand.cast(cx.result_dtype()));
        attention([query.ranked(2..)?, key.ranked(2..)?, value.ranked(2..)?], attn_mask, is_causal, scale, enable_gqa)?
    };
    "_scaled_dot_product_flash_attention_for_cpu"(
        query: Tensor, key: Tensor, value: Tensor, dropout_p: f64 = 0.0, is_causal: bool = false, attn_mask: Maybe, scale: Maybe
    ) => fused(cx, [query, key, value], [attn_mask, scale], dropout_p, is_causal)?;
    "_scaled_dot_product_flash_attention"(
        query: Tensor, key: Tensor, value: Tensor, dropout_p: f64 = 0.0, is_causal: bool = false, _return_debug_mask: Unused,
        scale: Maybe
    ) => {
        // This kernel aligns its causal mask with the last query, where the others take the first.
        let [rows, columns] = [query, key].map(|operand| operand.size(2));
        let seen = (is_causal && rows != columns).then(|| (cx.iota(&rows).along(0, 2) + &(&columns - &rows)).ge(cx.iota(&columns)));
        fused(cx, [query, key, value], [seen, scale], dropout_p, is_causal && seen.is_none())?
    };
    "_scaled_dot_product_efficient_attention"(
        query: Tensor, key: Tensor, value: Tensor, attn_bias: Maybe, _compute_log_sumexp: Unused, dropout_p: f64 = 0.0,
        is_causal: bool = false, scale: Maybe
    ) => fused(cx, [query, key, value], [attn_bias, scale], dropout_p, is_causal)?;
    "_scaled_dot_product_cudnn_attention"(
        query: Tensor, key: Tensor, value: Tensor, attn_bias: Maybe, _compute_log_sumexp: Unused, dropout_p: f64 = 0.0,
        is_causal: bool = false, _return_debug_mask: Unused, scale: Maybe
    ) => fused(cx, [query, key, value], [attn_bias, scale], dropout_p, is_causal)?;
    "_native_multi_head_attention"(
        query: Tensor, key: Tensor, value: Tensor, _embed_dim: Unused, num_head: Dim, qkv_weight: Tensor, qkv_bias: Tensor,
        proj_weight: Tensor, proj_bias: Tensor, mask: Maybe, need_weights: bool = true, average_attn_weights: bool = true,
        mask_type: Option<i64>
    ) => {
        let heads = Heads::new([query, key, value], &num_head, [qkv_weight, qkv_bias], mask, mask_type)?;
        let weights = if need_weights { heads.weights(average_attn_weights)? } else { cx.zeros_as_declared(1) };
        [heads.attended([proj_weight, proj_bias])?, weights]
    };
    "_transformer_encoder_layer_fwd"(
        src: Tensor, _embed_dim: Unused, num_heads: Dim, qkv_weight: Tensor, qkv_bias: Tensor, proj_weight: Tensor,
        proj_bias: Tensor, use_gelu: bool, norm_first: bool, eps: f64, norm_weight_1: Tensor, norm_bias_1: Tensor,
        norm_weight_2: Tensor, norm_bias_2: Tensor, ffn_weight_1: Tensor, ffn_bias_1: Tensor, ffn_weight_2: Tensor,
        ffn_bias_2: Tensor, mask: Maybe, mask_type: Option<i64>
    ) => {
        let x = with_residual(src, [norm_weight_1, norm_bias_1], eps, norm_first, |x| {
            Heads::new([x; 3], &num_heads, [qkv_weight, qkv_bias], mask, mask_type)?.attended([proj_weight, proj_bias])
        })?;
        with_residual(x, [norm_weight_2, norm_bias_2], eps, norm_first, |x| {
            let hidden = linear(x, ffn_weight_1, Some(ffn_bias_1))?;
            linear(if use_gelu { hidden.apply(Unary::Gelu, &[]) } else { hidden.max(0) }, ffn_weight_2, Some(ffn_bias_2))
        })?
    };
}

/// The results of one of PyTorch's kernels: the attention, the logarithm of each query's sum of powers, and what
/// serves the backward pass alone.
fn fused<'a>(
    cx: &'a Context,
    [query, key, value]: [Tensor<'a>; 3],
    [mask, scale]: [Maybe<'a>; 2],
    dropout: f64,
    causal: bool,
) -> Result<Vec<Tensor<'a>>> {
    ensure!(dropout == 0.0, Unsupported, "{TRAINING}");
    let attended = attention([query.ranked(4..=4)?, key, value], mask, causal, scale, true)?;
    let keys = key.view_axis(1, &[query.size(1)], |at| &at[0] / (query.size(1) / key.size(1)));
    let scores = matmul(query, keys.transpose(2, 3))?;
    let scores = scores * scale.unwrap_or_else(|| cx.size(&query.size(3)).cast(scores.dtype()).rsqrt());
    let scores =
        mask.map_or(scores, |mask| if mask.is_float() { scores + mask } else { scores.only(mask, f64::NEG_INFINITY) });
    let scores =
        if causal { scores.only(scores.positions(2).ge(scores.positions(3)), f64::NEG_INFINITY) } else { scores };
    let greatest = scores.reduce(vitric_build::MAX, &[3]);
    let logarithms = (greatest + (scores - greatest).exp().sum(&[3]).log()).squeeze(&[3]);
    // Each kernel pads them in its own way, or leaves them out.
    let declared = cx.zeros_as_declared(1);
    let logarithms = match declared.rank() {
        rank @ 3.. => vitric_build::formulas::fourier::fitted(logarithms, 2, &declared.size(2)).along(0, rank),
        _ => declared,
    };
    Ok([attended, logarithms].into_iter().chain((2..cx.results()).map(|result| cx.zeros_as_declared(result))).collect())
}

/// The queries, keys and values of `nn.MultiheadAttention`, as `[batch, heads, positions, features]`.
struct Heads<'a> {
    operands: [Tensor<'a>; 3],
    visible: Maybe<'a>,
}

impl<'a> Heads<'a> {
    /// Anything but 0 in the mask hides a key. Its type says whether it is for each query, batch, or all and each head.
    fn new(
        inputs: [Tensor<'a>; 3],
        count: &Dim,
        projection: [Tensor<'a>; 2],
        mask: Maybe<'a>,
        kind: Option<i64>,
    ) -> Result<Self> {
        let [weights, biases] = projection.map(|all| all.chunks::<3>(0));
        let project = |which: usize| {
            let all =
                linear(inputs[which].ranked(3..=3)?, weights[which], Some(biases[which]))?.cast(inputs[0].dtype());
            Ok(all.split_axis(2, &[count.clone(), all.size(2) / count]).transpose(1, 2))
        };
        let visible = mask.map(|mask| match (kind, mask.rank()) {
            (Some(0), 2) | (Some(2), 4) => Ok(!mask.truth()),
            (Some(1), 2) => Ok(!mask.truth().unsqueeze(1).unsqueeze(1)),
            _ => bail!(Unsupported, "a mask of {} for this type of mask", mask.ty()),
        });
        let projected: [Result<Tensor>; 3] = [0, 1, 2].map(project);
        let [query, key, value] = projected;
        Ok(Self { operands: [query?, key?, value?], visible: visible.transpose()? })
    }

    /// A query that sees no key gives NaN here.
    fn attended(&self, [weight, bias]: [Tensor<'a>; 2]) -> Result<Tensor<'a>> {
        let heads = attention(self.operands, self.visible, false, None, false)?;
        let heads =
            self.visible.map_or(heads, |seen| heads.only(seen.reduce(vitric_build::MAX, &[seen.last()]), f64::NAN));
        linear(heads.transpose(1, 2).merge(2..4), weight, Some(bias))
    }

    fn weights(&self, averaged: bool) -> Result<Tensor<'a>> {
        let [query, key, _] = self.operands;
        let scores = matmul(query, key.transpose(2, 3))?;
        let scores = scores * query.cx.size(&query.size(3)).cast(scores.dtype()).rsqrt();
        let scores = self.visible.map_or(scores, |visible| scores.only(visible, f64::NEG_INFINITY));
        let weights = scores.apply(Composite::Softmax { axis: 3, log: false, safe: false }, &[]);
        Ok(if averaged { weights.mean(&[1]).squeeze(&[1]) } else { weights })
    }
}

/// A block of a transformer, with its layer norm before it or after its sum.
fn with_residual<'a>(
    x: Tensor<'a>,
    norm: [Tensor<'a>; 2],
    epsilon: f64,
    norm_first: bool,
    block: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>,
) -> Result<Tensor<'a>> {
    let normed = |y: Tensor<'a>| normalised(y, 1, epsilon, true).map(|y| affine(y, norm.map(Some)).cast(x.dtype()));
    if norm_first { Ok((block(normed(x)?)? + x).cast(x.dtype())) } else { normed(block(x)? + x) }
}
