//! The measures as JSON, for `--json` and for the page.

use serde_json::{Value, json};
use splashdown_checkpoint::Error;
use splashdown_checkpoint::runs::{Findings, Jump, LeafMeasures, StepMeasures};

use crate::ui::json::float;

pub fn step(step: &StepMeasures) -> Value {
    let damage =
        |error: &Error| json!({"name": error.leaf(), "file": error.file(), "cause": error.cause()});
    let leaf = |leaf: &LeafMeasures| {
        json!({
            "name": &*leaf.name,
            "norm": float(leaf.norm),
            "max_abs": float(leaf.max_abs),
            "change": leaf.change.map(float),
            "not_finite": leaf.not_finite,
            "jump": leaf.is_jump,
        })
    };
    json!({
        "step": step.step,
        "finished": step.is_finished,
        "previous": step.previous,
        "damage": Value::from_iter(step.damage.iter().map(damage)),
        "leaves": Value::from_iter(step.leaves.iter().map(leaf)),
    })
}

pub fn findings(findings: &Findings) -> Vec<(&'static str, Value)> {
    let jump = |Jump { step, name, change, usual, .. }: &Jump| json!({"step": step, "name": name, "change": change, "usual": usual});
    let first = findings.first_not_finite.as_ref();
    vec![
        (
            "first_not_finite",
            first.map(|(step, leaves)| json!({"step": step, "leaves": leaves})).into(),
        ),
        ("jumps", findings.jumps.iter().map(jump).collect()),
        ("frozen", findings.frozen.clone().into()),
        ("unfinished", findings.unfinished.clone().into()),
        ("damaged", findings.damaged.clone().into()),
    ]
}

/// A step as the page holds it, which is far shorter: one list for each measure, in the order of
/// the walk's names, to four digits.
pub fn column(step: &StepMeasures) -> Value {
    let rows = step.leaves.iter().map(|leaf| leaf.row + 1).max().unwrap_or(0);
    let rounded = |value: f64| {
        format!("{value:.3e}").parse().ok().filter(|it: &f64| it.is_finite()).unwrap_or(value)
    };
    let list = |measure: fn(&LeafMeasures) -> Option<f64>| {
        let mut list = vec![Value::Null; rows];
        for leaf in &step.leaves {
            list[leaf.row] = measure(leaf).map(rounded).map(float).into();
        }
        list
    };
    let not_finite = step.leaves.iter().filter(|leaf| leaf.not_finite > 0);
    json!({
        "step": step.step.to_string(),
        "problem": if step.is_finished { step.damage.first().map(Error::to_string) } else { Some("its save never finished".into()) },
        "norm": list(|leaf| Some(leaf.norm)),
        "max_abs": list(|leaf| Some(leaf.max_abs)),
        "change": list(|leaf| leaf.change),
        "not_finite": Value::from_iter(not_finite.map(|leaf| json!([leaf.row, leaf.not_finite]))),
        "jumps": Value::from_iter(step.leaves.iter().filter(|leaf| leaf.is_jump).map(|leaf| leaf.row)),
    })
}
