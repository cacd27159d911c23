"""The presets of language models, against MaxText's recorded logits and real transformers."""

import json
import math
import shutil

import numpy as np
import pytest
import splashdown as sd
import torch
from safetensors.torch import load_file, save_file
from splashdown import torch as splashdown_torch
from transformers import AutoConfig, AutoModelForCausalLM

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

FIXTURES = {
    "llama3.1": "llama3.1-8b",
    "gemma3": "gemma3-4b",
    "deepseek3": "deepseek3-671b",
    "deepseek2": "deepseek2-16b",
}
EXPERTS = {"num_experts_per_tok": 2}
# For each model type, MaxText's name for one such model, and settings besides the usual sizes.
TYPES = {
    "llama": ("llama2-7b", {}),
    "mistral": ("mistral-7b", {}),
    "mixtral": ("mixtral-8x7b", EXPERTS | {"num_local_experts": 3}),
    "qwen2": ("qwen2.5-7b", {}),
    "qwen3": ("qwen3-0.6b", {"tie_word_embeddings": True}),
    "qwen3_moe": (
        "qwen3-30b-a3b",
        EXPERTS | {"num_experts": 9, "moe_intermediate_size": 5, "norm_topk_prob": True},
    ),
    "gemma": ("gemma-2b", {}),
    "gemma2": ("gemma2-2b", {"query_pre_attn_scalar": 10}),
    "gpt_oss": ("gpt-oss-20b", EXPERTS | {"num_local_experts": 5}),
    "olmo3": ("olmo3-7b", {}),
}


def random_model(folder, model_type="qwen3", **settings):
    sizes = {"hidden_size": 12, "intermediate_size": 14, "num_hidden_layers": 4, "head_dim": 10}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 3, "vocab_size": 22}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(model_type, **sizes | tokens | settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for weights in model.parameters():
        weights.data.normal_()
    model.save_pretrained(folder)
    return load_file(f"{folder}/model.safetensors")


def logits_of(model):
    return model(torch.arange(12)[None]).logits


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def as_a_run_saves_it(source, file):
    """MaxText's own saves have neither a configuration nor our metadata."""
    save_file(splashdown_torch.load_file(source), file)


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(read_config(folder) | settings))


@pytest.mark.parametrize("family", FIXTURES)
def test_transformers_gives_the_logits_of_maxtext_and_the_tree_comes_back(
    splashdown, fixtures, load, family
):
    source, expected = fixtures / "maxtext" / family, np.load(fixtures / f"maxtext/{family}.npz")
    assert family in splashdown.json("info", source)["families"]
    splashdown("convert", source, "hf", "--preset", "transformers", "--model", FIXTURES[family])
    logits = load("hf")(torch.from_numpy(expected["tokens"]).long()).logits
    np.testing.assert_allclose(logits.detach(), expected["logits"], atol=2e-4)

    splashdown("convert", "hf", "back", "--preset", "maxtext")
    splashdown("diff", source, "back", "--include", "params.*", "--atol", 1e-6)
    assert splashdown.json("info", "back")["extras"]["custom_metadata"] == {"scan_layers": True}


@pytest.mark.parametrize("scan", [[], ["--no-scan"]])
@pytest.mark.parametrize("model_type", TYPES)
def test_each_family_goes_there_and_back(splashdown, load, tmp_path, model_type, scan):
    name, settings = TYPES[model_type]
    random_model("hf", model_type, **settings)
    splashdown("convert", "hf", "maxtext", "--preset", "maxtext", *scan)
    splashdown("convert", "maxtext", "with-config", "--preset", "transformers")
    splashdown("diff", "hf", "with-config", "--atol", 1e-6)
    # MaxText's own saves have no configuration.
    for config in tmp_path.glob("maxtext/**/config.json"):
        config.unlink()
    splashdown("convert", "maxtext", "by-name", "--preset", "transformers", "--model", name)
    splashdown("diff", "hf", "by-name", "--atol", 1e-6)
    assert load("by-name").config.model_type == model_type


