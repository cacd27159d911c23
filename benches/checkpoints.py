"""Listing, checking, converting and loading checkpoints, beside Orbax and TensorStore."""

import json
import os
from pathlib import Path
from typing import Any

from harness import Bench, Timing, Work, job

DEVICES = 64


def write_case(path: Path, name: str, tiny: bool) -> None:
    """Has Orbax save one of the cases that docs/speed.md describes."""
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={DEVICES}"
    import jax
    import numpy as np
    import orbax.checkpoint as ocp
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    random, shrink = np.random.default_rng(0), 32 if tiny else 1

    def noise(rows: int, columns: int, dtype: Any = np.float32) -> Any:
        """Values like trained weights, which decides how well they compress."""
        values = random.standard_normal((rows // shrink, columns // shrink), np.float32)
        values *= 0.02
        return values.astype(dtype)

    tree: dict[str, Any] = {}
    if name == "large":
        tree["embedding"] = noise(1 << 17, 1 << 12, jax.numpy.bfloat16)
        for layer in range(48):
            tree[f"layer_{layer}"] = {"kernel": noise(1 << 12, 1 << 13, jax.numpy.bfloat16)}
    elif name == "sharded":
        by_columns = NamedSharding(Mesh(jax.devices(), ("all",)), PartitionSpec(None, "all"))
        for layer in range(64 // shrink):
            tree[f"layer_{layer}"] = jax.device_put(noise(1 << 10, 1 << 12), by_columns)
    else:
        for block in range(200 // shrink):
            rows = 0.02 * random.standard_normal((100, 256), np.float32)
            tree[f"block_{block}"] = {f"p{index}": row for index, row in enumerate(rows)}
    ocp.PyTreeCheckpointer().save(path, tree)


def case(bench: Bench, name: str) -> Path:
    return bench.made(name, write_case, name, bench.tiny)


def orbax_lists(source: Path) -> Work:
    from orbax.checkpoint import PyTreeCheckpointer

    return lambda: PyTreeCheckpointer().metadata(source).item_metadata.tree


def orbax_exports(source: Path, output: Path) -> Work:
    import jax
    import numpy as np
    from orbax.checkpoint import PyTreeCheckpointer, RestoreArgs
    from safetensors.numpy import save_file

    def export() -> None:
        on_host = jax.tree.map(lambda _: RestoreArgs(np.ndarray), orbax_lists(source)())
        tree = PyTreeCheckpointer().restore(source, restore_args=on_host)
        named = jax.tree.leaves_with_path(tree)
        save_file({".".join(key.key for key in path): leaf for path, leaf in named}, output)

    return export


def orbax_imports(source: Path, output: Path) -> Work:
    from orbax.checkpoint import PyTreeCheckpointer
    from safetensors.numpy import load_file

    return lambda: PyTreeCheckpointer().save(output, load_file(source))


def tensorstore_reads(source: Path | str) -> Work:
    """All arrays at once, through one cache of the index, with none of Orbax's Python."""
    import tensorstore as ts

    def read() -> list[Any]:
        context = ts.Context({"cache_pool": {"total_bytes_limit": 100_000_000}})
        url = f"file://{source}" if isinstance(source, Path) else f"{source}/"
        store = ts.KvStore.open({"driver": "ocdbt", "base": url}, context=context)
        base = store.result()
        names = [key.decode()[:-7] for key in base.list().result() if key.endswith(b"/.zarray")]
        spec = {"driver": "zarr", "recheck_cached_data": False, "recheck_cached_metadata": False}
        opened = [ts.open(spec, kvstore=base / name, read=True) for name in names]
        return [read.result() for read in [array.result().read() for array in opened]]

    return read


def our_wheel_loads(source: Path) -> Work:
    from splashdown import load

    return lambda: load(source)


@job("ls-many")
def listing(bench: Bench) -> list[Timing]:
    source = case(bench, "many")
    return [bench.ours("ls", source), bench.cold("Orbax", orbax_lists, source)]


@job("verify-sharded", "sharded")
@job("verify-large", "large", title="Check 4 GiB of Orbax")
def verifying(bench: Bench, name: str) -> list[Timing]:
    source = case(bench, name)
    return [bench.ours("verify", source), bench.cold("TensorStore", tensorstore_reads, source)]


def converting(bench: Bench, source: Path, output: Path, peer: Any) -> list[Timing]:
    theirs = bench.cold("Orbax", peer, source, output, output=output)
    ours = bench.ours("convert", source, output, output=output)
    bench.call("diff", source, output)
    return [ours, theirs]


@job("export-many", "many")
@job("export-sharded", "sharded")
@job("export-large", "large", title="Convert it to safetensors")
def exporting(bench: Bench, name: str) -> list[Timing]:
    return converting(bench, case(bench, name), bench.scratch("out.safetensors"), orbax_exports)


def convert(path: Path, bench: Bench, source: Path) -> None:
    bench.call("convert", source, path)


@job("import-many", "many")
@job("import-large", "large", title="Convert it back to Orbax")
def importing(bench: Bench, name: str) -> list[Timing]:
    source = bench.made(f"{name}.safetensors", convert, bench, case(bench, name))
    return converting(bench, source, bench.scratch("out"), orbax_imports)


@job("load-sharded", "sharded", by_default=False)
@job("load-large", "large", by_default=False)
def loading(bench: Bench, name: str) -> list[Timing]:
    """Needs the wheel."""
    source = case(bench, name)
    ours = bench.cold("splashdown", our_wheel_loads, source)
    return [ours, bench.cold("TensorStore", tensorstore_reads, source)]


def write_uniform(path: Path, bench: Bench, leaves: int, size: int) -> None:
    """An Orbax tree of equal leaves, by way of safetensors, as Orbax would take too long."""
    import numpy as np

    entry = {"dtype": "F32", "shape": [size // 4]}
    names = (f"block_{index // 10}.p{index % 10}" for index in range(leaves))
    tensors = {n: entry | {"data_offsets": [i * size, (i + 1) * size]} for i, n in enumerate(names)}
    header, flat = json.dumps(tensors).encode(), bench.scratch("flat.safetensors")
    values = np.random.default_rng(0).standard_normal(size // 4, np.float32).tobytes()
    with flat.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, *[values] * leaves])
    bench.call("convert", flat, path)


def more_leaves(bench: Bench, command: str, leaves: int) -> list[Timing]:
    leaves = leaves // 1000 if bench.tiny else leaves
    return [bench.ours(command, bench.made(f"{leaves}-leaves", write_uniform, bench, leaves, 64))]


for command in ("ls", "verify"):
    for count in (10_000, 100_000, 1_000_000):
        job(f"scaling-{command}-{count}-leaves", command, count, by_default=False)(more_leaves)


@job("scaling-verify-640-mib", "layer_?", by_default=False)
@job("scaling-verify-64-mib", "layer_0", by_default=False)
def more_bytes(bench: Bench, layers: str) -> list[Timing]:
    return [bench.ours("verify", case(bench, "large"), "--include", layers)]
