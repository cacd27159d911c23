"""Restoring and saving a sharded state with `splashdown.jax`, beside Orbax. It needs the wheel."""

import os
from pathlib import Path
from typing import Any

from harness import Bench, Timing, Work, job

DEVICES = 8
INSTALLED = "install()"


def state(case: str, tiny: bool, by_columns: bool = False, filled: bool = True) -> dict[str, Any]:
    """1 GiB in 32 leaves, or 3,000 small ones."""
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={DEVICES}"
    import jax
    import numpy as np

    count, shape = (3000, (64, 64)) if case == "many" else (32, (2048, 4096))
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("all",))
    sharding = jax.NamedSharding(mesh, jax.P(None, "all") if by_columns else jax.P("all"))
    random = np.random.default_rng(0)

    def leaf() -> Any:
        if filled:
            return jax.device_put(0.02 * random.standard_normal(shape, np.float32), sharding)
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding)

    return {f"layer_{index}": leaf() for index in range(count // 32 if tiny else count)}


def write_state(path: Path, case: str, tiny: bool, who: str) -> None:
    tree = state(case, tiny)
    if not calls_orbax(who):
        from splashdown.jax import save

        return save(path, tree)
    from orbax.checkpoint import StandardCheckpointer

    with StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def calls_orbax(who: str) -> bool:
    """Whether this side makes Orbax's own calls. One of them first installs splashdown."""
    if who == INSTALLED:
        from splashdown.jax import install

        install()
    return who != "splashdown"


def restores(who: str, source: Path, case: str, tiny: bool, by_columns: bool) -> Work:
    like = state(case, tiny, by_columns, filled=False)
    from jax import block_until_ready

    if calls_orbax(who):
        from orbax.checkpoint import StandardCheckpointer

        return lambda: block_until_ready(StandardCheckpointer().restore(source, like))
    from splashdown.jax import restore

    return lambda: block_until_ready(restore(source, like))


def saves(who: str, root: Path, tiny: bool, compress: bool, until_committed: bool) -> Work:
    tree = state("large", tiny)
    if calls_orbax(who):
        import orbax.checkpoint as ocp

        handler = ocp.PyTreeCheckpointHandler(use_compression=compress)
        theirs = ocp.CheckpointManager(root, item_handlers=handler)
        steps: list[Work] = [lambda: theirs.save(1, args=ocp.args.PyTreeSave(tree))]
        steps.append(theirs.wait_until_finished)
    else:
        from splashdown.jax import Manager

        ours = Manager(root, compress=compress)
        steps = [lambda: ours.save(1, tree), ours.wait]
    return lambda: [step() for step in (steps if until_committed else steps[:1])]


@job("jax-installed-many", INSTALLED, "many", by_default=False)
@job("jax-installed-resume", INSTALLED, "large", title="Resume a loop of 1 GiB", by_default=False)
@job("jax-resume", "splashdown", "large", by_default=False)
def resuming(bench: Bench, ours: str, case: str) -> list[Timing]:
    """Each side restores what it saved itself."""
    timings = []
    for who in ours, "Orbax":
        name = f"state-{case}" if who == "Orbax" else f"planes-{case}"
        source = bench.made(name, write_state, case, bench.tiny, who)
        timings.append(bench.cold(who, restores, who, source, case, bench.tiny, False))
    return timings


@job("jax-restore-many", "many", False, by_default=False)
@job("jax-reshard", "large", True, by_default=False)
@job("jax-restore", "large", False, by_default=False)
def restoring(bench: Bench, case: str, by_columns: bool) -> list[Timing]:
    source = bench.made(f"state-{case}", write_state, case, bench.tiny, "Orbax")
    sides = "splashdown", "Orbax"
    return [bench.cold(who, restores, who, source, case, bench.tiny, by_columns) for who in sides]


@job("jax-stall", "splashdown", True, False, by_default=False)
@job(
    "jax-installed-save", INSTALLED, True, True, title="Save a step of that loop", by_default=False
)
@job("jax-save-uncompressed", "splashdown", False, True, by_default=False)
@job("jax-save", "splashdown", True, True, by_default=False)
def saving(bench: Bench, ours: str, compress: bool, until_committed: bool) -> list[Timing]:
    root = bench.scratch("run")
    arguments = root, bench.tiny, compress, until_committed
    return [bench.cold(who, saves, who, *arguments, output=root) for who in (ours, "Orbax")]
