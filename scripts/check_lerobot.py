"""Have LeRobot serve what `--preset lerobot` made of a policy under fixtures/openpi.

    check_lerobot.py NAME FOLDER

It prints how far the actions are from those that openpi's JAX model recorded, first as LeRobot runs
and then at openpi's times. Needs Python 3.12 with lerobot[pi] 0.7.1.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/openpi"
# For each fixture, LeRobot's module and class. The sizes below are make_openpi_fixtures.py's.
POLICIES: dict[str, Any] = {
    "pi0": (modeling_pi0, modeling_pi0.PI0Policy),
    "pi05-lora": (modeling_pi05, modeling_pi05.PI05Policy),
}
VOCABULARY, PADDED, STEPS = 19, 9, 10


def tiny_tokenizer(prompts: list[str], max_length: int, **_: Any) -> dict[str, torch.Tensor]:
    """Stands in for PaliGemma's, which LeRobot would download."""
    prompt = prompts[0].removesuffix("\n")
    text = torch.tensor([list(prompt.ljust(max_length).encode())])
    return {
        "input_ids": text % VOCABULARY,
        "attention_mask": torch.arange(max_length)[None] < len(prompt),
    }


def shrunk(build: Any) -> Any:
    """`build`, for a configuration of transformers that gets the fixtures' sizes first."""

    def wrapped(config: Any) -> Any:
        config.get_text_config().vocab_size = VOCABULARY
        if tower := getattr(config, "vision_config", None):
            sizes = {"hidden_size": 6, "intermediate_size": 7, "projection_dim": 12}
            tower.update(sizes | {"num_hidden_layers": 2, "num_attention_heads": 3})
        return build(config=config)

    return wrapped


def shrink(module: Any) -> None:
    def tiny_gemma(variant: str) -> Any:
        width, mlp_dim = (12, 14) if "2b" in variant else (10, 11)
        return module.GemmaConfig(width, 2, mlp_dim, num_heads=8, num_kv_heads=1, head_dim=4)

    module.get_gemma_config = tiny_gemma
    for name in ("PaliGemmaForConditionalGenerationWithPiGemma", "PiGemmaForCausalLM"):
        setattr(module, name, shrunk(getattr(module, name)))


def actions(policy: Any, folder: Path) -> Any:
    generator = np.random.default_rng(6)
    observation: dict[str, Any] = {"task": "lift the cup"}
    for camera in list(policy.config.image_features)[:2]:
        picture = generator.integers(256, size=(224, 224, 3), dtype=np.uint8)
        observation[camera] = torch.from_numpy(picture).movedim(2, 0) / 255
    observation["observation.state"] = torch.from_numpy(generator.standard_normal(8, np.float32))
    noise = generator.standard_normal((1, policy.config.chunk_size, PADDED), np.float32)
    before, after = make_pre_post_processors(
        policy.config,
        pretrained_path=str(folder),
        preprocessor_overrides={"tokenizer_processor": {"tokenizer": tiny_tokenizer}},
    )
    chunk = policy.predict_action_chunk(before(observation), noise=torch.from_numpy(noise))
    return after(chunk)[0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=POLICIES)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    module, kind = POLICIES[args.name]
    shrink(module)
    policy = kind.from_pretrained(args.folder)
    expected = np.load(FIXTURES / args.name / "actions.npy")
    error = np.abs(actions(policy, args.folder) - expected).max()
    print(f"the actions, of up to {np.abs(expected).max():.0f}, differ by {error:.2e}")
    # openpi sums its steps in float32, so its times are up to 1e-7 off LeRobot's. The embedding of
    # the time multiplies that by up to 1,571, and in pi0.5 it sets the gain of each norm.
    times = torch.from_numpy(np.cumsum([1] + [-1 / STEPS] * STEPS, dtype=np.float32))
    module.euler_integrate = partial(module.euler_integrate, time_grid=times)
    error = np.abs(actions(policy, args.folder) - expected).max()
    print(f"at openpi's times they differ by {error:.2e}")
    assert error < 1e-4


if __name__ == "__main__":
    main()
