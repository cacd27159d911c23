//! Opening a model's checkpoint, which is first downloaded if it is on the Hub.

use splashdown_base::context;
use splashdown_checkpoint::{Checkpoint, ErrorKind, OpenOptions, download, is_downloaded};
use splashdown_models::Options;

use crate::error::Result;

/// Opens a checkpoint and passes on its warnings. A model is read whole and often, so one at `hf://`
/// is first downloaded, once, into the cache.
pub fn open(location: &str, options: &OpenOptions) -> Result<Checkpoint> {
    // A pipeline's UNet is opened from the top, so that the scheduler beside it is downloaded too.
    let top = location
        .strip_prefix("hf://")
        .and_then(|it| it.trim_end_matches('/').strip_suffix("/unet"));
    if let Some(top) = top.filter(|top| top.contains('/') && !options.has_item())
        && let Ok(unet) = open_cached(&format!("hf://{top}"), &options.clone().item("unet"))
    {
        return Ok(report_warnings(unet));
    }
    Ok(report_warnings(open_cached(location, options)?))
}

/// As [`open`], but of a diffusers pipeline that has a `vae`, only that part is downloaded and opened.
pub fn open_vae(location: &str, options: &OpenOptions) -> Result<Checkpoint> {
    if options.has_item() {
        return open(location, options);
    }
    // Anything but a download is cheap to open whole, which shows whether it is a pipeline.
    if !location.starts_with("hf://") || is_downloaded(location, options) {
        let whole = open_cached(location, options)?;
        if !whole.info().items.iter().any(|item| item == "vae") {
            return Ok(report_warnings(whole));
        }
    }
    match open_cached(location, &options.clone().item("vae")) {
        // Either there is no such part, or the globs are meant for the names in the whole pipeline.
        Err(error) if error.kind() == ErrorKind::NoSuchKey => open(location, options),
        vae => Ok(report_warnings(vae?)),
    }
}

fn open_cached(location: &str, options: &OpenOptions) -> splashdown_checkpoint::Result<Checkpoint> {
    Checkpoint::open_with(&download(location, options)?, options)
}

fn report_warnings(checkpoint: Checkpoint) -> Checkpoint {
    checkpoint.info().warnings.iter().for_each(context::warn);
    checkpoint
}

/// Warns if the machine cannot give the speed that the options ask for.
pub(crate) fn warn_of_hardware(options: &Options) {
    if options.effective_precision() != options.precision {
        context::warn(
            "bfloat16 takes AMX or AVX-512 BF16, and neither is in use here: computing in float32",
        );
    }
    warn_of_software(options);
}

/// Warns if a GPU was asked for, and the adapter only imitates one.
#[cfg(feature = "gpu")]
fn warn_of_software(options: &Options) {
    use splashdown_models::{Adapter, AdapterKind, Device};
    if options.device == Device::Gpu
        && let Ok(Adapter { kind: AdapterKind::Software, name, .. }) = Adapter::preferred()
    {
        context::warn(format!("{name} is a software adapter: the CPU is many times faster"));
    }
}

#[cfg(not(feature = "gpu"))]
fn warn_of_software(_: &Options) {}

/// Reports the output of a model's `profile` method, if there is any.
pub(crate) fn note_profile(profile: Option<String>) {
    profile.iter().flat_map(|profile| profile.lines()).for_each(context::note);
}
