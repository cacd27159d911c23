//! What a checkpoint does not record: the robot, and how the policy's inputs were prepared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::options::{CONFIG, MODEL};
use splashdown_base::{Error, Result};

use super::statistics::FILE;
use super::weights::Policy;
use crate::rules::source::{parse_object, read_given};
use crate::rules::state::State;

/// openpi's names for the cameras, in the order in which the policy sees them.
const CAMERAS: [&str; 3] = ["base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"];

type Tables = BTreeMap<String, Map<String, Value>>;

/// The content of `robots.toml`.
#[derive(Deserialize)]
struct Named {
    robots: Tables,
    policies: Tables,
    models: Tables,
}

/// The settings of a named configuration, with those of the user's file on top.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    pub cameras: Option<Vec<String>>,
    pub state_dim: Option<usize>,
    pub action_dim: Option<usize>,
    pub action_horizon: Option<usize>,
    pub max_token_len: Option<usize>,
    pub delta_mask: Option<Vec<bool>>,
    pub discrete_state_input: Option<bool>,
    pub quantile_norm: Option<bool>,
    adapt_to_pi: bool,
    pi05: Option<bool>,
    pub asset_id: Option<String>,
    pub vision_heads: Option<usize>,
    /// Whether the user's own file gave `asset_id`.
    #[serde(skip)]
    pub has_own_asset_id: bool,
    /// Whether that file gave `cameras`.
    #[serde(skip)]
    has_own_cameras: bool,
    /// Whether `cameras` are the source's, and so in the order that the policy was trained with.
    #[serde(skip)]
    has_recorded_cameras: bool,
}

/// All that LeRobot must know of a robot.
pub(super) struct Robot {
    pub cameras: Vec<String>,
    pub state_dim: usize,
    pub action_dim: usize,
    pub action_horizon: usize,
    pub max_token_len: usize,
    /// For each number of an action, whether it is a difference from the state.
    pub delta_mask: Vec<bool>,
    pub has_state_in_prompt: bool,
    pub uses_quantiles: bool,
}

fn named(model: &str) -> Result<Map<String, Value>> {
    let mut all: Named = toml::from_str(include_str!("robots.toml")).expect("the file is ours");
    let Some(mut own) = all.models.remove(model) else {
        let names = all.models.into_keys().collect::<Vec<_>>().join(", ");
        let cause = format!("openpi has no configuration `{model}` of pi0 or pi0.5");
        return Err(Error::invalid(cause).hint(format!("give {CONFIG}, or one of {names}")));
    };
    let mut shared = |key, tables: &mut Tables| tables.remove(own.remove(key)?.as_str()?);
    let policy = shared("policy", &mut all.policies).expect("each model names a policy");
    let robot = shared("robot", &mut all.robots).expect("each model names a robot");
    Ok(policy.into_iter().chain(robot).chain(own).collect())
}

impl Settings {
    /// Takes the options that name a configuration and a file.
    pub fn given(state: &mut State) -> Result<Settings> {
        let mut fields = state.options.model.take().map_or(Ok(Map::new()), |it| named(&it))?;
        let Some(location) = state.options.config.take() else {
            return Settings::deserialize(fields).map_err(Error::invalid);
        };
        let (file, bytes) = read_given(&location)?;
        let mut own = parse_object(&bytes, &file.to_string())?;
        // Null says that no joint is a difference, and an absent key says nothing.
        if let Some(mask @ Value::Null) = own.get_mut("delta_mask") {
            *mask = Value::Array(Vec::new());
        }
        let has_own_asset_id = own.contains_key("asset_id");
        let has_own_cameras = own.contains_key("cameras");
        for (key, value) in &own {
            let alone = Settings::deserialize(Map::from_iter([(key.clone(), value.clone())]));
            alone.map_err(|error| Error::invalid(format!("{key}: {error}")).in_file(&file))?;
        }
        fields.extend(own);
        let settings = Settings::deserialize(fields).map_err(Error::invalid)?;
        Ok(Settings { has_own_asset_id, has_own_cameras, ..settings })
    }

