//! Opening a device, and all that the models on it share.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use vitric_ir::{Graph, Program, Result};
use vitric_runtime::Loading;
use vitric_spirv::Frugality;

use crate::cache::Cache;
use crate::driver::{Device, Instance, fork};
use crate::picks::{self, Effort, Pick};
use crate::pipelines::Pipelines;
use crate::program::Generated;
use crate::resident::Staging;
use crate::{Adapter, Compiled, Hardware, Limits, Messages, Storage, VulkanHandles, calibrate, room};

/// How a device is opened.
#[derive(Clone, Default)]
pub struct Options {
    /// Holds the device to a profile.
    pub limits: Option<Limits>,
    /// Where tensors are kept.
    pub storage: Storage,
    /// The folder for compiled pipelines and the results of tuning.
    pub cache: Option<PathBuf>,
    /// Treats the GPU that the cost model was fitted on as any other.
    pub unfitted: bool,
    /// For tests: has even a software driver calibrate, for so long.
    pub calibration: Option<Duration>,
    /// For tests: stands in for the driver's count of spills, given the words in a shader.
    pub spills: Option<fn(usize) -> u64>,
    /// For tests: turns the validation layers on, and collects what they say here.
    pub validate: Option<Messages>,
    /// For tests: changes the description that kernels are generated from. It must not add what the device lacks.
    pub restrict: Option<fn(&mut Hardware)>,
    /// For tests: lowers the size of the largest allocation, and so of the largest tensor.
    pub largest_allocation: Option<u64>,
    /// For tests: lowers the multiply-adds that one submission may hold.
    pub submission_work: Option<u64>,
    /// For tests: stands in for the system's Vulkan loader.
    pub loader: Option<ash::Entry>,
}

/// The system's Vulkan drivers. They take long to start, so all in the process share them.
#[derive(Clone)]
pub struct Driver(Arc<Instance>);

pub(crate) struct Shared {
    pub device: Arc<Device>,
    /// What replaces the device's own description, once a probe has proved that wrong.
    corrected: OnceLock<Hardware>,
    pub pipelines: Pipelines,
    /// The pick for each kernel that has been timed, or has spilled.
    pub tuned: Option<Cache>,
    /// How long a model's first load may spend on timing its kernels.
    pub calibration: Option<Duration>,
    pub spills: Option<fn(usize) -> u64>,
    pub idle_staging: Mutex<Option<Staging>>,
}

/// An open device. A clone is another handle to it, and equal.
#[derive(Clone)]
pub struct Gpu(pub(crate) Arc<Shared>);

impl Driver {
    /// It is an error if there is no loader or no driver.
    pub fn start() -> Result<Self> {
        static STARTED: Mutex<Weak<Instance>> = Mutex::new(Weak::new());
        fork::claim()?;
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        let instance = started.upgrade().map_or_else(|| Instance::new(&Options::default()).map(Arc::new), Ok)?;
        *started = Arc::downgrade(&instance);
        Ok(Self(instance))
    }

    /// Every device, usable or not.
    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        Ok(self.0.survey()?.into_iter().map(|physical| physical.adapter).collect())
    }

    /// All that is known of a device, under headings. It need not be usable.
    pub fn report(&self, index: usize) -> Result<Vec<(&'static str, String)>> {
        Ok(self.0.survey()?.get(index).map(|physical| physical.report(&self.0)).unwrap_or_default())
    }

    /// Opens a device. If it is open with these options already, and not lost, that is shared, so that tensors can
    /// pass between all the models on it.
    pub fn open(&self, index: usize, options: &Options) -> Result<Gpu> {
        type Settings = (usize, Option<Limits>, Storage, Option<PathBuf>, bool);
        static OPEN: Mutex<Vec<(Settings, Weak<Shared>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = (index, options.limits, options.storage, options.cache.clone(), options.unfitted);
        open.retain(|(_, gpu)| gpu.upgrade().is_some_and(|gpu| !gpu.device.is_lost()));
        if let Some(gpu) = open.iter().filter(|(known, _)| *known == settings).find_map(|(_, gpu)| gpu.upgrade()) {
            return Ok(Gpu(gpu));
        }
        let gpu = Gpu::new(Device::open(self.0.clone(), index, options)?, options)?;
        open.push((settings, Arc::downgrade(&gpu.0)));
        Ok(gpu)
    }
}

