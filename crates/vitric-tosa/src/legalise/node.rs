//! One node of the graph, in TOSA's operators.

use itertools::Itertools;
use vitric_ir::{
    Binary, Composite, Coordinate, DType, Dim, Node, Numeric, Op, Product, Result, Rounding, Unary, Value, WindowAxis,
};

use super::emit::{Val, known};
use super::index::Rows;
use super::moves::with;
use super::products::{self, Factor};
use super::{Legaliser, held_as, narrowed_to};

impl<'e> Legaliser<'e> {
    pub(super) fn node(&mut self, node: &'e Node) -> Result<()> {
        if self.pattern(node).is_some() {
            return Ok(());
        }
        match &node.op {
            Op::If | Op::While => return self.control(node),
            Op::Custom(custom) => {
                vitric_ir::bail!(
                    Unsupported,
                    "{}: TOSA has no form for the host function `{}`",
                    node.origin,
                    custom.name
                )
            }
            Op::VariableRead(variable) | Op::VariableWrite(variable) => self.access(node, *variable),
            // Sizes are decided. What PyTorch checks of the data, TOSA leaves unpredictable.
            Op::ReadSize(_) | Op::Guard { .. } | Op::Check(_) => {}
            Op::Size(size) | Op::Iota(size) => {
                let size = self.symbols.bind(size);
                let x =
                    if matches!(node.op, Op::Iota(_)) { self.e.counting(&size) } else { self.e.tabulate(&size, &[]) };
                self.ranges.insert(node.results[0], self.range_of_size(&size));
                self.values.insert(node.results[0], x);
            }
            _ if self.touches_wide(node) => self.wide_node(node),
            Op::Conv { window, groups, product } => {
                self.check_narrowing(node);
                self.convolution(node, window, *groups, *product);
            }
            _ => {
                self.check_narrowing(node);
                let operands = node.operands.iter().map(|&operand| self.value(operand)).collect_vec();
                let result = node.results[0];
                let x = self.pure(node, &operands);
                // Neither a view nor a quantisation can leave the range of its dtype.
                let x = if node.op.is_view() || matches!(node.op, Op::Composite(Composite::Quantize { .. })) {
                    x.cast(held_as(self.dtype(result)))
                } else {
                    narrowed_to(&x, self.dtype(result))
                };
                self.values.insert(result, x.reshape(&self.shape(result)));
            }
        }
        Ok(())
    }

    fn sizes(&self, sizes: &[Dim]) -> Vec<Dim> {
        sizes.iter().map(|size| self.symbols.bind(size)).collect()
    }

    pub(super) fn windows(&self, axes: &[WindowAxis]) -> Vec<WindowAxis> {
        axes.iter().map(|axis| WindowAxis { output: self.symbols.bind(&axis.output), ..*axis }).collect()
    }

    pub(super) fn factors(&self, node: &Node, product: Product) -> [Factor<'e>; 2] {
        [0, 1].map(|side| {
            let operand = node.operands[side];
            let zero = product.zero_points[side];
            let widened = self.bytes_behind(operand).filter(|_| self.dtype(operand).is_integer() && zero == 0);
            widened.unwrap_or_else(|| Factor::new(self.value(operand), zero, self.range(operand).ends()))
        })
    }

