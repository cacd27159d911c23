"""Commands beside a loop that saves and deletes steps. A server does that at chosen moments."""

import http.server
import math
import os
import shutil
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest
import splashdown as sd
from PIL import Image
from splashdown.numpy import load_file


def save_step(run, step):
    values = np.random.default_rng(step).random(4000)
    tree = {"w": values} | ({"ema": values[:2]} if step > 2 else {})
    run.mkdir(parents=True, exist_ok=True)
    (run / str(step)).mkdir()
    sd.save(run / str(step) / "default", tree)


class Bucket(http.server.BaseHTTPRequestHandler):
    """A folder as a read-only S3. `before` hears of each request, and may answer with a status."""

    # The run never changes in the middle of an answer.
    one_at_a_time = threading.Lock()

    def do_GET(self):
        with self.one_at_a_time:
            self.answer()

    def answer(self):
        url = urlsplit(self.path)
        path, query = self.root / unquote(url.path[1:]), parse_qs(url.query)
        prefix = query.get("prefix", [""])[0]
        if status := self.before(f"{url.path}/{prefix}"):
            return self.reply(status)
        if "list-type" in query:
            return self.reply(200, self.listing(path, prefix))
        try:
            data = path.read_bytes()
        except OSError:
            return self.reply(404)
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        body = data[int(first) : int(last or len(data)) + 1]
        where = f"bytes {first}-{int(first) + len(body) - 1}/{len(data)}"
        return self.reply(206 if "Range" in self.headers else 200, body, where)

    do_HEAD = do_GET

    def listing(self, bucket, prefix):
        entries = []
        for path in sorted(bucket.glob(prefix + "*")):
            key = path.relative_to(bucket)
            entries.append(
                f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size><ETag>1</ETag>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                if path.is_file()
                else f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>"
            )
        entries.sort()
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def reply(self, status, body=b"", where=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", "1")
        self.send_header("Last-Modified", "Wed, 01 Jan 2020 00:00:00 GMT")
        if status == 206:
            self.send_header("Content-Range", where)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def run(tmp_path):
    for step in range(1, 5):
        save_step(tmp_path / "bucket/run", step)
    return tmp_path / "bucket/run"


@pytest.fixture
def bucket(serve, tmp_path):
    """Serves the run at `s3://bucket/run`, and returns the environment that leads there."""

    def bucket(before):
        handler = type("Handler", (Bucket,), {"root": tmp_path, "before": staticmethod(before)})
        return {
            "AWS_ENDPOINT_URL": serve(handler),
            "AWS_SKIP_SIGNATURE": "true",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "SPLASHDOWN_PATIENCE": "1",
        }

    return bucket


def replacing(run, step, moment):
    """Saves step 5 and deletes `step`, once a request has `moment` in it."""
    save_step(run.parent / "next", 5)
    waiting = [True]

    def before(request):
        if f"run/{step}/{moment}" in request and waiting and waiting.pop():
            (run.parent / "next/5").rename(run / "5")
            shutil.rmtree((run / str(step)).rename(run.parent / "deleted"))

    return before


MOMENTS = ["", "default/", "default/_METADATA", "default/d/", "default/ocdbt.process_0/d/"]


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("command", ["verify", "stats", "convert", "average"])
def test_a_command_goes_on_to_the_step_that_replaces_its_own(
    splashdown, run, bucket, tmp_path, command, moment
):
    env, out = bucket(replacing(run, 4, moment)), tmp_path / "out.npz"
    more = {"convert": [out, "--include", "w"], "average": ["--last", 2, "-o", out]}
    splashdown(command, "s3://bucket/run", *more.get(command, []), env=env)
    assert not (run / "4").exists()
    if command in more:
        steps = [5] if command == "convert" else [3, 5]
        wanted = np.mean([sd.load(run, step=step)["w"] for step in steps], 0)
        np.testing.assert_allclose(np.load(out)["w"], wanted)


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("call", ["load", "load_file", "convert", "verify", "diff", "average"])
def test_a_call_goes_on_to_the_step_that_replaces_its_own(
    run, bucket, tmp_path, monkeypatch, call, moment
):
    for name, value in bucket(replacing(run, 4, moment)).items():
        monkeypatch.setenv(name, value)
    url, out = "s3://bucket/run", tmp_path / "out.npz"
    save_step(tmp_path / "copy", 5)
    wanted = sd.load(tmp_path / "copy")["w"]
    if call == "load":
        # An iterator would be used up by the first attempt.
        np.testing.assert_equal(sd.load(url, include=iter(["w"])), {"w": wanted})
    elif call == "load_file":
        np.testing.assert_equal(load_file(filename=url)["w"], wanted)
    elif call == "verify":
        assert sd.verify(url, digests=True) == sd.verify(tmp_path / "copy", digests=True)
    elif call == "diff":
        assert sd.diff(tmp_path / "copy", url).same
    elif call == "convert":
        sd.convert(url, out)
        np.testing.assert_equal(np.load(out)["w"], wanted)
    else:
        sd.average(url, out, last=2, weights=(it for it in (0, 1)))
        np.testing.assert_allclose(np.load(out)["w"], wanted)
    assert not (run / "4").exists()


@pytest.mark.parametrize("share", [0.4, 0.7, 1])
@pytest.mark.parametrize(
    "job", ["sample", "decode", "folder", "dataset", "train", "sd.sample", "sd.decode"]
)
def test_a_model_is_taken_from_the_step_that_replaces_its_own(
    splashdown, model, bucket, tmp_path, monkeypatch, job, share
):
    monkeypatch.chdir(tmp_path)
    source = model("unet" if job.endswith(("sample", "train")) else "image-vae")
    run, url = tmp_path / "bucket/run", "s3://bucket/run"
    sd.convert(source, run, as_step=4, dtype="bfloat16")
    sd.convert(source, run.parent / "next", as_step=5)
    requests, last = [], math.inf

    def before(request):
        requests.extend([request] if "run/4/" in request else [])
        if len(requests) >= last and (run / "4").exists():
            (run.parent / "next/5").rename(run / "5")
            shutil.rmtree(run / "4")

    env = bucket(before)
    for folder in "latents", "data":
        os.mkdir(folder)
    np.save("latents/z.npy", latents := np.ones((1, 16, 2, 2), np.float32))
    Image.new("RGB", (8, 8), "red").save("data/red.png")

    def result(location, out):
        match job:
            case "sd.sample":
                return sd.sample(location, 1, steps=1, sampler="ddim")
            case "sd.decode":
                return sd.decode(location, latents)
            case "train":
                flags = ["--steps=1", "--batch=1", "--preview-every=0"]
                splashdown("train", "data", "--init", location, "-o", out, *flags, env=env)
                return [*sd.verify(out, digests=True).digests.values()]
            case "dataset":
                splashdown("dataset", location, "data", "-o", out, "--size=8x8", env=env)
                return np.fromfile(f"{out}/latents-000000.tar", np.uint8)
            case "folder":
                splashdown("decode", location, "latents", "-o", out, "--format=npy", env=env)
                return np.load(f"{out}/z.npy")
        more = (
            ["latents/z.npy"] if job == "decode" else ["--count=1", "--steps=1", "--sampler=ddim"]
        )
        splashdown(job, location, *more, "-o", f"{out}.npy", env=env)
        return np.load(f"{out}.npy")

    for name, value in env.items():
        monkeypatch.setenv(name, value)
    # A model is read more than once: for its fingerprint, and for each half.
    of_old = result(url, "old")
    last = share * len(requests)
    requests.clear()
    got = result(url, "got")
    # Threads may fetch in other pieces this time, and so be done with the step before it goes.
    assert share == 1 or not (run / "4").exists()
    if not (share == 1 and np.array_equal(got, of_old)):
        np.testing.assert_array_equal(got, result(run / "5", "new"))


@pytest.mark.parametrize("moment", MOMENTS[1:])
def test_a_named_step_that_is_deleted_is_not_damaged(splashdown, run, bucket, moment):
    splashdown("verify", "s3://bucket/run/2", env=bucket(replacing(run, 2, moment)), status=2)


@pytest.mark.parametrize("moment", MOMENTS[1:])
@pytest.mark.parametrize("step", [1, 3])
def test_history_passes_over_a_deleted_step(splashdown, run, bucket, step, moment):
    report = splashdown.json("history", "s3://bucket/run", env=bucket(replacing(run, step, moment)))
    assert [it["step"] for it in report["steps"]] == [it for it in range(1, 5) if it != step]
    assert all(it["leaves"] for it in report["steps"])


@pytest.mark.parametrize("moment", ["default/", "default/ocdbt.process_0/d/"])
@pytest.mark.parametrize("status", [403, 503])
def test_history_fails_for_a_failed_request(splashdown, run, bucket, status, moment):
    env = bucket(lambda request: f"run/3/{moment}" in request and status)
    assert "damaged" not in splashdown("history", "s3://bucket/run", env=env, status=2).stdout


def test_history_measures_a_leaf_from_the_step_that_first_has_it(splashdown, run):
    report = splashdown.json("history", run, "--include", "ema", "--include", "w")
    assert [len(step["leaves"]) for step in report["steps"]] == [1, 1, 2, 2]


def test_a_step_that_has_lost_a_file_for_good_is_still_damaged(splashdown, run):
    shutil.rmtree(run / "2/default/ocdbt.process_0")
    assert splashdown.json("history", run, status=1)["damaged"] == [2]
    splashdown("verify", run, "--step", 2, status=1)
