//! What the files in a model's folder are called.

use std::sync::LazyLock;

use regex::Regex;

/// The file in which a model's settings lie beside its weights. A conversion carries it along.
pub const SETTINGS_FILE: &str = "splashdown.json";
/// The file in which transformers and diffusers keep a model's configuration.
pub const CONFIG_FILE: &str = "config.json";
/// The file in which PEFT keeps an adapter's configuration.
pub const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
/// What transformers calls a file of weights, up to its ending or a shard's number.
pub const TRANSFORMERS_STEM: &str = "model";
/// What diffusers calls it.
pub const DIFFUSERS_STEM: &str = "diffusion_pytorch_model";
/// What PEFT calls it.
pub const ADAPTER_STEM: &str = "adapter_model";

/// Whether a model's file called `name` goes with its weights. Such files are known by name, because
/// people also keep credentials and settings of their own in that folder.
pub fn goes_with_weights(name: &str) -> bool {
    static KNOWN_FILE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) ^(
            (|adapter_|generation_|preprocessor_|processor_|video_preprocessor_|scheduler_|tokenizer_
              |quantize_|quantization_|hf_quant_|open_clip_|sentence_bert_) config\.json
            | (splashdown|training|tokenizer|special_tokens_map|added_tokens|chat_template
              |normalizer|tekken|modules|config_sentence_transformers|model_index|norm_stats
              |policy_preprocessor|policy_postprocessor) \.json
            | policy_(pre|post)processor_step_\w+ \.safetensors
            | (entity_|target_)? vocab (-src|-tgt)? \.json
            | (vocab|merges|dict) \.txt
            | (source|target) \.spm
            | bpe \.codes
            | (tokenizer|spiece|spm|sentencepiece|sentencepiece\.bpe|tiktoken) \.model (\.v[0-9]+)?
            | \w+ \.tiktoken
            | chat_template \.jinja
            | (modeling|configuration|tokenization|processing|image_processing|feature_extraction) _\w+ \.py
            | (README|USE_POLICY|NOTICE|LICEN[CS]E(-\w+)?) (\.md|\.txt)?
        )$";
        Regex::new(pattern).expect("the pattern is ours")
    });
    KNOWN_FILE.is_match(name)
}

/// Whether the file at `path` holds settings as JSON, among which people and libraries leave keys.
pub fn holds_settings(path: &str) -> bool {
    [CONFIG_FILE, "training.json", "model_index.json", "processor.json"]
        .iter()
        .any(|it| path.ends_with(it))
}

/// The names of the Python modules that the code or the configuration `text` has transformers load
/// from the model's own folder.
pub fn modules_named_in(text: &str) -> impl Iterator<Item = &str> {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?m)^\s*from\s+\.(\w+)\s+import|"auto_map"\s*:\s*\{([^}]*)"#;
        Regex::new(pattern).expect("the pattern is ours")
    });
    REFERENCE.captures_iter(text).flat_map(|found| {
        let imported = found.get(1).map(|module| module.as_str());
        // Each class in the map is written as "module.Class".
        let classes = found.get(2).into_iter().flat_map(|map| map.as_str().split('"'));
        imported.into_iter().chain(classes.filter_map(|class| Some(class.split_once('.')?.0)))
    })
}

/// Whether `text` has the form of a well-known service's key.
pub fn is_service_key(text: &str) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x-u) ^( sk-[\w-]{20,} | (hf|gh[pos])_[[:alnum:]]{30,} | github_pat_\w+
            | xox[abp]-[\w-]+ | AKIA[0-9A-Z]{16} | AIza[\w-]{35} )$";
        Regex::new(pattern).expect("the pattern is ours")
    });
    KEY.is_match(text)
}

/// Whether a file or a setting called `name` is likely to hold a key or a password.
pub fn names_credential(name: &str) -> bool {
    static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?xi-u) secret | passw(or)?d | credential | service[-_]?account | webhook
            | (api|access|private|wandb|aws|openai|anthropic|license)[-_]?key | (^|auth|access|api|bearer|hf|hub|session|github|wandb)[-_]?token(\.txt|\.json)?$
            | authorization | \.(pem|key|p12)$ | ^id_(rsa|ed25519)";
        Regex::new(pattern).expect("the pattern is ours")
    });
    CREDENTIAL.is_match(name)
}
