//! MaxText's LoRA factors as an adapter that PEFT loads.

use std::collections::BTreeSet;

use serde_json::json;
use splashdown_base::options::{CONFIG, LORA_SCALE};
use splashdown_base::{Error, Result};

use super::{Model, fp8, isolate, layout};
use crate::equations::{Direction, Equation, Group, Side, Table};
use crate::lora;
use crate::rules::state::State;

/// The axis that the two factors share. No family's own axis can have this name.
const RANK: &str = "LoRA rank";

pub(crate) fn to_peft(state: &mut State) -> Result<()> {
    let scale = state.options.lora_scale.take();
    let alpha = lora::recorded_alpha(state.source());
    state.leave_out("not a LoRA factor", |leaf| !lora::is_factor(leaf.name()));
    if state.leaves.is_empty() {
        return Err(Error::invalid("it holds no LoRA factors"));
    }
    isolate(state, "decoder.")?;
    let needs_config =
        || Error::invalid(format!("factors do not show the model's sizes; give its {CONFIG}"));
    let mut model =
        Model::chosen(state)?.filter(|it| it.config_file.is_some()).ok_or_else(needs_config)?;
    // PEFT takes the tokenizer from the base model.
    state.account.tokenizer_from = None;
    let family = model.family.clone();
    layout::to_plain(state, &family)?;

    let whole = model.sizes(&family.table, state, Direction::Forward)?;
    let is_there =
        |it: &Equation| state.names().any(|name| whole.pattern(&it.right.name).is_match(name));
    let pairs = family.table.equations().filter_map(factors);
    let equations: Vec<Equation> =
        pairs.filter(|pair| pair.iter().any(is_there)).flatten().collect();
    let table =
        Table { groups: vec![Group { condition: None, equations }], ..family.table.clone() };
    let sizes = model.sizes(&table, state, Direction::Forward)?;
    sizes.apply(state, Direction::Forward).map_err(|error| model.blame(error))?;

    model.config.remove(fp8::QUANTISATION);
    model.check_run(&whole)?;

    let rank = sizes.length(RANK)?;
    let unrecorded = || {
        Error::invalid(format!(
            "it does not record its scale; give {LORA_SCALE}, alpha over the rank"
        ))
    };
    let alpha = scale.map(|scale| scale * rank as f64).or(alpha).ok_or_else(unrecorded)?;
    let modules = state
        .names()
        .filter_map(|name| name.strip_prefix("base_model.model.")?.strip_suffix(".lora_A.weight"));
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.config.get("_name_or_path"),
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": modules.filter_map(|it| it.rsplit('.').next()).collect::<BTreeSet<_>>(),
        "bias": "none",
        "inference_mode": true,
    });
    state.account.files.insert(lora::PEFT_CONFIG.into(), format!("{config:#}\n"));
    state.account.stem = Some("adapter_model");
    Ok(())
}

/// The equations of the two factors of a weight, if transformers has it as a matrix `[out, in]`.
fn factors(Equation { left, right, arithmetic }: &Equation) -> Option<[Equation; 2]> {
    let [outputs, inputs] = &left.dims[..] else { return None };
    let module = format!("base_model.model.{}", left.name).strip_suffix(".weight")?.to_owned();
    let is_linear = arithmetic.as_ref().is_none_or(|(operator, _)| ['*', '/'].contains(operator));
    (is_linear && right.axes().count() == outputs.len() + inputs.len()).then_some(())?;
    // qwix merges all input axes into one and all output axes into one, in the kernel's order.
    let among = |axes: &[String]| {
        right.axes().filter(|it| axes.iter().any(|axis| axis == it)).map(str::to_owned).collect()
    };
    let rank = || vec![RANK.to_owned()];
    let equation = |ours: &str, theirs: &str, left_dims, right_dims| {
        Some(Equation {
            left: Side { name: format!("{module}.{ours}.weight").parse().ok()?, dims: left_dims },
            right: Side {
                name: format!("{}_{theirs}", right.name).parse().ok()?,
                dims: right_dims,
            },
            arithmetic: None,
        })
    };
    let a =
        equation("lora_A", "lora_a", vec![rank(), inputs.clone()], vec![among(inputs), rank()])?;
    let b =
        equation("lora_B", "lora_b", vec![outputs.clone(), rank()], vec![rank(), among(outputs)])?;
    Some([a, Equation { arithmetic: arithmetic.clone(), ..b }])
}
