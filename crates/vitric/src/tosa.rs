//! Writes a model as TOSA.

use std::io::Write;

use itertools::Itertools;
use vitric_ir::{Graph, Result, bail, ensure};
use vitric_tosa::{Output, Target};

use crate::binder::Binder;
use crate::signature::names;
use crate::{Model, TensorInfo, TosaForm};

/// Settings for [`Model::write_tosa`].
#[derive(Clone, Debug, Default)]
pub struct TosaOptions {
    target: Target,
    state_as_io: bool,
    shapes: Vec<(String, Vec<usize>)>,
}

impl TosaOptions {
    /// Allows only these profiles, out of `pro_int` and `pro_fp`. By default both are allowed.
    #[must_use]
    pub fn profiles(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.target.profiles = Some(names.into_iter().map_into().collect());
        self
    }

    /// Allows only these extensions, such as `bf16` or `controlflow`. By default all are allowed.
    #[must_use]
    pub fn extensions(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.target.extensions = Some(names.into_iter().map_into().collect());
        self
    }

    /// Makes each piece of state an input `NAME` and an output `NAME.next`, instead of a variable. An input that the
    /// model changes in place gets such an output too.
    #[must_use]
    pub fn state_as_io(mut self, state_as_io: bool) -> Self {
        self.state_as_io = state_as_io;
        self
    }

    /// Fixes the shape of an input that has dynamic sizes. Without any, MLIR keeps them as `?` where it can.
    #[must_use]
    pub fn shape(mut self, input: impl Into<String>, shape: &[usize]) -> Self {
        self.shapes.push((input.into(), shape.to_vec()));
        self
    }

    fn shape_of(&self, input: &TensorInfo) -> Result<Vec<usize>> {
        let given = self.shapes.iter().rfind(|(name, _)| name == input.name()).map(|(_, shape)| shape.clone());
        match given.or_else(|| input.ty.known_shape()) {
            Some(shape) => Ok(shape),
            None => bail!(Unsupported, "TOSA 1.0 has no dynamic sizes, so give a shape for the input `{input}`"),
        }
    }
}

impl Model {
    /// Writes the model as TOSA, at the level that it was loaded with.
    ///
    /// A TOSA model only changes its form, unless the options change its shapes or state. Any other is rewritten in the
    /// operators and dtypes of TOSA 1.0, or refused with all that cannot be. The result lists, for people to read, what
    /// could not be proved to keep the model's results, such as computing `i64` as `i32`.
    pub fn write_tosa(&self, form: TosaForm, options: &TosaOptions, mut writer: impl Write) -> Result<Vec<String>> {
        let output = Output { form, level: self.level, target: &options.target, writer: &mut writer };
        if let Some(file) = self.tosa.as_ref().filter(|_| options.shapes.is_empty() && !options.state_as_io) {
            return vitric_tosa::convert(file.bytes.clone(), file.form, output).map(|()| Vec::new());
        }
        self.check_supported()?;
        if let Some(input) = self.import.graph.inputs.iter().find(|input| input.size.is_some()) {
            bail!(Unsupported, "TOSA 1.0 cannot express the input `{}`, whose value is a size", input.name);
        }
        let dynamic = self.signature.inputs().iter().any(|input| input.ty.known_shape().is_none());
        let stays_dynamic = dynamic && form == TosaForm::Mlir && options.shapes.is_empty();
        let sizes = (!stays_dynamic).then(|| self.fixed_sizes(&self.import.graph, options)).transpose()?;
        let graph = vitric_passes::cancel_transposes(&self.import.graph.expand_composites(&|_, _| false)?)?;
        vitric_tosa::write(&graph, sizes.as_deref(), options.state_as_io, output)
    }

    /// The value of each symbol. The shapes are held to the same rules as the arguments of a call.
    fn fixed_sizes(&self, graph: &Graph, options: &TosaOptions) -> Result<Vec<i64>> {
        let inputs = self.signature.inputs();
        for (name, _) in &options.shapes {
            let known = inputs.iter().any(|input| input.name() == name);
            ensure!(known, Argument, "a shape is given for `{name}`, but the inputs are {}", names(inputs));
        }
        let shapes: Vec<Vec<usize>> = inputs.iter().map(|input| options.shape_of(input)).try_collect()?;
        let mut sizes = vec![0; graph.symbols.len()];
        Binder::new(graph, self.signature.clone())?.bind_shapes(&shapes, &mut sizes)?;
        Ok(sizes)
    }
}