def test_the_tokenizer_beside_a_configuration_goes_along(splashdown, tmp_path):
    random_model("hf")
    splashdown("convert", "hf", "maxtext", "--preset", "maxtext")
    for name in ("tokenizer.json", "README.md"):
        (tmp_path / "hf" / name).write_text("{}")
    splashdown("convert", "maxtext", "out", "--preset", "transformers", "--config", "hf")
    names = {file.name for file in (tmp_path / "out").iterdir()}
    assert {"tokenizer.json", "generation_config.json"} <= names
    assert "README.md" not in names


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], ["llama:", "llama3.1:", "mistral:", "--model"]),
        (["--model", "qwen3-8b"], ["missing", "query_norm"]),
        (["--model", "llama3.1-9b"], ["no model", "llama3.1-8b"]),
        (["--config", "hf"], ["config.json", "misshapen", "[width kv_heads head]"]),
        (["--config", "hf", "--model", "llama3.1-8b"], ["family llama,", "family llama3.1"]),
        (["--model", "llama3.1-8b", "--exclude", "*.wo.*"], ["missing", "mlp.wo.kernel"]),
    ],
)
def test_a_wrong_model_is_refused(splashdown, fixtures, tmp_path, flags, says):
    random_model("hf", "llama")
    source = fixtures / "maxtext/llama3.1"
    said = splashdown("convert", source, "out", "--preset", "transformers", *flags, status=2).stderr
    assert all(words in said for words in says), said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("layers", "says"), [(5, "missing    model.layers.4."), (3, "extra  ")])
def test_a_missing_or_extra_layer_is_refused(splashdown, tmp_path, layers, says):
    random_model("hf")
    edit_config(tmp_path / "hf", num_hidden_layers=layers)
    assert says in splashdown("convert", "hf", "out", "--preset", "maxtext", status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("zeroed", "rows"), [((), 22), (("embed_tokens",), 22), (("embed_tokens", "lm_head"), 19)]
)
def test_only_rows_of_zeros_are_cut_as_padding(splashdown, load, tmp_path, zeroed, rows):
    weights = random_model("hf")
    for name, weight in weights.items():
        if name.split(".")[-2] in zeroed:
            weight[19:] = 0
    save_file(weights, "hf/model.safetensors")
    splashdown("convert", "hf", "maxtext", "--preset", "maxtext")
    edit_config(tmp_path / "hf", vocab_size=19)
    splashdown("convert", "maxtext", "out", "--preset", "transformers", "--config", "hf")
    assert torch.equal(load("out").lm_head.weight, weights["lm_head.weight"][:rows])


def test_the_last_rows_of_gemma_3_reach_maxtext(splashdown):
    sizes = {"vocab_size": 262208, "hidden_size": 6, "num_hidden_layers": 1}
    random_model("hf", "gemma3_text", query_pre_attn_scalar=10, **sizes)
    said = splashdown("convert", "hf", "maxtext", "--preset", "maxtext").stderr
    assert "vocab_size=262208" in said
    splashdown("diff", "maxtext", "hf", "--preset", "transformers", "--atol", 1e-6)


@pytest.mark.parametrize("model_type", ["llama", "gemma"])
def test_a_tied_model_keeps_its_logits(splashdown, load, model_type):
    random_model("hf", model_type, tie_word_embeddings=True)
    expected, is_gemma = logits_of(load("hf")), model_type == "gemma"
    said = splashdown("convert", "hf", "maxtext", "--preset", "maxtext").stderr
    assert f"normalize_embedding_logits={json.dumps(is_gemma)}" in said
    splashdown("convert", "maxtext", "back", "--preset", "transformers")
    torch.testing.assert_close(logits_of(load("back")), expected, atol=1e-3, rtol=0)

    as_a_run_saves_it("maxtext", "run.safetensors")
    for normalized in (False, True):
        out = f"normalized-{normalized}"
        options = {"preset": "transformers", "config": "hf", "normalized_logits": normalized}
        sd.convert("run.safetensors", out, **options)
        factor = math.sqrt(12) ** (is_gemma - normalized)
        torch.testing.assert_close(logits_of(load(out)), expected * factor, atol=1e-3, rtol=0)
    unsaid = "convert", "run.safetensors", "out", "--preset", "transformers", "--config", "hf"
    said = splashdown(*unsaid, status=0 if is_gemma else 2).stderr
    assert ("--normalized-logits" in said) != is_gemma


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_head_beside_a_tied_embedding_is_dropped_only_if_it_is_a_copy(splashdown, load, is_copy):
    for model_type in ("qwen3", "gemma"):
        weights = random_model(model_type, model_type, tie_word_embeddings=True)
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
        weights["lm_head.weight"][-1, -1] += not is_copy
        save_file(weights, f"{model_type}/model.safetensors")
    splashdown("convert", "gemma", "out", "--preset", "maxtext", status=0 if is_copy else 2)
    said = splashdown("convert", "qwen3", "maxtext", "--preset", "maxtext").stderr
    assert f"logits_via_embedding={json.dumps(is_copy)}" in said
    splashdown("convert", "maxtext", "back", "--preset", "transformers")
    assert torch.equal(logits_of(load("back")), logits_of(load("qwen3")))


