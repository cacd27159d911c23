//! Plain HTTP and HTTPS.
//!
//! object_store's own client is not used here: it refuses servers that ignore ranges, and puts
//! whole URLs, signatures and all, in its errors.

use futures_util::TryStreamExt;
use reqwest::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    ETAG, HeaderName, HeaderValue, LAST_MODIFIED, LOCATION, RANGE,
};
use reqwest::{Client, StatusCode, Url, redirect::Policy};
use splashdown_base::{Error, ErrorKind, Result};

use super::runtime::{PerProcess, prepare_tls, wait};
use super::web_path::GivenPath;
use super::{
    Attempt, CONNECT_TIMEOUT, Failure, READ_TIMEOUT, Response, Service, denied, network, not_found,
};
use crate::backend::Entry;

const REDIRECTS: usize = 10;

/// A web server, with the password or token that is sent to it and to no other host.
pub(crate) struct Web {
    /// The server's root, with any query that every request carries.
    root: Url,
    given: GivenPath,
    authorization: Option<HeaderValue>,
    /// What to say when access is refused.
    refused: &'static str,
    client: PerProcess<Client>,
}

impl Web {
    pub fn new(root: Url, authorization: Option<String>, refused: &'static str) -> Result<Web> {
        let authorization = authorization.map(|text| {
            let invalid = |_| Error::invalid("the token holds a character that no token has");
            let mut value = HeaderValue::try_from(text).map_err(invalid)?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        });
        Ok(Web {
            root,
            given: GivenPath::default(),
            authorization: authorization.transpose()?,
            refused,
            client: PerProcess::new(),
        })
    }

    /// The server of `url` and the path on it. A user and a password become a header.
    pub fn parse(url: &str) -> Result<(Web, String)> {
        use base64::Engine;
        let mut root =
            Url::parse(url).map_err(|error| Error::invalid(format!("bad URL: {error}")))?;
        let path = percent_decode(root.path());
        let user = percent_decode(root.username());
        let login = format!("{user}:{}", percent_decode(root.password().unwrap_or_default()));
        let basic = || format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(&login));
        // These fail only for a URL without a host, which HTTP does not have.
        let _ = root.set_username("").and(root.set_password(None));
        let given = GivenPath(root.path().trim_start_matches('/').into());
        root.set_path("");
        Ok((
            Web { given, ..Web::new(root, (login != ":").then(basic), "access is refused")? },
            path,
        ))
    }

    fn url_of(&self, path: &str) -> Url {
        let mut url = self.root.clone();
        url.set_path(&self.given.spell(path));
        url
    }

    /// The URL below the root whose path has `parts`, which are escaped.
    pub fn url<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(parts.into_iter().filter(|part| !part.is_empty()));
        }
        url
    }

    /// Sends a `GET` and follows redirects. Fails unless the status is a success or 416.
    pub fn send(&self, mut url: Url, range: Option<&str>) -> Attempt<reqwest::Response> {
        let client = self.client.get(|| {
            prepare_tls();
            let agent = concat!("splashdown/", env!("CARGO_PKG_VERSION"));
            let builder = Client::builder().user_agent(agent).redirect(Policy::none()).http1_only();
            builder
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT)
                .build()
                .map_err(|error| describe(&error))
        })?;
        for _ in 0..=REDIRECTS {
            let mut request = client.get(url.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(secret) =
                self.authorization.as_ref().filter(|_| url.origin() == self.root.origin())
            {
                request = request.header(AUTHORIZATION, secret);
            }
            if let Some(range) = range {
                request = request.header(RANGE, range);
            }
            let response = wait(|| request.send())?
                .map_err(|cause| Failure::unanswered(&cause, describe(&cause)))?;
            let next = header(&response, LOCATION).filter(|_| response.status().is_redirection());
            let Some(next) = next else { return self.check(response) };
            let next =
                url.join(next).ok().filter(|next| ["https", url.scheme()].contains(&next.scheme()));
            url =
                next.ok_or_else(|| network("the server redirects to a URL that is not secure"))?;
        }
        Err(network("the server redirects in a circle").into())
    }

    fn check(&self, response: reqwest::Response) -> Attempt<reqwest::Response> {
        let status = response.status();
        // If the server compresses the body, a range counts compressed bytes and not the file's.
        let encoding = header(&response, CONTENT_ENCODING).filter(|&name| name != "identity");
        match status.as_u16() {
            200 | 206 if let Some(name) = encoding => {
                Err(network(format!("the server sends it only with the encoding {name}")).into())
            }
            200 | 206 | 416 => Ok(response),
            404 if header(&response, HeaderName::from_static("x-error-code"))
                == Some("RevisionNotFound") =>
            {
                Err(Error::new(ErrorKind::NoSuchKey, "the repository has no such revision").into())
            }
            404 | 410 => Err(not_found().into()),
            401 | 403 => Err(denied(format!("{} ({status})", self.refused)).into()),
            _ => Err(Failure::busy(status, response.headers())
                .unwrap_or_else(|| network(format!("the server answered {status}")).into())),
        }
    }

    /// Asks for a range. Returns the answer, and the URL that it came from after any redirects.
    pub fn get_url(&self, url: Url, start: u64, end: Option<u64>) -> Attempt<(Response, Url)> {
        let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
        let response = self.send(url, Some(&format!("bytes={start}-{last}")))?;
        let url = response.url().clone();
        let is_whole = response.status() == StatusCode::OK;
        let (start, size) = match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok((Response::past_the_end(start), url)),
            StatusCode::PARTIAL_CONTENT => header(&response, CONTENT_RANGE)
                .and_then(parse_content_range)
                .ok_or_else(|| network("the server did not say which range it sent"))?,
            _ => (0, length(&response)),
        };
        let tag = header(&response, ETAG).map(|tag| tag.trim_start_matches("W/"));
        let version = tag.or(header(&response, LAST_MODIFIED)).map(str::to_owned);
        let body = Box::pin(response.bytes_stream().map_err(|error| describe(&error)));
        Ok((Response { start, size, version, is_past_the_end: false, is_whole, body }, url))
    }
}

