"""Have openpi save two tiny random policies under fixtures/openpi, each with its actions.

    make_openpi_fixtures.py [NAME]...
    make_openpi_fixtures.py NAME --check FOLDER

With --check, openpi serves a folder that something else wrote, with its JAX or its PyTorch model,
and must give the fixture's actions. Needs Python 3.11 with openpi, as its README installs it.
"""

import argparse
import dataclasses
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
}

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from openpi.models import gemma, lora, model, pi0_config, siglip, tokenizer
from openpi.models_pytorch import gemma_pytorch, pi0_pytorch
from openpi.policies import policy_config
from openpi.shared import array_typing, normalize
from openpi.training import checkpoints, config, utils

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/openpi"
VOCABULARY, PADDED = 19, 9
TOWER = {"width": 6, "depth": 2, "mlp_dim": 7, "num_heads": 3}
# For each fixture, openpi's configuration, and whether it has LoRA factors. Without them it keeps
# a moving average.
POLICIES = {"pi0": ("pi0_libero", False), "pi05-lora": ("pi05_libero", True)}


def tiny_gemma(variant: str) -> Any:
    factors = lora.LoRAConfig(rank=3, alpha=3.0)
    return gemma.Config(
        width=12 if "2b" in variant else 10,
        mlp_dim=14 if "2b" in variant else 11,
        depth=2,
        num_heads=8,
        num_kv_heads=1,
        head_dim=4,
        lora_configs={"attn": factors, "ffn": factors} if "lora" in variant else {},
    )


class TinyTokenizer:
    """Stands in for PaliGemma's, which openpi would download."""

    def __init__(self, length: int) -> None:
        self.length = length

    def tokenize(self, prompt: str, _: Any) -> tuple[np.ndarray, np.ndarray]:
        text = np.array(list(prompt.ljust(self.length).encode()))
        return text % VOCABULARY, np.arange(self.length) < len(prompt)


def shrunk(build: Any) -> Any:
    """`build`, for a configuration of transformers that gets our vocabulary and tower first."""

    def wrapped(config: Any) -> Any:
        config.get_text_config().vocab_size = VOCABULARY
        if tower := getattr(config, "vision_config", None):
            tower.hidden_size = TOWER["width"]
            tower.num_hidden_layers = TOWER["depth"]
            tower.intermediate_size = TOWER["mlp_dim"]
            tower.num_attention_heads = TOWER["num_heads"]
            tower.projection_dim = config.text_config.hidden_size
        return build(config=config)

    return wrapped


def shrink() -> None:
    """Replaces openpi's constants, and keeps it from serving in bfloat16."""
    gemma.get_config = tiny_gemma
    gemma.PALIGEMMA_VOCAB_SIZE = VOCABULARY
    siglip.decode_variant = lambda _: TOWER | {"patch_size": (14, 14)}
    tokenizer.PaligemmaTokenizer = TinyTokenizer
    for name in ("PaliGemmaForConditionalGeneration", "GemmaForCausalLM"):
        setattr(gemma_pytorch, name, shrunk(getattr(gemma_pytorch, name)))
    gemma_pytorch.PaliGemmaWithExpertModel.to_bfloat16_for_selected_params = lambda *_: None
    restore = model.restore_params
    model.restore_params = lambda path, dtype: restore(path, dtype=jnp.float32)


def configured(name: str, has_factors: bool) -> Any:
    released, ending = config.get_config(name), "_lora" if has_factors else ""
    sizes: pi0_config.Pi0Config = dataclasses.replace(
        released.model,
        paligemma_variant=f"gemma_2b{ending}",
        action_expert_variant=f"gemma_300m{ending}",
        action_dim=PADDED,
        dtype="float32",
        pytorch_compile_mode=None,
    )
    return dataclasses.replace(released, model=sizes)


def save_random(settings: Any, run: Path, has_factors: bool) -> None:
    generator = np.random.default_rng(5)

    def draw(path: Any, like: Any) -> Any:
        name = jax.tree_util.keystr(path)
        is_frozen = has_factors and "llm" in name and "lora" not in name
        values = generator.normal(0, 0.25, like.shape).astype(jnp.bfloat16)
        return jnp.asarray(values, jnp.bfloat16 if is_frozen else jnp.float32)

    def statistics() -> Any:
        mean, spread = generator.normal(size=PADDED), generator.uniform(0.5, 1, PADDED)
        return normalize.NormStats(mean, spread, q01=mean - 2 * spread, q99=mean + 3 * spread)

    graph, shapes = nnx.split(nnx.eval_shape(settings.model.create, jax.random.key(0)))
    weights, average = (jax.tree_util.tree_map_with_path(draw, shapes) for _ in range(2))
    with array_typing.disable_typechecking():
        state = utils.TrainState(
            step=jnp.int32(1),
            params=weights,
            model_def=graph,
            opt_state=(),
            tx=optax.identity(),
            ema_decay=None if has_factors else 0.99,
            ema_params=None if has_factors else average,
        )
    data = SimpleNamespace(
        norm_stats={"state": statistics(), "actions": statistics()}, asset_id=settings.data.repo_id
    )
    manager, _ = checkpoints.initialize_checkpoint_dir(
        run, keep_period=None, overwrite=True, resume=False
    )
    checkpoints.save_state(manager, state, SimpleNamespace(data_config=lambda: data), 1)
    manager.wait_until_finished()


def actions(settings: Any, folder: Path) -> Any:
    generator = np.random.default_rng(6)
    observation = {
        "observation/image": generator.integers(256, size=(224, 224, 3), dtype=np.uint8),
        "observation/wrist_image": generator.integers(256, size=(224, 224, 3), dtype=np.uint8),
        "observation/state": generator.standard_normal(8, np.float32),
        "prompt": "lift the cup",
    }
    noise = generator.standard_normal((settings.model.action_horizon, PADDED), np.float32)
    policy = policy_config.create_trained_policy(settings, folder.resolve(), pytorch_device="cpu")
    return np.asarray(policy.infer(observation, noise=noise)["actions"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(POLICIES))
    parser.add_argument("--check", type=Path, action="append")
    args = parser.parse_args()
    shrink()
    for name in args.names:
        released, has_factors = POLICIES[name]
        folder, merged = FOLDER / name, configured(released, has_factors=False)
        for other in args.check or []:
            error = np.abs(actions(merged, other) - np.load(folder / "actions.npy")).max()
            print(f"{other}: the actions differ by {error:.1e}")
            assert error < 1e-4
        if not args.check:
            shutil.rmtree(folder, ignore_errors=True)
            settings = configured(released, has_factors)
            save_random(settings, folder / "run", has_factors)
            np.save(folder / "actions.npy", actions(settings, folder / "run/1"))
            weights = pi0_pytorch.PI0Pytorch(merged.model).state_dict()
            shapes = {key: list(weight.shape) for key, weight in weights.items()}
            (folder / "pytorch_shapes.json").write_text(json.dumps(shapes) + "\n")


if __name__ == "__main__":
    main()
