"""Merging LoRA factors, against the layers that use them, and the preset for openpi."""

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


def test_factors_of_a_tied_embedding_are_refused(splashdown, tmp_path):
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


def policy(pi05):
    """A tiny tree with the names of openpi's `Pi0`."""
    layers, heads, head, token = 2, 4, 3, 6

    def dense(name, inputs, outputs, *stack):
        shapes = {"kernel": (*stack, inputs, outputs), "bias": (*stack, outputs)}
        return {f"{name}.{key}": shape for key, shape in shapes.items()}

    block = "PaliGemma.img.Transformer.encoderblock"
    attention = f"{block}.MultiHeadDotProductAttention_0"
    shapes = dense("PaliGemma.img.head", token, 10) | dense("action_in_proj", 5, 8)
    shapes |= dense("action_out_proj", 8, 5) | dense(f"{block}.MlpBlock_0.Dense_0", token, 9, 3)
    shapes |= dense(f"{block}.MlpBlock_0.Dense_1", 9, token, 3) | {
        "PaliGemma.img.embedding.kernel": (2, 2, 3, token),
        "PaliGemma.img.embedding.bias": (token,),
        "PaliGemma.img.pos_embedding": (1, 4, token),
        f"{attention}.out.kernel": (3, 2, 3, token),
        f"{attention}.out.bias": (3, token),
        "PaliGemma.llm.embedder.input_embedding": (11, 10),
    }
    for part in ("query", "key", "value"):
        shapes[f"{attention}.{part}.kernel"] = (3, token, 2, 3)
        shapes[f"{attention}.{part}.bias"] = (3, 2, 3)
    for part in ("scale", "bias"):
        shapes[f"PaliGemma.img.Transformer.encoder_norm.{part}"] = (token,)
        shapes |= {f"{block}.LayerNorm_{index}.{part}": (3, token) for index in (0, 1)}
    for end, width, hidden in [("", 10, 7), ("_1", 8, 5)]:
        stack = "PaliGemma.llm.layers"
        shapes |= {
            f"{stack}.attn.q_einsum{end}.w": (layers, heads, width, head),
            f"{stack}.attn.kv_einsum{end}.w": (layers, 2, 1, width, head),
            f"{stack}.attn.attn_vec_einsum{end}.w": (layers, heads, head, width),
            f"{stack}.mlp{end}.gating_einsum": (layers, 2, width, hidden),
            f"{stack}.mlp{end}.linear": (layers, hidden, width),
        }
        norms = {
            f"{stack}.{name}{end}": [layers] for name in ("pre_attention_norm", "pre_ffw_norm")
        }
        for norm, leading in (norms | {f"PaliGemma.llm.final_norm{end}": []}).items():
            timed = dense(f"{norm}.Dense_0", width, 3 * width, *leading)
            shapes |= timed if pi05 and end else {f"{norm}.scale": (*leading, width)}
    if pi05:
        shapes |= dense("time_mlp_in", 8, 8) | dense("time_mlp_out", 8, 8)
    else:
        shapes |= dense("state_proj", 5, 8) | dense("action_time_mlp_in", 16, 8)
        shapes |= dense("action_time_mlp_out", 8, 8)
    return {f"params.{name}.value": noise(*shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("pi05", [False, True])
def test_a_policy_of_openpi_computes_as_its_own_layers_do(splashdown, pi05):
    tree, stack = policy(pi05), "params.PaliGemma.llm.layers."
    factors = {
        "attn.attn_vec_einsum.lora_a": noise(2, 4, 3, 2),
        "attn.attn_vec_einsum.lora_b": noise(2, 4, 2, 10),
        "mlp.linear_lora_a": noise(2, 7, 2),
        "mlp.linear_lora_b": noise(2, 2, 10),
    }
    tree |= {f"{stack}{name}.value": factor for name, factor in factors.items()}
    flat.save_file(tree, "policy.safetensors")
    merge = "--lora", "policy.safetensors", "--lora-scale", 2
    splashdown("convert", "policy.safetensors", "out", "--preset", "openpi", *merge)
    out = flat.load_file("out/model.safetensors")
    ours = "paligemma_with_expert.paligemma.model.language_model.layers.1."
    assert any(".dense." in name for name in out) == pi05

    def of_layer(name):
        return tree[f"{stack}{name}.value"][1]

    x, einsum = noise(4, 3), "attn.attn_vec_einsum"
    low = np.einsum("nh,nhl->l", x, of_layer(f"{einsum}.lora_a"))
    expected = np.einsum("nh,nhd->d", x, of_layer(f"{einsum}.w"))
    expected += 2 * np.einsum("l,nld->d", low, of_layer(f"{einsum}.lora_b"))
    found = out[f"{ours}self_attn.o_proj.weight"] @ x.ravel()
    np.testing.assert_allclose(found, expected, atol=1e-4)

    x = noise(7)
    expected = x @ of_layer("mlp.linear")
    expected += x @ of_layer("mlp.linear_lora_a") @ of_layer("mlp.linear_lora_b")
    np.testing.assert_allclose(out[f"{ours}mlp.down_proj.weight"] @ x, expected, atol=1e-4)
