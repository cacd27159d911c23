//! A bucket in memory, for tests. Each client of it stands for one process, and can be made to fail
//! at any of its requests.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use splashdown_base::Result;
use splashdown_base::parallel::lock;

use super::{Attempt, Response, Service, network, not_found};
use crate::backend::{Entry, Writable};

/// What happens at one request.
#[derive(Clone)]
pub(crate) enum Fault {
    /// It fails, perhaps after it has taken effect.
    Fail { takes_effect: bool },
    /// The same, and all later requests fail too, as if the process had been killed.
    Die { takes_effect: bool },
    /// Its response is lost, so it is sent again.
    Repeat,
    /// It waits for this function.
    Wait(Arc<dyn Fn() + Send + Sync>),
}

#[derive(Default)]
pub(crate) struct Contents {
    /// The bytes and the version of each object.
    pub objects: BTreeMap<String, (Vec<u8>, usize)>,
    /// The parts of each open upload.
    pub uploads: BTreeMap<String, BTreeMap<usize, Vec<u8>>>,
    /// How many bytes of parts have been received.
    pub part_bytes: usize,
    counter: usize,
}

impl Contents {
    fn put(&mut self, path: &str, bytes: Vec<u8>) {
        self.counter += 1;
        self.objects.insert(path.into(), (bytes, self.counter));
    }
}

pub(crate) struct Client {
    contents: Arc<Mutex<Contents>>,
    /// The fault, and the number of the request that meets it.
    fault: Option<(usize, Fault)>,
    pub requests: AtomicUsize,
}

impl Client {
    pub fn new(contents: &Arc<Mutex<Contents>>, fault: Option<(usize, Fault)>) -> Arc<Client> {
        Arc::new(Client { contents: contents.clone(), fault, requests: AtomicUsize::new(0) })
    }

    fn request<T>(&self, serve: impl Fn(&mut Contents) -> Result<T>) -> Result<T> {
        let number = self.requests.fetch_add(1, SeqCst);
        let serve = || serve(&mut lock(&self.contents));
        match &self.fault {
            Some((at, Fault::Die { .. })) if number > *at => return Err(network("it is dead")),
            Some((at, fault)) if number == *at => match fault {
                Fault::Fail { takes_effect } | Fault::Die { takes_effect } => {
                    drop(takes_effect.then(serve));
                    return Err(network("the request failed"));
                }
                Fault::Repeat => drop(serve()),
                Fault::Wait(wait) => wait(),
            },
            _ => {}
        }
        serve()
    }
}

impl Service for Client {
    fn get(&self, path: &str, start: u64, end: Option<u64>) -> Attempt<Response> {
        let (bytes, version) =
            self.request(|it| it.objects.get(path).cloned().ok_or_else(not_found))?;
        let size = bytes.len() as u64;
        if start >= size {
            return Ok(Response::past_the_end(start));
        }
        let part = bytes[start as usize..end.unwrap_or(size).min(size) as usize].to_vec();
        Ok(Response {
            size: Some(size),
            version: Some(version.to_string()),
            is_past_the_end: false,
            body: Box::pin(futures_util::stream::iter([Ok(part.into())])),
            ..Response::past_the_end(start)
        })
    }

    fn size(&self, path: &str) -> Attempt<u64> {
        Ok(self.request(|it| Ok(it.objects.get(path).ok_or_else(not_found)?.0.len() as u64))?)
    }

    fn list(&self, path: &str) -> Attempt<Option<Vec<Entry>>> {
        let entry = |(key, (bytes, _)): (&String, &(Vec<u8>, usize))| {
            let rest = key.strip_prefix(path)?.strip_prefix('/')?;
            let (name, is_folder) = rest.split_once('/').map_or((rest, false), |it| (it.0, true));
            let size = (!is_folder).then_some(bytes.len() as u64);
            Some(Entry { name: name.into(), is_folder, size, digest: None })
        };
        let mut entries: Vec<_> =
            self.request(|it| Ok(it.objects.iter().filter_map(entry).collect()))?;
        entries.dedup_by(|a, b| a.name == b.name);
        if entries.is_empty() { Err(not_found().into()) } else { Ok(Some(entries)) }
    }

    fn display(&self, path: &str) -> String {
        format!("memory://{path}")
    }

    fn writable(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Client {
    fn endpoint(&self) -> Result<String> {
        Ok(String::new())
    }

    fn min_part_bytes(&self) -> u64 {
        4
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.request(|it| {
            it.put(path, bytes.clone());
            Ok(())
        })
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.request(|it| {
            Ok((!it.objects.contains_key(path)).then(|| it.put(path, bytes.clone())).is_some())
        })
    }

    fn begin_upload(&self, _: &str) -> Result<String> {
        self.request(|it| {
            it.counter += 1;
            it.uploads.insert(it.counter.to_string(), BTreeMap::new());
            Ok(it.counter.to_string())
        })
    }

    fn put_part(&self, _: &str, upload: &str, index: usize, bytes: Vec<u8>) -> Result<String> {
        self.request(|it| {
            it.uploads.get_mut(upload).ok_or_else(not_found)?.insert(index, bytes.clone());
            it.part_bytes += bytes.len();
            Ok(format!("{bytes:?}"))
        })
    }

    fn complete_upload(&self, path: &str, upload: &str, etags: Vec<String>) -> Result<()> {
        self.request(|it| {
            let parts = it.uploads.remove(upload).ok_or_else(not_found)?;
            let parts: Vec<_> = (0..etags.len()).map(|index| parts[&index].clone()).collect();
            assert!(parts.iter().map(|bytes| format!("{bytes:?}")).eq(etags.iter().cloned()));
            it.put(path, parts.concat());
            Ok(())
        })
    }

    fn abort_upload(&self, _: &str, upload: &str) -> Result<()> {
        self.request(|it| it.uploads.remove(upload).map(drop).ok_or_else(not_found))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.request(|it| it.objects.remove(path).map(drop).ok_or_else(not_found))
    }
}