def test_a_scan_axis_that_the_shapes_do_not_tell_must_be_given(splashdown):
    sizes = ["hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
    random_model("hf", "llama", **dict.fromkeys([*sizes, "head_dim"], 4))
    splashdown("convert", "hf", "1", "--preset", "maxtext")
    swaps = [f"match = 'layers', rank = {it}, transpose = {[1, 0, 2, 3][:it]}" for it in (2, 3, 4)]
    splashdown("convert", "1", "0", *(f"--rule={swap}" for swap in swaps))
    for axis in "01":
        flags = axis, "hf", "--preset", "transformers", "--config", "hf", "--atol", 1e-6
        assert "--scan-axis" in splashdown("diff", *flags, status=2).stderr
        splashdown("diff", *flags, "--scan-axis", axis)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 8192, "rope_theta": 5e5}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("model_type", "fields", "status", "says"),
    [
        ("mistral", {}, 0, "rope_max_timescale=10000 "),
        ("mistral", {"sliding_window": 7}, 0, "max_target_length of 7"),
        ("llama", {"rms_norm_eps": 0.001}, 0, "normalization_layer_epsilon=0.001"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, 0, "scaling_factor=2"),
        ("llama", {"rope_parameters": LLAMA3}, 0, "rope_type=llama3.1"),
        ("qwen3", {"rope_scaling": YARN}, 0, "rope_factor=4 rope_interleave=false"),
        ("qwen3", {"quantization_config": None}, 0, "rope_type=default"),
        ("gemma2", {"final_logit_softcapping": None}, 0, "final_logits_soft_cap=0"),
        ("llama", {"rope_parameters": LLAMA3 | {"factor": 32.0}}, 2, "factor = 32"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, 2, "dynamic"),
        ("llama", {"partial_rotary_factor": 0.5}, 2, "partial_rotary_factor"),
        ("llama", {"hidden_act": "gelu"}, 2, "hidden_act"),
        ("llama", {"clip_qkv": math.inf}, 2, "clip_qkv = Infinity"),
        ("qwen3", {"rope_scaling": YARN | {"attention_factor": 2.0}}, 2, "attention_factor"),
        ("qwen3_moe", {"norm_topk_prob": False}, 2, "norm_topk_prob"),
        ("gemma2", {"layer_types": ["full_attention"] * 4}, 2, "layer_types"),
        ("gemma", {"use_bidirectional_attention": True}, 2, "use_bidirectional_attention"),
        ("olmo3", {"rope_scaling": YARN}, 2, "one RoPE for all layers"),
    ],
)
def test_each_field_becomes_a_setting_of_maxtext_or_is_refused(
    splashdown, tmp_path, model_type, fields, status, says
):
    random_model("hf", model_type, **TYPES[model_type][1])
    edit_config(tmp_path / "hf", **fields)
    assert says in splashdown("convert", "hf", "out", "--preset", "maxtext", status=status).stderr


def test_a_configuration_that_the_run_may_not_have_had_is_refused(splashdown, fixtures, tmp_path):
    source, preset = fixtures / "maxtext/llama3.1", ["--preset", "transformers"]
    splashdown("convert", source, "base", *preset, "--model", "llama3.1-8b")
    diff = "diff", source, "base", *preset, "--config", "base"
    edit_config(tmp_path / "base", _name_or_path="meta-llama/Llama-3.3-70B-Instruct")
    assert "llama3.3-70b" in splashdown(*diff, status=2).stderr
    splashdown(*diff, "--model", "llama3.3-70b", status=2)
    splashdown(*diff, "--family", "llama", status=2)
    splashdown(*diff, "--model", "llama3.1-70b")
    splashdown(*diff, "--family", "llama3.1")
    edit_config(tmp_path / "base", rope_theta=1e4)
    said = splashdown(*diff, "--model", "llama3.1-70b", status=2).stderr
    assert "rope_max_timescale=10000" in said


