//! Amazon's chain of credential providers, from reqsign, in the form that object_store takes.
//!
//! reqsign does no I/O or cryptography of its own, so most of this file lends it ours.

use std::{process::Command, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::lock::Mutex;
use object_store::{CredentialProvider, aws::AwsCredential};
use reqsign_aws_core::{Credential, DefaultCredentialProvider, Profile, SharedConfig};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend};
use reqsign_core::{OsEnv, ProvideCredential, SigningCredential, crypto::CryptoProvider};
use ring::{digest, hmac};
use splashdown_base::{Error, ErrorKind, Result};

use super::runtime::wait;

/// Off a cloud the metadata service never answers, and the user waits this long to hear so.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);

fn context() -> Context {
    let context = Context::new().with_env(OsEnv).with_file_read(Host).with_http_send(Host);
    context.with_command_execute(Host).with_crypto(Host)
}

/// The settings in `~/.aws` of the profile that the user has chosen, unless they cannot be parsed.
pub(super) fn profile() -> Result<Option<Profile>> {
    wait(async || SharedConfig::new().load(&context()).await.ok())
}

/// Credentials that are fetched again shortly before they expire.
#[derive(Debug)]
pub(super) struct Chain {
    providers: DefaultCredentialProvider,
    current: Mutex<Credential>,
}

impl Chain {
    /// The chain, if one of its providers has credentials.
    pub fn find(ask_instance: bool) -> Result<Option<Chain>> {
        let builder = DefaultCredentialProvider::builder();
        let providers = if ask_instance { builder } else { builder.no_imds() }.build();
        let found = wait(async || providers.provide_credential(&context()).await)?;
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
        // If they cannot be renewed, the old ones serve until the bucket refuses them.
        if !current.is_valid()
            && let Ok(Some(renewed)) = self.providers.provide_credential(&context()).await
        {
            *current = renewed;
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id.clone(),
            secret_key: current.secret_access_key.clone(),
            token: current.session_token.clone(),
        }))
    }
}

/// This machine's files, programs and network. Blocking does no harm, as each request is awaited on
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

impl HttpSend for Host {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let send = async {
            let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
            let response = client.timeout(TIMEOUT).build()?.execute(request.try_into()?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let mut whole = http::Response::new(response.bytes().await?);
            (*whole.status_mut(), *whole.headers_mut()) = (status, headers);
            Ok(whole)
        };
        // The URL may hold a token.
        send.await.map_err(|error: reqwest::Error| failed(error.without_url()))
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