impl Service for Web {
    fn get(&self, path: &str, start: u64, end: Option<u64>) -> Attempt<Response> {
        Ok(self.get_url(self.url_of(path), start, end)?.0)
    }

    /// Asks for one byte instead of sending `HEAD`, because a signed URL is valid only for `GET`.
    fn size(&self, path: &str) -> Attempt<u64> {
        let response = self.send(self.url_of(path), Some("bytes=0-0"))?;
        let is_page =
            header(&response, CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"));
        let size = match response.status() {
            _ if is_page && response.status().is_success() => return Err(not_found().into()),
            _ if response.url().path().ends_with('/') => return Err(not_found().into()),
            StatusCode::RANGE_NOT_SATISFIABLE => Some(0),
            StatusCode::PARTIAL_CONTENT => {
                header(&response, CONTENT_RANGE).and_then(|text| parse_content_range(text)?.1)
            }
            _ => length(&response),
        };
        Ok(size.ok_or_else(|| network("the server does not say how large the file is"))?)
    }

    fn list(&self, _path: &str) -> Attempt<Option<Vec<Entry>>> {
        Ok(None)
    }

    fn hides_absence(&self) -> bool {
        true
    }

    fn display(&self, path: &str) -> String {
        format!("{}/{path}", self.root.origin().ascii_serialization())
    }
}

pub(crate) fn header(response: &reqwest::Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn length(response: &reqwest::Response) -> Option<u64> {
    header(response, CONTENT_LENGTH)?.parse().ok()
}

/// The first byte and the file's size in `bytes 0-15/1024`.
fn parse_content_range(text: &str) -> Option<(u64, Option<u64>)> {
    let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}

/// The deepest cause of a failed request. The error's own text has the URL, and perhaps a signature.
pub(crate) fn describe(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    network(
        causes.last().map_or("the request failed".into(), |it| format!("the request failed: {it}")),
    )
}

pub(crate) fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}
