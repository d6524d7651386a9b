//! Lines of JSON as a graph. The file holds no types but those of parameters: the builder works out the rest, and
//! guards the sizes that must be equal, as it did for the source model.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use vitric_ir::infer::within_limits;
use vitric_ir::limits::{MAX_IMPLIED_STATE, MAX_NESTING};
use vitric_ir::{
    Builder, Composite, Coordinate, DType, Dim, Error, ErrorKind, Graph, Input, Message, Op, Origin, Output, Product,
    Region, Result, Tensor, Type, Value, WindowAxis, bail, byte_size, ensure, error,
};

use crate::fence::fence;
use crate::schema::{self, Combine, Extent, Line, Size};
use crate::size;

/// The most bytes in one record.
const MAX_RECORD: usize = 16 << 20;

/// Gives the bytes of a tensor.
pub type Data<'a> = dyn Fn(Extent) -> Result<Bytes> + 'a;

struct Decoder<'a> {
    builder: Builder,
    data: &'a Data<'a>,
    sizes: size::Reader,
    values: Vec<Value>,
    /// For the main region and each open one, the regions that wait there for their node.
    closed: Vec<Vec<Region>>,
    /// The bytes of the variables so far that start as zeros, which the file does not hold.
    implied: u64,
    /// As many zeros as the largest of them has. They all share these.
    zeros: Bytes,
}

/// Zeros that are aligned for every dtype.
struct Zeros(Box<[u64]>);

impl AsRef<[u8]> for Zeros {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// What is wrong with a file that has the right checksums.
fn malformed(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::Device => error,
        _ => error!(File, "the .vitric file is malformed: {error}"),
    }
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    ensure!(text.len() <= MAX_RECORD, Unsupported, "a record is longer than the limit of {MAX_RECORD} bytes");
    serde_json::from_slice(text).map_err(|cause| error!(File, "{cause}"))
}

pub fn record<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    parse(text).map_err(malformed)
}

/// A graph that is verified and fenced.
pub fn graph(text: &[u8], data: &Data<'_>) -> Result<Graph> {
    let text = std::str::from_utf8(text).map_err(|cause| malformed(error!(File, "{cause}")))?;
    let builder = Builder::new();
    let sizes = size::Reader::default();
    let mut decoder =
        Decoder { builder, data, sizes, values: Vec::new(), closed: vec![Vec::new()], implied: 0, zeros: Bytes::new() };
    for (number, line) in text.lines().enumerate() {
        let done = parse(line.as_bytes()).and_then(|line| decoder.line(line));
        done.map_err(|error| malformed(error.at(format_args!("line {} of its graph", number + 1))))?;
    }
    decoder.finish().map_err(malformed)
}

fn dtype(name: schema::DType) -> DType {
    schema::DTYPES.iter().find(|(own, _)| *own == name).expect("every dtype is listed").1
}

fn product(schema::Product { output, zero_points }: schema::Product) -> Product {
    Product { output: dtype(output), zero_points }
}

