//! Folds dequantisation into the products that follow it, which turns a QDQ graph into quantised operators.
//!
//! From each float matrix product or convolution, the pass walks back through views to a dequantise, and applies those
//! views to the integers instead. Scales that do not vary along the sum then factor out of it:
//!
//! ```text
//! dequantize(x, sx, zx) * dequantize(w, sw, zw)  ->  f32(sum((x - zx) * (w - zw))) * (sw * sx)    an integer product
//!                     x * dequantize(w, sw, zw)  ->  scaled_mat_mul(x, w, sw, zw)                 weight-only
//! ```
//!
//! A matrix product also takes a scale and a zero point for each row of `x`, which need not be constant, and a zero point
//! for each column of `w`. Their share of the sums is an outer product, which is added afterwards.
//!
//! The dequantised floats are then unused, and go. A quantise after the product stays where it is: the planner fuses it
//! into the product's epilogue, and TOSA's legaliser makes one `RESCALE` of it and the scales.

use std::collections::HashMap;

use vitric_ir::{
    Binary, Builder, Combine, Composite, DType, Dim, Graph, Node, Numeric, Op, Product, Result, Rewriter, Tensor,
    Unary, Value,
};

/// The widest integers, in bits, whose products are summed in `i32`.
const WIDEST: u32 = 8;

/// A copy in which products of dequantised operands take the integers behind those.
pub fn form_quantised_products(graph: &Graph) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| {
        if node.op == Composite::ScaledMatMul.into() {
            let Some(x) = Quantised::behind(rewriter, node.operands[0])? else { return Ok(None) };
            let operands = rewriter.operands(node);
            let is_f32 = graph.ty(node.results[0]).dtype == DType::F32;
            return Ok(product_of_levels(&mut rewriter.new, x, &operands[1..], is_f32)?.map(|product| vec![product]));
        }
        // The axis of the weights that becomes the last of the result.
        let channels = match node.op {
            Op::MatMul(_) if graph.ty(node.operands[1]).rank() == 2 => 1,
            Op::Conv { .. } | Op::Composite(Composite::TransposeConv { .. }) => 0,
            _ => return Ok(None),
        };
        let Some(weights) = Quantised::behind(rewriter, node.operands[1])? else { return Ok(None) };
        let x = Quantised::behind(rewriter, node.operands[0])?;
        let floats = rewriter.copy_of(node.operands[0]);
        let b = &mut rewriter.new;
        let product = match (x.and_then(|x| Some((x, zero_points(b, x, weights, channels)?))), &node.op) {
            (Some((x, zero_points)), op) => integer_product(b, op, x, weights, zero_points)?,
            (None, Op::MatMul(_)) => match (x.filter(|&x| is_by_rows(b, x)), groups(b, weights)) {
                (Some(x), _) if is_by_columns(b, weights) => product_with_outer_zeros(b, x, weights)?,
                (x, Some(groups)) => {
                    let weights = scaled_operands(b, weights, groups)?;
                    let is_f32 = b.dtype(floats) == DType::F32;
                    match x.map(|x| product_of_levels(b, x, &weights, is_f32)).transpose()?.flatten() {
                        Some(product) => product,
                        None => b.op(Composite::ScaledMatMul, &[&[floats], &weights[..]].concat())?,
                    }
                }
                (_, None) => return Ok(None),
            },
            (None, _) => return Ok(None),
        };
        Ok(Some(vec![b.cast(product, graph.ty(node.results[0]).dtype)?]))
    })
}

/// Stands for `(integers - zero) * scale`, in values of the new graph.
#[derive(Clone, Copy)]
struct Quantised {
    integers: Value,
    /// `f32` of rank 0, or of the integers' rank. Along each axis it has one value for all, for each, or for each group.
    scale: Value,
    /// As the scale.
    zero: Value,
}

