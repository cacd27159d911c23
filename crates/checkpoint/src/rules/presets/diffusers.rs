//! Either VAE to a diffusers folder, and back to Flax NNX.

use serde_json::{Value, json};

use super::vae::{self, Vae};
use super::{indices, only_prefix, run, sides, torch};
use crate::filenames::{CONFIG_FILE, DIFFUSERS_STEM, SETTINGS_FILE};
use crate::rules::state::{Item, State};
use crate::{DType, Error, Key, Kind, Leaf, Result};

const ATTENTION_AS_MATRICES: &str = r"
[[rule]]
match = '\.to_(q|k|v|out\.0)\.kernel$'
rank = 4
slice = '0,0'
optional = true
";

/// Where the Flax video VAE keeps the state of its dropout.
const DROPOUT_STATE: &str = "decoder.middle.0.residual.5.rngs.default";

/// Leaves only the VAE, without a prefix and in Flax's form.
fn isolate(state: &mut State, keeps: impl Fn(&str) -> bool) -> Result<Vae> {
    let found = vae::find(state);
    let prefix =
        only_prefix(found.iter().map(|(_, prefix)| prefix.as_str()), "the image or the video VAE")?;
    let (vae, _) = found.last().expect("it has a prefix");
    state.descend(&prefix, "not a part of the VAE")?;
    state.leave_out("not a weight of the VAE", |leaf| !keeps(leaf.name()));
    vae::into_flax(state, *vae, "")?;
    Ok(*vae)
}

pub(super) fn to_flax(state: &mut State) -> Result<()> {
    let vae = isolate(state, |name| vae::is_weight(name) || name.contains(".rngs."))?;
    if vae == Vae::Video && !state.names().any(|name| name.starts_with(DROPOUT_STATE)) {
        let zeros = |name: &str, shape: &[usize]| {
            let path = Key::split(&format!("{DROPOUT_STATE}.{name}.value"));
            Leaf::from_bytes(path, DType::U32, shape, vec![0; 4 * shape.iter().product::<usize>()])
        };
        let key = zeros("key", &[2])?.with_kind(Kind::PrngKey("threefry2x32".into()))?;
        state.items.extend([zeros("count", &[])?, key].map(Item::added));
        state
            .result
            .notes
            .push(format!("{DROPOUT_STATE}: added with seed 0, as Flax's dropout layer needs it"));
    }
    // It has what the leaves cannot tell: the groups, and the constants of the latents.
    if let Some(config) = given_config(state, vae)? {
        state.result.files.insert(CONFIG_FILE.into(), format!("{config:#}\n"));
    }
    Ok(())
}

pub(super) fn to_diffusers(state: &mut State) -> Result<()> {
    let vae = isolate(state, vae::is_weight)?;
    let (shaped, resnets) =
        if vae == Vae::Image { (image_config(state)?, 0) } else { video_config(state)? };
    let mut config = match given_config(state, vae)? {
        Some(given) => given,
        None => assumed_config(state, vae, &shaped)?,
    };
    for (option, value) in shaped.as_object().into_iter().flatten() {
        config[option] = value.clone();
    }
    vae::rename_for_diffusers(state, vae, resnets)?;
    run(state, "diffusers", ATTENTION_AS_MATRICES)?;
    // The layouts of these models are known, so nothing here is an assumption to tell of.
    let notes = state.result.notes.len();
    torch(state)?;
    state.result.notes.truncate(notes);
    state.result.files.insert(CONFIG_FILE.into(), format!("{config:#}\n"));
    state.result.stem = Some(DIFFUSERS_STEM);
    Ok(())
}

fn class(vae: Vae) -> &'static str {
    if vae == Vae::Image { "AutoencoderKL" } else { "AutoencoderKLWan" }
}

/// The JSON file `name` beside the source; null if there is none.
fn json_beside(state: &State, name: &str) -> Result<Value> {
    let Some(bytes) = state.source().read_beside(name)? else { return Ok(Value::Null) };
    crate::json::parse_json(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes), name)
}

/// The source's own configuration, if it has one for this model.
fn given_config(state: &State, vae: Vae) -> Result<Option<Value>> {
    Ok(Some(json_beside(state, CONFIG_FILE)?).filter(|config| config["_class_name"] == class(vae)))
}

