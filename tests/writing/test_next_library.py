"""Random Linen, NNX and optax states, judged by the library that each output is written for."""

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import safetensors.torch
import splashdown as sd
import torch
from flax import linen as nn
from flax import nnx, serialization
from flax.training.train_state import TrainState

SCHEDULE = optax.linear_schedule(0.1, 0.01, 9)
PLAIN = [
    optax.adam(0.1),
    optax.adamw(SCHEDULE),
    optax.sgd(0.1),
    optax.sgd(SCHEDULE, momentum=0.9),
    optax.lion(0.1),
    optax.adafactor(0.1),
    optax.rmsprop(0.1),
    optax.scale(-0.1),
    optax.inject_hyperparams(optax.adam)(0.1),
]


def random_optimizer(rng, depth=2):
    def inner():
        return random_optimizer(rng, depth - 1)

    def by_rank(matrix, other):
        return lambda tree: jax.tree.map(lambda it: matrix if it.ndim > 1 else other, tree)

    wrappers = [
        lambda: optax.chain(optax.clip_by_global_norm(1.0), inner(), inner()),
        lambda: optax.masked(inner(), by_rank(True, False)),
        lambda: optax.multi_transform({"a": inner(), "0": optax.set_to_zero()}, by_rank("a", "0")),
        lambda: optax.MultiSteps(inner(), 2).gradient_transformation(),
        lambda: optax.apply_if_finite(inner(), 3),
    ]
    if depth == 0 or rng.random() < 0.25:
        return PLAIN[rng.integers(len(PLAIN))]
    return wrappers[rng.integers(len(wrappers))]()


def random_state(seed, *, lists):
    rng = np.random.default_rng(seed)

    def layer():
        bias = None if rng.random() < 0.3 else np.zeros(3, np.float32)
        return {"kernel": np.zeros((2, 3), np.float32), "bias": bias}

    # transformers' Flax models key their layers by numbers, in a dict.
    params = {"head": layer(), "layer": {"0": layer(), "1": layer()}}
    params |= {"stack": [layer(), layer()]} if lists else {}
    fresh = TrainState.create(apply_fn=None, params=params, tx=random_optimizer(rng))
    fresh = jax.tree.map(np.asarray, fresh)
    return fresh, jax.tree.map(lambda it: rng.integers(9, size=it.shape).astype(it.dtype), fresh)


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    np.testing.assert_equal(jax.tree.leaves(found), jax.tree.leaves(wanted))


@pytest.fixture(scope="module")
def orbax():
    return ocp.PyTreeCheckpointer()


@pytest.mark.parametrize("seed", range(16))
def test_a_train_state_goes_from_orbax_to_msgpack_and_back(orbax, tmp_path, seed):
    fresh, trained = random_state(seed, lists=True)
    orbax.save(tmp_path / "saved", trained)
    source = tmp_path / "saved"
    if seed % 2:
        sd.convert(source, source := tmp_path / "between.safetensors")
    sd.convert(source, tmp_path / "x.msgpack")
    assert_same(serialization.from_bytes(fresh, (tmp_path / "x.msgpack").read_bytes()), trained)
    sd.convert(tmp_path / "x.msgpack", tmp_path / "back")
    assert_same(orbax.restore(tmp_path / "back", fresh), trained)
    sd.save(tmp_path / "y.msgpack", trained)
    assert_same(serialization.from_bytes(fresh, (tmp_path / "y.msgpack").read_bytes()), trained)


@pytest.mark.parametrize("seed", range(16, 32))
def test_orbax_restores_a_train_state_that_flax_saved(orbax, tmp_path, seed):
    fresh, trained = random_state(seed, lists=False)
    (tmp_path / "x.msgpack").write_bytes(serialization.to_bytes(trained))
    sd.convert(tmp_path / "x.msgpack", tmp_path / "out")
    assert_same(orbax.restore(tmp_path / "out", fresh), trained)
    assert sd.diff(tmp_path / "x.msgpack", tmp_path / "out").same


def test_an_optimizer_is_known_under_any_name(orbax, tmp_path):
    state = optax.adamw(0.1).init({"w": np.ones(2, np.float32)})
    for number, tree in enumerate([state, {"critic": state}, {"opt": {"g": state, "d": state}}]):
        orbax.save(tmp_path / f"{number}", tree)
        sd.convert(tmp_path / f"{number}", tmp_path / "x.msgpack", force=True)
        assert_same(serialization.from_bytes(tree, (tmp_path / "x.msgpack").read_bytes()), tree)
        (tmp_path / "x.msgpack").write_bytes(serialization.to_bytes(tree))
        sd.convert(tmp_path / "x.msgpack", tmp_path / "out", force=True)
        assert_same(orbax.restore(tmp_path / "out", tree), tree)


def test_like_gives_the_containers_that_a_format_has_lost(orbax, tmp_path):
    tree = {"stack": [np.ones(1), np.ones(2)], "other": optax.EmptyState()}
    orbax.save(tmp_path / "orbax", tree)
    (tmp_path / "flax.msgpack").write_bytes(serialization.to_bytes(tree))
    sd.convert(tmp_path / "orbax", tmp_path / "x.msgpack", like=tmp_path / "flax.msgpack")
    assert_same(serialization.from_bytes(tree, (tmp_path / "x.msgpack").read_bytes()), tree)
    sd.convert(tmp_path / "flax.msgpack", tmp_path / "out", like=tmp_path / "orbax")
    assert_same(orbax.restore(tmp_path / "out", tree), tree)


