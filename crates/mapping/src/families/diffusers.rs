//! Converts either VAE to a diffusers folder, and back to Flax NNX.

use serde_json::{Map, Value};
use splashdown_array::{DType, Key, Kind, Leaf};
use splashdown_base::model_files::{CONFIG_FILE, DIFFUSERS_STEM, SETTINGS_FILE};
use splashdown_base::options::EXCLUDE;
use splashdown_base::vae_settings::{USUAL_EPSILON, USUAL_GROUPS};
use splashdown_base::{Error, Result, some_of};

use super::image_vae::ImageVaeSizes;
use super::shapes::Shapes;
use super::vae::Vae;
use super::vae_config::VaeConfig;
use super::wan_vae::WanVaeSizes;
use super::{latent_config, latents, only_prefix, run, torch, vae};
use crate::rules::source::object_beside;
use crate::rules::state::{State, TrackedLeaf};

const ATTENTION_AS_MATRICES: &str = r"
[[rule]]
match = '\.to_(q|k|v|out\.0)\.kernel$'
rank = 4
slice = '0,0'
optional = true
";

/// Where the Flax video VAE keeps the state of its dropout.
const DROPOUT_STATE: &str = "decoder.middle.0.residual.5.rngs.default";

/// LDM checkpoints keep their losses and running averages here. Inference needs neither.
const TRAINING_BRANCHES: [&str; 2] = ["loss.", "model_ema."];

/// The batch count of FLUX.2's batch norm. It has no effect, but diffusers requires it.
const BATCH_COUNT: &str = "bn.num_batches_tracked";

enum Sizes {
    Image(ImageVaeSizes),
    Video(WanVaeSizes),
}

impl Sizes {
    fn latent_channels(&self) -> usize {
        match self {
            Self::Image(sizes) => sizes.latent_channels,
            Self::Video(sizes) => sizes.latent_channels,
        }
    }

    fn has_statistics(&self) -> bool {
        matches!(self, Self::Image(sizes) if sizes.has_statistics)
    }
}

struct IsolatedVae {
    vae: Vae,
    sizes: Sizes,
    /// The source's own `config.json`, if it has one.
    config: Option<Map<String, Value>>,
    /// The weights that a whole model would have, and that are not there.
    missing: Vec<String>,
}

/// Whether a leaf that is no weight of the VAE might still change what the model computes.
fn may_matter(leaf: &Leaf) -> bool {
    let name = leaf.name();
    let is_training = TRAINING_BRANCHES.iter().any(|branch| name.starts_with(branch));
    let is_counter = leaf.shape() == Some(&[]) && leaf.dtype().is_some_and(|it| !it.is_float());
    *leaf.kind() == Kind::Array && !is_training && !is_counter && !name.contains("rngs.")
}

/// Keeps only the VAE, without a prefix and in Flax's form. An unknown leaf or class is refused,
/// because a similar architecture would silently lose the layers that make it different.
fn isolate(state: &mut State, keeps: impl Fn(&str) -> bool) -> Result<IsolatedVae> {
    let found = vae::find(state);
    let prefix =
        only_prefix(found.iter().map(|(_, prefix)| prefix.as_str()), "the image or the video VAE")?;
    let &(vae, _) = found.last().expect("it has a prefix");
    state.descend(&prefix, "not a part of the VAE")?;
    state.leave_out("not a weight of the VAE", |leaf| !keeps(leaf.name()) && !may_matter(leaf));
    vae::into_flax(state, vae, "")?;

    let leaves = state.leaves.iter().map(|tracked| &tracked.leaf);
    let is_state = |name: &str| name.contains(".rngs.") || name.starts_with(BATCH_COUNT);
    let weights = leaves.filter(|leaf| leaf.kind().has_data() && !is_state(leaf.name()));
    let shapes = Shapes::of(weights.clone().map(|leaf| (leaf.name(), leaf)));
    let (mut wanted, sizes) = match vae {
        Vae::Image => {
            let sizes = ImageVaeSizes::infer(&shapes, 1);
            (sizes.weights().0, Sizes::Image(sizes))
        }
        Vae::Video => {
            let sizes = WanVaeSizes::infer(&shapes);
            (sizes.weights().0, Sizes::Video(sizes))
        }
    };
    let config = VaeConfig::find(state.source(), &prefix)?;
    let has_statistics = sizes.has_statistics();
    let unexpected: Vec<_> = shapes.names().filter(|name| !wanted.remove(*name)).collect();
    // A checkpoint that holds only metadata has no shapes to compare.
    if weights.clone().all(|leaf| leaf.shape().is_some()) {
        if let Some(config) = &config {
            config.check_describes(vae, sizes.latent_channels(), has_statistics)?;
        }
        if !unexpected.is_empty() {
            let cause =
                format!("{} has no {}", vae.classes(has_statistics)[0], some_of(unexpected));
            return Err(Error::invalid(cause)
                .hint(format!("if the model is one, {EXCLUDE} leaves them out")));
        }
    }
    let config = config.map(|config| config.options);
    let missing = wanted.into_iter().collect();
    Ok(IsolatedVae { vae, sizes, config, missing })
}

