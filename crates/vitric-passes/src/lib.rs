//! Internal to vitric: rewrites from graph to graph.
