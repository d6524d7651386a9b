//! A model as it was read, before any device is chosen.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use vitric_file::{DEFAULT_FUNCTION, PreparedSections};
use vitric_ir::{Graph, Import, Result, ensure, error};
use vitric_runtime::StateLayout;

#[cfg(feature = "tosa")]
use crate::TosaLevel;
use crate::format::{self, Contents, TosaFile};
use crate::snapshot::Snapshot;
use crate::{CompileOptions, Compiled, Device, Signature, TensorInfo};

const NAMELESS: &str = "model";

/// A model that has been read and verified, and belongs to no device. A clone is cheap.
///
/// It has one or more named functions over one set of weights. Where no function is named, the default one is meant:
/// the only one, or else the one that is named `model`.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: String,
    /// There is at least one.
    pub(crate) functions: Vec<Arc<Definition>>,
    pub(crate) shares_state: bool,
    pub(crate) layout: Arc<StateLayout>,
    pub(crate) tosa: Option<TosaFile>,
    #[cfg(feature = "tosa")]
    pub(crate) level: TosaLevel,
    pub(crate) files: Vec<Snapshot>,
    pub(crate) sections: Option<PreparedSections>,
    pub(crate) assets: BTreeMap<String, Bytes>,
    /// What a `.vitric` file says it was prepared for.
    prepared: Option<String>,
}

/// One function of a model.
pub(crate) struct Definition {
    pub name: String,
    pub import: Import,
    pub signature: Arc<Signature>,
    /// Its position among the functions that were read.
    pub position: usize,
}

/// The position of the function with this name or, without a name, of the default one.
pub(crate) fn find<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: Option<&str>) -> Result<usize> {
    let listed = || names.clone().map(|name| format!("`{name}`")).join(", ");
    let position = |wanted: &str| names.clone().position(|name| name == wanted);
    match wanted {
        Some(wanted) => {
            position(wanted).ok_or_else(|| error!(Argument, "there is no function `{wanted}`, only {}", listed()))
        }
        None if names.clone().count() == 1 => Ok(0),
        None => position(DEFAULT_FUNCTION)
            .ok_or_else(|| error!(Argument, "the model has several functions ({}); choose one", listed())),
    }
}

/// Settings for [`Model::load_with`].
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    #[cfg(feature = "tosa")]
    pub(crate) level: TosaLevel,
    pub(crate) function: Option<String>,
    pub(crate) share_state: bool,
    name: Option<String>,
    pub(crate) trust_weights: bool,
    pub(crate) map: bool,
}

impl LoadOptions {
    /// Sets the level that a TOSA file is held to. A PyTorch model is held to it only when it is written as TOSA.
    #[cfg(feature = "tosa")]
    #[must_use]
    pub fn level(mut self, level: TosaLevel) -> Self {
        self.level = level;
        self
    }

    /// Takes only this function. By default a `.pt2` or `.vitric` file gives all that it has, and Torch-dialect MLIR
    /// its only one, or `main`.
    #[must_use]
    pub fn function(mut self, name: impl Into<String>) -> Self {
        self.function = Some(name.into());
        self
    }

    /// Sets whether the buffers of one name in a `.pt2` file's programs are one variable, so that one function sees
    /// what another has written. They must have the same type and initial value. A `.vitric` file remembers this.
    #[must_use]
    pub fn share_state(mut self, share: bool) -> Self {
        self.share_state = share;
        self
    }

    /// Sets whether the checksums of the weights in a `.pt2` or `.vitric` file are compared. By default they are.
    /// That of its graph always is.
    #[must_use]
    pub fn verify_weights(mut self, verify: bool) -> Self {
        self.trust_weights = !verify;
        self
    }

    /// Sets whether the model's own file is mapped, in place of a private copy. That saves the time and the room of
    /// copying, and lets processes share the weights that run where they lie.
    ///
    /// The file must then not be written while the model or anything made from it is in use: results would change, or
    /// the process end with `SIGBUS`. Deleting it, or renaming another over it, is harmless.
    #[must_use]
    pub fn map(mut self, map: bool) -> Self {
        self.map = map;
        self
    }

    /// Sets the name that errors give the model's function, if it has just one. The default is the name of the model's
    /// file, or `model`.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }
}

/// The PyTorch operators that vitric runs, in alphabetical order.
#[cfg(feature = "torch")]
pub fn supported_operators() -> Vec<String> {
    vitric_torch::operators()
}

