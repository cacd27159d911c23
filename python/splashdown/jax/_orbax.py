"""What `install` uses of Orbax, most of which is private, in one form for all known versions."""

import base64
import functools
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from .. import _native


def module(name: str) -> Any:
    return import_module(f"orbax.checkpoint.{name}")


future = module("_src.futures.future")
multihost = module("_src.multihost.multihost")
array_metadata = module("_src.metadata.array_metadata")
sharding_metadata = module("_src.metadata.sharding")
value_metadata = module("_src.metadata.value")
tensorstore_utils = module("_src.serialization.tensorstore_utils")
types = module("_src.serialization.types")
ArrayHandler = module("type_handlers").ArrayHandler
NumpyHandler = module("type_handlers").NumpyHandler
tensorstore: Any = import_module("tensorstore")

SHARDING_FILE = "_sharding"


class NotUnderstood(Exception):
    """The call is one for Orbax's own code. The text says why, and follows "because"."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotUnderstood(otherwise)


def check_handler(handler: Any) -> None:
    require(handler._metadata_key is None, "its handler has a `metadata_key`")
    require(getattr(handler, "_dispatcher", None) is None, "its handler has a dispatcher")


def folder_of(infos: Sequence[Any]) -> str:
    """The location of the arrays' tree, which need not exist yet."""
    paths = {planned_path(info) for info in infos}
    require(len(paths) == 1, "the arrays lie in several folders")
    folder: str = paths.pop().as_posix()
    is_local = os.path.isabs(folder)
    require(is_local or folder.startswith("gs://"), "the path is neither absolute nor `gs://`")
    spec = tensorstore_utils.build_kvstore_tspec(folder, use_ocdbt=False)
    driver = spec["driver"]
    require(driver == ("file" if is_local else "gcs"), f"it uses TensorStore's driver `{driver}`")
    if not is_local:
        is_redirected = "TENSORSTORE_GCS_HTTP_URL" in os.environ
        require(
            is_redirected == ("STORAGE_EMULATOR_HOST" in os.environ),
            "only one of TENSORSTORE_GCS_HTTP_URL and STORAGE_EMULATOR_HOST is set",
        )
    return folder


def planned_path(info: Any) -> Any:
    path = info._parent_dir if hasattr(info, "_parent_dir") else info.parent_dir
    return path.path if hasattr(path, "await_creation") else path


async def await_folder(infos: Sequence[Any]) -> None:
    for info in infos:
        if hasattr(info, "await_path_creation"):
            await info.await_path_creation()


def check_access(folder: str) -> None:
    """TensorStore may find credentials for a bucket where splashdown finds none."""
    if folder.startswith("gs://") and (bucket := folder.split("/")[2]) not in reached:
        try:
            _native.Part.check_access(folder)
        except (OSError, ValueError) as error:
            raise NotUnderstood(f"splashdown cannot reach gs://{bucket}: {error}") from None
        reached.add(bucket)


reached: set[str] = set()


def store_of(infos: Sequence[Any]) -> tuple[str, bool, bool]:
    """The folder, and whether its store is OCDBT and Zarr v3."""
    forms = {(info.is_ocdbt_checkpoint, bool(info.use_zarr3)) for info in infos}
    require(len(forms) == 1, "the arrays are stored in several ways")
    ocdbt, zarr3 = forms.pop()
    require(ocdbt is not None, "it is not said whether the arrays lie in OCDBT")
    return folder_of(infos), bool(ocdbt), zarr3


def sharding_key(name: str) -> str:
    return base64.urlsafe_b64encode(name.encode()).decode()


@functools.lru_cache(maxsize=1024)
def sharding_text(sharding: Any) -> str | None:
    """The entry in `_sharding`, if Orbax has one for this kind of sharding."""
    described = sharding_metadata.from_jax_sharding(sharding)
    return None if described is None else str(described.to_serialized_string())


async def open_folder(folder: str, info: Any) -> Any:
    """TensorStore's view of the folder's plain files."""
    spec = tensorstore_utils.build_kvstore_tspec(folder, use_ocdbt=False)
    spec["path"] = spec["path"].rstrip("/") + "/"
    return await tensorstore.KvStore.open(spec, context=info.ts_context)
