"""Make fixtures/gemma: small random models built by the real `gemma` package, with their logits.

    python scripts/make_gemma_fixtures.py [NAME]...
    python scripts/make_gemma_fixtures.py [NAME]... --check CHECKPOINT

With --check, the library loads a tree that something else wrote, and must give the fixture's
logits. In its path, {} stands for the name.

Needs Python 3.12 with gemma==4.0.1 and sentencepiece==0.2.1.
"""

import argparse
import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from gemma import gm
from gemma.gm.ckpts import _checkpoint
from gemma.gm.nn.gemma4 import _config as gemma4_config
from gemma.gm.nn.vision import _vision, _vision_utils

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/gemma"
SMALL = {"num_embed": 48, "embed_dim": 16, "hidden_dim": 24, "num_heads": 4, "head_dim": 8}
# Longer than Gemma 3's sliding window, so that a wrong window or pattern shows.
TOKENS = 520
KEPT = slice(None, None, 40)
START = gm.text.Gemma3Tokenizer.special_tokens.START_OF_IMAGE


@dataclasses.dataclass
class Case:
    model: Any
    # Whether it is saved with the flat keys of the released checkpoints.
    is_flat: bool = False
    rank: int = 0


def small(released: Any, layers: int, **changes: Any) -> Any:
    """A released model, made small."""
    changes = {"attention_types": released.config.attention_types[:layers]} | changes
    config = dataclasses.replace(released.config, **SMALL | changes)
    return released(config=config, dtype=jnp.float32)


def cases() -> dict[str, Case]:
    gemma1 = small(
        gm.nn.Gemma2_2B,
        2,
        num_kv_heads=4,
        attention_types=(gm.nn.AttentionType.GLOBAL,) * 2,
        use_post_attn_norm=False,
        use_post_ffw_norm=False,
        final_logit_softcap=None,
        attn_logits_soft_cap=None,
    )
    # A picture of 20x20 has 16 patches, which are pooled to 4 tokens.
    tower = _vision.SigLiPFromPatches(
        siglip_encoder=_vision_utils.ViTModel((5, 5), width=12, depth=2, mlp_dim=10, num_heads=3),
        siglip_exit=_vision.VisionExit(4),
        num_mm_tokens_per_image_prepool=16,
        num_mm_tokens_per_image=4,
        image_height=20,
        image_width=20,
    )
    seeing = small(gm.nn.Gemma3_4B, 2, num_kv_heads=2, vision_encoder=tower)
    gemma4 = {"num_kv_heads": 2, "global_key_size": 32, "num_global_kv_heads": 1}
    shared = {"kv_cache_sharing_config": gemma4_config.KVCacheSharingConfig(0.5, True, True)}
    shared |= {"per_layer_input_dim": 13, "override_kv_shared_ffw_hidden": 48}
    return {
        "gemma1": Case(gemma1, is_flat=True),
        "gemma2": Case(small(gm.nn.Gemma2_2B, 2, num_kv_heads=2)),
        "gemma3": Case(small(gm.nn.Gemma3_1B, 7, num_kv_heads=1), is_flat=True),
        # The width is also the size of a head, so the shapes alone do not place the factors.
        "gemma2-lora": Case(small(gm.nn.Gemma2_2B, 2, num_kv_heads=2, embed_dim=8), rank=3),
        "gemma3-vision": Case(seeing, is_flat=True),
        "gemma3-vision-lora": Case(seeing, rank=3),
        "gemma4": Case(small(gm.nn.Gemma4_31B, 6, **gemma4)),
        "gemma4-e": Case(small(gm.nn.Gemma4_E2B, 10, global_key_size=32, **shared)),
    }


def outputs(model: Any, params: Any, tokens: Any) -> dict[str, Any]:
    """The logits for `tokens`, and for text with a picture if the model takes one."""
    wide = {"params": jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), params)}
    logits = jax.jit(lambda it: model.apply(it, tokens=tokens).logits)(wide)
    found = {"tokens": tokens.astype(np.uint8), "logits": logits[:, KEPT]}
    if model.config.vision_encoder:
        picture = np.random.default_rng(0).integers(256, size=(1, 20, 20, 3), dtype=np.uint8)
        text = np.array([[3, 10, START, 17, 24, 31, 38]])
        logits = jax.jit(lambda it: model.apply(it, tokens=text, images=picture).logits)(wide)
        found["picture_logits"] = logits[:, -4:]
    return found


def run(name: str, case: Case, other: Path | None) -> None:
    """Makes the fixture, or checks an `other` tree against it."""
    rng = np.random.default_rng(0)
    model = gm.nn.LoRA(rank=case.rank, model=case.model) if case.rank else case.model
    tokens = rng.integers(3, model.config.num_embed, (1, TOKENS))
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens=tokens)["params"]
    if other:
        zeros = jax.tree.map(jnp.zeros_like, shapes)
        params = gm.ckpts.load_params(other.resolve(), params=zeros)
        for key, found in outputs(model, params, tokens).items():
            np.testing.assert_allclose(found, np.load(FOLDER / f"{name}.npz")[key], atol=1e-4)
        return print(f"{name}: the gemma library gives the same logits")

    def draw(leaf: Any) -> Any:
        # Rounded to bfloat16, as the released weights are.
        return (0.3 * rng.standard_normal(leaf.shape)).astype(jnp.bfloat16)

    def shift(path: Any, leaf: Any) -> Any:
        # Gemma 4's norms do not add one to their weights. It does not scale attention's scores
        # either, so the queries stay small.
        is_shifted = leaf.ndim == 1 and "query_norm" not in jax.tree_util.keystr(path)
        return leaf + leaf.dtype.type(is_shifted)

    params = jax.tree.map(draw, shapes)
    if name.startswith("gemma4"):
        params = jax.tree.map_with_path(shift, params)
    np.savez(FOLDER / f"{name}.npz", **outputs(model, params, tokens))
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    tree = _checkpoint._nested_to_flat(params) if case.is_flat else params
    ocp.PyTreeCheckpointer().save(FOLDER / name, tree)
    # It holds an absolute path.
    (FOLDER / name / "commit_success.txt").unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check")
    args = parser.parse_args()
    for name, case in cases().items():
        if name in args.names or not args.names:
            run(name, case, args.check and Path(args.check.format(name)))


if __name__ == "__main__":
    main()
