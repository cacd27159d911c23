//! Getting a bucket's HTTP status out of object_store, which keeps most only in its errors' text.

use std::fmt;

use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind};
use object_store::client::{HttpRequest, HttpResponse, HttpService, ReqwestConnector};

/// An answer that we act on. It travels through object_store as the cause of a failed request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    Refused,
    NotFound,
    PastTheEnd,
}

impl Status {
    pub fn of(error: &object_store::Error) -> Option<Status> {
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
        causes.find_map(|cause| cause.downcast_ref().copied())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Status::Refused => "access is denied",
            Status::NotFound => "there is no such object",
            Status::PastTheEnd => "the range starts after the object's end",
        })
    }
}

impl std::error::Error for Status {}

/// Makes object_store's usual client, but one that fails with a [`Status`] where there is one.
#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Client(HttpClient);

#[async_trait::async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.execute(request).await?;
        let status = match response.status().as_u16() {
            401 | 403 => Status::Refused,
            404 => Status::NotFound,
            416 => Status::PastTheEnd,
            _ => return Ok(response),
        };
        // Reading the answer to its end lets its connection be used again.
        let _unneeded = response.into_body().bytes().await;
        // object_store does not retry a failure of this kind.
        Err(HttpError::new(HttpErrorKind::Unknown, status))
    }
}
