"""Reading from a real S3 server. It speaks Google's XML API well enough for `gs://` too."""

import http.server
import json
import sys

import pytest

CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def without_credentials(env):
    return {name: value for name, value in env.items() if name not in CREDENTIALS}


@pytest.mark.parametrize("name", ["tiny", "kinds-zarr3", "folders", "manager", "flax.msgpack"])
def test_a_bucket_gives_what_the_disk_does(splashdown, s3, fixtures, name):
    local = fixtures / "orbax" / name
    url = s3.upload(local, f"runs/a b+c/{name}")
    wanted = splashdown("ls", local, "--json", "--digest").stdout
    assert splashdown("ls", url, "--json", "--digest", env=s3.env).stdout == wanted
    splashdown("verify", url, "--quick", env=s3.env)


@pytest.mark.parametrize("name", ["pax", "levanter/step-1", "t5x", "gda", "metrics", "orbax.zip"])
def test_other_formats_open_in_a_bucket(splashdown, s3, fixtures, name):
    local = fixtures / "formats" / name
    wanted = splashdown("ls", local, "--json", "--digest").stdout
    url = s3.upload(local, name)
    assert splashdown("ls", url, "--json", "--digest", env=s3.env).stdout == wanted


def test_a_managers_steps_are_listed(splashdown, s3, fixtures):
    url = s3.upload(fixtures / "orbax/manager", "run")
    info = splashdown.json("info", f"{url}/", "--step", 9, env=s3.env)
    assert (info["steps"], info["step"], info["items"]) == ([9, 10], 9, ["ema", "state"])


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_public_bucket_opens_without_credentials(splashdown, s3, fixtures, scheme):
    local = fixtures / "orbax/tiny"
    url = s3.upload(local, "tiny").replace("s3://", f"{scheme}://")
    anonymous = without_credentials(s3.env)
    refused = splashdown("verify", url, env=anonymous, status=2)
    assert "no credentials were found" in refused.stderr
    s3.publish()
    splashdown("diff", url, local, env=anonymous)


def test_credentials_come_from_a_profile(splashdown, s3, fixtures, tmp_path):
    url = s3.upload(fixtures / "orbax/tiny", "tiny")
    file = tmp_path / "credentials"
    file.write_text("[work]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
    env = without_credentials(s3.env) | {"AWS_SHARED_CREDENTIALS_FILE": str(file)}
    splashdown("verify", url, env=env, status=2)
    splashdown("verify", url, env=env | {"AWS_PROFILE": "work"})


def test_a_profiles_program_runs_only_if_the_bucket_is_private(splashdown, s3, fixtures, tmp_path):
    url, ran = s3.upload(fixtures / "orbax/tiny", "tiny"), tmp_path / "ran"
    keys = json.dumps({"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy"})
    (tmp_path / "keys.py").write_text(f"open({str(ran)!r}, 'a').write('.'); print({keys!r})")
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = {s3.env['AWS_ENDPOINT_URL']}\n"
        f"credential_process = {sys.executable} {tmp_path / 'keys.py'}\n"
    )
    env = without_credentials(s3.env) | {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    del env["AWS_ENDPOINT_URL"]
    splashdown("verify", url, env=env)
    assert ran.read_text() == "."
    s3.publish()
    splashdown("verify", url, env=env)
    assert ran.read_text() == "."


def test_an_instance_is_asked_only_if_the_bucket_is_private(splashdown, s3, serve, fixtures):
    asked = []
    role = {"Code": "Success", "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Token": "dummy"}
    role["Expiration"] = "2100-01-01T00:00:00Z"

    class Instance(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = (json.dumps(role) if self.path.endswith("/role") else "role").encode()
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    url, env = s3.upload(fixtures / "orbax/tiny", "tiny"), without_credentials(s3.env)
    env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = serve(Instance)
    splashdown("verify", url, env=env, status=2)
    assert not asked
    env["AWS_EC2_METADATA_DISABLED"] = "false"
    splashdown("verify", url, env=env)
    assert asked.pop().endswith("/role")
    asked.clear()
    s3.publish()
    splashdown("verify", url, env=env)
    assert not asked


def test_damage_in_a_bucket_is_named(splashdown, s3, fixtures):
    url = s3.upload(fixtures / "orbax/folders", "tree")
    s3.client.delete_object(Bucket=s3.bucket, Key="tree/kernel/1.0")
    for flags in ([], ["--quick"]):
        report = splashdown.json("verify", url, *flags, env=s3.env, status=1)
        assert [(bad["name"], bad["file"]) for bad in report["bad"]] == [
            ("kernel", f"{url}/kernel/1.0")
        ]


def test_a_wrong_location_is_one_clear_message(splashdown, s3):
    for url in (s3.url("nothing"), "s3://no-such-bucket/x"):
        said = splashdown("ls", url, env=s3.env, status=2).stderr
        assert said == f"error: {url}: no such file or folder\n"
