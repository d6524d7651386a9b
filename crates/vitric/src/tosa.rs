//! Writes a model as TOSA.

use std::io::Write;
use std::path::Path;

use itertools::Itertools;
use vitric_ir::{Atom, Dim, Graph, Result, Term, bail, ensure, without_folders};
use vitric_tosa::{Output, Rewriting, Target};

use crate::binder::Binder;
use crate::format::TosaFile;
use crate::signature::names;
use crate::{Model, TensorInfo, TosaForm};

/// Settings for [`Model::write_tosa`].
#[derive(Clone, Debug, Default)]
pub struct TosaOptions {
    target: Target,
    rewriting: Rewriting,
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
        self.rewriting.state_as_io = state_as_io;
        self
    }

    /// Computes `i64` as `i32` and `f64` as `f32` everywhere, and only warns where that may change the results. By
    /// default, what cannot be proved to fit 32 bits is computed exactly or refused.
    #[must_use]
    pub fn narrow_64_bit(mut self, narrow_64_bit: bool) -> Self {
        self.rewriting.narrow_64_bit = narrow_64_bit;
        self
    }

    /// Fixes the shape of an input that has dynamic sizes. MLIR keeps those that stay dynamic as `?`.
    #[must_use]
    pub fn shape(mut self, input: impl Into<String>, shape: &[usize]) -> Self {
        self.shapes.push((input.into(), shape.to_vec()));
        self
    }

    fn shape_of(&self, input: &TensorInfo, sizes: &[Option<i64>]) -> Option<Vec<usize>> {
        let given = self.shapes.iter().rfind(|(name, _)| name == input.name());
        given.map(|(_, shape)| shape.clone()).or_else(|| bound(input, sizes))
    }
}

/// What the integers of an input or an output stand for: `(integer - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IntegerBoundary {
    /// The name of the input or output.
    pub name: String,
    /// Its dtype.
    pub dtype: crate::DType,
    /// The size of one step.
    pub scale: f64,
    /// The integer that stands for 0.
    pub zero_point: f64,
}

impl TosaFile {
    pub(crate) fn form(&self) -> TosaForm {
        TosaForm::of_path(Path::new("model").with_extension(self.extension)).expect("each extension is that of a form")
    }
}

impl Model {
    /// The TOSA file that the model came from, written afresh if it holds an absolute path. The writer leaves those out.
    pub(crate) fn without_authors_paths(&self, file: &TosaFile) -> Result<TosaFile> {
        let has_path = |text: &str| text.contains(['/', '\\']) && without_folders(text) != text;
        let has_path = match file.form() {
            TosaForm::Flatbuffer => vitric_tosa::locations(&file.bytes, file.form())?.iter().any(|text| has_path(text)),
            // Text has comments too, and the locations of functions.
            _ => String::from_utf8_lossy(&file.bytes).lines().any(has_path),
        };
        if !has_path {
            return Ok(file.clone());
        }
        let mut bytes = Vec::new();
        let output = Output { form: file.form(), level: self.level, target: &Target::default(), writer: &mut bytes };
        vitric_tosa::convert(file.bytes.clone(), file.form(), output)?;
        Ok(TosaFile { bytes: bytes.into(), ..*file })
    }

    /// The default function without the quantisation of its float inputs, and the dequantisation of its float outputs,
    /// for a target that has only integers. The list has those inputs and then those outputs.
    pub fn with_integer_io(&self) -> Result<(Self, Vec<IntegerBoundary>)> {
        let model = self.default_function()?;
        model.check_supported()?;
        let (graph, boundaries) = vitric_passes::drop_float_boundary(&model.main()?.import.graph)?;
        let public = |vitric_passes::Boundary { name, dtype, scale, zero_point }| IntegerBoundary {
            name,
            dtype,
            scale,
            zero_point,
        };
        Ok((model.with_graphs(vec![graph])?, boundaries.into_iter().map(public).collect()))
    }