pub(super) fn to_flax(state: &mut State) -> Result<()> {
    let IsolatedVae { vae, config, .. } =
        isolate(state, |name| vae::is_weight(name) || name.contains(".rngs."))?;
    if vae == Vae::Video && !state.names().any(|name| name.starts_with(DROPOUT_STATE)) {
        let zeros = |name: &str, shape: &[usize]| {
            let path = Key::split(&format!("{DROPOUT_STATE}.{name}.value"));
            Leaf::from_bytes(path, DType::U32, shape, vec![0; 4 * shape.iter().product::<usize>()])
        };
        let key = zeros("key", &[2])?.with_kind(Kind::PrngKey("threefry2x32".into()))?;
        state.leaves.extend([zeros("count", &[])?, key].map(TrackedLeaf::added));
        state
            .account
            .notes
            .push(format!("{DROPOUT_STATE}: added with seed 0, as Flax's dropout layer needs it"));
    }
    // The leaves do not record the activation, the groups or the latents' scale; this file does.
    if let Some(config) = config {
        state.account.files.insert(CONFIG_FILE.into(), format!("{:#}\n", Value::Object(config)));
    }
    Ok(())
}

pub(super) fn to_diffusers(state: &mut State) -> Result<()> {
    let IsolatedVae { vae, sizes, config, missing } = isolate(state, vae::is_weight)?;
    let mut arrays = state.leaves.iter().filter(|tracked| tracked.leaf.kind().has_data());
    arrays.try_for_each(|tracked| tracked.leaf.array().map(drop))?;
    if !missing.is_empty() {
        // diffusers would load the folder all the same, with random numbers in their place.
        return Err(Error::invalid(format!("the model lacks {}", some_of(missing))));
    }
    let (recorded, numbering) = match &sizes {
        Sizes::Image(sizes) => (sizes.options(), None),
        Sizes::Video(sizes) => (sizes.options()?, Some(sizes.numbering())),
    };
    let mut config = Value::Object(config.unwrap_or_default());
    let pipeline = state.options.normalize.take();
    let channels = sizes.latent_channels();
    let has_statistics = sizes.has_statistics();
    let scale =
        latent_config::options(&config, vae, channels, has_statistics, pipeline.as_deref())?;
    for (option, value) in scale.as_object().into_iter().flatten() {
        config[option] = value.clone();
    }
    if config["_class_name"].as_str().is_none_or(|class| class.starts_with("Flax")) {
        config["_class_name"] = vae.classes(sizes.has_statistics())[0].into();
        config["_diffusers_version"] = "0.33.0".into();
    }
    let assumed = match &sizes {
        Sizes::Image(_) => complete_image_config(state, &mut config)?,
        Sizes::Video(sizes) => complete_video_config(&mut config, sizes),
    };
    if !assumed.is_empty() {
        state.account.notes.push(format!("{CONFIG_FILE}: assumed {}", assumed.join(", and ")));
    }
    // Qwen-Image's class lacks these two options, and diffusers warns of any that it does not expect.
    let is_qwen = config["_class_name"] == "AutoencoderKLQwenImage";
    for (option, value) in recorded.as_object().into_iter().flatten() {
        if !(is_qwen && matches!(&**option, "in_channels" | "out_channels")) {
            config[option] = value.clone();
        }
    }
    vae::rename_for_diffusers(state, vae, numbering)?;
    run(state, "diffusers", ATTENTION_AS_MATRICES)?;
    // The `torch` preset notes its guesses about layouts, but these layouts are known.
    let notes = state.account.notes.len();
    torch::lay_out(state)?;
    state.account.notes.truncate(notes);
    state.account.files.insert(CONFIG_FILE.into(), format!("{config:#}\n"));
    state.account.stem = Some(DIFFUSERS_STEM);
    Ok(())
}

/// Gives `config` the options that the image VAE's leaves do not record, and says which of them are
/// guesses. As when the model runs, `splashdown.json` takes precedence over `config.json`.
fn complete_image_config(state: &State, config: &mut Value) -> Result<Vec<String>> {
    let settings = Value::Object(object_beside(state.source(), SETTINGS_FILE)?.unwrap_or_default());
    if settings["epsilon"].as_f64().is_some_and(|epsilon| epsilon as f32 != USUAL_EPSILON as f32) {
        let cause = format!(
            "`epsilon` is {}, and diffusers has only {USUAL_EPSILON:e}",
            settings["epsilon"]
        );
        return Err(Error::invalid(cause).in_file(SETTINGS_FILE));
    }
    let mut assumed = Vec::new();
    let groups = settings["groups"].as_u64().or(config["norm_num_groups"].as_u64());
    config["norm_num_groups"] = groups.unwrap_or(USUAL_GROUPS).into();
    if groups.is_none() {
        assumed.push(format!("{USUAL_GROUPS} groups"));
    }
    if config["act_fn"].is_null() {
        config["act_fn"] = "silu".into();
        assumed.push("the activation SiLU".into());
    }
    // This only sets the size of the tiles in `enable_tiling`, which by default are far too small.
    if config["sample_size"].is_null() {
        let size = if config["scaling_factor"] == latents::SD.1 { 512 } else { 1024 };
        config["sample_size"] = size.into();
        assumed.push(format!("tiles of {size}x{size} pixels"));
    }
    Ok(assumed)
}

/// Gives `config` the video VAE's patch size if it has none, and returns what was guessed.
fn complete_video_config(config: &mut Value, sizes: &WanVaeSizes) -> Vec<String> {
    let mut assumed = Vec::new();
    let patch = sizes.usual_patch();
    if config.get("patch_size").is_none() && patch > 1 {
        config["patch_size"] = patch.into();
        config["scale_factor_spatial"] = (patch << (sizes.down.len() - 1)).into();
        assumed.push(format!("patches of {patch}x{patch} pixels"));
    }
    assumed
}
