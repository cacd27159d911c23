//! Tensors, a small operator graph, and its SIMD back end.