    /// Adds what the source has `recorded`. Fails if that contradicts a setting.
    pub fn add_recorded(&mut self, recorded: Settings, is_pi05: bool) -> Result<()> {
        let mut differing = Vec::new();
        for (key, stated, found) in [
            ("state_dim", &mut self.state_dim, recorded.state_dim),
            ("action_dim", &mut self.action_dim, recorded.action_dim),
            ("action_horizon", &mut self.action_horizon, recorded.action_horizon),
            ("max_token_len", &mut self.max_token_len, recorded.max_token_len),
        ] {
            differing.extend(adopt(key, stated, found));
        }
        let mut masks = [self.delta_mask.take(), recorded.delta_mask];
        // A joint beyond the end of a mask is no difference either.
        for mask in masks.iter_mut().flatten() {
            mask.truncate(mask.iter().rposition(|&is_delta| is_delta).map_or(0, |at| at + 1));
        }
        let [stated, found] = masks;
        self.delta_mask = stated;
        differing.extend(adopt("delta_mask", &mut self.delta_mask, found));
        let in_prompt = recorded.discrete_state_input.filter(|_| is_pi05);
        differing.extend(adopt("discrete_state_input", &mut self.discrete_state_input, in_prompt));
        // The user may rename the cameras, or leave out one that is listed and was never fed.
        if let Some(found) = recorded.cameras.filter(|_| !self.has_own_cameras) {
            let stated = self.cameras.as_ref().filter(|it| it.len() != found.len());
            differing
                .extend(stated.map(|stated| format!("cameras = {found:?}, and not {stated:?}")));
            self.cameras = Some(found);
            self.has_recorded_cameras = true;
        }
        if differing.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "its files from LeRobot contradict the configuration: they have {}",
            differing.join("; ")
        );
        Err(Error::invalid(cause).hint(format!(
            "give the {MODEL} that it was trained as; if your own configuration has these values, \
             give them in a {CONFIG}"
        )))
    }

    /// Normalises as the source has `recorded`, unless a configuration says how.
    pub fn keep_normalisation(&mut self, recorded: &Settings) {
        if self.pi05.is_none() {
            self.quantile_norm = self.quantile_norm.or(recorded.quantile_norm);
        }
    }

    /// Fails if the settings are for the other kind of policy.
    pub fn check_kind(&self, is_pi05: bool) -> Result<()> {
        if self.pi05.is_none_or(|stated| stated == is_pi05) {
            return Ok(());
        }
        let [found, stated] = [is_pi05, !is_pi05].map(|it| if it { "pi0.5" } else { "pi0" });
        Err(Error::invalid(format!("it is a {found}, and the configuration is that of a {stated}")))
    }

    pub fn uses_quantiles(&self, is_pi05: bool) -> bool {
        self.quantile_norm.unwrap_or(is_pi05)
    }

    /// Where openpi looks for the statistics.
    pub fn asset_path(&self) -> Result<String> {
        let id = self.asset_id.as_deref().ok_or_else(|| {
            Error::invalid(
                "openpi finds the statistics by an asset_id, which LeRobot does not record",
            )
            .hint(format!("give {MODEL}, or a {CONFIG} with asset_id"))
        })?;
        if id.split(['/', '\\']).any(|part| ["", ".", ".."].contains(&part)) {
            return Err(Error::invalid(format!("the asset_id `{id}` is no path inside assets/")));
        }
        Ok(format!("assets/{id}/{FILE}"))
    }

    /// Fails if a setting is missing, does not suit `policy`, or is beyond LeRobot.
    pub fn robot(&self, policy: &Policy) -> Result<Robot> {
        if self.adapt_to_pi {
            let cause = "LeRobot has no step for ALOHA's adapt_to_pi, which flips joints and \
                         remaps the grippers";
            let hint = format!("if the run turned it off, say so in a {CONFIG}");
            return Err(Error::unsupported(cause).hint(hint));
        }
        let mut missing = Vec::new();
        let mut robot = Robot {
            cameras: required(&self.cameras, "cameras", &mut missing),
            state_dim: required(&self.state_dim, "state_dim", &mut missing),
            action_dim: required(&self.action_dim, "action_dim", &mut missing),
            action_horizon: required(&self.action_horizon, "action_horizon", &mut missing),
            max_token_len: required(&self.max_token_len, "max_token_len", &mut missing),
            delta_mask: required(&self.delta_mask, "delta_mask", &mut missing),
            // openpi does not read this setting for pi0.
            has_state_in_prompt: policy.is_pi05
                && required(&self.discrete_state_input, "discrete_state_input", &mut missing),
            uses_quantiles: self.uses_quantiles(policy.is_pi05),
        };
        if !missing.is_empty() {
            let cause = format!("a checkpoint does not record {}", missing.join(", "));
            return Err(Error::invalid(cause).hint(format!(
                "give the name of openpi's configuration as {MODEL}, or a JSON file with these \
                 keys as {CONFIG}"
            )));
        }
        robot.check(policy)?;
        robot.delta_mask.resize(robot.action_dim, false);
        let place = |camera: &String| CAMERAS.iter().position(|it| it == camera);
        if !self.has_recorded_cameras && robot.cameras.iter().all(|it| place(it).is_some()) {
            robot.cameras.sort_by_key(place);
        }
        Ok(robot)
    }
}

/// Sets `stated` to what was `found`, if anything was. Returns how they differed, if they did.
fn adopt<T: PartialEq + Debug>(
    key: &str,
    stated: &mut Option<T>,
    found: Option<T>,
) -> Option<String> {
    let found = found?;
    let other = stated.take().filter(|stated| *stated != found);
    let difference = other.map(|other| format!("{key} = {found:?}, and not {other:?}"));
    *stated = Some(found);
    difference
}

fn required<T: Clone + Default>(
    value: &Option<T>,
    key: &'static str,
    missing: &mut Vec<&'static str>,
) -> T {
    missing.extend(value.is_none().then_some(key));
    value.clone().unwrap_or_default()
}

impl Robot {
    pub fn has_deltas(&self) -> bool {
        self.delta_mask.contains(&true)
    }

    fn check(&self, policy: &Policy) -> Result<()> {
        let widths = 1..=policy.padded_dim;
        let distinct = BTreeSet::from_iter(&self.cameras).len();
        let cause: String = if distinct == 0 || distinct < self.cameras.len() {
            "cameras must name at least one, and each once".into()
        } else if !widths.contains(&self.state_dim) || !widths.contains(&self.action_dim) {
            format!("state_dim and action_dim must be from 1 to the policy's {}", policy.padded_dim)
        } else if self.action_horizon == 0 || self.max_token_len == 0 {
            "action_horizon and max_token_len must be at least 1".into()
        } else if self.delta_mask.iter().skip(self.action_dim).any(|&is_delta| is_delta) {
            "delta_mask is longer than action_dim".into()
        } else if self.has_deltas() && self.state_dim < self.action_dim {
            "LeRobot has no DeltaActions for a state that is shorter than an action".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(cause))
    }
}
