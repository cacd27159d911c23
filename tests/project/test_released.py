"""The JSON keys and Python signatures of every release are still there. More may be added."""

import json
from pathlib import Path

import pytest
from released_surface import json_keys, python_names

RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)


@each_release
def test_every_command_prints_the_keys_that_it_printed(splashdown, release):
    released, now = json.loads(release.read_text())["json"], json_keys(splashdown.binary)
    # Without an adapter, the list of devices is empty and shows none of its keys.
    if ".devices[]" not in now["devices"]:
        released["devices"] = [key for key in released["devices"] if "[]" not in key]
    lost = [(name, key) for name, keys in released.items() for key in keys if key not in now[name]]
    assert lost == []


@each_release
def test_python_takes_every_call_that_it_took(release):
    released, now = set(json.loads(release.read_text())["python"]), set(python_names())
    # An argument that was needed may get a default, but no new one may be needed.
    assert sorted(line for line in released - now if " needs " not in line) == []
    needs = (line.partition("() needs ") for line in now - released)
    assert sorted((name, what) for name, _, what in needs if what and name in released) == []
