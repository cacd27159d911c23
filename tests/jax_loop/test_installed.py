"""Orbax after `splashdown.jax.install()`, held against Orbax without it. CI runs this with
the oldest Orbax that `install` knows too."""

import contextlib
import errno
import json
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import splashdown
import splashdown.jax as ours
import tensorstore
from jax.sharding import PartitionSpec as P
from orbax.checkpoint import v1
from splashdown.jax import _install, _transfers

jax.config.update("jax_num_cpu_devices", 8)

pytestmark = pytest.mark.filterwarnings("ignore:Sharding info not provided")


@pytest.fixture
def installed(monkeypatch, caplog):
    """A context in which splashdown is installed. It fails unless Orbax's own code reads and writes
    no array there, or else the log has exactly one line, which holds `because`."""

    @contextlib.contextmanager
    def context(because=None, **options):
        opened, stock_open = [], tensorstore.open

        def watched(spec, **named):
            if "'driver': 'zarr" in str(spec):
                opened.append(spec)
            return stock_open(spec, **named)

        _install.say_once.cache_clear()
        caplog.clear()
        ours.install(**options)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(tensorstore, "open", watched)
                yield
        finally:
            ours.uninstall()
        said = [record.getMessage() for record in caplog.records if record.name == "splashdown"]
        if because is None:
            assert not said and not opened
        else:
            assert len(said) == 1 and because in said[0], said

    return context


def on(spec):
    devices = np.array(jax.devices()).reshape(2, 4)
    return jax.sharding.NamedSharding(jax.sharding.Mesh(devices, ("a", "b")), spec)


def keys(seed):
    several = jax.random.split(jax.random.key(seed, impl="rbg"), 8)
    return {"one": jax.random.key(seed), "several": jax.device_put(several, on(P("b")))}


def state(seed=0, spec=P("a")):  # noqa: B008
    rng = np.random.default_rng(seed)
    dtypes = [np.float32, jnp.bfloat16, np.int8, bool, np.uint32, np.complex64, jnp.float8_e4m3fn]
    arrays = [rng.uniform(0, 3, (8, 12, 3)).astype(dtype) for dtype in dtypes]
    return {
        "layers": [{"w": jax.device_put(array, on(spec))} for array in arrays],
        "odd/name": jax.device_put(np.int32(seed), on(P())),
        "alone": jnp.arange(5.0) + seed,
        # An older Orbax cannot restore keys if it is given a target.
        "keys": {} if ocp.__version__.startswith("0.11.") else keys(seed),
        "host": rng.standard_normal((5, 7)).T,
        "step": seed,
        "rate": 0.5 + seed,
    }


def assert_same(got, want):
    def same(a, b):
        assert type(a) is type(b)
        if isinstance(b, jax.Array):
            assert a.dtype == b.dtype
            assert a.sharding.is_equivalent_to(b.sharding, b.ndim)
            if jnp.issubdtype(b.dtype, jax.dtypes.prng_key):
                a, b = jax.random.key_data(a), jax.random.key_data(b)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())

    jax.tree.map(same, got, want)


def pytree(**options):
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options))


def restore_with(path, args):
    return pytree().restore(path, args=ocp.args.PyTreeRestore(restore_args=args))


