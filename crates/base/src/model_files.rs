//! What the files in a model's folder are called.

use std::sync::LazyLock;

use regex::Regex;

/// The file in which a model's settings lie beside its weights. A conversion carries it along.
pub const SETTINGS_FILE: &str = "splashdown.json";
/// The file in which transformers and diffusers keep a model's configuration.
pub const CONFIG_FILE: &str = "config.json";
/// What transformers calls a file of weights, up to its ending or a shard's number.
pub const TRANSFORMERS_STEM: &str = "model";
/// What diffusers calls it.
pub const DIFFUSERS_STEM: &str = "diffusion_pytorch_model";

/// Whether a model's file called `name` goes with its weights. Such files are known by name, because
/// people also keep credentials and settings of their own in that folder.
pub fn goes_with_weights(name: &str) -> bool {
    static KNOWN_FILE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) ^(
            (|adapter_|generation_|preprocessor_|processor_|video_preprocessor_|scheduler_|tokenizer_
              |quantize_|quantization_|sentence_bert_) config\.json
            | (splashdown|training|tokenizer|special_tokens_map|added_tokens|vocab|chat_template
              |normalizer|tekken|modules|config_sentence_transformers|model_index|norm_stats
              |policy_preprocessor|policy_postprocessor) \.json
            | (vocab|merges) \.txt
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

/// Whether a file or a setting called `name` is likely to hold a key or a password.
pub fn names_credential(name: &str) -> bool {
    static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?xi-u) secret | passw(or)?d | credential | service[-_]?account | webhook
            | (api|access|private|wandb|aws)[-_]?key | (^|auth|access|api|bearer|hf|hub|session|github|wandb)[-_]?token(\.txt|\.json)?$
            | authorization | \.(pem|key|p12)$ | ^id_(rsa|ed25519)";
        Regex::new(pattern).expect("the pattern is ours")
    });
    CREDENTIAL.is_match(name)
}
