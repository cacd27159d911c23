//! S3 and Google Cloud Storage, through object_store, which also retries their requests.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::TryStreamExt;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{BackoffConfig, ClientOptions, GetOptions, GetRange, RetryConfig};
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload, path::Path};

use super::credentials::{SECRETS, variable};
use super::runtime::{PerProcess, prepare_tls, wait};
use super::{
    Attempt, CONNECT_TIMEOUT, FIRST_PAUSE, LONGEST_PAUSE, READ_TIMEOUT, RETRIES, Response, Service,
    credentials, denied, network, not_found,
};
use crate::backend::{Entry, Upload, Writable};
use crate::error::{Error, Result};
use crate::parallel::lock;

trait Store: ObjectStore + MultipartStore {}

impl<S: ObjectStore + MultipartStore> Store for S {}

pub(crate) struct Bucket {
    scheme: String,
    name: String,
    clients: PerProcess<Clients>,
}

struct Clients {
    first: Arc<dyn Store>,
    /// Signs as this cloud machine, for when an unsigned `first` is refused.
    machine: Option<Arc<dyn Store>>,
    use_machine: AtomicBool,
    signed: bool,
}

impl Bucket {
    /// The bucket and the path in it, from what follows `s3://` or `gs://`.
    pub fn parse(scheme: &str, location: &str) -> Result<(Bucket, String)> {
        let (name, path) = location.split_once('/').unwrap_or((location, ""));
        if name.is_empty()
            || name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c))
        {
            return Err(Error::invalid(format!("write the location as {scheme}://bucket/path")));
        }
        let clients = PerProcess::new();
        Ok((Bucket { scheme: scheme.into(), name: name.into(), clients }, path.into()))
    }

    fn connect(&self) -> Result<Clients> {
        prepare_tls();
        // Plain HTTP is used only if the user names such an endpoint.
        let options = (ClientOptions::new().with_allow_http(true).with_timeout_disabled())
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_read_timeout(READ_TIMEOUT);
        let backoff =
            BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, base: 2.0 };
        let retry =
            RetryConfig { backoff, max_retries: RETRIES as usize, ..RetryConfig::default() };
        macro_rules! clients {
            ($access:expr) => {{
                let credentials::Access { builder, signed, may_use_machine } = $access;
                let builder = builder.with_client_options(options).with_retry(retry);
                let build = |signed: bool| {
                    let store = builder.clone().with_skip_signature(!signed).build();
                    store.map(|store| Arc::new(store) as Arc<dyn Store>).map_err(describe)
                };
                let machine = may_use_machine.then(|| build(true)).transpose()?;
                Clients { first: build(signed)?, machine, use_machine: false.into(), signed }
            }};
        }
        Ok(match self.scheme.as_str() {
            "s3" => clients!(credentials::s3(&self.name, &options)?),
            _ => clients!(credentials::gcs(&self.name)),
        })
    }

    /// Makes a request about the object at `path`.
    fn ask<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        path: &str,
        request: impl Fn(Arc<dyn Store>, Path) -> F,
    ) -> Result<T> {
        let clients = self.clients.get(|| self.connect())?;
        let path = Path::parse(path).map_err(|_| Error::invalid("no object can have this name"))?;
        loop {
            let machine = clients.machine.as_ref().filter(|_| clients.use_machine.load(Relaxed));
            match wait(|| request(machine.unwrap_or(&clients.first).clone(), path.clone()))? {
                Err(error)
                    if is_refusal(&error) && machine.is_none() && clients.machine.is_some() =>
                {
                    clients.use_machine.store(true, Relaxed);
                }
                Err(error) if is_refusal(&error) => {
                    return Err(denied(match clients.signed || machine.is_some() {
                        true => "access is denied with the credentials that were found",
                        false => "access is denied, and no credentials were found",
                    }));
                }
                answer => return answer.map_err(describe),
            }
        }
    }
}

/// Whether `error` carries this HTTP status. object_store keeps most statuses in its text alone.
fn has_status(error: &object_store::Error, status: u16) -> bool {
    error.to_string().contains(&format!("status code: {status}"))
}

fn is_refusal(error: &object_store::Error) -> bool {
    use object_store::Error::{PermissionDenied, Unauthenticated};
    matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
        || has_status(error, 401)
        || has_status(error, 403)
}

