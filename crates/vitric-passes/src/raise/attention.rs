//! Raises scaled dot-product attention out of two products around a softmax, so that it can run as flash attention.
//!
//! The matcher walks back from the second product: through the softmax, then any masks and constant factors, to the first.
//!
//! ```text
//! softmax(q * k' * scale + mask) * v  ->  attention(q, k, v, mask)      causal, if a constant mask is a triangle
//! ```

use vitric_ir::{
    Binary, Builder, Compare, Composite, DType, Dim, Graph, Node, Numeric, Op, Result, Rewriter, Tensor, Unary, Value,
};

use super::Matcher;

/// The dtypes that devices have attention for.
const FLOATS: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// What is done to the scores before their softmax.
#[derive(Clone, Copy)]
enum Mask {
    /// Floats that are added.
    Added(Value),
    /// The scores count where these bools have this value.
    Shows(Value, bool),
}

struct Found<'a> {
    /// The product of the queries and the keys.
    scores: &'a Node,
    /// Its operands, without any constant factor, which has joined the scale.
    factors: [Value; 2],
    /// The shape at the softmax.
    shape: Vec<Dim>,
    scale: f64,
    causal: bool,
    mask: Option<Mask>,
    /// Whether the masked scores are rounded to the dtype of the operands.
    rounded: bool,
    /// Whether a query that sees no key gives zeros, and not NaN.
    safe: bool,
}

/// A copy in which attention is one node, if nothing else uses its scores. Softmaxes must be composites already.
pub fn raise_attention(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    graph.rewrite(&mut |rewriter, node| {
        let found = Matcher(rewriter).attention(node, &uses);
        found.map(|found| found.build(rewriter, node).map(|result| vec![result])).transpose()
    })
}

/// Whether a constant of bools holds on and below the diagonal, and nowhere else.
fn is_causal(mask: &Tensor, scores: &[Dim]) -> bool {
    let &[.., rows, columns] = mask.shape() else { return false };
    let fits = scores.ends_with(&[rows.into(), columns.into()]) && mask.len() == rows * columns;
    fits && mask.bytes().iter().enumerate().all(|(at, &seen)| (seen != 0) == (at % columns <= at / columns))
}

/// What the search for one attention goes by.
#[derive(Clone, Copy)]
struct Search<'s> {
    /// How often each value is used.
    uses: &'s [usize],
    /// The dtype of the queries, keys and values.
    dtype: DType,
}

