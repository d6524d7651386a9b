//! What `auto` chooses: the best GPU that opens, is no plainly weaker than the CPU and can run the model, or else the CPU.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use vitric_cpu::Cpu;
use vitric_ir::{ErrorKind, Result};
use vitric_vulkan::{Adapter, AdapterKind, Driver};

use crate::{Device, DeviceId, DeviceOptions};

/// A processor's clock is about so many times as fast as an integrated GPU's.
const CLOCK_RATIO: usize = 2;

/// How `auto` came to a device, and what is left if that cannot run a model.
#[derive(Clone)]
pub(crate) struct Choice {
    options: DeviceOptions,
    /// The GPUs that come next, the best first.
    waiting: Vec<Adapter>,
    /// Each GPU before, with what speaks against it.
    passed_over: Vec<String>,
}

/// The adapters by their kind, the best first, and then by their size.
pub(crate) fn ranked(adapters: Vec<Adapter>) -> Vec<Adapter> {
    let rank = |adapter: &Adapter| match adapter.kind {
        AdapterKind::Discrete => 0,
        AdapterKind::Integrated => 1,
        AdapterKind::Other => 2,
        AdapterKind::Software => 3,
    };
    adapters.into_iter().sorted_by_key(|adapter| (rank(adapter), Reverse(adapter.lanes))).collect()
}

/// Why a GPU is not worth opening beside a processor with so many lanes, if it is not.
fn objection(adapter: &Adapter, cpu_lanes: usize) -> Option<String> {
    let is_weak = |&lanes: &usize| adapter.kind == AdapterKind::Integrated && lanes < CLOCK_RATIO * cpu_lanes;
    let weakness = adapter.lanes.filter(is_weak).map(|lanes| {
        format!("it is weaker than the CPU, with {lanes} multiply-adds a cycle against {cpu_lanes} at a faster clock")
    });
    adapter.unusable.clone().or(weakness)
}

impl Choice {
    /// The first device for any model.
    pub fn first(options: &DeviceOptions) -> Result<Device> {
        // The drivers stay started until the device is open.
        let driver = Driver::start().ok();
        let adapters = driver.as_ref().and_then(|driver| driver.adapters().ok()).unwrap_or_default();
        let waiting = ranked(adapters).into_iter().filter(|adapter| adapter.kind != AdapterKind::Software).collect();
        Self { options: options.clone(), waiting, passed_over: Vec::new() }.next()
    }

    fn pass_over(&mut self, id: DeviceId, description: &str, why: impl std::fmt::Display) {
        self.passed_over.push(format!("{id} ({description}): {why}"));
    }

    fn next(mut self) -> Result<Device> {
        // Limits and textures ask for a GPU, however weak it is.
        let cpu_lanes = if self.options.need_vulkan() { 0 } else { Cpu::lanes(self.options.thread_count()?) };
        while !self.waiting.is_empty() {
            let adapter = self.waiting.remove(0);
            let id = DeviceId::Vulkan(Some(adapter.index));
            let opened = match objection(&adapter, cpu_lanes) {
                Some(objection) => Err(objection),
                None => Device::open_with(id, &self.options).map_err(|error| error.to_string()),
            };
            match opened {
                Ok(device) => return Ok(self.attached_to(device)),
                Err(why) => self.pass_over(id, &adapter.name, why),
            }
        }
        self.options.check_without_vulkan(DeviceId::Auto)?;
        Ok(self.attached_to(Device::open_with(DeviceId::Cpu, &self.options)?))
    }

    fn attached_to(&self, mut device: Device) -> Device {
        device.choice = Some(Arc::new(self.clone()));
        device
    }
}

impl Device {
    /// Whether `auto` would take another device for a model that this one cannot run.
    pub(crate) fn can_be_replaced(&self) -> bool {
        let has_next = |choice: &Arc<Choice>| !(choice.waiting.is_empty() && choice.options.need_vulkan());
        self.id() != DeviceId::Cpu && self.choice.as_ref().is_some_and(has_next)
    }

    /// The same device as if the user had named it, so that it is never replaced. It is for vitric's own crates.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    #[must_use]
    pub fn named(&self) -> Self {
        let mut device = self.clone();
        device.choice = None;
        device
    }

    /// Does `work` on this device or, if `auto` chose it and it lacks something, on the first that does not.
    pub(crate) fn or_next<T>(&self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        // A forked child cannot use its parent's GPU, and must not be given the CPU in its place unasked.
        self.check_process()?;
        let lacks = |kind| matches!(kind, ErrorKind::Unsupported | ErrorKind::Device);
        match (work(self), &self.choice) {
            (Err(error), Some(choice)) if self.can_be_replaced() && lacks(error.kind()) => {
                let mut choice = Choice::clone(choice);
                choice.pass_over(self.id(), &self.backend.description(), error);
                choice.next()?.or_next(work)
            }
            (outcome, _) => outcome,
        }
    }

