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

OF_TUNIX = ["llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "gemma", "gemma2"]
OF_TUNIX += ["gemma3_text", "gemma3", "gemma4", "gemma4-moe", "gemma4-e"]
SHARING = {"model_type": "gemma4_text", "final_logit_softcapping": 30.0}
SHARING |= {
    "hidden_size_per_layer_input": 13,
    "num_kv_shared_layers": 5,
    "sliding_window_pattern": 5,
}
SEEING = {"model_type": "gemma3", "mm_tokens_per_image": 4, "image_token_index": 46}
SEEING |= {"text_config": {"model_type": "gemma3_text", "query_pre_attn_scalar": 8}}
# For each fixture of the gemma library, the release whose settings it has, or a configuration.
OF_GEMMA = {
    "gemma1": "gemma-7b",
    "gemma2": "gemma2-2b",
    "gemma3": "gemma3-1b",
    "gemma3-vision": SEEING,
    "gemma4": "gemma4-31b",
    "gemma4-e": SHARING,
}


def assert_logits(model, recorded, key, stride=1):
    recorded = np.load(recorded)
    with torch.no_grad():
        found = model(torch.from_numpy(recorded["tokens"]).long(), use_cache=False).logits
    np.testing.assert_allclose(found[:, ::stride], recorded[key], atol=1e-4)


def logits_with_picture(model, tokens, picture):
    tokens, picture = torch.from_numpy(tokens).long(), torch.from_numpy(picture).movedim(3, 1)
    kinds = (tokens == model.config.image_token_id).long()
    return model(tokens, pixel_values=picture, token_type_ids=kinds).logits


def assert_same_tree(splashdown, expected, found, name):
    shapes = [{k: v.shape for k, v in sd.open(it).items()} for it in (expected, found)]
    assert shapes[0] == shapes[1]
    # The last five layers of this model have weights for keys and values that they never read.
    unread = [f"*{at}.attn.{it}*" for at in range(5, 10) for it in ("kv_einsum", "*key_norm")]
    flags = [f"--exclude={glob}" for glob in unread if name == "gemma4-e"]
    splashdown("diff", expected, found, *flags)


def described(model):
    if isinstance(model, str):
        return "--model", model
    with open("given.json", "w") as file:
        json.dump(model, file)
    return "--config", "given.json"


def edit_config(folder, **fields):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def arrays(source):
    return {name: leaf.read() for name, leaf in sd.open(source).items()}


@pytest.mark.parametrize("name", OF_TUNIX)
def test_a_model_of_tunix_gives_its_logits_and_comes_back(splashdown, fixtures, load, name):
    case = fixtures / "tunix" / name
    splashdown("convert", case / "base", "hf", *PRESET, "--config", case)
    model = load("hf")
    assert_logits(model, case / "logits.npz", "base")
    # transformers spells both the names and the configuration in its own way when it saves.
    model.save_pretrained("saved")
    splashdown("convert", "saved", "back", "--preset", "tunix")
    assert_same_tree(splashdown, case / "base/1/model_params", "back/0/model_params", name)
    splashdown("diff", "back", "hf", *PRESET)


@pytest.mark.parametrize("name", OF_GEMMA)
def test_a_model_of_the_gemma_library_gives_its_logits_and_comes_back(
    splashdown, fixtures, load, name
):
    source = fixtures / "gemma" / name
    splashdown("convert", source, "hf", *PRESET, *described(OF_GEMMA[name]))
    assert_logits(load("hf"), fixtures / f"gemma/{name}.npz", "logits", 40)
    splashdown("convert", "hf", "back", "--preset", "gemma-jax")
    splashdown("diff", "back", "hf", *PRESET)
    if not next(iter(sd.open(source))).startswith(("transformer/", "SigLiP")):
        assert_same_tree(splashdown, source, "back", name)


def test_the_tower_of_tunix_gives_its_logits(splashdown, fixtures, load):
    case = fixtures / "tunix/gemma3"
    splashdown("convert", case / "base", "hf", *PRESET, "--config", case)
    recorded = np.load(case / "logits.npz")
    picture = np.random.default_rng(0).standard_normal((1, 20, 20, 3), np.float32)
    found = logits_with_picture(load("hf"), recorded["picture_tokens"], picture)
    np.testing.assert_allclose(found, recorded["picture_logits"], atol=1e-4)
    # No shape tells the heads of this tower, and it is not the released one.
    splashdown("convert", case / "base", "no", *PRESET, "--model", "gemma3-1b", status=2)


@pytest.mark.parametrize("name", ["gemma3-vision", "gemma3-vision-lora"])
def test_the_tower_of_the_gemma_library_gives_its_logits(splashdown, fixtures, load, name):
    flags = *PRESET, *described(OF_GEMMA["gemma3-vision"]), "--dtype", "float32"
    splashdown("convert", fixtures / "gemma" / name, "hf", *flags)
    picture = np.random.default_rng(0).integers(256, size=(1, 20, 20, 3), dtype=np.uint8)
    # JAX takes the last row of the embedding for the special tokens around the picture.
    tokens = np.array([[3, 10, 47, 47, *[46] * 4, 47, 47, 17, 24, 31, 38]])
    found = logits_with_picture(load("hf"), tokens, np.float32(picture) / 127.5 - 1)
    recorded = np.load(fixtures / f"gemma/{name}.npz")["picture_logits"]
    np.testing.assert_allclose(found[:, -4:], recorded, atol=1e-4)


def test_a_trained_tower_is_not_lost_when_factors_merge_into_another_base(splashdown, fixtures):
    source, flags = fixtures / "gemma/gemma3-vision-lora", described(SEEING)
    splashdown("convert", source, "base", *PRESET, *flags, "--exclude", "*lora*")
    # The tower's projection has factors too.
    splashdown("convert", "base", "merged", "--to", "safetensors", "--lora", source)
    splashdown("diff", source, "merged", *PRESET, *flags, "--rtol", 0.01)
    splashdown("convert", source, "more", "--rule", 'match = "pos_embedding", add = 1')
    said = splashdown("convert", "base", "no", "--lora", "more", status=2).stderr
    assert "position_embedding" in said


def test_the_released_gemma_3_converts_with_and_without_its_tower(splashdown, fixtures):
    tree = arrays(fixtures / "gemma/gemma3-vision")
    tree["transformer/embedder.mm_input_embedding_extra"] = np.ones((5, 12), np.float32)
    flat.save_file(tree, "released.safetensors")
    flags = *PRESET, *described(SEEING)
    assert "_extra" in splashdown("convert", "released.safetensors", "whole", *flags).stderr
    splashdown("convert", "released.safetensors", "text", *flags, "--exclude", "SigLiP*")
    assert AutoConfig.from_pretrained("whole").model_type == "gemma3"
    assert AutoConfig.from_pretrained("text").model_type == "gemma3_text"


def test_a_tower_without_equations_is_listed(splashdown, fixtures):
    flags = *PRESET, "--model", "gemma4-31b"
    splashdown("convert", fixtures / "maxtext/gemma4-vision", "hf", *flags)
    said = splashdown("convert", "hf", "out", "--preset", "tunix").stderr
    assert "left out, a vision tower" in said


def test_the_layers_that_share_keys_are_not_guessed(splashdown, fixtures):
    flags = *PRESET, "--model", "gemma4-e2b"
    said = splashdown("convert", fixtures / "gemma/gemma4-e", "no", *flags, status=2).stderr
    assert "num_kv_shared_layers" in said


def test_a_model_that_a_trainer_cannot_run_is_not_written_for_it(splashdown, fixtures):
    splashdown("convert", fixtures / "maxtext/llama3.1", "hf", *PRESET, "--model", "llama3.1-8b")
    assert "rope_theta" in splashdown("convert", "hf", "no", "--preset", "tunix", status=2).stderr
    said = splashdown("convert", "hf", "no", "--preset", "gemma-jax", status=2).stderr
    assert "no equations for the gemma library" in said


@pytest.mark.parametrize("name", ["llama", "gemma", "gemma3_text", "gemma4-e", "qwen3_5_text"])
def test_an_adapter_of_tunix_gives_its_logits_by_every_route(splashdown, fixtures, load, name):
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


def test_a_rope_that_tunix_does_not_run_is_refused(splashdown, fixtures, load, tmp_path):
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


def test_the_factors_of_the_gemma_library_need_no_scale(splashdown, fixtures, load):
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
def test_factors_of_peft_for_the_embedding_and_the_head_merge(splashdown, load, is_tied, targets):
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


YARN = {"full_attention": {"rope_type": "yarn", "factor": 2.0}}


@pytest.mark.parametrize(
    ("name", "fields", "says"),
    [
        ("gemma3_text", {"layer_types": ["sliding_attention", "full_attention"] * 3}, "every 6"),
        ("gemma3_text", {"sliding_window_pattern": 2}, "sliding_window_pattern"),
        ("gemma3_text", {"query_pre_attn_scalar": 9}, "query_pre_attn_scalar"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": YARN}, "yarn"),
        ("gemma4", {"rope_parameters": YARN}, "yarn"),
        ("gemma2", {"hidden_activation": "silu"}, "hidden_activation"),
    ],
)
def test_a_setting_that_tunix_lacks_is_refused(splashdown, fixtures, name, fields, says):
    case = fixtures / "tunix" / name
    config = described(json.loads((case / "config.json").read_text()) | fields)
    assert says in splashdown("convert", case / "base", "no", *PRESET, *config, status=2).stderr


def test_a_query_scale_that_the_gemma_library_lacks_is_refused(splashdown, fixtures):
    config = described({"model_type": "gemma3_text", "query_pre_attn_scalar": 9})
    said = splashdown("convert", fixtures / "gemma/gemma3", "no", *PRESET, *config, status=2)
    assert "query_pre_attn_scalar" in said.stderr


def test_a_source_of_the_wrong_kind_is_told_the_way(splashdown, fixtures):
    case = fixtures / "tunix/llama"
    config, scale = ("--config", case), ("--lora-scale", 2)
    splashdown("convert", case / "base", "hf", *PRESET, *config)
    splashdown("convert", case / "lora", "adapter", "--preset", "peft", *config, *scale)
    for source, flags, says in [
        ("adapter", ["--preset", "tunix", *config], "give the base model"),
        (case / "lora", [*PRESET, *config], "give the base model"),
        ("hf", [*PRESET, "--lora", case / "lora", *scale], "--to safetensors"),
        (case / "base", ["--preset", "maxtext", *config], "--preset transformers"),
    ]:
        assert says in splashdown("convert", source, "no", *flags, status=2).stderr


def test_an_adapter_that_shows_a_quantised_base_does_not_merge_silently(
    splashdown, fixtures, tmp_path
):
    case = fixtures / "tunix/llama"
    config, scale = ("--config", case), ("--lora-scale", 2)
    splashdown("convert", case / "base", "hf", *PRESET, *config)
    merge = "convert", "hf", "out", "--to", "safetensors", "--lora"
    tree = {k: v.read() for k, v in sd.open(case / "lora").items() if "lora" in k}
    tree["model_params.layers.0.mlp.up_proj.kernel.array.qvalue.value"] = np.ones((8, 14), np.int8)
    flat.save_file(tree, "qlora.safetensors")
    assert "quantised" in splashdown(*merge, "qlora.safetensors", *scale, status=2).stderr

    splashdown("convert", case / "lora", "adapter", "--preset", "peft", *config, *scale)
    file = tmp_path / "adapter/adapter_config.json"
    named = {"base_model_name_or_path": "lab/llama-bnb-4bit"}
    file.write_text(json.dumps(json.loads(file.read_text()) | named))
    assert "quantised" in splashdown(*merge, "adapter").stderr