def test_a_configuration_in_the_folder_of_a_run_is_checked(splashdown, tmp_path):
    random_model("hf", "llama")
    splashdown("convert", "hf", "run", "--preset", "maxtext")
    for config in tmp_path.glob("run/**/config.json"):
        config.unlink()
    shutil.copy("hf/config.json", "run")
    edit_config(tmp_path / "run", hidden_act="gelu")
    said = splashdown("convert", "run", "out", "--preset", "transformers", status=2).stderr
    assert "hidden_act" in said


def test_the_written_configuration_describes_the_written_model(splashdown, tmp_path):
    random_model("hf", "mistral", sliding_window=3)
    splashdown("convert", "hf", "maxtext", "--preset", "maxtext")
    as_a_run_saves_it("maxtext", "run.safetensors")
    edit_config(tmp_path / "hf", quantization_config={"quant_method": "fp8"}, top_p=math.inf)
    splashdown("convert", "run.safetensors", "out", "--preset", "transformers", "--config", "hf")
    config = read_config(tmp_path / "out")
    assert "quantization_config" not in config
    assert config["top_p"] == math.inf
    assert config["sliding_window"] is None


def test_a_family_that_is_not_valid_text_is_refused(splashdown, fixtures, tmp_path):
    text = "# t\u00eate\n" + splashdown("families", "llama3.1").stdout
    flags = "--preset", "transformers", "--model", "llama3.1-8b", "--family", "mine.toml"
    convert = "convert", fixtures / "maxtext/llama3.1", "out", *flags
    (tmp_path / "mine.toml").write_text(text, "cp1252")
    assert "UTF-8" in splashdown(*convert, status=2).stderr
    (tmp_path / "mine.toml").write_text(text, "utf-16")
    splashdown(*convert)


def test_fp8_weights_are_multiplied_by_their_block_scales(splashdown, tmp_path):
    weights, quantised = random_model("hf"), {}
    shutil.copytree("hf", "fp8")
    for name, weight in weights.items():
        quantised[name] = weight
        if "_proj" in name:
            rows, columns = weight.shape
            scales = torch.rand(-(-rows // 8), -(-columns // 5))
            small = weight.to(torch.float8_e4m3fn)
            quantised |= {name: small, f"{name}_scale_inv": scales}
            each = scales.repeat_interleave(8, 0).repeat_interleave(5, 1)[:rows, :columns]
            weights[name] = (small.float() * each).bfloat16()
    save_file(weights, "hf/model.safetensors")
    save_file(quantised, "fp8/model.safetensors")
    quantisation = {"quant_method": "fp8", "weight_block_size": [8, 5]}
    edit_config(tmp_path / "fp8", quantization_config=quantisation)
    splashdown("convert", "fp8", "found", "--preset", "maxtext")
    splashdown("convert", "hf", "expected", "--preset", "maxtext")
    splashdown("diff", "found", "expected")

    edit_config(tmp_path / "fp8", quantization_config={"quant_method": "awq"})
    assert "awq" in splashdown("convert", "fp8", "out", "--preset", "maxtext", status=2).stderr


@pytest.mark.parametrize(
    "rule",
    [
        # A train state has them beside the weights, and older checkpoints among them.
        "match = '^params.MoEBiasVar', rename = 'nnx_aux.model'",
        "match = '^params.MoEBiasVar', rename = 'params.params', transpose = [1, 0]",
    ],
)
def test_the_biases_of_routers_are_found_wherever_maxtext_keeps_them(splashdown, fixtures, rule):
    source, flags = fixtures / "maxtext/deepseek3", ["--model", "deepseek3-671b"]
    splashdown("convert", source, "moved", "--rule", rule)
    assert "MoEBiasVar" not in splashdown("ls", "moved").stdout
    splashdown("convert", source, "expected", "--preset", "transformers", *flags)
    splashdown("diff", "moved", "expected", "--preset", "transformers", *flags)


def test_rounding_is_mentioned_only_where_it_happens(splashdown):
    random_model("hf", "llama")
    splashdown("convert", "hf", "narrow", "--dtype", "bfloat16", "--to", "safetensors")
    assert "bfloat16 rounds" in splashdown("convert", "narrow", "a", "--preset", "maxtext").stderr
    widened = splashdown("convert", "narrow", "b", "--preset", "maxtext", "--dtype", "float32")
    assert "rounds" not in widened.stderr
