"""`splashdown.ray` on a real cluster of two nodes on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import splashdown as sd
from link import Link
from safetensors.numpy import save_file

LOCAL_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray then takes 127.0.0.1 for its address, instead of asking for the route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Two nodes take a while to start on a busy machine.
    "RAY_raylet_start_wait_time_s": "300",
}


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage
        # reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in (LOCAL_ONLY | {"HOME": home, "RAY_TMPDIR": home}).items():
            patch.setenv(name, value)
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            node = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
            cluster.add_node(include_dashboard=False, no_monitor=True, **node)
            cluster.add_node(resources={"second": 1}, **node)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def source(tmp_path):
    rng = np.random.default_rng(0)
    tensors = {f"layer_{i}": rng.standard_normal((64, 256), np.float32) for i in range(4)}
    tensors["huge"] = rng.standard_normal((1024, 1024), np.float32)
    tensors["huge"][[0, -1], 0] = 1e9
    save_file(tensors, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


@pytest.fixture
def way(s3):
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        yield link


@pytest.fixture
def on_s3(s3, monkeypatch):
    """The options that give tasks the server's address; the driver gets it too."""
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return {"ray_remote_args": {"runtime_env": {"env_vars": s3.env}}}


@pytest.mark.filterwarnings("ignore:.*overflowed")
def test_convert_equals_a_local_one_and_orbax_restores_it(ray, source, tmp_path):
    import orbax.checkpoint as ocp

    options = {"dtype": "float16", "rule": "transpose = [1, 0]", "chunk_size": "64KiB"}
    shared = sd.ray.convert(source, tmp_path / "shared", task_size="512KiB", **options)
    assert shared == sd.convert(source, tmp_path / "alone", **options)
    assert shared.overflows == {"huge": 2}
    # The huge leaf alone makes four.
    assert len(list(tmp_path.glob("shared/ocdbt.process_*"))) == 5
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "shared")
    np.testing.assert_equal(restored, sd.load(tmp_path / "alone"))


def test_a_language_model_goes_there_and_back(ray, fixtures, tmp_path):
    source, options = fixtures / "maxtext/deepseek3", {"task_size": "64KiB"}
    there = {"preset": "transformers", "model": "deepseek3-671b"}
    sd.ray.convert(source, tmp_path / "hf", max_shard_size="50KB", **there, **options)
    assert sd.diff(source, tmp_path / "hf", **there).same
    sd.ray.convert(tmp_path / "hf", tmp_path / "back", preset="maxtext", **options)
    assert sd.diff(sd.open(source, include="params"), tmp_path / "back").same
    assert (tmp_path / "back/0/items/_METADATA").exists()


def test_shards_go_from_bucket_to_bucket(ray, source, s3, on_s3, tmp_path):
    options = {"to": "safetensors", "max_shard_size": "150KB"}
    sd.ray.convert(s3.upload(source, "in.safetensors"), s3.url("out"), **options, **on_s3)
    sd.convert(source, tmp_path / "alone", **options)
    files = {file.name: file.read_bytes() for file in (tmp_path / "alone").iterdir()}
    assert len(files) == 4 and len(s3.stored()) == 5
    for name, content in files.items():
        assert s3.client.get_object(Bucket=s3.bucket, Key=f"out/{name}")["Body"].read() == content


def working():
    """The processes of this cluster that are inside a task of `convert`."""
    import psutil

    def is_working(process):
        try:
            return "_convert_part" in " ".join(process.cmdline()[:1])
        except psutil.Error:
            return False

    return [process for process in psutil.Process().children(recursive=True) if is_working(process)]


def test_a_worker_is_killed_in_mid_run(ray, source, s3, way, on_s3, monkeypatch):
    s3.env["AWS_ENDPOINT_URL"] = way.url
    monkeypatch.setenv("AWS_ENDPOINT_URL", way.url)
    options = {"task_size": "256KiB", "chunk_size": "16KiB", **on_s3}

    def is_of_third_task(request):
        return request.command == "PUT" and "ocdbt.process_2/" in request.path

    with ThreadPoolExecutor() as pool:
        with way.holding(is_of_third_task) as reached:
            job = pool.submit(sd.ray.convert, source, s3.url("out"), **options)
            while not reached.wait(0.05):
                assert not job.done(), job.result()
            workers = working()
            assert workers
            for worker in workers:
                worker.send_signal(signal.SIGKILL)
            assert "out/_METADATA" not in s3.stored()
        job.result()
    assert sd.diff(source, s3.url("out")).identical == 5
    assert sd.ray.verify(s3.url("out"), task_size="1MiB", **on_s3).ok