impl Quantised {
    /// The integers behind a dequantised tensor, a view of one, or `i8` weights that were only cast.
    fn behind(rewriter: &mut Rewriter, operand: Value) -> Result<Option<Self>> {
        let graph = rewriter.old;
        let dtype = |value: Value| graph.ty(value).dtype;
        let is_tuned = |value: Value| matches!(dtype(value), DType::F16 | DType::BF16 | DType::F32);
        let mut source = operand;
        let mut views = Vec::new();
        let mut found = loop {
            let Some(node) = rewriter.producer(source).filter(|_| is_tuned(source)) else { return Ok(None) };
            match (&node.op, &node.operands[..]) {
                (Op::Composite(Composite::Dequantize), &[integers, scale, zero]) => {
                    let [integers, scale, zero] = [integers, scale, zero].map(|old| rewriter.copy_of(old));
                    break Self { integers, scale, zero };
                }
                (Op::Cast(..), &[integers]) if dtype(integers) == DType::I8 && is_stored(rewriter, integers) => {
                    let [scale, zero] = [1, 0].map(|number| rewriter.new.scalar(DType::F32, number));
                    break Self { integers: rewriter.copy_of(integers), scale, zero };
                }
                // Only the rounding to the product's own dtype may be passed over.
                (Op::Cast(to, _), _) if *to == dtype(operand) => {}
                (op, _) if op.is_view() => views.push(op),
                _ => return Ok(None),
            }
            source = node.operands[0];
        };
        for view in views.into_iter().rev() {
            let Some(viewed) = found.through(&mut rewriter.new, view)? else { return Ok(None) };
            found = viewed;
        }
        Ok(Some(found))
    }

    /// The same view of the integers, if the scale and the zero point can follow it.
    fn through(self, b: &mut Builder, view: &Op) -> Result<Option<Self>> {
        let shape = b.shape(self.integers);
        // `[rows, groups, columns of a group]` as a matrix.
        let joins_groups =
            matches!(view, Op::Reshape(matrix) if shape.len() == 3 && matrix.len() == 2 && matrix[0] == shape[0]);
        let mut factors = [self.scale, self.zero];
        for factor in &mut factors {
            *factor = match (view, &b.shape(*factor)[..]) {
                (_, []) => *factor,
                (Op::Transpose(_), _) => b.op(view.clone(), &[*factor])?,
                (_, sizes) if sizes.iter().all(|size| *size == 1) => b.reshape(*factor, Vec::new())?,
                (Op::Reshape(to), [.., last]) if *last == 1 && !to.is_empty() && to.last() == shape.last() => {
                    let rows = |shape: &[Dim]| [&shape[..shape.len() - 1], &[Dim::ONE]].concat();
                    let spread = b.expand(*factor, rows(&shape))?;
                    b.reshape(spread, rows(to))?
                }
                (_, [rows, groups, size]) if joins_groups && *size == 1 => {
                    b.reshape(*factor, vec![rows.clone(), groups.clone()])?
                }
                _ => return Ok(None),
            };
        }
        // The matrix that was split into groups is usually the stored weight, which must not be copied.
        let split = b.producer(self.integers).filter(|node| joins_groups && matches!(node.op, Op::Reshape(_)));
        let integers = match (view, split.map(|node| node.operands[0])) {
            (Op::Reshape(matrix), Some(whole)) if b.ty(whole).shape == *matrix => whole,
            _ => b.op(view.clone(), &[self.integers])?,
        };
        let [scale, zero] = factors;
        Ok(Some(Self { integers, scale, zero }))
    }

    /// The zero point, if it is one whole number and the integers are no wider than bytes.
    fn zero_point(self, b: &Builder) -> Option<i64> {
        let zero = b.as_constant(self.zero).filter(|zero| zero.shape().is_empty())?.get(0).float();
        let dtype = b.dtype(self.integers);
        let fits = dtype.is_integer() && dtype.bits() <= WIDEST && zero.abs() < f64::from(1 << WIDEST);
        (fits && zero.fract() == 0.0).then_some(zero as i64)
    }
}

/// Whether an old value is a constant, or a view of one.
fn is_stored(rewriter: &Rewriter, value: Value) -> bool {
    let viewed = |node: &&Node| if node.op.is_view() { rewriter.producer(node.operands[0]) } else { None };
    std::iter::successors(rewriter.producer(value), viewed).last().is_some_and(|node| matches!(node.op, Op::Const(_)))
}

/// The size of a scale or a zero point along an axis of its integers.
fn size(b: &Builder, factor: Value, axis: usize) -> Dim {
    b.ty(factor).shape.get(axis).cloned().unwrap_or(Dim::ONE)
}

/// Whether a factor of the weights has one value for all along an axis, or one for each.
fn is_ungrouped(b: &Builder, factor: Value, weights: Quantised, axis: usize) -> bool {
    [Dim::ONE, size(b, weights.integers, axis)].contains(&size(b, factor, axis))
}

