"""Each service's own rules.

No Google emulator that the registries offer has conditional writes or uploads in parts in the XML
API. So `gs://` runs against moto, behind a front that holds it to what Google documents.
"""

import json

import numpy as np
import pytest
from link import Link
from safetensors.numpy import save_file
from splashdown.jax import Manager

TOKEN = "dummy-bearer-token"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("source") / "m.safetensors"
    save_file({"w": np.random.default_rng(0).integers(1 << 63, size=(1500, 1024))}, file)
    return file


@pytest.fixture
def google(s3):
    """A private bucket, its URL, the variables that lead to it, and the requests so far."""
    seen = []

    def as_google(request):
        headers = request.headers
        seen.append((request.command, request.path, headers["x-goog-if-generation-match"]))
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401
        # Google has neither S3's conditional PUT nor its deletion of many objects at once.
        if headers["If-None-Match"] or "?delete" in request.path:
            return 400
        if request.command in ("PUT", "POST") and headers["Content-Length"] is None:
            return 411
        if headers["x-goog-if-generation-match"] == "0":
            headers["If-None-Match"] = "*"
        scope = "dummy/20260101/us-east-1/s3/aws4_request"
        headers.replace_header("Authorization", f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0")

    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        link.before = as_google
        env = {"GOOGLE_BASE_URL": link.url, "GOOGLE_BEARER_TOKEN": TOKEN}
        yield link, f"gs://{s3.bucket}", env, seen


@pytest.mark.parametrize(
    "output", [["a b+c.npz"], ["tree"], ["hf", "--to", "safetensors"]], ids=str
)
def test_google_is_written_read_and_replaced(splashdown, source, fixtures, s3, google, output):
    (_, bucket, env, seen), (name, *flags) = google, output
    out, other = f"{bucket}/run/{name}", fixtures / "orbax/tiny"
    splashdown("convert", source, out, *flags, env=env)
    splashdown("diff", source, out, env=env)
    assert any("partNumber=2" in path for _, path, _ in seen)
    assert any(generation == "0" for *_, generation in seen)
    assert "exists" in splashdown("convert", other, out, *flags, env=env, status=2).stderr
    splashdown("convert", other, out, *flags, "--force", env=env)
    splashdown("diff", other, out, env=env)
    assert not [key for key in s3.stored() if "splashdown-" in key]


def test_a_conditional_write_keeps_two_writers_to_google_apart(splashdown, source, s3, google):
    link, bucket, env, _ = google
    as_google, claim = link.before, {"Bucket": s3.bucket, "Key": "tree/.splashdown-claim"}

    def another_job_is_quicker(request):
        if request.command == "PUT" and request.path.endswith("claim"):
            s3.client.put_object(**claim, Body=b"another job")
        return as_google(request)

    link.before = another_job_is_quicker
    said = splashdown("convert", source, f"{bucket}/tree", env=env, status=2).stderr
    assert "another job is writing" in said and s3.stored() == [claim["Key"]]
    assert s3.client.get_object(**claim)["Body"].read() == b"another job"


def test_on_google_a_step_without_its_commit_mark_is_unfinished(
    splashdown, fixtures, s3, google, monkeypatch
):
    _, bucket, env, _ = google
    for step in "run/1", "run/3", "copied/1":
        s3.upload(fixtures / "orbax/folders", step)
    for step in "run/3", "copied/1":
        for mark in "commit_success.txt", "_CHECKPOINT_METADATA":
            s3.client.delete_object(Bucket=s3.bucket, Key=f"{step}/{mark}")
    for placeholder in "run/2/", "run/2/default/":
        s3.client.put_object(Bucket=s3.bucket, Key=placeholder)
    info = splashdown.json("info", f"{bucket}/run", env=env)
    assert (info["steps"], info["unfinished"]) == ([1], ["2", "3"])
    assert "never finished" in splashdown("verify", f"{bucket}/run/3", env=env, status=1).stdout
    # Nothing shows that the writer of this run would have left a mark.
    splashdown("verify", f"{bucket}/copied", env=env)

    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with Manager(f"{bucket}/run") as run:
        for step in 2, 3:
            run.save(step, [step])
    assert (run.steps, run.restore([0])) == ([1, 2, 3], [3])


def test_google_credentials_matter_only_to_a_private_bucket(
    splashdown, fixtures, s3, google, tmp_path
):
    link, bucket, env, _ = google
    s3.upload(fixtures / "orbax/tiny", "tiny")
    (file := tmp_path / "adc.json").write_text(json.dumps({"type": "external_account"}))
    env = {"GOOGLE_BASE_URL": link.url, "GOOGLE_APPLICATION_CREDENTIALS": str(file)}
    env |= {"SERVICE_ACCOUNT": "trainer@example.com", "GOOGLE_BEARER_TOKEN": ""}
    said = splashdown("verify", f"{bucket}/tiny", env=env, status=2).stderr
    assert "the credentials cannot be used" in said
    link.before = lambda request: None
    s3.publish()
    splashdown("verify", f"{bucket}/tiny", env=env)


def test_a_bucket_that_may_be_read_and_not_listed_opens(splashdown, fixtures, s3, tmp_path):
    tree, file = fixtures / "orbax/tiny", fixtures / "files/state.pt"
    urls = {tree: s3.upload(tree, "tiny"), file: s3.upload(file, "state.pt")}
    keys = [f"/{s3.bucket}/{key}" for key in s3.stored()]
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        link.before = lambda request: None if request.path in keys else 403
        env = s3.env | {"AWS_ENDPOINT_URL": link.url}
        for local, url in urls.items():
            splashdown("convert", url, tmp_path / local.stem, env=env)
            splashdown("diff", local, tmp_path / local.stem)
        assert "denied" in splashdown("ls", s3.url("nothing"), env=env, status=2).stderr
        assert "denied" in splashdown("convert", tree, s3.url("new"), env=env, status=2).stderr


def test_odd_keys_and_empty_credentials_do_no_harm(splashdown, fixtures, s3):
    url = s3.upload(fixtures / "orbax/tiny", "run")
    for key in ("run//logs/x", "run/", "run/a\tb"):
        s3.client.put_object(Bucket=s3.bucket, Key=key, Body=b"")
    s3.publish()
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        link.before = lambda request: 400 if request.headers["Authorization"] else None
        unset = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_SESSION_TOKEN": ""}
        splashdown("verify", url, env=s3.env | unset | {"AWS_ENDPOINT_URL": link.url})


def test_google_bills_the_project_that_is_named(splashdown, fixtures, s3, google):
    (link, bucket, env, _), key = google, "state.pt"
    s3.upload(fixtures / "files/state.pt", key)
    as_google = link.before

    def requester_pays(request):
        if request.headers["x-goog-user-project"] == "ours":
            return as_google(request)
        code = (
            b"" if request.command == "HEAD" else b"<Error><Code>UserProjectMissing</Code></Error>"
        )
        request.pass_on = lambda url: (400, {}, code)

    link.before = requester_pays
    said = splashdown("ls", f"{bucket}/{key}", env=env, status=2).stderr
    assert "requester-pays" in said and "GOOGLE_CLOUD_QUOTA_PROJECT" in said
    splashdown("verify", f"{bucket}/{key}", env=env | {"GOOGLE_CLOUD_QUOTA_PROJECT": "ours"})


def test_amazon_bills_a_requester_who_agrees(splashdown, fixtures, s3):
    url = s3.upload(fixtures / "orbax/tiny", "tiny")
    with Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        link.before = lambda request: None if request.headers["x-amz-request-payer"] else 403
        env = s3.env | {"AWS_ENDPOINT_URL": link.url}
        assert "AWS_REQUEST_PAYER" in splashdown("ls", url, env=env, status=2).stderr
        splashdown("verify", url, env=env | {"AWS_REQUEST_PAYER": "requester"})


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("is_general", [False, True])
def test_requests_go_through_the_proxy(splashdown, source, s3, scheme, is_general):
    with Link(s3.env["AWS_ENDPOINT_URL"]) as direct, Link(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        s3.publish()
        proxy.before = lambda request: setattr(
            request, "path", request.path.removeprefix(direct.url)
        )
        own = {"s3": "AWS_PROXY_URL", "gs": "GOOGLE_PROXY_URL"}[scheme]
        env = s3.env | {"AWS_ENDPOINT_URL": direct.url, "STORAGE_EMULATOR_HOST": direct.url}
        env |= {"HTTP_PROXY" if is_general else own: proxy.url, "NO_PROXY": "", "no_proxy": ""}
        splashdown("convert", source, s3.url("m.npz"), env=env if scheme == "s3" else s3.env)
        splashdown("diff", source, f"{scheme}://{s3.bucket}/m.npz", env=env)
    assert direct.requests == 0 and proxy.requests > 0


@pytest.mark.parametrize("fails_from", [0, 1], ids=["first", "renewal"])
def test_a_token_service_that_fails_for_a_while_is_asked_again(
    splashdown, fixtures, s3, tmp_path, fails_from
):
    url = s3.upload(fixtures / "orbax/tiny", "tiny")

    def issue(request):
        if fails_from < tokens.requests <= fails_from + 3:
            return 503
        is_stale = tokens.requests <= fails_from
        keys = {"AccessKeyId": "stale" if is_stale else "fresh", "SecretAccessKey": "dummy"}
        keys |= {"Token": "dummy", "Expiration": f"{2000 if is_stale else 2999}-01-01T00:00:00Z"}
        (tmp_path / "keys").write_text(json.dumps(keys))

    with Link(tmp_path) as tokens, Link(s3.env["AWS_ENDPOINT_URL"]) as link:
        tokens.before = issue
        link.before = lambda it: None if "fresh" in it.headers.get("Authorization", "") else 403
        env = s3.env | {
            "AWS_ENDPOINT_URL": link.url,
            "AWS_ACCESS_KEY_ID": "",
            "AWS_SECRET_ACCESS_KEY": "",
        }
        env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{tokens.url}/keys"
        splashdown("verify", url, env=env)
    assert tokens.requests == fails_from + 4


def test_buckets_of_one_name_on_two_servers_keep_their_own_journals(splashdown, fixtures, s3):
    url, tree = s3.url("tree"), fixtures / "orbax/tiny"
    with Link(s3.env["AWS_ENDPOINT_URL"]) as ours, Link(s3.env["AWS_ENDPOINT_URL"]) as other:
        env = s3.env | {"AWS_ENDPOINT_URL": ours.url, "SPLASHDOWN_PATIENCE": "0"}
        ours.before = lambda _: 503 if any("manifest" in key for key in s3.stored()) else None
        splashdown("convert", tree, url, env=env, status=2)
        s3.client.create_bucket(Bucket=f"{s3.bucket}2")
        other.before = lambda it: setattr(it, "path", it.path.replace(s3.bucket, f"{s3.bucket}2"))
        splashdown("convert", tree, url, env=env | {"AWS_ENDPOINT_URL": other.url})
        ours.before = lambda _: None
        assert "resuming" in splashdown("convert", tree, url, env=env).stderr
