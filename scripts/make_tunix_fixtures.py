"""Have Tunix save tiny random models under fixtures/tunix, each with its logits.

    python scripts/make_tunix_fixtures.py [FAMILY]...
    python scripts/make_tunix_fixtures.py [FAMILY]... --check RUN

With --check, Tunix restores a run that something else wrote, and must give the fixture's logits. In
its path, {} stands for the family.

Each folder has a run `base` and the `config.json` with which transformers computes the same. Some
also have a run `lora`, with the factors that qwix put on that base. Needs Python 3.12 with
google-tunix 0.1.8.
"""

import argparse
import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import Any

os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}

import jax
import jax.numpy as jnp
import numpy as np
import qwix
from flax import nnx
from tunix.models.gemma import model as gemma
from tunix.models.gemma3 import model as gemma3
from tunix.models.gemma3 import vision
from tunix.models.gemma4 import model as gemma4
from tunix.models.llama3 import model as llama3
from tunix.models.qwen2 import model as qwen2
from tunix.models.qwen3 import model as qwen3
from tunix.models.qwen3p5 import model as qwen3p5
from tunix.sft.checkpoint_manager import CheckpointManager

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/tunix"
VOCABULARY, LENGTH, WINDOW = 22, 12, 5
TOKENS = (np.arange(LENGTH, dtype=np.int32)[None] * 7 + 3) % VOCABULARY
INPUTS: Any = TOKENS, np.arange(LENGTH)[None], None, np.tril(np.ones((1, LENGTH, LENGTH), bool))
RANK, ALPHA = 3, 6.0
# The sizes all differ, so that two axes cannot be swapped unnoticed.
SIZES: dict[str, Any] = {
    "num_layers": 2,
    "embed_dim": 8,
    "hidden_dim": 14,
    "num_heads": 4,
    "num_kv_heads": 2,
    "head_dim": 6,
    "vocab_size": VOCABULARY,
    "num_embed": VOCABULARY,
    "sliding_window_size": WINDOW,
    "dtype": jnp.float32,
    "param_dtype": jnp.float32,
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2}
WINDOWED = {"sliding_window": WINDOW, "query_pre_attn_scalar": 6}
# A picture of 20x20 has 16 patches, which are pooled to 4 tokens. Token 21 stands for those.
TOWER = vision.SigLIPConfig(
    image_height=20,
    image_width=20,
    patch_size=(5, 5),
    num_mm_tokens_per_image_prepool=16,
    num_mm_tokens_per_image=4,
    soft_token_placeholder=21,
    width=12,
    depth=2,
    mlp_dim=10,
    num_heads=3,
)
PICTURE_TOKENS = np.array([[3, 10, *[21] * 4, 17, 2, 9, 16]], np.int32)
GEMMA4 = {"num_layers": 6, "global_key_size": 16}
GEMMA4_FIELDS = {"model_type": "gemma4_text", "sliding_window": WINDOW, "global_head_dim": 16}
GEMMA4_FIELDS |= {"final_logit_softcapping": 30.0, "hidden_size_per_layer_input": 0}
SAME_KEYS = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
LINEAR = {"linear_num_key_heads": 3, "linear_key_head_dim": 5, "head_dim": 24}
LINEAR |= {"linear_num_value_heads": 6, "linear_value_head_dim": 9}
# For each family: Tunix's class, its configuration, changes to that, and fields of `config.json`.
FAMILIES: dict[str, tuple[Any, Any, dict[str, Any], dict[str, Any]]] = {
    # Its configuration has a rope_theta of 5e5, which its attention does not use.
    "llama": (llama3.Llama3, llama3.ModelConfig.llama3p1_8b, {}, {"rms_norm_eps": 1e-5}),
    "qwen2": (qwen2.Qwen2, qwen2.ModelConfig.qwen2p5_7b, {}, {}),
    "qwen3": (qwen3.Qwen3, qwen3.ModelConfig.qwen3_0p6b, {}, {"tie_word_embeddings": True}),
    "qwen3_moe": (
        qwen3.Qwen3,
        qwen3.ModelConfig.qwen3_30b_a3b,
        EXPERTS,
        EXPERTS | {"moe_intermediate_size": 14, "norm_topk_prob": True},
    ),
    "gemma": (gemma.Gemma, gemma.ModelConfig.gemma_7b, {"num_kv_heads": 4}, {"rope_theta": 1e4}),
    "gemma2": (gemma.Gemma, gemma.ModelConfig.gemma2_2b, {}, WINDOWED | {"rope_theta": 1e4}),
    "gemma3_text": (gemma3.Gemma3, gemma3.ModelConfig.gemma3_1b_it, {"num_layers": 6}, WINDOWED),
    "gemma3": (
        gemma3.Gemma3,
        gemma3.ModelConfig.gemma3_1b_it,
        {"vision_config": TOWER},
        WINDOWED | {"model_type": "gemma3_text"},
    ),
    "gemma4": (
        gemma4.Gemma4,
        gemma4.ModelConfig.gemma4_31b,
        GEMMA4 | {"num_global_kv_heads": 1},
        GEMMA4_FIELDS | SAME_KEYS,
    ),
    "gemma4-moe": (
        gemma4.Gemma4,
        gemma4.ModelConfig.gemma4_26b_a4b,
        GEMMA4 | EXPERTS | {"num_global_kv_heads": 1, "expert_dim": 7, "moe_dense_hidden_dim": 14},
        GEMMA4_FIELDS | SAME_KEYS | {"enable_moe_block": True, "top_k_experts": 2},
    ),
    "gemma4-e": (
        gemma4.Gemma4,
        gemma4.ModelConfig.gemma4_e2b,
        GEMMA4
        | {"num_layers": 10, "frac_shared_layers": 0.5, "per_layer_input_dim": 13}
        | {"override_kv_shared_ffw_hidden": 28},
        GEMMA4_FIELDS
        | {"hidden_size_per_layer_input": 13, "num_kv_shared_layers": 5}
        | {"sliding_window_pattern": 5, "use_double_wide_mlp": True},
    ),
    "qwen3_5_text": (
        qwen3p5.Qwen3p5,
        qwen3p5.ModelConfig.qwen3p5_0p8b,
        LINEAR | {"num_layers": 4, "layer_types": None},
        LINEAR | {"rope_theta": 1e7, "tie_word_embeddings": True},
    ),
}
# The modules that get factors. Gemma's are only in some layers.
ADAPTED = {"llama": ".*_proj", "gemma": ".*_einsum|.*_proj", "gemma3_text": "layers/[15]/.*_einsum"}
ADAPTED |= {"gemma4-e": "layers/[49]/.*(_einsum|_proj)", "qwen3_5_text": "layers/[23]/.*_proj.*"}


