//! The type rule of each operator. The builder applies it to every node it makes, and the verifier again.

use itertools::Itertools;

use crate::{
    Atom, Binary, Combine, Composite, Coordinate, DType, Dim, Graph, Node, Numeric, Op, Product, Region, Result, Type,
    Unary, WindowAxis, bail, ensure,
};

/// The greatest rank of any value.
pub const MAX_RANK: usize = 32;
/// The most elements that any value may have.
pub const MAX_ELEMENTS: i64 = 1 << 40;

/// Applies type rules, and collects the equalities between symbolic sizes that only a call can settle.
pub struct Inference<'a> {
    graph: &'a Graph,
    /// Pairs of sizes that must be equal, but are not known to be.
    pub assumed: Vec<(Dim, Dim)>,
}

fn exactly<'t, const N: usize>(operands: &[&'t Type]) -> Result<[&'t Type; N]> {
    let Ok(operands) = operands.try_into() else { bail!(Invalid, "expected {N} operands, got {}", operands.len()) };
    Ok(operands)
}

fn same_dtype(a: &Type, b: &Type) -> Result<()> {
    ensure!(a.dtype == b.dtype, Invalid, "the dtypes of {a} and {b} differ");
    Ok(())
}

fn has_rank(x: &Type, rank: usize) -> Result<()> {
    ensure!(x.rank() == rank, Invalid, "expected rank {rank}, got {x}");
    Ok(())
}

fn has_axis(x: &Type, axis: usize) -> Result<()> {
    ensure!(axis < x.rank(), Invalid, "{x} has no axis {axis}");
    Ok(())
}

fn accepts(x: &Type, accepted: bool) -> Result<()> {
    ensure!(accepted, Invalid, "this operator does not take {}", x.dtype);
    Ok(())
}

fn combines(x: &Type, combine: Combine) -> Result<()> {
    accepts(x, x.dtype != DType::Bool || matches!(combine, Combine::Max(_) | Combine::Min(_)))
}

fn single(x: &Type, accepted: bool) -> Result<()> {
    ensure!(x.elements() == 1, Invalid, "expected one element, got {x}");
    accepts(x, accepted)
}

fn multiplies(a: &Type, b: &Type, Product { output, zero_points }: Product) -> Result<()> {
    let dtypes = [a.dtype, b.dtype, output];
    let floats = dtypes.iter().all(|dtype| dtype.is_float()) && a.dtype == b.dtype && zero_points == [0; 2];
    ensure!(floats || dtypes.iter().all(|d| d.is_integer()), Invalid, "{a} times {b} cannot give {output}");
    Ok(())
}

fn with_size(x: &Type, axis: usize, size: Dim) -> Result<Type> {
    has_axis(x, axis)?;
    let mut result = x.clone();
    result.shape[axis] = size;
    Ok(result)
}

fn windowed(x: &Type, window: &[WindowAxis], channels: &Dim) -> Result<Vec<Dim>> {
    has_rank(x, window.len() + 2)?;
    let positive = window.iter().all(|axis| axis.taps > 0 && axis.stride > 0 && axis.dilation > 0);
    ensure!(positive, Invalid, "a window's size, stride and dilation must be positive");
    Ok([&x.shape[0]].into_iter().chain(window.iter().map(|axis| &axis.output)).chain([channels]).cloned().collect())
}