impl Model {
    /// Reads a `.pt2` file that `torch.export.save` or `package_pt2` wrote, an ONNX model, a TOSA graph whose name ends in `.tosa`,
    /// `.json` or `.mlir`, an `.mlir` file of the Torch dialect, or a `.vitric` file.
    ///
    /// The model does not depend on the file afterwards. It keeps a copy of a large one in a temporary file, so that
    /// weights leave memory once a device has packed them. See also [`LoadOptions::map`].
    ///
    /// A model that uses something unsupported still loads, so that it can be inspected. Compiling it fails.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// As [`Self::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let model = format::read_file(path, options).and_then(|contents| Self::new(contents, &name, options));
        model.map_err(|error| error.at(path.display()))
    }

    /// Reads MLIR text, of the Torch or the TOSA dialect.
    pub fn from_mlir(text: impl Into<Vec<u8>>, options: &LoadOptions) -> Result<Self> {
        let contents = format::read_bytes(text.into().into(), Path::new("text.mlir"), options)?;
        Self::new(contents, NAMELESS, options)
    }

    /// Reads a `.vitric`, `.pt2` or `.onnx` file that is in memory. The model keeps `bytes`, and does not copy its weights out
    /// of them.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, options: &LoadOptions) -> Result<Self> {
        Self::new(format::read_bytes(Bytes::from_owner(bytes), Path::new(""), options)?, NAMELESS, options)
    }

    /// A model of a graph, for vitric's own test generators. It is not part of the public API.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn from_graph(graph: Graph) -> Result<Self> {
        let import = Import { graph, format: "generated graph".into(), ..Import::default() };
        Self::new(format::single(DEFAULT_FUNCTION, import, None)?, NAMELESS, &LoadOptions::default())
    }

    /// The same model with another graph for each function. It no longer is the file that it was read from.
    pub(crate) fn with_graphs(&self, graphs: Vec<Graph>) -> Result<Self> {
        let functions = self.functions.iter().zip(graphs).map(|(function, graph)| {
            graph.verify().map(|()| (function.name.clone(), Import { graph, ..function.import.clone() }))
        });
        let contents = Contents {
            functions: functions.try_collect()?,
            shares_state: self.shares_state,
            files: self.files.clone(),
            assets: self.assets.clone(),
            ..Contents::default()
        };
        let options = LoadOptions::default();
        #[cfg(feature = "tosa")]
        let options = options.level(self.level);
        Self::new(contents, &self.name, &options)
    }

    /// A model that takes what one of its functions takes, and gives the outputs of `graph`.
    pub(crate) fn probe(&self, function: usize, graph: Graph) -> Result<Self> {
        let result = vitric_ir::Tree::Tuple(Vec::new());
        let structure = self.functions[function].import.structure.clone();
        let structure = structure.map(|own| vitric_ir::Structure { result, number_outputs: Vec::new(), ..own });
        let import = Import { graph, structure, ..Import::default() };
        Self::new(format::single(DEFAULT_FUNCTION, import, None)?, &self.name, &LoadOptions::default())
    }

    fn new(contents: Contents, default_name: &str, options: &LoadOptions) -> Result<Self> {
        let Contents { functions, shares_state, tosa, name, sections, files, assets } = contents;
        let name = options.name.clone().or(name).unwrap_or_else(|| default_name.into());
        let is_alone = functions.len() == 1;
        let define = |(position, (own, import)): (usize, (String, Import))| {
            let signature = Arc::new(Signature::of(if is_alone { &name } else { &own }.clone(), &import));
            Arc::new(Definition { name: own, import, signature, position })
        };
        let functions = functions.into_iter().enumerate().map(define).collect_vec();
        let layout = layout(&functions, shares_state)?;
        let prepared = sections.as_ref().and_then(PreparedSections::key);
        let model = Self {
            name,
            functions,
            shares_state,
            layout,
            tosa,
            #[cfg(feature = "tosa")]
            level: options.level,
            files,
            sections,
            assets,
            prepared,
        };
        match &options.function {
            Some(name) => model.function(name),
            None => Ok(model),
        }
    }

    /// The name of the model: that of its file, unless [`LoadOptions::name`] chose one.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name and the signature of each function, in the order of the file.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (&str, &Signature)> + Clone {
        self.functions.iter().map(|function| (function.name.as_str(), &*function.signature))
    }

    /// A model of just this function.
    pub fn function(&self, name: &str) -> Result<Self> {
        let functions = vec![self.functions[find(self.functions().map(|(name, _)| name), Some(name))?].clone()];
        Ok(Self { layout: layout(&functions, false)?, functions, shares_state: false, ..self.clone() })
    }

    /// A model of just the default function. If there is none, the error lists the functions.
    pub fn default_function(&self) -> Result<Self> {
        self.function(&self.main()?.name)
    }

    /// The default function.
    pub(crate) fn main(&self) -> Result<&Definition> {
        find(self.functions().map(|(name, _)| name), None).map(|position| &*self.functions[position])
    }

    /// A file that travels with the model, such as `tokenizer.json`.
    pub fn asset(&self, name: &str) -> Option<&[u8]> {
        self.assets.get(name).map(|bytes| &bytes[..])
    }

    /// The same model with one more such file, which [`Self::save`] writes too.
    #[must_use]
    pub fn with_asset(mut self, name: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        self.assets.insert(name.into(), contents.into().into());
        self
    }

    /// The name, dtype and shape of each variable that a [`crate::State`] of the model has.
    pub fn variables(&self) -> Vec<TensorInfo> {
        self.layout.variables().iter().map(TensorInfo::of_variable).collect()
    }

    /// Stops counting some of the file's bytes among the process's memory.
    pub(crate) fn release(&self, bytes: &[u8]) {
        self.files.iter().for_each(|file| file.release(bytes));
    }

    pub(crate) fn release_all(&self) {
        self.files.iter().for_each(Snapshot::release_all);
    }

    /// The inputs, outputs and dynamic sizes of the default function or, if there is none, of the first.
    pub fn signature(&self) -> &Signature {
        &self.main().unwrap_or(&self.functions[0]).signature
    }

    /// What the file says of itself, as headings and texts: its format first. The wording is for people.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let import = &self.functions[0].import;
        let needs = import.needs.iter().map(|(heading, text)| (heading.as_str(), text.as_str()));
        let compiled = self.sections.is_some();
        let source = import.format.as_str();
        let needs = needs.chain(self.shares_state.then_some(("state", "shared between the functions")));
        let formats = compiled.then_some(("format", ".vitric")).into_iter();
        let prepared = self.prepared.as_deref().map(|key| ("prepared for", key));
        formats.chain([(if compiled { "compiled from" } else { "format" }, source)]).chain(prepared).chain(needs)
    }

    /// Each operator in the file, and how often it occurs.
    pub fn operators(&self) -> impl Iterator<Item = (&str, usize)> {
        let mut counts = BTreeMap::new();
        for (name, count) in self.functions.iter().flat_map(|function| &function.import.operators) {
            let total: &mut usize = counts.entry(name.as_str()).or_default();
            *total = total.saturating_add(*count);
        }
        counts.into_iter()
    }

    /// Fails if the model uses anything that vitric lacks. The error lists all of it, with counts and modules.
    pub fn check_supported(&self) -> Result<()> {
        const SHOWN: usize = 4;
        let lacking = self.functions.iter().flat_map(|own| own.import.unsupported.iter().map(move |it| (own, it)));
        let lines = lacking.clone().map(|(function, (what, places))| {
            let what = if self.functions.len() > 1 { format!("`{}`: {what}", function.name) } else { what.clone() };
            let named = places.iter().filter(|place| !place.is_empty()).unique().collect_vec();
            let mut line = format!("\n  {what} ({} use{}", places.len(), if places.len() == 1 { "" } else { "s" });
            if !named.is_empty() {
                line += &format!(", in {}", named.iter().take(SHOWN).format(", "));
            }
            if named.len() > SHOWN {
                line += &format!(" and {} more", named.len() - SHOWN);
            }
            line + ")"
        });
        let lacks_operator = lacking
            .clone()
            .any(|(_, (what, _))| what.starts_with("CUSTOM") || !what.contains([':', ',', '(']) && what.contains('.'));
        let ways = if lacks_operator { format!("\n{}", vitric_ir::custom::WAYS_PAST) } else { String::new() };
        ensure!(
            lacking.count() == 0,
            Unsupported,
            "the model uses what vitric does not support:{}{ways}",
            lines.format("")
        );
        Ok(())
    }

    /// The lowered graph of the default function as text. It is for people to read, and its form may change.
    pub fn graph_text(&self) -> Result<String> {
        self.check_supported()?;
        Ok(self.main()?.import.graph.to_string())
    }

    /// Compiles all of the model's functions for a device, at the model's own precision.
    pub fn compile(&self, device: &Device) -> Result<Compiled> {
        self.compile_with(device, &CompileOptions::default())
    }

    /// As [`Self::compile`], with options.
    pub fn compile_with(&self, device: &Device, options: &CompileOptions) -> Result<Compiled> {
        self.check_supported()?;
        self.check_registered()?;
        device.or_next(|device| Compiled::new(self, device, options))
    }
}

fn layout(functions: &[Arc<Definition>], shares_state: bool) -> Result<Arc<StateLayout>> {
    let graphs = functions.iter().map(|function| (function.name.as_str(), &function.import.graph)).collect_vec();
    Ok(Arc::new(if shares_state { StateLayout::shared(&graphs)? } else { StateLayout::apart(&graphs) }))
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("signature", self.signature()).finish_non_exhaustive()
    }
}
