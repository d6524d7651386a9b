//! GEMM fission: splits a projection whose results meet in pairs, as in a rotary embedding (RoPE) or a gated linear
//! unit, into two products.
//!
//! ```text
//! y = x * W;  f(y[.., :n], y[.., n:])  ->  f(x * W[:, :n], x * W[:, n:])      for each head
//! ```
//!
//! The slices are moved up through the bias, the reshapes and the transpose into the weights, and later elementwise nodes
//! work on the halves too. The two products are siblings, so one kernel has both results of a pair at the same point, and
//! what combines them joins its epilogue.

use std::collections::HashMap;

use vitric_ir::{Builder, Composite, Dim, Graph, Node, Op, Result, Rewriter, Value};

/// A copy in which such projections, and the elementwise nodes that follow them, work on halves.
pub fn split_projections(graph: &Graph) -> Result<Graph> {
    let mut sliced: HashMap<Value, [bool; 2]> = HashMap::new();
    for node in &graph.main.nodes {
        if let Some(which) = half_taken(graph, node) {
            sliced.entry(node.operands[0]).or_default()[which] = true;
        }
    }
    let uses = graph.use_counts();
    let main = graph.main.nodes.as_ptr_range();
    let mut halves: HashMap<Value, [Value; 2]> = HashMap::new();
    graph.rewrite(&mut |rewriter, node| {
        let (&[result], true) = (&node.results[..], main.contains(&std::ptr::from_ref(node))) else { return Ok(None) };
        if let Some((which, pair)) =
            half_taken(graph, node).and_then(|which| Some((which, halves.get(&node.operands[0])?)))
        {
            return Ok(Some(vec![pair[which]]));
        }
        let shape = &graph.ty(result).shape;
        let is_split = |value: &Value| graph.ty(*value).shape == *shape;
        let projection = (sliced.get(&result) == Some(&[true; 2])).then(|| Projection::behind(rewriter, node, &uses));
        let pair = match (projection.flatten(), &node.op, &node.operands[..]) {
            (Some(projection), ..) => [projection.half(rewriter, 0)?, projection.half(rewriter, 1)?],
            (_, Op::Concat(axis), &[first, second])
                if axis + 1 == shape.len() && graph.ty(first) == graph.ty(second) && halves.keys().any(is_split) =>
            {
                [first, second].map(|piece| rewriter.copy_of(piece))
            }
            (_, op, operands)
                if op.is_elementwise() && operands.iter().any(|x| halves.contains_key(x) && is_split(x)) =>
            {
                [on_half(rewriter, node, &halves, 0)?, on_half(rewriter, node, &halves, 1)?]
            }
            _ => return Ok(None),
        };
        halves.insert(result, pair);
        Ok(Some(vec![rewriter.new.op(Op::Concat(shape.len() - 1), &pair)?]))
    })
}

/// Which half of the last axis a node takes, if it is a slice that does no more.
fn half_taken(graph: &Graph, node: &Node) -> Option<usize> {
    let Op::Slice { start, step, size } = &node.op else { return None };
    let ((length, outer), (half, kept)) = (graph.ty(node.operands[0]).shape.split_last()?, size.split_last()?);
    let whole =
        outer == kept && start[..outer.len()].iter().all(|first| *first == 0) && step.iter().all(|&step| step == 1);
    (0..2usize)
        .find(|&which| whole && half.size() > Some(1) && half * 2 == *length && start[outer.len()] == half * which)
}

/// One half of the last axis, unless that broadcasts.
fn half_of(b: &mut Builder, x: Value, which: usize) -> Result<Value> {
    let axis = b.rank(x) - 1;
    let length = b.shape(x).remove(axis);
    if length == 1 { Ok(x) } else { b.slice(x, axis, &length / 2 * which, 1, &length / 2) }
}

/// One half of an elementwise node.
fn on_half(rewriter: &mut Rewriter, node: &Node, halves: &HashMap<Value, [Value; 2]>, which: usize) -> Result<Value> {
    let half = |operand: &Value| match halves.get(operand) {
        Some(pair) => Ok(pair[which]),
        None => {
            let whole = rewriter.copy_of(*operand);
            half_of(&mut rewriter.new, whole, which)
        }
    };
    let operands = node.operands.iter().map(half).collect::<Result<Vec<_>>>()?;
    rewriter.new.op(node.op.clone(), &operands)
}

/// A product of two matrices, and the way from it to a value whose last axis is one head of its columns.
struct Projection<'a> {
    product: &'a Node,
    /// The elementwise nodes, such as a bias, last first, each with its operand that comes from the product.
    steps: Vec<(&'a Node, Value)>,
    /// The value's shape before its axes are put in `order`.
    shape: &'a [Dim],
    order: Option<&'a [usize]>,
    heads: usize,
}

