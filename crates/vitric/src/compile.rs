//! From a graph to a program for one device.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use vitric_cpu::Cpu;
use vitric_file::Prepared;
use vitric_ir::{Graph, Result, ensure};
use vitric_runtime::{EqualWeights, Executable, LoadProgress, Loading, Passes, StateLayout};

use crate::binder::Binder;
use crate::model::find;
use crate::{Device, Function, Model, Signature, State};

/// The precision that a model runs at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own: `f32` means `f32`.
    #[default]
    Model,
    /// The `f32` operands of products, convolutions and attention are stored as `f16`. Sums stay `f32`, and inputs
    /// and outputs keep their dtypes. This lets a GPU use its matrix units. Values beyond 65504 overflow.
    Half,
}

/// Settings for [`crate::Model::compile_with`].
#[derive(Clone, Default)]
pub struct CompileOptions {
    pub(crate) precision: Precision,
    pub(crate) tune: bool,
    progress: Option<Arc<dyn Fn(LoadProgress) + Send + Sync>>,
}

impl fmt::Debug for CompileOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompileOptions")
            .field("precision", &self.precision)
            .field("tune", &self.tune)
            .finish_non_exhaustive()
    }
}

impl CompileOptions {
    /// Sets the precision.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// On Vulkan, times several ways to run each kernel, checks their results and takes the fastest. The winners are
    /// kept in the device's cache, and later compilations use them without being asked to.
    #[must_use]
    pub fn tune(mut self, tune: bool) -> Self {
        self.tune = tune;
        self
    }

    /// Has `report` called as a GPU's kernels are compiled and timed, which can take seconds. Several threads may call it
    /// at once.
    #[must_use]
    pub fn progress(mut self, report: impl Fn(LoadProgress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }

    /// How to load a model on this device, with nothing prepared and nothing to release.
    pub(crate) fn loading(&self, device: &Device) -> Loading<'_> {
        let plain = Loading { tune: self.tune, must_fit: device.can_be_replaced(), ..Loading::default() };
        self.progress.as_deref().map_or(plain, |report| Loading { report, ..plain })
    }

    /// Names all that the optimised graph for a device depends on. The reference device has none.
    pub(crate) fn key(&self, device: &Device) -> Option<String> {
        let kind = match device.backend.passes() {
            Passes::Cpu => "cpu",
            Passes::Gpu => "vulkan",
            Passes::None => return None,
        };
        let precision = if self.precision == Precision::Half { "half" } else { "model" };
        Some(format!("{kind}, precision {precision}, vitric {}", env!("VITRIC_BUILD")))
    }
}

impl Model {
    /// What checks the calls of each function.
    pub(crate) fn binders(&self) -> Result<Vec<Binder>> {
        self.functions.iter().map(|function| Binder::new(&function.import.graph, function.signature.clone())).collect()
    }

    /// The graph of each function that a device gets.
    pub(crate) fn optimised(&self, device: &Device, options: &CompileOptions) -> Result<Vec<Graph>> {
        let release = |bytes: &[u8]| self.release(bytes);
        // Each function folds its own copy of what they all compute from the same weights.
        let mut equal = (self.functions.len() > 1).then(|| EqualWeights::new(0, &release));
        let graphs = self.functions.iter().map(|function| {
            let mut graph =
                self.optimise(&function.import.graph, options, device.backend.passes(), &|| device.host())?;
            equal.as_mut().map_or(Ok(()), |equal| equal.share(&mut graph)).map(|()| graph)
        });
        graphs.collect()
    }

    /// One graph after a device's passes. `host` gives the processor that folds its constants.
    pub(crate) fn optimise(
        &self,
        graph: &Graph,
        options: &CompileOptions,
        passes: Passes,
        host: &dyn Fn() -> Result<Cpu>,
    ) -> Result<Graph> {
        // These two passes decide where values are rounded, so every device gets them.
        let graph = &vitric_passes::form_quantised_products(graph)?;
        let halved =
            (options.precision == Precision::Half).then(|| vitric_passes::halve_products(graph)).transpose()?;
        if passes == Passes::None {
            return Ok(halved.unwrap_or_else(|| graph.clone()));
        }
        let graph = halved.as_ref().unwrap_or(graph);
        let suit = if passes == Passes::Gpu { vitric_passes::suit_gpu } else { vitric_passes::suit_cpu };
        vitric_passes::optimise(&suit(graph)?, &|constants| {
            // The weights that the last batch of constants was made from are not needed again.
            self.release_all();
            host()?.compile(constants)
        })
    }
}

