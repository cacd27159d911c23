//! Small arrays that a view needs whole, such as factors and scales.

use std::sync::{Arc, Mutex};

use splashdown_base::{Result, parallel::lock};

/// A value that is loaded for a leaf's first block and dropped after its last, so that only the
/// leaves that are being read hold one in memory.
pub(crate) struct WhileRead<T> {
    elements: usize,
    /// The value, and how many of the leaf's elements are still to be read.
    held: Mutex<Option<(Arc<T>, usize)>>,
}

impl<T> WhileRead<T> {
    pub fn new(elements: usize) -> Self {
        WhileRead { elements, held: Mutex::new(None) }
    }

    /// Calls `work` with the value, for a block of `count` elements.
    pub fn with(
        &self,
        count: usize,
        load: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&T),
    ) -> Result<()> {
        let mut held = lock(&self.held);
        let (value, left) = match held.take() {
            Some(loaded) => loaded,
            None => (Arc::new(load()?), self.elements),
        };
        *held = (left > count).then(|| (value.clone(), left - count));
        drop(held);
        work(&value);
        Ok(())
    }
}
