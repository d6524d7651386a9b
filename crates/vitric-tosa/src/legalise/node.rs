//! One node of the graph, in TOSA's operators.

use itertools::{Itertools, izip};
use vitric_ir::{Binary, Coordinate, DType, Dim, Node, Numeric, Op, Product, Result, Rounding, Value, WindowAxis};

use super::emit::Val;
use super::index::Rows;
use super::products::{self, Factor, Window};
use super::range::Range;
use super::{Legaliser, held_as, settled};

impl<'e> Legaliser<'e> {
    pub(super) fn node(&mut self, node: &'e Node) -> Result<()> {
        if self.pattern(node).is_some() {
            return Ok(());
        }
        match &node.op {
            Op::If | Op::While => return self.control(node),
            Op::VariableRead(variable) | Op::VariableWrite(variable) => self.access(node, *variable),
            // Sizes have been settled. What PyTorch checks of the data, TOSA leaves unpredictable.
            Op::ReadSize(_) | Op::Guard { .. } | Op::Check(_) => {}
            Op::Conv { window, groups, product } => {
                self.bound(node);
                self.convolution(node, window, *groups, *product);
            }
            _ => {
                self.bound(node);
                let (result, x) = (node.results[0], self.pure(node));
                let x = if node.op.is_view() {
                    x.cast(held_as(self.dtype(result)))
                } else {
                    settled(&x, self.dtype(result))
                };
                self.values.insert(result, x.reshape(&self.shape(result)));
            }
        }
        Ok(())
    }

    /// Warns if narrowing may change the result, or if TOSA would call unpredictable what wraps in PyTorch.
    fn bound(&mut self, node: &Node) {
        let (result, dtype) = (node.results[0], self.dtype(node.results[0]));
        if dtype == DType::F64 {
            self.e.warn("f64 is computed as f32");
        }
        if !dtype.is_integer() {
            return;
        }
        let count = |value: &Value| self.shape(*value).iter().product::<usize>();
        let terms = match (&node.op, &node.operands[..]) {
            (Op::MatMul(_), [a, _]) => self.shape(*a).pop().unwrap_or(1),
            (Op::Conv { .. }, [_, weights]) => self.shape(*weights)[1..].iter().product(),
            (_, operands) => operands.iter().map(count).sum(),
        };
        let range = Range::of_result(&node.op, &node.operands.iter().map(|&x| self.range(x)).collect_vec(), terms);
        let wraps_alike = matches!(
            node.op,
            Op::Cast(..) | Op::Bitcast(_) | Op::Binary(Binary::Mul | Binary::ShiftLeft | Binary::ShiftRightLogical)
        );
        if range.fits(dtype) && range.fits(DType::I32) {
            self.ranges.insert(result, range);
        } else if !range.fits(DType::I32) && (dtype.bits() > 32 || !wraps_alike) {
            self.e.warn("a value must stay within i32");
        }
    }

    fn size(&self, size: &Dim) -> usize {
        size.evaluate(&self.sizes) as usize
    }

    fn windows(&self, axes: &[WindowAxis]) -> Vec<Window> {
        let fixed = |&WindowAxis { taps, stride, dilation, before, ref output }| Window {
            taps,
            stride,
            dilation,
            before,
            output: self.size(output),
        };
        axes.iter().map(fixed).collect()
    }

    fn factors(&self, node: &Node, product: Product) -> [Factor<'e>; 2] {
        [0, 1].map(|side| {
            Factor::new(self.value(node.operands[side]), self.dtype(node.operands[side]), product.zero_points[side])
        })
    }

