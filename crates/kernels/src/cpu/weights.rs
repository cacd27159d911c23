//! A model's weights: read, transformed, and kept for as long as that pays.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::{Arc, Mutex},
};

use super::{
    conv::{KernelLayout, Method},
    lock,
    memory::{Buffer, Pool},
    simd::{Vector, floats, floats_mut, lines_for},
};
use crate::{
    Result, Reuse, Weight, Weights,
    plan::{Plan, Step, check_weight},
};

/// A weight's values, if they are in memory. It is locked while they are being read.
type Entry = Arc<Mutex<Option<Arc<Values>>>>;

/// A weight's numbers, in C order.
pub struct Values {
    buffer: Buffer,
    count: usize,
}

impl Deref for Values {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &floats(&self.buffer)[..self.count]
    }
}

pub struct WeightCache {
    source: Arc<dyn Weights>,
    entries: Mutex<HashMap<String, Entry>>,
    kernels: Mutex<HashMap<(Weight, KernelLayout), Arc<Buffer>>>,
    /// The values' memory. Fresh pages would cost more than reading a weight into them.
    pub pool: Arc<Pool>,
}

impl WeightCache {
    pub fn new(source: Arc<dyn Weights>) -> Self {
        Self { source, entries: Mutex::default(), kernels: Mutex::default(), pool: Arc::default() }
    }

    pub fn values(&self, weight: &Weight) -> Result<Arc<Values>> {
        let entry = lock(&self.entries).entry(weight.name.clone()).or_default().clone();
        let mut entry = lock(&entry);
        let values = match &*entry {
            Some(values) => values.clone(),
            None => {
                let count = weight.size();
                let mut buffer = self.pool.take(lines_for(count).max(1));
                self.source.read_into(weight, &mut floats_mut(&mut buffer)[..count])?;
                entry.insert(Arc::new(Values { buffer, count })).clone()
            }
        };
        check_weight(weight, &values)?;
        Ok(values)
    }

    pub fn release(&self, weight: &Weight) {
        let entry = lock(&self.entries).get(&weight.name).cloned();
        if let Some(entry) = entry {
            *lock(&entry) = None;
        }
    }

    /// Drops the weights and the kernels that a plan with these methods does not use if they take more
    /// than `room` bytes, and returns what they take then.
    pub fn trim_others(&self, plan: &Plan, methods: &[Option<Method>], room: usize) -> usize {
        let names: HashSet<_> = plan.weights().into_iter().map(|weight| &weight.name).collect();
        let key = |(step, method): (&Step, &Option<Method>)| {
            Some((step.work.conv()?.kernel.clone(), method.as_ref()?.kernel_layout()))
        };
        let keys: HashSet<_> = plan.steps.iter().zip(methods).filter_map(key).collect();
        let (mut entries, mut kernels) = (lock(&self.entries), lock(&self.kernels));
        // A kernel that is packed for this plan may also have been read for one that streams it.
        let is_packed = |key: &&(Weight, _)| kernels.contains_key(*key);
        let spare: HashSet<_> =
            keys.iter().filter(is_packed).map(|(weight, _)| &weight.name).collect();
        let weights =
            entries.iter().filter(|(name, _)| !names.contains(name) || spare.contains(name));
        let weights =
            weights.filter_map(|(_, entry)| Some(size_of_val(&lock(entry).as_ref()?[..])));
        let packed = kernels.iter().filter(|(key, _)| !keys.contains(key));
        let bytes = weights.chain(packed.map(|(_, kernel)| size_of_val(&kernel[..]))).sum();
        if bytes <= room {
            return bytes;
        }
        entries.retain(|name, _| names.contains(name));
        spare.iter().filter_map(|&name| entries.get(name)).for_each(|entry| *lock(entry) = None);
        kernels.retain(|key, _| keys.contains(key));
        0
    }

    /// Drops everything, for weights that have changed at their source.
    pub fn forget(&self) {
        lock(&self.entries).clear();
        lock(&self.kernels).clear();
    }

    /// The kernel, packed for a method.
    pub fn kernel<V: Vector>(
        &self,
        weight: &Weight,
        method: &Method,
        pool: &Arc<Pool>,
        reuse: Reuse,
    ) -> Result<Arc<Buffer>> {
        let key = (weight.clone(), method.kernel_layout());
        if let Some(kept) = lock(&self.kernels).get(&key) {
            return Ok(kept.clone());
        }
        let lines = method.kernel_lines::<V>();
        let mut packed =
            if reuse == Reuse::Kernels { pool.take_exactly(lines) } else { pool.take(lines) };
        method.pack::<V>(&self.values(weight)?, &mut packed);
        let packed = Arc::new(packed);
        if reuse == Reuse::Kernels {
            lock(&self.kernels).insert(key, packed.clone());
            self.release(weight);
        }
        Ok(packed)
    }

    /// Whether a weight has never been asked for.
    pub fn is_unread(&self, weight: &Weight) -> bool {
        !lock(&self.entries).contains_key(&weight.name)
    }
}
