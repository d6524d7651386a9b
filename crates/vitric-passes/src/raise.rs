//! Finds composites that a model spells out, and tells attention which heads share their keys.

use vitric_ir::{Binary, Combine, Composite, Dim, Graph, Node, Op, Result, Rewriter, Scalar, Unary, Value};

/// A copy in which written-out norms are [`Composite::Norm`], and attention reads repeated key heads only once.
pub fn raise_composites(graph: &Graph) -> Result<Graph> {
    graph.rewrite(&mut |rewriter, node| match node.op {
        Op::Binary(Binary::Mul | Binary::Div) => match Matcher(rewriter).norm(node) {
            Some((x, norm)) => Ok(Some(vec![rewriter.new.op(norm, &[rewriter.copy_of(x)])?])),
            None => Ok(None),
        },
        Op::Composite(Composite::Attention { .. }) => share_heads(rewriter, node),
        _ => Ok(None),
    })
}

/// Looks backwards through the old graph.
struct Matcher<'r, 'a>(&'r Rewriter<'a>);

impl<'a> Matcher<'_, 'a> {
    /// The operands of the node behind `value`, if its operator is `op`.
    fn operands<const N: usize>(&self, value: Value, op: impl Into<Op>) -> Option<[Value; N]> {
        let op = op.into();
        self.0.producer(value).filter(|node| node.op == op)?.operands[..].try_into().ok()
    }

    /// The value of a constant of one element.
    fn number(&self, value: Value) -> Option<Scalar> {
        match self.0.producer(value)? {
            Node { op: Op::Const(tensor), .. } if tensor.len() == 1 => Some(tensor.get(0)),
            Node { op: Op::Reshape(_), operands, .. } => self.number(operands[0]),
            _ => None,
        }
    }

    /// What `value` is the mean of, along the last axis.
    fn mean_of(&self, value: Value) -> Option<Value> {
        let [sum, count] = self.operands(value, Binary::Div)?;
        let axis = self.0.old.ty(sum).rank().checked_sub(1)?;
        let [x] = self.operands(sum, Op::Reduce { combine: Combine::Sum, axes: vec![axis] })?;
        (self.number(count)?.float() == self.0.old.ty(x).shape[axis].known()? as f64).then_some(x)
    }

    /// For `x * rsqrt(mean(x * x) + epsilon)` or `x / sqrt(..)`, where `x` may be `y - mean(y)`: the norm and its operand.
    fn norm(&self, node: &Node) -> Option<(Value, Composite)> {
        let (a, b) = (node.operands[0], node.operands[1]);
        let (x, [padded]) = match node.op {
            Op::Binary(Binary::Div) => (a, self.operands(b, Unary::Sqrt)?),
            _ => [(a, b), (b, a)].into_iter().find_map(|(x, scale)| Some((x, self.operands(scale, Unary::Rsqrt)?)))?,
        };
        let [variance, epsilon] = self.operands(padded, Binary::Add)?;
        let epsilon = self.number(epsilon)?;
        if self.operands(self.mean_of(variance)?, Binary::Mul)? != [x, x] {
            return None;
        }
        let uncentred = self.operands(x, Binary::Sub).filter(|&[y, mean]| self.mean_of(mean) == Some(y));
        Some((uncentred.map_or(x, |[y, _]| y), Composite::Norm { epsilon, centred: uncentred.is_some() }))
    }

    /// The coordinates, behind all views of `value`, of its element `at`.
    fn source(&self, value: Value, at: Vec<Dim>) -> Vec<Dim> {
        let step = |(value, at): &(Value, Vec<Dim>)| {
            let node: &'a Node = self.0.producer(*value).filter(|node| node.op.is_view())?;
            Some((node.operands[0], node.op.source(&self.0.old.ty(node.operands[0]).shape, at)?))
        };
        std::iter::successors(Some((value, at)), step).last().map(|(_, at)| at).unwrap_or_default()
    }

    /// Whether each `run` neighbouring heads of `value` are views of the same elements.
    fn repeats(&self, value: Value, run: usize) -> bool {
        let shape = &self.0.old.ty(value).shape;
        let (mut at, within) = (Dim::vars(shape), shape.len());
        at[1] = Dim::var(1, &(&shape[1] / run)) * run + Dim::var(within, &run.into());
        !self.source(value, at).iter().any(|coordinate| coordinate.uses_var(within))
    }
}

/// Models repeat each key head for the query heads that share it. Taking one of each run undoes that, and leaves a
/// view that has strides and so needs no copy.
fn share_heads(rewriter: &mut Rewriter<'_>, node: &Node) -> Result<Option<Vec<Value>>> {
    let heads = rewriter.old.ty(node.operands[1]).shape[1].size().unwrap_or(1);
    let shared =
        |&run: &usize| heads % run == 0 && node.operands[1..3].iter().all(|&x| Matcher(rewriter).repeats(x, run));
    let Some(run) = (2..=heads.min(256)).rfind(shared) else { return Ok(None) };
    let mut operands = rewriter.operands(node);
    for operand in &mut operands[1..3] {
        *operand = rewriter.new.slice(*operand, 1, Dim::ZERO, run, (heads / run).into())?;
    }
    Ok(Some(vec![rewriter.new.op(node.op.clone(), &operands)?]))
}