/// The two zero points, if the scales factor out of the sum: one for `x`, and one for each channel of the weights.
fn zero_points(b: &Builder, x: Quantised, weights: Quantised, channels: usize) -> Option<[i64; 2]> {
    let per_channel = b.ty(weights.scale).elements() == size(b, weights.scale, channels)
        && is_ungrouped(b, weights.scale, weights, channels);
    (per_channel && b.rank(x.scale) == 0).then_some([x.zero_point(b)?, weights.zero_point(b)?])
}

/// The same product over the integers, and a rescale to `f32`.
fn integer_product(b: &mut Builder, op: &Op, x: Quantised, weights: Quantised, zero_points: [i64; 2]) -> Result<Value> {
    let mut op = op.clone();
    if let Op::MatMul(product) | Op::Conv { product, .. } | Op::Composite(Composite::TransposeConv { product, .. }) =
        &mut op
    {
        *product = Product { output: DType::I32, zero_points };
    }
    let sums = b.op(op, &[x.integers, weights.integers])?;
    let sums = b.cast(sums, DType::F32)?;
    let scales = b.reshape(weights.scale, vec![b.ty(weights.scale).elements()])?;
    let scales = b.map(Binary::Mul, &[scales, x.scale])?;
    b.map(Binary::Mul, &[sums, scales])
}

/// How many groups each column of `[K, N]` weights has, if a scaled product can take them.
fn groups(b: &Builder, weights: Quantised) -> Option<Dim> {
    let factors = [weights.scale, weights.zero];
    let groups = factors.into_iter().map(|factor| size(b, factor, 0)).find(|groups| *groups != 1).unwrap_or(Dim::ONE);
    let fits = matches!(b.dtype(weights.integers), DType::I8 | DType::I4)
        && factors.into_iter().all(|factor| is_ungrouped(b, factor, weights, 1))
        && groups != 0
        && size(b, weights.integers, 0) % &groups == 0;
    fits.then_some(groups)
}

/// The operands of a scaled product that stand for `[K, N]` weights.
fn scaled_operands(b: &mut Builder, weights: Quantised, groups: Dim) -> Result<[Value; 3]> {
    let shape = vec![size(b, weights.integers, 1), groups];
    let mut factors = [weights.scale, weights.zero];
    for factor in &mut factors {
        let matrix = b.with_rank(*factor, 2)?;
        let by_row = b.transpose(matrix, vec![1, 0])?;
        *factor = b.expand(by_row, shape.clone())?;
    }
    // The transpose of a transposed weight is the weight itself.
    let rows = match b.producer(weights.integers) {
        Some(Node { op: Op::Transpose(order), operands, .. }) if *order == [1, 0] => operands[0],
        _ => b.transpose(weights.integers, vec![1, 0])?,
    };
    Ok([rows, factors[0], factors[1]])
}

fn is_bytes(b: &Builder, quantised: Quantised) -> bool {
    let dtype = b.dtype(quantised.integers);
    dtype.is_integer() && dtype.bits() <= WIDEST
}

/// Whether `x` is a matrix of bytes whose scale and zero point do not vary along its rows.
fn is_by_rows(b: &Builder, x: Quantised) -> bool {
    is_bytes(b, x) && b.rank(x.integers) == 2 && [x.scale, x.zero].into_iter().all(|factor| size(b, factor, 1) == 1)
}

/// The same for the columns of weights.
fn is_by_columns(b: &Builder, weights: Quantised) -> bool {
    let is_plain = |factor| size(b, factor, 0) == 1 && is_ungrouped(b, factor, weights, 1);
    is_bytes(b, weights) && [weights.scale, weights.zero].into_iter().all(is_plain)
}

/// `sums - by_row * by_column`, written so that the negation is of what is usually constant.
fn without_outer(b: &mut Builder, sums: Value, by_row: Value, by_column: Value) -> Result<Value> {
    let negated = b.map(Unary::Neg, &[by_column])?;
    let outer = b.map(Binary::Mul, &[by_row, negated])?;
    b.map(Binary::Add, &[sums, outer])
}