def test_a_failed_task_leaves_nothing(ray, source, s3, on_s3, tmp_path):
    sd.convert(source, tmp_path / "hurt", ocdbt=False, chunk_size="1MiB")
    (tmp_path / "hurt/huge/2.0").unlink()
    with pytest.raises(sd.DamagedError, match="huge/2.0"):
        sd.ray.convert(
            tmp_path / "hurt", s3.url("out"), task_size="1MiB", chunk_size="1MiB", **on_s3
        )
    assert s3.stored() == []


def test_verify_reports_what_a_local_one_does(ray, tmp_path):
    huge = np.zeros((64, 1024), np.float32)
    huge[[0, -1], 0] = np.nan, np.inf
    save_file({"hit": huge, "huge": huge, "small": np.ones(3)}, tmp_path / "in.safetensors")
    sd.convert(tmp_path / "in.safetensors", tmp_path / "out", ocdbt=False, chunk_size="32KiB")
    (tmp_path / "out/hit/5.0").write_bytes(b"damage")
    for digests in (False, True):
        report = sd.ray.verify(tmp_path / "out", task_size="64KiB", digests=digests)
        assert report == sd.verify(tmp_path / "out", digests=digests)
        assert [it.name for it in report.bad] == ["hit"]
        assert report.not_finite == [sd.NotFinite(name="huge", nan=1, inf=1)]


def test_a_data_set_is_encoded_by_actors_that_load_the_vae_once(ray, model, tmp_path):
    vae, loads = model("image-vae"), tmp_path / "loads"
    pictures = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)

    class Counted(sd.ray.Encoder):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            with loads.open("a") as file:
                file.write("x")

    rows = [{"id": index, "image": picture} for index, picture in enumerate(pictures)]
    encoded = ray.data.from_items(rows, override_num_blocks=4).map_batches(
        Counted,
        fn_constructor_args=[str(vae)],
        batch_size=3,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    rows = sorted(encoded.take_all(), key=lambda row: row["id"])
    wanted = sd.encode(vae, pictures.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1)
    np.testing.assert_allclose([row["latent"] for row in rows], wanted, atol=1e-5)
    assert set(rows[0]) == {"id", "latent"}
    # The first actor may get through all four batches before the second has started.
    assert loads.read_text() in ("x", "xx")


def test_the_package_works_without_ray():
    script = "import sys; sys.modules['ray'] = None; import splashdown as sd; sd.convert; sd.ray"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "pip install 'splashdown[ray]'" in done.stderr


def test_a_data_set_is_the_one_that_a_single_machine_makes(ray, model, tmp_path):
    from PIL import Image

    (tmp_path / "data").mkdir()
    for index in range(5):
        Image.new("RGB", (40, 32), (50 * index, 9, 200)).save(tmp_path / f"data/{index}.png")
    (tmp_path / "data/broken.png").write_text("no picture")
    words, options = (model("sd-vae"), tmp_path / "data"), {"size": 32, "samples_per_shard": 2}
    with pytest.warns(UserWarning, match="broken.png"):
        alone = sd.dataset(*words, tmp_path / "alone", **options)
    with pytest.warns(UserWarning, match="broken.png"):
        shared = sd.ray.dataset(*words, tmp_path / "shared", **options)
    assert (shared.samples, shared.skipped) == (5, alone.skipped)
    for name in ["manifest.json", *(Path(shard).name for shard in alone.shards)]:
        assert (tmp_path / "shared" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()

    os.remove(alone.shards[1])
    heard = []
    with pytest.warns(UserWarning, match="broken.png"):
        sd.ray.dataset(*words, tmp_path / "alone", progress=lambda *it: heard.append(it), **options)
    assert heard == [("shards", 1, 1)]
    assert Path(alone.shards[1]).read_bytes() == Path(shared.shards[1]).read_bytes()
