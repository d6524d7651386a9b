//! Views of float constants, read as rows of `f32`.

use std::collections::HashMap;

use half::{bf16, f16};
use vitric_ir::{DType, Dim, Graph, Node, Op, Tensor, Value, view};

/// The node that defines each value.
pub type Producers<'g> = HashMap<Value, &'g Node>;

/// Is the same for two views that show the same elements in the same order.
pub type Key = (usize, DType, Vec<(usize, i64)>);

pub fn producers(graph: &Graph) -> Producers<'_> {
    graph.main.all_nodes().into_iter().flat_map(|node| node.results.iter().map(move |&result| (result, node))).collect()
}

/// A constant, as some strides show it.
pub struct Strided<'g> {
    tensor: &'g Tensor,
    offset: i64,
    /// The size and the stride of each axis. The first counts the rows.
    pub axes: Vec<(usize, i64)>,
}

impl<'g> Strided<'g> {
    /// What a value shows, if it is a view of a float constant that moves evenly along each axis.
    pub fn of(graph: &Graph, producers: &Producers<'g>, value: Value) -> Option<Self> {
        let shape = graph.ty(value).known_shape().filter(|shape| !shape.contains(&0))?;
        let mut at = Dim::vars(&graph.ty(value).shape);
        let mut node = *producers.get(&value)?;
        while node.op.is_view() {
            at = node.op.source(&graph.ty(node.operands[0]).shape, &at).filter(|at| !view::is_tangled(at))?;
            node = producers.get(&node.operands[0])?;
        }
        let Op::Const(tensor) = &node.op else { return None };
        let index = view::flatten(&at, &tensor.ty().shape);
        let axes = shape.iter().enumerate().map(|(axis, &size)| Some((size, index.stride(axis)?.known()?)));
        let (axes, offset) = (axes.collect::<Option<Vec<_>>>()?, index.at(&vec![Dim::ZERO; shape.len()]).known()?);
        let reach = |sign: i64| {
            offset + axes.iter().map(|&(size, stride)| (size as i64 - 1) * sign * (stride * sign).max(0)).sum::<i64>()
        };
        let is_inside = reach(-1) >= 0 && reach(1) < tensor.len() as i64;
        (is_inside && matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16)).then_some(Self {
            tensor,
            offset,
            axes,
        })
    }

    pub fn key(&self) -> Key {
        let dtype = self.tensor.dtype();
        (self.tensor.bytes().as_ptr().addr() + self.offset as usize * dtype.size(), dtype, self.axes.clone())
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|&(size, _)| size).collect()
    }

    pub fn rows(&self) -> usize {
        self.axes.first().map_or(1, |&(size, _)| size)
    }

    pub fn row_length(&self) -> usize {
        self.axes.iter().skip(1).map(|&(size, _)| size).product()
    }

    /// Appends the elements along these axes, from the one at `start`.
    fn append(&self, start: i64, axes: &[(usize, i64)], to: &mut Vec<f32>) {
        let (&(size, stride), inner) = axes.split_first().unwrap_or((&(1, 0), &[]));
        let positions = (0..size as i64).map(|at| start + at * stride);
        let bytes = self.tensor.bytes();
        match self.tensor.dtype() {
            _ if !inner.is_empty() => positions.for_each(|start| self.append(start, inner, to)),
            DType::F16 => to.extend(positions.map(|at| bytemuck::cast_slice::<_, f16>(bytes)[at as usize].to_f32())),
            DType::BF16 => to.extend(positions.map(|at| bytemuck::cast_slice::<_, bf16>(bytes)[at as usize].to_f32())),
            _ => to.extend(positions.map(|at| bytemuck::cast_slice::<_, f32>(bytes)[at as usize])),
        }
    }

    /// Replaces `to` by one row.
    pub fn read_row(&self, row: usize, to: &mut Vec<f32>) {
        to.clear();
        self.append(self.offset + row as i64 * self.axes[0].1, &self.axes[1..], to);
    }

    /// All elements, in row-major order.
    pub fn read(&self) -> Vec<f32> {
        let mut all = Vec::new();
        self.append(self.offset, &self.axes, &mut all);
        all
    }
}

/// A constant of `f32`.
pub fn tensor_of(shape: Vec<usize>, values: &[f32]) -> Tensor {
    Tensor::filled(DType::F32, shape, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(values)))
}
