"""Merging LoRA factors, against the layers that use them."""

import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
from flax import nnx
from safetensors import numpy as flat
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.mark.parametrize(("settings", "scale"), [({}, 1.5), ({"use_rslora": True}, 3.0)])
def test_a_peft_adapter_is_added_and_rounded_once(splashdown, tmp_path, settings, scale):
    # Small whole numbers make the sum exact in float32, so only its rounding can differ.
    torch.manual_seed(0)
    weight, a, b = (torch.randint(-99, 99, it).float() for it in [(300, 70), (4, 70), (300, 4)])
    save_file({"model.q.weight": weight.bfloat16()}, "base.safetensors")
    (tmp_path / "peft").mkdir()
    factors = {"base_model.model.model.q.lora_A.weight": a}
    factors["base_model.model.model.q.lora_B.weight"] = b
    save_file(factors, "peft/adapter_model.safetensors")
    (tmp_path / "peft/adapter_config.json").write_text(json.dumps({"lora_alpha": 6} | settings))
    splashdown("convert", "base.safetensors", "out.safetensors", "--lora", "peft")
    expected = (weight + scale * b @ a).bfloat16()
    assert torch.equal(load_file("out.safetensors")["model.q.weight"], expected)

    over = "convert", "base.safetensors", "peft", "--lora", "peft", "--force"
    splashdown(*over, status=2)
    assert load_file("peft/adapter_model.safetensors").keys() == factors.keys()


def save_adapter(folder, module="q", factors=("lora_A.weight", "lora_B.weight"), **fields):
    """A weight of zeros, and an adapter whose product is all ones."""
    flat.save_file({f"model.{module}.weight": np.zeros((3, 3), np.float32)}, "base.safetensors")
    a, b = (f"base_model.model.model.{module}.{factor}" for factor in factors)
    folder.mkdir()
    tensors = {a: np.ones((1, 3), np.float32), b: np.ones((3, 1), np.float32)}
    flat.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"lora_alpha": 1} | fields))


MERGE = "convert", "base.safetensors", "out.safetensors", "--lora", "adapter"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("init_lora_weights", it) for it in ("pissa_niter_4", "OLoRA", "corda", "loftq")],
        ("alora_invocation_tokens", [3]),
        ("layer_replication", [[0, 1], [0, 1]]),
        ("peft_type", "ADALORA"),
        ("alpha_pattern", {"(?!k)q": 2}),
        ("a_later_variant", True),
    ],
)
def test_an_adapter_that_is_not_plain_lora_is_refused(splashdown, tmp_path, field, value):
    save_adapter(tmp_path / "adapter", **{field: value})
    assert field in splashdown(*MERGE, "--lora-scale", 1, status=2).stderr


def test_the_first_alpha_pattern_that_matches_counts(splashdown, tmp_path):
    harmless = {"init_lora_weights": "gaussian", "use_dora": False, "a_later_variant": None}
    save_adapter(tmp_path / "adapter", alpha_pattern={"k": 3, "q": 5, "model.q": 7}, **harmless)
    splashdown(*MERGE)
    assert (flat.load_file("out.safetensors")["model.q.weight"] == 5).all()


def test_factors_of_an_embedding_that_may_be_tied_are_refused(splashdown, tmp_path):
    save_adapter(tmp_path / "adapter", "embed_tokens", ("lora_embedding_A", "lora_embedding_B"))
    assert "the head too" in splashdown(*MERGE, status=2).stderr


@pytest.mark.parametrize(("name", "change"), [("head", 0), ("head", 1), ("new_head", 0)])
def test_a_weight_that_was_trained_beside_the_factors_is_never_dropped(splashdown, name, change):
    base = {"layer.kernel": noise(3, 3), "head.kernel": noise(3, 2)}
    flat.save_file(base, "base.safetensors")
    tuned = {"layer.kernel_lora_a": noise(3, 1), "layer.kernel_lora_b": noise(1, 3)}
    flat.save_file(tuned | {f"{name}.kernel": base["head.kernel"] + change}, "tuned.safetensors")
    is_copy = (name, change) == ("head", 0)
    merge = *MERGE[:-1], "tuned.safetensors", "--lora-scale", 1
    said = splashdown(*merge, status=0 if is_copy else 2).stderr
    assert (f"{name}.kernel" in said) != is_copy


@pytest.mark.parametrize("kernel", ["layer.kernel", "layer.base_module.kernel"])
def test_the_merged_kernel_does_what_the_layer_of_nnx_does(splashdown, tmp_path, kernel):
    rngs = nnx.Rngs(0)
    if kernel == "layer.kernel":
        layer = nnx.LoRALinear(5, 7, lora_rank=2, use_bias=False, rngs=rngs)
    else:
        base = nnx.Linear(5, 7, use_bias=False, rngs=rngs)
        layer = nnx.LoRA(5, 2, 7, base_module=base, rngs=rngs)
    state = jax.tree.map(lambda leaf: noise(*leaf.shape), nnx.state(layer))
    nnx.update(layer, state)
    ocp.PyTreeCheckpointer().save(tmp_path / "model", {"layer": nnx.to_pure_dict(state)})
    merge = "convert", "model", "out.safetensors", "--lora", "model"
    assert "--lora-scale" in splashdown(*merge, status=2).stderr
    splashdown(*merge, "--lora-scale", 1)
    merged, x = flat.load_file("out.safetensors"), noise(3, 5)
    assert list(merged) == [kernel]
    np.testing.assert_allclose(x @ merged[kernel], layer(x), atol=1e-5)


def test_qwix_factors_are_never_dropped_and_make_an_adapter(splashdown, fixtures):
    splashdown("convert", fixtures / "maxtext/llama3.1", "base.safetensors")
    query = "params.params.decoder.layers.self_attention.query.kernel"
    factors = {f"{query}_lora_a": noise(20, 3, 2), f"{query}_lora_b": noise(2, 3, 24)}
    flat.save_file(flat.load_file("base.safetensors") | factors, "tuned.safetensors")
    preset = "--preset", "transformers", "--model", "llama3.1-8b"
    assert "LoRA" in splashdown("convert", "tuned.safetensors", "out", *preset, status=2).stderr

    scale = "--lora-scale", 0.5
    splashdown(
        "convert", "tuned.safetensors", "merged", *preset, "--lora", "tuned.safetensors", *scale
    )
    splashdown("convert", "base.safetensors", "base", *preset)
    splashdown(
        "convert", "tuned.safetensors", "peft", "--preset", "peft", "--config", "base", *scale
    )
    splashdown("convert", "base", "through-peft", "--lora", "peft")
    splashdown("diff", "merged", "through-peft", "--atol", 1e-5)
    splashdown("diff", "merged", "base", "--atol", 1e-2, status=1)


def test_the_factors_of_a_large_stack_are_merged_part_by_part(splashdown, tmp_path):
    generator = np.random.default_rng(0)
    # These factors are loaded two layers at a time, and the second is summed over the heads.
    shapes = {"w": (5, 3, 2, 9), "lora_a": (5, 3, 2, 7000), "lora_b": (5, 3, 7000, 9)}
    w, a, b = (generator.integers(-3, 4, it).astype(np.float32) for it in shapes.values())
    name = "PaliGemma.llm.layers.attn.attn_vec_einsum"
    source, out = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(source, **{f"{name}.{key}": it for key, it in zip(shapes, (w, a, b), strict=True)})
    splashdown("convert", source, out, "--lora", source)
    np.testing.assert_array_equal(np.load(out)[f"{name}.w"], w + a @ b.sum(1, keepdims=True))
