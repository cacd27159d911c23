"""The families with layers of several kinds or a vision tower, and MXFP4."""

import json
import shutil

import numpy as np
import pytest
import splashdown as sd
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
DEEPSTACK = {"deepstack_visual_indexes": [0]}
# This token stands for a patch of a picture.
PATCH = 43


def whole(model_type, text, tower):
    text = text | {"model_type": f"{model_type}_text"}
    return {"model_type": model_type, "text_config": text, "vision_config": tower}


# For each fixture, MaxText's name for it, or a configuration with what differs from that name's.
MODELS = {
    "gemma4": "gemma4-31b",
    "gemma4-moe": "gemma4-26b",
    "gemma4-e": "gemma4-e2b",
    "gemma3-vision": "gemma3-4b",
    "gemma4-vision": "gemma4-31b",
    "deepseek3.2": DEEPSEEK | {"rope_scaling": YARN},
    "qwen3-next": LINEAR | {"model_type": "qwen3_next"},
    "qwen3.5-moe": LINEAR | {"model_type": "qwen3_5_moe_text"},
    "qwen3.5": LINEAR | {"model_type": "qwen3_5_text"},
    "qwen3-vl": whole("qwen3_vl", {"rope_parameters": MROPE}, DEEPSTACK),
    "qwen3-vl-moe": whole(
        "qwen3_vl_moe", {"rope_parameters": MROPE, "num_experts_per_tok": 8}, DEEPSTACK
    ),
    "qwen3.5-vision": whole(
        "qwen3_5", LINEAR | {"rope_parameters": MROPE | {"rope_theta": 1e7}}, {}
    ),
}


def export(splashdown, fixtures, load, name):
    flags = "--model", MODELS[name]
    if isinstance(MODELS[name], dict):
        with open("given.json", "w") as file:
            json.dump(MODELS[name], file)
        flags = "--config", "given.json"
    splashdown("convert", fixtures / "maxtext" / name, "hf", *PRESET, *flags)
    return load("hf"), np.load(fixtures / f"maxtext/{name}.npz")


@pytest.mark.parametrize("name", MODELS)
def test_the_logits_are_those_of_maxtext_and_the_tree_comes_back(splashdown, fixtures, load, name):
    model, recorded = export(splashdown, fixtures, load, name)
    if name.startswith(("gemma4", "deepseek")):
        family = name.removesuffix("-vision")
        assert splashdown.json("info", fixtures / "maxtext" / name)["families"] == [family]
    logits = model(torch.from_numpy(recorded["tokens"]).long(), use_cache=False).logits
    np.testing.assert_allclose(logits, recorded["logits"], atol=1e-4)

    # transformers spells both the names and the configuration in its own way when it saves.
    model.save_pretrained("saved")
    splashdown("convert", "saved", "scanned", "--preset", "maxtext")
    splashdown("convert", "hf", "unscanned", "--preset", "maxtext", "--no-scan")
    like = "unscanned" if name == "gemma3-vision" else "scanned"
    splashdown("diff", fixtures / "maxtext" / name, like, "--include", "params.*", "--atol", 1e-6)
    for layout in ("scanned", "unscanned"):
        splashdown("diff", layout, "hf", *PRESET, "--atol", 1e-6)


def picture_for(name, model):
    """The picture that MaxText saw, as the processor of this model would hand it over."""

    def draw(*shape):
        return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))

    if name == "gemma3-vision":
        return {"pixel_values": draw(1, 160, 160, 3).movedim(3, 1)}
    if name == "gemma4-vision":
        patches = draw(6, 5, 9, 5, 3).transpose(1, 2).reshape(1, 54, 75)
        positions = torch.cartesian_prod(torch.arange(6), torch.arange(9)).flip(1)[None]
        return {"pixel_values": patches, "image_position_ids": positions}
    # MaxText has the tanh form of GELU in the mergers, which no configuration of transformers gives.
    tower = model.model.visual
    for merger in (tower.merger, *getattr(tower, "deepstack_merger_list", [])):
        merger.act_fn.approximate = "tanh"
    return {"pixel_values": draw(16, 150), "image_grid_thw": torch.tensor([[1, 4, 4]])}


@pytest.mark.parametrize("name", [name for name in MODELS if "-v" in name])
def test_text_with_a_picture_has_the_logits_of_maxtext(splashdown, fixtures, load, name):
    model, recorded = export(splashdown, fixtures, load, name)
    model.config.image_token_id = PATCH
    tokens = torch.from_numpy(recorded["picture_tokens"]).long()
    kinds = "token_type_ids" if name == "gemma3-vision" else "mm_token_type_ids"
    inputs = picture_for(name, model) | {kinds: (tokens == PATCH).long()}
    logits = model(tokens, **inputs, use_cache=False).logits
    np.testing.assert_allclose(logits[:, -5:], recorded["picture_logits"], atol=1e-4)


def test_a_tower_that_does_not_standardise_gets_constants(splashdown, fixtures, load, tmp_path):
    export(splashdown, fixtures, load, "gemma4-vision")
    file = tmp_path / "hf/config.json"
    config = json.loads(file.read_text())
    config["vision_config"]["standardize"] = False
    file.write_text(json.dumps(config))
    trained = "convert", fixtures / "maxtext/gemma4-vision", "no", *PRESET, "--config", "hf"
    assert "std_" in splashdown(*trained, status=2).stderr

    splashdown("convert", "hf", "plain", "--to", "safetensors", "--exclude", "*std_*")
    splashdown("convert", "plain", "maxtext", "--preset", "maxtext")
    added = {name[-5:]: it.read() for name, it in sd.open("maxtext", include="*std_*").items()}
    assert {name: set(values) for name, values in added.items()} == {"_bias": {0}, "scale": {1}}
    splashdown("diff", "maxtext", "plain", *PRESET, "--atol", 1e-6)

    config["text_config"]["use_bidirectional_attention"] = None
    file.write_text(json.dumps(config))
    assert "use_bidirectional_attention" in splashdown(*trained, status=2).stderr


@pytest.mark.parametrize("narrow", [5, 6, 12])
def test_square_experts_of_qwen3_vl_come_back_as_transformers_reads_them(splashdown, load, narrow):
    text = {"hidden_size": 12, "moe_intermediate_size": narrow, "num_experts": 4, "vocab_size": 9}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    tower = {"depth": 1, "hidden_size": 8, "num_heads": 2, "intermediate_size": 3, "patch_size": 2}
    fields = whole("qwen3_vl_moe", text | {"rope_parameters": MROPE}, tower | DEEPSTACK)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**fields))
    model.save_pretrained("base")
    splashdown("convert", "base", "maxtext", "--preset", "maxtext")
    splashdown("convert", "maxtext", "back", *PRESET)
    torch.testing.assert_close(load("back").state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_processor_goes_along_only_with_the_tower(splashdown, fixtures, tmp_path):
    source = fixtures / "maxtext/gemma3-vision"
    splashdown("convert", source, "base", *PRESET, "--model", "gemma3-4b")
    (tmp_path / "base/preprocessor_config.json").write_text("{}")
    splashdown("convert", source, "whole", *PRESET, "--config", "base")
    splashdown("convert", source, "text", *PRESET, "--config", "base", "--exclude", "*vision*")
    assert (tmp_path / "whole/preprocessor_config.json").exists()
    assert not (tmp_path / "text/preprocessor_config.json").exists()
    assert AutoConfig.from_pretrained("text").model_type == "gemma3_text"


def test_stacked_experts_are_read_too(splashdown, fixtures, load):
    model, _ = export(splashdown, fixtures, load, "qwen3.5-moe")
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
