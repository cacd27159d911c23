"""Converting, checking and encoding on a Ray cluster. It needs `pip install 'splashdown[ray]'`.

Workers read and write the storage themselves, so all nodes must see the same locations, with
credentials of their own. Ray schedules the tasks, and runs again those whose worker died.
"""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack

import numpy as np

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("splashdown.ray needs: pip install 'splashdown[ray]'") from error

from . import _checks, _convert, _dataset, _native, _pieces
from ._arrays import Array
from ._checkpoint import with_warnings
from ._checks import Report, Verifying
from ._convert import Converted, ConvertOptions
from ._dataset import Dataset, DatasetOptions
from ._job import Job, Progress, job
from ._model import Model, Normalization, PictureSize, Running
from ._options import Globs, Location, Selection, Size, absolute, is_url, selection

__all__ = ["Encoder", "convert", "dataset", "verify"]

_Result = TypeVar("_Result")


def convert(
    source: Location,
    destination: Location,
    *,
    task_size: Size = "4GiB",
    progress: Progress | None = None,
    max_memory: Size | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Unpack[ConvertOptions],
) -> Converted:
    """As `splashdown.convert`, with a task for each part of the output and one commit at the end.

    It has no `salvage` and no `dry_run`.

    Args:
        task_size: For Orbax, the data in one task's `ocdbt.process_N`; a larger leaf is shared
            out. For safetensors a task writes one file, so `max_shard_size` sets its size.
        progress: It is called with `"tasks"`, how many are done, and their total.
        max_memory: The limit of each task.
        ray_remote_args: The tasks' options, such as `num_cpus` or `max_retries`.
    """
    request = _convert.request(source, destination, options)
    conversion = _native.Conversion(request)
    ticket, parts = conversion.share(_native.parse_size(str(task_size)))
    try:
        tasks = [(request, ticket, part, max_memory) for part in range(parts)]
        conversion.commit(_run(_convert_part, tasks, ray_remote_args, progress))
    finally:
        conversion.abandon()
    return _convert.account(conversion)


def verify(
    path: Location,
    *,
    digests: bool = False,
    task_size: Size = "4GiB",
    progress: Progress | None = None,
    max_memory: Size | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
) -> Report:
    """As `splashdown.verify`, with a task for each `task_size` of the data.

    A larger leaf is shared out along its chunks, unless `digests` needs it whole. `progress` and
    `max_memory` are those of `convert`.
    """
    location = absolute(path)
    chosen = selection(step, item, include, exclude, void_dtype)
    size = _native.parse_size(str(task_size))
    tree = with_warnings(_native.Verification(location, chosen, Verifying()).checkpoint())
    info = tree.info()
    # A run that is still training may have a later step by the time a task starts.
    pinned = chosen._replace(step=info["step"])
    # A member of a zip file has one checksum, so each piece would read all of it.
    whole = digests or info["format"] in ("npz", "torch")
    parts = _pieces.deal(tree.leaves(), size, whole=whole)
    tasks = [(location, pinned, pieces, digests, max_memory) for pieces in parts]
    of_the_whole = _native.Verification.of_part(tree.without_leaves(), digests=False)
    of_the_parts = _run(_verify_part, tasks, ray_remote_args, progress) if tasks else []
    return _checks.report_of(_native.Verification.merge([of_the_whole, *of_the_parts]))


def dataset(
    vae: Model | Location,
    data: Location,
    output: Location,
    *,
    size: PictureSize,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Unpack[DatasetOptions],
) -> Dataset:
    """As `splashdown.dataset`, with a task for each shard. Either can resume the other's job.

    `data` and `output` must lie on a file system that all nodes share. `progress` counts shards.

    Args:
        ray_remote_args: The tasks' options. Each uses as many threads as it has `num_cpus`.
    """
    model = _dataset.loaded(vae, options)
    listener = Job(options.get("progress"))
    planned = _dataset.plan(model, data, output, size, options)
    remote: Any = ray.remote(_write_shard)
    waiting = planned.pending[::-1]
    total = len(waiting)
    running: list[Any] = []
    try:
        while waiting or running:
            # A task carries the names of its files, so the driver holds few more than can run.
            while waiting and (not running or len(running) < 2 * _cluster_cpus()):
                task = planned.task(waiting.pop())
                running.append(
                    remote.options(**(ray_remote_args or {})).remote(*model._source, task)
                )
            done, running = ray.wait(running)
            ray.get(done)
            listener.advanced("shards", total - len(waiting) - len(running), total)
        return _dataset.summary(output, *planned.finish())
    finally:
        _cancel(running)
        planned.abandon()


