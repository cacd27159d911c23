//! What a folder of LeRobot records of its robot, in its configuration and its processors.

use serde::Deserialize;
use serde_json::Value;
use splashdown_base::json::{Pairs, parse_json};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::{Result, context};

use super::lerobot::{
    CAMERA, NEW_LINE, NORMALIZER, POSTPROCESSOR, PREPROCESSOR, RELATIVE, STATE_IN_PROMPT,
};
use super::robot::Settings;
use super::statistics::{ACTION, STATE};
use crate::rules::source::{is_set, object_beside};
use crate::rules::state::State;

/// The steps that only move the data, or whose settings are read with the configuration's.
const PLAIN_STEPS: [&str; 5] = [
    "to_batch_processor",
    "tokenizer_processor",
    "device_processor",
    "unnormalizer_processor",
    "absolute_actions_processor",
];

#[derive(Deserialize)]
struct Config {
    /// The policy sees the cameras in this order.
    input_features: Option<Pairs<String, Value>>,
    #[serde(default)]
    output_features: Value,
    chunk_size: Option<usize>,
    tokenizer_max_length: Option<usize>,
}

/// The settings that the source records. It has none unless it is a policy of LeRobot.
pub(super) fn settings(state: &mut State) -> Result<Settings> {
    let mut found = Settings::default();
    let Some(bytes) = state.source().read_beside(CONFIG_FILE)? else { return Ok(found) };
    let fields: Value = parse_json(&bytes, CONFIG_FILE)?;
    if fields["type"] != "pi0" && fields["type"] != "pi05" {
        return Ok(found);
    }
    let config: Config = parse_json(&bytes, CONFIG_FILE)?;
    state.account.used_files.push(CONFIG_FILE.into());
    let inputs = config.input_features.into_iter().flat_map(|pairs| pairs.0);
    let cameras = inputs.filter_map(|(name, _)| Some(name.strip_prefix(CAMERA)?.to_owned()));
    // LeRobot masks the cameras of these names.
    let cameras: Vec<_> = cameras.filter(|name| !name.starts_with("empty_camera")).collect();
    found.cameras = (!cameras.is_empty()).then_some(cameras);
    found.state_dim = size(&fields["input_features"][STATE]["shape"][0]);
    found.action_dim = size(&config.output_features[ACTION]["shape"][0]);
    found.action_horizon = config.chunk_size;
    found.max_token_len = config.tokenizer_max_length;

    steps(state, POSTPROCESSOR)?;
    let Some(steps) = steps(state, PREPROCESSOR)? else { return Ok(found) };
    let of_step = |name: &str| {
        steps.iter().find(|step| step["registry_name"] == name).map(|step| &step["config"])
    };
    found.discrete_state_input = Some(of_step(STATE_IN_PROMPT).is_some());
    found.quantile_norm = of_step(NORMALIZER).map(|it| it["norm_map"]["ACTION"] == "QUANTILES");
    let length = of_step("tokenizer_processor").and_then(|it| size(&it["max_length"]));
    found.max_token_len = length.or(found.max_token_len);
    found.delta_mask = match of_step(RELATIVE).filter(|it| it["enabled"] == true) {
        Some(relative) => found.action_dim.map(|width| delta_mask(relative, width)),
        None => Some(Vec::new()),
    };
    Ok(found)
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().and_then(|it| u16::try_from(it).ok()).map(usize::from)
}

/// The steps of the processor `name`, if the source has it. Warns of those that will be lost.
fn steps(state: &mut State, name: &str) -> Result<Option<Vec<Value>>> {
    let file = format!("{name}.json");
    let Some(processor) = object_beside(state.source(), &file)? else { return Ok(None) };
    let steps = processor.get("steps").and_then(Value::as_array).cloned().unwrap_or_default();
    for step in &steps {
        let kind = step["registry_name"].as_str().or(step["class"].as_str()).unwrap_or_default();
        let is_read = [NORMALIZER, RELATIVE, NEW_LINE, STATE_IN_PROMPT].contains(&kind);
        let is_idle =
            kind == "rename_observations_processor" && !is_set(&step["config"]["rename_map"]);
        if is_read || is_idle || PLAIN_STEPS.contains(&kind) {
            state.account.used_files.extend(step["state_file"].as_str().map(String::from));
        } else {
            context::warn(format!(
                "the step `{kind}` of {file} is not converted; apply it yourself"
            ));
        }
    }
    state.account.used_files.push(file);
    Ok(Some(steps))
}

/// LeRobot makes each joint a difference, unless its name contains one of the excluded words.
fn delta_mask(relative: &Value, width: usize) -> Vec<bool> {
    let lowercase = |name: &Value| Some(name.as_str()?.to_lowercase());
    let words = relative["exclude_joints"].as_array().into_iter().flatten().filter_map(lowercase);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_excluded = |name: String| words.iter().any(|word| name.contains(word));
    (0..width)
        .map(|at| !lowercase(&relative["action_names"][at]).is_some_and(is_excluded))
        .collect()
}
