"""Make fixtures/gemma: small random models built by the real `gemma` package, with their logits.

    python scripts/make_gemma_fixtures.py [NAME]...

Needs Python 3.12 with gemma==4.0.1 and sentencepiece==0.2.1.
"""

import dataclasses
import shutil
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from gemma import gm
from gemma.gm.ckpts import _checkpoint

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/gemma"
SMALL = {"num_embed": 48, "embed_dim": 16, "hidden_dim": 24, "num_heads": 4, "head_dim": 8}
# Longer than Gemma 3's sliding window, so that a wrong window or pattern shows.
TOKENS = 520
KEPT = slice(None, None, 40)


def config_of(released: Any, layers: int, **changes: Any) -> Any:
    """A released model's configuration, made small."""
    changes = {"attention_types": released.config.attention_types[:layers]} | changes
    return dataclasses.replace(released.config, **SMALL, **changes)


def make(name: str, config: Any, flat: bool, rank: int = 0) -> None:
    if sys.argv[1:] and name not in sys.argv:
        return
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    rng = np.random.default_rng(0)
    model = gm.nn.Transformer(config=config, dtype=jnp.float32)
    model = gm.nn.LoRA(rank=rank, model=model) if rank else model
    tokens = rng.integers(3, config.num_embed, (1, TOKENS))
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens=tokens)["params"]

    def draw(leaf: Any) -> Any:
        # Rounded to bfloat16, as the released weights are.
        return (0.3 * rng.standard_normal(leaf.shape)).astype(jnp.bfloat16)

    params = jax.tree.map(draw, shapes)
    wide = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), params)
    logits = jax.jit(lambda p: model.apply({"params": p}, tokens=tokens).logits)(wide)
    np.savez(FOLDER / f"{name}.npz", tokens=tokens.astype(np.uint8), logits=logits[:, KEPT])
    ocp.PyTreeCheckpointer().save(
        FOLDER / name, _checkpoint._nested_to_flat(params) if flat else params
    )
    # It holds an absolute path.
    (FOLDER / name / "commit_success.txt").unlink(missing_ok=True)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    gemma1 = config_of(
        gm.nn.Gemma2_2B,
        2,
        num_kv_heads=4,
        attention_types=(gm.nn.AttentionType.GLOBAL,) * 2,
        use_post_attn_norm=False,
        use_post_ffw_norm=False,
        final_logit_softcap=None,
        attn_logits_soft_cap=None,
    )
    make("gemma1", gemma1, flat=True)
    make("gemma2", config_of(gm.nn.Gemma2_2B, 2, num_kv_heads=2), flat=False)
    make("gemma3", config_of(gm.nn.Gemma3_1B, 7, num_kv_heads=1), flat=True)
    # The width is also the size of a head, so the shapes alone do not place the factors.
    square = dataclasses.replace(config_of(gm.nn.Gemma2_2B, 2, num_kv_heads=2), embed_dim=8)
    make("gemma2-lora", square, flat=False, rank=3)


if __name__ == "__main__":
    main()