class Encoder:
    """Adds a VAE's latents to each batch, as a class for `Dataset.map_batches`.

        dataset.map_batches(Encoder, fn_constructor_args=["gs://bucket/vae"], batch_size=16)

    Each actor loads the VAE once, and uses as many threads as it was given `num_cpus`. The column
    holds `uint8` pictures with the channels last, as `ray.data.read_images` gives them, or floats
    in [-1, 1] with the channels first. For the video VAE they are clips.

    Args:
        model: The VAE's checkpoint.
        column: Where the pixels are. It is dropped from the batch, unless `keep_pixels` is set.
        output: The column for the latents.
        normalize: As for `Model.encode`.
        options: As for `Model`.
    """

    def __init__(
        self,
        model: Location,
        *,
        column: str = "image",
        output: str = "latent",
        keep_pixels: bool = False,
        normalize: Normalization | None = None,
        **options: Any,
    ) -> None:
        self._model = Model(model, **{"threads": _cpus(), **options})
        if not self._model.kind.endswith("vae"):
            raise ValueError(f"{model}: it holds the {self._model.kind}, not a VAE")
        self._column, self._output, self._keep_pixels = column, output, keep_pixels
        self._normalize = normalize

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if self._column not in batch:
            raise KeyError(f"there is no column `{self._column}`, only {', '.join(batch)}")
        # One at a time, since the pictures of a batch may differ in size.
        latents = [self._encode(np.asarray(pixels)) for pixels in batch[self._column]]
        kept = {name: batch[name] for name in batch if self._keep_pixels or name != self._column}
        same_size = len({latent.shape for latent in latents}) == 1
        return kept | {self._output: np.stack(latents) if same_size else latents}

    def _encode(self, pixels: Array) -> Array:
        if pixels.dtype == np.uint8:
            pixels = np.moveaxis(pixels, -1, 0).astype(np.float32) / 127.5 - 1
        return self._model.encode(pixels[None], normalize=self._normalize).squeeze(0)


def _run(
    work: Callable[..., _Result],
    tasks: list[Any],
    ray_remote_args: Mapping[str, Any] | None,
    progress: Progress | None,
) -> list[_Result]:
    """The result of `work` for each task's arguments. If one fails, the others are stopped."""
    remote: Any = ray.remote(work)
    pending = [remote.options(**(ray_remote_args or {})).remote(*task) for task in tasks]
    try:
        running = pending if progress else []
        while running:
            done, running = ray.wait(running)
            ray.get(done)
            Job(progress).advanced("tasks", len(pending) - len(running), len(pending))
        results: list[_Result] = ray.get(pending)
        return results
    except BaseException:
        _cancel(pending)
        raise


def _cancel(pending: list[Any]) -> None:
    for task in pending:
        ray.cancel(task)
    # What they write until they have stopped would outlive the cleaning up.
    if pending:
        ray.wait(pending, num_returns=len(pending), timeout=30, fetch_local=False)


def _cluster_cpus() -> float:
    resources: Callable[[], dict[str, float]] = ray.cluster_resources
    return resources().get("CPU", 1)


def _cpus() -> int | None:
    """The cores that Ray has given this task or actor."""
    if ray.is_initialized():
        # Only a worker may ask.
        with contextlib.suppress(AssertionError):
            cores: float = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
            return math.ceil(cores)
    return None


def _convert_part(
    request: _convert.Request, ticket: str, part: int, max_memory: Size | None
) -> str:
    # Threads that wait for a network do not count against the task's cores.
    is_local = not (is_url(request.source) or is_url(request.destination))
    with job(max_memory=max_memory):
        return _native.convert_part(request, ticket, part, _cpus() if is_local else None)


def _write_shard(location: str, chosen: Selection, running: Running, task: str) -> None:
    # The driver warns of the same, and of each skipped file once the job is done.
    with warnings.catch_warnings(action="ignore"):
        running = running._replace(threads=running.threads or _cpus())
        _native.Model(location, chosen, running).write_shard(task)


def _verify_part(
    location: str,
    chosen: Selection,
    pieces: list[_pieces.Piece],
    digests: bool,
    max_memory: Size | None,
) -> str:
    leaves = _native.Checkpoint(location, chosen, salvage=True).leaves()
    part = [leaves[at] if box is None else leaves[at].slice(*box) for at, box in pieces]
    with job(max_memory=max_memory):
        return _native.Verification.of_part(_native.Checkpoint.of(part), digests)