    fn rows(&self, coordinates: &[Coordinate], data: &Val<'e>, indices: &[Val<'e>], shape: &[Dim]) -> Rows<'e> {
        let bound = |coordinate: &Coordinate| match coordinate {
            Coordinate::Mapped(map) => Coordinate::Mapped(self.symbols.bind(map)),
            indexed => indexed.clone(),
        };
        Rows::new(data, &coordinates.iter().map(bound).collect_vec(), indices, shape)
    }

    /// Stands in for a result that has been refused, so that the search for others can go on.
    fn refused(&self, node: &Node, what: &str) -> Val<'e> {
        self.e.refuse(what);
        self.e.fresh(held_as(self.dtype(node.results[0])), &self.shape(node.results[0]))
    }

    /// The result, perhaps in a wider dtype and another shape.
    pub(super) fn pure(&self, node: &Node, operands: &[Val<'e>]) -> Val<'e> {
        let x = &operands[0];
        let from = self.dtype(node.operands[0]);
        let shape = self.shape(node.results[0]);
        let is_sensitive = self.is_sensitive(node.results[0]);
        match &node.op {
            Op::Binary(Binary::Div) if is_sensitive => {
                x.widened().exact_quotient(&operands[1].widened()).expand(&shape)
            }
            Op::Unary(Unary::Reciprocal) if is_sensitive => x.like(1).widened().exact_quotient(&x.widened()),
            Op::Unary(Unary::Sqrt) if is_sensitive => x.widened().exact_root(),
            Op::Unary(function) => x.unary(*function),
            Op::Binary(function) => x.binary(*function, &operands[1], from).expand(&shape),
            Op::Compare(relation) => x.compare(*relation, &operands[1]),
            Op::Select if matches!(operands[1].dtype, DType::F8E4M3 | DType::F8E5M2) => {
                x.select(&operands[1].widened(), &operands[2].widened())
            }
            Op::Select => x.select(&operands[1], &operands[2]),
            Op::Cast(to, rounding) if from.is_float() && to.is_integer() => match (to, rounding) {
                (DType::U8 | DType::I4, Rounding::Nearest) => {
                    let (whole, (least, greatest)) = (x.towards_integer(*rounding).cast(DType::I32), to.limits());
                    let whole = whole.below(least.float()).select(&whole.like(least), &whole);
                    whole.above(greatest.float()).select(&whole.like(greatest), &whole)
                }
                _ => x.towards_integer(*rounding),
            },
            Op::Cast(DType::I4, _) => {
                x.widened().mask(15.0).binary(Binary::Xor, &x.e.number(DType::I32, 8), DType::I32).minus(8.0)
            }
            Op::Cast(..) | Op::Reshape(_) => x.clone(),
            Op::Bitcast(to) if from.is_integer() && to.is_integer() => x.clone(),
            Op::Bitcast(_) => self.refused(node, "the bits of a float"),

            Op::Transpose(order) => x.transpose(order),
            Op::Slice { start, step, .. } if step.iter().all(|&step| step == 1) => x.block(&self.sizes(start), &shape),
            Op::Slice { start, step, .. } => {
                let start = self.sizes(start);
                (0..x.rank()).fold(x.clone(), |x, axis| x.strided(axis, &start[axis], step[axis], &shape[axis]))
            }
            Op::Expand(_) => x.expand(&shape),
            Op::Reverse(axis) => x.reverse(*axis),
            Op::Tile(times) => x.tile(&self.sizes(times)),
            Op::Pad(_) if x.len() == 0 => operands[1].expand(&shape),
            Op::Pad(padding) => x.padded(self.sizes(padding.as_flattened()).as_chunks().0, &operands[1]),
            Op::Concat(axis) => Val::concat(operands, *axis),
            Op::Gather { coordinates, .. } => self.rows(coordinates, x, &operands[1..], &shape).gather(),
            Op::Scatter { .. } if operands[1].len() == 0 => x.clone(),
            Op::Scatter { coordinates, combine } => {
                self.rows(coordinates, x, &operands[2..], &operands[1].shape).scatter(&operands[1], *combine)
            }

            Op::Reduce { combine, axes } => axes.iter().rev().fold(x.clone(), |x, &axis| x.reduce(*combine, axis)),
            Op::ArgReduce { axis, greatest, nan } => x.arg_reduce(*axis, *greatest, *nan),
            Op::Scan { combine, axis } => x.scan(*combine, *axis),
            Op::ArgSort { axis, descending } => x.arg_sort(*axis, *descending),
            Op::Pool { window, combine } => x.pool(&self.windows(window), *combine, is_sensitive),
            Op::MatMul(product) => {
                let [a, b] = self.factors(node, *product);
                products::mat_mul(&a, &b, &shape)
            }
            Op::Composite(Composite::Quantize { to, range }) => self.quantize(node, *to, *range),
            Op::Composite(Composite::Softmax { axis, safe, .. }) => self.float_softmax(node, *axis, *safe),
            other => unreachable!("{} is folded, expanded or handled before this", other.name()),
        }
    }

    /// A constant of finite numbers as a vector, if it has one for all of `x` or one for each of its channels.
    pub(super) fn for_channels(&self, constant: Value, x: Value) -> Option<Val<'e>> {
        let elements = self.exact.get(&constant)?;
        let shape = self.shape(x);
        let is_row = elements.shape().last() == Some(&elements.len()) && shape.last() == Some(&elements.len().into());
        let fits = (elements.len() == 1 || is_row) && elements.iter().all(|element| element.float().is_finite());
        fits.then(|| self.value(constant).flattened())
    }

    /// The only use of a value, if that applies a constant for each channel: its function, constant and result.
    fn per_channel(&self, value: Value) -> Option<(Binary, Val<'e>, Value)> {
        let user = self.only_users.get(&value).filter(|_| self.dtype(value).bits() <= 32)?;
        let function = match user.op {
            Op::Binary(Binary::Sub) if user.operands[0] == value => Binary::Sub,
            Op::Binary(function @ (Binary::Add | Binary::Mul)) => function,
            _ => return None,
        };
        let constant = user.operands.iter().find_map(|&operand| self.for_channels(operand, value))?;
        Some((function, self.e.fold(Op::Expand(vec![self.shape(value).pop()?]), &[&constant])?, user.results[0]))
    }

    /// Takes in the bias and the batch norm that follow, if there are any.
    fn convolution(&mut self, node: &Node, window: &[WindowAxis], groups: usize, product: Product) {
        let (e, mut result, [mut x, mut weights]) = (self.e, node.results[0], self.factors(node, product));
        let dtype = held_as(product.output);
        let Some(filters) = known(&weights.values.shape).map(|shape| shape[0]) else {
            self.values.insert(result, self.refused(node, "weights whose size is dynamic"));
            return;
        };
        let native = dtype == DType::I32 || (dtype == x.values.dtype && dtype.size() > 1 && dtype.is_float());
        if !native && dtype.is_float() {
            (x.values, weights.values) = (x.values.widened(), weights.values.widened());
        }
        let mut bias = e.vector(if native { dtype } else { x.accumulator() }, &vec![0.0; filters]);
        // The scales are gathered, so that the weights are gone through once.
        let mut scales = e.vector(bias.dtype, &vec![1.0; filters]);
        let can_scale = dtype == DType::F32 && weights.values.as_constant().is_some();
        while let Some((function, constant, next)) = self.per_channel(result).filter(|_| native) {
            match function {
                Binary::Mul if !can_scale => break,
                Binary::Mul => scales = scales.times(&constant),
                _ => {}
            }
            bias = bias.binary(function, &constant, dtype);
            // This marks the node that has been taken in as done. Nothing else reads its result.
            self.values.insert(next, bias.clone());
            result = next;
        }
        if !scales.is_always(|scale| scale == 1.0) {
            weights.values =
                weights.values.times(&scales.reshape(&with(&vec![Dim::ONE; window.len() + 2], 0, filters)));
        }
        let sums = products::convolution(&x, &weights, &bias, &self.windows(window), groups);
        self.values.insert(result, narrowed_to(&sums, product.output));
    }
}
