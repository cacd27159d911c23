"""HTTPS: a server of our own on loopback, and the real Hub."""

import functools
import http.server
import json
import ssl
import threading
import urllib.request

import pytest
import trustme

DDPM = "google/ddpm-cifar10-32"


def test_the_systems_certificate_store_decides(splashdown, fixtures, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=fixtures)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"https://127.0.0.1:{server.server_port}/orbax/tiny"
            assert "certificate" in splashdown("ls", url, status=2).stderr
            trusting = {"SSL_CERT_FILE": str(tmp_path / "trusted.pem")}
            splashdown("diff", url, fixtures / "orbax/tiny", env=trusting)
        finally:
            server.shutdown()


def test_a_model_on_the_hub_lists_without_a_download(splashdown, tmp_path):
    """Needs the Hugging Face Hub."""
    try:
        urllib.request.urlopen(
            f"https://huggingface.co/{DDPM}/resolve/main/config.json", timeout=60
        )
    except OSError as why:
        pytest.skip(f"{DDPM} cannot be had: {why}")
    listed = splashdown("ls", f"hf://{DDPM}", "--json", env={"SPLASHDOWN_CACHE": str(tmp_path)})
    leaves = {leaf["name"]: leaf["shape"] for leaf in json.loads(listed.stdout)["leaves"]}
    assert (len(leaves), leaves["conv_in.weight"]) == (328, [128, 3, 3, 3])
    assert not any(tmp_path.iterdir())
