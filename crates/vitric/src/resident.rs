//! Tensors that stay on a device between calls and between models.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, MutexGuard, Weak};

use vitric_fork::Lock;
use vitric_ir::{DType, DeviceMemory, Dim, Error, Executor, Result, Type, ensure, error};

use crate::dlpack::{DEVICE_VULKAN, DLDevice, DLTensor, RawTensor};
use crate::host::{HostTensor, check_narrow};
use crate::state::dense_copy;
use crate::{Argument, Device, DeviceId, Tensor, TensorView};

/// A dense, row-major tensor on a device. Any function on that device takes it without a trip through the host.
///
/// A clone is cheap, and is the same tensor: a call that has one as a destination changes them all.
///
/// ```
/// # use vitric::{Device, Model, TensorView};
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// let device = Device::auto()?;
/// let mut classify = Model::load("examples/digits/digits.pt2")?.compile(&device)?.instantiate()?;
/// let picture = device.upload(TensorView::new(&[0.0f32; 64], &[1, 1, 8, 8])?)?;
/// let outputs = classify.call_on_device(&[(&picture).into()])?;
/// assert_eq!(outputs[0].download()?.shape()[0], 1);
/// # Ok::<(), vitric::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceTensor(Arc<Resident>);

struct Resident {
    device: Device,
    dtype: DType,
    shape: Vec<usize>,
    /// The shape again, as DLPack wants it.
    signed: Vec<i64>,
    memory: Memory,
}

enum Memory {
    /// There is no tensor if the process was forked while another thread was using it.
    Host(Lock<Option<Tensor>>),
    Gpu(Arc<dyn DeviceMemory>),
}

/// The tensors on GPUs that have been given out through DLPack, by their handles. A handle that comes back is looked
/// up and never followed, so another library's Vulkan tensor is an error and no more.
static HANDLES: Lock<BTreeMap<usize, Weak<Resident>>> = Lock::unused();

fn handles() -> MutexGuard<'static, BTreeMap<usize, Weak<Resident>>> {
    HANDLES.lock()
}

fn using<T>(tensor: &Lock<Option<Tensor>>, work: impl FnOnce(&mut Tensor) -> Result<T>) -> Result<T> {
    let lost = || error!(Device, "the tensor was in use when this process was forked; upload it again");
    work(tensor.lock().as_mut().ok_or_else(lost)?)
}

impl Drop for Resident {
    fn drop(&mut self) {
        if let Memory::Gpu(_) = self.memory {
            handles().remove(&std::ptr::from_ref(self).addr());
        }
    }
}

impl Device {
    /// A copy of a tensor that stays on this device.
    pub fn upload(&self, tensor: TensorView<'_>) -> Result<DeviceTensor> {
        self.upload_host(tensor.dtype, tensor.shape, HostTensor::of(tensor)?)
    }

    /// As [`Self::upload`], for a DLPack tensor in host memory.
    pub fn upload_raw(&self, tensor: RawTensor<'_>) -> Result<DeviceTensor> {
        let given = tensor.fields().dtype;
        let dtype = given.dtype().ok_or_else(|| Error::type_error(format!("vitric has no dtype {given}")))?;
        ensure!(tensor.fields().device == DLDevice::CPU, Argument, "only a tensor on the host can be uploaded");
        let shape: Vec<usize> = tensor.shape()?.iter().map(|size| size as usize).collect();
        self.upload_host(dtype, &shape, tensor.on_host(dtype, self.id())?)
    }

    fn upload_host(&self, dtype: DType, shape: &[usize], source: HostTensor<'_>) -> Result<DeviceTensor> {
        let mut checked = Ok(());
        let mut fill = |dense: &mut [u8]| {
            source.copy_to(dense);
            checked = check_narrow(dtype, dense);
        };
        let tensor = if self.backend.has_own_memory() {
            DeviceTensor::on_gpu(self, dtype, shape, self.backend.upload(source.dense_bytes(), &mut fill)?)
        } else {
            let mut copy = Tensor::zeros(dtype, shape)?;
            fill(copy.bytes_mut());
            DeviceTensor::on_host(self, copy)
        };
        checked.map(|()| tensor)
    }

    /// What DLPack calls the memory that this device's tensors stay in.
    pub(crate) fn dlpack(&self) -> DLDevice {
        match self.id() {
            DeviceId::Vulkan(Some(index)) => DLDevice { device_type: DEVICE_VULKAN, device_id: index as i32 },
            _ => DLDevice::CPU,
        }
    }
}

impl DeviceTensor {
    fn new(device: &Device, dtype: DType, shape: Vec<usize>, memory: Memory) -> Self {
        let signed = shape.iter().map(|&size| Dim::from(size).offset()).collect();
        Self(Arc::new(Resident { device: device.clone(), dtype, shape, signed, memory }))
    }

    pub(crate) fn on_host(device: &Device, tensor: Tensor) -> Self {
        Self::new(device, tensor.dtype(), tensor.shape().to_vec(), Memory::Host(Lock::new(Some(tensor))))
    }

    /// `memory` must be of the Vulkan `device`, and of just this tensor's size.
    pub(crate) fn on_gpu(device: &Device, dtype: DType, shape: &[usize], memory: Arc<dyn DeviceMemory>) -> Self {
        Self::new(device, dtype, shape.to_vec(), Memory::Gpu(memory))
    }

