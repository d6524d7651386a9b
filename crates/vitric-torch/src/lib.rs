//! Internal to vitric: the .pt2 reader and the lowering of ATen operators.
