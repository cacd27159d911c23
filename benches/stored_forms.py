"""Trained weights in each of the forms that `--compress` offers: their size, and the time both ways.

The models are downloaded from the Hugging Face Hub, about 600 MB in all.
"""

import dataclasses
import os
import shutil
from pathlib import Path

from harness import Bench, Timing, job

MODELS = {"bfloat16": "HuggingFaceTB/SmolLM2-135M-Instruct", "float32": "distilbert/distilgpt2"}
FORMS = "planes", "zstd", "none"


def download(path: Path, model: str) -> None:
    # The other jobs stay off the network.
    os.environ.pop("HF_HUB_OFFLINE", None)
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(model, "model.safetensors"), path)


@job("forms-read-float32", "float32", False, by_default=False)
@job("forms-write-float32", "float32", True, by_default=False)
@job("forms-read-bfloat16", "bfloat16", False, by_default=False)
@job("forms-write-bfloat16", "bfloat16", True, by_default=False)
def forms(bench: Bench, dtype: str, writing: bool) -> list[Timing]:
    """Writing is `convert` from safetensors. Reading is `verify`, which decodes every chunk."""
    source = bench.made(f"trained-{dtype}.safetensors", download, MODELS[dtype])
    timings = []
    for form in FORMS:
        out = bench.scratch("out")
        convert = "convert", source, out, "--compress", form
        if writing:
            timing = bench.ours(*convert, output=out)
        else:
            bench.call(*convert)
            timing = bench.ours("verify", out)
        stored = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
        note = f"{stored / source.stat().st_size:.3f} of the source's bytes"
        timings.append(dataclasses.replace(timing, who=form, note=note))
    return timings
