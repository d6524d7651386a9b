//! Operators that rearrange elements.

use itertools::Itertools;
use vitric_build::{Tensor, concat};
use vitric_ir::{Dim, Op, Result, bail, ensure};

use super::{Maybe, choice, expect_length};
use crate::broadcast::same_dtype;
use crate::call::Call;

rules! { call;
    "Reshape"(x: Tensor, shape: Tensor; allowzero: bool) => x.reshape(call.plain(new_shape(call, x, call.sizes(shape)?, allowzero)?));
    "Flatten"(x: Tensor; axis: i64 = 1) => {
        let axis = if axis == x.rank() as i64 { x.rank() } else { x.ranked(1..)?.axis(axis)? };
        x.reshape([0..axis, axis..x.rank()].map(|axes| x.count(&axes.collect_vec())).into())
    };
    "Squeeze"(x: Tensor, axes: Maybe) => match axes.filter(|axes| axes.elements() != 0) {
        Some(axes) => {
            let axes = call.axes(Some(axes), 0, x.rank())?;
            for (axis, size) in x.shape().iter().enumerate() {
                call.cx.guard_equal(&axes.size_if(axis, true, size), &Dim::ONE);
            }
            x.reshape(call.plain(axes.removed_from(&x.shape())))
        }
        None => {
            for size in x.shape().iter().filter(|size| size.known().is_none()) {
                call.cx.guard(-size.is_equal(&Dim::ONE), "a dynamic size is 1, which would change the rank after a Squeeze without axes", &[]);
            }
            x.reshape(x.shape().into_iter().filter(|size| *size != 1).collect())
        }
    };
    "Unsqueeze"(x: Tensor, axes: Tensor) => {
        let rank = x.rank() + call.sizes(axes)?.len();
        x.reshape(call.plain(call.axes(Some(axes), 0, rank)?.inserted_in(&x.shape())))
    };
    "Transpose"(x: Tensor; perm: Vec<i64>) => {
        let order = if perm.is_empty() { (0..x.rank()).rev().collect() } else { x.axes(&perm)? };
        expect_length("perm", &order, x.rank())?;
        x.permute(order)
    };
    "Expand"(x: Tensor, shape: Tensor) => call.expanded(x, &call.extents(shape)?);
    "Tile"(x: Tensor, repeats: Tensor) => x.apply(Op::Tile(call.extents(repeats)?), &[]);
    "Concat"(parts: Vec<Tensor>; axis: i64) => join(&parts, axis)?;
    "DepthToSpace"(x: Tensor; blocksize: usize, mode: &str = "DCR") => {
        let block = block_size(x, blocksize)?;
        let channels = x.size(1) / (&block * &block);
        let split = match choice("mode", mode, MODES)? {
            true => x.split_axis(1, &[block.clone(), block, channels]).permute(vec![0, 3, 4, 1, 5, 2]),
            false => x.split_axis(1, &[channels, block.clone(), block]).permute(vec![0, 1, 4, 2, 5, 3]),
        };
        split.merge(4..6).merge(2..4)
    };
    "SpaceToDepth"(x: Tensor; blocksize: usize, mode: &str = "DCR") => {
        let block = block_size(x, blocksize)?;
        let split = [3, 2].into_iter().fold(x, |x, axis| x.split_axis(axis, &[x.size(axis) / &block, block.clone()]));
        let order = if choice("mode", mode, MODES)? { vec![0, 3, 5, 1, 2, 4] } else { vec![0, 1, 3, 5, 2, 4] };
        split.permute(order).merge(1..4)
    };
}

/// Whether the place in a block counts for more than the channel.
const MODES: &[(&str, bool)] = &[("DCR", true), ("CRD", false)];

fn block_size(x: Tensor, size: usize) -> Result<Dim> {
    x.ranked(4..=4)?;
    ensure!(size > 0, Invalid, "the block size is 0");
    Ok(size.into())
}

pub fn join<'a>(parts: &[Tensor<'a>], axis: i64) -> Result<Tensor<'a>> {
    same_dtype(parts)?;
    let Some(first) = parts.first() else { bail!(Invalid, "there is no tensor to join") };
    ensure!(parts.iter().all(|part| part.rank() == first.rank()), Invalid, "the operands have different ranks");
    concat(parts, first.ranked(1..)?.axis(axis)?)
}

/// A size of 0 stands for the operand's own, unless `allows_zero`, and one of -1 for what is left.
fn new_shape(call: &Call, x: Tensor, mut sizes: Vec<Dim>, allows_zero: bool) -> Result<Vec<Dim>> {
    for (size, own) in sizes.iter_mut().zip(x.shape()).filter(|(size, own)| !allows_zero && *size != own) {
        if size.known().is_some() || call.is_given(size) {
            *size = size.is_equal(&Dim::ZERO) * own + &*size;
        } else {
            let text = "a size that the model computes is 0, which Reshape would read as the operand's own";
            call.cx.guard((&*size - 1).greater(&-own), text, &[]);
        }
    }
    let is_open = |size: &Dim| {
        if size.known().is_some() || call.is_given(size) { size.is_equal(&Dim::new(-1)) } else { Dim::ZERO }
    };
    let open = sizes.iter().map(is_open).collect_vec();
    call.cx.guard(Dim::ONE - open.iter().cloned().sum::<Dim>(), "more than one size is -1", &[]);
    sizes.iter().zip(&open).for_each(|(size, open)| call.cx.guard(size + open, "a size of {} is negative", &[size]));
    call.cx.status()?;
    let clamped = |size: &Dim| if call.is_given(size) { size.greater(&Dim::ZERO) } else { size.clone() };
    let fixed = sizes.iter().zip(&open).map(|(size, open)| if *open == 1 { Dim::ONE } else { clamped(size) + open });
    let left = quotient(x.shape(), fixed.collect());
    Ok(sizes
        .iter()
        .zip(open)
        .map(|(size, open)| if open == 1 { left.clone() } else { clamped(size) + open * &left })
        .collect())
}

/// One product over another. Equal factors cancel, even though they might be 0.
fn quotient(mut dividend: Vec<Dim>, mut divisor: Vec<Dim>) -> Dim {
    divisor.retain(|factor| dividend.iter().position(|own| own == factor).map(|at| dividend.remove(at)).is_none());
    dividend.iter().product::<Dim>() / divisor.iter().product::<Dim>()
}
