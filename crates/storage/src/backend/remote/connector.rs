//! The HTTP client under object_store. It sees what object_store would keep only in its errors'
//! text, and mends the answers that object_store would reject.

use std::{
    fmt,
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind};
use object_store::client::{HttpRequest, HttpResponse, HttpService, ReqwestConnector};
use object_store::{ClientOptions, path::Path};
use regex::bytes::{Captures, Regex};
use splashdown_base::Error;

use super::clients::BILLED_PROJECT;
use super::retry::Failure;
use super::{CONNECT_TIMEOUT, READ_TIMEOUT};

/// An upload that is slower than this on one connection counts as stalled.
const SLOWEST_BYTES_A_SECOND: usize = 8 << 10;
/// Google may take minutes to join the parts of an upload, and is silent meanwhile.
const COMPLETION_SECONDS: usize = 600;

/// An answer that we act on. It travels through object_store as the cause of a failed request.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Status {
    Refused,
    /// Google refuses because the request names no project to bill.
    RequesterPays,
    NotFound,
    PastTheEnd,
    Busy(Error, Option<Duration>),
    /// Google unpacks an object that was stored with `Content-Encoding: gzip`, and ignores ranges.
    Transcoded,
}

/// The first of the causes of `error` that is a `T`.
pub(super) fn cause_of<T: std::error::Error + 'static>(error: &object_store::Error) -> Option<&T> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    causes.find_map(|cause| cause.downcast_ref())
}

impl Status {
    pub fn of(error: &object_store::Error) -> Option<Status> {
        cause_of(error).cloned()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Status::Refused => "access is denied",
            Status::RequesterPays => {
                let advice = format!("{BILLED_PROJECT} must name the project to bill");
                return write!(f, "access is denied: the bucket is requester-pays, so {advice}");
            }
            Status::NotFound => "there is no such object",
            Status::PastTheEnd => "the range starts after the object's end",
            Status::Busy(error, _) => error.cause(),
            Status::Transcoded => {
                "the object is stored with the encoding gzip, so its ranges cannot be read; \
                 upload it without compression"
            }
        })
    }
}

impl std::error::Error for Status {}

/// Makes object_store's usual client, but one that fails with a [`Status`] where there is one.
#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let reading = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Client {
            reading,
            uploading: OnceLock::new(),
            options: options.clone(),
        }))
    }
}

#[derive(Debug)]
struct Client {
    reading: HttpClient,
    /// It has no read timeout, because reqwest counts the sending of a body towards that.
    uploading: OnceLock<object_store::Result<HttpClient>>,
    options: ClientOptions,
}

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if is_for_metadata(&request) {
            return without_proxy(CONNECT_TIMEOUT)?.execute(request).await;
        }
        let completes = request.method() == "POST" && has_in_query(&request, "uploadId=");
        let seconds = request.body().content_length() / SLOWEST_BYTES_A_SECOND
            + if completes { COMPLETION_SECONDS } else { 0 };
        if seconds == 0 {
            return self.reading.execute(request).await;
        }
        let client = self.uploading.get_or_init(|| {
            ReqwestConnector::default().connect(&self.options.clone().with_read_timeout_disabled())
        });
        let unusable = |error| HttpError::new(HttpErrorKind::Unknown, Error::invalid(error));
        let exchange = async {
            let (head, body) =
                client.as_ref().map_err(unusable)?.execute(request).await?.into_parts();
            Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
        };
        let timed =
            tokio::time::timeout(READ_TIMEOUT + Duration::from_secs(seconds as u64), exchange);
        timed.await.map_err(|late| HttpError::new(HttpErrorKind::Timeout, late))?
    }
}

fn has_in_query(request: &HttpRequest, text: &str) -> bool {
    request.uri().query().is_some_and(|query| query.contains(text))
}

/// Whether the request is for the metadata server of a Google instance.
fn is_for_metadata(request: &HttpRequest) -> bool {
    request.headers().contains_key("metadata-flavor")
}

