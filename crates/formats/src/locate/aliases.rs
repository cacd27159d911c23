//! Tied weights that a file stores once. `safetensors.torch.save_model` keeps one of their names,
//! and notes in the metadata that each other name means that one.

use std::collections::HashMap;

use splashdown_array::{Key, Leaf};

use crate::context::OpenContext;

/// Records the aliases of `leaves`. If an alias is selected and its leaf is not, it becomes a leaf.
pub(super) fn follow(leaves: &mut Vec<Leaf>, context: &mut OpenContext) {
    let metadata = &mut context.origin.extras.safetensors;
    // A bare word, such as the value of `format`, may be a leaf's name by chance.
    if !metadata.values().any(|value| value.contains('.')) {
        return;
    }
    let by_name: HashMap<_, _> = leaves.iter().map(|leaf| (leaf.name(), leaf)).collect();
    let mut added = Vec::new();
    metadata.retain(|alias, stored| {
        let is_alias = stored.contains('.') && !by_name.contains_key(&**alias);
        let Some(&leaf) = by_name.get(&**stored).filter(|_| is_alias) else { return true };
        let is_selected = context.selector.keeps(alias);
        let stays_alias = is_selected && context.selector.keeps(stored);
        if stays_alias {
            context.origin.aliases.push((alias.clone(), stored.clone()));
        } else if is_selected {
            added.push(leaf.clone().with_path(Key::split(alias)));
        }
        stays_alias
    });
    leaves.extend(added);
}
