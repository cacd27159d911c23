//! The configuration and the two processors that LeRobot loads beside a policy's weights.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::CONFIG;
use splashdown_base::{Error, Result, context};

use super::robot::Robot;
use super::statistics::{ACTION, STATE, Statistics, Tensors, to_safetensors};
use super::weights::Policy;
use crate::rules::source::{Source, object_beside};
use crate::rules::state::State;

pub(super) const PREPROCESSOR: &str = "policy_preprocessor";
pub(super) const POSTPROCESSOR: &str = "policy_postprocessor";
pub(super) const NORMALIZER: &str = "normalizer_processor";
pub(super) const RELATIVE: &str = "relative_actions_processor";
pub(super) const STATE_IN_PROMPT: &str = "pi05_prepare_state_tokenizer_processor_step";
pub(super) const NEW_LINE: &str = "pi0_new_line_processor";
/// The start of each camera's name.
pub(super) const CAMERA: &str = "observation.images.";
const TOKENIZER: &str = "google/paligemma-3b-pt-224";
/// openpi adds this to each spread. LeRobot's default would scale a joint that never moved otherwise.
const EPSILON: f64 = 1e-6;
/// LeRobot leaves an action absolute if its name contains this.
const ABSOLUTE: &str = "absolute";

#[derive(Serialize)]
struct Config<'a> {
    #[serde(flatten)]
    settings: Value,
    /// LeRobot hands the cameras to the policy in this order, so the keys must not be sorted.
    #[serde(serialize_with = "in_order")]
    input_features: &'a [(String, Value)],
}

