"""Have MaxText save tiny random models under fixtures/maxtext, each with its logits.

    make_maxtext_fixtures.py [FAMILY]...
    make_maxtext_fixtures.py FAMILY --check CHECKPOINT/0/items [--no-scan]

With --check, MaxText loads a tree that something else wrote, and must give the fixture's logits.
Needs maxtext 0.2.7, and so Python 3.12.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

# MaxText and JAX read these as they are imported. They keep both away from any cloud.
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "DECOUPLE_GCLOUD": "TRUE",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "HF_HUB_OFFLINE": "1",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
}

import jax
import maxtext
import numpy as np
from flax import nnx
from maxtext.checkpoint_conversion.utils.utils import save_weights_to_checkpoint
from maxtext.common.train_state_nnx import TrainStateNNX, to_checkpoint_dict
from maxtext.configs import pyconfig
from maxtext.layers import moe
from maxtext.utils import maxtext_utils, model_creation_utils

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/maxtext"
VOCABULARY, LENGTH = 44, 16
TOKENS = (np.arange(LENGTH, dtype=np.int32)[None] * 7 + 3) % VOCABULARY

# The sizes all differ, so that two axes cannot be swapped unnoticed.
SHARED: dict[str, Any] = {
    "override_model_config": True,
    "base_emb_dim": 20,
    "base_mlp_dim": 28,
    "base_num_query_heads": 4,
    "base_num_kv_heads": 2,
    "head_dim": 6,
    "vocab_size": VOCABULARY,
    "max_target_length": LENGTH,
    "max_prefill_predict_length": 2,
    "per_device_batch_size": 1,
    "dtype": "float32",
    "matmul_precision": "highest",
    "attention": "dot_product",
    "enable_dropout": False,
    "async_checkpointing": False,
    "hardware": "cpu",
    "skip_jax_distributed_system": True,
    "dataset_type": "synthetic",
    "enable_goodput_recording": False,
    "monitor_goodput": False,
    "enable_tensorboard": False,
    "convert_checkpoint_if_possible": False,
    "log_config": False,
    "jax_cache_dir": "",
    "run_name": "fixture",
}
DEEPSEEK: dict[str, Any] = {
    "base_num_decoder_layers": 5,
    "first_num_dense_layers": 2,
    "base_num_kv_heads": 4,
    "base_moe_mlp_dim": 7,
    "num_experts": 9,
    "kv_lora_rank": 10,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "sparse_matmul": False,
    "megablox": False,
}
# Only sizes differ from MaxText's own settings, so that a model's name gives all the rest.
FAMILIES: dict[str, dict[str, Any]] = {
    "llama3.1": {"model_name": "llama3.1-8b", "base_num_decoder_layers": 3},
    "gemma3": {"model_name": "gemma3-4b", "base_num_decoder_layers": 13},
    "deepseek3": DEEPSEEK | {"model_name": "deepseek3-671b", "q_lora_rank": 11},
    "deepseek2": DEEPSEEK | {"model_name": "deepseek2-16b"},
}


def configured(settings: dict[str, Any]) -> Any:
    defaults = Path(maxtext.__file__).with_name("configs") / "base.yml"
    words = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return pyconfig.initialize(["fixture", str(defaults), *words])


def save_random(config: Any, destination: Path) -> None:
    mesh = maxtext_utils.get_mesh_from_config(config)
    _, model = model_creation_utils.create_nnx_abstract_model(config, mesh)
    generator = np.random.default_rng(15)

    def weights(path: Any, like: Any) -> Any:
        mean = 1.0 if "scale" in jax.tree_util.keystr(path) else 0.0
        # MaxText rounds a tied embedding to bfloat16, which must change nothing.
        values = generator.normal(mean, 0.25, like.shape).astype(jax.numpy.bfloat16)
        return jax.numpy.asarray(values, like.dtype)

    abstract = to_checkpoint_dict(nnx.state(TrainStateNNX(model, None)))["params"]
    if biases := nnx.state(model, moe.MoEBiasVar):
        abstract["MoEBiasVar"] = nnx.to_pure_dict(biases)
    tree = jax.tree_util.tree_map_with_path(weights, abstract)
    shutil.rmtree(destination, ignore_errors=True)
    save_weights_to_checkpoint(str(destination), tree, 1, True, True, config)
    # Orbax writes the absolute path into this marker. Only its presence matters.
    for marker in destination.rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n")


def logits(settings: dict[str, Any], tree: Path) -> np.ndarray:
    config = configured(settings | {"load_parameters_path": str(tree.resolve())})
    mesh = maxtext_utils.get_mesh_from_config(config)
    model = model_creation_utils.from_pretrained(config, mesh=mesh)
    positions, segments = np.arange(LENGTH, dtype=np.int32)[None], np.ones_like(TOKENS)
    with jax.set_mesh(mesh), nnx.logical_axis_rules(config.logical_axis_rules):
        forward = nnx.jit(lambda it: it(TOKENS, positions, segments, enable_dropout=False))
        return np.asarray(forward(model), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--check", type=Path)
    parser.add_argument("--no-scan", action="store_true")
    args = parser.parse_args()
    for family in args.families:
        with tempfile.TemporaryDirectory() as scratch:
            settings = SHARED | FAMILIES[family] | {"base_output_directory": scratch}
            settings["scan_layers"] = not args.no_scan
            checkpoint, expected = FIXTURES / family, FIXTURES / f"{family}.npz"
            if args.check:
                found = logits(settings, args.check)
                np.testing.assert_allclose(found, np.load(expected)["logits"], atol=1e-4)
                print(f"{family}: MaxText gives the same logits")
            else:
                save_random(configured(settings), checkpoint)
                np.savez(expected, tokens=TOKENS, logits=logits(settings, checkpoint / "0/items"))


if __name__ == "__main__":
    main()
