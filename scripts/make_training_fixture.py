"""Write what real Flax and optax make of a few training steps of the small UNet.

    python scripts/make_training_fixture.py

Run it after make_model_fixtures.py. Needs optax too. Of each weight, every seventh number is kept.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import safetensors.numpy
from flax import nnx
from flax_unet import Settings, UNet

STEPS = 5
SCHEDULE = optax.warmup_cosine_decay_schedule(0, 0.01, 2, STEPS, end_value=0.001)
OPTIMISER = optax.chain(optax.clip_by_global_norm(3.0), optax.adamw(SCHEDULE, weight_decay=0.1))
EMA_DECAY = 0.3


def thinned(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    return {
        f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}": leaf.ravel()[::7]
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    folder = Path(__file__).resolve().parent.parent / "fixtures" / "models" / "unet"
    graph, state = nnx.split(UNet(3, 4, Settings(), nnx.Rngs(0), widths=(16, 16, 24), cond=24))
    state = ocp.StandardCheckpointer().restore(folder / "checkpoint", state)
    params = average = jax.tree.map(lambda leaf: leaf.astype(np.float64), state)
    given: dict[str, Any] = safetensors.numpy.load_file(folder / "expected.safetensors")
    x, times = given["x"].astype(np.float64), given["t"].astype(np.float64)

    @jax.jit
    @jax.value_and_grad
    def loss_and_gradients(params: Any) -> Any:
        return ((nnx.merge(graph, params)(x, times, given["labels"].astype(int)) - x) ** 2).mean()

    arrays = thinned("gradients", loss_and_gradients(params)[1])
    moments, update, metrics = OPTIMISER.init(params), jax.jit(OPTIMISER.update), []
    for step in range(STEPS):
        loss, gradients = loss_and_gradients(params)
        metrics.append([loss, optax.tree.norm(gradients), SCHEDULE(step)])
        changes, moments = update(gradients, moments, params)
        params = optax.apply_updates(params, changes)
        kept = min(EMA_DECAY, (1 + step) / (10 + step))
        average = optax.incremental_update(params, average, 1 - kept)
    print("loss, gradient's norm, rate:", np.array(metrics), sep="\n")
    arrays |= thinned("params", params) | thinned("ema", average) | {"metrics": np.array(metrics)}
    singles = {name: np.array(array, np.float32) for name, array in arrays.items()}
    safetensors.numpy.save_file(singles, folder / "training.safetensors")


if __name__ == "__main__":
    main()