def save_standard(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def save_step(path, tree):
    with ocp.CheckpointManager(path, options=ocp.CheckpointManagerOptions(max_to_keep=1)) as run:
        for step in 1, 2:
            items = {"state": ocp.args.StandardSave(tree), "note": ocp.args.JsonSave({"at": step})}
            run.save(step, args=ocp.args.Composite(**items))


def restore_step(path, like):
    with ocp.CheckpointManager(path) as run:
        assert list(run.all_steps()) == [2]
        return run.restore(2, args=ocp.args.Composite(state=ocp.args.StandardRestore(like))).state


save_v1 = getattr(v1, "save", None) or v1.save_pytree
load_v1 = getattr(v1, "load", None) or v1.load_pytree
ROUTES = {
    "standard": (save_standard, lambda path, like: ocp.StandardCheckpointer().restore(path, like)),
    "manager": (save_step, restore_step),
    "v1": (save_v1, load_v1),
    "blocking": (
        lambda path, tree: pytree(use_zarr3=True).save(path, tree),
        lambda path, like: restore_with(
            path, like and ocp.checkpoint_utils.construct_restore_args(like)
        ),
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_side_restores_what_the_other_saved(route, installed, tmp_path):
    save, restore = ROUTES[route]
    saved, resharded = state(1), state(1, P(None, "b"))
    save(tmp_path / "theirs", saved)
    with installed():
        save(tmp_path / "ours", saved)
        for path in tmp_path / "theirs", tmp_path / "ours":
            assert_same(restore(path, state(2, P(None, "b"))), resharded)
        without_target = restore(tmp_path / "theirs", None)
    assert_same(restore(tmp_path / "ours", state(2, P(None, "b"))), resharded)
    assert_same(restore(tmp_path / "ours", None), without_target)
    assert_same(without_target, saved)
    assert splashdown.verify(tmp_path / "ours").ok


def test_keys_come_back_with_no_target(installed, tmp_path):
    with installed():
        pytree().save(tmp_path / "keys", keys(3))
        assert_same(pytree().restore(tmp_path / "keys"), keys(3))
    assert_same(pytree().restore(tmp_path / "keys"), keys(3))


@pytest.mark.parametrize("options", [{}, {"use_zarr3": True}, {"use_ocdbt": False}])
def test_metadata_is_orbaxs_own(options, installed, tmp_path):
    def described(path):
        metadata = pytree().metadata(path)
        leaves = jax.tree.leaves(getattr(metadata, "item_metadata", metadata).tree)
        stored = [getattr(getattr(it, "storage", None), "zarr_metadata", None) for it in leaves]
        return [vars(leaf) for leaf in leaves], stored

    pytree(**options).save(tmp_path / "theirs", state())
    with installed(because="OCDBT is turned off" if "use_ocdbt" in options else None):
        pytree(**options).save(tmp_path / "ours", state())
    for path in tmp_path / "theirs", tmp_path / "ours":
        with installed():
            ours_described = described(path)
        assert ours_described == described(path)
    shardings = [json.loads((tmp_path / it / "_sharding").read_text()) for it in ("ours", "theirs")]
    assert shardings[0] == shardings[1]


def test_arrays_are_restored_as_numpy_or_cast_as_orbax_does(installed, tmp_path):
    values = np.array([1 / 3, 1e-40, 65519, np.inf, -0.0, 1.00390625, 2.5, -7], np.float32)
    pytree().save(tmp_path / "c", {name: jnp.asarray(values) for name in "abcd"})
    args = {
        "a": ocp.RestoreArgs(restore_type=np.ndarray),
        "b": ocp.RestoreArgs(restore_type=np.ndarray, dtype=np.float16),
        "c": ocp.ArrayRestoreArgs(sharding=on(P("b")), dtype=jnp.bfloat16),
        "d": ocp.ArrayRestoreArgs(mesh=on(P()).mesh, mesh_axes=P("a")),
    }
    with installed():
        got = restore_with(tmp_path / "c", args)
    assert_same(got, restore_with(tmp_path / "c", args))
    assert got["a"].flags.writeable


@pytest.mark.parametrize(
    ("because", "options"),
    [
        ("casts float32 to int32", {"dtype": np.int32}),
        ("another shape", {"global_shape": (12,), "strict": False}),
        ("too narrow", {"dtype": np.float16}),
    ],
)
def test_what_is_not_understood_is_restored_by_orbax(because, options, installed, tmp_path):
    pytree().save(tmp_path / "c", {name: jnp.arange(8.0) * 10_000.7 for name in "abc"})
    args = {name: ocp.ArrayRestoreArgs(sharding=on(P("a"))) for name in "ac"}
    args["b"] = ocp.ArrayRestoreArgs(sharding=on(P("a")), **options)
    with installed(because):
        got = [restore_with(tmp_path / "c", args) for _ in range(2)]
    assert_same(got[1], restore_with(tmp_path / "c", args))


@pytest.mark.parametrize(
    ("because", "options"),
    [("casts an array", {"dtype": np.dtype("f2")}), ("small chunks", {"chunk_byte_size": 8})],
)
def test_what_is_not_understood_is_saved_by_orbax(because, options, installed, tmp_path):
    args = ocp.args.PyTreeSave({"w": jnp.arange(8.0) / 3}, save_args={"w": ocp.SaveArgs(**options)})
    pytree().save(tmp_path / "theirs", args=args)
    with installed(because):
        for name in "once", "twice":
            pytree().save(tmp_path / name, args=args)
    assert_same(pytree().restore(tmp_path / "twice"), pytree().restore(tmp_path / "theirs"))


def test_orbaxs_errors_stay_its_own(installed, tmp_path):
    with installed("an array is empty"), pytest.raises(ValueError, match="zero size"):
        pytree().save(tmp_path / "empty", {"w": jnp.zeros((0, 3))})
    tree = {"w": jax.random.normal(jax.random.key(0), (4096,))}
    with installed():
        pytree().save(tmp_path / "c", tree)
    largest = max((tmp_path / "c").glob("ocdbt.*/d/*"), key=lambda file: file.stat().st_size)
    damaged = bytearray(largest.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    largest.write_bytes(damaged)
    with installed("splashdown could not"), pytest.raises(Exception, match="while reading array"):
        ocp.StandardCheckpointer().restore(tmp_path / "c", tree)


@pytest.mark.parametrize("version", ["0.11.12", "99.0.0", "0.12.1.dev3"])
def test_an_unknown_orbax_is_left_alone(version, installed, monkeypatch):
    stock = ocp.type_handlers.ArrayHandler.serialize
    monkeypatch.setattr(ocp, "__version__", version)
    with installed(f"Orbax {version} saves and restores by itself"):
        assert ocp.type_handlers.ArrayHandler.serialize is stock


def test_installing_twice_is_undone_at_once():
    handlers = ocp.type_handlers.ArrayHandler, ocp.type_handlers.NumpyHandler
    stock = [dict(vars(handler)) for handler in handlers]
    ours.install()
    ours.install()
    assert [dict(vars(handler)) for handler in handlers] != stock
    ours.uninstall()
    assert [dict(vars(handler)) for handler in handlers] == stock


@pytest.mark.parametrize("max_memory", [None, "1KiB"])
@pytest.mark.parametrize("api", ["v0", "v1"])
def test_the_state_may_be_donated_once_the_call_returns(api, max_memory, installed, tmp_path):
    def big():
        rows = np.arange(2 * 5 * 2**19, dtype=np.float32).reshape(2, 5, -1)
        return state(1) | {"rows": jax.device_put(rows, on(P("a"))), "host_rows": rows.copy()}

    tree = big()
    with installed(max_memory=max_memory), ocp.StandardCheckpointer() as checkpointer:
        if api == "v0":
            checkpointer.save(tmp_path / "c", tree)
        else:
            saving = (getattr(v1, "save_async", None) or v1.save_pytree_async)(tmp_path / "c", tree)
        tree["host_rows"][:] = 0
        for leaf in jax.tree.leaves(tree):
            if isinstance(leaf, jax.Array):
                leaf.delete()
        if api == "v1":
            saving.result()
    assert_same(ROUTES["standard" if api == "v0" else "v1"][1](tmp_path / "c", big()), big())
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


@pytest.mark.skipif(ocp.__version__.startswith("0.11."), reason="it may make the folder at once")
def test_a_save_that_fits_neither_its_share_of_memory_nor_the_disk(
    installed, monkeypatch, tmp_path
):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    tree = {"w": jnp.arange(4096.0)}
    monkeypatch.setattr(_transfers.tempfile, "TemporaryFile", full)
    with installed(max_memory="1KiB"), pytest.raises(OSError, match="does not fit"):
        save_v1(tmp_path / "refused", tree)
    # The default limit gives way, since Orbax by itself would have saved this.
    monkeypatch.setattr(_transfers.Transfers, "reserve", lambda *_: False)
    monkeypatch.setattr(_transfers, "UNDER_WAY_BYTES", 0)
    with installed("more than half of the free memory"):
        save_v1(tmp_path / "c", tree)
    assert_same(load_v1(tmp_path / "c", tree), tree)


PROGRAM = """
    import os, sys
    assert __name__ == "__main__" and not {"jax", "numpy"} & set(sys.modules)
    assert sys.argv[1:] == ["--max-memory", "-m", "--", "-h"], sys.argv
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
    import jax, neighbour, orbax.checkpoint as ocp
    assert jax.device_count() == 3
    ocp.PyTreeCheckpointer().save(os.path.abspath("c"), {"w": jax.numpy.arange(4.0)})
    sys.exit(7)
"""


@pytest.mark.parametrize("words", [["code/train.py"], ["--max-memory", "1GiB", "-m", "train"]])
def test_a_program_runs_unchanged(words, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "code/neighbour.py").touch()
    folder = tmp_path / "code" if "-m" in words else tmp_path
    command = [sys.executable, "-m", "splashdown.jax", *words, "--max-memory", "-m", "--", "-h"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 7, done.stderr
    assert list(folder.glob("c/ocdbt.process_*p0"))
    np.testing.assert_array_equal(splashdown.load(folder / "c")["w"], np.arange(4.0))


def test_two_leaves_of_one_name_are_refused(tmp_path):
    ours.install()
    try:
        with pytest.raises(ValueError, match="two leaves have the name `a.b`"):
            save_standard(tmp_path / "tree", {"a": {"b": jnp.ones(3)}, "a.b": jnp.zeros(3)})
    finally:
        ours.uninstall()
    assert not (tmp_path / "tree").exists()


def test_a_script_is_still_the_main_module_when_it_exits(tmp_path):
    script = "import atexit, pickle\nclass A: pass\natexit.register(lambda: print(len(pickle.dumps(A())) > 0))"
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "-m", "splashdown.jax", tmp_path / "script.py"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "True\n"
