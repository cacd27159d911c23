"""What must hold with every JAX that the wheel allows. CI runs this with the oldest too, so it uses
nothing that is newer, and no other library."""

import json
import os

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import splashdown
import splashdown.jax as ours
from jax.sharding import PartitionSpec as P

if hasattr(jax.config, "jax_num_cpu_devices"):
    jax.config.update("jax_num_cpu_devices", 8)
else:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"


def on(spec):
    return jax.NamedSharding(jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("a", "b")), spec)


def state(seed, spec):
    values = 5 * np.random.default_rng(seed).random((8, 12))
    dtypes = ["float32", "bfloat16", "float8_e4m3fn", "int8", "bool"]
    keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), 8)
    return {
        "arrays": {it: jax.device_put(values.astype(it), on(spec)) for it in dtypes},
        "keys": (jax.random.key(seed), jax.device_put(keys, on(P("b")))),
        "host": [values, seed, str(seed), None],
    }


def assert_same(got, want):
    def same(a, b):
        assert type(a) is type(b)
        if isinstance(b, jax.Array):
            assert a.dtype == b.dtype and a.sharding.is_equivalent_to(b.sharding, b.ndim)
            if jnp.issubdtype(b.dtype, jax.dtypes.prng_key):
                a, b = jax.random.key_data(a), jax.random.key_data(b)
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()

    jax.tree.map(same, got, want)


def test_a_run_resumes_on_another_sharding(tmp_path):
    with ours.Manager(tmp_path, keep=1) as run:
        for step in 1, 2:
            run.save(step, state(step, P("a", "b")), metrics={"loss": jnp.float32(step)})
        assert_same(run.restore(state(0, P(None, "a"))), state(2, P(None, "a")))
        assert (run.steps, run.metrics()) == ([2], {"loss": 2})
    entries = json.loads((tmp_path / "2/default/_sharding").read_text()).values()
    kinds = {kind for entry in entries for kind in json.loads(entry).get("axis_types", [])}
    assert kinds <= {"AxisType.Auto"}


def test_a_tree_comes_back_without_like_and_grows(tmp_path):
    want = state(1, P("a", "b"))
    ours.save(tmp_path / "c", want)
    got = ours.restore(tmp_path / "c")
    assert_same((got["arrays"], got["keys"][1]), (want["arrays"], want["keys"][1]))
    like = {"arrays": {"int8": jax.device_put(np.full((12, 12), 9, "int8"), on(P("b")))}}
    grown = ours.restore(tmp_path / "c", like, partial=True, grow="arrays")["arrays"]["int8"]
    assert grown.tolist() == want["arrays"]["int8"].tolist() + [[9] * 12] * 4


@pytest.mark.parametrize("save", [ours.save, splashdown.save])
def test_generators_are_saved_under_their_full_names(tmp_path, save):
    names = ["threefry2x32", "rbg", "unsafe_rbg"]
    save(tmp_path / "c", [jax.random.key(1, impl=name) for name in names])
    assert [it.dtype.metadata["prng_impl"] for it in splashdown.load(tmp_path / "c")] == names


def test_a_leaf_is_weakly_typed_where_it_is_in_like(tmp_path):
    weak = {"scale": jnp.asarray(2.0), "step": jax.device_put(jnp.asarray(7), on(P()))}
    want = weak | {"strong": jnp.float32(3)}
    ours.save(tmp_path / "c", want)
    for like in jax.eval_shape(lambda: want), want:
        got = ours.restore(tmp_path / "c", like)
        assert {name for name in got if got[name].weak_type} == set(weak)
        assert (got["scale"] * jnp.ones(2, "bfloat16")).dtype == "bfloat16"
    assert_same(got, want)
    assert got["step"].committed and not got["scale"].committed

    traces = []
    double = jax.jit(lambda tree: traces.append(1) or tree["step"] * 2, donate_argnums=0)
    assert (double(want), double(got), len(traces)) == (14, 14, 1)


def test_a_dtype_that_ml_dtypes_lacks_is_named(tmp_path):
    entry = {"dtype": "F8_E8M0", "shape": [1], "data_offsets": [0, 1]}
    header = json.dumps({"scales": entry}).encode()
    path = tmp_path / "m.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes([128]))
    assert ours.restore(path, {"scales": jnp.zeros(1)})["scales"] == 2
    if hasattr(ml_dtypes, "float8_e8m0fnu"):
        assert splashdown.load(path)["scales"] == 2
    else:
        with pytest.raises(TypeError, match="`scales`: ml_dtypes .* has no float8_e8m0fnu"):
            splashdown.load(path)
