//! Factors of an embedding or a head, which may be one tied weight.

use serde_json::Value;
use splashdown_base::json::to_python;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::{Error, Result};

use super::Factors;
use crate::rules::source::parse_object;
use crate::rules::state::{State, TrackedLeaf};

/// What transformers calls the embedding and the head of a language model.
pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";
/// The field of a `config.json` that ties the head to the embedding.
pub(crate) const TIED: &str = "tie_word_embeddings";

/// Gives a tied model a head of its own if `all` adapt it or the embedding. PEFT changes only the
/// one use of the weight, so the two differ from then on.
pub(super) fn untie(all: &[Factors], state: &mut State) -> Result<()> {
    let is_embedding = |name: &str| name.ends_with("embed_tokens.weight");
    let is_head = |name: &str| name.ends_with(HEAD);
    let adapts = |it: &&Factors| it.weight_names.iter().any(|it| is_embedding(it) || is_head(it));
    let (Some(factors), Some(at)) = (all.iter().find(adapts), state.names().position(is_embedding))
    else {
        return Ok(());
    };
    let config = state.config_text()?.map(|text| parse_object(&text, CONFIG_FILE)).transpose()?;
    let mut config = Value::Object(config.unwrap_or_default());
    let class = config["architectures"][0].as_str().unwrap_or_default().to_owned();
    let is_one_of = |ends: [&str; 2]| ends.iter().any(|end| class.ends_with(end));
    if config[TIED] == false || is_one_of(["Model", "Classification"]) {
        return Ok(());
    }
    if !state.names().any(is_head) {
        let name = state.leaves[at].leaf.name().to_owned();
        let root = name.strip_suffix(EMBEDDING).filter(|it| !it.ends_with("language_"));
        if !is_one_of(["CausalLM", "ConditionalGeneration"]) {
            let cause =
                format!("it may be the head too, and no {CONFIG_FILE} says which model it is");
            return Err(Error::invalid(cause).in_leaf(&name).hint("give the model's folder"));
        }
        state.leaves[at] = as_saved(state.leaves[at].clone(), factors)?;
        let head = state.leaves[at].clone().renamed(&[root.unwrap_or_default(), HEAD].concat());
        state.leaves.push(head);
        state.account.notes.push(format!("{HEAD} is added, as it differs from the embedding now"));
    }
    if !class.is_empty() {
        config[TIED] = false.into();
        if let Some(Value::Object(text)) = config.get_mut("text_config") {
            text.insert(TIED.into(), false.into());
        }
        state.account.files.insert(CONFIG_FILE.into(), to_python(format!("{config:#}\n")));
    }
    Ok(())
}

/// `weight` with the values that PEFT saved for it beside `factors`, and loads in its place.
pub(super) fn as_saved(weight: TrackedLeaf, factors: &Factors) -> Result<TrackedLeaf> {
    let Some(saved) = &factors.saved_weight else { return Ok(weight) };
    let (array, shape) = (saved.array()?, &weight.leaf.array()?.shape);
    if array.shape != *shape {
        let cause = format!("it is {:?}, and the model's is {shape:?}", array.shape);
        let hint = "save the base model after resize_token_embeddings, and merge into that";
        return Err(Error::invalid(cause).in_leaf(saved.name()).hint(hint));
    }
    let narrow = weight.dtype();
    let replaced = weight.viewed(array.clone(), format!("replaced by {}", saved.name()))?;
    Ok(TrackedLeaf { narrow, pending: Vec::new(), ..replaced })
}
