//! Internal to vitric: runs a plan on the CPU.
