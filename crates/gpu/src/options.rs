//! What a caller may choose about a GPU back end.

use std::{
    num::NonZero,
    sync::{Arc, atomic::AtomicBool},
};

use splashdown_kernels::Reuse;

use crate::{adapter::Adapter, limits::Limits};

/// How a [`Gpu`](crate::Gpu) works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GpuOptions {
    /// By default, [`Adapter::preferred`].
    pub adapter: Option<Adapter>,
    /// The threads that read weights. By default, one for each core.
    pub threads: Option<NonZero<usize>>,
    /// Whether convolutions multiply in float16. Tensors, norms and attention stay in float32.
    pub half_precision: bool,
    /// Whether to keep transformed kernels between runs. The weights as read always stay.
    pub reuse: Reuse,
    /// Bytes of the device's memory that a run may take, weights included.
    pub memory_limit: Option<usize>,
    /// Whether to keep the table that [`Backend::profile`](splashdown_kernels::Backend::profile)
    /// gives. It waits for each step to end.
    pub profile: bool,
    /// Raising this flag stops a run at its next submission.
    pub interrupt: Option<Arc<AtomicBool>>,
    #[doc(hidden)]
    pub limits: Limits,
}
