"""`splashdown.jax`, beside Orbax."""

import itertools
import os
import shutil
from typing import Any

from .inputs import file_of, tree_of
from .row import Case, Race, row, same


def state_of(case: Case) -> Any:
    import jax

    return jax.device_put(tree_of(case))


@row("jax-save-installed", "Orbax", True)
@row("jax-save", "Orbax", False)
def save(case: Case, is_installed: bool) -> Race:
    import orbax.checkpoint as orbax
    import splashdown.jax

    state = state_of(case)

    def by_orbax(name: str) -> None:
        orbax.PyTreeCheckpointer().save(case.outputs / name, state)

    def ours() -> None:
        if not is_installed:
            return splashdown.jax.save(case.outputs / "ours", state)
        splashdown.jax.install()
        by_orbax("ours")
        splashdown.jax.uninstall()

    return Race(
        ours,
        lambda: by_orbax("theirs"),
        lambda *_: same(state, orbax.StandardCheckpointer().restore(case.outputs / "ours", state)),
    )


@row("jax-restore", "Orbax")
def restore(case: Case) -> Race:
    import orbax.checkpoint as orbax
    import splashdown.jax

    state = state_of(case)
    folder = file_of(case, "orbax")
    checkpointer = orbax.StandardCheckpointer()
    return Race(
        lambda: splashdown.jax.restore(folder, state), lambda: checkpointer.restore(folder, state)
    )


@row(
    "jax-manager-steps", "Orbax", False, does_less="answers from memory, without a look at the run"
)
@row("jax-manager-save", "Orbax", True)
def manager(case: Case, saves: bool) -> Race:
    """A tiny state, in a run that has a few steps or several hundred."""
    import jax
    import orbax.checkpoint as orbax
    import splashdown.jax

    state = jax.device_put({f"leaf{index}": case.weights(20, 50) for index in range(6)})
    kept = case.between(*case.by_size((2, 4), (300, 400)))
    runs = case.bench.scratch("runs")
    with orbax.CheckpointManager(runs / "first") as first:
        first.save(0, args=orbax.args.StandardSave(state))
    for side, step in itertools.product(("ours", "theirs"), range(kept)):
        shutil.copytree(runs / "first/0", runs / side / str(step), copy_function=os.link)
    our_run = case.closing.enter_context(splashdown.jax.Manager(runs / "ours"))
    their_run = case.closing.enter_context(orbax.CheckpointManager(runs / "theirs"))
    if not saves:
        return Race(lambda: our_run.steps, lambda: list(their_run.all_steps()))
    our_steps = itertools.count(kept)
    their_steps = itertools.count(kept)

    def ours() -> None:
        our_run.save(next(our_steps), state)
        our_run.wait()

    def theirs() -> None:
        their_run.save(next(their_steps), args=orbax.args.StandardSave(state))
        their_run.wait_until_finished()

    return Race(ours, theirs, lambda *_: same(our_run.steps, list(their_run.all_steps())))
