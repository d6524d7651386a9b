//! The composites, computed from their definitions so that their expansions have something to be compared with.

use vitric_ir::{Composite, DType, Result, Rounding, Scalar, Tensor};

use crate::grid;
use crate::product::{dot, transposed};
use crate::step::{Step, floats};

fn softmax(row: &mut [f64], log: bool, safe: bool) {
    if safe && row.iter().all(|&x| x == f64::NEG_INFINITY) {
        return row.fill(0.0);
    }
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|x| libm::exp(x - greatest)).sum();
    for x in row {
        *x = if log { *x - greatest - libm::log(total) } else { libm::exp(*x - greatest) / total };
    }
}

fn norm(row: &mut [f64], epsilon: f64, centred: bool) {
    let count = row.len() as f64;
    // Summed as distances from its first element, a constant row has exactly that element for its mean.
    let centre = if centred { row[0] + row.iter().map(|x| x - row[0]).sum::<f64>() / count } else { 0.0 };
    row.iter_mut().for_each(|x| *x -= centre);
    let spread = (dot(row, row) / count + epsilon).sqrt();
    row.iter_mut().for_each(|x| *x /= spread);
}

impl Step<'_> {
    pub fn composite(&self, composite: &Composite, operands: &[Tensor]) -> Result<Tensor> {
        match *composite {
            Composite::Softmax { axis, log, safe } => self.rows(&operands[0], axis, &|row| softmax(row, log, safe)),
            Composite::Norm { epsilon, centred } => {
                self.rows(&operands[0], self.shape.len() - 1, &|row| norm(row, epsilon.float(), centred))
            }
            Composite::Attention { scale, causal } => self.attention(operands, scale.float(), causal),
            Composite::TransposeConv { ref window, groups, product } => {
                self.convolve(operands, window, groups, product, true)
            }
            Composite::ScaledMatMul => self.scaled_mat_mul(operands),
            Composite::Quantize { range: [least, greatest], .. } => self.affine(operands, &|x, multiplier, zero| {
                let level = ((x * multiplier).round_ties_even() + zero).clamp(least as f32, greatest as f32);
                self.cast(Rounding::Truncate, f64::from(level).into())
            }),
            Composite::RoundBlocks { length } => self.round_blocks(&operands[0], length),
            Composite::Fourier { inverse, .. } => self.fourier(operands, inverse),
            Composite::Segments { combine } => self.segments(&operands[0], &operands[1], combine),
            Composite::Dequantize => self.affine(operands, &|x, scale, zero| f64::from((x - zero) * scale).into()),
        }
    }

    /// A function of each element, its scale and its zero point. Quantisation is defined in `f32`, since the rounding of
    /// the product decides which way a tie goes.
    fn affine(&self, operands: &[Tensor], function: &dyn Fn(f32, f32, f32) -> Scalar) -> Result<Tensor> {
        let [scales, zeros] = [&operands[1], &operands[2]].map(|factor| {
            let places = (factor.len() > 1).then(|| grid::broadcast(factor.shape(), &self.shape));
            move |position: usize| factor.get(places.as_ref().map_or(0, |places| places[position])).float() as f32
        });
        self.fill(|at| Ok(function(operands[0].get(at).to(DType::F32).float() as f32, scales(at), zeros(at))))
    }

    fn rows(&self, x: &Tensor, axis: usize, change: &dyn Fn(&mut [f64])) -> Result<Tensor> {
        self.along(x, axis, &|line| {
            let mut row: Vec<f64> = line.iter().map(|x| x.float()).collect();
            change(&mut row);
            line.iter_mut().zip(row).for_each(|(slot, x)| *slot = x.into());
            Ok(())
        })
    }

    fn attention(&self, operands: &[Tensor], scale: f64, causal: bool) -> Result<Tensor> {
        let [batch, heads, queries, width] = [0, 1, 2, 3].map(|axis| self.shape[axis]);
        let [key_heads, keys, depth] = [1, 2, 3].map(|axis| operands[1].shape()[axis]);
        let (query, key) = (floats(&operands[0]), floats(&operands[1]));
        let value = transposed(&floats(&operands[2]), keys, width);
        let mask = operands.get(3).map(|mask| (mask, grid::broadcast(mask.shape(), &[batch, heads, queries, keys])));
        let mut weights = vec![0.0; keys];
        self.fill(|position| {
            let (row, column) = (position / width, position % width);
            let key_head = row / queries / (heads / key_heads);
            if column == 0 {
                for (at, weight) in weights.iter_mut().enumerate() {
                    let key = &key[(key_head * keys + at) * depth..][..depth];
                    let score = scale * dot(&query[row * depth..][..depth], key);
                    *weight = match mask.as_ref().map(|(mask, places)| mask.get(places[row * keys + at])) {
                        _ if causal && at > row % queries => f64::NEG_INFINITY,
                        Some(Scalar::Int(0)) => f64::NEG_INFINITY,
                        Some(Scalar::Float(bias)) => score + bias,
                        _ => score,
                    };
                }
                softmax(&mut weights, false, true);
            }
            Ok(dot(&weights, &value[(key_head * width + column) * keys..][..keys]).into())
        })
    }

    fn round_blocks(&self, x: &Tensor, length: usize) -> Result<Tensor> {
        let x: Vec<f32> = floats(x).into_iter().map(|x| x as f32).collect();
        let greater = |greatest: f32, x: &f32| if x.is_nan() || x.abs() > greatest { x.abs() } else { greatest };
        let greatest: Vec<f32> =
            x.chunks(length).map(|block| block.iter().fold(Composite::LEAST_BLOCK, greater)).collect();
        self.fill(|at| {
            Ok(((x[at] * (127.0 / greatest[at / length])).round_ties_even() * (greatest[at / length] / 127.0)).into())
        })
    }

    fn scaled_mat_mul(&self, operands: &[Tensor]) -> Result<Tensor> {
        let [x, mut weights, scales, zeros] = [0, 1, 2, 3].map(|operand| floats(&operands[operand]));
        let columns = self.shape[1];
        let depth = operands[0].shape()[1];
        if operands[1].dtype() == DType::U8 {
            weights = operands[1].bytes().iter().flat_map(|byte| [byte & 0xf, byte >> 4]).map(f64::from).collect();
        }
        let group = depth / operands[2].shape()[1];
        for (at, weight) in weights.iter_mut().enumerate() {
            // As in PyTorch, the weights are rounded to the dtype of `x` before they are multiplied.
            let scaled = Scalar::from((*weight - zeros[at / group % zeros.len()]) * scales[at / group]);
            *weight = scaled.to(DType::F32).to(self.dtype).float();
        }
        self.fill(|at| Ok(dot(&x[at / columns * depth..][..depth], &weights[at % columns * depth..][..depth]).into()))
    }
}
