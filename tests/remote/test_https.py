"""HTTPS: a server of our own on loopback, and the real Hub."""

import ssl
import urllib.request

import pytest
import trustme

DDPM = "google/ddpm-cifar10-32"


def test_the_systems_certificate_store_decides(splashdown, serve, fixtures, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
    url = f"{serve(tls=context)}/orbax/tiny"
    refusal = splashdown("ls", url, status=2).stderr
    assert "certificate" in refusal and "gave up" not in refusal
    trusting = {"SSL_CERT_FILE": str(tmp_path / "trusted.pem")}
    splashdown("diff", url, fixtures / "orbax/tiny", env=trusting)


def test_a_model_on_the_hub_lists_without_a_download(splashdown, tmp_path):
    """Needs the Hugging Face Hub."""
    try:
        urllib.request.urlopen(
            f"https://huggingface.co/{DDPM}/resolve/main/config.json", timeout=60
        )
    except OSError as why:
        pytest.skip(f"{DDPM} cannot be had: {why}")
    leaves = splashdown.leaves(f"hf://{DDPM}", env={"SPLASHDOWN_CACHE": str(tmp_path)})
    assert (len(leaves), leaves["conv_in.weight"]["shape"]) == (328, [128, 3, 3, 3])
    assert not any(tmp_path.iterdir())