/// The sums of integers along an axis, less a zero point, as `f32`.
fn totals(b: &mut Builder, integers: Value, zero: i64, axis: usize) -> Result<Value> {
    let wide = b.cast(integers, DType::I32)?;
    let steps = if zero == 0 { wide } else { b.map_scalar(Binary::Sub, wide, zero)? };
    let totals = b.reduce(Combine::Sum, steps, &[axis])?;
    b.cast(totals, DType::F32)
}

/// An integer matrix product, with the zero points that it cannot take itself applied to its sums.
fn product_with_outer_zeros(b: &mut Builder, x: Quantised, weights: Quantised) -> Result<Value> {
    let fixed = [x, weights].map(|operand| operand.zero_point(b));
    let zero_points = fixed.map(|zero| zero.unwrap_or(0));
    let sums = b.op(Op::MatMul(Product { output: DType::I32, zero_points }), &[x.integers, weights.integers])?;
    let mut sums = b.cast(sums, DType::F32)?;
    if fixed[0].is_none() {
        let columns = totals(b, weights.integers, zero_points[1], 0)?;
        sums = without_outer(b, sums, x.zero, columns)?;
    }
    if fixed[1].is_none() {
        let mut rows = totals(b, x.integers, zero_points[0], 1)?;
        if fixed[0].is_none() {
            let depth = b.size(&size(b, x.integers, 1), DType::F32)?;
            let zeros = b.map(Binary::Mul, &[x.zero, depth])?;
            rows = b.map(Binary::Sub, &[rows, zeros])?;
        }
        sums = without_outer(b, sums, rows, weights.zero)?;
    }
    let sums = b.map(Binary::Mul, &[sums, weights.scale])?;
    b.map(Binary::Mul, &[sums, x.scale])
}

/// A scaled product of the integers behind `x`, if they are `i8`. A narrower float than `f32` could not hold its sums.
fn product_of_levels(b: &mut Builder, x: Quantised, weights: &[Value], is_f32: bool) -> Result<Option<Value>> {
    if !is_f32 || !is_by_rows(b, x) || b.dtype(x.integers) != DType::I8 {
        return Ok(None);
    }
    let levels = b.cast(x.integers, DType::F32)?;
    let mut sums = b.op(Composite::ScaledMatMul, &[&[levels], weights].concat())?;
    if x.zero_point(b) != Some(0) {
        let ones = b.full(DType::F32, vec![Dim::ONE, size(b, x.integers, 1)], 1)?;
        let columns = b.op(Composite::ScaledMatMul, &[&[ones], weights].concat())?;
        sums = without_outer(b, sums, x.zero, columns)?;
    }
    b.map(Binary::Mul, &[sums, x.scale]).map(Some)
}

/// A copy in which the 4-bit weights of scaled products take half a byte each, if it has any.
pub fn pack_nibbles(graph: &Graph) -> Result<Option<Graph>> {
    /// What the least `i4` is below 0.
    const BIAS: u8 = 8;
    if !graph.types.iter().any(|ty| ty.dtype == DType::I4) {
        return Ok(None);
    }
    let mut packed: HashMap<(usize, Vec<usize>), Tensor> = HashMap::new();
    let graph = form_quantised_products(graph)?.rewrite(&mut |rewriter, node| {
        let (Op::Composite(Composite::ScaledMatMul), mut operands) = (&node.op, rewriter.operands(node)) else {
            return Ok(None);
        };
        let b = &mut rewriter.new;
        let is_packable = |it: &&Tensor| it.dtype() == DType::I4 && it.shape()[1].is_multiple_of(2);
        let Some(loose) = b.as_constant(operands[1]).filter(is_packable) else { return Ok(None) };
        let bytes = packed.entry((loose.bytes().as_ptr().addr(), loose.shape().to_vec())).or_insert_with(|| {
            Tensor::filled(DType::U8, vec![loose.shape()[0], loose.shape()[1] / 2], |bytes| {
                for (byte, pair) in bytes.iter_mut().zip(loose.bytes().as_chunks::<2>().0) {
                    let [low, high] = pair.map(|weight| weight.wrapping_add(BIAS) & 0xf);
                    *byte = low | high << 4;
                }
            })
        });
        operands[1] = b.constant(bytes.clone());
        operands[3] = b.map_scalar(Binary::Add, operands[3], i32::from(BIAS))?;
        Ok(Some(vec![b.op(node.op.clone(), &operands)?]))
    })?;
    Ok((!packed.is_empty()).then_some(graph))
}
