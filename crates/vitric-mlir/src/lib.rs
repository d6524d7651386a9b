//! Internal to vitric: MLIR's text syntax, without any dialect.