/// The error without the body of the server's answer, which may quote the request's headers.
fn describe(error: object_store::Error) -> Error {
    if matches!(error, object_store::Error::NotFound { .. }) || has_status(&error, 404) {
        return not_found();
    }
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let summary = text.split(['<', '{']).next().unwrap_or_default().trim_end_matches([':', ' ']);
    let text = code.map_or(summary.to_owned(), |(code, _)| format!("{summary} ({code})"));
    let secrets = SECRETS.into_iter().filter_map(variable).filter(|secret| secret.len() >= 8);
    network(secrets.fold(text, |text, secret| text.replace(&secret, "…")))
}

impl Service for Bucket {
    fn get(&self, path: &str, start: u64, end: Option<u64>) -> Attempt<Response> {
        let range = end.map_or(GetRange::Offset(start), |end| GetRange::Bounded(start..end));
        let options = GetOptions { range: Some(range), ..GetOptions::default() };
        let got = self.ask(path, async |store, path| {
            match store.get_opts(&path, options.clone()).await {
                Err(error) if has_status(&error, 416) => Ok(None),
                got => got.map(Some),
            }
        })?;
        let Some(got) = got else { return Ok(Response::past_the_end(start)) };
        // The tag is a digest, so only the time shows that a new save wrote the same metadata again.
        let version = Some(format!("{:?} {}", got.meta.e_tag, got.meta.last_modified));
        let (start, size) = (got.range.start, Some(got.meta.size));
        let body = Box::pin(got.into_stream().map_err(describe));
        Ok(Response { start, size, version, is_past_the_end: false, body })
    }

    fn size(&self, path: &str) -> Attempt<u64> {
        Ok(self.ask(path, async |store, path| store.head(&path).await)?.size)
    }

    fn list(&self, path: &str) -> Attempt<Option<Vec<Entry>>> {
        let listing =
            self.ask(path, async |store, path| store.list_with_delimiter(Some(&path)).await)?;
        if listing.objects.is_empty() && listing.common_prefixes.is_empty() && !path.is_empty() {
            return Err(not_found().into());
        }
        let entry = |path: &Path, size: Option<u64>| {
            let name = path.filename().unwrap_or_default().to_owned();
            Entry { name, is_folder: size.is_none(), size, digest: None }
        };
        // Some tools mark a folder with an empty object of its own name.
        let objects = listing.objects.iter().filter(|object| object.location.as_ref() != path);
        let files = objects.map(|object| entry(&object.location, Some(object.size)));
        Ok(Some(
            files.chain(listing.common_prefixes.iter().map(|path| entry(path, None))).collect(),
        ))
    }

    fn display(&self, path: &str) -> String {
        format!("{}://{}/{path}", self.scheme, self.name)
    }

    fn writable(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Bucket {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let payload = PutPayload::from(bytes);
        self.ask(path, async |store, path| store.put(&path, payload.clone()).await.map(drop))
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        let payload = PutPayload::from(bytes);
        self.ask(path, async |store, path| {
            match store.put_opts(&path, payload.clone(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                // `AWS_CONDITIONAL_PUT=disabled` says that this store has no such writes.
                Err(object_store::Error::NotImplemented { .. }) => match store.head(&path).await {
                    Ok(_) => Ok(false),
                    Err(_) => store.put(&path, payload.clone()).await.map(|_| true),
                },
                put => put.map(|_| true),
            }
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.ask(path, async |store, path| store.delete(&path).await)
    }

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let name = self.display(path);
        let (store, path, id) = self.ask(path, async |store, path| {
            store.create_multipart(&path).await.map(|id| (store, path, id))
        })?;
        Ok(Box::new(Multipart { store, path, id, name, parts: Mutex::default(), completed: false }))
    }
}

struct Multipart {
    store: Arc<dyn Store>,
    path: Path,
    id: String,
    name: String,
    parts: Mutex<BTreeMap<usize, PartId>>,
    completed: bool,
}

impl Upload for Multipart {
    fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()> {
        let part = wait(|| self.store.put_part(&self.path, &self.id, index, bytes.into()))?;
        let part = part.map_err(|error| describe(error).in_file(&self.name))?;
        lock(&self.parts).insert(index, part);
        Ok(())
    }

    fn complete(mut self: Box<Self>) -> Result<()> {
        let parts = std::mem::take(&mut *lock(&self.parts));
        if !parts.keys().copied().eq(0..parts.len()) {
            return Err(Error::invalid("a part of the upload was never sent").in_file(&self.name));
        }
        let parts = parts.into_values().collect();
        let done = wait(|| self.store.complete_multipart(&self.path, &self.id, parts))?;
        done.map_err(|error| describe(error).in_file(&self.name))?;
        self.completed = true;
        Ok(())
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        if !self.completed {
            let _best_effort = wait(|| self.store.abort_multipart(&self.path, &self.id));
        }
    }
}
