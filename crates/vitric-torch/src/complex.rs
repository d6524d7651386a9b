//! Complex tensors inside a model, each kept as two real ones.

use itertools::Itertools;
use vitric_build::Tensor;
pub use vitric_build::formulas::complex::Complex;
use vitric_ir::{Result, ensure};

use crate::argument::{Argument, Outcome, Parameter, Results};
use crate::context::Context;
use crate::lower::Declared;
use crate::rules::{Aliasing, Overload};
use crate::storage::Placement;

/// Operators that only move or add up elements, whose real rule serves each part in turn.
const PARTWISE: &str = "_assert_tensor_metadata _to_copy _unsafe_view alias cat chunk clone concat constant_pad_nd \
    contiguous copy copy_ cumsum detach detach_ empty empty_like expand expand_as fft_fftshift fft_ifftshift flatten \
    flip gather index index_put index_put_ index_select lift_fresh_copy mean movedim narrow neg neg_ new_empty \
    new_zeros pad permute repeat repeat_interleave reshape resolve_conj roll select select_scatter slice slice_scatter split \
    split_with_sizes squeeze stack sum sym_numel sym_size t to transpose type_as unbind unflatten unsqueeze view \
    view_as where zeros zeros_like";

impl<'a> Parameter<'a> for Complex<'a> {
    fn bind(cx: &'a Context, argument: &Argument) -> Result<Self> {
        let part = |part| Tensor::bind(cx, part).map(|part| part.cast(vitric_build::widened(cx.result_dtype())));
        match argument {
            Argument::Complex(parts) => Ok(Self::new(part(&parts[0])?, part(&parts[1])?)),
            real => Ok(Self { re: part(real)?, im: None }),
        }
    }
}

impl<'a> Results<'a> for Complex<'a> {
    fn outcomes(self) -> Vec<Outcome<'a>> {
        vec![Outcome::Complex([self.re, self.imaginary()])]
    }
}

impl Argument {
    /// Whether this is complex, or a list that holds such.
    pub fn is_complex(&self) -> bool {
        matches!(self, Self::Complex(_)) || matches!(self, Self::List(items) if items.iter().any(Self::is_complex))
    }
}

impl Context {
    /// The real (0) or imaginary (1) part of the argument for a parameter. Positions and sizes serve both.
    fn part(&self, argument: &Argument, parameter: &str, part: usize) -> Argument {
        let position = ["index", "indices", "condition", "repeats"].contains(&parameter);
        match argument {
            Argument::Complex(parts) => parts[part].clone(),
            Argument::List(items) => {
                Argument::List(items.iter().map(|item| self.part(item, parameter, part)).collect())
            }
            _ if part == 0 || position => argument.clone(),
            Argument::Tensor(handle) => {
                let real = self.read(*handle);
                Argument::Tensor(self.allocate(self.full(real.dtype(), real.shape(), 0), Placement::default()))
            }
            _ if ["x", "other", "value"].contains(&parameter) => 0.into(),
            _ => argument.clone(),
        }
    }

    /// Lowers a call on complex tensors by the operator's real rule.
    pub fn call_partwise(
        &self,
        overload: Overload,
        arguments: &[Argument],
        declared: &[Option<Declared>],
    ) -> Result<Vec<Argument>> {
        let reinterprets = overload.rule.parameter_names().any(|name| name == "dtype") && overload.operator == "view";
        ensure!(PARTWISE.split(' ').contains(&overload.operator) && !reinterprets, Unsupported, "complex numbers");
        let stays_complex = arguments.first().is_some_and(Argument::is_complex)
            && declared.iter().flatten().all(|declared| declared.complex);
        let copies = overload.aliasing == Aliasing::View && !stays_complex;
        let overload = if copies { Overload { aliasing: Aliasing::Fresh, ..overload } } else { overload };
        let lower = |part| {
            let arguments = arguments
                .iter()
                .zip(overload.rule.parameter_names())
                .map(|(argument, name)| self.part(argument, name, part));
            self.apply(overload, &arguments.collect_vec(), declared)
        };
        let real = lower(0)?;
        if !declared.iter().flatten().any(|declared| declared.complex) {
            let drops_nothing = declared.iter().flatten().all(|declared| declared.dtype != vitric_ir::DType::Bool);
            ensure!(drops_nothing && overload.operator != "where", Unsupported, "complex numbers");
            return Ok(real);
        }
        Ok(real.into_iter().zip(lower(1)?).map(|parts| Argument::Complex(Box::new(parts.into()))).collect())
    }
}
