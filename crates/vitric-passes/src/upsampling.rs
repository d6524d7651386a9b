//! Sub-pixel convolution: folds a doubling by nearest neighbours into the 3 x 3 convolution after it.
//!
//! Along each axis, two of the three taps meet the same pixel. So their weights are added, and the whole is a transposed
//! convolution of the small image, with 4 multiply-adds for each result in place of 9.
//!
//! ```text
//! conv(x[h / 2], [a, b, c], before 1)  ->  transpose_conv(x, [c, b + c, a + b, a], stride 2, before 1)
//! ```

use itertools::Itertools;
use vitric_ir::{Binary, Builder, Composite, DType, Dim, Graph, Node, Op, Result, Rewriter, Value, WindowAxis};

/// Four weights up to this size have a sum that every float dtype holds.
const GREATEST_WEIGHT: f64 = 16_000.0;
/// With fewer multiply-adds than this, a convolution's time is mostly its start.
const LEAST_WORK: i64 = 1 << 28;

/// A copy in which large convolutions of doubled images work on the images themselves.
pub fn fold_upsampling(graph: &Graph) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        let Op::Conv { window, groups: 1, product } = &node.op else { return Ok(None) };
        let [image, filter] = [0, 1].map(|operand| graph.ty(node.operands[operand]));
        let keeps_size = |(axis, size): (&WindowAxis, &Dim)| {
            *axis == WindowAxis { taps: 3, stride: 1, dilation: 1, before: 1, output: size.clone() }
        };
        let is_large = (image.elements() * &filter.shape[0] * 9).typical() >= LEAST_WORK;
        if window.len() != 2 || !window.iter().zip(&image.shape[1..]).all(keeps_size) || !is_large {
            return Ok(None);
        }
        if !has_moderate_weights(rewriter, node) {
            return Ok(None);
        }
        let Some(small) = halved(rewriter, node.operands[0])? else { return Ok(None) };
        let weights = rewriter.copy_of(node.operands[1]);
        let b = &mut rewriter.new;
        let weights = b.cast(weights, DType::F32)?;
        let weights = [1, 2].into_iter().try_fold(weights, |weights, axis| join_taps(b, weights, axis))?;
        let weights = b.cast(weights, filter.dtype)?;
        let window = window.iter().map(|axis| WindowAxis { taps: 4, stride: 2, ..axis.clone() }).collect();
        Ok(Some(vec![b.op(Composite::TransposeConv { window, groups: 1, product: *product }, &[small, weights])?]))
    })
}

/// The views that end in a value, last first.
fn views<'a>(rewriter: &Rewriter<'a>, value: Value) -> Vec<&'a Node> {
    const MOST: usize = 8;
    let view = |value: Value| rewriter.producer(value).filter(|node| node.op.is_view());
    std::iter::successors(view(value), |node| view(node.operands[0])).take(MOST).collect()
}

/// Whether a convolution's weights are constant floats that can be added. Whole numbers are left alone, since rounding
/// their sums could spoil a result that was exact.
fn has_moderate_weights(rewriter: &Rewriter, node: &Node) -> bool {
    let source = views(rewriter, node.operands[1]).last().map_or(node.operands[1], |view| view.operands[0]);
    let Some(Node { op: Op::Const(weights), .. }) = rewriter.producer(source) else { return false };
    matches!(weights.dtype(), DType::F16 | DType::BF16 | DType::F32)
        && weights.iter().any(|weight| weight.float().fract() != 0.0)
        && weights.iter().all(|weight| weight.float().abs() <= GREATEST_WEIGHT)
}

/// The new image of which an old one shows each pixel twice along both axes, if it does.
fn halved(rewriter: &mut Rewriter, image: Value) -> Result<Option<Value>> {
    let (graph, views) = (rewriter.old, views(rewriter, image));
    let source =
        |at: Vec<Dim>| views.iter().try_fold(at, |at, view| view.op.source(&graph.ty(view.operands[0]).shape, &at));
    let mut shape = graph.ty(image).shape.clone();
    if shape[1..3].iter().any(|size| size % 2 != 0) || views.is_empty() {
        return Ok(None);
    }
    (shape[1], shape[2]) = (&shape[1] / 2, &shape[2] / 2);
    let at = Dim::vars(&shape);
    let pixel =
        |down: usize, across: usize| source(vec![at[0].clone(), &at[1] * 2 + down, &at[2] * 2 + across, at[3].clone()]);
    let Ok(Some(shown)) = (0..2).cartesian_product(0..2).map(|(down, across)| pixel(down, across)).all_equal_value()
    else {
        return Ok(None);
    };
    let base = rewriter.copy_of(views[views.len() - 1].operands[0]);
    rewriter.new.view(base, shape, |_| shown).map(Some)
}

/// `[a, b, c]` along an axis as `[c, b + c, a + b, a]`.
fn join_taps(b: &mut Builder, weights: Value, axis: usize) -> Result<Value> {
    let reversed = b.op(Op::Reverse(axis), &[weights])?;
    let shifted =
        |amounts: [i64; 2]| (0..4).map(move |own| amounts.map(|amount| Dim::from(amount * i64::from(own == axis))));
    let terms = [b.pad(reversed, shifted([0, 1]).collect(), 0)?, b.pad(reversed, shifted([1, 0]).collect(), 0)?];
    b.map(Binary::Add, &terms)
}
