//! The statistics that normalise states and actions, in the file of either library.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use splashdown_base::json::parse_json;
use splashdown_base::options::CONFIG;
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::Blob;

use super::robot::{Robot, Settings};

/// What openpi calls its file.
pub(super) const FILE: &str = "norm_stats.json";
/// LeRobot's names for the two vectors.
pub(super) const STATE: &str = "observation.state";
pub(super) const ACTION: &str = "action";
const KINDS: [&str; 4] = ["mean", "std", "q01", "q99"];

/// Each of [`KINDS`] for one vector. The quantiles may be null.
type OfVector = BTreeMap<String, Option<Vec<f64>>>;
/// Vectors by their names in LeRobot's file, such as `action.mean`.
pub(super) type Tensors = BTreeMap<String, Vec<f32>>;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Statistics {
    state: OfVector,
    actions: OfVector,
    /// The file that they are from, for messages.
    #[serde(skip)]
    path: String,
}

#[derive(Deserialize)]
struct File {
    norm_stats: Statistics,
}

impl Statistics {
    /// Reads the robot's file among `assets`. A run saves only its own, whatever it calls it.
    pub fn among(assets: &BTreeMap<String, Blob>, settings: &Settings) -> Result<Statistics> {
        let paths: Vec<_> = assets.keys().filter(|path| path.ends_with(FILE)).collect();
        let named = settings.asset_id.as_ref().map(|_| settings.asset_path()).transpose()?;
        let only = paths.first().filter(|_| paths.len() == 1 && !settings.has_own_asset_id);
        let path = paths.iter().find(|path| Some(**path) == named.as_ref()).or(only);
        let Some(&path) = path else {
            let wanted = named.unwrap_or_else(|| format!("single assets/ASSET_ID/{FILE}"));
            let error =
                Error::invalid(format!("LeRobot needs the statistics, and there is no {wanted}"));
            return Err(match paths.is_empty() {
                true => error,
                false => {
                    error.hint(format!("choose among {} with asset_id in {CONFIG}", some_of(paths)))
                }
            });
        };
        let file: File = parse_json(&assets[path].read()?, path)?;
        Ok(Statistics { path: path.clone(), ..file.norm_stats })
    }

    /// The statistics among LeRobot's `tensors`.
    pub fn of(tensors: &Tensors) -> Statistics {
        let of_vector = |vector: &str| {
            let values = |kind: &str| {
                Some(
                    tensors.get(&format!("{vector}.{kind}"))?.iter().map(|&it| it.into()).collect(),
                )
            };
            KINDS.into_iter().map(|kind| (kind.to_owned(), values(kind))).collect()
        };
        Statistics { state: of_vector(STATE), actions: of_vector(ACTION), path: String::new() }
    }

    /// Fails unless both vectors have each of `kinds`.
    pub fn require(&self, kinds: [&str; 2]) -> Result<()> {
        for (name, vector) in [("state", &self.state), ("actions", &self.actions)] {
            if let Some(kind) = kinds.iter().find(|it| vector.get(**it).is_none_or(Option::is_none))
            {
                return Err(Error::invalid(format!("the statistics of {name} lack {kind}")));
            }
        }
        Ok(())
    }

    /// The statistics that normalise one way or the other.
    pub fn kinds(uses_quantiles: bool) -> [&'static str; 2] {
        if uses_quantiles { ["q01", "q99"] } else { ["mean", "std"] }
    }

    /// LeRobot's tensors. openpi may pad the vectors, so they are cut to the robot's widths.
    pub fn tensors(&self, robot: &Robot) -> Result<Tensors> {
        self.require(Statistics::kinds(robot.uses_quantiles)).map_err(|e| e.in_file(&self.path))?;
        let mut tensors = Tensors::new();
        let vectors =
            [(STATE, &self.state, robot.state_dim), (ACTION, &self.actions, robot.action_dim)];
        for (name, vector, width) in vectors {
            for (kind, values) in
                KINDS.iter().filter_map(|it| Some((it, vector.get(*it)?.as_ref()?)))
            {
                let Some(values) = values.get(..width) else {
                    let cause = format!("{name}.{kind} has {} numbers, not {width}", values.len());
                    return Err(Error::invalid(cause).in_file(&self.path));
                };
                tensors
                    .insert(format!("{name}.{kind}"), values.iter().map(|&it| it as f32).collect());
            }
        }
        Ok(tensors)
    }

    pub fn to_json(&self) -> Blob {
        Blob::memory(format!("{:#}\n", json!({"norm_stats": self})))
    }
}

/// The safetensors file of `tensors`.
pub(super) fn to_safetensors(tensors: &Tensors) -> Blob {
    let mut header = Map::new();
    let mut data = Vec::new();
    for (name, values) in tensors {
        let start = data.len();
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        let entry =
            json!({"dtype": "F32", "shape": [values.len()], "data_offsets": [start, data.len()]});
        header.insert(name.clone(), entry);
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    Blob::memory([&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
}
