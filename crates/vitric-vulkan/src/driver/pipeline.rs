//! Compiled shaders.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ash::vk;
use vitric_ir::Result;

use super::{Device, failed};

/// A compute pipeline with the device's one layout.
pub struct Pipeline {
    device: Arc<Device>,
    pub(super) raw: vk::Pipeline,
}

impl Pipeline {
    /// Compiles a module that was generated for this device.
    pub fn new(device: &Arc<Device>, words: &[u32]) -> Result<Self> {
        device.compiled.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the generator makes valid SPIR-V that uses only the features that the device was opened with.
        let module =
            unsafe { device.raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(words), None) }
                .map_err(failed("load a kernel"))?;
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(subgroup) = device.physical.hardware.subgroup {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if device.physical.subgroups_vary {
                size.required_subgroup_size = subgroup as u32;
                stage = stage.push_next(&mut size);
            }
        }
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(device.layout);
        // SAFETY: all that `info` names is alive, and a pipeline does not need its module afterwards.
        let made = unsafe {
            let made = device.raw.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.raw.destroy_shader_module(module, None);
            made
        };
        let raw = made.map_err(|(_, code)| failed("compile a kernel")(code))?[0];
        Ok(Self { device: device.clone(), raw })
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: every submission has been waited for.
        unsafe { self.device.raw.destroy_pipeline(self.raw, None) };
    }
}
