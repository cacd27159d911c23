"""How many requests and bytes a remote checkpoint takes, and how many requests run at once."""

import os
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from link import Link
from safetensors.numpy import save_file

MIB = 1 << 20
SHAPES = {"one": (1, 24 * MIB), "many": (1500, 16 << 10)}


@contextmanager
def one_core():
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@pytest.fixture(scope="module")
def served(splashdown, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    for shape, (count, size) in SHAPES.items():
        tree = {f"w{i}": rng.integers(1 << 63, size=(size // 1024, 128)) for i in range(count)}
        save_file(tree, plain := folder / f"{shape}.safetensors")
        torch.save({k: torch.from_numpy(v) for k, v in tree.items()}, folder / f"{shape}.pt")
        np.savez(folder / f"{shape}.npz", **tree)
        # Several threads would lay the chunks out in another order each time.
        with one_core():
            splashdown("convert", plain, folder / f"{shape}.orbax", "--chunk-size", "1GiB")
    flags = ["--chunk-size", "1GiB", "--no-ocdbt", "--zarr", 3]
    splashdown("convert", folder / "one.safetensors", folder / "one.folders", *flags)
    return folder


def gather(link, count, is_data):
    """Answers no request for data until `count` run at once, or until it is plain that none will."""
    gathered = threading.Event()

    def wait_for_others(request):
        if is_data(request):
            if link.running < count:
                gathered.wait(40)
            gathered.set()

    link.after = wait_for_others


def is_past_metadata(request):
    return request.server.asked > 4 * MIB


@pytest.mark.parametrize(
    "name",
    [f"{shape}.{kind}" for shape in SHAPES for kind in ("safetensors", "pt", "npz", "orbax")]
    + ["one.folders"],
)
def test_data_comes_once_in_few_requests_that_overlap(splashdown, served, name):
    with Link(served) as link:
        gather(link, 12, is_past_metadata)
        splashdown("diff", f"{link.url}/{name}", served / f"{name.split('.')[0]}.safetensors")
    assert link.sent < 27 * MIB and link.requests < 60 and link.most_running >= 12


def test_the_user_sets_the_connections(splashdown, served):
    with Link(served, delay=0.05) as link:
        gather(link, 3, is_past_metadata)
        words = ["verify", f"{link.url}/one.pt"]
        splashdown(*words, env={"SPLASHDOWN_CONNECTIONS": "3"})
        splashdown(*words, "--connections", 3, env={"SPLASHDOWN_CONNECTIONS": "20"})
        said = splashdown(*words, env={"SPLASHDOWN_CONNECTIONS": "0"}, status=2).stderr
    assert link.most_running == 3 and "SPLASHDOWN_CONNECTIONS must be" in said


def test_a_listing_or_a_slice_fetches_little(splashdown, served):
    with Link(served) as link:
        splashdown("ls", f"{link.url}/many.pt")
        assert link.sent < MIB and link.requests < 12
        link.reset()
        splashdown("show", f"{link.url}/one.safetensors", "w0", "--slice", "9000:9002,:4")
        assert link.sent < 1.1 * MIB


def test_parts_are_uploaded_side_by_side(splashdown, served, s3):
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        gather(link, 3, lambda request: "partNumber=" in request.path)
        env = s3.env | {"AWS_ENDPOINT_URL": link.url}
        splashdown("convert", served / "one.pt", s3.url("out.npz"), env=env)
    assert link.most_running >= 3
    splashdown("diff", served / "one.pt", s3.url("out.npz"), env=s3.env)


@pytest.mark.parametrize("name", ["one.npz", "one.pt"])
@pytest.mark.parametrize("part", ["-2:,:3", "9000,5:9", ":2,-2:"])
def test_a_slice_of_a_zip_fetches_little(splashdown, served, name, part):
    with Link(served) as link:
        shown = splashdown("show", f"{link.url}/{name}", "w0", "--slice", part).stdout
    assert shown == splashdown("show", served / name, "w0", "--slice", part).stdout
    assert link.asked < 4 * MIB
