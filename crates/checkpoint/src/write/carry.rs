//! Deciding what goes along with the leaves in a conversion, and warning of what cannot.

use regex::Regex;
use serde_json::value::to_raw_value;
use splashdown_base::model_files::{
    ADAPTER_CONFIG_FILE, ADAPTER_STEM, CONFIG_FILE, SETTINGS_FILE, holds_settings,
};
use splashdown_base::options::AS_STEP;
use splashdown_base::vae_settings::unusual_options;
use splashdown_base::{parallel, some_of, text};
use splashdown_formats::beside::{files_below, files_beside};
use splashdown_formats::extras::ASSETS;
use splashdown_formats::names::ORBAX_MARK;
use splashdown_formats::{Carried, WriteOptions, choose_format, saves_trees};
use splashdown_mapping::Account;
use splashdown_storage::{Blob, Folder, Location};

use crate::model_config::ModelConfig;
use crate::rules::Reshaped;
use crate::{Checkpoint, DType, Error, Format, Result};

/// The destination of a conversion, and what decides which files go along.
pub(super) struct Target<'a> {
    pub location: &'a str,
    /// If it is a step, its items, each with the source's item that it comes from, if one.
    pub items: Option<Vec<(&'a str, Option<&'a str>)>>,
    /// Whether the leaves keep their names and shapes, so that a model's configuration holds.
    pub same_model: bool,
}

/// Adds to `write` all that goes with the `result` of `source`, and returns warnings of the rest.
pub(super) fn add(
    source: &Checkpoint,
    result: &Reshaped,
    target: &Target,
    write: &mut WriteOptions,
) -> Result<Vec<String>> {
    let (format, is_folder) = choose_format(target.location, write)?;
    let mut carrier = Carrier {
        source,
        target,
        format,
        is_folder,
        write,
        left: Vec::new(),
        unknown: Vec::new(),
        warnings: Vec::new(),
    };
    carrier.add_settings(result)?;
    carrier.add_metadata(result)?;
    carrier.add_files(&result.account)?;
    if let Some(folder) = &result.account.tokenizer_from {
        carrier.add_tokenizer(folder)?;
    }
    carrier.add_attached(&result.account);
    carrier.add_other_items()?;
    carrier.unknown.retain(|name| !result.account.used_files.contains(name));
    let no_place = (!carrier.left.is_empty()).then(|| {
        let is_step = source.origin().extras.step.is_some() && target.items.is_none();
        let hint = if is_step { format!("; {AS_STEP} keeps a whole step") } else { String::new() };
        format!(
            "not converted, as the output has no place for it: {}{hint}",
            some_of(&carrier.left)
        )
    });
    let unknown = (!carrier.unknown.is_empty()).then(|| {
        format!(
            "left behind, as not known to belong to these weights: {}",
            carrier.unknown.join(", ")
        )
    });
    Ok(carrier.warnings.into_iter().chain(no_place).chain(unknown).collect())
}

struct Carrier<'a> {
    source: &'a Checkpoint,
    target: &'a Target<'a>,
    format: Format,
    is_folder: bool,
    write: &'a mut WriteOptions,
    /// The names of what the output's format cannot hold.
    left: Vec<String>,
    /// Unrecognised files beside the source. They are not copied, as they may hold secrets.
    unknown: Vec<String>,
    warnings: Vec<String>,
}