impl<'a> Matcher<'_, 'a> {
    /// The node behind a value that has no other use, past reshapes that keep the last two axes, and past roundings
    /// that are no coarser than those of the operands.
    fn sole(&self, value: Value, search: Search) -> Option<&'a Node> {
        let node = self.0.producer(value).filter(|_| search.uses[value.index()] == 1)?;
        let from = self.0.old.ty(*node.operands.first()?);
        let to = self.0.old.ty(value);
        match node.op {
            Op::Reshape(_) if from.rank() >= 2 && to.shape.ends_with(&from.shape[from.rank() - 2..]) => {}
            Op::Cast(..) if [from, to].iter().all(|ty| FLOATS.contains(&ty.dtype) && ty.dtype.holds(search.dtype)) => {}
            _ => return Some(node),
        }
        self.sole(node.operands[0], search)
    }

    /// Whether the result of a node has this dtype somewhere on its way to `value`, behind which it is [`Self::sole`].
    fn passes_through(&self, value: Value, node: &Node, dtype: DType) -> bool {
        let before = |&value: &Value| Some(self.0.producer(value).filter(|_| value != node.results[0])?.operands[0]);
        std::iter::successors(Some(value), before).any(|value| self.0.old.ty(value).dtype == dtype)
    }

    /// What a node masks, and how.
    fn masked(&self, node: &Node, search: Search) -> Option<(Value, Mask)> {
        let is_hidden = |fill| self.number(fill) == Some(f64::NEG_INFINITY);
        let is_scores = |x| self.sole(x, search).is_some_and(|node| self.leads_to_product(node, search));
        match (&node.op, &node.operands[..]) {
            (Op::Select, &[mask, scores, fill]) if is_hidden(fill) => Some((scores, Mask::Shows(mask, true))),
            (Op::Select, &[mask, fill, scores]) if is_hidden(fill) => Some((scores, Mask::Shows(mask, false))),
            (Op::Binary(Binary::Add), &[a, b]) => {
                Some(if is_scores(b) { (b, Mask::Added(a)) } else { (a, Mask::Added(b)) })
            }
            _ => None,
        }
    }

    fn leads_to_product(&self, node: &Node, search: Search) -> bool {
        let scaled = self.factor(node).and_then(|(x, _)| self.sole(x, search));
        matches!(scaled.unwrap_or(node).op, Op::MatMul(_))
    }

    /// What a node multiplies by a finite number without broadcasting it, and that number.
    fn factor(&self, node: &Node) -> Option<(Value, f64)> {
        let found = match (&node.op, &node.operands[..]) {
            (Op::Binary(Binary::Mul), &[a, b]) => {
                [(a, b), (b, a)].into_iter().find_map(|(x, y)| Some((x, self.number(y)?)))
            }
            (Op::Binary(Binary::Div), &[a, b]) => Some((a, self.number(b)?.recip())),
            _ => None,
        };
        found.filter(|&(x, number)| (number as f32).is_finite() && self.0.old.ty(x) == self.0.old.ty(node.results[0]))
    }

    fn attention(&self, product: &Node, uses: &[usize]) -> Option<Found<'a>> {
        let (ty, Op::MatMul(_)) = (|value| self.0.old.ty(value), &product.op) else { return None };
        let search = Search { uses, dtype: ty(product.operands[1]).dtype };
        let softmax = self.sole(product.operands[0], search)?;
        let Op::Composite(Composite::Softmax { axis, log: false, safe }) = softmax.op else { return None };
        let shape = &ty(softmax.results[0]).shape;
        let dtype = search.dtype;
        let mut node = self.sole(softmax.operands[0], search)?;
        let mut causal = false;
        let mut masks = Vec::new();
        let mut read = softmax.operands[0];
        let mut rounded = false;
        while let Some((scores, mask)) = self.masked(node, search).filter(|_| masks.len() < 2) {
            (ty(node.results[0]).shape == *shape && ty(scores).shape == *shape).then_some(())?;
            // Attention hides the later keys last, so nothing may be added to them afterwards.
            let is_last = !matches!(masks[..], [Mask::Added(_)]);
            match mask {
                Mask::Shows(mask, true) if is_last && self.constant(mask).is_some_and(|m| is_causal(m, shape)) => {
                    causal = true
                }
                mask => {
                    rounded = self.passes_through(read, node, dtype);
                    masks.push(mask);
                }
            }
            (read, node) = (scores, self.sole(scores, search)?);
        }
        let (scores, scale) = match self.factor(node) {
            Some((x, scale)) => (self.sole(x, search)?, scale),
            None => (node, 1.0),
        };
        let batch = |value| ty(value).shape.iter().rev().skip(2).product::<Dim>();
        let fits = matches!(scores.op, Op::MatMul(_))
            && (2..=4).contains(&shape.len())
            && axis == shape.len() - 1
            && FLOATS.contains(&dtype)
            && batch(scores.results[0]) == batch(softmax.results[0])
            && ty(scores.operands[0]).dtype == dtype
            && batch(product.results[0]) == batch(softmax.results[0])
            && masks.len() <= 1;
        fits.then(|| {
            let [(query, first), (key, second)] = [0, 1].map(|side| self.unscaled(scores.operands[side]));
            let (factors, scale) = ([query, key], scale * first * second);
            Found { scores, factors, shape: shape.clone(), scale, causal, mask: masks.pop(), rounded, safe }
        })
    }

    /// ONNX exporters multiply the queries and the keys each by the root of the scale, which would cost a copy of both.
    fn unscaled(&self, value: Value) -> (Value, f64) {
        const USUAL: std::ops::RangeInclusive<f64> = 1.0 / 64.0..=1.0;
        let is_wide = self.0.old.ty(value).dtype == DType::F32;
        let found = self.0.producer(value).and_then(|node| self.factor(node));
        found.filter(|(_, factor)| is_wide && USUAL.contains(factor)).unwrap_or((value, 1.0))
    }
}