impl Gpu {
    fn new(device: Device, options: &Options) -> Result<Self> {
        let physical = &device.physical;
        let identity = (&physical.identity, physical.images, format!("{:?}", physical.hardware));
        let cache = |kind| options.cache.as_ref().map(|folder| Cache::new(folder.join(kind), &identity));
        let pipelines = Pipelines::new(cache("pipelines"));
        let tuned = cache("tuned");
        // Another GPU's tiles, and a CPU's times, say nothing worth the wait.
        let is_calibrated = !physical.hardware.fitted && !physical.hardware.software && options.limits.is_none();
        let calibration = options.calibration.or(is_calibrated.then_some(calibrate::TIME)).filter(|_| tuned.is_some());
        let gpu = Self(Arc::new(Shared {
            corrected: OnceLock::new(),
            device: Arc::new(device),
            pipelines,
            tuned,
            calibration,
            spills: options.spills,
            idle_staging: Mutex::default(),
        }));
        if gpu.hardware().known_fragments && !crate::probe::has_expected_fragments(&gpu)? {
            let corrected = Hardware { known_fragments: false, ..gpu.hardware().clone() };
            gpu.0.corrected.get_or_init(|| corrected);
        }
        Ok(gpu)
    }

    /// Opens the device that [`crate::adapters`] lists with this index, apart from all other handles to it.
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, Options::default())
    }

    /// As [`Self::open`], with options.
    pub fn open_with(index: usize, options: Options) -> Result<Self> {
        Self::new(Device::open(Arc::new(Instance::new(&options)?), index, &options)?, &options)
    }

    /// Uses an application's own device.
    ///
    /// # Safety
    /// The handles must be valid and belong together. The device must outlive all that is made from this, and nothing
    /// else may use the queue while any of that is called.
    #[allow(unsafe_code)]
    pub unsafe fn borrow(handles: &VulkanHandles, options: &Options) -> Result<Self> {
        fork::claim()?;
        // SAFETY: the handles are valid, belong together and outlive the device, as this function requires.
        Self::new(unsafe { Device::borrow(handles, options) }?, options)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.0.device
    }

    /// Which device this is.
    pub fn adapter(&self) -> &Adapter {
        &self.device().physical.adapter
    }

    /// The description that kernels are generated from.
    pub fn hardware(&self) -> &Hardware {
        self.0.corrected.get().unwrap_or(&self.device().physical.hardware)
    }

    /// How many pipelines have been compiled on this device, rather than shared or found in the cache.
    pub fn pipelines_compiled(&self) -> usize {
        self.0.pipelines.compiled.load(Ordering::Relaxed)
    }

    /// Plans a verified graph, compiles its kernels and uploads its weights.
    pub fn compile(&self, graph: &Graph) -> Result<Arc<dyn Program>> {
        Ok(self.load(graph, false)?)
    }

    /// For tests: as [`Self::compile`], with every kernel generated in the way of this number, and so frugally.
    pub fn compile_candidate(&self, graph: &Graph, candidate: usize, frugality: u8) -> Result<Arc<dyn Program>> {
        let plan = vitric_plan::plan(graph, self.hardware())?;
        let pick = Pick { frugality: Frugality(frugality), ..Pick::exactly(candidate) };
        let picks = vec![pick; crate::generate::kernels(&plan).count()];
        Ok(Arc::new(Compiled::new(self, plan, picks)?))
    }

    /// As [`Self::compile`]. With `tune`, the candidates are timed for each kernel that has no winner yet.
    pub fn load(&self, graph: &Graph, tune: bool) -> Result<Arc<Compiled>> {
        self.load_with(graph, Loading { tune, ..Loading::default() })
    }

    /// As [`Self::load`], with all settings.
    pub fn load_with(&self, graph: &Graph, loading: Loading) -> Result<Arc<Compiled>> {
        Ok(Arc::new(self.load_together(std::slice::from_ref(graph), loading)?.remove(0)))
    }

    /// As [`Self::load_with`], for the functions of one model, which share their weights.
    pub(crate) fn load_together(&self, graphs: &[Graph], loading: Loading) -> Result<Vec<Compiled>> {
        let mut plans: Vec<_> =
            graphs.iter().map(|graph| vitric_plan::plan(graph, self.hardware())).collect::<Result<_>>()?;
        vitric_plan::find_owners(&mut plans);
        if loading.must_fit {
            room::check(&self.device().physical, &plans)?;
        }
        let effort = if loading.tune { Effort::Tune } else { Effort::Calibrate };
        let picks = picks::choose(self, &plans, effort, loading.report)?;
        let functions = plans.into_iter().zip(picks).map(|(plan, picks)| Generated::new(self, plan, picks));
        Compiled::together(self, functions.collect::<Result<_>>()?, loading)
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