/// A client for an instance's own services. A proxy cannot reach them, and must not see their tokens.
pub(super) fn without_proxy(connect_timeout: Duration) -> Result<HttpClient, HttpError> {
    let builder = reqwest::Client::builder().no_proxy().connect_timeout(connect_timeout);
    let built = builder.timeout(CONNECT_TIMEOUT).build();
    built.map(HttpClient::new).map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
}

#[async_trait::async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = has_in_query(&request, "list-type=2");
        let is_form = |kind: &http::HeaderValue| kind == "application/x-www-form-urlencoded";
        let is_for_token = is_for_metadata(&request)
            || request.headers().get(http::header::CONTENT_TYPE).is_some_and(is_form);
        let is_ranged = request.headers().contains_key(http::header::RANGE);
        let response = self.send(request).await?;
        let stored_as = response.headers().get("x-goog-stored-content-encoding");
        let status = match response.status().as_u16() {
            200 if is_ranged && stored_as.is_some_and(|encoding| encoding == "gzip") => {
                return Err(HttpError::new(HttpErrorKind::Unknown, Status::Transcoded));
            }
            200 if is_listing => {
                let (head, body) = response.into_parts();
                return Ok(HttpResponse::from_parts(
                    head,
                    without_odd_keys(&body.bytes().await?).into(),
                ));
            }
            400 => {
                let (head, body) = response.into_parts();
                let body = body.bytes().await?;
                if !String::from_utf8_lossy(&body).contains("<Code>UserProjectMissing<") {
                    return Ok(HttpResponse::from_parts(head, body.into()));
                }
                return Err(HttpError::new(HttpErrorKind::Unknown, Status::RequesterPays));
            }
            401 | 403 => Status::Refused,
            // A token that is not found must not pass for an object that is not there.
            404 if is_for_token => Status::Refused,
            404 => Status::NotFound,
            416 => Status::PastTheEnd,
            _ => match Failure::busy(response.status(), response.headers()) {
                Some(Failure::Busy(error, pause)) => Status::Busy(error, pause),
                _ => return Ok(response),
            },
        };
        // Reading the answer to its end lets its connection be used again.
        let _ = response.into_body().bytes().await;
        Err(HttpError::new(HttpErrorKind::Unknown, status))
    }
}

/// A bucket allows keys such as `a//b` and `a/../b`, and with control characters. One of them would
/// make object_store refuse the whole `listing`, and no checkpoint has one.
fn without_odd_keys(listing: &[u8]) -> Vec<u8> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        let name = "<(?:Key|Prefix)>([^<]*)<";
        let pattern = format!(
            "(?s-u)<(?:Contents|CommonPrefixes)>.*?{name}.*?</(?:Contents|CommonPrefixes)>"
        );
        Regex::new(&pattern).expect("the pattern is ours")
    });
    static ESCAPED_CONTROL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("&#(x0*([01]?[0-9a-fA-F]|7[fF])|0*([12]?[0-9]|3[01]|127));")
            .expect("the pattern is ours")
    });
    let kept = |entry: &Captures| {
        let is_plain = str::from_utf8(&entry[1])
            .is_ok_and(|key| !key.starts_with('/') && Path::parse(key).is_ok());
        if is_plain && !ESCAPED_CONTROL.is_match(&entry[1]) {
            entry[0].to_vec()
        } else {
            Vec::new()
        }
    };
    ENTRY.replace_all(listing, kept).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_odd_keys_leave_a_listing() {
        let file = |key| format!("<Contents><Size>1</Size><Key>{key}</Key></Contents>");
        let folder = |key| format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>");
        let plain =
            ["<Prefix>a/</Prefix>".into(), file("a/b &amp; &#39;c"), folder("a/d/")].concat();
        let odd =
            [folder("a//"), folder("a/../"), file("a/Icon&#13;"), file("a/&#x1;"), file("/a")];
        let listing = format!("{plain}{}{}", odd.concat(), file("a/z"));
        assert_eq!(super::without_odd_keys(listing.as_bytes()), (plain + &file("a/z")).as_bytes());
    }
}
