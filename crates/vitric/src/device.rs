//! The places where a model can run.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use vitric_cpu::Cpu;
use vitric_ir::{Error, Result, bail, ensure, error};
#[cfg(feature = "reference")]
use vitric_reference::Reference;
use vitric_runtime::Backend;

/// Names a device. As text it is `auto`, `cpu`, `vulkan`, `vulkan:N` or `reference`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// The best GPU that suits, and otherwise the CPU. Never a software Vulkan driver. See [`Device::auto`].
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// The Vulkan device with this number in [`Device::list`] or, without a number, the best one.
    Vulkan(Option<usize>),
    /// A slow, plain interpreter that computes in `f64`, to compare the others with.
    Reference,
}

/// Settings for [`Device::open_with`].
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    threads: Option<usize>,
    #[cfg(feature = "vulkan")]
    pub(crate) gpu: crate::vulkan::GpuOptions,
}

/// A device that [`Device::list`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What opens it.
    pub id: DeviceId,
    /// Its make and kind.
    pub description: String,
    /// Why it cannot be opened, if it cannot.
    pub unusable: Option<String>,
}

impl DeviceInfo {
    pub(crate) fn new(id: DeviceId, found: Result<String>) -> Self {
        Self { id, unusable: found.as_ref().err().map(Error::to_string), description: found.unwrap_or_default() }
    }
}

/// An open device. A clone is cheap, and is the same device. So is one that is opened again with the same options.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    id: DeviceId,
    host: Host,
    /// How `auto` came to it, unless the user named it.
    #[cfg(feature = "vulkan")]
    pub(crate) choice: Option<Arc<crate::auto::Choice>>,
}

/// The processor that computes a model's constants.
#[derive(Clone)]
enum Host {
    /// The device itself.
    Open(Cpu),
    /// One with so many threads, which are started only when they are needed.
    Threads(Option<usize>),
}

impl DeviceOptions {
    /// The most threads that may be asked for.
    const MOST_THREADS: usize = 1024;

    /// Sets the number of CPU threads, from 1 to 1024. The default is one for each fast core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    pub(crate) fn thread_count(&self) -> Result<Option<usize>> {
        let count = self.threads.unwrap_or(1);
        let most = Self::MOST_THREADS;
        ensure!((1..=most).contains(&count), Argument, "expected 1 to {most} threads, got {count}");
        Ok(self.threads)
    }
}

impl Device {
    /// The best GPU that opens and is not plainly weaker than the CPU, and otherwise the CPU.
    ///
    /// A model that this GPU lacks a feature or the memory for is compiled for the next such device instead.
    /// [`crate::Compiled::device`] is the one that it got, and [`Self::reason`] says why.
    pub fn auto() -> Result<Self> {
        Self::open(DeviceId::Auto)
    }

    /// Opens a device.
    pub fn open(id: DeviceId) -> Result<Self> {
        Self::open_with(id, &DeviceOptions::default())
    }

    /// As [`Self::open`], with options.
    pub fn open_with(id: DeviceId, options: &DeviceOptions) -> Result<Self> {
        let threads = options.thread_count()?;
        match id {
            #[cfg(feature = "vulkan")]
            DeviceId::Auto => Self::open_best(options),
            #[cfg(not(feature = "vulkan"))]
            DeviceId::Auto => Self::open_with(DeviceId::Cpu, options),
            DeviceId::Cpu => {
                let cpu = options.check_without_vulkan(id).and_then(|()| Cpu::new(threads))?;
                Ok(Self { host: Host::Open(cpu.clone()), ..Self::new(Arc::new(cpu), id, threads) })
            }
            #[cfg(feature = "vulkan")]
            DeviceId::Vulkan(index) => Self::open_gpu(index, options),
            #[cfg(feature = "reference")]
            DeviceId::Reference => {
                options.check_without_vulkan(id).map(|()| Self::new(Arc::new(Reference), id, threads))
            }
            #[cfg(not(all(feature = "reference", feature = "vulkan")))]
            _ => bail!(Device, "this build has no device `{id}`: it lacks the feature of that name. Choose `cpu`"),
        }
    }

    pub(crate) fn new(backend: Arc<dyn Backend>, id: DeviceId, threads: Option<usize>) -> Self {
        Self {
            backend,
            id,
            host: Host::Threads(threads),
            #[cfg(feature = "vulkan")]
            choice: None,
        }
    }

    /// Every device of this machine. Without a Vulkan driver there is one entry for Vulkan, which says so.
    pub fn list() -> Vec<DeviceInfo> {
        let devices = [DeviceInfo::new(DeviceId::Cpu, Cpu::new(None).map(|cpu| cpu.describe()))].into_iter();
        #[cfg(feature = "vulkan")]
        let devices = devices.chain(crate::vulkan::list());
        #[cfg(feature = "reference")]
        let devices = devices.chain([DeviceInfo::new(DeviceId::Reference, Ok(Reference.description()))]);
        devices.collect()
    }

    /// Which device this is. It is never [`DeviceId::Auto`], and a Vulkan device has its number.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Fails if the device belongs to a process that this one was forked from.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.backend.check_process()
    }

    /// The processor that prepares a model for this device.
    pub(crate) fn host(&self) -> Result<Cpu> {
        match &self.host {
            Host::Open(cpu) => Ok(cpu.clone()),
            Host::Threads(threads) => Cpu::new(*threads),
        }
    }
}

/// Without Vulkan there is nothing for `auto` to choose between.
#[cfg(not(feature = "vulkan"))]
mod no_choice {
    use super::{Device, DeviceId, DeviceOptions, Result};

    impl DeviceOptions {
        pub(crate) fn check_without_vulkan(&self, _: DeviceId) -> Result<()> {
            Ok(())
        }
    }

    impl Device {
        pub(crate) fn can_be_replaced(&self) -> bool {
            false
        }

        pub(crate) fn or_next<T>(&self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
            work(self)
        }

        /// The GPUs that `auto` passed over. This build looks at none.
        pub fn passed_over(&self) -> &[String] {
            &[]
        }

        /// Why `auto` took this device. This build gives no reason, since it has no choice.
        pub fn reason(&self) -> Option<String> {
            None
        }

        #[cfg(feature = "internal")]
        #[doc(hidden)]
        #[must_use]
        pub fn named(&self) -> Self {
            self.clone()
        }
    }
}

/// Devices are equal if a tensor that stays on one can be used on the other.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.backend.is_same(&*other.backend)
    }
}

impl Eq for Device {}

/// Shows the device's id and make.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.backend.description())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Vulkan(None) => f.pad("vulkan"),
            Self::Vulkan(Some(index)) => f.pad(&format!("vulkan:{index}")),
            Self::Reference => f.pad("reference"),
        }
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once(':') {
            None if text == "auto" => Self::Auto,
            None if text == "cpu" => Self::Cpu,
            None if text == "vulkan" => Self::Vulkan(None),
            None if text == "reference" => Self::Reference,
            Some(("vulkan", number)) => Self::Vulkan(Some(
                number.parse().map_err(|_| error!(Argument, "expected a number after `vulkan:`, got `{number}`"))?,
            )),
            _ => bail!(Argument, "expected auto, cpu, vulkan, vulkan:N or reference, got `{text}`"),
        })
    }
}
