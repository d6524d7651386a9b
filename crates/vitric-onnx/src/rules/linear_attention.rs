//! Linear attention, whose state is a matrix for each head.
//!
//! ```text
//! for each token:
//!     state *= exp(decay)                                     if gated
//!     value = beta * (value - key * state)                    under the delta rule
//!     state += outer(key, value)
//!     output = scale * query * state
//! ```

use vitric_build::{Operand, Tensor};
use vitric_ir::{DType, Dim, bail, ensure};

use super::{Maybe, choice};
use crate::call::Unused;

rules! { call;
    "LinearAttention"(
        query: Tensor, key: Tensor, value: Tensor, past: Maybe, decay: Maybe, beta: Maybe; q_num_heads: usize,
        kv_num_heads: usize, v_num_heads: usize = 0, update_rule: &str = "gated_delta", scale: f64 = 0.0, _chunk_size: Unused
    ) => {
        let rules = [("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true]), ("gated_delta", [true, true])];
        let [is_gated, is_delta] = choice("update_rule", update_rule, &rules)?;
        ensure!(q_num_heads > 0 && kv_num_heads > 0, Invalid, "there are no heads");
        if is_gated && decay.is_none() || is_delta && beta.is_none() {
            bail!(Invalid, "the rule `{update_rule}` needs another input");
        }
        let heads = if v_num_heads == 0 { kv_num_heads } else { v_num_heads };
        let readers = q_num_heads.max(heads);
        let (queries, keys) = (by_token(query.ranked(3..=3)?, q_num_heads, readers), by_token(key, kv_num_heads, heads));
        let values = by_token(value, heads, heads);
        let mut rows = vec![queries.split_axis(2, &[heads.into(), (readers / heads).into()]).unsqueeze(5), keys.unsqueeze(4), values.unsqueeze(3)];
        rows.extend(decay.filter(|_| is_gated).map(|decay| by_token(decay, heads, heads).exp().unsqueeze(4)));
        rows.extend(beta.filter(|_| is_delta).map(|beta| beta.float().transpose(0, 1).along(0, 5)));
        let shape = vec![query.size(0), heads.into(), keys.size(3), values.size(3)];
        let first = past.map_or(call.cx.full(DType::F32, shape, 0), |past| past.cast(DType::F32));
        let results = call.cx.scan(&[first], &rows, &mut |given| {
            let (query, key, value) = (given[1], given[2], given[3]);
            let state = if is_gated { given[0] * given[4] } else { given[0] };
            let value = if is_delta { (value - (state * key).sum(&[2])) * given[given.len() - 1] } else { value };
            let state = state + key * value;
            Ok([state, (state.unsqueeze(2) * query).sum(&[3])].into_iter().chain(call.wants(2).then_some(state)).collect())
        })?;
        let factor = if scale == 0.0 { (&keys.size(3)).like(first).rsqrt() } else { scale.like(first) };
        let kept = past.unwrap_or(query).dtype();
        let outputs = [(results[1] * factor).merge(2..6).transpose(0, 1).cast(query.dtype()), results[0].cast(kept)];
        outputs.into_iter().chain(results.get(2).map(|states| states.transpose(0, 1).cast(kept))).collect::<Vec<_>>()
    };
}

/// From `[batch, tokens, heads * features]` to `[tokens, batch, wanted, features]`, repeating each head as needed.
fn by_token(x: Tensor, heads: usize, wanted: usize) -> Tensor {
    x.cx.guard_equal(&(wanted % heads).into(), &Dim::ZERO);
    let split = x.cast(DType::F32).transpose(0, 1).split_axis(2, &[heads.into(), x.size(2) / heads]);
    split.view_axis(2, &[wanted.into()], |at| &at[0] / (wanted / heads).max(1))
}