impl Decoder<'_> {
    fn finish(self) -> Result<Graph> {
        ensure!(matches!(&self.closed[..], [waiting] if waiting.is_empty()), File, "a region has no end or no node");
        let graph = self.builder.finish();
        let updates = graph.outputs.iter().map(|output| output.updates).skip_while(Option::is_none);
        let in_order = updates.into_iter().all(|input| input.is_some_and(|input| input < graph.inputs.len()));
        ensure!(in_order, File, "the new values of inputs must follow the outputs");
        graph.verify().and_then(|()| fence(graph))
    }

    fn line(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Symbol { min, max } => {
                ensure!(min <= max, File, "a size has no value from {min} to {max}");
                self.builder.symbol(min, max);
            }
            Line::Variable { name, initial } => {
                let initial = self.tensor(initial)?;
                self.builder.variable(name, initial);
            }
            Line::ZeroVariable { name, dtype, shape } => {
                let initial = self.zeros(dtype, shape)?;
                self.builder.variable(name, initial);
            }
            Line::Input { name, dtype, shape, size, strides } => {
                let ty = self.ty(dtype, &shape)?;
                let size = size.map(|size| self.size(&size)).transpose()?;
                let integer = ty.dtype.is_integer() && ty.rank() == 0;
                ensure!(size.is_none() || integer, File, "the input `{name}` is a size, but is not one integer");
                let strides = strides.map(|strides| self.sizes(&strides)).transpose()?;
                let fit = strides.as_ref().is_none_or(|strides| strides.len() == ty.rank());
                ensure!(fit, File, "the input `{name}` does not have as many strides as sizes");
                self.values.push(self.builder.input(Input { name, size, strides }, ty)?);
            }
            Line::Origin { operator, name, module, source, rules } => {
                self.builder.origin = Arc::new(Origin { operator, name, module, source, rules });
            }
            Line::Node(op, operands) => self.node(op, &operands)?,
            Line::Open(types) => {
                let shallow = self.closed.len() <= MAX_NESTING;
                ensure!(shallow, Unsupported, "regions are nested more deeply than the limit of {MAX_NESTING}");
                let types = types.iter().map(|(dtype, shape)| self.ty(*dtype, shape)).try_collect()?;
                self.values.extend(self.builder.open_region(types));
                self.closed.push(Vec::new());
            }
            Line::Close(results) => {
                let region = self.builder.close_region(self.values(&results)?);
                match (self.closed.pop(), self.closed.last_mut()) {
                    (Some(inner), Some(outer)) if inner.is_empty() && outer.len() < 2 => outer.push(region),
                    _ => bail!(File, "a region has no start or no node"),
                }
            }
            Line::Output { name, value, updates } => {
                let value = self.values(&[value])?[0];
                self.builder.output(Output { name, updates }, value);
            }
        }
        Ok(())
    }

    fn node(&mut self, op: schema::Op, operands: &[schema::Value]) -> Result<()> {
        let operands = self.values(operands)?;
        let op = self.op(op, &operands)?;
        let regions = self.closed.last_mut().map(std::mem::take).unwrap_or_default();
        ensure!(
            regions.is_empty() || matches!(op, Op::If | Op::While | Op::Recurrence { .. }),
            File,
            "{} takes no region",
            op.name()
        );
        let fits = operands.is_empty() || !matches!(op, Op::VariableRead(_));
        ensure!(fits, File, "{} takes no operand", op.name());
        self.values.extend(self.builder.node(op, &operands, regions)?);
        Ok(())
    }

    fn values(&self, numbers: &[schema::Value]) -> Result<Vec<Value>> {
        let one = |&number: &schema::Value| {
            self.values.get(number as usize).copied().ok_or_else(|| error!(File, "value {number} is not defined"))
        };
        numbers.iter().map(one).collect()
    }

    fn size_over(&mut self, size: &Size, space: &[Dim]) -> Result<Dim> {
        let graph = self.builder.graph();
        self.sizes.read(size, &|id| (id < graph.symbols.len()).then(|| graph.symbol(id as u32)), space)
    }

    fn size(&mut self, size: &Size) -> Result<Dim> {
        self.size_over(size, &[])
    }

    fn sizes(&mut self, sizes: &[Size]) -> Result<Vec<Dim>> {
        sizes.iter().map(|size| self.size(size)).collect()
    }

    /// A shape, which is held to the limits before anything multiplies its sizes.
    fn shape(&mut self, sizes: &[Size]) -> Result<Vec<Dim>> {
        self.ty(schema::DType::Bool, sizes).map(|ty| ty.shape)
    }

    fn ty(&mut self, name: schema::DType, shape: &[Size]) -> Result<Type> {
        let ty = Type::new(dtype(name), self.sizes(shape)?);
        within_limits(&ty).map(|()| ty)
    }

    fn tensor(&self, schema::Tensor { dtype: name, shape, data }: schema::Tensor) -> Result<Tensor> {
        let aligned = data.offset.is_multiple_of(dtype(name).size() as u64);
        ensure!(aligned, File, "the tensor at {} is not aligned", data.offset);
        let tensor = Tensor::new(dtype(name), shape, (self.data)(data)?)?;
        within_limits(&tensor.ty()).map(|()| tensor)
    }

    fn zeros(&mut self, name: schema::DType, shape: Vec<usize>) -> Result<Tensor> {
        let bytes = byte_size(dtype(name), &shape).unwrap_or(usize::MAX);
        self.implied = self.implied.saturating_add(bytes as u64);
        let fits = self.implied <= MAX_IMPLIED_STATE;
        ensure!(
            fits,
            Unsupported,
            "the variables that start as zeros are above the limit of {MAX_IMPLIED_STATE} bytes"
        );
        if self.zeros.len() <= bytes {
            let words = bytemuck::allocation::try_zeroed_slice_box(bytes / size_of::<u64>() + 1)
                .map_err(|()| error!(Device, "no memory for a variable of {bytes} bytes"))?;
            self.zeros = Bytes::from_owner(Zeros(words));
        }
        let tensor = Tensor::new(dtype(name), shape, self.zeros.slice(..bytes))?;
        within_limits(&tensor.ty()).map(|()| tensor)
    }

    fn coordinates(&mut self, coordinates: &[schema::Coordinate], space: &[Dim]) -> Result<Vec<Coordinate>> {
        let one = |coordinate: &schema::Coordinate| match coordinate {
            schema::Coordinate::Mapped(map) => self.size_over(map, space).map(Coordinate::Mapped),
            schema::Coordinate::Indexed { wrap } => Ok(Coordinate::Indexed { wrap: *wrap }),
        };
        coordinates.iter().map(one).collect()
    }

    fn window(&mut self, axes: &[schema::WindowAxis]) -> Result<Vec<WindowAxis>> {
        let one = |axis: &schema::WindowAxis| {
            let [taps, stride, dilation, before] =
                [axis.taps, axis.stride, axis.dilation, axis.before].map(|n| n as usize);
            Ok(WindowAxis { taps, stride, dilation, before, output: self.size(&axis.output)? })
        };
        axes.iter().map(one).collect()
    }

    fn message(&mut self, schema::Message { text, values }: schema::Message) -> Result<Message> {
        Ok(Message { text, values: self.sizes(&values)? })
    }

    fn op(&mut self, op: schema::Op, operands: &[Value]) -> Result<Op> {
        use schema::Op as From;
        Ok(match op {
            From::Const(tensor) => Op::Const(self.tensor(tensor)?),
            From::Size(size) => Op::Size(self.size(&size)?),
            From::Iota(length) => Op::Iota(self.size(&length)?),
            From::Unary(function) => Op::Unary(function),
            From::Binary(function) => Op::Binary(function),
            From::Compare(relation) => Op::Compare(relation),
            From::Select => Op::Select,
            From::Cast { to, rounding } => Op::Cast(dtype(to), rounding),
            From::Bitcast(to) => Op::Bitcast(dtype(to)),
            From::Reshape(shape) => Op::Reshape(self.shape(&shape)?),
            From::Transpose(order) => Op::Transpose(order),
            From::Slice { start, step, size } => {
                Op::Slice { start: self.sizes(&start)?, step, size: self.shape(&size)? }
            }
            From::Expand(shape) => Op::Expand(self.shape(&shape)?),
            From::Reverse(axis) => Op::Reverse(axis),
            From::Tile(times) => Op::Tile(self.sizes(&times)?),
            From::Pad(padding) => {
                Op::Pad(padding.iter().map(|[a, b]| Ok([self.size(a)?, self.size(b)?])).collect::<Result<_>>()?)
            }
            From::Concat(axis) => Op::Concat(axis),
            From::Gather { shape, coordinates } => {
                let shape = self.shape(&shape)?;
                Op::Gather { coordinates: self.coordinates(&coordinates, &shape)?, shape }
            }
            From::Scatter { coordinates, combine } => {
                let space = operands.get(1).map(|&updates| self.builder.shape(updates)).unwrap_or_default();
                Op::Scatter { coordinates: self.coordinates(&coordinates, &space)?, combine: combine.map(|own| own.0) }
            }
            From::Reduce { combine: Combine(combine), axes } => Op::Reduce { combine, axes },
            From::ArgReduce { axis, greatest, nan } => Op::ArgReduce { axis, greatest, nan },
            From::Scan { combine: Combine(combine), axis } => Op::Scan { combine, axis },
            From::ArgSort { axis, descending } => Op::ArgSort { axis, descending },
            From::MatMul(sums) => Op::MatMul(product(sums)),
            From::Conv { window, groups, product: sums } => {
                Op::Conv { window: self.window(&window)?, groups, product: product(sums) }
            }
            From::Pool { window, combine: Combine(combine) } => Op::Pool { window: self.window(&window)?, combine },
            From::Softmax { axis, log, safe } => Op::Composite(Composite::Softmax { axis, log, safe }),
            From::Norm { epsilon, centred } => {
                Op::Composite(Composite::Norm { epsilon: schema::parse_float(&epsilon)?.into(), centred })
            }
            From::Attention { scale, causal } => {
                Op::Composite(Composite::Attention { scale: schema::parse_float(&scale)?.into(), causal })
            }
            From::TransposeConv { window, groups, product: sums } => Op::Composite(Composite::TransposeConv {
                window: self.window(&window)?,
                groups,
                product: product(sums),
            }),
            From::ScaledMatMul => Op::Composite(Composite::ScaledMatMul),
            From::Quantize { to, range } => Op::Composite(Composite::Quantize { to: dtype(to), range }),
            From::Fourier { inverse, half } => Op::Composite(Composite::Fourier { inverse, half }),
            From::Segments { combine: Combine(combine) } => Op::Composite(Composite::Segments { combine }),
            From::Dequantize => Op::Composite(Composite::Dequantize),
            From::RoundBlocks { length } => Op::Composite(Composite::RoundBlocks { length: length as usize }),
            From::Recurrence { states } => Op::Recurrence { states },
            From::Custom { name, attributes, results } => {
                let results = results.iter().map(|(dtype, shape)| self.ty(*dtype, shape)).try_collect()?;
                Op::Custom(vitric_ir::Custom { name, attributes, results })
            }
            From::If => Op::If,
            From::While => Op::While,
            From::VariableRead(id) => Op::VariableRead(id),
            From::VariableWrite(id) => Op::VariableWrite(id),
            From::ReadSize(id) => Op::ReadSize(id),
            From::Guard { holds, message } => Op::Guard { holds: self.size(&holds)?, message: self.message(message)? },
            From::Check(message) => Op::Check(self.message(message)?),
        })
    }
}
