//! S3 and Google Cloud Storage, through object_store.

use std::sync::Mutex;

use futures_util::TryStreamExt;
use object_store::client::HttpError;
use object_store::multipart::PartId;
use object_store::{GetOptions, GetRange, ObjectStoreExt, PutMode, PutPayload, path::Path};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result};

use super::clients::{self, Access, Client, Search};
use super::connector::{Status, cause_of};
use super::environment::{SECRETS, variable};
use super::runtime::{PerProcess, prepare_tls, wait};
use super::{Attempt, Failure, Response, Service, denied, network, not_found, retry, web};
use crate::backend::{Entry, Writable};

pub(crate) struct Bucket {
    scheme: String,
    name: String,
    clients: PerProcess<Clients>,
}

struct Clients {
    access: Access,
    endpoint: String,
    /// The outcome of the search for credentials, once a refusal has started it.
    found: Mutex<Option<Result<Option<Client>>>>,
}

impl Clients {
    /// The client that `search` finds. A search that was cancelled or met an outage is made again.
    fn signed(&self, search: &Search) -> Attempt<Option<Client>> {
        let mut found = lock(&self.found);
        let outcome = match found.clone() {
            Some(outcome) => outcome,
            None => match search() {
                Err(Failure::Final(error)) if error.kind() != ErrorKind::Interrupted => Err(error),
                outcome => Ok(outcome?),
            },
        };
        Ok(found.insert(outcome).clone()?)
    }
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
        let connect = if self.scheme == "s3" { clients::s3 } else { clients::gcs };
        let (access, endpoint) = connect(&self.name)?;
        Ok(Clients { access, endpoint: endpoint.unwrap_or_default(), found: Mutex::default() })
    }

    /// Makes a request about the object at `path`. If it is refused unsigned, it is made again with
    /// whatever credentials can be found, and so are all later ones.
    fn ask<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        path: &str,
        request: impl Fn(Client, Path) -> F,
    ) -> Attempt<T> {
        let clients = self.clients.get(|| self.connect())?;
        let path = Path::parse(path).map_err(|_| Error::invalid("no object can have this name"))?;
        let send = |client: &Client| wait(|| request(client.clone(), path.clone()));
        let is_refusal =
            |error: &_| matches!(Status::of(error), Some(Status::Refused | Status::RequesterPays));
        let found = lock(&clients.found).clone();
        let signed = match (&clients.access, found) {
            (Access::Signed(signed), _) => signed.clone(),
            (_, Some(Ok(Some(signed)))) => signed,
            (Access::Unsigned(unsigned, search), _) => match send(unsigned)? {
                Err(error) if is_refusal(&error) => {
                    let none = || {
                        denied(format!(
                            "{}, and no credentials were found",
                            describe(error).cause()
                        ))
                    };
                    clients.signed(search)?.ok_or_else(none)?
                }
                answer => return answer.map_err(failure),
            },
        };
        send(&signed)?.map_err(|error| match Status::of(&error) {
            Some(Status::Refused) => self.refused().into(),
            _ => failure(error),
        })
    }

    fn refused(&self) -> Error {
        let error = denied("access is denied with the credentials that were found");
        // S3 gives no sign that this is the reason.
        if self.scheme == "s3" && variable("AWS_REQUEST_PAYER").is_none() {
            return error.hint("a requester-pays bucket also needs AWS_REQUEST_PAYER=requester");
        }
        error
    }

    /// As [`Bucket::ask`], until it succeeds or fails for good.
    fn ask_with_retries<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        path: &str,
        request: impl Fn(Client, Path) -> F,
    ) -> Result<T> {
        retry(self, || self.ask(path, &request))
    }
}

/// Whether a request that failed with `error` is worth another try.
fn failure(error: object_store::Error) -> Failure {
    // S3 sends these with the status 200 or 400.
    const TRANSIENT: [&str; 3] = ["InternalError", "SlowDown", "RequestTimeout"];
    match (Status::of(&error), cause_of::<reqwest::Error>(&error)) {
        (Some(Status::Busy(error, pause)), _) => Failure::Busy(error, pause),
        (Some(_), _) => describe(error).into(),
        (None, Some(cause)) => Failure::unanswered(cause, web::describe(cause)),
        _ if cause_of::<HttpError>(&error).is_some() => Failure::Cut(describe(error)),
        _ if TRANSIENT.iter().any(|code| error.to_string().contains(&format!("<Code>{code}<"))) => {
            Failure::Busy(describe(error), None)
        }
        _ => describe(error).into(),
    }
}

