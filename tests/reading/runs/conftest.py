import numpy as np
import pytest


@pytest.fixture
def make_run(tmp_path):
    """Saves `{step: {name: array}}` as a run whose steps are `.npz` files, as Flax's are files."""

    def make_run(trees):
        root = tmp_path / "run"
        root.mkdir()
        for step, tree in trees.items():
            with (root / f"checkpoint_{step}").open("wb") as file:
                np.savez(file, **tree)
        return root

    return make_run


@pytest.fixture
def orbax_run(tmp_path):
    """Has Orbax's manager save `{step: tree}`."""
    import orbax.checkpoint as ocp

    def orbax_run(trees):
        with ocp.CheckpointManager(tmp_path / "run") as manager:
            for step, tree in trees.items():
                manager.save(step, args=ocp.args.StandardSave(tree))
        return tmp_path / "run"

    return orbax_run