    /// The GPUs that `auto` passed over to come to this device, each with the reason. It is for people to read.
    pub fn passed_over(&self) -> &[String] {
        self.choice.as_ref().map_or(&[], |choice| &choice.passed_over)
    }

    /// Why `auto` took this device, for people to read. A device that was named has no reason.
    pub fn reason(&self) -> Option<String> {
        self.choice.as_ref()?;
        Some(match self.passed_over() {
            [] if self.id() == DeviceId::Cpu => "Vulkan lists no GPU here".into(),
            [] => "it is the best GPU here".into(),
            others => format!("it passed over {}", others.iter().format("; and ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use vitric_ir::DType;

    use super::*;
    use crate::{Argument, LoadOptions, Model, TensorView};

    fn adapter(index: usize, kind: AdapterKind, lanes: Option<usize>) -> Adapter {
        Adapter { index, name: format!("GPU {index}"), driver: String::new(), kind, lanes, unusable: None }
    }

    #[test]
    fn only_a_small_integrated_gpu_is_weaker_than_the_cpu() {
        let ryzen = 12 * 8;
        let is_passed_over = |kind, lanes| objection(&adapter(0, kind, lanes), ryzen).is_some();
        assert!(is_passed_over(AdapterKind::Integrated, Some(2 * 64)));
        assert!(!is_passed_over(AdapterKind::Integrated, Some(7 * 64)));
        assert!(!is_passed_over(AdapterKind::Integrated, None));
        assert!(!is_passed_over(AdapterKind::Discrete, Some(2 * 64)));
    }

    #[test]
    fn the_largest_discrete_gpu_comes_first() {
        use AdapterKind::{Discrete, Integrated, Software};
        let all = [(Software, None), (Integrated, Some(9000)), (Discrete, Some(512)), (Discrete, Some(4096))];
        let all = all.into_iter().enumerate().map(|(index, (kind, lanes))| adapter(index, kind, lanes)).collect();
        assert_eq!(ranked(all).iter().map(|adapter| adapter.index).collect_vec(), [3, 2, 1, 0]);
    }

    fn negation(dtype: DType, elements: usize) -> Model {
        let ty = format!("!torch.vtensor<[{elements}],{dtype}>");
        let text = format!(
            "func.func @main(%x: {ty}) -> {ty} {{\n%y = torch.aten.neg %x : {ty} -> {ty}\nreturn %y : {ty}\n}}"
        );
        Model::from_mlir(text, &LoadOptions::default()).unwrap()
    }

    /// The first Vulkan device, without `f64`, as if `auto` had chosen it.
    fn chosen() -> Device {
        let gpu =
            Device::open_with(DeviceId::Vulkan(Some(0)), &DeviceOptions::default().limits(crate::Limits::Minimum));
        Choice { options: DeviceOptions::default(), waiting: Vec::new(), passed_over: Vec::new() }
            .attached_to(gpu.unwrap())
    }

    #[test]
    fn a_model_that_the_gpu_cannot_run_goes_to_the_cpu_and_says_why() {
        let device = chosen();
        assert_eq!(negation(DType::F32, 2).compile(&device).unwrap().device().id(), device.id());
        for (model, why) in [(negation(DType::F64, 2), "shaderFloat64"), (negation(DType::F32, 300 << 20), "bytes")] {
            let compiled = model.compile(&device).unwrap();
            assert_eq!(compiled.device().id(), DeviceId::Cpu);
            let reason = compiled.device().reason().unwrap();
            assert!(reason.contains("vulkan:0") && reason.contains(why), "{reason}");
        }
        let mut function = negation(DType::F64, 2).compile(&device).unwrap().instantiate().unwrap();
        let arguments: [Argument; 1] = [TensorView::new(&[1.5f64, -2.0], &[2]).unwrap().into()];
        assert_eq!(function.call(&arguments).unwrap().get("output0").unwrap().as_slice::<f64>().unwrap(), [-1.5, 2.0]);
    }

    #[test]
    fn a_named_device_is_never_replaced() {
        let named = chosen().named();
        assert_eq!(negation(DType::F64, 2).compile(&named).unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(named.reason(), None);
    }

    #[test]
    fn a_gpu_that_does_not_open_is_passed_over() {
        let waiting = vec![adapter(99, AdapterKind::Discrete, None), adapter(0, AdapterKind::Discrete, None)];
        let device = Choice { options: DeviceOptions::default(), waiting, passed_over: Vec::new() }.next().unwrap();
        assert_eq!(device.id(), DeviceId::Vulkan(Some(0)));
        assert!(matches!(device.passed_over(), [only] if only.contains("no Vulkan device 99")));
    }
}
