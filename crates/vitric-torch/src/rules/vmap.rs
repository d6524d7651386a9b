//! `torch.vmap`. Its function is lowered for one position in the batch, and then rewritten for all at once.

use vitric_build::Tensor;
use vitric_ir::Dim;

use crate::argument::Unused;
use crate::context::Context;

rules! { cx;
    "torch._functorch.predispatch::{lazy_load_decompositions,_vmap_decrement_nesting}"() => crate::argument::Argument::None;
    "torch._functorch.predispatch::_vmap_increment_nesting"(_batch_size: Unused, randomness: String) => {
        vitric_ir::ensure!(randomness != "different", Unsupported, "different random numbers across the batch");
        crate::argument::Argument::None
    };
    "torch._functorch.predispatch::_add_batch_dim"(x: Tensor, batch_dim: i64, level: i64) => {
        x.take(x.axis(batch_dim)?, position(cx, level))
    };
    "torch._functorch.predispatch::_remove_batch_dim"(x: Tensor, level: i64, batch_size: Dim, out_dim: i64) => {
        let all = x.vectorised(position(cx, level), &batch_size)?;
        all.move_axis(0, all.axis(out_dim)?)
    };
}

/// What stands for the position in the batch of a level. It is 0, but no rule can know that.
fn position(cx: &Context, level: i64) -> Tensor<'_> {
    let known =
        cx.batch_positions.borrow().get(&level).copied().filter(|&value| cx.build(|b| b.producer(value).is_some()));
    let value = known.unwrap_or_else(|| cx.iota(&Dim::ONE).reshape(Vec::new()).value);
    cx.batch_positions.borrow_mut().insert(level, value);
    cx.tensor(value)
}
