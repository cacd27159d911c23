"""What lies beside the leaves is carried along, or a warning names it."""

import json
import math

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from orbax.checkpoint import v1
from safetensors import safe_open
from safetensors.numpy import save_file

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
TREE = {"w": np.arange(4, dtype=np.float32)}


def save_step(root, step):
    items = {
        "state": ocp.args.StandardSave(TREE),
        "table": ocp.args.ArraySave(np.ones(3)),
        "key": ocp.args.JaxRandomKeySave(jax.random.key(7)),
        "config": ocp.args.JsonSave({"best": math.inf, "big": 10**30}),
    }
    with ocp.CheckpointManager(root) as manager:
        manager.save(step, args=ocp.args.Composite(**items), custom_metadata={"loss": math.nan})


def test_a_converted_step_serves_the_script_that_wrote_it(splashdown, tmp_path):
    save_step(tmp_path / "theirs", 1)
    (tmp_path / "theirs/1/state/assets/robot").mkdir(parents=True)
    (tmp_path / "theirs/1/state/assets/robot/stats.bin").write_bytes(b"\xff\0")
    done = splashdown("convert", "theirs", "ours", "--as-step", 1)
    assert "warning" not in done.stderr
    assert (tmp_path / "ours/1/state/assets/robot/stats.bin").read_bytes() == b"\xff\0"
    theirs, ours = (splashdown.json("info", run)["extras"] for run in ("theirs", "ours"))
    assert ours == theirs
    assert ours["custom_metadata"] == {"loss": "nan"}
    assert "state/assets/robot/stats.bin" in ours["files"]
    assert "state: StandardCheckpointHandler" in splashdown("info", "ours").stdout

    splashdown("convert", "theirs", "ours", "--as-step", 1, "--force")
    with ocp.CheckpointManager(tmp_path / "ours") as manager:
        restored = manager.restore(1)
        assert math.isnan(manager.metadata(1).custom_metadata["loss"])
    assert restored["config"] == {"best": math.inf, "big": 10**30}
    np.testing.assert_array_equal(restored["state"]["w"], TREE["w"])
    np.testing.assert_array_equal(restored["table"], np.ones(3))
    assert restored["key"] == jax.random.key(7)
    save_step(tmp_path / "ours", 2)


def test_a_target_without_a_place_for_them_gets_a_warning(splashdown, tmp_path):
    save_step(tmp_path / "run", 1)
    said = splashdown("convert", "run", "flat.safetensors").stderr
    assert all(word in said for word in ("custom_metadata", "the item config", "the item key"))


def test_items_that_are_bare_leaves_keep_their_names(splashdown, tmp_path):
    v1.save_checkpointables(tmp_path / "in", {"params": TREE, "step": 5})
    splashdown("convert", "in", "run", "--as-step", 5)
    restored = v1.load_checkpointables(tmp_path / "run/5")
    assert (sorted(restored), restored["step"]) == (["params", "step"], 5)


def test_a_trees_own_metadata_and_its_placeholders_are_kept(splashdown, tmp_path):
    custom = {"best": -math.inf}
    args = ocp.args.PyTreeSave(TREE | {"later": ocp.PLACEHOLDER}, custom_metadata=custom)
    ocp.PyTreeCheckpointer().save(tmp_path / "a", args=args)
    splashdown("convert", "a", "b")
    assert json.loads((tmp_path / "b/_METADATA").read_text())["custom_metadata"] == custom
    splashdown("convert", "b", "flat.safetensors")
    splashdown("convert", "flat.safetensors", "c")
    assert ocp.PyTreeCheckpointer().restore(tmp_path / "c")["later"] is ocp.PLACEHOLDER


def test_a_models_folder_keeps_its_files_and_its_config_follows_a_cast(splashdown, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    save_file(TREE, model / "model.safetensors", {"format": "flax", "alpha": "8"})
    (model / "config.json").write_text('{"dtype": "float32", "text": {"torch_dtype":"float32"}}')
    (model / "tokenizer.model").write_bytes(b"\x80")
    (model / "pytorch_model.bin").write_bytes(b"the same weights again")
    for _ in range(2):
        splashdown("convert", "model", "out", "--to", "safetensors", "--dtype", "fp16", "--force")
    names = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert names == ["config.json", "model.safetensors", "tokenizer.model"]
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config == {"dtype": "float16", "text": {"torch_dtype": "float16"}}
    metadata = safe_open(tmp_path / "out/model.safetensors", "np").metadata()
    assert (metadata["format"], metadata["alpha"]) == ("flax", "8")

    said = splashdown("convert", "model", "renamed.npz", "--rename", "w=v").stderr
    assert all(word in said for word in ("config.json", "tokenizer.model", "alpha"))


@pytest.mark.parametrize("content", [b"", b'{"be', None])
def test_a_damaged_json_item_is_damage_and_every_reader_says_so(splashdown, tmp_path, content):
    save_step(tmp_path / "run", 1)
    file = tmp_path / "run/1/config/metadata"
    file.unlink() if content is None else file.write_bytes(content)
    assert "config" in splashdown("verify", "run", status=1).stdout
    assert "config" in splashdown("ls", "run").stderr
    splashdown("convert", "run", "out", "--as-step", 1, status=2)
    said = splashdown("convert", "run", "out", "--as-step", 1, "--salvage", status=1).stderr
    assert "left out, damaged: config" in said
    splashdown("verify", "out")
