//! Tensors that stay on the device, also an application's own.
#![allow(unsafe_code)]

use std::sync::Arc;

use ash::vk::{self, Handle};
use itertools::Itertools;
use vitric_conform::{Case, Data};
use vitric_ir::{Binary, DType, DeviceMemory, ErrorKind, Executor, Transfer, Type};
use vitric_vulkan::{Gpu, Limits, Options, Storage, VulkanHandles};

use crate::shim::{install, state};
use crate::support::Validated;

/// A function of two rows of four words, and as many rows as there are.
fn pairwise(gpu: &Gpu, function: Binary) -> Box<dyn Executor> {
    let case = Case::new("pairwise", Data::Whole, |b| {
        let rows = b.symbol(0, 1000);
        let ty = Type::new(DType::I32, vec![b.graph().symbol(rows), 4.into()]);
        let operands = [b.input("a", ty.clone())?, b.input("b", ty)?];
        Ok(vec![b.map(function, &operands)?])
    });
    gpu.compile(&case.graph).unwrap().instantiate().unwrap()
}

fn upload(gpu: &Gpu, words: &[i32]) -> Arc<dyn DeviceMemory> {
    gpu.upload(size_of_val(words), &mut |bytes| bytes.copy_from_slice(bytemuck::cast_slice(words))).unwrap()
}

fn download(memory: &Arc<dyn DeviceMemory>) -> Vec<i32> {
    let mut words = vec![0; memory.size() / 4];
    memory.download(bytemuck::cast_slice_mut(&mut words)).unwrap();
    words
}

/// The result for a tensor on the device and a number from the host.
fn apply(model: &mut dyn Executor, x: &Arc<dyn DeviceMemory>, number: i32) -> Arc<dyn DeviceMemory> {
    model.input_from(0, x).unwrap();
    bytemuck::cast_slice_mut(model.input(1, x.size()).unwrap()).fill(number);
    model.run(&mut [x.size() as i64 / 16], Transfer::Keep).unwrap();
    model.kept_output(0, x.size()).unwrap()
}

#[test]
fn results_pass_between_calls_and_models_and_stay_as_they_were() {
    for (limits, storage) in [(None, Storage::Buffer), (Some(Limits::Minimum), Storage::Texture)] {
        let gpu = Validated::open(Options { limits, storage, ..Options::default() });
        let (mut add, mut multiply) = (pairwise(&gpu, Binary::Add), pairwise(&gpu, Binary::Mul));
        for rows in [1, 300, 0, 7] {
            let mut all = vec![upload(&gpu, &(0..4 * rows).collect_vec())];
            for _ in 0..5 {
                let sum = apply(&mut *add, &all[all.len() - 1], 1);
                all.push(apply(&mut *multiply, &sum, 2));
            }
            for (step, tensor) in all.iter().enumerate() {
                assert_eq!(download(tensor), (0..4 * rows).map(|x| ((x + 2) << step) - 2).collect_vec());
            }
            multiply.output_into(0, &all[0]).unwrap();
            assert_eq!(download(&all[0]), download(&all[5]));
        }
    }
}

#[test]
fn a_loop_on_the_device_reuses_its_buffers_and_reads_nothing_back() {
    let (_turn, options) = install();
    state().incoherent = true;
    let gpu = Validated::open(Options { limits: Some(Limits::Minimum), ..options });
    let (mut add, mut x) = (pairwise(&gpu, Binary::Add), upload(&gpu, &[0; 4]));
    for step in 0..50 {
        if step == 5 {
            state().calls.clear();
        }
        x = apply(&mut *add, &x, 3);
    }
    assert_eq!(["vkCreateBuffer", "vkInvalidateMappedMemoryRanges"].map(|call| state().count(call)), [0, 0]);
    assert_eq!(download(&x), [150; 4]);
}

#[test]
fn memory_of_another_device_or_size_is_refused() {
    let (ours, theirs) = (Validated::new(), Validated::new());
    let mut add = pairwise(&ours, Binary::Add);
    apply(&mut *add, &upload(&ours, &[1; 4]), 1);
    let on_host: Arc<dyn DeviceMemory> = Arc::new(vec![0u8; 16]);
    let refused = [
        add.input_from(0, &upload(&theirs, &[1; 4])),
        add.input_from(0, &on_host),
        add.output_into(0, &upload(&ours, &[1; 8])),
    ];
    assert_eq!(refused.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Argument; 3]);
}

#[test]
fn an_application_lends_its_device_and_buffers() {
    // SAFETY: this is an application that follows Vulkan's rules, and drops all that it lent to before it ends.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None).unwrap();
        let physical = instance.enumerate_physical_devices().unwrap()[0];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let mut features = vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true);
        let plain = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let info = plain.push_next(&mut features);
        let device = instance.create_device(physical, &info, None).unwrap();

        let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let buffer = device.create_buffer(&vk::BufferCreateInfo::default().size(64).usage(usage), None).unwrap();
        let mappable = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let types = instance.get_physical_device_memory_properties(physical).memory_types;
        let allocation = vk::MemoryAllocateInfo::default()
            .allocation_size(device.get_buffer_memory_requirements(buffer).size)
            .memory_type_index(types.iter().position(|it| it.property_flags.contains(mappable)).unwrap() as u32);
        let memory = device.allocate_memory(&allocation, None).unwrap();
        device.bind_buffer_memory(buffer, memory, 0).unwrap();
        let words = device.map_memory(memory, 0, 64, vk::MemoryMapFlags::empty()).unwrap().cast::<[i32; 16]>();
        words.write(std::array::from_fn(|at| at as i32));

        let handles = VulkanHandles {
            get_instance_proc_addr: entry.static_fn().get_instance_proc_addr as _,
            instance: instance.handle().as_raw() as _,
            physical_device: physical.as_raw() as _,
            device: device.handle().as_raw() as _,
            create_info: std::ptr::from_ref(&info).cast(),
            queue: device.get_device_queue(0, 0).as_raw() as _,
            queue_family: 0,
        };
        let without = VulkanHandles { create_info: std::ptr::from_ref(&plain).cast(), ..handles };
        assert!(Gpu::borrow(&without, &Options::default()).err().unwrap().to_string().contains("bufferDeviceAddress"));
        {
            let gpu = Gpu::borrow(&handles, &Options::default()).unwrap();
            assert!(!gpu.hardware().int64 && !gpu.hardware().float16 && gpu.hardware().subgroup.is_none());
            let [source, target] = [4, 40].map(|offset| gpu.borrow_buffer(buffer.as_raw(), offset, 16).unwrap());
            let mut multiply = pairwise(&gpu, Binary::Mul);
            apply(&mut *multiply, &source, 100);
            multiply.output_into(0, &target).unwrap();
        }
        assert_eq!(words.read(), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 100, 200, 300, 400, 14, 15]);
        device.destroy_buffer(buffer, None);
        device.free_memory(memory, None);
        device.destroy_device(None);
        instance.destroy_instance(None);
    }
}