impl<'a> Inference<'a> {
    /// Starts with nothing assumed.
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, assumed: Vec::new() }
    }

    /// The types of a node's results.
    pub fn results(&mut self, op: &Op, operands: &[&Type], regions: &[Region]) -> Result<Vec<Type>> {
        let variable = |id: usize| match self.graph.variables.get(id) {
            Some(variable) => Ok(variable.initial.ty()),
            None => bail!(Invalid, "there is no variable {id}"),
        };
        let results = match op {
            Op::If | Op::While => self.control(op, operands, regions)?,
            Op::Recurrence { states } => self.recurrence(*states, operands, regions)?,
            Op::Custom(custom) => custom.results.clone(),
            Op::VariableRead(id) => vec![variable(*id)?],
            Op::VariableWrite(id) => self.same_types(operands, &[&variable(*id)?]).map(|()| Vec::new())?,
            Op::ReadSize(id) => {
                let [x] = exactly(operands)?;
                ensure!((*id as usize) < self.graph.symbols.len(), Invalid, "there is no symbol {id}");
                single(x, x.dtype == DType::I64).map(|()| Vec::new())?
            }
            Op::Guard { .. } => exactly(operands).map(|[]| Vec::new())?,
            Op::Check(_) => {
                exactly(operands).and_then(|[x]| accepts(x, x.dtype == DType::Bool)).map(|()| Vec::new())?
            }
            _ => vec![self.result(op, operands)?],
        };
        results.iter().try_for_each(within_limits)?;
        Ok(results)
    }

    fn result(&mut self, op: &Op, operands: &[&Type]) -> Result<Type> {
        match op {
            Op::Const(tensor) => return exactly(operands).map(|[]| tensor.ty()),
            Op::Size(_) => return exactly(operands).map(|[]| Type::new(DType::I64, Vec::new())),
            Op::Iota(length) => return exactly(operands).map(|[]| Type::new(DType::I64, vec![length.clone()])),
            _ => ensure!(!operands.is_empty(), Invalid, "expected operands, got none"),
        }
        let x = operands[0];
        let shaped = |shape: &[Dim]| Type::new(x.dtype, shape.to_vec());
        Ok(match op {
            _ if op.is_elementwise() => {
                let shape = self.broadcast(&operands.iter().map(|x| &x.shape[..]).collect_vec())?;
                Type::new(elementwise_dtype(op, operands)?, shape)
            }
            Op::Pad(padding) => {
                let [_, fill] = exactly(operands)?;
                same_dtype(x, fill).and(has_rank(fill, 0)).and(has_rank(x, padding.len()))?;
                let negative = padding.iter().flatten().any(|amount| amount.at_most(-1));
                ensure!(!negative, Invalid, "the padding {padding:?} is negative");
                shaped(&x.shape.iter().zip(padding).map(|(size, [before, after])| size + before + after).collect_vec())
            }
            Op::Concat(axis) => {
                let flat = operands.iter().map(|x| with_size(x, *axis, Dim::ONE)).collect::<Result<Vec<_>>>()?;
                flat[1..].iter().try_for_each(|other| self.same_types(&[other], &[&flat[0]]))?;
                with_size(x, *axis, operands.iter().map(|x| &x.shape[*axis]).sum())?
            }
            Op::Gather { shape, coordinates } => {
                self.indexes(x, coordinates, &operands[1..], shape)?;
                shaped(shape)
            }
            Op::Scatter { coordinates, combine } => {
                let [_, updates, indices @ ..] = operands else { bail!(Invalid, "a scatter needs updates") };
                same_dtype(x, updates).and(combine.map_or(Ok(()), |combine| combines(x, combine)))?;
                self.indexes(x, coordinates, indices, &updates.shape)?;
                x.clone()
            }
            Op::MatMul(product) => {
                let [a, b] = exactly(operands)?;
                multiplies(a, b, *product)?;
                let ([left @ .., rows, depth], [right @ .., other_depth, columns]) = (&a.shape[..], &b.shape[..])
                else {
                    bail!(Invalid, "{a} and {b} are not both matrices")
                };
                self.equal(depth, other_depth).map_err(|error| error.at(format_args!("{a} times {b}")))?;
                let batch = self.broadcast(&[left, right])?;
                Type::new(product.output, [&batch[..], &[rows.clone(), columns.clone()]].concat())
            }
            Op::Conv { window, groups, product } => self.convolution(operands, window, *groups, *product)?,
            Op::Composite(composite) => self.composite(composite, operands)?,
            _ => exactly(operands).and_then(|[x]| self.of_one(op, x))?,
        })
    }

    fn of_one(&mut self, op: &Op, x: &Type) -> Result<Type> {
        let shaped = |shape: &[Dim]| Type::new(x.dtype, shape.to_vec());
        Ok(match op {
            Op::Reshape(shape) => {
                let result = shaped(shape);
                self.equal(&x.elements(), &result.elements()).map_err(|e| e.at(format_args!("{x} as {result}")))?;
                result
            }
            Op::Transpose(order) => {
                ensure!(order.iter().copied().sorted().eq(0..x.rank()), Invalid, "{order:?} does not permute {x}");
                shaped(&order.iter().map(|&axis| x.shape[axis].clone()).collect_vec())
            }
            Op::Slice { start, step, size } => {
                [start.len(), step.len(), size.len()].into_iter().try_for_each(|rank| has_rank(x, rank))?;
                for axis in (0..x.rank()).filter(|&axis| Dim::ONE.at_most(&size[axis])) {
                    let last = &start[axis] + (&size[axis] - 1) * step[axis];
                    let outside = start[axis].at_most(-1) || x.shape[axis].at_most(&last);
                    ensure!(!outside, Invalid, "{} to {last} lies outside axis {axis} of {x}", start[axis]);
                }
                shaped(size)
            }
            Op::Expand(shape) => self.broadcasts_to(x, shape).map(|()| shaped(shape))?,
            Op::Reverse(axis) => has_axis(x, *axis).map(|()| x.clone())?,
            Op::Tile(times) => {
                has_rank(x, times.len())?;
                shaped(&x.shape.iter().zip(times).map(|(size, times)| size * times).collect_vec())
            }
            Op::Reduce { combine, axes } => {
                combines(x, *combine)?;
                ensure!(axes.is_sorted_by(|a, b| a < b), Invalid, "the axes {axes:?} are not in ascending order");
                axes.iter().try_fold(x.clone(), |result, &axis| with_size(&result, axis, Dim::ONE))?
            }
            Op::ArgReduce { axis, .. } => Type::new(DType::I64, with_size(x, *axis, Dim::ONE)?.shape),
            Op::Scan { combine, axis } => combines(x, *combine).and(has_axis(x, *axis)).map(|()| x.clone())?,
            Op::ArgSort { axis, .. } => has_axis(x, *axis).map(|()| Type::new(DType::I64, x.shape.clone()))?,
            Op::Pool { window, combine } => {
                combines(x, *combine)?;
                shaped(&windowed(x, window, x.shape.last().unwrap_or(&Dim::ONE))?)
            }
            _ => bail!(Invalid, "{} is not a function of one operand", op.name()),
        })
    }

    fn composite(&mut self, composite: &Composite, operands: &[&Type]) -> Result<Type> {
        match composite {
            Composite::Softmax { axis, .. } => {
                let [x] = exactly(operands)?;
                accepts(x, x.dtype.is_float()).and(has_axis(x, *axis)).map(|()| x.clone())
            }
            Composite::Norm { .. } => {
                let [x] = exactly(operands)?;
                accepts(x, x.dtype.is_float()).and(has_axis(x, 0)).map(|()| x.clone())
            }
            Composite::Attention { .. } => self.attention(operands),
            Composite::TransposeConv { window, groups, product } => {
                self.convolution(operands, window, *groups, *product)
            }
            Composite::ScaledMatMul => {
                let [x, weights, scales, zeros] = exactly(operands)?;
                operands.iter().try_for_each(|operand| has_rank(operand, 2))?;
                accepts(x, x.dtype.is_float())?;
                accepts(weights, matches!(weights.dtype, DType::I8 | DType::I4 | DType::U8))?;
                let depth = &weights.shape[1] * if weights.dtype == DType::U8 { 2 } else { 1 };
                self.equal(&x.shape[1], &depth)?;
                accepts(scales, matches!(scales.dtype, DType::F32 | DType::F16))?;
                let groups = Type::new(scales.dtype, vec![weights.shape[0].clone(), scales.shape[1].clone()]);
                let one = Type::new(scales.dtype, vec![Dim::ONE; 2]);
                self.same_types(&[scales, zeros], &[&groups, if *zeros == one { &one } else { &groups }])?;
                let whole = groups.shape[1] != 0 && depth % &groups.shape[1] == 0;
                ensure!(whole, Invalid, "the scales {scales} do not divide the weights {weights} into equal groups");
                with_size(x, 1, weights.shape[0].clone())
            }
            Composite::Quantize { to, range: [least, greatest] } => {
                let (x, (lowest, highest)) = (self.affine(operands)?, to.limits());
                let is_held = to.is_float() || to.is_integer() && lowest.int() <= *least && *greatest <= highest.int();
                ensure!(is_held && least <= greatest, Invalid, "{least} to {greatest} is no range of {to}");
                accepts(x, x.dtype == DType::F32).map(|()| Type::new(*to, x.shape.clone()))
            }
            Composite::RoundBlocks { length } => {
                let [x] = exactly(operands)?;
                let whole = *length > 0 && x.shape.last().is_some_and(|size| size % *length == 0);
                ensure!(whole, Invalid, "{x} has no whole blocks of {length}");
                accepts(x, x.dtype.is_float() && x.dtype != DType::F64).map(|()| x.clone())
            }
            &Composite::Fourier { inverse, half } => {
                let ([x] | [x, _]) = operands else {
                    bail!(Invalid, "expected 1 or 2 operands, got {}", operands.len())
                };
                self.same_types(&operands[operands.len() - 1..], &[x])?;
                let Some((points, rows)) = x.shape.split_last().filter(|(points, _)| **points != 0) else {
                    bail!(Invalid, "{x} has no points to transform")
                };
                let shape = [rows, &Composite::spectrum(points, inverse, half)].concat();
                accepts(x, matches!(x.dtype, DType::F32 | DType::F64)).map(|()| Type::new(x.dtype, shape))
            }
            Composite::Segments { .. } => {
                let [rows, bounds] = operands else { bail!(Invalid, "expected 2 operands, got {}", operands.len()) };
                let ([_, columns], [marks]) = (&rows.shape[..], &bounds.shape[..]) else {
                    bail!(Invalid, "{rows} is not a matrix, or {bounds} not a vector")
                };
                ensure!(*marks != 0, Invalid, "{bounds} lacks the start of the first segment");
                accepts(bounds, bounds.dtype == DType::I64)?;
                accepts(rows, rows.dtype != DType::Bool)
                    .map(|()| Type::new(rows.dtype, vec![marks - 1, columns.clone()]))
            }
            Composite::Dequantize => self.affine(operands).map(|x| Type::new(DType::F32, x.shape.clone())),
        }
    }

    /// The first operand, if the others are a scale and a zero point for it.
    fn affine<'t>(&mut self, operands: &[&'t Type]) -> Result<&'t Type> {
        let [x, factors @ ..] = exactly::<3>(operands)?;
        for factor in factors {
            accepts(factor, factor.dtype == DType::F32)?;
            if factor.rank() > 0 {
                self.broadcasts_to(factor, &x.shape)?;
            }
        }
        Ok(x)
    }

    fn attention(&mut self, operands: &[&Type]) -> Result<Type> {
        let [query, key, value] = exactly(&operands[..operands.len().min(3)])?;
        ensure!(operands.len() <= 4, Invalid, "expected 3 or 4 operands, got {}", operands.len());
        operands.iter().try_for_each(|operand| has_rank(operand, 4))?;
        accepts(query, query.dtype.is_float()).and(same_dtype(query, key))?;
        self.same_types(&[&with_size(value, 3, query.shape[3].clone())?], &[key])?;
        self.equal(&query.shape[0], &key.shape[0])?;
        self.equal(&(&query.shape[1] % &key.shape[1]), &Dim::ZERO).map_err(|e| e.at("heads per key head"))?;
        if let Some(mask) = operands.get(3) {
            accepts(mask, !mask.dtype.is_integer())?;
            self.broadcasts_to(mask, &with_size(query, 3, key.shape[2].clone())?.shape)?;
        }
        with_size(query, 3, value.shape[3].clone())
    }

    fn convolution(
        &mut self,
        operands: &[&Type],
        window: &[WindowAxis],
        groups: usize,
        product: Product,
    ) -> Result<Type> {
        let [x, weights] = exactly(operands)?;
        multiplies(x, weights, product).and(has_rank(weights, window.len() + 2))?;
        let shape = windowed(x, window, &weights.shape[0])?;
        let last = window.len() + 1;
        let taps_agree = window.iter().zip(&weights.shape[1..]).all(|(axis, size)| size.size() == Some(axis.taps));
        ensure!(taps_agree, Invalid, "the weights {weights} do not have the window's size");
        ensure!(groups > 0 && &weights.shape[0] % groups == 0, Invalid, "{weights} cannot form {groups} groups");
        self.equal(&x.shape[last], &(&weights.shape[last] * groups)).map_err(|error| error.at("input channels"))?;
        Ok(Type::new(product.output, shape))
    }

    fn control(&mut self, op: &Op, operands: &[&Type], regions: &[Region]) -> Result<Vec<Type>> {
        let graph = self.graph;
        let types = |values: &[crate::Value]| values.iter().map(|&value| graph.ty(value)).collect_vec();
        let condition = |types: &[&Type]| exactly(types).and_then(|[x]| single(x, x.dtype == DType::Bool));
        let [first, second] = regions else { bail!(Invalid, "expected 2 regions, got {}", regions.len()) };
        let (given, results) = if *op == Op::If {
            condition(operands)?;
            (&[][..], types(&first.results))
        } else {
            condition(&types(&first.results))?;
            (operands, operands.to_vec())
        };
        regions.iter().try_for_each(|region| self.same_types(&types(&region.parameters), given))?;
        self.same_types(&types(&second.results), &results)?;
        Ok(results.into_iter().cloned().collect())
    }

    fn recurrence(&mut self, states: usize, operands: &[&Type], regions: &[Region]) -> Result<Vec<Type>> {
        let graph = self.graph;
        let [body] = regions else { bail!(Invalid, "expected 1 region, got {}", regions.len()) };
        ensure!(
            states < operands.len() && states <= body.results.len(),
            Invalid,
            "expected {states} states and a sequence"
        );
        let (initial, sequences) = operands.split_at(states);
        let mut given = initial.iter().map(|&ty| ty.clone()).collect_vec();
        for sequence in sequences {
            has_axis(sequence, 0).and_then(|()| self.equal(&sequence.shape[0], &sequences[0].shape[0]))?;
            given.push(Type::new(sequence.dtype, sequence.shape[1..].to_vec()));
        }
        let types = |values: &[crate::Value]| values.iter().map(|&value| graph.ty(value)).collect_vec();
        self.same_types(&types(&body.parameters), &given.iter().collect_vec())?;
        self.same_types(&types(&body.results[..states]), initial)?;
        let is_read_inside = |atom: &Atom| {
            let reads =
                |node: &&Node| matches!((&node.op, atom), (Op::ReadSize(read), Atom::Symbol { id, .. }) if read == id);
            body.all_nodes().iter().any(reads)
        };
        let rows = types(&body.results[states..]);
        let varies = rows.iter().flat_map(|row| &row.shape).any(|size| size.any(&mut |atom| is_read_inside(atom)));
        ensure!(!varies, Unsupported, "the size of a loop's output depends on the data of each step");
        let stacked = |row: &Type| Type::new(row.dtype, [&sequences[0].shape[..1], &row.shape].concat());
        Ok(initial.iter().map(|&ty| ty.clone()).chain(rows.into_iter().map(stacked)).collect())
    }

    fn indexes(&mut self, data: &Type, coordinates: &[Coordinate], indices: &[&Type], shape: &[Dim]) -> Result<()> {
        has_rank(data, coordinates.len())?;
        let wanted = coordinates.iter().filter(|c| matches!(c, Coordinate::Indexed { .. })).count();
        ensure!(indices.len() == wanted, Invalid, "expected {wanted} index operands, got {}", indices.len());
        indices
            .iter()
            .try_for_each(|index| accepts(index, index.dtype.is_integer()).and(self.broadcasts_to(index, shape)))
    }

    fn equal(&mut self, a: &Dim, b: &Dim) -> Result<()> {
        if a != b {
            ensure!((a - b).known().is_none(), Invalid, "the sizes {a} and {b} differ");
            self.assumed.push((a.clone(), b.clone()));
        }
        Ok(())
    }

    /// Requires the types in `got` to be those in `expected`.
    pub fn same_types(&mut self, got: &[&Type], expected: &[&Type]) -> Result<()> {
        ensure!(got.len() == expected.len(), Invalid, "expected {} values, got {}", expected.len(), got.len());
        for (got, expected) in got.iter().zip(expected) {
            let alike = got.dtype == expected.dtype && got.rank() == expected.rank();
            let same = alike && got.shape.iter().zip(&expected.shape).all(|(a, b)| self.equal(a, b).is_ok());
            ensure!(same, Invalid, "expected {expected}, got {got}");
        }
        Ok(())
    }

    fn broadcasts_to(&mut self, x: &Type, shape: &[Dim]) -> Result<()> {
        let fits =
            x.rank() == shape.len() && x.shape.iter().zip(shape).all(|(a, b)| *a == 1 || self.equal(a, b).is_ok());
        ensure!(fits, Invalid, "{x} does not broadcast to {shape:?}");
        Ok(())
    }

    fn broadcast(&mut self, shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
        let mut result = shapes[0].to_vec();
        for shape in &shapes[1..] {
            let mut fits = shape.len() == result.len();
            for (own, other) in result.iter_mut().zip(*shape).filter(|(_, other)| **other != 1) {
                fits &= *own == 1 || self.equal(own, other).is_ok();
                if *own == 1 || other.known().is_some() {
                    *own = other.clone();
                }
            }
            ensure!(fits, Invalid, "the shapes {:?} do not broadcast", shapes.iter().format(" and "));
        }
        Ok(result)
    }
}

