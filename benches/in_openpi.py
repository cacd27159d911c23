"""The part of the jobs in policies.py that runs in openpi's own environment.

    in_openpi.py save STEP DIVISOR [--lora]
    in_openpi.py convert STEP DIVISOR --output FOLDER

The policy has pi0's widths, and its layers and vocabulary divided by DIVISOR.
"""

import argparse
import dataclasses
import importlib
import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import openpi
import orbax.checkpoint as ocp
from flax import nnx
from openpi.models import gemma, pi0_config, siglip
from openpi.models_pytorch import gemma_pytorch
from openpi.shared import normalize


def shrink(divisor: int) -> None:
    """Divides the depths and the vocabulary, which openpi has as constants."""
    text, tower = gemma.get_config, siglip.decode_variant
    gemma.get_config = lambda name: dataclasses.replace(text(name), depth=18 // divisor)
    siglip.decode_variant = lambda name: tower(name) | {"depth": 27 // divisor}
    gemma.PALIGEMMA_VOCAB_SIZE //= divisor

    def shrunk(build: Any) -> Any:
        def wrapped(config: Any) -> Any:
            config.get_text_config().vocab_size = gemma.PALIGEMMA_VOCAB_SIZE
            if hasattr(config, "vision_config"):
                config.vision_config.num_hidden_layers = 27 // divisor
            return build(config=config)

        return wrapped

    for name in ("PaliGemmaForConditionalGeneration", "GemmaForCausalLM"):
        setattr(gemma_pytorch, name, shrunk(getattr(gemma_pytorch, name)))


def save(step: Path, has_factors: bool) -> None:
    """Saves the item `params` and the assets. Only what a LoRA run trains is in float32."""
    ending = "_lora" if has_factors else ""
    config = pi0_config.Pi0Config(
        paligemma_variant=f"gemma_2b{ending}", action_expert_variant=f"gemma_300m{ending}"
    )
    # These values repeat too rarely for a compressor to notice.
    values = 0.02 * np.random.default_rng(0).standard_normal(10_000_019, np.float32)
    narrow = values.astype(jnp.bfloat16)

    def draw(path: Any, like: Any) -> Any:
        name = jax.tree_util.keystr(path)
        is_trained = has_factors and ("llm" not in name or "lora" in name)
        return np.resize(values if is_trained else narrow, like.shape)

    shapes = nnx.state(nnx.eval_shape(config.create, jax.random.key(0)))
    weights = jax.tree_util.tree_map_with_path(draw, shapes)
    saver = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(save_concurrent_gb=3))
    saver.save(step.resolve() / "params", {"params": weights})
    ones = np.ones(config.action_dim)
    statistics = normalize.NormStats(mean=ones, std=ones)
    folder = step / "assets/physical-intelligence/libero"
    normalize.save(folder, {"state": statistics, "actions": statistics})


def convert(step: Path, divisor: int, output: Path) -> None:
    """Runs openpi's converter, and prints its seconds, its CPU seconds and its peak memory."""
    sys.path.append(str(Path(openpi.__file__).parents[2] / "examples"))
    converter: Any = importlib.import_module("convert_jax_model_to_pytorch")
    split = converter.slice_paligemma_state_dict

    def split_fewer(weights: Any, sizes: Any) -> Any:
        sizes.text_config.num_hidden_layers //= divisor
        sizes.vision_config.num_hidden_layers //= divisor
        return split(weights, sizes)

    converter.slice_paligemma_state_dict = split_fewer
    # Setting up torch.compile is no part of a conversion.
    config = pi0_config.Pi0Config(pytorch_compile_mode=None)
    start, cpu = time.perf_counter(), time.process_time()
    converter.convert_pi0_checkpoint(str(step.resolve()), "bfloat16", str(output), config)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu, peak]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "convert"])
    parser.add_argument("step", type=Path)
    parser.add_argument("divisor", type=int)
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    shrink(args.divisor)
    if args.action == "save":
        save(args.step, args.lora)
    else:
        convert(args.step, args.divisor, args.output)


if __name__ == "__main__":
    main()
