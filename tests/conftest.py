"""What the tests share: the binary under test, and a real S3 server on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "fixtures"


@pytest.fixture(scope="session")
def splashdown():
    """Runs the binary, checks its exit status, and returns the finished process."""
    binary = Path(os.environ.get("SPLASHDOWN", ROOT / "target/debug/splashdown")).absolute()
    # The user's own cloud settings must never steer a test.
    foreign = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}

    def run(*words, status=0, env=None):
        command = [binary, *map(str, words)]
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=clean | (env or {}),
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    run.binary = binary
    return run


@pytest.fixture(scope="session")
def s3_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline, "moto did not start"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Bucket:
    """An empty bucket. `env` holds the variables that lead `s3://` and `gs://` to its server."""

    client: object
    bucket: str
    env: dict

    def url(self, path):
        return f"s3://{self.bucket}/{path}"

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