fn in_order<S: Serializer>(pairs: &[(String, Value)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

fn mode(uses_quantiles: bool) -> &'static str {
    if uses_quantiles { "QUANTILES" } else { "MEAN_STD" }
}

fn step(name: &str, config: Value) -> Value {
    json!({"registry_name": name, "config": config})
}

/// LeRobot's name for the Gemma of this width. It has only two.
fn variant(width: usize, usual: &'static str) -> &'static str {
    match width {
        2048 => "gemma_2b",
        1024 => "gemma_300m",
        _ => {
            context::warn(format!(
                "LeRobot has no Gemma of width {width}; change its {usual} to match"
            ));
            usual
        }
    }
}

pub(super) fn add_files(
    state: &mut State,
    policy: &Policy,
    robot: &Robot,
    statistics: &Statistics,
) -> Result<()> {
    let camera =
        |name| (format!("{CAMERA}{name}"), json!({"type": "VISUAL", "shape": [3, 224, 224]}));
    let mut inputs: Vec<_> = robot.cameras.iter().map(camera).collect();
    inputs.push((STATE.into(), json!({"type": "STATE", "shape": [robot.state_dim]})));
    let action = json!({"type": "ACTION", "shape": [robot.action_dim]});
    let mode = mode(robot.uses_quantiles);
    let modes = json!({"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode});
    let joint = |(at, &is_delta)| format!("{}_{at}", if is_delta { "delta" } else { ABSOLUTE });
    let joints: Vec<_> = robot.delta_mask.iter().enumerate().map(joint).collect();
    let joints = robot.has_deltas().then_some(joints);

    let settings = json!({
        "type": if policy.is_pi05 { "pi05" } else { "pi0" },
        "output_features": {ACTION: action},
        "paligemma_variant": variant(policy.width, "gemma_2b"),
        "action_expert_variant": variant(policy.expert_width, "gemma_300m"),
        "chunk_size": robot.action_horizon,
        "n_action_steps": robot.action_horizon,
        "max_state_dim": policy.padded_dim,
        "max_action_dim": policy.padded_dim,
        "tokenizer_max_length": robot.max_token_len,
        "normalization_mapping": modes,
        "use_relative_actions": robot.has_deltas(),
        "relative_exclude_joints": [ABSOLUTE],
        "action_feature_names": joints,
    });
    let config = serde_json::to_string_pretty(&Config { settings, input_features: &inputs });
    state.account.files.insert(CONFIG_FILE.into(), config.map_err(Error::invalid)? + "\n");

    let scaling =
        |features: Value| json!({"eps": EPSILON, "features": features, "norm_map": modes});
    let features: Map<_, _> = inputs.into_iter().chain([(ACTION.into(), action.clone())]).collect();
    let relative = json!({"enabled": robot.has_deltas(), "exclude_joints": [ABSOLUTE], "action_names": joints});
    let prompt = match robot.has_state_in_prompt {
        true => STATE_IN_PROMPT,
        false => NEW_LINE,
    };
    let tokenizer = json!({
        "tokenizer_name": TOKENIZER,
        "max_length": robot.max_token_len,
        "task_key": "task",
        "padding": "max_length",
        "padding_side": "right",
        "truncation": true,
    });
    let device = step("device_processor", json!({"device": "cpu", "float_dtype": null}));
    let before = vec![
        step("rename_observations_processor", json!({"rename_map": {}})),
        step("to_batch_processor", json!({})),
        step(RELATIVE, relative),
        step(NORMALIZER, scaling(features.into())),
        step(prompt, json!({})),
        step("tokenizer_processor", tokenizer),
        device.clone(),
    ];
    let after = vec![
        step("unnormalizer_processor", scaling(json!({ACTION: action}))),
        step("absolute_actions_processor", json!({"enabled": robot.has_deltas()})),
        device,
    ];
    let mut tensors = statistics.tensors(robot)?;
    add_processor(state, PREPROCESSOR, before, &tensors);
    tensors.retain(|name, _| name.starts_with(ACTION));
    add_processor(state, POSTPROCESSOR, after, &tensors);
    Ok(())
}

/// Adds the processor `name`, whose step that normalises gets `tensors` in a file of their own.
fn add_processor(state: &mut State, name: &str, mut steps: Vec<Value>, tensors: &Tensors) {
    for (at, step) in steps.iter_mut().enumerate() {
        if let Some(kind) = step["registry_name"].as_str().filter(|it| it.ends_with(NORMALIZER)) {
            let file = format!("{name}_step_{at}_{kind}.safetensors");
            state.account.attached.insert(file.clone(), to_safetensors(tensors));
            step["state_file"] = file.into();
        }
    }
    let processor = json!({"name": name, "steps": steps});
    state.account.files.insert(format!("{name}.json"), format!("{processor:#}\n"));
}

/// The statistics of the processor beside `source`, if there is one. Fails unless it normalises as
/// openpi will.
pub(super) fn read_statistics(
    source: &dyn Source,
    uses_quantiles: bool,
) -> Result<Option<Statistics>> {
    let name = format!("{PREPROCESSOR}.json");
    let processor = Value::Object(object_beside(source, &name)?.unwrap_or_default());
    let mut steps = processor["steps"].as_array().into_iter().flatten();
    let normalizer = steps.find(|step| step["registry_name"] == NORMALIZER);
    let Some((step, file)) = normalizer.and_then(|it| Some((it, it["state_file"].as_str()?)))
    else {
        return Ok(None);
    };
    let wanted = mode(uses_quantiles);
    let modes = &step["config"]["norm_map"];
    if let Some(kind) = ["STATE", "ACTION"].into_iter().find(|kind| modes[kind] != wanted) {
        let cause =
            format!("it normalises the {kind} by {}, and openpi would by {wanted}", modes[kind]);
        let hint =
            format!("if yours sets use_quantile_norm otherwise, give quantile_norm in {CONFIG}");
        return Err(Error::unsupported(cause).in_file(&name).hint(hint));
    }
    let leaves = source.open_beside(file)?.into_iter();
    let tensors = leaves.map(|leaf| Ok((leaf.name().to_owned(), leaf.read_f32()?)));
    let statistics = Statistics::of(&tensors.collect::<Result<_>>()?);
    // openpi's file always has the mean and the deviation.
    let complete = [false, uses_quantiles].map(|it| statistics.require(Statistics::kinds(it)));
    complete.into_iter().collect::<Result<()>>().map_err(|error| error.in_file(file))?;
    Ok(Some(statistics))
}
