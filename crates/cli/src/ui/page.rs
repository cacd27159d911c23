//! Self-contained web pages, whose script draws the data that they hold as JSON.

use serde_json::Value;

/// The text before and after the data, for a `template` that marks its place and that of `script`.
pub fn around_data(template: &str, script: &str) -> [String; 2] {
    let (before, after) = template.split_once("/*DATA*/").expect("the template is ours");
    [before.replacen("/*SCRIPT*/", script, 1), after.into()]
}

/// Every `<` is escaped, so that a leaf's name cannot close the script element that holds the data.
pub fn data(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}
