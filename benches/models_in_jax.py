"""The models of `splashdown.jax` under `jit`, beside the same written by hand in Flax.

It needs the wheel.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peers
from harness import Bench, Timing, Work, apart, job

from models import AGREEMENT, input_of, weights_of

SIDES = ("splashdown", "Flax")
SHAPES = {"image": (1, 16, 16, 16), "video": (1, 3, 8, 8, 16), "unet": (16, 64, 64, 3)}


def function(who: str, model: str, weights: Path, tiny: bool) -> tuple[Callable[..., Any], Any]:
    """A function of the weights and an input whose channels are last, and those weights."""
    import flax_decoders
    import splashdown.jax

    if model == "unet":
        return unet(who, weights, tiny)
    vae = splashdown.jax.load_vae(weights)
    if who == "splashdown":
        return splashdown.jax.Vae.decode, vae
    decode = flax_decoders.decode_clip if model == "video" else flax_decoders.ImageDecoder().apply
    return decode, flax_decoders.variables_of(vae.params)


def unet(who: str, weights: Path, tiny: bool) -> tuple[Callable[..., Any], Any]:
    sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
    import jax.numpy as jnp
    import splashdown.jax
    from flax import nnx
    from flax_unet import Settings, UNet

    def conditions(x: Any) -> tuple[Any, Any]:
        # They are made to depend on the input, or the compiler would fold their layers away.
        return peers.TIME + x[:, 0, 0, 0], (x[:, 0, 0, 1] > 0).astype(int)

    def by_hand(state: Any, x: Any) -> Any:
        predicted = nnx.merge(graph, state)(jnp.moveaxis(x, -1, 1), *conditions(x))
        return jnp.moveaxis(predicted, 1, -1)

    ours = splashdown.jax.load_denoiser(weights)
    if who == "splashdown":
        return lambda ours, x: ours(x, *conditions(x)), ours
    width = peers.unet_width(tiny)
    widths = width, 2 * width, 4 * width
    graph, state = nnx.split(nnx.eval_shape(lambda: UNet(3, 201, Settings(), nnx.Rngs(0), widths)))
    nnx.replace_by_pure_dict(state, ours.params)
    return by_hand, state


def compiles(who: str, model: str, weights: Path, x_file: Path, tiny: bool) -> Work:
    import jax
    import numpy as np

    run, params = function(who, model, weights, tiny)
    x = np.load(x_file)
    return lambda: jax.jit(run).lower(params, x).compile()


def runs(who: str, model: str, weights: Path, x_file: Path, tiny: bool) -> Work:
    import jax
    import numpy as np

    run, params = function(who, model, weights, tiny)
    compiled = jax.jit(run)
    x = jax.device_put(np.load(x_file))
    return lambda: compiled(params, x).block_until_ready()


def inputs(bench: Bench, model: str) -> tuple[str, Path, Path, bool]:
    return model, weights_of(bench, model), input_of(bench, SHAPES[model]), bench.tiny


@job("jit-compile-unet", "unet", by_default=False)
@job("jit-compile-video", "video", by_default=False)
@job("jit-compile-image", "image", by_default=False)
def compiling(bench: Bench, model: str) -> list[Timing]:
    """Tracing, lowering and compiling, in a new process."""
    return [bench.cold(who, compiles, who, *inputs(bench, model)) for who in SIDES]


@job("jit-run-unet", "unet", by_default=False)
@job("jit-run-video", "video", by_default=False)
@job("jit-run-image", "image", by_default=False)
def running(bench: Bench, model: str) -> list[Timing]:
    results = {who: bench.scratch(f"{who}.npy") for who in SIDES}
    timings = [
        bench.warm(who, runs, who, *inputs(bench, model), repeats=3, result=result)
        for who, result in results.items()
    ]
    distance = apart(peers.distance, *results.values())
    if not distance < AGREEMENT[True]:
        sys.exit(f"{model}: splashdown's result is {distance:.1e} from Flax's")
    return timings
