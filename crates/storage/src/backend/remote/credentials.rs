//! Finding the user's settings and credentials where the services' own tools keep them.

use std::{collections::HashMap, fs, path::PathBuf};

use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};

use super::runtime::wait;
use crate::error::Result;

/// Variables whose values must never appear in a message.
pub(crate) const SECRETS: [&str; 5] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "GOOGLE_BEARER_TOKEN",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
];

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path))
}

/// The user's folder for caches.
pub(crate) fn user_cache() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| in_home(".cache"))
}

/// Where Hugging Face's tools keep the token and their cache.
pub(crate) fn hub_home() -> Option<PathBuf> {
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(user_cache()?.join("huggingface")))
}

pub(crate) fn hub_token() -> Option<String> {
    let file =
        || variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(hub_home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
    let token = token.or_else(|| fs::read_to_string(file()?).ok())?;
    Some(token.trim().to_owned())
        .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

/// A configured client, and whose requests it makes.
pub(crate) struct Access<B> {
    pub builder: B,
    /// Whether requests are signed from the start.
    pub signed: bool,
    /// Whether to try this machine's own identity when an unsigned request is refused.
    pub may_use_machine: bool,
}

/// Whether the firmware names `vendor`. Elsewhere, asking a metadata service would only time out.
fn runs_on(vendor: &str) -> bool {
    fs::read_to_string("/sys/class/dmi/id/sys_vendor").is_ok_and(|name| name.contains(vendor))
}

/// The settings of one section of an INI file of the AWS tools.
fn aws_section(variable_name: &str, usual_path: &str, section: &str) -> HashMap<String, String> {
    let file = variable(variable_name).map(PathBuf::from).or_else(|| in_home(usual_path));
    let text = file.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let heading = format!("[{section}]");
    let lines = text.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    let settings =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|l| l.split_once('='));
    settings.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

pub(crate) fn s3(bucket: &str, options: &ClientOptions) -> Result<Access<AmazonS3Builder>> {
    let name = variable("AWS_PROFILE").unwrap_or("default".into());
    let section = if name == "default" { name.clone() } else { format!("profile {name}") };
    let mut profile = aws_section("AWS_CONFIG_FILE", ".aws/config", &section);
    profile.extend(aws_section("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", &name));

    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let has = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let mut from_profile = vec![(S3Key::Region, "region"), (S3Key::Endpoint, "endpoint_url")];
    if !has(&builder, S3Key::AccessKeyId) {
        from_profile.extend([
            (S3Key::AccessKeyId, "aws_access_key_id"),
            (S3Key::SecretAccessKey, "aws_secret_access_key"),
            (S3Key::Token, "aws_session_token"),
        ]);
    }
    for (key, setting) in from_profile {
        if let Some(value) = profile.get(setting).filter(|_| !has(&builder, key)) {
            builder = builder.with_config(key, value);
        }
    }

    let is_amazon = !has(&builder, S3Key::Endpoint) && !has(&builder, S3Key::S3Endpoint);
    // A bucket answers only in its own region, which need not be the user's.
    if is_amazon && let Ok(region) = wait(|| resolve_bucket_region(bucket, options))? {
        builder = builder.with_region(region);
    }
    let sources = [
        S3Key::AccessKeyId,
        S3Key::WebIdentityTokenFile,
        S3Key::ContainerCredentialsRelativeUri,
        S3Key::ContainerCredentialsFullUri,
    ];
    let (found, anonymous) =
        (sources.into_iter().any(|key| has(&builder, key)), is_on("AWS_SKIP_SIGNATURE"));
    let on_ec2 = is_amazon && runs_on("Amazon") && !is_on("AWS_EC2_METADATA_DISABLED");
    Ok(Access {
        builder,
        signed: found && !anonymous,
        may_use_machine: on_ec2 && !found && !anonymous,
    })
}

pub(crate) fn gcs(bucket: &str) -> Access<GoogleCloudStorageBuilder> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
    let emulator = variable("STORAGE_EMULATOR_HOST");
    if let Some(host) = &emulator {
        let scheme = if host.contains("://") { "" } else { "http://" };
        builder = builder.with_base_url(&format!("{scheme}{}", host.trim_end_matches('/')));
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let config =
        if cfg!(windows) { variable("APPDATA").map(PathBuf::from) } else { in_home(".config") };
    let logged_in =
        config.is_some_and(|c| c.join("gcloud/application_default_credentials.json").exists());
    let sources =
        [GcsKey::ServiceAccount, GcsKey::ServiceAccountKey, GcsKey::ApplicationCredentials];
    let found =
        logged_in || sources.into_iter().any(has) || variable("GOOGLE_BEARER_TOKEN").is_some();
    // An emulator has no use for real credentials, and must not see them.
    let anonymous = emulator.is_some() || is_on("GOOGLE_SKIP_SIGNATURE");
    let on_gce = !has(GcsKey::BaseUrl) && runs_on("Google");
    Access { signed: found && !anonymous, may_use_machine: on_gce && !found && !anonymous, builder }
}