WIDTH = 4
# Each kind of layer in Linen, NNX and PyTorch. All keep the width, and have the channels last.
LAYERS = {
    "dense": (
        lambda name: nn.Dense(WIDTH, name=name),
        lambda rngs: nnx.Linear(WIDTH, WIDTH, rngs=rngs),
        lambda: torch.nn.Linear(WIDTH, WIDTH),
    ),
    "unbiased": (
        lambda name: nn.Dense(WIDTH, use_bias=False, name=name),
        lambda rngs: nnx.Linear(WIDTH, WIDTH, use_bias=False, rngs=rngs),
        lambda: torch.nn.Linear(WIDTH, WIDTH, bias=False),
    ),
    "conv": (
        lambda name: nn.Conv(WIDTH, (3, 1), name=name),
        lambda rngs: nnx.Conv(WIDTH, WIDTH, (3, 1), rngs=rngs),
        lambda: torch.nn.Conv2d(WIDTH, WIDTH, (3, 1), padding="same"),
    ),
    "batch": (
        lambda name: nn.BatchNorm(use_running_average=True, name=name),
        lambda rngs: nnx.BatchNorm(WIDTH, use_running_average=True, rngs=rngs),
        lambda: torch.nn.BatchNorm2d(WIDTH),
    ),
    "norm": (
        lambda name: nn.RMSNorm(name=name),
        lambda rngs: nnx.RMSNorm(WIDTH, rngs=rngs),
        lambda: torch.nn.RMSNorm(WIDTH, eps=1e-6),
    ),
    "drop": (
        lambda name: nn.Dropout(0.5, deterministic=True, name=name),
        lambda rngs: nnx.Dropout(0.5, deterministic=True, rngs=rngs),
        torch.nn.Dropout,
    ),
}


class LinenNet(nn.Module):
    kinds: tuple

    @nn.compact
    def __call__(self, x):
        for at, kind in enumerate(self.kinds):
            x = LAYERS[kind][0](f"{kind}{at}")(x)
        return x


class NnxNet(nnx.Module):
    def __init__(self, kinds):
        self.names = tuple(f"{kind}{at}" for at, kind in enumerate(kinds))
        for name, kind in zip(self.names, kinds, strict=True):
            setattr(self, name, LAYERS[kind][1](nnx.Rngs(0)))

    def __call__(self, x):
        for name in self.names:
            x = getattr(self, name)(x)
        return x


class StateWithStatistics(TrainState):
    batch_stats: dict


@pytest.mark.parametrize("seed", range(10))
def test_pytorch_strictly_loads_a_flax_model_and_computes_the_same(orbax, tmp_path, seed):
    rng = np.random.default_rng(seed)
    kinds = ("batch", *map(str, rng.choice(list(LAYERS), 4)))
    x = rng.standard_normal((2, 3, 2, WIDTH), np.float32)

    def randomized(tree):
        def other(leaf):
            is_float = leaf.dtype == np.float32
            return rng.uniform(0.2, 1, leaf.shape).astype(np.float32) if is_float else leaf

        return jax.tree.map(other, tree)

    if seed % 5 < 3:
        variables = randomized(LinenNet(kinds).init(jax.random.key(0), x))
        wanted = LinenNet(kinds).apply(variables, x)
        training = {"apply_fn": None, "tx": optax.adam(0.1)}
        saved = [
            variables,
            StateWithStatistics.create(**variables, **training),
            TrainState.create(params=variables, **training),
        ][seed % 5]
    else:
        model = NnxNet(kinds)
        nnx.update(model, saved := randomized(nnx.state(model)))
        wanted = model(x)
        saved = nnx.to_pure_dict(saved) if seed % 5 == 3 else saved
    orbax.save(tmp_path / "saved", saved)
    sd.convert(tmp_path / "saved", tmp_path / "x.safetensors", preset="torch")

    net = torch.nn.ModuleDict({f"{it}{at}": LAYERS[it][2]() for at, it in enumerate(kinds)}).eval()
    weights = safetensors.torch.load_file(tmp_path / "x.safetensors")
    assert weights.keys() == net.state_dict().keys()
    net.load_state_dict(weights, strict=True)
    found = torch.from_numpy(x)
    for kind, layer in zip(kinds, net.values(), strict=True):
        is_planar = kind in ("conv", "batch")
        found = layer(found.movedim(3, 1)).movedim(1, 3) if is_planar else layer(found)
    np.testing.assert_allclose(found.detach(), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("saver", ["orbax", "flax"])
def test_an_nnx_model_and_its_optimizer_go_through_msgpack(orbax, tmp_path, seed, saver):
    rng = np.random.default_rng(seed)
    model = nnx.Sequential(*(LAYERS[it][1](nnx.Rngs(0)) for it in ("dense", "batch", "unbiased")))
    optimizer = nnx.Optimizer(model, optax.chain(PLAIN[0], random_optimizer(rng)), wrt=nnx.Param)
    state = {"model": nnx.state(model), "optimizer": nnx.state(optimizer)}
    pure = {name: nnx.to_pure_dict(part) for name, part in state.items()}
    if saver == "orbax":
        orbax.save(tmp_path / "saved", state)
        sd.convert(tmp_path / "saved", tmp_path / "x.msgpack")
    else:
        state = pure
        (tmp_path / "x.msgpack").write_bytes(serialization.to_bytes(pure))
    sd.convert(tmp_path / "x.msgpack", tmp_path / "back")
    assert_same(orbax.restore(tmp_path / "back", state), state)
