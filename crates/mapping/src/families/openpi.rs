//! A pi0 or pi0.5 policy of openpi, in the layout of its PyTorch model.

use serde_json::Map;
use splashdown_base::Result;
use splashdown_base::model_files::TRANSFORMERS_STEM;

use super::{before, only_prefix, run};
use crate::equations::Table;
use crate::lora;
use crate::rules::state::State;

/// NNX ends each name in `.value`, which the released base models lack.
const WITHOUT_VALUE: &str = r"rule = [{ match = '\.value$', rename = '', optional = true }]";

pub(super) fn apply(state: &mut State) -> Result<()> {
    lora::refuse_factors(state)?;
    let weights = state.names().filter(|name| !name.contains("opt_state"));
    let prefixes = weights.filter_map(|name| before(name, "PaliGemma.llm."));
    state.descend(&only_prefix(prefixes, "an openpi policy")?, "not a weight of the policy")?;
    run(state, "openpi", WITHOUT_VALUE)?;
    let (table, direction) = Table::parse(include_bytes!("openpi.toml"), "openpi")?;
    table.apply(&Map::new(), state, direction)?;
    state.account.stem = Some(TRANSFORMERS_STEM);
    Ok(())
}