def fill(model: Any, kind: Any) -> None:
    """Draws each variable afresh, since those that start as zeros would hide mistakes."""
    generator = np.random.default_rng(3)

    def draw(path: Any, leaf: Any) -> Any:
        mean = 0.8 if leaf.ndim == 1 else 0.0
        # A head of linear attention that forgets at once would magnify rounding errors.
        mean = -3.0 if "dt_bias" in jax.tree_util.keystr(path) else mean
        values = generator.normal(mean, 0.3, leaf.shape).astype(jnp.bfloat16)
        return jnp.asarray(values, jnp.float32)

    nnx.update(model, jax.tree.map_with_path(draw, nnx.state(model, kind)))


def logits_of(model: Any) -> Any:
    return np.asarray(nnx.jit(lambda it: it(*INPUTS)[0])(model))


def logits_with_picture(model: Any) -> Any:
    picture = np.random.default_rng(0).standard_normal((1, 20, 20, 3), np.float32)
    positions = np.arange(PICTURE_TOKENS.size)[None]
    inputs = PICTURE_TOKENS, positions, None, model.get_attention_mask(PICTURE_TOKENS)
    return np.asarray(nnx.jit(lambda it: it(*inputs, images=picture)[0])(model))


def save(model: Any, run: Path, only_factors: bool) -> None:
    """Saves `model` as Tunix's trainers do."""
    manager = CheckpointManager(str(run))
    manager.save(1, model, save_only_lora_params=only_factors, force=True)
    manager.close()
    # Orbax writes the absolute path into this marker. Only its presence matters.
    for marker in run.rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n")


def unfilled(name: str) -> Any:
    kind, released, changes, _ = FAMILIES[name]
    known = {field.name for field in dataclasses.fields(released())}
    sizes = {key: value for key, value in (SIZES | changes).items() if key in known}
    config = dataclasses.replace(released(), **sizes)
    return nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0)))


def check(name: str, run: Path) -> None:
    model = unfilled(name)
    nnx.update(model, jax.tree.map(lambda it: jnp.zeros(it.shape), nnx.state(model)))
    CheckpointManager(str(run.resolve())).maybe_restore(model)
    recorded = np.load(FOLDER / name / "logits.npz")
    np.testing.assert_allclose(logits_of(model), recorded["base"], atol=1e-5)
    if "picture_logits" in recorded:
        np.testing.assert_allclose(logits_with_picture(model), recorded["picture_logits"], 0, 1e-5)
    print(f"{name}: Tunix gives the same logits")


def make(name: str) -> None:
    model, folder = unfilled(name), FOLDER / name
    config = model.config
    shutil.rmtree(folder, ignore_errors=True)
    fill(model, nnx.Param)
    save(model, folder / "base", only_factors=False)
    logits: dict[str, Any] = {"base": logits_of(model)}
    has_tower = getattr(config, "vision_config", None) is not None
    if has_tower:
        logits |= {"picture_tokens": PICTURE_TOKENS, "picture_logits": logits_with_picture(model)}
    if name in ADAPTED:
        provider = qwix.LoraProvider(module_path=ADAPTED[name], rank=RANK, alpha=ALPHA)
        model = qwix.apply_lora_to_model(model, provider, *INPUTS, rngs=nnx.Rngs(0))
        fill(model, nnx.LoRAParam)
        save(model, folder / "lora", only_factors=True)
        logits["lora"] = logits_of(model)
    np.savez(folder / "logits.npz", tokens=TOKENS, **logits)
    described = {
        "model_type": name,
        "vocab_size": VOCABULARY,
        "hidden_size": config.embed_dim,
        "intermediate_size": config.hidden_dim,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_heads,
        "num_key_value_heads": config.num_kv_heads,
        "head_dim": config.head_dim,
        "rope_theta": 1e6,
    }
    described |= FAMILIES[name][3]
    if has_tower:
        tower = {"hidden_size": TOWER.width, "num_attention_heads": TOWER.num_heads}
        described = {"model_type": name, "text_config": described, "vision_config": tower}
        described |= {"mm_tokens_per_image": 4, "image_token_index": 21}
    (folder / "config.json").write_text(json.dumps(described, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--check")
    args = parser.parse_args()
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    with jax.set_mesh(mesh):
        for name in args.families:
            if args.check:
                check(name, Path(args.check.format(name)))
            else:
                make(name)


if __name__ == "__main__":
    main()
