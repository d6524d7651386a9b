//! Runs PyTorch and TOSA models on any Vulkan GPU or on the CPU.
