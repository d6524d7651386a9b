//! Broadcasting. In ONNX a dynamic size may be 1 in one call and not in the next, which the graph's own rule excludes.
//!
//! Allowing for that everywhere would hide that sizes are equal, and slow every kernel. So it is allowed where the
//! caller chooses a size directly. Sizes that the model computes must be equal, or the call fails and says so.

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::{Atom, Dim, Result, ensure};

use crate::call::Call;
use crate::sizes::single;

impl<'a> Call<'a, '_> {
    fn is_chosen(&self, size: &Dim) -> bool {
        let is_of_input =
            matches!(size.as_atom(), Some(&Atom::Symbol { id, .. }) if (id as usize) < self.reader.input_symbols);
        is_of_input || self.is_given(size)
    }

    /// The size that both broadcast to, and whether a call decides which of them is 1.
    fn common_size(&self, a: &Dim, b: &Dim) -> (Dim, bool) {
        if a == b || *a == 1 || *b == 1 {
            return (if *a == 1 { b } else { a }.clone(), false);
        }
        let is_free = |size: &Dim| size.known().is_some() || self.is_chosen(size);
        let is_open = self.is_given(a) || self.is_given(b) || is_free(a) && is_free(b);
        let size = match (a.known(), b.known()) {
            (Some(_), _) => a.clone(),
            (_, Some(_)) => b.clone(),
            _ if is_open => a.greater(b) * a.lesser(b).lesser(&Dim::ONE),
            _ => std::cmp::min_by_key(a, b, |size| size.to_string().len()).clone(),
        };
        (size, is_open)
    }

    /// Gives `x` the size on one axis, by repeating its one element if a call has no more.
    fn stretched(&self, x: Tensor<'a>, axis: usize, size: &Dim, is_open: bool) -> Tensor<'a> {
        let own = x.size(axis);
        if own == *size || own == 1 {
            return x;
        }
        if !is_open || own.known().is_some() {
            self.cx.guard_equal(&own, size);
            return x.narrow(axis, 0, size);
        }
        let fits = own.is_equal(size).greater(&own.is_equal(&Dim::ONE)) - 1;
        self.cx.guard(fits, "the size {} does not broadcast to {}", &[&own, size]);
        x.view_axis(axis, std::slice::from_ref(size), |at| at[0].lesser(&(own - 1)))
    }

    /// Makes the tensors agree on all but their last `kept` axes, in all sizes other than the number 1.
    pub fn agree(&self, tensors: &mut [Tensor<'a>], kept: usize) {
        let rank = tensors.iter().map(|x| x.rank()).max().unwrap_or(0);
        for from_end in kept + 1..=rank {
            let sizes = tensors.iter().filter_map(|x| Some(x.size(x.rank().checked_sub(from_end)?))).collect_vec();
            let (size, is_open) = sizes.iter().fold((Dim::ONE, false), |(size, was_open), next| {
                let (size, is_open) = self.common_size(&size, next);
                (size, is_open || was_open)
            });
            for x in tensors.iter_mut().filter(|x| x.rank() >= from_end) {
                *x = self.stretched(*x, x.rank() - from_end, &size, is_open);
            }
        }
    }

    /// Operands of one dtype, ready for an elementwise formula. A constant of one element becomes a number.
    pub fn operands<const N: usize>(&self, mut operands: [Tensor<'a>; N]) -> Result<[Tensor<'a>; N]> {
        same_dtype(&operands)?;
        self.agree(&mut operands, 0);
        for position in 1..N {
            if operands[position].elements() == 1 && operands[position].rank() <= operands[0].rank() {
                operands[position] = single(operands[position])?;
            }
        }
        Ok(operands)
    }

    /// Broadcasts both ways, as `Expand` does.
    pub fn expanded(&self, x: Tensor<'a>, shape: &[Dim]) -> Tensor<'a> {
        let mut x = x.with_rank(shape.len());
        let mut result = x.shape();
        for (axis, wanted) in (x.rank() - shape.len()..).zip(shape) {
            let (size, is_open) = self.common_size(&x.size(axis), wanted);
            let fits = wanted.is_equal(&size).greater(&wanted.is_equal(&Dim::ONE)) - 1;
            self.cx.guard(fits, "the size {} does not broadcast to {}", &[wanted, &size]);
            x = self.stretched(x, axis, &size, is_open);
            result[axis] = size;
        }
        x.expand(result)
    }
}

pub fn same_dtype(operands: &[Tensor]) -> Result<()> {
    let dtypes = operands.iter().map(|x| x.dtype()).dedup().collect_vec();
    ensure!(dtypes.len() <= 1, Invalid, "the operands must have one type, but are {}", dtypes.iter().join(" and "));
    Ok(())
}