    fn rows(&self, coordinates: &[Coordinate], data: &Val<'e>, indices: &[Val<'e>], shape: &[usize]) -> Rows<'e> {
        let bound = |coordinate: &Coordinate| match coordinate {
            Coordinate::Mapped(map) => Coordinate::Mapped(map.bind(&self.sizes)),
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
    fn pure(&self, node: &Node) -> Val<'e> {
        let operands = node.operands.iter().map(|&operand| self.value(operand)).collect_vec();
        let (x, from, shape) = (&operands[0], self.dtype(node.operands[0]), self.shape(node.results[0]));
        match &node.op {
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
            Op::Slice { start, step, .. } => izip!(0.., start, step, shape)
                .fold(x.clone(), |x, (axis, start, &step, length)| x.strided(axis, self.size(start), step, length)),
            Op::Expand(_) => x.expand(&shape),
            Op::Reverse(axis) => x.reverse(*axis),
            Op::Tile(times) => x.tile(&times.iter().map(|times| self.size(times)).collect_vec()),
            Op::Pad(_) if x.len() == 0 => operands[1].expand(&shape),
            Op::Pad(padding) => padding.iter().enumerate().fold(x.clone(), |x, (axis, amounts)| {
                x.pad_with(axis, amounts.each_ref().map(|amount| self.size(amount)), &operands[1])
            }),
            Op::Concat(axis) => Val::concat(&operands, *axis),
            Op::Gather { coordinates, .. } => self.rows(coordinates, x, &operands[1..], &shape).gather(),
            Op::Scatter { .. } if operands[1].len() == 0 => x.clone(),
            Op::Scatter { coordinates, combine } => {
                self.rows(coordinates, x, &operands[2..], &operands[1].shape).scatter(&operands[1], *combine)
            }

            Op::Reduce { combine, axes } => axes.iter().rev().fold(x.clone(), |x, &axis| x.reduce(*combine, axis)),
            Op::ArgReduce { axis, greatest, nan } => x.arg_reduce(*axis, *greatest, *nan),
            Op::Scan { combine, axis } => x.scan(*combine, *axis),
            Op::ArgSort { axis, descending } => x.arg_sort(*axis, *descending),
            Op::Pool { window, combine } => x.pool(&self.windows(window), *combine),
            Op::MatMul(product) => {
                let [a, b] = self.factors(node, *product);
                products::mat_mul(&a, &b, &shape)
            }
            other => unreachable!("{} is folded, expanded or handled before this", other.name()),
        }
    }

    /// The only use of a value, if that applies a constant for each channel: its function, constant and result.
    pub(super) fn per_channel(&self, value: Value) -> Option<(Binary, Val<'e>, Value)> {
        let user = self.only_users.get(&value)?;
        let function = match user.op {
            Op::Binary(Binary::Sub) if user.operands[0] == value => Binary::Sub,
            Op::Binary(function @ (Binary::Add | Binary::Mul | Binary::Max(_) | Binary::Min(_))) => function,
            _ => return None,
        };
        let constant = *user.operands.iter().find(|operand| self.exact.contains_key(operand))?;
        let (constant, channels) = (self.value(constant), *self.shape(value).last()?);
        let finite = constant.as_constant()?.iter().all(|element| element.float().is_finite());
        let fits = finite
            && Some(&constant.len()) == constant.shape.last()
            && self.shape(user.results[0]) == self.shape(value);
        let constant = self.e.fold(Op::Expand(vec![channels.into()]), &[&constant.reshape(&[constant.len()])]);
        constant.filter(|_| fits).map(|constant| (function, constant, user.results[0]))
    }

    /// Takes in the bias, the batch norm or the quantisation that follow, if there are any.
    fn convolution(&mut self, node: &Node, window: &[WindowAxis], groups: usize, product: Product) {
        let (e, mut result, [mut x, mut weights]) = (self.e, node.results[0], self.factors(node, product));
        let dtype = held_as(product.output);
        if !x.is_native() || !weights.is_native() || window.len() > 3 {
            let what = format!("a convolution of {} over {} axes", self.dtype(node.operands[0]), window.len());
            self.values.insert(result, self.refused(node, &what));
            return;
        }
        if let Some(requantiser) = self.after_convolution(result) {
            let sums = products::convolution(&x, &weights, &requantiser.bias(&x.values), &self.windows(window), groups);
            return self.finish(&requantiser.chain, &requantiser.apply(&sums, 0));
        }
        let native = dtype == DType::I32 || (dtype == x.values.dtype && dtype.size() > 1 && dtype.is_float());
        if !native && dtype.is_float() {
            (x.values, weights.values) = (x.values.widened(), weights.values.widened());
        }
        let (filters, sums) = (weights.values.shape[0], if native { dtype } else { x.accumulator() });
        let mut bias = e.constant(vitric_ir::Tensor::filled(sums, vec![filters], |_| ()));
        while let Some((function, constant, next)) = self.per_channel(result).filter(|_| native) {
            let scale = constant.reshape(&[&[filters], &vec![1; window.len() + 1][..]].concat());
            let scaled = match function {
                Binary::Add | Binary::Sub => Some(weights.values.clone()),
                Binary::Max(_) | Binary::Min(_) => None,
                _ => (dtype == DType::F32).then(|| e.fold(Binary::Mul.into(), &[&weights.values, &scale])).flatten(),
            };
            let (Some(scaled), Some(moved)) = (scaled, e.fold(function.into(), &[&bias, &constant])) else { break };
            // This marks the node that has been taken in as done. Nothing else reads its result.
            self.values.insert(next, moved.clone());
            (weights.values, bias, result) = (scaled, moved, next);
        }
        let sums = products::convolution(&x, &weights, &bias, &self.windows(window), groups);
        self.values.insert(result, settled(&sums, product.output));
    }
}
