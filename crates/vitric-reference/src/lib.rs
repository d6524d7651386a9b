//! Internal to vitric: the plain interpreter that the fast devices are compared with.