/// Turns object_store's error into ours. Of the server's answer only its error code is kept, since
/// the rest may quote the request's headers, and with them a secret.
pub(super) fn describe(error: object_store::Error) -> Error {
    match Status::of(&error) {
        Some(Status::NotFound) => return not_found(),
        Some(refused @ Status::Refused) => return denied(refused),
        Some(unpaid @ Status::RequesterPays) => return denied(unpaid),
        Some(transcoded @ Status::Transcoded) => return network(transcoded),
        _ => {}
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
                Err(error) if Status::of(&error) == Some(Status::PastTheEnd) => Ok(None),
                got => got.map(Some),
            }
        })?;
        let Some(got) = got else { return Ok(Response::past_the_end(start)) };
        // An ETag is a digest of the content. When a new save writes the same metadata again, only
        // the time of modification shows that it is another save.
        let version = Some(format!("{:?} {}", got.meta.e_tag, got.meta.last_modified));
        let (start, size) = (got.range.start, Some(got.meta.size));
        let body = Box::pin(got.into_stream().map_err(describe));
        Ok(Response { start, size, version, is_past_the_end: false, is_whole: false, body })
    }

    fn size(&self, path: &str) -> Attempt<u64> {
        match self.ask(path, async |store, path| store.head(&path).await) {
            // The response to HEAD has no body, which is where Google says that the requester pays.
            Err(Failure::Final(error)) if error.kind() == ErrorKind::Io => {
                Ok(self.get(path, 0, Some(1))?.size.unwrap_or(0))
            }
            head => Ok(head?.size),
        }
    }

    fn list(&self, path: &str) -> Attempt<Option<Vec<Entry>>> {
        let listing = match self
            .ask(path, async |store, path| store.list_with_delimiter(Some(&path)).await)
        {
            // The usual policy of a public bucket allows reading and not listing.
            Err(Failure::Final(error)) if error.kind() == ErrorKind::Denied => return Ok(None),
            listing => listing?,
        };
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

    fn hides_absence(&self) -> bool {
        true
    }

    fn display(&self, path: &str) -> String {
        format!("{}://{}/{path}", self.scheme, self.name)
    }

    fn writable(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Bucket {
    fn endpoint(&self) -> Result<String> {
        Ok(self.clients.get(|| self.connect())?.endpoint.clone())
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let payload = PutPayload::from(bytes);
        self.ask_with_retries(path, async |store, path| {
            store.put(&path, payload.clone()).await.map(drop)
        })
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        let payload = PutPayload::from(bytes);
        self.ask_with_retries(path, async |store, path| {
            match store.put_opts(&path, payload.clone(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                // `AWS_CONDITIONAL_PUT=disabled` says that this store has no such writes.
                Err(object_store::Error::NotImplemented { .. }) => match store.head(&path).await {
                    Ok(_) => Ok(false),
                    Err(error) if Status::of(&error) != Some(Status::NotFound) => Err(error),
                    Err(_) => store.put(&path, payload.clone()).await.map(|_| true),
                },
                put => put.map(|_| true),
            }
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.ask_with_retries(path, async |store, path| store.delete(&path).await)
    }

    fn begin_upload(&self, path: &str) -> Result<String> {
        self.ask_with_retries(path, async |store, path| store.create_multipart(&path).await)
    }

    fn put_part(&self, path: &str, upload: &str, index: usize, bytes: Vec<u8>) -> Result<String> {
        let (id, payload) = (upload.to_owned(), PutPayload::from(bytes));
        let put =
            async |store: Client, path| store.put_part(&path, &id, index, payload.clone()).await;
        Ok(self.ask_with_retries(path, put)?.content_id)
    }

    fn complete_upload(&self, path: &str, upload: &str, etags: Vec<String>) -> Result<()> {
        let id = upload.to_owned();
        let parts: Vec<_> = etags.into_iter().map(|content_id| PartId { content_id }).collect();
        self.ask_with_retries(path, async |store, path| {
            store.complete_multipart(&path, &id, parts.clone()).await.map(drop)
        })
    }

    fn abort_upload(&self, path: &str, upload: &str) -> Result<()> {
        let id = upload.to_owned();
        self.ask_with_retries(path, async |store, path| store.abort_multipart(&path, &id).await)
    }
}
