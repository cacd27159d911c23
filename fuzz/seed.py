"""Fill fuzz/corpus with a few good inputs for each target, from the fixtures and TensorStore."""

import base64
import io
import json
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import splashdown
import tensorstore as ts

FUZZ = Path(__file__).resolve().parent
FIXTURES = FUZZ.parent / "fixtures"


def joined(folder: Path, *names: str) -> bytes:
    return b"~".join((folder / name).read_bytes() for name in names)


def zarr_arrays() -> Iterator[bytes]:
    blosc = {"id": "blosc", "cname": "lz4", "blocksize": 128}
    compressors = [None, {"id": "zstd"}, {"id": "gzip"}, *({**blosc, "shuffle": n} for n in (1, 2))]
    shards = [{"chunk_shape": [8, 4], "index_codecs": ["bytes", *crc]} for crc in ([], ["crc32c"])]
    codecs = [[{"name": "sharding_indexed", "configuration": shard}] for shard in shards]
    codecs += [[{"name": name}, {"name": "crc32c"}] for name in ("bytes", "blosc")]
    kinds: list[tuple[str, dict[str, Any], list[str]]] = [
        *(("zarr", {"compressor": c}, [".zarray", "0.0"]) for c in compressors),
        *(("zarr3", {"codecs": c}, ["zarr.json", "c/0/0"]) for c in codecs),
    ]
    for driver, metadata, names in kinds:
        with tempfile.TemporaryDirectory() as folder:
            spec = {"driver": driver, "kvstore": f"file://{folder}", "metadata": metadata}
            array = ts.open(
                spec, create=True, dtype=ts.float32, shape=[16, 8], fill_value=1
            ).result()
            array[...] = np.arange(8, dtype=np.float32)
            yield joined(Path(folder), *names)


def our_planes() -> Iterator[bytes]:
    """Sealed Blosc buffers, which only we write: one in planes, and one that is a single frame."""
    noise = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    for values in (noise, np.zeros_like(noise)):
        with tempfile.TemporaryDirectory() as folder:
            splashdown.save(f"{folder}/tree", {"x": values}, ocdbt=False)
            yield joined(Path(folder, "tree/x"), ".zarray", "0.0")


def ocdbt_tree() -> bytes:
    """A manifest, a root, and a leaf with one inline value and one that is not."""
    files = b"\x01\x01\0d"
    manifest = bytes(21) + files + b"\x01\x01\x01\0\0\x01"
    root = b"\x01" + files + b"\x01\x01\0a\0\x01\x01"
    return b"~".join([manifest, root, b"\0" + files + b"\x02\0\x01\x01ab\x01\x09\0\x01\0\0v"])


def packed(folder: Path) -> bytes:
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, folder.name)
    return out.getvalue().rstrip(b"\0") + bytes(1024)


def other_formats() -> dict[str, list[bytes]]:
    formats = FIXTURES / "formats"
    seeds: dict[str, list[bytes]] = {"file": [], "pickle": [], "hdf5": []}
    for path in formats.iterdir():
        data = packed(path) if path.is_dir() else path.read_bytes()
        if path.suffix == ".h5":
            seeds["hdf5"].append(data[8:])
        elif path.suffix != ".keras":
            seeds["pickle" if data.startswith(b"\x80") else "file"].append(data)
    definition = json.loads((formats / "pytree/pytreedef.json").read_text())
    seeds["file"].append(base64.b64decode(definition["__jax_pytreedef_repr"]))
    return seeds


def main() -> None:
    files, described = (
        FIXTURES / "files",
        ["_METADATA", "_strings.json", "array_metadatas/process_0"],
    )
    pickles = [(zipfile.ZipFile(file), file.stem) for file in files.glob("*.pt")]
    seeds = {
        "file": [
            f.read_bytes() for f in files.iterdir() if f.suffix in (".npy", ".npz", ".latent")
        ],
        "msgpack": [joined(FIXTURES, "orbax/flax.msgpack")],
        "ocdbt": [ocdbt_tree()],
        "pickle": [archive.read(f"{name}/data.pkl") for archive, name in pickles],
        "tree": [joined(FIXTURES / "orbax/folders", *described)],
        "zarr": [*zarr_arrays(), *our_planes()],
    }
    for target, inputs in other_formats().items():
        seeds.setdefault(target, []).extend(inputs)
    for target, inputs in seeds.items():
        (FUZZ / "corpus" / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            (FUZZ / "corpus" / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
