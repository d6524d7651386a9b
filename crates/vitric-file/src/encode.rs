//! A graph as lines of JSON.

use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::limits::MAX_IMPLIED_STATE;
use vitric_ir::{
    Composite, Coordinate, DType, Dim, Graph, Message, Node, Op, Origin, Product, Region, Result, Tensor, Value,
    Variable, WindowAxis, error, without_folders,
};

use crate::schema::{self, Combine, Line};
use crate::size;
use crate::store::Store;

struct Encoder<'a> {
    graph: &'a Graph,
    store: &'a mut Store,
    text: Vec<u8>,
    /// The file's number for each value, and how many it has given out.
    numbers: Vec<schema::Value>,
    defined: schema::Value,
    origin: Arc<Origin>,
}

/// The text of a verified graph. Its tensors are added to `store`.
pub fn graph(graph: &Graph, store: &mut Store) -> Result<Vec<u8>> {
    let numbers = vec![0; graph.types.len()];
    let mut encoder = Encoder { graph, store, text: Vec::new(), numbers, defined: 0, origin: Arc::default() };
    for symbol in &graph.symbols {
        encoder.line(Line::Symbol { min: symbol.min, max: symbol.max })?;
    }
    let mut implied = 0;
    for Variable { name, initial } in &graph.variables {
        let name = name.clone();
        let bytes = initial.bytes();
        // An empty cache can be larger than the weights.
        let line = if implied + bytes.len() as u64 <= MAX_IMPLIED_STATE && is_zero(bytes) {
            implied += bytes.len() as u64;
            Line::ZeroVariable { name, dtype: dtype(initial.dtype())?, shape: initial.shape().to_vec() }
        } else {
            Line::Variable { name, initial: encoder.tensor(initial)? }
        };
        encoder.line(line)?;
    }
    for (input, &parameter) in graph.inputs.iter().zip(&graph.main.parameters) {
        let ((dtype, shape), size) = (encoder.ty(parameter)?, input.size.as_ref().map(size::encode).transpose()?);
        let strides = input.strides.as_deref().map(sizes).transpose()?;
        encoder.line(Line::Input { name: input.name.clone(), dtype, shape, size, strides })?;
    }
    encoder.body(&graph.main)?;
    for (output, value) in graph.outputs.iter().zip(encoder.values(&graph.main.results)) {
        encoder.line(Line::Output { name: output.name.clone(), value, updates: output.updates })?;
    }
    Ok(encoder.text)
}

fn is_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}

fn dtype(dtype: DType) -> Result<schema::DType> {
    let found = schema::DTYPES.iter().find(|(_, own)| *own == dtype);
    found.map(|(name, _)| *name).ok_or_else(|| error!(Unsupported, "a .vitric file cannot hold {dtype}"))
}

fn sizes(dims: &[Dim]) -> Result<Vec<schema::Size>> {
    dims.iter().map(size::encode).collect()
}

fn coordinates(coordinates: &[Coordinate]) -> Result<Vec<schema::Coordinate>> {
    let one = |coordinate: &Coordinate| match coordinate {
        Coordinate::Mapped(map) => size::encode(map).map(schema::Coordinate::Mapped),
        Coordinate::Indexed { wrap } => Ok(schema::Coordinate::Indexed { wrap: *wrap }),
    };
    coordinates.iter().map(one).collect()
}

fn window(axes: &[WindowAxis]) -> Result<Vec<schema::WindowAxis>> {
    let small = |number: &usize| {
        u32::try_from(*number)
            .map_err(|_| error!(Unsupported, "a .vitric file cannot hold a window with {number} in it"))
    };
    let one = |WindowAxis { taps, stride, dilation, before, output }: &WindowAxis| {
        let (taps, stride, dilation, before) = (small(taps)?, small(stride)?, small(dilation)?, small(before)?);
        Ok(schema::WindowAxis { taps, stride, dilation, before, output: size::encode(output)? })
    };
    axes.iter().map(one).collect()
}

fn product(&Product { output, zero_points }: &Product) -> Result<schema::Product> {
    Ok(schema::Product { output: dtype(output)?, zero_points })
}

fn message(Message { text, values }: &Message) -> Result<schema::Message> {
    Ok(schema::Message { text: without_folders(text), values: sizes(values)? })
}

fn composite(composite: &Composite) -> Result<schema::Op> {
    use schema::Op as To;
    Ok(match *composite {
        Composite::Softmax { axis, log, safe } => To::Softmax { axis, log, safe },
        Composite::Norm { epsilon, centred } => To::Norm { epsilon: format!("{:?}", epsilon.float()), centred },
        Composite::Attention { scale, causal } => To::Attention { scale: format!("{:?}", scale.float()), causal },
        Composite::TransposeConv { window: ref axes, groups, product: ref sums } => {
            To::TransposeConv { window: window(axes)?, groups, product: product(sums)? }
        }
        Composite::ScaledMatMul => To::ScaledMatMul,
        Composite::Quantize { to, range } => To::Quantize { to: dtype(to)?, range },
        Composite::RoundBlocks { length } => To::RoundBlocks {
            length: length.try_into().map_err(|_| error!(Unsupported, "a block of {length} is too long"))?,
        },
        Composite::Fourier { inverse, half } => To::Fourier { inverse, half },
        Composite::Segments { combine } => To::Segments { combine: Combine(combine) },
        Composite::Dequantize => To::Dequantize,
    })
}

