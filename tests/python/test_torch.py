"""PyTorch's tensors, out and in."""

import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import splashdown as sd
import torch
from splashdown.torch import load_file
from torch.utils.data import DataLoader

DTYPES = "bool int8 uint16 int64 float8_e4m3fn float8_e5m2 bfloat16 float16 float64 complex64"


def bits(tensors):
    return {
        name: (tensor.dtype, tensor.shape, tensor.contiguous().view(-1).view(torch.uint8).tolist())
        for name, tensor in tensors.items()
    }


def test_every_dtype_goes_out_and_comes_back(tmp_path):
    grid = torch.arange(6.0).reshape(2, 3)
    tensors = {name: grid.to(getattr(torch, name)) for name in DTYPES.split()}
    tensors |= {
        "a.weight": torch.nn.Parameter(grid.bfloat16()).T,
        "count": torch.tensor(3).bfloat16(),
    }
    sd.save(tmp_path / "x", tensors)
    assert bits(load_file(tmp_path / "x")) == bits(tensors)

    sd.save(tmp_path / "x.safetensors", tensors | {"nothing": torch.ones(0, 2)})
    theirs = safetensors.torch.load_file(tmp_path / "x.safetensors")
    assert bits(load_file(tmp_path / "x.safetensors")) == bits(theirs)
    assert {tensor.device.type for tensor in load_file(tmp_path / "x", "meta").values()} == {"meta"}


def test_a_flax_model_loads_into_pytorch(tmp_path):
    from flax import nnx

    flax_model = nnx.Sequential(
        nnx.Conv(3, 4, (3, 3), rngs=nnx.Rngs(0)), nnx.Linear(4, 5, rngs=nnx.Rngs(1))
    )
    sd.save(tmp_path / "x", nnx.state(flax_model))
    model = torch.nn.Module()
    model.layers = torch.nn.ModuleList([torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.Linear(4, 5)])
    model.load_state_dict(load_file(tmp_path / "x", preset="torch"))

    x = np.random.default_rng(0).standard_normal((1, 6, 7, 3), np.float32)
    hidden = model.layers[0](torch.from_numpy(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    np.testing.assert_allclose(model.layers[1](hidden).detach(), flax_model(x), atol=1e-5)


def test_rules_come_from_a_file(fixtures, tmp_path):
    (tmp_path / "rules.toml").write_text("[[rule]]\nmatch = 'kernel'\nrename = 'w'\n")
    assert load_file(fixtures / "orbax/folders", rules=tmp_path / "rules.toml").keys() == {
        "w",
        "step",
    }


def test_a_dtype_that_pytorch_lacks_is_named(fixtures):
    for dtype in ("int4", "float8_e3m4"):
        with pytest.raises(TypeError, match=f"PyTorch has no {dtype}"):
            load_file(fixtures / "orbax/kinds-zarr3", include=f"dtypes.{dtype}")


def test_a_tensor_that_cannot_be_saved_is_named(tmp_path):
    for tensor in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(TypeError, match="leaf `a.w`"):
            sd.save(tmp_path / "x", {"a": {"w": tensor}})


def test_a_tensor_is_the_very_memory_that_was_read_into(tmp_path):
    sd.save(tmp_path / "x", {"w": torch.ones(1 << 20, dtype=torch.bfloat16)})
    # NumPy's memory is traced and PyTorch's is not, so a copy would show as less, or as more.
    tracemalloc.start()
    tensor = load_file(tmp_path / "x")["w"]
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert tensor.nbytes <= held <= peak < 1.1 * tensor.nbytes


def test_a_leaf_is_a_data_set_for_forked_workers(fixtures):
    leaf = sd.open(fixtures / "orbax/tiny")["params.embed"]
    whole = leaf.read()
    loader = DataLoader(
        leaf, batch_size=16, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    np.testing.assert_array_equal(torch.cat(list(loader)), whole)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_conjugated_or_negated_view_has_its_values(tmp_path, dtype):
    plain = torch.randn(3, 4, dtype=dtype, generator=torch.manual_seed(0))
    views = {"plain": plain, "conjugated": plain.conj(), "adjoint": plain.mH}
    views |= {"negated": plain.clone().conj().imag, "both": torch._neg_view(plain.conj())}
    torch.save(views, tmp_path / "views.pt")
    found = sd.load(tmp_path / "views.pt")
    for name, view in views.items():
        np.testing.assert_array_equal(found[name], view.numpy(force=True), name, strict=True)
