"""Have Tunix save tiny random models under fixtures/tunix, each with its logits.

    python scripts/make_tunix_fixtures.py [FAMILY]...

Each folder has a run `base` and the `config.json` with which transformers computes the same. Some
also have a run `lora`, with the factors that qwix put on that base. Needs Python 3.12 with
google-tunix 0.1.8.
"""

import dataclasses
import json
import os
import shutil
import sys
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
from tunix.models.llama3 import model as llama3
from tunix.models.qwen2 import model as qwen2
from tunix.models.qwen3 import model as qwen3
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
}
# The modules that get factors. Gemma's are only in some layers.
ADAPTED = {"llama": ".*_proj", "gemma": ".*_einsum|.*_proj", "gemma3_text": "layers/[15]/.*_einsum"}


def fill(model: Any, kind: Any) -> None:
    """Draws each variable afresh, since those that start as zeros would hide mistakes."""
    generator = np.random.default_rng(3)

    def draw(leaf: Any) -> Any:
        mean = 0.8 if leaf.ndim == 1 else 0.0
        values = generator.normal(mean, 0.3, leaf.shape).astype(jnp.bfloat16)
        return jnp.asarray(values, jnp.float32)

    nnx.update(model, jax.tree.map(draw, nnx.state(model, kind)))


def save(model: Any, run: Path, only_factors: bool) -> Any:
    """Saves `model` as Tunix's trainers do, and returns its logits."""
    manager = CheckpointManager(str(run))
    manager.save(1, model, save_only_lora_params=only_factors, force=True)
    manager.close()
    # Orbax writes the absolute path into this marker. Only its presence matters.
    for marker in run.rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n")
    return np.asarray(nnx.jit(lambda it: it(*INPUTS)[0])(model))


def make(name: str) -> None:
    kind, released, changes, fields = FAMILIES[name]
    known = {field.name for field in dataclasses.fields(released())}
    sizes = {key: value for key, value in (SIZES | changes).items() if key in known}
    config, folder = dataclasses.replace(released(), **sizes), FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    model = nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0)))
    fill(model, nnx.Param)
    logits: dict[str, Any] = {"base": save(model, folder / "base", only_factors=False)}
    if name in ADAPTED:
        provider = qwix.LoraProvider(module_path=ADAPTED[name], rank=RANK, alpha=ALPHA)
        model = qwix.apply_lora_to_model(model, provider, *INPUTS, rngs=nnx.Rngs(0))
        fill(model, nnx.LoRAParam)
        logits["lora"] = save(model, folder / "lora", only_factors=True)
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
    (folder / "config.json").write_text(json.dumps(described | fields, indent=2) + "\n")


def main() -> None:
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    with jax.set_mesh(mesh):
        for name in sys.argv[1:] or FAMILIES:
            make(name)


if __name__ == "__main__":
    main()
