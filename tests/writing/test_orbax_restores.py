"""Real Orbax restores what `convert` writes."""

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors.numpy import save_file

jax.config.update("jax_num_cpu_devices", 8)

LAYOUTS = [[], ["--zarr", 3, "--chunk-size", 100], ["--no-ocdbt"], ["--no-ocdbt", "--zarr", 3]]


def weights(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype)


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert str(getattr(ours, "dtype", type(ours))) == str(
            getattr(theirs, "dtype", type(theirs))
        )
        if "key" in str(getattr(ours, "dtype", "")):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        assert np.shape(ours) == np.shape(theirs)
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    tree = {
        "layers": [{"w": weights(101, 7)}, {"w": weights(4, 3, dtype=ml_dtypes.bfloat16)}],
        "tiny": {name: weights(5, dtype=name) for name in ("float8_e4m3fn", "int4", "complex64")},
        "keys": [jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg"), 3)],
        "step": 7,
        "rate": 0.5,
        "note": "größe",
        "nothing": None,
        "empty": {},
    }
    path = tmp_path_factory.mktemp("source") / "tree"
    ocp.PyTreeCheckpointer().save(path, tree)
    return path, tree


@pytest.mark.filterwarnings("ignore:Sharding info")
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_with_no_arguments(splashdown, every_kind, tmp_path, layout):
    source, tree = every_kind
    splashdown("convert", source, tmp_path / "middle.npz")
    splashdown("convert", tmp_path / "middle.npz", tmp_path / "out", *layout)
    assert_same(ocp.PyTreeCheckpointer().restore(tmp_path / "out"), tree)


def test_into_a_target_sharded_over_another_mesh(splashdown, tmp_path):
    tree = {"kernel": weights(16, 24), "bias": weights(24)}
    rows = NamedSharding(Mesh(jax.devices()[:2], "data"), PartitionSpec("data"))
    ocp.PyTreeCheckpointer().save(tmp_path / "in", jax.device_put(tree, rows))
    splashdown("convert", tmp_path / "in", tmp_path / "out", "--chunk-axis", "-1:4")

    mesh = Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
    specs = {"kernel": PartitionSpec("data", "model"), "bias": PartitionSpec("model")}
    target = {
        name: jax.ShapeDtypeStruct(tree[name].shape, np.float32, sharding=NamedSharding(mesh, spec))
        for name, spec in specs.items()
    }
    checkpointer = ocp.StandardCheckpointer()
    restored = checkpointer.restore(tmp_path / "out", target)
    assert_same(restored, tree)
    assert restored["kernel"].sharding == target["kernel"].sharding
    stored = checkpointer.metadata(tmp_path / "out").item_metadata.tree["kernel"].storage
    assert stored.chunk_shape == (16, 6)


def test_through_a_manager(splashdown, tmp_path):
    tree, run = {"w": weights(3, 2)}, tmp_path / "run"
    save_file(tree, tmp_path / "in.safetensors")
    (tmp_path / "splashdown.json").write_text("{}")
    splashdown("convert", tmp_path / "in.safetensors", run, "--as-step", 5)
    splashdown("convert", tmp_path / "in.safetensors", run / "12/default")
    # What a killed conversion leaves.
    (run / ".20.splashdown-abc123.orbax-checkpoint-tmp").mkdir()
    with ocp.CheckpointManager(run) as manager:
        assert sorted(manager.all_steps()) == [5, 12]
        assert_same(manager.restore(5), tree)
    with ocp.CheckpointManager(run) as manager:
        for step in (5, 12):
            assert_same(manager.restore(step, args=ocp.args.StandardRestore(tree)), tree)
        manager.save(13, args=ocp.args.StandardSave(tree))
    assert_same(ocp.v1.load(run / "5", checkpointable_name="default"), tree)


def test_a_step_keeps_its_items(splashdown, fixtures, tmp_path):
    source = fixtures / "orbax/manager"
    splashdown("convert", source, tmp_path / "run", "--as-step", 3)
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        assert sorted(manager.restore(3).keys()) == ["config", "ema", "state"]
    splashdown("diff", source, tmp_path / "run")


class Model(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List([nnx.Linear(4, 4, rngs=rngs) for _ in range(2)])
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.layers[1](self.dropout(self.layers[0](x)))


def test_into_an_nnx_model_with_its_keys(splashdown, tmp_path):
    model, x = Model(1), weights(16, 4)
    model(x)
    ocp.PyTreeCheckpointer().save(tmp_path / "in", nnx.state(model))
    splashdown("convert", tmp_path / "in", tmp_path / "middle.safetensors")
    splashdown("convert", tmp_path / "middle.safetensors", tmp_path / "out")

    graph, abstract = nnx.split(nnx.eval_shape(lambda: Model(0)))
    restored = nnx.merge(graph, ocp.StandardCheckpointer().restore(tmp_path / "out", abstract))
    # The same dropout mask shows that the key and its count came back.
    np.testing.assert_array_equal(restored(x), model(x))


@pytest.mark.parametrize("compress", ["planes", "zstd"])
def test_large_chunks_that_overhang_and_an_array_with_no_element(splashdown, tmp_path, compress):
    tree = {"large": weights(2, 1021, 2053), "none": weights(0, 3)}
    save_file(tree, tmp_path / "in.safetensors")
    flags = ["--chunk-size", "5MiB", "--compress", compress]
    splashdown("convert", tmp_path / "in.safetensors", tmp_path / "out", *flags)
    assert_same(ocp.PyTreeCheckpointer().restore(tmp_path / "out"), tree)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("zarr", [2, 3])
@pytest.mark.parametrize("compress", ["planes", "zstd", "none"])
def test_a_flipped_bit_is_caught_by_orbax_and_by_us(splashdown, tmp_path, zarr, compress):
    # zstd stores random bytes as they are, so only the checksum can tell.
    noise = np.random.default_rng(0).integers(256, size=50_000, dtype=np.uint8)
    save_file({"w": noise}, tmp_path / "in.safetensors")
    flags = ["--zarr", zarr, "--compress", compress]
    splashdown("convert", tmp_path / "in.safetensors", tmp_path / "out", *flags)
    file = max(tmp_path.glob("out/*/d/*"), key=lambda file: file.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert "checksum" in splashdown("verify", tmp_path / "out", status=1).stdout
    with pytest.raises(Exception, match="checksum|Blosc error"):
        ocp.PyTreeCheckpointer().restore(tmp_path / "out")
