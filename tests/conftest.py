"""What the tests share: the binary under test, the fixtures, and servers on loopback."""

import functools
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "fixtures"


@pytest.fixture(scope="session")
def model(fixtures):
    """A small model's checkpoint, by its name."""
    return lambda name: fixtures / "models" / name / "checkpoint"


@pytest.fixture(scope="session")
def expected(fixtures):
    """A small model's inputs, and what Flax or diffusers makes of them."""
    from safetensors.numpy import load_file

    return lambda name: load_file(fixtures / "models" / name / "expected.safetensors")


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def two_cores():
    """For bounds on memory or on work under way, which grow with the number of threads."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


class Command:
    """The binary under test. `env` is added to an environment without cloud settings."""

    def __init__(self, cache):
        self.binary = Path(
            os.environ.get("SPLASHDOWN", ROOT / "target/debug/splashdown")
        ).absolute()
        # The user's own cloud settings must never steer a test.
        foreign = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR")
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(foreign)
        }
        # An upload that is killed leaves its journal here.
        self.env["XDG_CACHE_HOME"] = str(cache)

    def __call__(self, *words, status=0, env=None):
        """Runs it, checks its exit status, and returns the finished process."""
        command, env = [self.binary, *map(str, words)], self.env | (env or {})
        done = subprocess.run(
            command, capture_output=True, text=True, env=env, timeout=300, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, *words, env=None):
        command, env = [self.binary, *map(str, words)], self.env | (env or {})
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env)

    @contextmanager
    def held(self, link, is_held, *words, env=None):
        """Starts it, and yields the process once it waits for a request that `link` holds back.

        So it cannot finish before the block does, however fast it is.
        """
        with ExitStack() as running:
            with link.holding(is_held) as reached:
                process = running.enter_context(self.start(*words, env=env))
                running.callback(process.kill)
                while not reached.wait(0.05):
                    assert process.poll() is None, process.stderr.read()
                yield process
            process.wait(300)
        link.settle()

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def leaves(self, *words, **options):
        """What `ls` lists, by name."""
        return {leaf["name"]: leaf for leaf in self.json("ls", *words, **options)["leaves"]}


@pytest.fixture(scope="session")
def splashdown(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def serve(fixtures):
    """Starts a web server, by default of the fixtures, and returns its URL."""
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=fixtures)
    with ExitStack() as servers:

        def serve(handler=files, tls=None):
            server = servers.enter_context(
                http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
            )
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever).start()
            servers.callback(server.shutdown)
            return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

        yield serve


MOTO = """
import sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="session")
def s3_endpoint():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", MOTO], **pipes) as server:
        try:
            port = server.stdout.readline()
            assert port, "moto did not start"
            yield f"http://127.0.0.1:{int(port)}"
        finally:
            server.kill()


@dataclass
class Bucket:
    """An empty bucket. `env` holds the variables that lead `s3://` and `gs://` to its server."""

    client: object
    bucket: str
    env: dict

    def url(self, path):
        return f"s3://{self.bucket}/{path}"

    def stored(self):
        """The names of its objects, in order."""
        listing = self.client.list_objects_v2(Bucket=self.bucket)
        return sorted(entry["Key"] for entry in listing.get("Contents", []))

    def upload(self, source, path):
        """Copies a file or a folder into the bucket, and returns its URL."""
        for file in [source, *source.rglob("*")]:
            if file.is_file():
                key = (Path(path) / file.relative_to(source)).as_posix()
                self.client.put_object(Bucket=self.bucket, Key=key, Body=file.read_bytes())
        return self.url(path)

    def publish(self):
        """Lets anyone read the bucket without credentials."""
        resources = [f"arn:aws:s3:::{self.bucket}", f"arn:aws:s3:::{self.bucket}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.client.put_bucket_policy(Bucket=self.bucket, Policy=policy)


@pytest.fixture
def s3(s3_endpoint):
    import boto3

    env = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": s3_endpoint,
    }
    client = boto3.client(
        "s3",
        endpoint_url=s3_endpoint,
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name=env["AWS_REGION"],
    )
    bucket = f"test{uuid.uuid4().hex}"
    client.create_bucket(Bucket=bucket)
    return Bucket(client, bucket, env)
