"""A remote conversion that is killed, stopped or cut off carries on where it was."""

import filecmp
import os
import shutil
import signal
import threading
from itertools import cycle

import numpy as np
import pytest
from link import Link
from safetensors.numpy import save_file

pytestmark = pytest.mark.usefixtures("two_cores")

MIB = 1 << 20
SIZE = 96 * MIB
# Little may be under way, so that what a kill wastes is small beside so small a checkpoint.
FEW = ["--connections", "2"]
SHARDS = ["--to", "safetensors", "--max-shard-size", "40MB"]
OUTPUTS = [
    ["out.safetensors"],
    ["out.npz"],
    ["out.msgpack"],
    ["out", *SHARDS],
    ["out"],
    ["out", "--no-ocdbt", "--zarr", "3"],
    ["out", "--chunk-size", "6MiB", "--compress", "zstd", "--as-step", "1"],
]


@pytest.fixture(scope="module")
def served(splashdown, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    tree = {f"w{i}": rng.integers(1 << 63, size=(3, 333, 1000)) for i in range(12)}
    tree |= {f"w{i}_bias": rng.random(i, np.float32) for i in range(12)}
    save_file(tree | {"w0_zeros": np.zeros((999, 600))}, folder / "m.safetensors")
    splashdown("convert", folder / "m.safetensors", folder / "m", "--chunk-size", "1MiB")
    save_file({"old": np.arange(5)}, folder / "old.safetensors")
    return folder


@pytest.fixture
def link(served):
    with Link(served) as link:
        yield link


def run_until(splashdown, link, is_time, words, env=None, stop=signal.SIGKILL):
    """Runs a command, and stops it at the first request for which `is_time` holds."""

    def strike(request):
        # No other answer is sent until the process has ended, and it gets no second signal.
        with one_at_a_time:
            if is_time(request):
                process.send_signal(stop)
                process.wait()

    one_at_a_time = threading.Lock()
    with one_at_a_time:
        link.after = strike
        process = splashdown.start(*words, env=env)
    said = process.communicate()[1]
    link.settle()
    link.after = lambda request: None
    return process.returncode, said


def assert_identical(splashdown, out, unbroken):
    if out.is_file():
        assert filecmp.cmp(out, unbroken, shallow=False)
        return
    for shard in unbroken.glob("*.safetensors*"):
        assert filecmp.cmp(out / shard.name, shard, shallow=False)
    assert "identical" in splashdown("diff", out, unbroken).stdout
    sizes = [sum(f.stat().st_size for f in it.rglob("*") if f.is_file()) for it in (out, unbroken)]
    assert sizes[0] == pytest.approx(sizes[1], abs=4096)


@pytest.mark.parametrize(
    ("output", "source"), [*zip(OUTPUTS, cycle(["m", "m.safetensors"]))], ids=str
)
def test_each_rerun_fetches_little_more_than_was_missing(
    splashdown, served, link, tmp_path, source, output
):
    (name, *flags), url = output, f"{link.url}/{source}"
    (tmp_path / "unbroken").mkdir()
    splashdown("convert", url, tmp_path / "unbroken" / name, *flags)
    total, words = link.sent, ["convert", url, tmp_path / name, *flags, *FEW]
    # The smallest budget stands in for a checkpoint that is large beside what is in flight.
    words += ["--max-memory", "64MiB"]
    for share in (0.001, 0.3, 0.55, 0.8, 0.95):
        link.reset()
        # What has been asked for reaches any share before the last answer is sent.
        status, _ = run_until(splashdown, link, lambda _: link.asked > share * total, words)  # noqa: B023
        missing = total - link.sent
        assert status == -signal.SIGKILL and not (tmp_path / name / "1").exists()
        link.reset()
        splashdown(*words)
        assert link.sent <= missing + 26 * MIB, share
        assert_identical(splashdown, tmp_path / name, tmp_path / "unbroken" / name)
        assert sorted(os.listdir(tmp_path)) == [name, "unbroken"]
        (shutil.rmtree if (tmp_path / name).is_dir() else os.remove)(tmp_path / name)


@pytest.mark.parametrize("rules", [["--rule", "transpose = [2, 0, 1]"], ["--dtype", "float32"]])
def test_a_job_that_is_killed_again_and_again_gets_there(splashdown, link, tmp_path, rules):
    url, out = f"{link.url}/m", tmp_path / "out.npz"
    flags = [*rules, "--include", "w?", "--include", "w0_zeros" if "--dtype" in rules else "w1?"]
    splashdown("convert", url, tmp_path / "unbroken.npz", *flags)
    words, statuses = ["convert", url, out, *flags, *FEW, "--max-memory", "64MiB"], []
    while 0 not in statuses:
        link.reset()
        statuses.append(run_until(splashdown, link, lambda _: link.sent > 40 * MIB, words)[0])
        assert len(statuses) < 9
    assert len(statuses) > 1
    assert_identical(splashdown, out, tmp_path / "unbroken.npz")


@pytest.mark.parametrize("change", ["source", "settings", "output", "nothing"])
def test_only_what_still_holds_is_kept(splashdown, served, link, tmp_path, change):
    out, flags = tmp_path / "out.safetensors", []
    words = ["convert", f"{link.url}/m.safetensors", out, *FEW, "--max-memory", "64MiB"]
    status, said = run_until(
        splashdown, link, lambda _: link.sent > 0.7 * SIZE, words, stop=signal.SIGINT
    )
    assert status == 2 and "the same command resumes" in said
    if change == "source":
        os.utime(served / "m.safetensors")
    elif change == "settings":
        flags = ["--rule", "flip = [0]"]
    elif change == "output":
        (half,) = tmp_path.glob(".*/new")
        half.write_bytes(bytes(half.stat().st_size))
    link.reset()
    splashdown(*words, "--force", *flags)
    assert (link.sent < 0.7 * SIZE) == (change == "nothing")
    splashdown("convert", served / "m.safetensors", tmp_path / "unbroken.safetensors", *flags)
    assert_identical(splashdown, out, tmp_path / "unbroken.safetensors")
    assert not list(tmp_path.glob(".*"))


def test_a_resumed_job_counts_every_overflow(splashdown, tmp_path):
    values = np.ones((48, MIB // 2), np.float32)
    # More than can be in flight lies before the first overflow, and between it and the kill.
    values[[14, 44], :5] = 1e30
    save_file({"w": values}, tmp_path / "m.safetensors")
    with Link(tmp_path) as link:
        words = ["convert", f"{link.url}/m.safetensors", tmp_path / "out.npz", "--dtype", "float16"]
        words += ["--connections", "1", "--max-memory", "64MiB"]
        run_until(splashdown, link, lambda _: link.sent > 60 * MIB, words)
        said = splashdown(*words).stderr
    assert "resuming" in said and " 10 " in said


def uploads_in(s3):
    """The open uploads that hold data. A kill just as one begins leaves an empty one."""
    uploads = s3.client.list_multipart_uploads(Bucket=s3.bucket).get("Uploads", [])
    ids = [{"Key": upload["Key"], "UploadId": upload["UploadId"]} for upload in uploads]
    return [it for it in ids if s3.client.list_parts(Bucket=s3.bucket, **it).get("Parts")]


@pytest.mark.parametrize(
    ("output", "force"),
    [
        (OUTPUTS[0], ["--force"]),
        (OUTPUTS[1], []),
        (OUTPUTS[3], []),
        (OUTPUTS[4], []),
        (OUTPUTS[4], ["--force"]),
    ],
    ids=str,
)
def test_an_upload_carries_on(splashdown, served, link, s3, output, force):
    (name, *flags), source = output, served / "m.safetensors"
    if force:
        splashdown("convert", served / "old.safetensors", s3.url(name), *flags, env=s3.env)
    with Link(s3.env["AWS_ENDPOINT_URL"]) as way:
        env = s3.env | {"AWS_ENDPOINT_URL": way.url}
        words = ["convert", f"{link.url}/m.safetensors", s3.url(name), *flags, *force, *FEW]
        words += ["--max-memory", "64MiB"]
        for share in (0.3, 0.6, 0.85):
            is_time = lambda _: way.received > share * SIZE  # noqa: B023
            assert run_until(splashdown, way, is_time, words, env)[0] == -signal.SIGKILL
            if force:
                assert list(splashdown.leaves(s3.url(name), env=s3.env)) == ["old"]
        link.reset()
        assert "resuming" in splashdown(*words, env=env).stderr
        assert link.sent < 0.6 * SIZE and way.received < 1.5 * SIZE
    splashdown("diff", source, s3.url(name), env=s3.env)
    assert not uploads_in(s3) and not [key for key in s3.stored() if "splashdown-" in key]


@pytest.mark.parametrize(
    ("output", "force"),
    [(OUTPUTS[0], ["--force"]), (OUTPUTS[3], []), (OUTPUTS[4], []), (OUTPUTS[4], ["--force"])],
    ids=str,
)
def test_a_kill_after_any_write_to_a_bucket_is_mended(splashdown, served, s3, output, force):
    (name, *flags), source, keep = output, served / "m.safetensors", ["--include", "w*_bias"]
    # Only the single file is large enough to go up in parts, which takes the server long.
    keep += [] if name == "out" else ["--include", "w1"]
    with Link(s3.env["AWS_ENDPOINT_URL"]) as way:
        for moment in range(1, 100):
            out, writes = s3.url(f"{moment}/{name}"), []
            if force:
                splashdown("convert", served / "old.safetensors", out, *flags, env=s3.env)

            def is_time(request, writes=writes, moment=moment):
                writes += [request] if request.command not in ("GET", "HEAD") else []
                return len(writes) >= moment

            words = ["convert", source, out, *flags, *force, *keep]
            env = s3.env | {"AWS_ENDPOINT_URL": way.url}
            if run_until(splashdown, way, is_time, words, env)[0] == 0:
                break
            with splashdown.start(*words, env=env) as again:
                said = again.stderr.read()
            # The very last write leaves a finished output, which only --force replaces.
            assert again.returncode == 0 or (not force and "exists already" in said), said
            splashdown("diff", source, out, *keep, env=s3.env)
            assert not [key for key in s3.stored() if "splashdown-" in key], moment
    assert moment > 5


def test_an_upload_that_the_bucket_has_ended_is_made_again(splashdown, served, s3):
    words = ["convert", served / "m.safetensors", s3.url("out.safetensors"), *FEW]
    with Link(s3.env["AWS_ENDPOINT_URL"]) as way:
        env = s3.env | {"AWS_ENDPOINT_URL": way.url}
        run_until(splashdown, way, lambda _: way.received > SIZE / 2, words, env)
        (upload,) = uploads_in(s3)
        s3.client.abort_multipart_upload(Bucket=s3.bucket, **upload)
        # Amazon answers 404 for such an upload, where moto fails.
        way.before = lambda request: 404 if upload["UploadId"] in request.path else None
        splashdown(*words, env=env)
    splashdown("diff", served / "m.safetensors", s3.url("out.safetensors"), env=s3.env)


@pytest.mark.parametrize("is_upload", [False, True])
def test_an_outage_is_waited_out_and_a_longer_one_is_resumed(
    splashdown, served, link, s3, tmp_path, is_upload
):
    with Link(s3.env["AWS_ENDPOINT_URL"]) as way:
        env, faulty = s3.env | {"AWS_ENDPOINT_URL": way.url}, way if is_upload else link
        for name, patience in (("a.npz", "60"), ("b.npz", "0")):
            out = s3.url(name) if is_upload else tmp_path / name
            faulty.reset()
            faulty.before = lambda _: 503 if faulty.sent + faulty.received > SIZE / 2 else None
            words = ["convert", f"{link.url}/m.safetensors", out, *FEW, "--max-memory", "64MiB"]
            if patience == "0":
                said = splashdown(*words, env=env | {"SPLASHDOWN_PATIENCE": "0"}, status=2).stderr
                assert "gave up" in said and "the same command resumes" in said
                faulty.settle()
                faulty.before = lambda request: None
                assert "resuming" in splashdown(*words, env=env).stderr
            else:
                with splashdown.start(*words, env=env) as process:
                    # The outage lasts until the user has heard of it.
                    assert any("503 Service Unavailable; trying" in it for it in process.stderr)
                    faulty.before = lambda request: None
                    said = process.stderr.read()
                assert process.returncode == 0, said
            assert faulty.sent + faulty.received < 1.3 * SIZE
            splashdown("diff", served / "m.safetensors", out, env=s3.env)


def test_ctrl_c_ends_a_wait_for_a_silent_server(splashdown, link, tmp_path):
    words = ["convert", f"{link.url}/m.safetensors", tmp_path / "out", "--connections", "1"]
    with splashdown.held(link, lambda _: link.sent > 8 * MIB, *words) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 2 and "interrupted" in process.stderr.read()


def test_ctrl_c_ends_a_wait_for_a_busy_server(splashdown, link, tmp_path):
    link.before = lambda _: 503 if link.sent > 8 * MIB else None
    words = ["convert", f"{link.url}/m.safetensors", tmp_path / "out", "--connections", "1"]
    with splashdown.start(*words) as process:
        assert any("trying again" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 2 and "interrupted" in process.stderr.read()