/// A model that is ready for one device, with its weights there once for all its functions. It is immutable, and a
/// clone is cheap.
#[derive(Clone)]
pub struct Compiled {
    functions: Arc<[Ready]>,
    /// The position of the default function, if there is one.
    default: Option<usize>,
    layout: Arc<StateLayout>,
    device: Device,
}

/// One function of a compiled model.
struct Ready {
    name: String,
    executable: Arc<dyn Executable>,
    binder: Arc<Binder>,
}

impl Compiled {
    pub(crate) fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        let binders = model.binders()?;
        let neutral: Vec<_> = model.functions.iter().map(|own| (own.position, &own.import.graph)).collect();
        let prepared = match (&model.sections, options.key(device)) {
            (Some(sections), Some(key)) => sections.prepared(&key, &neutral)?,
            _ => None,
        };
        let (graphs, packed) = match prepared {
            Some(Prepared { graphs, packed, .. }) => (graphs, packed),
            None => {
                model.release_all();
                (model.optimised(device, options)?, Bytes::new())
            }
        };
        let loading = Loading { prepared: &packed, release: &|bytes| model.release(bytes), ..options.loading(device) };
        let executables = device.backend.load_functions(&graphs, loading)?;
        // Packed weights that run where they lie in the file would only have to be brought back.
        if packed.is_empty() {
            model.release_all();
        }
        let names = model.functions().map(|(name, _)| name);
        let functions = itertools::izip!(names.clone(), executables, binders).map(|(name, executable, binder)| Ready {
            name: name.into(),
            executable,
            binder: Arc::new(binder),
        });
        let default = find(names, None).ok();
        let layout = model.layout.clone();
        Ok(Self { functions: functions.collect(), default, layout, device: device.clone() })
    }

    /// The name and the signature of each function, in the order of the file.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (&str, &Signature)> + Clone {
        self.functions.iter().map(|function| (function.name.as_str(), &*function.binder.signature))
    }

    /// The same model, with this function as its default one.
    pub fn function(&self, name: &str) -> Result<Self> {
        Ok(Self { default: Some(self.position(Some(name))?), ..self.clone() })
    }

    /// The position of a function or, without a name, of the default one.
    pub(crate) fn position(&self, name: Option<&str>) -> Result<usize> {
        self.default.filter(|_| name.is_none()).map_or_else(|| find(self.functions().map(|(own, _)| own), name), Ok)
    }

    /// An instance of the default function, with working memory and state of its own. Make one for each thread.
    pub fn instantiate(&self) -> Result<Function> {
        self.position(None)?;
        self.instantiate_on(&self.new_state()?)
    }

    /// The model's variables on the device, with their initial values.
    pub fn new_state(&self) -> Result<State> {
        State::new(&self.device, self.layout.clone())
    }

    /// An instance of the default function that works on `state`, which must be of this model and device. The calls of
    /// all the functions on one state take turns.
    pub fn instantiate_on(&self, state: &State) -> Result<Function> {
        self.device.check_process()?;
        let position = self.position(None)?;
        let is_ours = Arc::ptr_eq(state.variables.layout(), &self.layout) && state.device == self.device;
        ensure!(is_ours, Argument, "the state is of another model or device");
        let Ready { executable, binder, .. } = &self.functions[position];
        let executor = executable.clone().attach(&state.variables.memory_of(position))?;
        Ok(Function::new(binder.clone(), executor, state.clone()))
    }

    /// The inputs, outputs and dynamic sizes of the default function or, if there is none, of the first.
    pub fn signature(&self) -> &Signature {
        &self.functions[self.default.unwrap_or(0)].binder.signature
    }

    /// The device that it runs on. With [`Device::auto`] that need not be the one that it was compiled with.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("device", &self.device).field("signature", self.signature()).finish()
    }
}
