//! Losses.

use vitric_build::Tensor;
use vitric_ir::{Combine, DType, Result, bail};

use super::Maybe;
use super::activation::log_softmax;

rules! { call;
    "NegativeLogLikelihoodLoss"(x: Tensor, labels: Tensor, weights: Maybe; ignore_index: Option<i64>, reduction: &str = "mean") => {
        likelihood(x.float(), labels, weights, ignore_index, reduction)?.cast(x.dtype())
    };
    "SoftmaxCrossEntropyLoss"(x: Tensor, labels: Tensor, weights: Maybe; ignore_index: Option<i64>, reduction: &str = "mean") => {
        let logarithms = log_softmax(x.ranked(2..)?.float(), 1);
        [likelihood(logarithms, labels, weights, ignore_index, reduction)?, logarithms].map(|it| it.cast(x.dtype()))
    };
}

fn likelihood<'a>(
    x: Tensor<'a>,
    labels: Tensor<'a>,
    weights: Maybe<'a>,
    ignored: Option<i64>,
    reduction: &str,
) -> Result<Tensor<'a>> {
    let labels = labels.cast(DType::I64).reshape(x.ranked(2..)?.shape_splicing(1..2, &[]));
    let counts = ignored.map_or(labels.eq(labels), |ignored| labels.ne(ignored));
    let labels = labels.only(counts, 0);
    let weights =
        weights.map_or(counts.cast(x.dtype()), |weights| weights.take(0, labels).cast(x.dtype()).only(counts, 0));
    let losses = (-x.take_along(1, labels.unsqueeze(1)).squeeze(&[1]) * weights).only(counts, 0);
    Ok(match reduction {
        "none" => losses,
        "sum" => losses.reduce_all(Combine::Sum),
        "mean" => losses.reduce_all(Combine::Sum) / weights.reduce_all(Combine::Sum),
        _ => bail!(Unsupported, "reduction = `{reduction}`"),
    })
}