fn elementwise_dtype(op: &Op, operands: &[&Type]) -> Result<DType> {
    let pair = |operands| exactly(operands).and_then(|[a, b]| same_dtype(a, b).map(|()| a));
    match op {
        Op::Unary(function) => {
            let [x] = exactly(operands)?;
            let accepted = match function {
                Unary::Neg | Unary::Abs => x.dtype != DType::Bool,
                Unary::Not => !x.dtype.is_float(),
                Unary::Clz => x.dtype == DType::I32,
                _ => x.dtype.is_float(),
            };
            accepts(x, accepted).map(|()| x.dtype)
        }
        Op::Binary(function) => {
            let x = pair(operands)?;
            let accepted = match function {
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem => x.dtype != DType::Bool,
                Binary::Pow => x.dtype.is_float(),
                Binary::Max(_) | Binary::Min(_) => true,
                Binary::And | Binary::Or | Binary::Xor => !x.dtype.is_float(),
                Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightLogical => x.dtype.is_integer(),
            };
            accepts(x, accepted).map(|()| x.dtype)
        }
        Op::Compare(_) => pair(operands).map(|_| DType::Bool),
        Op::Cast(to, _) => exactly(operands).map(|[_]| *to),
        Op::Bitcast(to) => {
            let [x] = exactly(operands)?;
            let whole_bytes = |dtype: DType| dtype.bits() as usize == 8 * to.size();
            accepts(x, whole_bytes(x.dtype) && whole_bytes(*to)).map(|()| *to)
        }
        _ => {
            let [condition, ..] = exactly::<3>(operands)?;
            accepts(condition, condition.dtype == DType::Bool)?;
            Ok(pair(&operands[1..])?.dtype)
        }
    }
}

/// Refuses a type that no tensor can have, or that is past the limits of rank and size.
pub fn within_limits(ty: &Type) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, Unsupported, "rank {} is above the limit of {MAX_RANK}", ty.rank());
    ensure!(!ty.shape.iter().any(|size| size.at_most(-1)), Invalid, "{ty} has a negative size");
    let least = ty.shape.iter().map(|size| size.interval().0.max(1)).fold(1, i64::saturating_mul);
    ensure!(least <= MAX_ELEMENTS, Unsupported, "{ty} is above the limit of {MAX_ELEMENTS} elements");
    Ok(())
}
