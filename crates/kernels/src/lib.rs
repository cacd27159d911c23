//! Tensors, a small operator graph, and its SIMD back end.
//!
//! A model builds a [`Graph`] of plain operators whose weights are only names. A [`Backend`] finds
//! their values in a [`Weights`] source, fuses the operators, and runs them on opaque [`Tensor`]s.
//! [`Array`]s carry numbers in and out. [`Cpu`] is the back end that this crate provides.
//!
//! ```
//! use std::{collections::HashMap, sync::Arc};
//! use splashdown_kernels::{Activation, Array, Backend, Conv, Cpu, CpuOptions, Graph, Window};
//!
//! let pixels = Array::new([1, 1, 2, 2], vec![1.0, -2.0, 3.0, -4.0])?;
//!
//! let graph = Graph::new();
//! let kernel = graph.weight("double", &[1, 1, 1, 1]);
//! let x = graph.input(pixels.shape());
//! graph.output(x.activate(Activation::Relu).conv(Conv::new(Window::Point, kernel)));
//!
//! let weights = HashMap::from([("double".to_owned(), Arc::new(vec![2.0]))]);
//! let cpu = Cpu::new(Arc::new(weights), CpuOptions::default())?;
//! let outputs = cpu.run(&graph, vec![cpu.upload(&pixels)?])?;
//! assert_eq!(cpu.download(&outputs[0])?.values(), [2.0, 0.0, 6.0, 0.0]);
//! # Ok::<(), splashdown_kernels::Error>(())
//! ```

mod array;
mod backend;
mod cpu;
mod error;
mod graph;
#[doc(hidden)]
pub mod plan;

pub use array::{Array, Shape};
pub use backend::{Backend, Reuse, Tensor, Weights};
#[doc(hidden)]
pub use cpu::RightFactor;
pub use cpu::{Cpu, CpuOptions, Gradients, Isa};
pub use error::{Error, Result};
pub use graph::{Activation, Conv, Graph, Padding, Value, Weight, Window};
