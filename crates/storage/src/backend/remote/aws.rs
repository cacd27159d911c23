//! Amazon's chain of credential providers, from reqsign, in the form that object_store takes.
//!
//! reqsign does no I/O or cryptography of its own, so most of this file lends it ours.

use std::{
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::lock::Mutex;
use object_store::client::{HttpConnector, ReqwestConnector};
use object_store::{CredentialProvider, aws::AwsCredential};
use reqsign_aws_core::{Credential, DefaultCredentialProvider, Profile, SharedConfig};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend};
use reqsign_core::{
    ProvideCredential, SigningCredential, StaticEnv, crypto::CryptoProvider, time::Timestamp,
};
use ring::{digest, hmac};
use splashdown_base::{Error, ErrorKind, Result};

use super::clients::options;
use super::connector::{Status, without_proxy};
use super::environment::variable;
use super::runtime::wait;
use super::{Attempt, Failure, network};

/// Off a cloud the metadata service never answers, and the user waits this long to hear so.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Credentials that expire within this time may be refused by the time that they arrive.
const LAST_MOMENT: Duration = Duration::from_secs(15);

fn context(http: Http) -> Context {
    // An empty key would otherwise count as found, and hide the later providers.
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let envs = names.filter_map(|name| variable(&name).map(|value| (name, value))).collect();
    let env = StaticEnv { home_dir: std::env::home_dir(), envs };
    let context = Context::new().with_env(env).with_file_read(Host).with_http_send(http);
    context.with_command_execute(Host).with_crypto(Host)
}

/// The settings in `~/.aws` of the profile that the user has chosen, unless they cannot be parsed.
pub(super) fn profile() -> Result<Option<Profile>> {
    wait(async || SharedConfig::new().load(&context(Http::default())).await.ok())
}

/// Credentials that are fetched again shortly before they expire.
#[derive(Debug)]
pub(super) struct Chain {
    providers: DefaultCredentialProvider,
    current: Mutex<Credential>,
}

impl Chain {
    /// The chain, if one of its providers has credentials.
    pub fn find(ask_instance: bool) -> Attempt<Option<Chain>> {
        let builder = DefaultCredentialProvider::builder();
        let providers = if ask_instance { builder } else { builder.no_imds() }.build();
        let http = Http::default();
        let found = wait(async || providers.provide_credential(&context(http.clone())).await)?;
        if let Some(outage) = http.outage.get() {
            return Err(match outage.clone() {
                Outage::Busy(error, pause) => Failure::Busy(error, pause),
                Outage::Silent(error) => Failure::Cut(error),
            });
        }
        let found = found.map_err(|error| {
            Error::new(ErrorKind::Denied, format!("the AWS profile gives no credentials: {error}"))
        })?;
        Ok(found.map(|current| Chain { providers, current: Mutex::new(current) }))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if !current.is_valid() {
            let http = Http { is_renewal: true, ..Http::default() };
            let renewed = self.providers.provide_credential(&context(http.clone())).await;
            match (http.outage.get(), renewed) {
                (None, Ok(Some(renewed))) => *current = renewed,
                (Some(Outage::Busy(error, _) | Outage::Silent(error)), _)
                    if !current.is_valid_at(Timestamp::now() + LAST_MOMENT) =>
                {
                    let source = Box::new(Status::Busy(error.clone(), None));
                    return Err(object_store::Error::Generic { store: "S3", source });
                }
                // The old ones serve until the bucket refuses them.
                _ => {}
            }
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id.clone(),
            secret_key: current.secret_access_key.clone(),
            token: current.session_token.clone(),
        }))
    }
}

/// This machine's files and programs. Blocking does no harm, as each request is awaited on
/// its caller's own thread.
#[derive(Debug)]
struct Host;

fn failed(error: impl ToString) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(failed)
    }
}

impl CommandExecute for Host {
    async fn command_execute(
        &self,
        program: &str,
        args: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let done = Command::new(program).args(args).output().map_err(failed)?;
        let status = done.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: done.stdout, stderr: done.stderr })
    }
}

/// Sends the providers' requests, and remembers an outage. reqsign would pass over it, and go on to
/// the next provider, which has no credentials or another identity's.
#[derive(Clone, Debug, Default)]
struct Http {
    outage: Arc<OnceLock<Outage>>,
    /// Whether credentials have been found before. Until then, an instance that does not answer
    /// only means that this machine is not one.
    is_renewal: bool,
}

#[derive(Clone, Debug)]
enum Outage {
    Busy(Error, Option<Duration>),
    Silent(Error),
}

impl HttpSend for Http {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let is_instance = request.uri().path().starts_with("/latest/");
        // Only the services of an instance or a container are reached without TLS.
        let client = match request.uri().scheme_str() {
            Some("http") => without_proxy(CONNECT_TIMEOUT).map_err(failed)?,
            _ => ReqwestConnector::default().connect(&options("AWS_")).map_err(failed)?,
        };
        let exchange = async {
            let (head, body) = client.execute(request.map(Into::into)).await?.into_parts();
            body.bytes().await.map(|body| http::Response::from_parts(head, body))
        };
        let response = exchange.await;
        let unfetched = |cause: &str| network(format!("credentials cannot be fetched: {cause}"));
        let outage = match response.as_ref().map(|it| Failure::busy(it.status(), it.headers())) {
            Ok(Some(Failure::Busy(error, pause))) => {
                Some(Outage::Busy(unfetched(error.cause()), pause))
            }
            Err(_) if self.is_renewal || !is_instance => {
                Some(Outage::Silent(unfetched("there is no answer")))
            }
            _ => None,
        };
        if let Some(outage) = outage {
            self.outage.get_or_init(|| outage);
        }
        // The error's own text has the URL, which may hold a token.
        response.map_err(|_| failed("the request failed"))
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input).as_ref().try_into().map_err(failed)
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        digest::digest(&digest::SHA256, input).as_ref().try_into().map_err(failed)
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key);
        hmac::sign(&key, input).as_ref().try_into().map_err(failed)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        hmac::sign(&key, input).as_ref().try_into().map_err(failed)
    }
}
