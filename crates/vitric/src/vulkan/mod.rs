//! Opens and lists Vulkan devices.

mod lent;

use std::path::PathBuf;
use std::sync::Arc;

use vitric_fork::Owner;
use vitric_ir::{Result, ensure, error};
use vitric_vulkan::{AdapterKind, Driver, Gpu, Limits, Options, Storage};

use crate::auto::{Choice, ranked};
use crate::{Device, DeviceId, DeviceInfo, DeviceOptions};

#[derive(Clone, Debug, Default)]
pub struct GpuOptions {
    limits: Option<Limits>,
    storage: Storage,
    cache: Option<Option<PathBuf>>,
    unfitted: bool,
}

impl DeviceOptions {
    /// Holds a Vulkan device to the limits of a weaker class of GPU.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.gpu.limits = Some(limits);
        self
    }

    /// Sets where a Vulkan device keeps activations and weights.
    #[must_use]
    pub fn storage(mut self, storage: Storage) -> Self {
        self.gpu.storage = storage;
        self
    }

    /// Sets the folder for a Vulkan device's compiled pipelines and tuning results, or turns that cache off.
    ///
    /// The default is the variable `VITRIC_CACHE_DIR`, which turns it off if it is empty, or else `vitric` in the
    /// user's cache folder.
    #[must_use]
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.gpu.cache = Some(folder);
        self
    }

    /// Treats the GPU that vitric's cost model was fitted on as any other, which shows what other GPUs get.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    #[must_use]
    pub fn unfitted(mut self, unfitted: bool) -> Self {
        self.gpu.unfitted = unfitted;
        self
    }

    /// Whether they ask for what only a Vulkan device has.
    pub(crate) fn need_vulkan(&self) -> bool {
        self.gpu.limits.is_some() || self.gpu.storage == Storage::Texture
    }

    /// Fails if they do, since `id` is no such device.
    pub(crate) fn check_without_vulkan(&self, id: DeviceId) -> Result<()> {
        ensure!(
            !self.need_vulkan(),
            Argument,
            "limits and textures need a Vulkan device, and `{id}` is none here; choose `vulkan`"
        );
        Ok(())
    }

    pub(crate) fn for_vulkan(&self) -> Options {
        let cache = self.gpu.cache.clone().unwrap_or_else(|| match std::env::var_os("VITRIC_CACHE_DIR") {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => dirs::cache_dir().map(|folder| folder.join("vitric")),
        });
        Options {
            limits: self.gpu.limits,
            storage: self.gpu.storage,
            cache,
            unfitted: self.gpu.unfitted,
            ..Options::default()
        }
    }
}

/// The first process to open a real GPU.
static GPU_OPENED_BY: Owner = Owner::new();

impl Device {
    pub(crate) fn open_best(options: &DeviceOptions) -> Result<Self> {
        // A forked child cannot use its parent's GPU, and must not be given the CPU in its place unasked.
        if GPU_OPENED_BY.is_ancestor() {
            vitric_vulkan::check_not_forked()?;
        }
        Choice::first(options)
    }

    pub(crate) fn open_gpu(index: Option<usize>, options: &DeviceOptions) -> Result<Self> {
        let driver = Driver::start()?;
        let index = match index {
            Some(index) => index,
            // Without a usable adapter, opening the first one says why.
            None => ranked(driver.adapters()?).iter().find(|it| it.unusable.is_none()).map_or(0, |best| best.index),
        };
        let gpu = driver.open(index, &options.for_vulkan())?;
        if gpu.adapter().kind != AdapterKind::Software {
            GPU_OPENED_BY.claim();
        }
        Ok(Self::of_gpu(gpu, options.thread_count()?))
    }

    fn of_gpu(gpu: Gpu, threads: Option<usize>) -> Self {
        let id = DeviceId::Vulkan(Some(gpu.adapter().index));
        Self::new(Arc::new(gpu), id, threads)
    }

    /// The Vulkan device that this is, for what only such a device does.
    pub(crate) fn gpu(&self, what: &str) -> Result<&Gpu> {
        let gpu = (&*self.backend as &dyn std::any::Any).downcast_ref();
        gpu.ok_or_else(|| error!(Argument, "{what} on a Vulkan device, and {} is none; choose one", self.id()))
    }
}

/// Without a driver there is one entry, which says so.
pub fn list() -> Vec<DeviceInfo> {
    let describe = |adapter: &vitric_vulkan::Adapter| DeviceInfo {
        id: DeviceId::Vulkan(Some(adapter.index)),
        description: adapter.description(),
        unusable: adapter.unusable.clone(),
    };
    match vitric_vulkan::adapters() {
        Ok(adapters) => adapters.iter().map(describe).collect(),
        Err(error) => vec![DeviceInfo::new(DeviceId::Vulkan(None), Err(error))],
    }
}
