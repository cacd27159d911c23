//! Small arrays that a view needs whole, such as factors and scales.

use std::sync::{Arc, Mutex};

use splashdown_base::{Result, parallel::lock};

/// A value that is loaded when the first block of a leaf passes, and dropped after the last. So
/// only the leaves that are under way hold theirs in memory.
pub(crate) struct WhileRead<T> {
    elements: usize,
    /// The value, and how many of the leaf's elements have yet to pass.
    held: Mutex<Option<(Arc<T>, usize)>>,
}

impl<T> WhileRead<T> {
    /// For a leaf of so many `elements`.
    pub fn new(elements: usize) -> Self {
        WhileRead { elements, held: Mutex::new(None) }
    }

    /// Lends `work` the value for a block of `count` elements.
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
