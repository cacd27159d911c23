//! Clients for S3 and Google Cloud Storage, and when their requests are signed.
//!
//! Keys that are in the environment or a file are used from the start. Without them requests go unsigned, and only a
//! refusal starts the search for credentials, which may run a program or ask a service. So a public
//! bucket opens without that search.

use std::{path::PathBuf, str::FromStr, sync::Arc};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::multipart::MultipartStore;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use object_store::{StaticCredentialProvider, gcp::GcpCredential};
use splashdown_base::{Error, Result};

use super::aws::{self, Chain};
use super::bucket::describe;
use super::connector::{Connector, Status};
use super::environment::{in_home, is_on, variable};
use super::runtime::wait;
use super::{Attempt, CONNECT_TIMEOUT, Failure, READ_TIMEOUT, denied};

/// Google's variable for the project that pays for requests.
pub(super) const BILLED_PROJECT: &str = "GOOGLE_CLOUD_QUOTA_PROJECT";

pub(super) trait Store: ObjectStore + MultipartStore {}

impl<S: ObjectStore + MultipartStore> Store for S {}

pub(super) type Client = Arc<dyn Store>;
/// Makes a client that signs, if there are credentials to be found.
pub(super) type Search = Box<dyn Fn() -> Attempt<Option<Client>> + Send + Sync>;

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

/// The options of an HTTP client, with the proxy that the variables starting with `prefix` name.
pub(super) fn options(prefix: &str) -> ClientOptions {
    // Plain HTTP is used only if the user names such an endpoint.
    let mut options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    use ClientConfigKey::{ProxyCaCertificate, ProxyExcludes, ProxyUrl};
    for key in [ProxyUrl, ProxyExcludes, ProxyCaCertificate] {
        if let Some(value) = variable(&format!("{prefix}{}", key.as_ref().to_uppercase())) {
            options = options.with_config(key, value);
        }
    }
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

/// The access to an S3 bucket, and its endpoint unless that is Amazon's.
pub(super) fn s3(bucket: &str) -> Result<(Access, Option<String>)> {
    let configure = |builder: AmazonS3Builder, (key, value)| builder.with_config(key, value);
    let mut builder = (settings("AWS_").fold(AmazonS3Builder::new(), configure))
        .with_bucket_name(bucket)
        .with_client_options(options("AWS_"))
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
    let endpoint =
        [S3Key::S3Endpoint, S3Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let is_amazon = endpoint.is_none();
    // A bucket answers only in its own region, which need not be the user's.
    if is_amazon
        && let Ok(region) = wait(async || resolve_bucket_region(bucket, &options("AWS_")).await)?
    {
        builder = builder.with_region(region);
    }

    let unsigned = builder.clone().with_skip_signature(true);
    if is_on("AWS_SKIP_SIGNATURE") {
        return Ok((anonymous(client(unsigned.build())?), endpoint));
    }
    if has(&builder, S3Key::AccessKeyId) {
        return Ok((Access::Signed(client(builder.build())?), endpoint));
    }
    // An instance's role is of no use to another store than Amazon's, which must not see it.
    let ask_instance = is_amazon || variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some();
    let search = move || {
        let signing = |chain| client(builder.clone().with_credentials(Arc::new(chain)).build());
        Ok(Chain::find(ask_instance)?.map(signing).transpose()?)
    };
    if setting("aws_access_key_id").is_some()
        && let Some(signed) = search().map_err(Failure::into_error)?
    {
        return Ok((Access::Signed(signed), endpoint));
    }
    Ok((Access::Unsigned(client(unsigned.build())?, Box::new(search)), endpoint))
}

/// The access to a bucket of Google's, and its endpoint unless that is Google's own.
pub(super) fn gcs(bucket: &str) -> Result<(Access, Option<String>)> {
    let emulator = variable("STORAGE_EMULATOR_HOST").map(|host| {
        let scheme = if host.contains("://") { "" } else { "http://" };
        format!("{scheme}{}", host.trim_end_matches('/'))
    });
    let configured = |builder: GoogleCloudStorageBuilder| {
        let builder = builder.with_bucket_name(bucket).with_http_connector(Connector);
        builder.with_client_options(options("GOOGLE_")).with_retry(no_retries())
    };
    let configure =
        |builder: GoogleCloudStorageBuilder, (key, value)| builder.with_config(key, value);
    let mut builder =
        configured(settings("GOOGLE_").fold(GoogleCloudStorageBuilder::new(), configure));
    let base_url = emulator.clone().or(builder.get_config_value(&GcsKey::BaseUrl));

    if let Some(project) = variable(BILLED_PROJECT) {
        let invalid = |_| Error::invalid(format!("{BILLED_PROJECT} is not a project's ID"));
        let name = http::HeaderName::from_static("x-goog-user-project");
        let headers = [(name, project.parse().map_err(invalid)?)].into_iter().collect();
        builder = builder.with_client_options(options("GOOGLE_").with_default_headers(headers));
    }

    // Given no credentials at all, the builder would read the user's, and fail if it cannot.
    let none = Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() }));
    let mut unsigned = configured(GoogleCloudStorageBuilder::new()).with_credentials(none);
    if let Some(url) = &base_url {
        unsigned = unsigned.with_base_url(url);
    }
    let unsigned = || client(unsigned.with_skip_signature(true).build());
    // An emulator has no use for real credentials, and must not see them.
    if emulator.is_some() || is_on("GOOGLE_SKIP_SIGNATURE") {
        return Ok((anonymous(unsigned()?), base_url));
    }
    let keys = [GcsKey::ServiceAccount, GcsKey::ServiceAccountKey, GcsKey::ApplicationCredentials];
    let has_key = keys.iter().any(|key| builder.get_config_value(key).is_some());
    if has_key || variable("GOOGLE_BEARER_TOKEN").is_some() {
        let access = match client(builder.build()) {
            Ok(signed) => Access::Signed(signed),
            // Credentials that cannot be used are an error only if the bucket wants any.
            Err(error) => {
                Access::Unsigned(unsigned()?, Box::new(move || Err(unusable(&error).into())))
            }
        };
        return Ok((access, base_url));
    }
    let is_google = base_url.is_none();
    let search = move || {
        if let Some(file) = google_login() {
            let builder = builder.clone().with_application_credentials(file.to_string_lossy());
            return client(builder.build()).map(Some).map_err(|error| unusable(&error).into());
        }
        // An instance's token must not reach another store than Google's.
        if !is_google {
            return Ok(None);
        }
        // Without a login, object_store asks the instance. Off a cloud that never answers, so only a
        // server that says it is busy is asked again.
        let signed = builder.clone().build().map_err(describe)?;
        match wait(async || signed.credentials().get_credential().await)? {
            Ok(_) => Ok(Some(Arc::new(signed) as Client)),
            Err(error) => match Status::of(&error) {
                Some(Status::Busy(error, pause)) => Err(Failure::Busy(error, pause)),
                _ => Ok(None),
            },
        }
    };
    Ok((Access::Unsigned(unsigned()?, Box::new(search)), base_url))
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
