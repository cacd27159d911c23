"""Fine-tunes and adapters of Tunix and the gemma library, against their recorded logits."""

import json
import shutil

import numpy as np
import peft
import pytest
import splashdown as sd
import torch
from safetensors import numpy as flat
from transformers import AutoConfig, AutoModelForCausalLM

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PRESET = "--preset", "transformers"


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def assert_logits(model, recorded, key, stride=1):
    recorded = np.load(recorded)
    with torch.no_grad():
        found = model(torch.from_numpy(recorded["tokens"]).long()).logits
    np.testing.assert_allclose(found[:, ::stride], recorded[key], atol=1e-4)


def edit_config(folder, **fields):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def arrays(source):
    return {name: leaf.read() for name, leaf in sd.open(source).items()}


@pytest.mark.parametrize(
    "name", ["llama", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3_text"]
)
def test_a_model_of_tunix_gives_its_logits(splashdown, fixtures, name):
    case = fixtures / "tunix" / name
    splashdown("convert", case / "base", "hf", *PRESET, "--config", case)
    assert_logits(load("hf"), case / "logits.npz", "base")


@pytest.mark.parametrize("name", ["llama", "gemma", "gemma3_text"])
def test_an_adapter_of_tunix_gives_its_logits_by_every_route(splashdown, fixtures, name):
    case = fixtures / "tunix" / name
    config, scale = ("--config", case), ("--lora-scale", 2)
    merge = "--lora", case / "lora", *scale
    splashdown("convert", case / "base", "hf", *PRESET, *config)
    to_peft = "convert", case / "lora", "adapter", "--preset", "peft", *config
    assert "--lora-scale" in splashdown(*to_peft, status=2).stderr
    splashdown(*to_peft, *scale)
    assert_logits(
        peft.PeftModel.from_pretrained(load("hf"), "adapter"), case / "logits.npz", "lora"
    )

    splashdown("convert", "hf", "onto-hf", "--to", "safetensors", *merge)
    assert_logits(load("onto-hf"), case / "logits.npz", "lora")
    flags = "--item", "model_params", *PRESET, *config, *merge
    splashdown("convert", case / "base", "onto-tunix", *flags)
    splashdown("diff", "onto-hf", "onto-tunix", "--atol", 1e-6)


def test_a_rope_that_tunix_does_not_run_is_refused(splashdown, fixtures, tmp_path):
    case = fixtures / "tunix/llama"
    said = splashdown("convert", case / "base", "no", *PRESET, "--model", "llama3.1-8b", status=2)
    assert "rope_theta = 1000000, and not 500000" in said.stderr
    splashdown("convert", case / "base", "hf", *PRESET, "--config", case)
    edit_config(tmp_path / "hf", rope_theta=5e5)
    merge = (
        "convert",
        "hf",
        "out",
        "--to",
        "safetensors",
        "--lora",
        case / "lora",
        "--lora-scale",
        2,
    )
    assert "rope_theta" in splashdown(*merge, status=2).stderr
    splashdown(*merge, "--family", "llama", "--dry-run")
    splashdown(*merge, "--config", case)
    assert_logits(load("out"), case / "logits.npz", "lora")


def test_the_factors_of_the_gemma_library_need_no_scale(splashdown, fixtures):
    source, recorded = fixtures / "gemma/gemma2-lora", fixtures / "gemma/gemma2-lora.npz"
    flags = *PRESET, "--model", "gemma2-2b", "--dtype", "float32"
    splashdown("convert", source, "whole", *flags)
    assert_logits(load("whole"), recorded, "logits", 40)

    splashdown("convert", source, "base", *flags, "--exclude", "*lora*")
    splashdown("convert", source, "adapter", "--preset", "peft", "--config", "base")
    assert_logits(peft.PeftModel.from_pretrained(load("base"), "adapter"), recorded, "logits", 40)
    splashdown("convert", "base", "merged", "--to", "safetensors", "--lora", source)
    splashdown("diff", "merged", "whole", "--atol", 1e-6)
    said = splashdown("convert", "whole", "twice", "--lora", source, status=2).stderr
    assert "does not have these values" in said


def test_the_formulas_of_openpi_are_not_applied_to_other_trainers(splashdown):
    generator = np.random.default_rng(0)
    weight, a, b = (generator.standard_normal(it, np.float32) for it in [(4, 5), (4, 2), (2, 5)])
    tree = {"mlp.linear": weight, "mlp.linear_lora_a": a, "mlp.linear_lora_b": b}
    flat.save_file(tree, "in.safetensors")
    merge = "--lora", "in.safetensors", "--lora-scale", 4
    splashdown("convert", "in.safetensors", "out.safetensors", *merge)
    found = flat.load_file("out.safetensors")["mlp.linear"]
    np.testing.assert_allclose(found, weight + 4 * a @ b, atol=1e-5)


def test_gemma_gets_the_settings_of_a_release_only_if_it_has_its_sizes(
    splashdown, fixtures, tmp_path
):
    said = splashdown("convert", fixtures / "gemma/gemma3", "tiny", "--preset", "gemma").stderr
    assert "--config" in said
    assert not (tmp_path / "tiny/config.json").exists()
    splashdown("convert", fixtures / "gemma/gemma3", "no", *PRESET, status=2)

    # These are the sizes of Gemma 3 at 270M, but for the vocabulary and the heads.
    sizes = {16: 640, 24: 2048}
    tree = {}
    for name, leaf in sd.open(fixtures / "gemma/gemma3").items():
        zeros = np.zeros([sizes.get(dim, dim) for dim in leaf.shape], np.float16)
        if "layer_" not in name or "layer_0" in name:
            tree |= {name.replace("layer_0", f"layer_{at}"): zeros for at in range(18)}
    flat.save_file(tree, "270m.safetensors")
    said = splashdown("convert", "270m.safetensors", "out", "--preset", "gemma").stderr
    assert "gemma3-270m" in said
    config = AutoConfig.from_pretrained("out")
    assert config.sliding_window == 512
    assert config.rope_parameters["full_attention"]["rope_type"] == "default"


def test_the_whole_nnx_state_of_a_maxtext_model_converts(splashdown, fixtures):
    source, flags = fixtures / "maxtext/deepseek3", [*PRESET, "--model", "deepseek3-671b"]
    weights = {k: v.read() for k, v in sd.open(source, include="params").items()}
    state = {f"model_params.{name.split('.', 2)[2]}.value": it for name, it in weights.items()}
    for owner, shape in [("decoder", ()), ("decoder.moe_layers.self_attention", (3,))]:
        state[f"model_params.{owner}.rngs.params.count.value"] = np.zeros(shape, np.uint32)
    flat.save_file(state, "state.safetensors")
    splashdown("convert", source, "expected", *flags)
    splashdown("diff", "state.safetensors", "expected", *flags)


def test_kimi_k2_keeps_its_configuration_tokenizer_and_code(splashdown, fixtures, tmp_path):
    source = fixtures / "maxtext/deepseek3"
    splashdown("convert", source, "kimi", *PRESET, "--model", "kimi-k2-1t")
    classes = {"AutoConfig": "configuration_deepseek.DeepseekV3Config"}
    edit_config(tmp_path / "kimi", model_type="kimi_k2", auto_map=classes)
    files = {"tiktoken.model", "tokenization_kimi.py", "configuration_deepseek.py"}
    for name in files:
        (tmp_path / "kimi" / name).write_text("")
    splashdown("convert", "kimi", "maxtext", "--preset", "maxtext", "--model", "kimi-k2-1t")
    splashdown("convert", source, "back", *PRESET, "--config", "kimi")
    assert files <= {file.name for file in (tmp_path / "back").iterdir()}
    assert json.loads((tmp_path / "back/config.json").read_text())["model_type"] == "kimi_k2"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("targets", [["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]])
def test_factors_of_peft_for_the_embedding_and_the_head_merge(splashdown, is_tied, targets):
    sizes = {"hidden_size": 8, "intermediate_size": 6, "num_attention_heads": 2, "vocab_size": 11}
    config = AutoConfig.for_model(
        "llama", num_hidden_layers=1, tie_word_embeddings=is_tied, **sizes
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained("base")
    # PEFT saves the embedding too, and loads it in place of the base's.
    model.get_submodule(
        "lm_head" if targets == ["lm_head"] else "model.embed_tokens"
    ).weight.data *= 3
    settings = peft.LoraConfig(r=2, target_modules=[*targets, "q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(model, settings)
    model.save_pretrained("adapter")
    splashdown("convert", "base", "merged", "--to", "safetensors", "--lora", "adapter")
    tokens = torch.arange(9)[None]
    torch.testing.assert_close(
        load("merged")(tokens).logits, model(tokens).logits, atol=1e-4, rtol=0
    )


def test_an_adapter_reaches_the_text_model_inside_a_multimodal_one(splashdown, fixtures, tmp_path):
    case = fixtures / "tunix/gemma3_text"
    splashdown("convert", case / "base", "text", *PRESET, "--config", case)
    shutil.copytree("text", "both")
    weights = flat.load_file("text/model.safetensors")
    flat.save_file({f"language_model.{k}": v for k, v in weights.items()}, "both/model.safetensors")
    config = {"model_type": "gemma3", "text_config": json.loads((case / "config.json").read_text())}
    (tmp_path / "both/config.json").write_text(json.dumps(config))
    merge = "--to", "safetensors", "--lora", case / "lora", "--lora-scale", 2
    splashdown("convert", "text", "expected", *merge)
    splashdown("convert", "both", "found", *merge)
    splashdown("diff", "found", "expected", "--rename", r"^language_model\.=")
    splashdown(
        "convert", case / "lora", "adapter", "--preset", "peft", "--config", "both", *merge[-2:]
    )
    assert all(".language_model.layers." in name for name in arrays("adapter"))
