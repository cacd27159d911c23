//! Clients for S3 and Google Cloud Storage, and when their requests are signed.
//!
//! Keys that lie at hand are used from the start. Without them requests go unsigned, and only a
//! refusal starts the search for credentials, which may run a program or ask a service. So a public
//! bucket opens without that search.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use object_store::{StaticCredentialProvider, gcp::GcpCredential};

use super::aws::{self, Chain};
use super::bucket::describe;
use super::environment::{in_home, is_on, variable};
use super::runtime::wait;
use super::status::Connector;
use super::{CONNECT_TIMEOUT, FIRST_PAUSE, LONGEST_PAUSE, READ_TIMEOUT, RETRIES};
use crate::error::Result;

pub(super) trait Store: ObjectStore + MultipartStore {}

impl<S: ObjectStore + MultipartStore> Store for S {}

pub(super) type Client = Arc<dyn Store>;
/// Makes a client that signs, if there are credentials to be found.
pub(super) type Search = Box<dyn Fn() -> Result<Option<Client>> + Send + Sync>;

pub(super) enum Access {
    Signed(Client),
    /// With what to try if the bucket refuses.
    Unsigned(Client, Search),
}

fn anonymous(client: Client) -> Access {
    Access::Unsigned(client, Box::new(|| Ok(None)))
}

fn client(built: object_store::Result<impl Store>) -> Result<Client> {
    Ok(Arc::new(built.map_err(describe)?))
}

fn options() -> ClientOptions {
    // Plain HTTP is used only if the user names such an endpoint.
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    options.with_connect_timeout(CONNECT_TIMEOUT).with_read_timeout(READ_TIMEOUT)
}

fn retries(count: u32) -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, base: 2.0 };
    RetryConfig { backoff, max_retries: count as usize, ..RetryConfig::default() }
}

pub(super) fn s3(bucket: &str) -> Result<Access> {
    let mut builder = (AmazonS3Builder::from_env().with_bucket_name(bucket))
        .with_client_options(options())
        .with_retry(retries(RETRIES))
        .with_http_connector(Connector);
    let has = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let profile = aws::profile()?;
    let setting = |name| profile.as_ref().and_then(|profile| profile.get(name));
    for (key, name) in [(S3Key::Region, "region"), (S3Key::Endpoint, "endpoint_url")] {
        if let Some(value) = setting(name).filter(|_| !has(&builder, key)) {
            builder = builder.with_config(key, value);
        }
    }
    let is_amazon = !has(&builder, S3Key::Endpoint) && !has(&builder, S3Key::S3Endpoint);
    // A bucket answers only in its own region, which need not be the user's.
    if is_amazon && let Ok(region) = wait(async || resolve_bucket_region(bucket, &options()).await)?
    {
        builder = builder.with_region(region);
    }

    let unsigned = builder.clone().with_skip_signature(true);
    if is_on("AWS_SKIP_SIGNATURE") {
        return Ok(anonymous(client(unsigned.build())?));
    }
    if has(&builder, S3Key::AccessKeyId) {
        return Ok(Access::Signed(client(builder.build())?));
    }
    // An instance's role is of no use to another store than Amazon's, which must not see it.
    let ask_instance = is_amazon || variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some();
    let search = move || {
        let signing = |chain| client(builder.clone().with_credentials(Arc::new(chain)).build());
        Chain::find(ask_instance)?.map(signing).transpose()
    };
    if setting("aws_access_key_id").is_some()
        && let Some(signed) = search()?
    {
        return Ok(Access::Signed(signed));
    }
    Ok(Access::Unsigned(client(unsigned.build())?, Box::new(search)))
}

pub(super) fn gcs(bucket: &str) -> Result<Access> {
    let emulator = variable("STORAGE_EMULATOR_HOST").map(|host| {
        let scheme = if host.contains("://") { "" } else { "http://" };
        format!("{scheme}{}", host.trim_end_matches('/'))
    });
    let configured = |builder: GoogleCloudStorageBuilder| {
        let builder = builder.with_bucket_name(bucket).with_http_connector(Connector);
        builder.with_client_options(options()).with_retry(retries(RETRIES))
    };
    let builder = configured(GoogleCloudStorageBuilder::from_env());
    let base_url = emulator.clone().or(builder.get_config_value(&GcsKey::BaseUrl));

    // Given no credentials at all, the builder would read the user's, and fail if it cannot.
    let none = Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() }));
    let mut unsigned = configured(GoogleCloudStorageBuilder::new()).with_credentials(none);
    if let Some(url) = &base_url {
        unsigned = unsigned.with_base_url(url);
    }
    let unsigned = || client(unsigned.with_skip_signature(true).build());
    // An emulator has no use for real credentials, and must not see them.
    if emulator.is_some() || is_on("GOOGLE_SKIP_SIGNATURE") {
        return Ok(anonymous(unsigned()?));
    }
    let keys = [GcsKey::ServiceAccount, GcsKey::ServiceAccountKey, GcsKey::ApplicationCredentials];
    let has_key = keys.iter().any(|key| builder.get_config_value(key).is_some());
    if has_key || variable("GOOGLE_BEARER_TOKEN").is_some() {
        return Ok(Access::Signed(client(builder.build())?));
    }
    let search = move || {
        // Without a login, object_store asks the instance, which off a cloud never answers. One try
        // tells that soon enough.
        let is_instance = || {
            let once = builder.clone().with_retry(retries(0)).build().map_err(describe)?;
            wait(async || once.credentials().get_credential().await.is_ok())
        };
        let found = is_logged_in_to_google() || (base_url.is_none() && is_instance()?);
        found.then(|| client(builder.clone().build())).transpose()
    };
    Ok(Access::Unsigned(unsigned()?, Box::new(search)))
}

fn is_logged_in_to_google() -> bool {
    let config =
        if cfg!(windows) { variable("APPDATA").map(Into::into) } else { in_home(".config") };
    config.is_some_and(|config| config.join("gcloud/application_default_credentials.json").exists())
}
