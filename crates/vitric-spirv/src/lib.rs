//! Internal to vitric: turns kernels into SPIR-V.
