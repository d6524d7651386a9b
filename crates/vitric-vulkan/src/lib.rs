//! Internal to vitric: runs a plan on a Vulkan device.