/// The options that the leaves do not record.
fn assumed_config(state: &mut State, vae: Vae, shaped: &Value) -> Result<Value> {
    let mut config = json!({"_class_name": class(vae), "_diffusers_version": "0.33.0"});
    if vae == Vae::Video {
        return Ok(config);
    }
    let groups = json_beside(state, SETTINGS_FILE)?["groups"].as_u64().unwrap_or(32);
    let (pipeline, scale, shift, size) = match shaped["latent_channels"] == 4 {
        true => ("SD 1.x (SDXL has 0.13025)", 0.18215, Value::Null, 512),
        false => ("FLUX (SD3 has 1.5305 and 0.0609)", 0.3611, json!(0.1159), 1024),
    };
    config["act_fn"] = "silu".into();
    config["norm_num_groups"] = groups.into();
    config["sample_size"] = size.into();
    config["scaling_factor"] = scale.into();
    config["shift_factor"] = shift;
    let note = format!(
        "{CONFIG_FILE}: assumed {groups} groups, and the latent scale and shift of {pipeline}"
    );
    state.result.notes.push(note);
    Ok(config)
}

fn width(state: &State, layer: &str) -> Result<usize> {
    sides(state, &format!("{layer}.bias.value")).map(|[width]| width)
}

fn has(state: &State, layer: &str) -> bool {
    state.shape(&format!("{layer}.bias.value")).is_ok()
}

/// The options that the image VAE's leaves record.
fn image_config(state: &State) -> Result<Value> {
    let levels = indices(state.names(), "encoder.down_blocks").len();
    let level_width = |level| width(state, &format!("encoder.down_blocks.{level}.resnets.0.conv1"));
    let [_, _, pixels, _] = sides(state, "encoder.conv_in.kernel.value")?;
    let [_, _, latents, _] = sides(state, "decoder.conv_in.kernel.value")?;
    Ok(json!({
        "block_out_channels": (0..levels).map(level_width).collect::<Result<Vec<_>>>()?,
        "down_block_types": vec!["DownEncoderBlock2D"; levels],
        "up_block_types": vec!["UpDecoderBlock2D"; levels],
        "layers_per_block": indices(state.names(), "encoder.down_blocks.0.resnets").len(),
        "in_channels": pixels,
        "out_channels": width(state, "decoder.conv_out")?,
        "latent_channels": latents,
        "mid_block_add_attention": has(state, "decoder.mid_block.attentions.0.to_q"),
        "use_quant_conv": has(state, "quant_conv"),
        "use_post_quant_conv": has(state, "post_quant_conv"),
    }))
}

/// The options that the video VAE's leaves record, and the blocks in a level of its decoder.
fn video_config(state: &State) -> Result<(Value, usize)> {
    let layer = |index: usize, part: &str| format!("encoder.downsamples.{index}.{part}");
    let layers = indices(state.names(), "encoder.downsamples");
    let samplers: Vec<usize> =
        layers.iter().copied().filter(|&at| has(state, &layer(at, "conv"))).collect();
    let (base, blocks) =
        (width(state, "encoder.conv1")?, *samplers.first().unwrap_or(&layers.len()));
    let multiple = |first: usize| match width(state, &layer(first, "residual.2"))? {
        width if width.is_multiple_of(base) => Ok(width / base),
        width => {
            Err(Error::invalid(format!("diffusers has no width of {width} above one of {base}")))
        }
    };
    let firsts = [0].into_iter().chain(samplers.iter().map(|sampler| sampler + 1));
    let halves_time = samplers.iter().map(|&at| has(state, &layer(at, "time_conv")));
    let [.., pixels, _] = sides::<5>(state, "encoder.conv1.kernel.value")?;
    let config = json!({
        "base_dim": base,
        "dim_mult": firsts.map(multiple).collect::<Result<Vec<_>>>()?,
        "num_res_blocks": blocks,
        "attn_scales": [],
        "temperal_downsample": halves_time.collect::<Vec<_>>(),
        "in_channels": pixels,
        "out_channels": width(state, "decoder.head.2")?,
        "z_dim": width(state, "conv2")?,
    });
    Ok((config, blocks + 1))
}
