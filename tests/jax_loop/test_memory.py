"""A save keeps to `max_memory`, and leaves no copy behind."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import splashdown.jax as ours
from splashdown.jax import _transfers

# JAX copies int4 to main memory even on the CPU, as it copies everything from an accelerator.
# The state takes 256 MiB there, of which one leaf takes half.
PROGRAM = """
import ctypes, gc, json, sys
import jax, jax.numpy as jnp, numpy as np, orbax.checkpoint as ocp, splashdown.jax
from orbax.checkpoint import v1

def memory(what):
    return next(int(it.split()[1]) for it in open("/proc/self/status") if it.startswith(what)) >> 10

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return memory("VmRSS")

def with_manager(path, state, limit):
    with splashdown.jax.Manager(path, max_memory=limit) as run:
        run.save(1, state)

def with_v0(path, state, limit):
    splashdown.jax.install(max_memory=limit)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, state)

def with_v1(path, state, limit):
    splashdown.jax.install(max_memory=limit)
    v1.save(path, state)

def with_save(path, state, limit):
    splashdown.jax.save(path, state, max_memory=limit)

state = {f"w{at}": jnp.full((1024 if at else 8192, 16384), at - 4, jnp.int4) for at in range(9)}
jax.block_until_ready(state)
results = {}
for save in with_save, with_manager, with_v0, with_v1:
    path = f"{sys.argv[1]}/{save.__name__}"
    save(path + "_warm", {"w": state["w1"]}, "8MiB")
    before = resident()
    open("/proc/self/clear_refs", "w").write("5")
    save(path, state, "64MiB")
    peak = memory("VmHWM") - before
    save(path + "_at_once", state, None)
    results[save.__name__] = peak, resident() - before
    for name, leaf in splashdown.open(path).items():
        assert (leaf[::1000].astype("i1") == int(name[-1]) - 4).all()
print(json.dumps(results))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.usefixtures("two_cores")
def test_every_way_to_save_keeps_to_the_limit_and_keeps_no_copy(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert len(results) == 4
    # The writer's threads have buffers of their own.
    assert all(peak < 128 and kept < 64 for peak, kept in results.values()), results


@pytest.mark.parametrize("free", [None, 2 << 20])
def test_the_state_may_change_once_a_save_of_more_than_fits_returns(free, monkeypatch, tmp_path):
    def state():
        rows = np.arange(3 * 5 * 2**19, dtype=np.float32).reshape(3, 5, -1)
        trees = {"rows": jax.device_put(rows), "count": jax.device_put(7), "host": rows[0].copy()}
        return {"first": trees, "second": {"rows": jax.device_put(rows + 1)}}

    fetched, fetch = [], _transfers.Deferred.fetch
    monkeypatch.setattr(
        _transfers.Deferred, "fetch", lambda *piece: fetched.append(piece) or fetch(*piece)
    )
    if free:
        monkeypatch.setattr(_transfers, "free_memory", lambda: free)
    saved = state()
    with ours.Manager(tmp_path, item=list(saved), max_memory=None if free else "1MiB") as run:
        run.save(1, saved)
        saved["first"].pop("host")[:] = 0
        jax.tree.map(lambda array: array.delete(), saved)
        jax.tree.map(np.testing.assert_array_equal, run.restore(state()), state())
    assert len(fetched) > 2


def test_a_save_that_fails_does_not_hold_its_caller(tmp_path):
    (tmp_path / "file").touch()
    state = {"w": jax.numpy.ones(1 << 20)}
    with pytest.raises(OSError), ours.Manager(tmp_path / "run", max_memory=1) as run:
        run.save(1, state)
        run.wait()
        (tmp_path / "run").rename(tmp_path / "moved")
        (tmp_path / "run").symlink_to(tmp_path / "file")
        run.save(2, state)
