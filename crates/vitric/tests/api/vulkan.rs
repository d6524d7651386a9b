//! The options of a Vulkan device, and an application's own.
#![allow(unsafe_code)]

use ash::vk::{self, Handle};
use vitric::{
    DType, Device, DeviceId, DeviceOptions, DeviceTensor, ErrorKind, Limits, Storage, TensorView, VulkanHandles,
};

use crate::{digits, function, negation, pictures};

#[test]
fn a_device_that_is_opened_again_with_the_same_options_is_the_same() {
    let open = |options: DeviceOptions| Device::open_with(DeviceId::Vulkan(None), &options).unwrap();
    let first = open(DeviceOptions::default());
    assert_eq!(first, open(DeviceOptions::default()));
    assert_ne!(first, open(DeviceOptions::default().limits(Limits::Mali)));
}

#[test]
fn limits_and_textures_are_refused_where_they_mean_nothing() {
    for options in
        [DeviceOptions::default().limits(Limits::Minimum), DeviceOptions::default().storage(Storage::Texture)]
    {
        assert_eq!(Device::open_with(DeviceId::Cpu, &options).unwrap_err().kind(), ErrorKind::Argument);
    }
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
        let words = device.map_memory(memory, 0, 64, vk::MemoryMapFlags::empty()).unwrap().cast::<[f32; 16]>();
        words.write(std::array::from_fn(|at| at as f32));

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
        let error = Device::from_vulkan(&without, &DeviceOptions::default()).unwrap_err();
        assert!(error.to_string().contains("bufferDeviceAddress"), "{error}");
        {
            let lent = Device::from_vulkan(&handles, &DeviceOptions::default()).unwrap();
            let tensor = |offset| DeviceTensor::from_vulkan_buffer(&lent, buffer.as_raw(), offset, DType::F32, &[1, 3]);
            let [x, mut minus, mut same] = [4, 32, 48].map(|offset| tensor(offset).unwrap());
            function(&negation(), &lent)
                .call_into(&[(&x).into()], &mut [(&mut minus).into(), (&mut same).into()])
                .unwrap();
            assert_eq!(minus.download().unwrap().view().to_f64(), [-1.0, -2.0, -3.0]);
            // Its labels are of `i64`, which the application has not enabled.
            let mut classify = function(&digits(), &lent);
            let outputs = classify.call(&[TensorView::new(&pictures(2), &[2, 1, 8, 8]).unwrap().into()]).unwrap();
            assert_eq!(outputs.get("digit").unwrap().as_slice::<i64>().unwrap(), [1, 0]);
        }
        assert_eq!(words.read().map(|word| word as i32), [0, 1, 2, 3, 4, 5, 6, 7, -1, -2, -3, 11, 1, 2, 3, 15]);
        device.destroy_buffer(buffer, None);
        device.free_memory(memory, None);
        device.destroy_device(None);
        instance.destroy_instance(None);
    }
}
