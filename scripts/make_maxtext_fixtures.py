"""Have MaxText save tiny random models under fixtures/maxtext, each with its logits.

    make_maxtext_fixtures.py [FAMILY]...
    make_maxtext_fixtures.py FAMILY... --check CHECKPOINT/0/items [--no-scan]

With --check, MaxText loads a tree that something else wrote, and must give the fixture's logits.
In its path, {} stands for the family.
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
from maxtext.multimodal import processor_gemma3, processor_gemma4, processor_qwen3_omni
from maxtext.utils import maxtext_utils, model_creation_utils

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/maxtext"
VOCABULARY, LENGTH = 44, 16
TOKENS = (np.arange(LENGTH, dtype=np.int32)[None] * 7 + 3) % VOCABULARY
# These stand for a patch of a picture, and for its start, in place of tokens beyond the vocabulary.
PATCH, START = 43, 42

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
EXPERTS: dict[str, Any] = {
    "num_experts": 11,
    "base_moe_mlp_dim": 7,
    "sparse_matmul": False,
    "megablox": False,
}
GEMMA4: dict[str, Any] = {"base_num_decoder_layers": 6, "global_head_dim": 16}
# One block and two layers more. The heads of linear attention are not those of any name.
LINEAR: dict[str, Any] = {
    "base_num_decoder_layers": 6,
    "head_dim": 24,
    "gdn_num_key_heads": 3,
    "gdn_key_head_dim": 5,
    "gdn_num_value_heads": 6,
    "gdn_value_head_dim": 9,
    "gdn_chunk_size": 8,
    "mrope_section": [1, 1, 1],
}
TOWER: dict[str, Any] = {
    "base_num_decoder_layers": 2,
    "use_multimodal": True,
    "hidden_size_for_vit": 12,
    "intermediate_size_for_vit": 10,
    "num_hidden_layers_for_vit": 2,
    "num_attention_heads_for_vit": 3,
    "patch_size_for_vit": 5,
    "dtype_mm": "float32",
}
QWEN_TOWER: dict[str, Any] = TOWER | {
    "mrope_section": [1, 1, 1],
    "out_hidden_size_for_vit": 20,
    "num_position_embeddings_for_vit": 16,
}
QWEN_VL = QWEN_TOWER | {"deepstack_visual_indexes_for_vit": [0], "scan_layers": False}
# For each family with a vision tower, the shape of what that takes, and the tokens that it gives.
# MaxText rounds interpolated positions to bfloat16, so Qwen has as many patches as positions.
PICTURES = {
    "gemma3-vision": ((1, 160, 160, 3), 256),
    "gemma4-vision": ((1, 30, 45, 3), 6),
    "qwen3-vl": ((1, 3, 2, 20, 20), 4),
    "qwen3-vl-moe": ((1, 3, 2, 20, 20), 4),
    "qwen3.5-vision": ((1, 3, 2, 20, 20), 4),
}
# Only sizes differ from MaxText's own settings, so that a model's name gives all the rest.
FAMILIES: dict[str, dict[str, Any]] = {
    "llama3.1": {"model_name": "llama3.1-8b", "base_num_decoder_layers": 3},
    "gemma3": {"model_name": "gemma3-4b", "base_num_decoder_layers": 13},
    "deepseek3": DEEPSEEK | {"model_name": "deepseek3-671b", "q_lora_rank": 11},
    "deepseek2": DEEPSEEK | {"model_name": "deepseek2-16b"},
    "deepseek3.2": DEEPSEEK
    | {"model_name": "deepseek3.2-671b", "q_lora_rank": 11}
    | {"indexer_n_heads": 13, "indexer_head_dim": 15, "indexer_topk": 9},
    "gemma4": GEMMA4
    | {"model_name": "gemma4-31b", "base_num_decoder_layers": 12, "global_num_kv_heads": 1},
    "gemma4-moe": GEMMA4 | EXPERTS | {"model_name": "gemma4-26b", "global_num_kv_heads": 1},
    "gemma4-e": GEMMA4
    | {"model_name": "gemma4-e2b", "base_num_decoder_layers": 10, "num_kv_shared_layers": 3}
    | {"hidden_size_per_layer_input": 5, "vocab_size_per_layer_input": VOCABULARY}
    | {"scan_layers": False},
    "qwen3-next": LINEAR | EXPERTS | {"model_name": "qwen3-next-80b-a3b", "base_mlp_dim": 7},
    "qwen3.5-moe": LINEAR
    | EXPERTS
    | {"model_name": "qwen3.5-35b-a3b", "base_mlp_dim": 7, "base_num_decoder_layers": 4},
    "qwen3.5": LINEAR | {"model_name": "qwen3.5-9b", "base_num_decoder_layers": 9},
    "gemma3-vision": TOWER
    | {"model_name": "gemma3-4b", "image_size_for_vit": 160, "conv_stride_for_vit": 5}
    | {"scan_layers": False},
    "gemma4-vision": TOWER
    | GEMMA4
    | {"model_name": "gemma4-31b", "global_num_kv_heads": 1, "hidden_size_for_vit": 24}
    | {"image_size_for_vit": [30, 45], "vision_output_length": 6}
    | {"num_position_embeddings_for_vit": 11},
    "qwen3-vl": QWEN_VL | {"model_name": "qwen3-vl-2b"},
    "qwen3-vl-moe": QWEN_VL | EXPERTS | {"model_name": "qwen3-vl-30b-a3b", "base_mlp_dim": 7},
    "qwen3.5-vision": QWEN_TOWER
    | LINEAR
    | {"model_name": "qwen3.5-9b", "base_num_decoder_layers": 4},
}


def configured(settings: dict[str, Any]) -> Any:
    defaults = Path(maxtext.__file__).with_name("configs") / "base.yml"
    words = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return pyconfig.initialize(["fixture", str(defaults), *words])


def distribution(name: str, is_linear: bool) -> tuple[float, float]:
    """The mean and the deviation of a weight.

    Linear attention normalises each head's output. If a head forgets at once, that output is often
    near zero, and the norm multiplies its rounding error by up to 1,000. So these heads forget
    slowly and add little, as they do when training starts.
    """
    if is_linear and "decoder" in name:
        if "dt_bias" in name:
            return -3.0, 0.25
        if "out_proj" in name:
            return 0.0, 0.05
        # Its other norms add one to their weights.
        return float("rms_norm" in name), 0.25
    # These are the scales of norms, and the scalars of whole layers.
    return float("scal" in name), 0.25


def save_random(config: Any, destination: Path, is_linear: bool) -> None:
    mesh = maxtext_utils.get_mesh_from_config(config)
    _, model = model_creation_utils.create_nnx_abstract_model(config, mesh)
    generator = np.random.default_rng(15)

    def weights(path: Any, like: Any) -> Any:
        mean, deviation = distribution(jax.tree_util.keystr(path), is_linear)
        # MaxText rounds a tied embedding to bfloat16, which must change nothing.
        values = generator.normal(mean, deviation, like.shape).astype(jax.numpy.bfloat16)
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


def with_picture(family: str, config: Any, model: Any) -> dict[str, Any]:
    """Text with a picture in it, and the logits from the picture's last token on."""
    shape, count = PICTURES[family]
    processor_gemma3.GEMMA_TOKEN_PLACEHOLDER = processor_gemma4.GEMMA4_TOKEN_PLACEHOLDER = PATCH
    for special in processor_qwen3_omni.QWEN_SPECIAL_TOKEN_CONFIGS.values():
        special |= {"image_pad": PATCH, "vision_start": START}
    picture = np.random.default_rng(0).standard_normal(shape, np.float32)
    tokens = np.array([[3, 10, START, *[PATCH] * count, 17, 24, 31, 38]], np.int32)
    positions = np.arange(tokens.size, dtype=np.int32)[None]
    if config.use_mrope:
        grid = np.array([[1, 4, 4]])
        positions, _ = processor_qwen3_omni.get_rope_index(tokens, grid, config=config)
    inputs = tokens, positions, np.ones_like(tokens)
    forward = nnx.jit(lambda it: it(*inputs, encoder_images=picture, enable_dropout=False))
    return {"picture_tokens": tokens, "picture_logits": np.asarray(forward(model))[:, -5:]}


