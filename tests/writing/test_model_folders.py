"""A converted model's folder has every file that its library loads, and the others are named."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

TREE = {"w": np.ones((4, 6), np.float32)}
CONFIG = {"model_type": "mine", "hidden_size": 6}


@pytest.fixture
def convert(splashdown, tmp_path):
    """Converts a folder with these files. Gives the names in the output, and what was said."""

    def convert(files, *flags, weights="model.safetensors"):
        source, out = tmp_path / "source", tmp_path / "out"
        for name, text in files.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(text)
        save_file(TREE, source / weights)
        said = splashdown("convert", source, out, "--to", "safetensors", *flags).stderr
        return {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}, said

    return convert


def test_an_adapter_stays_one(convert):
    files = {"adapter_config.json": "{}"}
    names, _ = convert(files, "--dtype", "bf16", weights="adapter_model.safetensors")
    assert names == {"adapter_config.json", "adapter_model.safetensors"}


def test_a_whole_model_does_not_get_an_adapters_config(convert):
    names, said = convert({"config.json": json.dumps(CONFIG), "adapter_config.json": "{}"})
    assert names == {"config.json", "model.safetensors"}
    assert "adapter_config.json" in said


def test_a_tokenizer_goes_along_without_a_config(convert):
    files = {"tekken.json": "{}", "params.json": "{}"}
    names, said = convert(files, weights="consolidated.safetensors")
    assert names == {"tekken.json", "model.safetensors"}
    assert "params.json" in said


def test_remote_code_goes_with_all_that_it_imports(convert):
    config = CONFIG | {"auto_map": {"AutoModel": "mine.Model"}, "task": "train.fast"}
    needed = {
        "config.json": json.dumps(config),
        "mine.py": "import torch\nfrom .layers import Block\n",
        "layers.py": "try:\n    from .rotary import turn\nfinally:\n    from .mine import Model\n",
        "rotary.py": "",
    }
    names, said = convert(needed | {"train.py": "from .keys import KEY", "keys.py": ""})
    assert names == {*needed, "model.safetensors"}
    assert "keys.py, train.py" in said


def test_a_models_own_subfolders_go_along_and_all_the_rest_is_named(convert):
    needed = ["modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors", "source.spm"]
    needed += ["additional_chat_templates/tools.jinja"]
    left = [f"notes{number}.txt" for number in range(12)] + ["1_Pooling/key.txt"]
    files = dict.fromkeys([*needed, *left, "wandb/config.json"], "{}")
    names, said = convert(files | {"config.json": json.dumps(CONFIG)})
    assert names == {*needed, "config.json", "model.safetensors"}
    assert all(name in said for name in [*left, "wandb/"])
