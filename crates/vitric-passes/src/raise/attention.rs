//! Attention, out of two products around a softmax.

use vitric_ir::{
    Binary, Builder, Combine, Compare, Composite, DType, Dim, Graph, Nan, Node, Op, Result, Rewriter, Tensor, Unary,
    Value,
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
    /// The shape at the softmax.
    shape: Vec<Dim>,
    scale: f64,
    causal: bool,
    mask: Option<Mask>,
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

impl<'a> Matcher<'_, 'a> {
    /// The node behind a value that has no other use, past roundings, and reshapes that keep the last two axes.
    fn sole(&self, value: Value, uses: &[usize]) -> Option<&'a Node> {
        let node = self.0.producer(value).filter(|_| uses[value.index()] == 1)?;
        let (from, to) = (self.0.old.ty(*node.operands.first()?), self.0.old.ty(value));
        match node.op {
            Op::Reshape(_) if from.rank() >= 2 && to.shape.ends_with(&from.shape[from.rank() - 2..]) => {}
            Op::Cast(..) if [from, to].iter().all(|ty| FLOATS.contains(&ty.dtype)) => {}
            _ => return Some(node),
        }
        self.sole(node.operands[0], uses)
    }

    /// What a node masks, and how.
    fn masked(&self, node: &Node, uses: &[usize]) -> Option<(Value, Mask)> {
        let is_hidden = |fill| self.number(fill) == Some(f64::NEG_INFINITY);
        let is_scores = |x| self.sole(x, uses).is_some_and(|node| self.leads_to_product(node, uses));
        match (&node.op, &node.operands[..]) {
            (Op::Select, &[mask, scores, fill]) if is_hidden(fill) => Some((scores, Mask::Shows(mask, true))),
            (Op::Select, &[mask, fill, scores]) if is_hidden(fill) => Some((scores, Mask::Shows(mask, false))),
            (Op::Binary(Binary::Add), &[a, b]) => {
                Some(if is_scores(b) { (b, Mask::Added(a)) } else { (a, Mask::Added(b)) })
            }
            _ => None,
        }
    }

    fn leads_to_product(&self, node: &Node, uses: &[usize]) -> bool {
        let scaled = self.factor(node).and_then(|(x, _)| self.sole(x, uses));
        matches!(scaled.unwrap_or(node).op, Op::MatMul(_))
    }

    /// What a node multiplies by a finite number, and that number.
    fn factor(&self, node: &Node) -> Option<(Value, f64)> {
        let found = match (&node.op, &node.operands[..]) {
            (Op::Binary(Binary::Mul), &[a, b]) => {
                [(a, b), (b, a)].into_iter().find_map(|(x, y)| Some((x, self.number(y)?)))
            }
            (Op::Binary(Binary::Div), &[a, b]) => Some((a, self.number(b)?.recip())),
            _ => None,
        };
        found.filter(|(_, number)| number.is_finite())
    }

    fn attention(&self, product: &Node, uses: &[usize]) -> Option<Found<'a>> {
        let (ty, Op::MatMul(_)) = (|value| self.0.old.ty(value), &product.op) else { return None };
        let softmax = self.sole(product.operands[0], uses)?;
        let Op::Composite(Composite::Softmax { axis, log: false, safe }) = softmax.op else { return None };
        let (shape, dtype) = (&ty(softmax.results[0]).shape, ty(product.operands[1]).dtype);
        let (mut node, mut causal, mut masks) = (self.sole(softmax.operands[0], uses)?, false, Vec::new());
        while let Some((scores, mask)) = self.masked(node, uses).filter(|_| masks.len() < 2) {
            (ty(node.results[0]).shape == *shape && ty(scores).shape == *shape).then_some(())?;
            match mask {
                Mask::Shows(mask, true) if self.constant(mask).is_some_and(|mask| is_causal(mask, shape)) => {
                    causal = true
                }
                mask => masks.push(mask),
            }
            node = self.sole(scores, uses)?;
        }
        let (scores, scale) = match self.factor(node) {
            Some((x, scale)) => (self.sole(x, uses)?, scale),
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
            && masks.len() <= usize::from(safe || !causal);
        fits.then(|| Found { scores, shape: shape.clone(), scale, causal, mask: masks.pop(), safe })
    }
}

impl Found<'_> {
    /// An operand of one of the products as `[B, H, rows, columns]`.
    fn operand(&self, rewriter: &mut Rewriter<'_>, product: &Node, side: usize) -> Result<Value> {
        let (x, b) = (rewriter.copy_of(product.operands[side]), &mut rewriter.new);
        let (batch, own) = (&rewriter.old.ty(product.results[0]).shape, b.shape(x));
        let matrix = &own[own.len() - 2..];
        let x = b.expand(x, [&batch[..batch.len() - 2], matrix].concat())?;
        b.reshape(x, [&self.shape[..self.shape.len() - 2], matrix].concat()).and_then(|x| b.with_rank(x, 4))
    }

    fn build(&self, rewriter: &mut Rewriter<'_>, product: &Node) -> Result<Value> {
        let (query, key) = (self.operand(rewriter, self.scores, 0)?, self.operand(rewriter, self.scores, 1)?);
        let value = self.operand(rewriter, product, 1)?;
        let mask = match self.mask {
            Some(Mask::Added(mask) | Mask::Shows(mask, true)) => Some(rewriter.copy_of(mask)),
            Some(Mask::Shows(mask, false)) => Some(rewriter.new.op(Unary::Not, &[rewriter.copy_of(mask)])?),
            None => None,
        };
        let (b, ty) = (&mut rewriter.new, rewriter.old.ty(product.results[0]));
        let mask = mask.map(|mask| b.with_rank(mask, 4)).transpose()?;
        let operands: Vec<Value> = [query, b.move_axis(key, 3, 2)?, value].into_iter().chain(mask).collect();
        let mut result = b.op(Composite::Attention { scale: self.scale.into(), causal: self.causal }, &operands)?;
        if let Some(mask) = mask.filter(|_| !self.safe) {
            let (sees, undefined) = (sees_any(b, mask)?, b.scalar_like(result, f64::NAN));
            result = b.map(Op::Select, &[sees, result, undefined])?;
        }
        b.cast(result, ty.dtype).and_then(|result| b.reshape(result, ty.shape.clone()))
    }
}

/// For each row of a mask, whether it leaves any key to be seen.
fn sees_any(b: &mut Builder, mask: Value) -> Result<Value> {
    let greatest = b.reduce(Combine::Max(Nan::Propagate), mask, &[3])?;
    if b.dtype(mask) == DType::Bool {
        Ok(greatest)
    } else {
        b.map_scalar(Compare::Greater, greatest, f64::NEG_INFINITY)
    }
}
