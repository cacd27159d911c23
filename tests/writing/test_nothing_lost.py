"""A kill, Ctrl-C or a full disk leaves the old destination or none, on a disk and in a bucket."""

import contextlib
import os
import re
import signal
import subprocess
import time

import numpy as np
import pytest
from link import Link
from safetensors.numpy import save_file

SHARDS = ["--to", "safetensors", "--max-shard-size", "13MB"]
OUTPUTS = [["out"], ["out", "--no-ocdbt"], ["out", *SHARDS], ["out.safetensors"], ["out.npz"]]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A small checkpoint to replace, and one whose files go to a bucket in parts."""
    folder, rng = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    save_file({"old": np.arange(5)}, folder / "old.safetensors")
    noise = {f"w{i}": rng.integers(1 << 63, size=(768, 1024)) for i in range(4)}
    save_file(noise, folder / "new.safetensors")
    return folder / "old.safetensors", folder / "new.safetensors"


@pytest.fixture
def way(s3):
    """The link through which `s3.env` now leads."""
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        s3.env["AWS_ENDPOINT_URL"] = link.url
        yield link


def is_part(request):
    return "partNumber=" in request.path


def has_staged_data(folder):
    files = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
    with contextlib.suppress(FileNotFoundError):
        return any(".splashdown-" in file and os.path.getsize(file) > 1 << 20 for file in files)


def names_in(splashdown, location, env=None):
    splashdown("verify", location, env=env)
    return list(splashdown.leaves(location, env=env))


@pytest.mark.parametrize("output", OUTPUTS, ids=str)
def test_a_kill_and_ctrl_c_leave_the_old_destination(splashdown, sources, tmp_path, output):
    (old, new), out = sources, tmp_path / output[0]
    splashdown("convert", old, out, *output[1:])

    def is_in_last_leaf(request):
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        return first <= 0.9 * new.stat().st_size <= last

    for stop in (signal.SIGINT, signal.SIGKILL):
        with Link(new.parent) as link:
            # A source without versions cannot be resumed, so the job cleans up as a local one does.
            link.sends_etags = False
            words = ["convert", f"{link.url}/{new.name}", out, *output[1:], "--force"]
            with splashdown.held(link, is_in_last_leaf, *words) as process:
                while not has_staged_data(tmp_path):
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.005)
                process.send_signal(stop)
                process.wait()
        assert process.returncode == (2 if stop == signal.SIGINT else -stop)
        splashdown("diff", old, out)
        assert len(list(tmp_path.iterdir())) == (1 if stop == signal.SIGINT else 2)

    (half,) = tmp_path.glob(".*/new")
    assert subprocess.run(
        [splashdown.binary, "verify", half], capture_output=True, check=False
    ).returncode
    splashdown("convert", old, out, *output[1:], "--force")
    assert list(tmp_path.iterdir()) == [out]


def test_a_kill_at_any_moment_leaves_one_whole_checkpoint(splashdown, sources, tmp_path):
    (old, new), out = sources, tmp_path / "out"
    started = time.monotonic()
    splashdown("convert", new, out)
    duration = time.monotonic() - started
    for delay in np.linspace(0, 2 * duration, 16):
        splashdown("convert", old, out, "--force")
        with splashdown.start("convert", new, out, "--force") as process:
            time.sleep(delay)
            process.kill()
        assert names_in(splashdown, out) in (["old"], ["w0", "w1", "w2", "w3"])


@pytest.mark.parametrize("output", OUTPUTS, ids=str)
def test_a_full_disk_leaves_the_old_destination_and_no_litter(
    splashdown, sources, tmp_path, output
):
    def on_small_disk(script, *words):
        script = f'mount -t tmpfs -o size=8m small "$PWD" && cd "$PWD" && {script}'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    try:
        on_small_disk("true").check_returncode()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a small disk needs Linux's user namespaces")
    script = """program=$1 old=$2 new=$3; shift 3; "$program" convert "$old" "$@"
        "$program" convert "$new" "$@" --force; echo "exit $?"; ls -A; "$program" diff "$old" $1"""
    done = on_small_disk(script, splashdown.binary, *sources, *output)
    assert "No space left" in done.stderr
    assert done.stdout.splitlines() == ["exit 2", output[0], "same: 1 leaf identical"]


def uploads_in(s3):
    return s3.client.list_multipart_uploads(Bucket=s3.bucket).get("Uploads", [])


@pytest.mark.parametrize("output", [OUTPUTS[0], *OUTPUTS[2:]], ids=str)
def test_an_upload_replaces_the_old_checkpoint_only_when_whole(
    splashdown, sources, s3, way, output
):
    (old, new), out, flags = sources, s3.url(output[0]), output[1:]
    splashdown("convert", old, out, *flags, env=s3.env)
    before = s3.stored()
    assert "exists" in splashdown("convert", new, out, *flags, env=s3.env, status=2).stderr
    for stop in (signal.SIGINT, signal.SIGKILL):
        words = ["convert", new, out, *flags, "--force"]
        with splashdown.held(way, is_part, *words, env=s3.env) as process:
            assert uploads_in(s3)
            process.send_signal(stop)
            assert process.wait() == (2 if stop == signal.SIGINT else -stop)
        assert names_in(splashdown, out, s3.env) == ["old"]
        if stop == signal.SIGINT:
            assert (s3.stored(), uploads_in(s3)) == (before, [])

    splashdown("convert", new, out, *flags, "--force", env=s3.env)
    splashdown("diff", new, out, env=s3.env)
    assert not [key for key in before if "/d/" in key or "model" in key if key in s3.stored()]


def test_a_step_that_was_killed_in_a_bucket_is_not_opened(splashdown, sources, s3, way):
    (old, new), run = sources, s3.url("run")
    splashdown("convert", old, run, "--as-step", 1, "--no-ocdbt", env=s3.env)
    with splashdown.held(way, is_part, "convert", new, run, "--as-step", 2, env=s3.env) as process:
        process.kill()
        process.wait()
    assert any(key.startswith("run/2") for key in s3.stored())
    assert names_in(splashdown, run, s3.env) == ["old"]
    splashdown("convert", old, run, "--as-step", 2, "--force", env=s3.env)
    assert splashdown.json("info", run, env=s3.env)["steps"] == [1, 2]


def test_force_spares_what_it_cannot_replace_safely_in_a_bucket(splashdown, sources, s3):
    def refusal(source, path, *flags):
        return splashdown("convert", source, s3.url(path), "--force", *flags, env=s3.env, status=2)

    s3.client.put_object(Bucket=s3.bucket, Key="notes/thesis.tex", Body=b"precious")
    splashdown("convert", sources[0], s3.url("old"), env=s3.env)
    before = s3.stored()
    assert "only a checkpoint" in refusal(sources[0], "notes").stderr
    assert "inside the source" in refusal(s3.url("old/"), "old/copy").stderr
    assert "new location" in refusal(sources[0], "old", "--no-ocdbt").stderr
    assert s3.stored() == before


@pytest.mark.parametrize("force", [[], ["--force"]], ids=str)
@pytest.mark.parametrize("output", [OUTPUTS[0], *OUTPUTS[2:4]], ids=str)
def test_of_two_writers_to_a_bucket_one_wins(splashdown, sources, s3, way, output, force):
    (quick, slow), out, flags = sources, s3.url(output[0]), output[1:]
    with (
        splashdown.held(way, is_part, "convert", slow, out, *flags, env=s3.env) as first,
        splashdown.start("convert", quick, out, *flags, *force, env=s3.env) as second,
    ):
        second.wait()
    # Nothing shows of a single object until it is whole, so the second finds its place free.
    second_wins = bool(force) or output[0] != "out"
    assert (first.returncode, second.returncode) == ((2, 0) if second_wins else (0, 2))
    splashdown("diff", quick if second_wins else slow, out, env=s3.env)
    assert not [key for key in s3.stored() if "splashdown-" in key]


@pytest.mark.parametrize("name", ["tree", "one.safetensors"])
def test_force_spares_the_source_under_its_web_address(splashdown, sources, s3, name):
    splashdown("convert", sources[0], s3.url(name), env=s3.env)
    s3.publish()
    before, address = s3.stored(), f"{s3.env['AWS_ENDPOINT_URL']}/{s3.bucket}/{name}"
    refused = splashdown("convert", address, s3.url(name), "--force", env=s3.env, status=2)
    assert "the source under another name" in refused.stderr
    assert s3.stored() == before
