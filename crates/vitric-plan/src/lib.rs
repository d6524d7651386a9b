//! Internal to vitric: fusion into kernels, their order and the memory plan.
