//! Distances between vectors, and weights that are kept as a direction and a length.

use itertools::Itertools;
use vitric_build::formulas::norm::p_norm;
use vitric_build::{Tensor, broadcast, op_math};
use vitric_ir::{Dim, Result};

use super::reduce::norm;

rules! { cx;
    "pairwise_distance"(x1: Tensor, x2: Tensor, p: f64 = 2.0, eps: f64 = 1e-6, keepdim: bool = false) => {
        let [a, b] = op_math([x1, x2]);
        norm((a - b).float() + eps, p, Some(vec![-1]), keepdim)?
    };
    "cdist _cdist_forward"(x1: Tensor, x2: Tensor, p: f64 = 2.0, compute_mode: i64 = 0) => {
        // As in PyTorch, mode 0 takes products beyond so many rows, mode 1 always, and mode 2 never.
        const FEW_ROWS: i64 = 25;
        let is_long = |x: Tensor| x.size(x.rank().saturating_sub(2)).typical() > FEW_ROWS;
        match p == 2.0 && (compute_mode == 1 || compute_mode == 0 && (is_long(x1) || is_long(x2))) {
            true => distances_by_product(x1, x2)?,
            false => all_distances(x1, x2, p)?,
        }
    };
    "_euclidean_dist"(x1: Tensor, x2: Tensor) => distances_by_product(x1, x2)?;
    "pdist _pdist_forward"(x: Tensor, p: f64 = 2.0) => {
        let all = all_distances(x, x, p)?;
        let rows = x.size(0);
        all.flatten().take(0,
            all.positions(0).lt(all.positions(1)).true_positions(&(&rows * (&rows - 1) / 2).greater(&Dim::ZERO)))
    };
    "cosine_similarity"(x1: Tensor, x2: Tensor, dim: i64 = 1, eps: f64 = 1e-8) => {
        let [a, b] = op_math([x1, x2]).map(|x| x.float().expand(broadcast([x1.shape(), x2.shape()])));
        let axes = a.axes(&[dim])?;
        (a / p_norm(a, 2.0, &axes)?.max(eps) * (b / p_norm(b, 2.0, &axes)?.max(eps))).sum(&axes).squeeze(&axes)
    };
    "_weight_norm"(v: Tensor, g: Tensor, dim: i64 = 0) => with_length(v, g, dim)?[0];
    "_weight_norm_interface"(v: Tensor, g: Tensor, dim: i64 = 0) => with_length(v, g, dim)?;
}

/// From each row of `a` to each row of `b`.
fn all_distances<'a>(a: Tensor<'a>, b: Tensor<'a>, p: f64) -> Result<Tensor<'a>> {
    norm(a.float().unsqueeze(a.last()) - b.unsqueeze(b.ranked(2..)?.rank() - 2), p, Some(vec![-1]), false)
}

/// `|a - b|^2` is `|a|^2 + |b|^2 - 2 a b`. Both are measured from the first row of `b`, so that a large mean costs no
/// precision.
fn distances_by_product<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    let rows = b.ranked(2..)?.rank() - 2;
    let first = b.float().narrow(rows, 0, b.size(rows).lesser(&Dim::ONE)).sum(&[rows]);
    let [a, b] = [a.ranked(2..)?, b].map(|x| x.float() - first.only(first.is_finite(), 0));
    let [own, other] = [a, b].map(|x| x.square().sum(&[x.last()]));
    let turned = |x: Tensor<'a>| x.transpose(x.last() - 1, x.last());
    Ok((vitric_build::formulas::product::product_in(a.dtype(), a, turned(b))? * -2 + own + turned(other)).max(0).sqrt())
}

/// Each slice along `dim` scaled to the given length, and the length that it had. A `dim` of -1 means the whole tensor.
fn with_length<'a>(direction: Tensor<'a>, length: Tensor<'a>, dim: i64) -> Result<[Tensor<'a>; 2]> {
    let kept = if dim == -1 { None } else { Some(direction.axis(dim)?) };
    let own = p_norm(direction.float(), 2.0, &(0..direction.rank()).filter(|&axis| Some(axis) != kept).collect_vec())?;
    Ok([direction.float() * (length.float() / own), own.reshape(length.shape())])
}
