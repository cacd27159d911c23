//! Converts a Gemma text model in Google's layout to a folder that transformers loads.

use serde_json::{Map, Value, json};
use splashdown_base::model_files::{CONFIG_FILE, TRANSFORMERS_STEM};
use splashdown_base::{Error, Result};

use super::{before, dims, only_prefix, run};
use crate::equations::{Sizes, Table};
use crate::lora;
use crate::rules::state::State;

const EMBEDDING: &str = "embedder.input_embedding";

/// The released checkpoints have a `w` that the model's own tree lacks.
const AS_NESTED: &str = r"
[[rule]]
match = '(\.mlp\.(gating_einsum|linear))\.w$'
rename = '$1'
optional = true
";

const TEXT_ONLY: &str = r"
[[rule]]
match = '^(vision_encoder\.|embedder\.mm_)'
drop = true
note = 'left out, as only the text model is converted'
optional = true
";

pub(super) fn apply(state: &mut State) -> Result<()> {
    lora::refuse_factors(state)?;
    run(state, "gemma", AS_NESTED)?;
    let prefix =
        only_prefix(state.names().filter_map(|name| before(name, EMBEDDING)), "a Gemma model")?;
    state.descend(&prefix, "not a part of the text model")?;
    let has = |name| state.shape(name).is_ok();
    let generation =
        match (has("layer_0.post_ffw_norm.scale"), has("layer_0.attn._query_norm.scale")) {
            (false, false) => 1,
            (true, false) => 2,
            (true, true) => 3,
            (false, true) => {
                return Err(Error::invalid("its norms are not those of Gemma 1, 2 or 3"));
            }
        };
    let [vocabulary, width] = dims(state, EMBEDDING)?;
    let [hidden, _] = dims(state, "layer_0.mlp.linear")?;
    let [heads, head_size, _] = dims(state, "layer_0.attn.attn_vec_einsum.w")?;
    let [_, _, last] = dims(state, "layer_0.mlp.gating_einsum")?;
    if hidden == width && generation == 2 {
        return Err(Error::invalid(
            "its gating weights are square, and Gemma 2 has them either way round",
        ));
    }
    run(state, "gemma", TEXT_ONLY)?;
    let transposed = last == width && (hidden != width || generation != 1);
    let switches = [("transposed_gating", transposed), ("norms_after", generation > 1)];
    let switches = Map::from_iter(switches.map(|(key, value)| (key.to_owned(), value.into())));
    let (table, direction) = Table::parse(include_bytes!("gemma.toml"), "gemma")?;
    let sizes = Sizes::find(&table, &switches, &state.views(), direction);
    sizes.apply(state, direction)?;
    let layers = sizes.length("layer")?;
    let kv_heads = sizes.length("kv_heads").unwrap_or(heads);
    let mut config = json!({
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "hidden_act": "gelu_pytorch_tanh",
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": true,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "bos_token_id": 2,
    });
    let mut assumed = Vec::new();
    for (option, value) in assumed_options(generation, width, heads, head_size) {
        assumed.push(format!("{option} {value}"));
        config[option] = value;
    }
    let (model_type, class) =
        [("gemma", "Gemma"), ("gemma2", "Gemma2"), ("gemma3_text", "Gemma3")][generation - 1];
    config["model_type"] = model_type.into();
    config["architectures"] = json!([format!("{class}ForCausalLM")]);
    state.account.notes.push(format!(
        "{CONFIG_FILE}: as in the released Gemma {generation}, assumed {}; \
         the tokenizer is not in the checkpoint",
        assumed.join(", ")
    ));
    state.account.files.insert(CONFIG_FILE.into(), format!("{config:#}\n"));
    state.account.stem = Some(TRANSFORMERS_STEM);
    Ok(())
}

/// The options that no shape records. The width tells which released model's values apply.
fn assumed_options(
    generation: usize,
    width: usize,
    heads: usize,
    head_size: usize,
) -> Vec<(&'static str, Value)> {
    let is_27b = [(2, 4608), (3, 5376)].contains(&(generation, width));
    let query_scale =
        ("query_pre_attn_scalar", json!(if is_27b { width / heads } else { head_size }));
    let is_4b_or_more = width >= 2560;
    match generation {
        1 => vec![("rope_theta", json!(10_000.0)), ("max_position_embeddings", json!(8192))],
        2 => vec![
            query_scale,
            ("rope_theta", json!(10_000.0)),
            ("sliding_window", json!(4096)),
            ("attn_logit_softcapping", json!(50.0)),
            ("final_logit_softcapping", json!(30.0)),
            ("max_position_embeddings", json!(8192)),
        ],
        _ => vec![
            query_scale,
            ("rope_theta", json!(1_000_000.0)),
            ("rope_local_base_freq", json!(10_000.0)),
            (
                "rope_scaling",
                json!(is_4b_or_more.then(|| json!({"rope_type": "linear", "factor": 8.0}))),
            ),
            ("sliding_window", json!(if is_4b_or_more { 1024 } else { 512 })),
            ("sliding_window_pattern", json!(6)),
            ("max_position_embeddings", json!(if is_4b_or_more { 131_072 } else { 32_768 })),
        ],
    }
}