    /// The tensor that a DLPack tensor on a GPU stands for. That may show all of its elements in another shape.
    pub(crate) fn of_handle(raw: RawTensor<'_>) -> Result<Self> {
        let fields = raw.fields();
        let shape = raw.shape()?;
        ensure!(!fields.data.is_null(), Argument, "the data is null");
        let known = handles().get(&fields.data.addr()).and_then(Weak::upgrade);
        let own = known.ok_or_else(|| error!(Argument, "its data is not a live device tensor of vitric's"))?;
        let elements = shape.iter().fold(1, i64::saturating_mul);
        let whole =
            fields.dtype == own.dtype.into() && elements == own.signed.iter().fold(1, |a: i64, &b| a.saturating_mul(b));
        ensure!(whole, Argument, "its data is a tensor of {}{:?}", own.dtype, own.shape);
        let plain = fields.byte_offset == 0 && raw.is_row_major()?;
        ensure!(plain, Argument, "a tensor on a GPU must be in row-major order, with a byte offset of 0");
        Ok(Self(own))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// A copy in host memory.
    pub fn download(&self) -> Result<Tensor> {
        match &self.0.memory {
            Memory::Host(tensor) => using(tensor, |tensor| tensor.view().to_tensor()),
            Memory::Gpu(memory) => {
                let mut copy = Tensor::zeros(self.dtype(), self.shape())?;
                memory.download(copy.bytes_mut()).map(|()| copy)
            }
        }
    }

    /// Overwrites it with a tensor of its dtype and shape.
    pub fn write<'a>(&self, value: impl Into<Argument<'a>>) -> Result<()> {
        let value = value.into();
        let ty = Type::new(self.dtype(), self.shape().iter().map(|&it| it.into()).collect());
        let copy = dense_copy(&value, &ty, self.shape(), self.device());
        self.overwrite(copy.map_err(|error| error.at(format_args!("expected {ty}, got {value}")))?.bytes())
    }

    /// The tensor as DLPack describes it, for as long as it or a clone lives. On a GPU, `data` is a handle that only
    /// vitric's own functions can use.
    pub fn dlpack(&self) -> DLTensor {
        let data = match &self.0.memory {
            Memory::Host(tensor) => {
                using(tensor, |tensor| Ok(tensor.bytes_mut().as_mut_ptr().cast())).unwrap_or(std::ptr::null_mut())
            }
            Memory::Gpu(_) => {
                handles().insert(Arc::as_ptr(&self.0).addr(), Arc::downgrade(&self.0));
                Arc::as_ptr(&self.0).cast_mut().cast()
            }
        };
        DLTensor {
            data,
            device: self.device().dlpack(),
            ndim: self.0.signed.len() as i32,
            dtype: self.dtype().into(),
            shape: self.0.signed.as_ptr().cast_mut(),
            strides: std::ptr::null_mut(),
            byte_offset: 0,
        }
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        matches!(self.0.memory, Memory::Gpu(_))
    }

    /// Addresses that overlap those of another tensor just if the two share memory.
    pub(crate) fn span(&self) -> Range<usize> {
        let (start, length) = match &self.0.memory {
            Memory::Host(tensor) => {
                using(tensor, |tensor| Ok((tensor.bytes().as_ptr().addr(), tensor.bytes().len()))).unwrap_or_default()
            }
            Memory::Gpu(memory) => (Arc::as_ptr(&self.0).addr(), memory.size().min(1)),
        };
        start..start + length
    }

    /// Makes it an input of the next run.
    pub(crate) fn load(&self, executor: &mut dyn Executor, input: usize) -> Result<()> {
        match &self.0.memory {
            Memory::Host(tensor) => using(tensor, |tensor| {
                executor.input(input, tensor.bytes().len()).map(|dense| dense.copy_from_slice(tensor.bytes()))
            }),
            Memory::Gpu(memory) => executor.input_from(input, memory),
        }
    }

    /// Has the next run write into it, as an input that the model changes, if it can.
    pub(crate) fn lend(&self, executor: &mut dyn Executor, input: usize) -> Result<bool> {
        if let Memory::Gpu(memory) = &self.0.memory { executor.update_in(input, memory) } else { Ok(false) }
    }

    /// Overwrites it with as many bytes.
    pub(crate) fn overwrite(&self, dense: &[u8]) -> Result<()> {
        match &self.0.memory {
            Memory::Host(tensor) => using(tensor, |tensor| {
                tensor.bytes_mut().copy_from_slice(dense);
                Ok(())
            }),
            Memory::Gpu(memory) => {
                let copy = vitric_ir::Tensor::filled(DType::U8, vec![dense.len()], |own| own.copy_from_slice(dense));
                self.device().backend.write(&[(memory, &copy)])
            }
        }
    }

    /// Overwrites it with an output of the last run, which has its size.
    pub(crate) fn store(&self, executor: &mut dyn Executor, output: usize) -> Result<()> {
        match &self.0.memory {
            Memory::Host(tensor) => using(tensor, |tensor| {
                let dense = tensor.bytes_mut();
                dense.copy_from_slice(executor.output(output, dense.len()));
                Ok(())
            }),
            Memory::Gpu(memory) => executor.output_into(output, memory),
        }
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype(), self.shape(), self.device().id())
    }
}
