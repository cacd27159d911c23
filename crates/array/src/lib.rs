//! Lazy arrays, and reading many of them in one pass.
//!
//! A [`Leaf`] of a [`Tree`] holds a [`LazyArray`]: a dtype, a shape, and an [`ArraySource`] that
//! knows where the elements are. A format's source knows the stored chunks. A view's source, such
//! as a slice or a transposition, only knows the array below it. A [`Reader`] reads leaves.
//!
//! # Regions go down, and blocks come up
//!
//! A compressed chunk can be gigabytes long, and can only be decoded from its start. So nothing
//! here asks for an element and waits for it. A read has two phases instead.
//!
//! While it is **planned**, each leaf is asked for a [`Region`], and is given a [`BlockSink`] for
//! the elements. A view works out which region of the array below it holds those elements. It asks
//! that array in turn, with a sink of its own that will undo the difference. At the bottom, the
//! format adds each stored [`Chunk`] that the region touches to the [`ReadPlan`]. The plan lists a
//! chunk once, however many leaves want a part of it.
//!
//! While it **runs**, threads take chunks from the plan and decode each from start to end. A
//! [`BlockEmitter`] cuts the decoded stream into [`Block`]s of about 1 MiB, and gives each sink the
//! part that it asked for. The block rises through the views' sinks, and each changes its region,
//! its bytes or both. So blocks arrive in the order in which they are stored, which is seldom the
//! leaf's own order. A reader that needs another order gathers them into tiles, which wait on the
//! disk if memory is short.
//!
//! # One leaf, worked through
//!
//! A stored kernel has the shape `[4, 3, 8]`, with its three layers on the middle axis, and lies in
//! two chunks of `[2, 3, 8]`. The leaf to read is layer 1, transposed: `kernel[:, 1, :].T`.
//!
//! | Array | Shape | The region that goes down | The first chunk's block, coming up |
//! |---|---|---|---|
//! | Transposed | `[8, 4]` | `[0:8, 0:4]` | `[0:8, 0:2]`, with its bytes rearranged |
//! | Reshaped | `[4, 8]` | `[0:4, 0:8]` | `[0:2, 0:8]`, the same bytes |
//! | Sliced | `[4, 1, 8]` | `[0:4, 0:1, 0:8]` | `[0:2, 0:1, 0:8]`, the same bytes |
//! | Stored | `[4, 3, 8]` | `[0:4, 1:2, 0:8]` | `[0:2, 1:2, 0:8]`, cut from the chunk |
//!
//! If layers 0 and 2 are read in the same call, they add their own sinks to the same two chunks,
//! and each chunk is still decoded once.
//!
//! ```
//! use splashdown_array::{Key, Leaf, Region};
//!
//! let values = (0..96).map(|index| index as f32).collect();
//! let kernel = Leaf::from_f32(Key::split("kernel"), &[4, 3, 8], values)?;
//! let layer = kernel.array()?.slice(&Region::from_ranges([0..4, 1..2, 0..8]))?;
//! let view = layer.reshape(&[4, 8])?.transpose(&[1, 0])?;
//! assert_eq!(kernel.with_array(view).read_f32()?[..5], [8.0, 32.0, 56.0, 80.0, 9.0]);
//! # Ok::<(), splashdown_base::Error>(())
//! ```
//!
//! # Several arrays in step
//!
//! [`LazyArray::zip`] makes one array out of the same elements of several, as an average or a merge
//! does. It plans every input, and gathers their blocks into tiles. The thread that completes a
//! tile combines it and sends it on. So that few tiles wait, the chunks that hold the same elements
//! are decoded side by side, each input on a thread of its own, and a thread that gets ahead
//! pauses. Where inputs are stored in different orders that cannot help, and the tiles wait on the
//! disk. Either way each chunk is decoded once.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

mod codec;
mod dtype;
pub mod limits;
pub mod parse;
mod pool;
mod read;
mod region;
mod simd;
mod source;
mod tree;
mod view;

pub use codec::{Codec, Encoding, PlaneEncoder, ZipMember, check_length, explain};
pub use dtype::{DType, Number, commonest_float, nonfinite};
pub use read::{ChunkCache, Positions, Reader};
pub use region::{Block, Grid, Region, boxes_of, contiguous_strides, gather, gather_signed};
pub use simd::vectorized;
pub use source::{ArraySource, BlockSink, LazyArray, SharedSink, shared_shape, sink_fn};
pub use source::{BlockEmitter, Chunk, Decode, Event, Fill, PlainBytes, ReadPlan};
pub use splashdown_storage::{HUGE_PAGE_BYTES, advise_huge_pages};
pub use tree::{Container, Key, KeyRef, Kind, Leaf, Path, Tree, join};
pub use view::{axis, cast};
