"""The families with layers of several kinds or a vision tower, and MXFP4."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PRESET = "--preset", "transformers"

YARN = {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 4096}
YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0}
DEEPSEEK = {"model_type": "deepseek_v32", "index_topk": 9, "n_group": 1, "topk_group": 1}
LINEAR = {"linear_num_key_heads": 3, "linear_key_head_dim": 5, "rope_theta": 1e7}
MROPE = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [1, 1, 1]}
# For each fixture, MaxText's name for it, or a configuration with what differs from that name's.
MODELS = {
    "gemma4": "gemma4-31b",
    "gemma4-moe": "gemma4-26b",
    "gemma4-e": "gemma4-e2b",
    "gemma3-vision": "gemma3-4b",
    "deepseek3.2": DEEPSEEK | {"rope_scaling": YARN},
    "qwen3-next": LINEAR | {"model_type": "qwen3_next"},
    "qwen3.5-moe": LINEAR | {"model_type": "qwen3_5_moe_text"},
    "qwen3.5": LINEAR | {"model_type": "qwen3_5_text"},
    "qwen3-vl": {
        "model_type": "qwen3_vl",
        "text_config": {"model_type": "qwen3_vl_text", "rope_parameters": MROPE},
        "vision_config": {"deepstack_visual_indexes": [0]},
    },
}


def load(folder):
    has_tower = hasattr(AutoConfig.from_pretrained(folder), "vision_config")
    model, report = (
        AutoModelForImageTextToText if has_tower else AutoModelForCausalLM
    ).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model.requires_grad_(False)


def export(splashdown, fixtures, name):
    flags = "--model", MODELS[name]
    if isinstance(MODELS[name], dict):
        with open("given.json", "w") as file:
            json.dump(MODELS[name], file)
        flags = "--config", "given.json"
    splashdown("convert", fixtures / "maxtext" / name, "hf", *PRESET, *flags)
    return load("hf"), np.load(fixtures / f"maxtext/{name}.npz")


@pytest.mark.parametrize("name", MODELS)
def test_the_logits_are_those_of_maxtext_and_the_tree_comes_back(splashdown, fixtures, name):
    model, recorded = export(splashdown, fixtures, name)
    if name.startswith(("gemma4", "deepseek")):
        assert splashdown.json("info", fixtures / "maxtext" / name)["families"] == [name]
    logits = model(torch.from_numpy(recorded["tokens"]).long(), use_cache=False).logits
    # With linear attention, a change in the last bit of each weight moves these logits by 1e-3.
    is_linear = hasattr(model.config, "linear_key_head_dim")
    np.testing.assert_allclose(logits, recorded["logits"], atol=1e-3 if is_linear else 1e-4)

    # transformers spells both the names and the configuration in its own way when it saves.
    model.save_pretrained("saved")
    splashdown("convert", "saved", "scanned", "--preset", "maxtext")
    splashdown("convert", "hf", "unscanned", "--preset", "maxtext", "--no-scan")
    like = "unscanned" if "features" in recorded else "scanned"
    splashdown("diff", fixtures / "maxtext" / name, like, "--include", "params.*", "--atol", 1e-6)
    for layout in ("scanned", "unscanned"):
        splashdown("diff", layout, "hf", *PRESET, "--atol", 1e-6)


def test_the_tower_of_gemma_3_sees_what_it_does_in_maxtext(splashdown, fixtures):
    model, recorded = export(splashdown, fixtures, "gemma3-vision")
    picture = np.random.default_rng(0).standard_normal((1, 160, 160, 3), np.float32)
    found = model.model.get_image_features(torch.from_numpy(picture).movedim(3, 1)).pooler_output
    np.testing.assert_allclose(found[0], recorded["features"][0, 0, 0], atol=1e-4)


def test_the_tower_of_qwen3_vl_sees_what_it_does_in_maxtext(splashdown, fixtures):
    model, recorded = export(splashdown, fixtures, "qwen3-vl")
    # MaxText has the tanh form of GELU in the mergers, which no configuration of transformers gives.
    for merger in (model.model.visual.merger, *model.model.visual.deepstack_merger_list):
        merger.act_fn.approximate = "tanh"
    picture = np.random.default_rng(0).standard_normal((16, 150), np.float32)
    seen = model.model.visual(torch.from_numpy(picture), grid_thw=torch.tensor([[1, 4, 4]]))
    found = np.stack([seen.pooler_output, *seen.deepstack_features])
    np.testing.assert_allclose(found, recorded["features"][:, 0], atol=1e-4)


def test_the_processor_goes_along_only_with_the_tower(splashdown, fixtures, tmp_path):
    source = fixtures / "maxtext/gemma3-vision"
    splashdown("convert", source, "base", *PRESET, "--model", "gemma3-4b")
    (tmp_path / "base/preprocessor_config.json").write_text("{}")
    splashdown("convert", source, "whole", *PRESET, "--config", "base")
    splashdown("convert", source, "text", *PRESET, "--config", "base", "--exclude", "*vision*")
    assert (tmp_path / "whole/preprocessor_config.json").exists()
    assert not (tmp_path / "text/preprocessor_config.json").exists()
    assert AutoConfig.from_pretrained("text").model_type == "gemma3_text"


def test_stacked_experts_are_read_too(splashdown, fixtures):
    model, _ = export(splashdown, fixtures, "qwen3.5-moe")
    shutil.copytree("hf", "stacked")
    weights = {
        k.replace("model.", "model.language_model."): v for k, v in model.state_dict().items()
    }
    assert any(name.endswith("gate_up_proj") for name in weights)
    save_file(weights, "stacked/model.safetensors")
    splashdown("convert", "stacked", "back", "--preset", "maxtext")
    splashdown("diff", fixtures / "maxtext/qwen3.5-moe", "back", "--include", "params.*")


def test_heads_that_no_shape_tells_are_not_guessed(splashdown, fixtures):
    flags = *PRESET, "--model", "qwen3.5-9b"
    said = splashdown("convert", fixtures / "maxtext/qwen3.5", "out", *flags, status=2).stderr
    assert "qwen3.5" in said


def test_mxfp4_is_unpacked_as_transformers_does(splashdown, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 4}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 9}
    config = AutoConfig.for_model("gpt_oss", num_local_experts=3, num_experts_per_tok=2, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained("plain")
    shutil.copytree("plain", "packed")
    plain, packed = load_file("plain/model.safetensors"), {}
    for name, weight in plain.items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(110, 140, blocks.shape[:3], dtype=torch.uint8)
            packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            plain[name] = convert_moe_packed_tensors(blocks, scales)
        else:
            packed[name] = weight
    save_file(plain, "plain/model.safetensors")
    save_file(packed, "packed/model.safetensors")
    fields = config.to_diff_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "packed/config.json").write_text(json.dumps(fields))
    splashdown("convert", "packed", "found", "--preset", "maxtext")
    splashdown("convert", "plain", "expected", "--preset", "maxtext")
    splashdown("diff", "found", "expected")