impl Encoder<'_> {
    fn line(&mut self, line: Line) -> Result<()> {
        serde_json::to_writer(&mut self.text, &line).map_err(|cause| error!(File, "{cause}"))?;
        self.text.push(b'\n');
        Ok(())
    }

    fn define(&mut self, values: &[Value]) {
        for value in values {
            self.numbers[value.index()] = self.defined;
            self.defined += 1;
        }
    }

    fn values(&self, values: &[Value]) -> Vec<schema::Value> {
        values.iter().map(|value| self.numbers[value.index()]).collect()
    }

    fn ty(&self, value: Value) -> Result<(schema::DType, Vec<schema::Size>)> {
        let ty = self.graph.ty(value);
        Ok((dtype(ty.dtype)?, sizes(&ty.shape)?))
    }

    fn tensor(&mut self, tensor: &Tensor) -> Result<schema::Tensor> {
        let data = self.store.add(tensor.bytes(), tensor.dtype().size());
        Ok(schema::Tensor { dtype: dtype(tensor.dtype())?, shape: tensor.shape().to_vec(), data })
    }

    fn body(&mut self, region: &Region) -> Result<()> {
        self.define(&region.parameters);
        region.nodes.iter().try_for_each(|node| self.node(node))
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        for region in &node.regions {
            self.line(Line::Open(region.parameters.iter().map(|&parameter| self.ty(parameter)).try_collect()?))?;
            self.body(region)?;
            self.line(Line::Close(self.values(&region.results)))?;
        }
        if node.origin != self.origin {
            self.origin = node.origin.clone();
            let Origin { operator, name, module, source, rules } = Origin::clone(&node.origin);
            // In MLIR of the Torch dialect, a node's name is its location.
            let [name, source] = [name, source].map(|text| without_folders(&text));
            self.line(Line::Origin { operator, name, module, source, rules })?;
        }
        let op = self.op(&node.op).map_err(|error| error.at(&node.origin))?;
        self.line(Line::Node(op, self.values(&node.operands)))?;
        self.define(&node.results);
        Ok(())
    }

    fn op(&mut self, op: &Op) -> Result<schema::Op> {
        use schema::Op as To;
        Ok(match op {
            Op::Const(tensor) => To::Const(self.tensor(tensor)?),
            Op::Size(dim) => To::Size(size::encode(dim)?),
            Op::Iota(length) => To::Iota(size::encode(length)?),
            Op::Unary(function) => To::Unary(*function),
            Op::Binary(function) => To::Binary(*function),
            Op::Compare(relation) => To::Compare(*relation),
            Op::Select => To::Select,
            Op::Cast(to, rounding) => To::Cast { to: dtype(*to)?, rounding: *rounding },
            Op::Bitcast(to) => To::Bitcast(dtype(*to)?),
            Op::Reshape(shape) => To::Reshape(sizes(shape)?),
            Op::Transpose(order) => To::Transpose(order.clone()),
            Op::Slice { start, step, size } => {
                To::Slice { start: sizes(start)?, step: step.clone(), size: sizes(size)? }
            }
            Op::Expand(shape) => To::Expand(sizes(shape)?),
            Op::Reverse(axis) => To::Reverse(*axis),
            Op::Tile(times) => To::Tile(sizes(times)?),
            Op::Pad(padding) => {
                To::Pad(padding.iter().map(|[a, b]| Ok([size::encode(a)?, size::encode(b)?])).collect::<Result<_>>()?)
            }
            Op::Concat(axis) => To::Concat(*axis),
            Op::Gather { shape, coordinates: at } => To::Gather { shape: sizes(shape)?, coordinates: coordinates(at)? },
            Op::Scatter { coordinates: at, combine } => {
                To::Scatter { coordinates: coordinates(at)?, combine: combine.map(Combine) }
            }
            Op::Reduce { combine, axes } => To::Reduce { combine: Combine(*combine), axes: axes.clone() },
            &Op::ArgReduce { axis, greatest, nan } => To::ArgReduce { axis, greatest, nan },
            &Op::Scan { combine, axis } => To::Scan { combine: Combine(combine), axis },
            &Op::ArgSort { axis, descending } => To::ArgSort { axis, descending },
            Op::MatMul(sums) => To::MatMul(product(sums)?),
            Op::Conv { window: axes, groups, product: sums } => {
                To::Conv { window: window(axes)?, groups: *groups, product: product(sums)? }
            }
            Op::Pool { window: axes, combine } => To::Pool { window: window(axes)?, combine: Combine(*combine) },
            Op::Composite(own) => composite(own)?,
            &Op::Recurrence { states } => To::Recurrence { states },
            Op::Custom(vitric_ir::Custom { name, attributes, results }) => {
                let results =
                    results.iter().map(|ty| Ok((dtype(ty.dtype)?, sizes(&ty.shape)?))).collect::<Result<_>>()?;
                To::Custom { name: name.clone(), attributes: attributes.clone(), results }
            }
            Op::If => To::If,
            Op::While => To::While,
            Op::VariableRead(id) => To::VariableRead(*id),
            Op::VariableWrite(id) => To::VariableWrite(*id),
            Op::ReadSize(id) => To::ReadSize(*id),
            Op::Guard { holds, message: text } => To::Guard { holds: size::encode(holds)?, message: message(text)? },
            Op::Check(text) => To::Check(message(text)?),
        })
    }
}