impl Carrier<'_> {
    /// Adds the files that say what model this is, which even a single file carries.
    fn add_settings(&mut self, result: &Reshaped) -> Result<()> {
        let mut files = result.account.files.clone();
        if let Some(config) = files.get_mut(CONFIG_FILE) {
            self.remove_credentials(CONFIG_FILE, config);
        }
        let (names, source) = ([CONFIG_FILE, SETTINGS_FILE], self.source);
        let read = parallel::map(&names, names.len(), |name| source.read_beside(name));
        for (name, bytes) in names.into_iter().zip(read) {
            let Some(bytes) = bytes?.filter(|_| !files.contains_key(name)) else { continue };
            files.extend(self.settings_text(name, &bytes)?.map(|text| (name.into(), text)));
        }
        let [before, after] = [self.source, &result.checkpoint].map(commonest_float);
        if let Some((config, dtype)) =
            files.get_mut(CONFIG_FILE).zip(after.filter(|_| after != before))
        {
            *config = with_dtype(config, dtype);
        }
        files.append(&mut self.write.files);
        self.write.files = files;
        Ok(())
    }

    /// The text to write for the source's file of settings called `name`, if it holds for the output.
    fn settings_text(&mut self, name: &str, bytes: &[u8]) -> Result<Option<String>> {
        if name == CONFIG_FILE && !self.keeps_config(bytes)? {
            return Ok(None);
        }
        let mut text = text::decode(bytes).map_err(|error| error.in_file(name))?.into_owned();
        // transformers has been known to save the Hub's token among a tokenizer's settings.
        if holds_settings(name) {
            self.remove_credentials(name, &mut text);
        }
        Ok(Some(text))
    }

    /// Whether the source's `config.json` describes the output. If not, the user is told why.
    fn keeps_config(&mut self, bytes: &[u8]) -> Result<bool> {
        let origin = self.source.origin();
        let shares_folder = origin.carried.contains_key(CONFIG_FILE)
            || origin.files.is_empty()
            || origin.files.iter().any(|file| is_usual_weights(&file.name()));
        if shares_folder {
            text::decode(bytes).map_err(|error| error.in_file(CONFIG_FILE))?;
        }
        let config = ModelConfig::parse(bytes);
        if !config.describes(self.source.leaves(), shares_folder) {
            self.unknown.push(CONFIG_FILE.into());
            return Ok(false);
        }
        // The weights record neither a VAE's groups nor its activation, under whatever names.
        let holds = self.target.same_model || !unusual_options(CONFIG_FILE, bytes).is_empty();
        if !holds {
            self.warnings
                .push(format!("{CONFIG_FILE} is not converted, as the rules change the model"));
        }
        Ok(holds)
    }

    fn remove_credentials(&mut self, name: &str, config: &mut String) {
        if let Some((text, keys)) = ModelConfig::parse(config.as_bytes()).without_credentials() {
            self.warnings
                .push(format!("{name} is written without its credentials: {}", some_of(keys)));
            *config = text;
        }
    }

    /// The folder of the output, with its slash, in which the tree of the source's `item` ends up.
    /// `None` if it is merged with others.
    fn folder_of(&self, item: &str) -> Option<String> {
        match &self.target.items {
            Some(items) => {
                let (name, _) = items.iter().find(|(_, from)| *from == Some(item))?;
                Some(format!("{name}/"))
            }
            None => (self.source.origin().extras.trees.len() == 1).then(String::new),
        }
    }

    fn add_metadata(&mut self, result: &Reshaped) -> Result<()> {
        let account = &result.account;
        let (extras, mut carried) = (&self.source.origin().extras, Carried::default());
        let is_orbax = self.format == Format::Orbax;
        if is_orbax {
            carried.custom_metadata = extras.custom_metadata.clone();
            carried.metrics = extras.metrics.clone();
        } else if self.format == Format::Equinox && self.source.info().format == Format::Equinox {
            // This is the line of hyperparameters. A loader expects one only where there was one.
            carried.custom_metadata = extras.custom_metadata.clone();
        } else {
            let unused = extras.custom_metadata.as_ref().filter(|_| !account.used_metadata);
            self.left.extend(unused.map(|_| "custom_metadata".into()));
            self.left.extend(extras.metrics.as_ref().map(|_| "the save's metrics".into()));
        }
        self.left.extend(extras.root_metadata.as_ref().map(|_| "the manager's metadata".into()));
        for (item, json) in &extras.tree_metadata {
            match self.folder_of(item).filter(|_| is_orbax) {
                Some(folder) => drop(carried.tree_metadata.insert(folder, json.clone())),
                None if item.is_empty() => self.left.push("the tree's custom_metadata".into()),
                None => self.left.push(format!("the custom_metadata of {item}")),
            }
        }
        for (item, handler) in &extras.handlers {
            // The handlers of a step's items may not be able to restore a tree that stands alone,
            // and one that saves a single array expects to find that array.
            let suits = (item.is_empty() || self.target.items.is_some())
                && (saves_trees(handler) || self.target.same_model);
            let folder = self.folder_of(item).filter(|_| suits);
            carried.handlers.extend(folder.map(|folder| (folder, handler.clone())));
        }
        // The framework that `format` names says how the tensors are laid out.
        let holds = |key: &String| key != "format" || self.target.same_model;
        // Rules that do more than cast turn each alias of a tied weight into a leaf.
        let is_followed = |key: &String| {
            self.source.origin().aliases.iter().any(|(alias, _)| alias == key)
                && (!self.target.same_model || result.checkpoint.get(key).is_some())
        };
        if self.format == Format::Safetensors {
            carried.safetensors = extras.safetensors.clone();
            carried.safetensors.retain(|key, _| holds(key) && !is_followed(key));
        } else {
            let keys =
                extras.safetensors.keys().filter(|key| *key != "format" && !is_followed(key));
            self.left.extend(keys.map(|key| format!("the safetensors metadata `{key}`")));
        }
        if let Some(step) = account.step.as_ref().filter(|_| is_orbax) {
            carried.custom_metadata = Some(to_raw_value(&step.metadata).map_err(Error::invalid)?);
            carried.handlers.insert(format!("{}/", step.item), step.handler.into());
        }
        self.write.carried = carried;
        Ok(())
    }

    /// Adds the tokenizer, the assets and the like, from the step's folder and from each tree's.
    fn add_files(&mut self, account: &Account) -> Result<()> {
        let extras = &self.source.origin().extras;
        let step = extras.step.iter().map(|step| (step, Some(String::new())));
        // A preset that makes a model's step takes its one item from the whole source.
        let folder_of =
            |item| account.step.as_ref().map(|_| String::new()).or(self.folder_of(item));
        let trees = extras.trees.iter().map(|(item, folder)| (folder, folder_of(item)));
        for (from, to) in step.chain(trees).collect::<Vec<_>>() {
            let beside = files_beside(from)?;
            self.unknown.extend(beside.unknown);
            // The folders of a step are its items, and those of an Orbax tree hold its arrays.
            if extras.step.is_none() && self.source.info().format != Format::Orbax {
                let is_carried =
                    |folder: &String| beside.known.iter().any(|(path, _)| path.starts_with(folder));
                let folders = from.folders().filter(|name| !name.starts_with(['.', '_']));
                self.unknown
                    .extend(folders.map(|name| format!("{name}/")).filter(|it| !is_carried(it)));
            }
            for (name, file) in beside.known {
                let is_settled = self.write.files.contains_key(&name)
                    || account.attached.contains_key(&name)
                    || self.left.contains(&name)
                    || self.unknown.contains(&name);
                match &to {
                    _ if is_settled => {}
                    Some(_) if name == CONFIG_FILE && !self.target.same_model => {}
                    Some(_) if !self.describes_output(&name) => self.unknown.push(name),
                    Some(folder) if self.is_folder => self.add_file(folder, name, file)?,
                    _ => self.left.push(name),
                }
            }
        }
        Ok(())
    }

    /// Whether the file `name` is still true of the output, if it says how weights are stored.
    fn describes_output(&self, name: &str) -> bool {
        match name {
            // transformers takes any folder with this file for an adapter.
            ADAPTER_CONFIG_FILE => self.target.same_model && has_stem(self.source, ADAPTER_STEM),
            "quantize_config.json" | "quantization_config.json" | "hf_quant_config.json" => {
                self.target.same_model
            }
            _ if name.starts_with("policy_") => self.target.same_model,
            _ => true,
        }
    }

    fn add_file(&mut self, folder: &str, name: String, file: Location) -> Result<()> {
        let mut content = Blob::File(file);
        if holds_settings(&name) {
            let Some(text) = self.settings_text(&name, &content.read()?)? else { return Ok(()) };
            content = Blob::memory(text);
        }
        self.write.carried.files.insert(format!("{folder}{name}"), content);
        Ok(())
    }

    /// Adds the files of a preset that only a folder can hold, and says how its weights must lie.
    fn add_attached(&mut self, account: &Account) {
        self.write.is_one_file = account.is_one_file;
        for (name, content) in &account.attached {
            if self.is_folder {
                self.write.carried.files.insert(name.clone(), content.clone());
            } else if !self.left.contains(name) {
                self.left.push(name.clone());
            }
        }
    }

    /// Adds the tokenizer, the generation settings and the model's own code from another folder.
    fn add_tokenizer(&mut self, folder: &Location) -> Result<()> {
        const STARTS: [&str; 11] = [
            "tiktoken",
            "tokenizer",
            "vocab",
            "merges",
            "spiece",
            "special_tokens_map",
            "added_tokens",
            "chat_template",
            "additional_chat_templates/",
            "tekken",
            "generation_config",
        ];
        let files = files_beside(&Folder::open(folder)?)?.known.into_iter();
        let config = self.write.files.get(CONFIG_FILE);
        let has_tower = config.is_some_and(|config| config.contains("\"vision_config\""));
        let is_wanted = |name: &str| {
            name.ends_with(".py")
                || STARTS.iter().any(|start| name.starts_with(start))
                || (has_tower && name.ends_with("processor_config.json"))
        };
        for (name, file) in files.filter(|(name, _)| is_wanted(name)) {
            if self.is_folder {
                self.add_file("", name, file)?;
            } else {
                self.left.push(name);
            }
        }
        Ok(())
    }

    /// Adds the items of a step that hold no tree, file by file.
    fn add_other_items(&mut self) -> Result<()> {
        let origin = self.source.origin();
        let is_damaged = |item: &String| {
            origin.damage_beside.iter().any(|(name, _)| name.as_ref() == Some(item))
        };
        let others = origin.info.other_items.iter().filter(|item| !is_damaged(item));
        let step = origin.extras.step.as_ref();
        let Some(step) = step.filter(|step| step.is_listed() && self.target.items.is_some()) else {
            let is_carried = |item: &String| item == ASSETS && step.is_some();
            let others = others.filter(|item| !origin.item_was_chosen && !is_carried(item));
            self.left.extend(others.map(|item| format!("the item {item}")));
            return Ok(());
        };
        let carried = &mut self.write.carried;
        for item in others.filter(|item| step.has_folder(item)) {
            let files = files_below(&step.location, item)?.into_iter();
            carried.files.extend(files.map(|(name, file)| (name, Blob::File(file))));
            let handler = origin.extras.handlers.get(item);
            carried.handlers.extend(handler.map(|handler| (format!("{item}/"), handler.clone())));
        }
        if step.has_file(ORBAX_MARK)? {
            carried.files.insert(ORBAX_MARK.into(), Blob::memory([]));
        }
        Ok(())
    }
}

/// Whether the weights of `checkpoint` come from files whose names start with `stem`.
pub(super) fn has_stem(checkpoint: &Checkpoint, stem: &str) -> bool {
    checkpoint.origin().files.iter().any(|file| file.name().starts_with(stem))
}

/// Whether the file `name` is what a library calls the weights in a model's folder.
fn is_usual_weights(name: &str) -> bool {
    let stem = name.split(['.', '-']).next().unwrap_or_default();
    stem == "model"
        || ["pytorch_model", "flax_model", "tf_model"].iter().any(|it| stem.ends_with(it))
}

fn commonest_float(checkpoint: &Checkpoint) -> Option<DType> {
    let sized =
        checkpoint.leaves().iter().filter_map(|leaf| Some((leaf.dtype()?, leaf.elements())));
    splashdown_array::commonest_float(sized)
}

/// `config` with `dtype` wherever it names the weights' type. transformers casts them to that type
/// as it loads them. The rest of the text stays as it was written.
fn with_dtype(config: &str, dtype: DType) -> String {
    let field =
        Regex::new(r#"("(?:torch_)?dtype"\s*:\s*)"b?float\w+""#).expect("the pattern is ours");
    field.replace_all(config, format!(r#"$1"{dtype}""#)).into_owned()
}