impl Found<'_> {
    /// An operand of one of the products as `[B, H, rows, columns]`.
    fn operand(&self, rewriter: &mut Rewriter<'_>, product: &Node, x: Value) -> Result<Value> {
        let x = rewriter.copy_of(x);
        let b = &mut rewriter.new;
        let batch = &rewriter.old.ty(product.results[0]).shape;
        let own = b.shape(x);
        let matrix = &own[own.len() - 2..];
        let x = b.expand(x, [&batch[..batch.len() - 2], matrix].concat())?;
        b.reshape(x, [&self.shape[..self.shape.len() - 2], matrix].concat()).and_then(|x| b.with_rank(x, 4))
    }

    fn build(&self, rewriter: &mut Rewriter<'_>, product: &Node) -> Result<Value> {
        let (query, key) = (
            self.operand(rewriter, self.scores, self.factors[0])?,
            self.operand(rewriter, self.scores, self.factors[1])?,
        );
        let value = self.operand(rewriter, product, product.operands[1])?;
        let mask = match self.mask {
            // The planner rounds the scores of plain attention to the dtype of its mask.
            Some(Mask::Added(mask)) if self.rounded && !self.safe => {
                Some(rewriter.new.cast(rewriter.copy_of(mask), rewriter.new.dtype(query))?)
            }
            Some(Mask::Added(mask) | Mask::Shows(mask, true)) => Some(rewriter.copy_of(mask)),
            Some(Mask::Shows(mask, false)) => Some(rewriter.new.op(Unary::Not, &[rewriter.copy_of(mask)])?),
            None => None,
        };
        let b = &mut rewriter.new;
        let ty = rewriter.old.ty(product.results[0]);
        let mask = mask.map(|mask| b.with_rank(mask, 4)).transpose()?;
        let operands: Vec<Value> = [query, b.move_axis(key, 3, 2)?, value].into_iter().chain(mask).collect();
        let attention = Composite::Attention { scale: self.scale.into(), causal: self.causal };
        let result = if self.safe { b.op(attention, &operands)? } else { plain(b, attention, operands)? };
        b.cast(result, ty.dtype).and_then(|result| b.reshape(result, ty.shape.clone()))
    }
}

/// Attention around a plain softmax, which gives NaN where every score is negative infinity. It is divided by the sum
/// of its weights, which is 0 there and 1 elsewhere. The planner knows this form, and makes one kernel of it.
fn plain(b: &mut Builder, attention: Composite, mut operands: Vec<Value>) -> Result<Value> {
    let result = b.op(attention.clone(), &operands)?;
    let values = b.ty(operands[2]).clone();
    operands[2] = b.full(values.dtype, [&values.shape[..3], &[Dim::ONE]].concat(), 1)?;
    let weights = b.op(attention, &operands)?;
    let result = b.op(Binary::Div, &[result, weights])?;
    if Dim::ONE.at_most(&values.shape[2]) {
        return Ok(result);
    }
    // A sum over no keys is 0.
    let has_keys = b.size(&values.shape[2], DType::I32).and_then(|keys| b.map_scalar(Compare::Greater, keys, 0))?;
    let zero = b.scalar_like(result, 0);
    b.map(Op::Select, &[has_keys, result, zero])
}