def outputs(family: str, settings: dict[str, Any], tree: Path) -> dict[str, Any]:
    """The logits for `TOKENS`, and for text with a picture if the family takes one."""
    config = configured(settings | {"load_parameters_path": str(tree.resolve())})
    mesh = maxtext_utils.get_mesh_from_config(config)
    model = model_creation_utils.from_pretrained(config, mesh=mesh)
    positions, segments = np.arange(LENGTH, dtype=np.int32)[None], np.ones_like(TOKENS)
    with jax.set_mesh(mesh), nnx.logical_axis_rules(config.logical_axis_rules):
        forward = nnx.jit(lambda it: it(TOKENS, positions, segments, enable_dropout=False))
        found = {"tokens": TOKENS, "logits": np.asarray(forward(model), np.float32)}
        return found | (with_picture(family, config, model) if family in PICTURES else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--check")
    parser.add_argument("--no-scan", action="store_true")
    args = parser.parse_args()
    for family in args.families:
        with tempfile.TemporaryDirectory() as scratch:
            settings = SHARED | FAMILIES[family] | {"base_output_directory": scratch}
            settings.setdefault("scan_layers", not args.no_scan)
            checkpoint, expected = FIXTURES / family, FIXTURES / f"{family}.npz"
            if args.check:
                for key, found in outputs(
                    family, settings, Path(args.check.format(family))
                ).items():
                    np.testing.assert_allclose(found, np.load(expected)[key], atol=1e-4)
                print(f"{family}: MaxText gives the same logits")
            else:
                save_random(configured(settings), checkpoint, "gdn_chunk_size" in settings)
                np.savez(expected, **outputs(family, settings, checkpoint / "0/items"))


if __name__ == "__main__":
    main()