impl<'a> Projection<'a> {
    /// The projection that ends in a node, if nothing else uses any part of it.
    fn behind(rewriter: &Rewriter<'a>, mut node: &'a Node, uses: &[usize]) -> Option<Self> {
        let graph = rewriter.old;
        let before = |value: Value| rewriter.producer(value).filter(|_| uses[value.index()] == 1);
        let mut order = None;
        if let Op::Transpose(axes) = &node.op {
            order = Some(&axes[..]).filter(|axes| axes.last() == Some(&(axes.len() - 1)));
            node = order.and(before(node.operands[0]))?;
        }
        let ty = graph.ty(node.results[0]);
        let mut steps = Vec::new();
        while !matches!(node.op, Op::MatMul(_) | Op::Composite(Composite::ScaledMatMul)) {
            let main = *node.operands.iter().find(|&&operand| graph.ty(operand).elements() == ty.elements())?;
            if node.op.is_elementwise() {
                steps.push((node, main));
            } else if !matches!(node.op, Op::Reshape(_)) {
                return None;
            }
            node = before(main)?;
        }
        let ([_, columns], head) = (&graph.ty(node.results[0]).shape[..], ty.shape.last()?.size()?) else {
            return None;
        };
        let per_column = |operand: &Value| {
            let ty = graph.ty(*operand);
            ty.elements() == 1 || (ty.elements() == *columns && ty.shape.last() == Some(columns))
        };
        let simple = steps.iter().all(|(step, main)| step.operands.iter().all(|x| x == main || per_column(x)));
        let heads = columns.size().filter(|&columns| simple && columns > 0 && columns.is_multiple_of(head))? / head;
        Some(Self { product: node, steps, shape: &ty.shape, order, heads })
    }

    /// `[heads, rows, half a head]` of a product with scaled weights, each of whose operands but the first has a row for
    /// each column, or one for all.
    fn scaled_half(&self, b: &mut Builder, mut operands: Vec<Value>, which: usize) -> Result<Value> {
        let (heads, half) = (Dim::from(self.heads), &self.shape[self.shape.len() - 1] / 2);
        for operand in &mut operands[1..] {
            let [columns, length] = [0, 1].map(|axis| b.shape(*operand).remove(axis));
            if columns != 1 {
                let by_head = b.reshape(*operand, vec![heads.clone(), &half * 2, length.clone()])?;
                let own = b.slice(by_head, 1, &half * which, 1, half.clone())?;
                *operand = b.reshape(own, vec![&heads * &half, length])?;
            }
        }
        let product = b.op(self.product.op.clone(), &operands)?;
        let product = b.reshape(product, vec![b.shape(product).remove(0), heads, half])?;
        b.transpose(product, vec![1, 0, 2])
    }

    /// One half of each head, from a product that has a batch for each head.
    fn half(&self, rewriter: &mut Rewriter, which: usize) -> Result<Value> {
        let operands = rewriter.operands(self.product);
        let heads = Dim::from(self.heads);
        let head = &self.shape[self.shape.len() - 1];
        // Rows of the projection's columns, or one number, as `[heads, rows, half a head]`.
        let by_head = |b: &mut Builder, x: Value| {
            if b.ty(x).elements() == 1 {
                return b.reshape(x, vec![Dim::ONE; 3]);
            }
            let x = b.reshape(x, vec![b.ty(x).elements() / (&heads * head), heads.clone(), head.clone()])?;
            let x = b.transpose(x, vec![1, 0, 2])?;
            half_of(b, x, which)
        };
        let own_origin = std::mem::replace(&mut rewriter.new.origin, self.product.origin.clone());
        let mut value = if let Op::MatMul(_) = self.product.op {
            let factors = [rewriter.new.with_rank(operands[0], 3)?, by_head(&mut rewriter.new, operands[1])?];
            rewriter.new.op(self.product.op.clone(), &factors)?
        } else {
            self.scaled_half(&mut rewriter.new, operands, which)?
        };
        rewriter.new.origin = own_origin;
        for (step, main) in self.steps.iter().rev() {
            let operand = |old: &Value| {
                let whole = rewriter.copy_of(*old);
                if old == main { Ok(value) } else { by_head(&mut rewriter.new, whole) }
            };
            let operands = step.operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
            value = rewriter.new.op(step.op.clone(), &operands)?;
        }
        let b = &mut rewriter.new;
        let value = b.transpose(value, vec![1, 0, 2])?;
        let value = b.reshape(value, [&self.shape[..self.shape.len() - 1], &[head / 2]].concat())?;
        self.order.map_or(Ok(value), |order| b.transpose(value, order.to_vec()))
    }
}
