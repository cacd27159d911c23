"""The presets of language models, against MaxText's recorded logits and real transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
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
    "qwen3_moe": ("qwen3-30b-a3b", EXPERTS | {"num_experts": 9, "moe_intermediate_size": 5}),
    "gemma": ("gemma-2b", {}),
    "gemma2": ("gemma2-2b", {"query_pre_attn_scalar": 10}),
    "gpt_oss": ("gpt-oss-20b", EXPERTS | {"num_local_experts": 5}),
    "olmo3": ("olmo3-7b", {}),
}


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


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


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize("family", FIXTURES)
def test_transformers_gives_the_logits_of_maxtext_and_the_tree_comes_back(
    splashdown, fixtures, family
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
def test_each_family_goes_there_and_back(splashdown, tmp_path, model_type, scan):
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


@pytest.mark.parametrize(("layers", "says"), [(5, "missing    model.layers.4."), (3, "unused")])
def test_a_missing_or_extra_layer_is_refused(splashdown, tmp_path, layers, says):
    random_model("hf")
    edit_config(tmp_path / "hf", num_hidden_layers=layers)
    assert says in splashdown("convert", "hf", "out", "--preset", "maxtext", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_padded_vocabulary_is_cut(splashdown, tmp_path):
    weights = random_model("hf")
    splashdown("convert", "hf", "maxtext", "--preset", "maxtext")
    edit_config(tmp_path / "hf", vocab_size=19)
    splashdown("convert", "maxtext", "out", "--preset", "transformers", "--config", "hf")
    assert torch.equal(load("out").lm_head.weight, weights["lm_head.weight"][:19])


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

    edit_config(tmp_path / "fp8", quantization_config={"quant_method": "mxfp4"})
    assert "mxfp4" in splashdown("convert", "fp8", "out", "--preset", "maxtext", status=2).stderr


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
