"""Converting a language model each way, beside MaxText's own converters.

MaxText needs an environment of its own, whose Python is given as `MAXTEXT_PYTHON`.
"""

import os
import sys
from pathlib import Path

from harness import LAUNCHER, RSS_PER_MIB, Bench, Timing, job, output_of, remove

MODEL = "qwen3-0.6b"
SETTINGS = (f"model_name={MODEL}", "hardware=cpu", "skip_jax_distributed_system=true")
# These keep MaxText and JAX away from any cloud.
OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "DECOUPLE_GCLOUD": "TRUE",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "HF_HUB_OFFLINE": "1",
}


def write_model(path: Path) -> None:
    """Random weights in the shapes of Qwen3-0.6B, and a tokenizer, on which MaxText insists."""
    import tokenizers
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        "qwen3",
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for weights in model.parameters():
        weights.data.normal_(std=0.02)
    model.save_pretrained(path)
    words = tokenizers.Tokenizer(tokenizers.models.BPE())
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(path)


def maxtext(converter: str, output: Path, *words: str) -> Timing:
    """Times one of MaxText's converters, less the time that it takes to import."""
    python = os.environ.get("MAXTEXT_PYTHON") or sys.exit("this job needs MAXTEXT_PYTHON")
    os.environ.update(OFFLINE)
    find = "import importlib.util as it; print(it.find_spec('maxtext').origin)"
    defaults = Path(output_of(python, "-c", find).strip()).with_name("configs") / "base.yml"
    module = f"maxtext.checkpoint_conversion.{converter}"

    def timed(*command: object) -> list[float]:
        printed = output_of(sys.executable, "-I", "-S", "-c", LAUNCHER, python, *command)
        return [float(figure) for figure in printed.split()]

    remove(output)
    whole = timed("-m", module, defaults, *SETTINGS, f"base_output_directory={output}", *words)
    imports = timed("-c", f"import {module}")
    note = f"and {imports[0]:.1f} s of imports"
    seconds, cpu = whole[0] - imports[0], whole[1] - imports[1]
    return Timing("MaxText", seconds, cpu, int(whole[2]) // RSS_PER_MIB, note)


def their_import(output: Path, source: Path) -> Timing:
    return maxtext("to_maxtext", output, f"--hf_model_path={source}")


@job("maxtext-import", by_default=False)
def importing(bench: Bench) -> list[Timing]:
    source, output = bench.made(MODEL, write_model), bench.scratch("ours")
    ours = bench.ours("convert", source, output, "--preset", "maxtext", output=output)
    expected = bench.scratch("theirs")
    theirs = their_import(expected, source)
    bench.call("diff", expected, output, "--include", "params.*")
    return [ours, theirs]


@job("maxtext-export", by_default=False)
def exporting(bench: Bench) -> list[Timing]:
    original, output = bench.made(MODEL, write_model), bench.scratch("ours")
    source = bench.made(f"{MODEL}-maxtext", their_import, original)
    flags = "--preset", "transformers", "--model", MODEL
    ours = bench.ours("convert", source, output, *flags, output=output)
    bench.call("diff", original, output)
    words = f"load_parameters_path={source}/0/items", f"--hf_model_path={original}"
    theirs = maxtext("to_huggingface", bench.scratch("theirs"), *words, "weight_dtype=bfloat16")
    return [ours, theirs]
