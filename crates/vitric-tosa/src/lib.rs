//! Internal to vitric: TOSA files in and out.
