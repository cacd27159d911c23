"""Training the class-conditional UNet."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict, Unpack

from . import _native
from ._job import Progress, StepMetrics, job
from ._model import Running, as_json
from ._options import (
    Globs,
    Location,
    Selection,
    Size,
    absolute,
    refuse_unknown,
    selection,
)
from ._restarts import restarting


class Recipe(TypedDict, total=False):
    """How to train. Each is the command's flag of the same name, and has its default."""

    steps: int
    batch: int
    seed: int
    learning_rate: float
    warmup: int
    weight_decay: float
    clip_norm: float
    ema_decay: float
    label_dropout: float
    flip: bool


class Request(NamedTuple):
    data: str
    output: str
    resume: bool
    init: tuple[str, Selection] | None
    vae: str | None
    class_depth: int | None
    running: Running
    recipe: str
    save_every: int | None
    preview_every: int | None
    keep: int | None


@restarting("init", "vae")
def train(
    data: Location,
    output: Location,
    *,
    resume: bool = False,
    init: Location | None = None,
    pictures: Location | None = None,
    vae: Location | None = None,
    class_depth: int | None = None,
    settings: Mapping[str, Any] | None = None,
    save_every: int | None = None,
    preview_every: int | None = None,
    keep: int | None = None,
    threads: int | None = None,
    max_memory: Size | None = None,
    callback: Callable[[StepMetrics], object] | None = None,
    progress: Progress | None = None,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
    **recipe: Unpack[Recipe],
) -> int:
    """Trains the UNet as the command does, and returns the step that the run ends on.

    That step is saved however the run is stopped: by `callback`, by an exception in that, or by
    Ctrl-C. The exception is then raised.

    Args:
        data: Class folders of pictures, a `.npz` of `images` and `labels`, or a `dataset`'s folder.
        output: The run's folder.
        resume: Whether to carry on from the run's latest step, with the arguments that it had.
        init: A checkpoint whose weights and settings a new run starts from.
        pictures: A few of the pictures that `init` was trained on, as for `Model`.
        vae: The VAE that decodes previews of latents; by default the one that made them.
        class_depth: How many folders deep the class folders lie; 0 for none. By default it is
            worked out.
        settings: The UNet's settings, such as `{"objective": "v"}`.
        callback: It is called after each step. If it returns a true value, the run stops there.
        progress: It is called with a word for the work, how much is done, and the total.
        step, item, include, exclude, void_dtype: The part of `init` to open, as for `load`.
    """
    refuse_unknown(recipe, Recipe, "train")
    chosen = selection(step, item, include, exclude, void_dtype)
    if init is None and chosen != Selection():
        raise TypeError(
            "`step`, `item`, `include` and `exclude` are about `init`; is `steps` meant?"
        )
    if init is None and pictures is not None:
        raise TypeError("`pictures` is about `init`; the pictures to train on are `data`")
    own_pictures = None if pictures is None else os.fspath(pictures)
    request = Request(
        os.fspath(data),
        os.fspath(output),
        resume,
        None if init is None else (absolute(init), chosen),
        None if vae is None else absolute(vae),
        class_depth,
        Running("cpu", "f32", threads, None, as_json(settings), pictures=own_pictures),
        json.dumps(recipe, default=lambda number: number.item(), allow_nan=False),
        save_every,
        preview_every,
        keep,
    )
    with job(progress, max_memory, callback):
        return _native.train(request)
