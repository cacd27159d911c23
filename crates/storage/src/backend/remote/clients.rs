//! Clients for S3 and Google Cloud Storage, and when their requests are signed.
//!
//! Keys that lie at hand are used from the start. Without them requests go unsigned, and only a
//! refusal starts the search for credentials, which may run a program or ask a service. So a public
//! bucket opens without that search.

use std::{path::PathBuf, str::FromStr, sync::Arc};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use object_store::{StaticCredentialProvider, gcp::GcpCredential};
use splashdown_base::{Error, Result};

use super::aws::{self, Chain};
use super::bucket::describe;
use super::connector::Connector;
use super::environment::{in_home, is_on, variable};
use super::runtime::wait;
use super::{CONNECT_TIMEOUT, READ_TIMEOUT, denied};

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

/// We retry requests ourselves, so that a wait is announced and can be stopped.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// The settings in the variables that start with `prefix`. As for the clouds' own tools, an empty
/// one counts as unset: that is what a CI system makes of a secret which it lacks.
fn settings<Key: FromStr>(prefix: &str) -> impl Iterator<Item = (Key, String)> {
    std::env::vars_os().filter_map(move |(name, _)| {
        let name = name.to_str().filter(|name| name.starts_with(prefix))?;
        Some((name.to_ascii_lowercase().parse().ok()?, variable(name)?))
    })
}

pub(super) fn s3(bucket: &str) -> Result<Access> {
    let configure = |builder: AmazonS3Builder, (key, value)| builder.with_config(key, value);
    let mut builder = (settings("AWS_").fold(AmazonS3Builder::new(), configure))
        .with_bucket_name(bucket)
        .with_client_options(options())
        .with_retry(no_retries())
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
        builder.with_client_options(options()).with_retry(no_retries())
    };
    let configure =
        |builder: GoogleCloudStorageBuilder, (key, value)| builder.with_config(key, value);
    let builder = configured(settings("GOOGLE_").fold(GoogleCloudStorageBuilder::new(), configure));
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
        return Ok(match client(builder.build()) {
            Ok(signed) => Access::Signed(signed),
            // Credentials that cannot be used are an error only if the bucket wants any.
            Err(error) => Access::Unsigned(unsigned()?, Box::new(move || Err(unusable(&error)))),
        });
    }
    let search = move || {
        if let Some(file) = google_login() {
            let builder = builder.clone().with_application_credentials(file.to_string_lossy());
            return client(builder.build()).map(Some).map_err(|error| unusable(&error));
        }
        // Without a login, object_store asks the instance, which off a cloud never answers. One try
        // tells that soon enough.
        let is_instance = || {
            let once = builder.clone().build().map_err(describe)?;
            wait(async || once.credentials().get_credential().await.is_ok())
        };
        let found = base_url.is_none() && is_instance()?;
        found.then(|| client(builder.clone().build())).transpose()
    };
    Ok(Access::Unsigned(unsigned()?, Box::new(search)))
}

fn unusable(error: &Error) -> Error {
    denied(format!("access is denied, and the credentials cannot be used ({})", error.cause()))
        .hint("set GOOGLE_BEARER_TOKEN to what `gcloud auth print-access-token` prints")
}

/// The file that `gcloud auth application-default login` has written, if it has.
fn google_login() -> Option<PathBuf> {
    let config =
        if cfg!(windows) { variable("APPDATA").map(Into::into) } else { in_home(".config") };
    let folder =
        variable("CLOUDSDK_CONFIG").map(PathBuf::from).or(config.map(|it| it.join("gcloud")));
    Some(folder?.join("application_default_credentials.json")).filter(|file| file.exists())
}
