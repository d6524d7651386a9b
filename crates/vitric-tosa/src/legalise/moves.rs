//! The operators that move elements, at any rank. Each is folded if its operand is a constant.

use itertools::Itertools;
use vitric_ir::{Dim, Op, Scalar};

use super::emit::{MAX_RANK, Val, ints};
use crate::module::Setting;
use crate::table::Operator;

fn dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

/// `all`, except for `own` at `axis`.
pub fn with(all: &[usize], axis: usize, own: usize) -> Vec<usize> {
    [&all[..axis], &[own], &all[axis + 1..]].concat()
}

pub fn axis_setting(axis: usize) -> (&'static str, Setting) {
    ("axis", Setting::Int(axis as i64))
}

impl<'e> Val<'e> {
    /// The same elements as `[before, axis, after]`.
    pub fn around(&self, axis: usize) -> Self {
        self.reshape(&[self.shape[..axis].iter().product(), self.shape[axis], self.shape[axis + 1..].iter().product()])
    }

    /// Applies something that changes only one axis, at a rank that TOSA allows.
    pub fn along(&self, axis: usize, change: impl FnOnce(&Self, usize) -> Self) -> Self {
        if self.rank() <= MAX_RANK {
            return change(self, axis);
        }
        let changed = change(&self.around(axis), 1);
        changed.reshape(&with(&self.shape, axis, changed.shape[1]))
    }

    fn moved(
        &self,
        op: Op,
        operator: Operator,
        more: &[&Val],
        settings: &[(&'static str, Setting)],
        shape: &[usize],
    ) -> Self {
        let inputs = [&[self], more].concat();
        self.e.fold(op, &[self]).unwrap_or_else(|| self.e.op(operator, &inputs, settings, self.dtype, shape))
    }

    pub fn transpose(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&axis| self.shape[axis]).collect_vec();
        if order.iter().filter(|&&axis| self.shape[axis] != 1).is_sorted() {
            return self.reshape(&shape);
        }
        if self.rank() <= MAX_RANK {
            let perms = [("perms", ints(order.iter().copied()))];
            return self.moved(Op::Transpose(order.to_vec()), Operator::Transpose, &[], &perms, &shape);
        }
        // One axis at a time is brought forward past those between it and its place.
        let (mut x, mut now) = (self.clone(), (0..self.rank()).collect_vec());
        for (place, axis) in order.iter().enumerate() {
            let from = place + now[place..].iter().take_while(|&other| other != axis).count();
            let size = |axes: &[usize]| axes.iter().map(|&axis| self.shape[axis]).product();
            let parts = [size(&now[..place]), size(&now[place..from]), self.shape[*axis], size(&now[from + 1..])];
            x = x.reshape(&parts).transpose(&[0, 2, 1, 3]);
            now[place..=from].rotate_right(1);
        }
        x.reshape(&shape)
    }

    /// `length` neighbouring elements along one axis.
    pub fn slice(&self, axis: usize, start: usize, length: usize) -> Self {
        if length == self.shape[axis] {
            return self.clone();
        }
        self.along(axis, |x, axis| {
            let (start, size) = (with(&vec![0; x.rank()], axis, start), with(&x.shape, axis, length));
            let op = Op::Slice { start: dims(&start), step: vec![1; x.rank()], size: dims(&size) };
            x.moved(op, Operator::Slice, &[&x.e.shape(&start), &x.e.shape(&size)], &[], &size)
        })
    }

    /// Elements `step` apart are the first column of a matrix with `step` columns.
    pub fn strided(&self, axis: usize, start: usize, step: usize, length: usize) -> Self {
        if step == 1 || length == 1 {
            return self.slice(axis, start, length);
        }
        let (whole, x) = (length * step, self.around(axis));
        let x = x.slice(1, start, whole.min(x.shape[1] - start));
        let x = x.pad(1, [0, whole - x.shape[1]], 0.into());
        x.reshape(&[x.shape[0], length, step, x.shape[2]]).slice(2, 0, 1).reshape(&with(&self.shape, axis, length))
    }

    pub fn pad(&self, axis: usize, amounts: [usize; 2], fill: Scalar) -> Self {
        self.pad_with(axis, amounts, &self.like(fill))
    }

    pub fn pad_with(&self, axis: usize, [before, after]: [usize; 2], fill: &Self) -> Self {
        if fill.as_constant().is_none() || before + after == 0 {
            let side = |length| fill.expand(&with(&self.shape, axis, length));
            return Self::concat(&[side(before), self.clone(), side(after)], axis);
        }
        self.along(axis, |x, axis| {
            let mut padding = vec![0; 2 * x.rank()];
            padding[2 * axis..][..2].copy_from_slice(&[before, after]);
            let (e, shape) = (x.e, with(&x.shape, axis, before + x.shape[axis] + after));
            let folded = e.fold(Op::Pad(dims(&padding).as_chunks().0.to_vec()), &[x, &fill.reshape(&[])]);
            folded.unwrap_or_else(|| {
                e.op(Operator::Pad, &[x, &e.shape(&padding), &fill.reshape(&[1])], &[], x.dtype, &shape)
            })
        })
    }

    pub fn reverse(&self, axis: usize) -> Self {
        self.along(axis, |x, axis| x.moved(Op::Reverse(axis), Operator::Reverse, &[], &[axis_setting(axis)], &x.shape))
    }

    /// A constant is not folded, since that would make it larger.
    pub fn tile(&self, times: &[usize]) -> Self {
        let shape = self.shape.iter().zip(times).map(|(size, times)| size * times).collect_vec();
        if shape == self.shape || shape.contains(&0) {
            return self.reshape(&shape);
        }
        if self.rank() <= MAX_RANK {
            return self.e.op(Operator::Tile, &[self, &self.e.shape(times)], &[], self.dtype, &shape);
        }
        (0..self.rank()).fold(self.clone(), |x, axis| x.along(axis, |x, _| x.tile(&[1, times[axis], 1])))
    }

    /// Adds leading axes of size 1.
    pub fn with_rank(&self, rank: usize) -> Self {
        self.reshape(&[&vec![1; rank - self.rank()], &self.shape[..]].concat())
    }

    pub fn expand(&self, shape: &[usize]) -> Self {
        let x = self.with_rank(shape.len());
        x.tile(&shape.iter().zip(&x.shape).map(|(to, from)| to / from.max(&1)).collect_vec())
    }

    /// Joins the parts that are not empty, in as many steps as the longest list of level 8K makes necessary.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        const LONGEST: usize = 64;
        let (first, parts) = (&parts[0], parts.iter().filter(|part| part.shape[axis] > 0).cloned().collect_vec());
        let shape = with(&first.shape, axis, parts.iter().map(|part| part.shape[axis]).sum());
        match parts.len() {
            0 => first.clone(),
            1 => parts[0].clone(),
            _ if shape.len() > MAX_RANK => {
                Self::concat(&parts.iter().map(|x| x.around(axis)).collect_vec(), 1).reshape(&shape)
            }
            2..=LONGEST => {
                first.e.op(Operator::Concat, &parts.iter().collect_vec(), &[axis_setting(axis)], first.dtype, &shape)
            }
            _ => Self::concat(&parts.chunks(LONGEST).map(|some| Self::concat(some, axis)).collect_vec(), axis),
        }
    }
}
