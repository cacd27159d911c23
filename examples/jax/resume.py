"""Trains a small NNX model, and carries on from its last step on any number of devices.

python resume.py run --devices 2 --die-at 25
python resume.py run --devices 8
"""

import argparse
import os
import signal

import jax
import numpy as np
import optax
import splashdown.jax
from flax import nnx

STEPS, SAVE_EVERY = 50, 10


def train(root, die_at=None):
    mesh = jax.sharding.Mesh(jax.devices(), ("model",))
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(8, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 8, rngs=rngs))
    graph, params = nnx.split(model)
    optimizer = optax.adam(1e-2)

    def place(array):
        spec = jax.P("model") if array.ndim else jax.P()
        return jax.device_put(array, jax.NamedSharding(mesh, spec))

    state = jax.tree.map(place, {"params": params, "optimizer": optimizer.init(params)})

    @jax.jit(donate_argnums=0)
    def update(state, x):
        def error(params):
            return ((nnx.merge(graph, params)(x) - jax.numpy.sin(x)) ** 2).mean()

        loss, gradients = jax.value_and_grad(error)(state["params"])
        changes, moments = optimizer.update(gradients, state["optimizer"])
        return {"params": optax.apply_updates(state["params"], changes), "optimizer": moments}, loss

    with splashdown.jax.Manager(root, keep=2) as run:
        done = max(run.steps, default=0)
        if done:
            state = run.restore(state)
        print(f"starting after step {done}, on {mesh.size} devices", flush=True)
        for step in range(done + 1, STEPS + 1):
            batch = np.random.default_rng(step).standard_normal((32, 8), np.float32)
            state, loss = jax.block_until_ready(update(state, batch))
            if step % SAVE_EVERY == 0:
                run.save(step, state, metrics={"loss": loss})
            if step == die_at:
                os.kill(os.getpid(), signal.SIGKILL)
        return run.metrics()["loss"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the run's folder")
    parser.add_argument("--devices", type=int, default=1, help="how many CPU devices to simulate")
    parser.add_argument("--die-at", type=int, help="the step after which the process is killed")
    arguments = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", arguments.devices)
    print(f"loss at step {STEPS}: {train(arguments.root, arguments.die_at):.5f}")