    /// Writes the model's default function as TOSA, at the level that it was loaded with.
    ///
    /// A TOSA model only changes its form, unless the options change its shapes or state. Any other is rewritten in the
    /// operators and dtypes of TOSA 1.0, or refused with all that cannot be. The result lists, for people to read, what
    /// could not be proved to keep the model's results, such as passing `i64` as `i32`.
    pub fn write_tosa(&self, form: TosaForm, options: &TosaOptions, mut writer: impl Write) -> Result<Vec<String>> {
        let output = Output { form, level: self.level, target: &options.target, writer: &mut writer };
        if let Some(file) = self.tosa.as_ref().filter(|_| options.shapes.is_empty() && !options.rewriting.state_as_io) {
            return vitric_tosa::convert(file.bytes.clone(), file.form(), output).map(|()| Vec::new());
        }
        self.default_function()?.check_supported()?;
        let graph = &self.main()?.import.graph;
        if let Some(input) = graph.inputs.iter().find(|input| input.size.is_some()) {
            bail!(Unsupported, "TOSA 1.0 cannot express the input `{}`, whose value is a size", input.name);
        }
        let sizes = self.fixed_sizes(graph, options, form == TosaForm::Mlir)?;
        let graph = vitric_passes::suit_tosa(graph)?;
        vitric_tosa::write(&graph, &sizes, options.rewriting, output)
    }

    /// The value of each symbol that the given shapes fix. They are held to the same rules as the arguments of a call.
    fn fixed_sizes(&self, graph: &Graph, options: &TosaOptions, may_stay_open: bool) -> Result<Vec<Option<i64>>> {
        let inputs = self.signature().inputs();
        let mut sizes = vec![None; graph.symbols.len()];
        for (name, shape) in &options.shapes {
            let Some(input) = inputs.iter().find(|input| input.name() == name) else {
                bail!(Argument, "a shape is given for `{name}`, but the inputs are {}", names(inputs))
            };
            for (id, value) in input.ty.shape.iter().zip(shape).filter_map(|(size, &given)| solved(size, given)) {
                sizes[id] = Some(value);
            }
        }
        let shapes = inputs.iter().map(|input| options.shape_of(input, &sizes)).collect_vec();
        let Some(open) = shapes.iter().position(Option::is_none) else {
            let mut sizes = vec![0; sizes.len()];
            Binder::new(graph, self.main()?.signature.clone())?
                .bind_shapes(&shapes.into_iter().flatten().collect_vec(), &mut sizes)?;
            return Ok(sizes.into_iter().map(Some).collect());
        };
        let open = &inputs[open];
        ensure!(may_stay_open, Unsupported, "TOSA 1.0 has no dynamic sizes, so give a shape for the input `{open}`");
        for (input, shape) in inputs.iter().zip(&shapes) {
            let is_allowed = |(id, size): (usize, &Option<i64>)| {
                size.is_none_or(|size| (graph.symbols[id].min..=graph.symbols[id].max).contains(&size))
            };
            let fits = shape.is_none() || (*shape == bound(input, &sizes) && sizes.iter().enumerate().all(is_allowed));
            ensure!(fits, Argument, "the given shapes do not fit the input `{input}`, or the range of a size");
        }
        Ok(sizes)
    }
}

/// The symbol in a size such as `2*s0 + 1`, and the value at which that size is `given`, or just below it.
fn solved(size: &Dim, given: usize) -> Option<(usize, i64)> {
    let [Term { factors, coefficient }] = size.terms() else { return None };
    let [Atom::Symbol { id, .. }] = factors[..] else { return None };
    Some((id as usize, i64::try_from(given).ok()?.checked_sub(size.offset())? / coefficient))
}

/// The shape of an input, if the symbols that have values are enough to fix it.
fn bound(input: &TensorInfo, sizes: &[Option<i64>]) -> Option<Vec<usize>> {
    let value = |atom: &Atom| if let Atom::Symbol { id, .. } = atom { sizes[*id as usize].map(Dim::new) } else { None };
    input.ty.shape.iter().map(|size| size.replace(&value).size()).collect()
}
