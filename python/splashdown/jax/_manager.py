"""The steps of a training run."""

import atexit
import json
import operator
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from typing import Any, Literal, Self, Unpack

import numpy as np

from .. import _native, _options
from .._checkpoint import with_warnings
from .._options import LoadOptions, Location, absolute
from ._restore import restore_from
from ._save import TIMEOUT, Background, new_job, snapshot

METRICS = "metrics"


class Manager:
    """Saves steps in the background, in a folder that Orbax's `CheckpointManager` can take over.

    Every process makes one, and calls `save` on it. One save runs at a time. Every method first
    waits for it, and raises its error.

    With none of `keep`, `keep_every` and `keep_best`, all steps stay. Otherwise the latest stays,
    with each that one of them keeps. The others go once a new step is committed.

    Args:
        root: A folder that all processes see, or an `s3://` or `gs://` location.
        keep: How many of the latest steps to keep.
        keep_every: Keeps the steps that are multiples of it.
        keep_best: How many steps to keep for their `metric`.
        metric: The name of the number in `save`'s metrics that ranks the steps.
        mode: Whether its lowest or its highest values are the best.
        item: What the state is called in a step. With several names, the state is a dict of that
            many trees. By default as in the latest step, or else `default`.
        compress: Whether to compress the chunks. They have checksums either way.
        timeout: As for `save`.
    """

    def __init__(
        self,
        root: Location,
        *,
        keep: int | None = None,
        keep_every: int | None = None,
        keep_best: int | None = None,
        metric: str = "loss",
        mode: Literal["min", "max"] = "min",
        item: str | Sequence[str] | None = None,
        compress: bool = True,
        timeout: float = TIMEOUT,
    ) -> None:
        for name, count in {"keep": keep, "keep_every": keep_every, "keep_best": keep_best}.items():
            if count is not None and count < 1:
                raise ValueError(f"`{name}` is at least 1, not {count}")
        best = None if keep_best is None else (keep_best, metric, mode)
        self._run = _native.Manager(absolute(root), keep, keep_every, best)
        self._chosen = _options.texts(item)
        self._trees = self._chosen or tuple(self._run.tree_names()) or ("default",)
        self._compress, self._timeout = compress, timeout
        self._pending: Background | None = None

    @property
    def steps(self) -> list[int]:
        """The finished steps, in ascending order."""
        self.wait()
        return self._run.steps()

    def save(
        self,
        step: int,
        state: Any,
        *,
        metrics: Mapping[str, Any] | None = None,
        json_items: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> None:
        """Starts to save a step, and returns once the state may be changed or donated.

        Args:
            step: Its number.
            state: A pytree of arrays, PRNG keys, numbers and strings.
            metrics: Numbers by name.
            json_items: Other items of the step by name, such as the position in the data. Like
                the metrics, they are written by process 0.
            force: Whether to replace a finished step of this number.
        """
        job = new_job(force, self._compress, self._timeout)
        self.wait()
        number = operator.index(step)
        if number < 0:
            raise ValueError(f"a step is not negative, as {number} is")
        items = dict(json_items or {})
        if METRICS in items:
            raise ValueError("pass the item `metrics` as `metrics=`")
        if metrics is not None:
            items[METRICS] = dict(metrics)
        texts = {name: json.dumps(item, default=plain) for name, item in items.items()}
        trees = {name: snapshot(tree, copy=True) for name, tree in self._split(state).items()}
        self._pending = Background(job, lambda: job.step(self._run, number, trees, texts))
        # If nobody asks again, Python prints the error as it exits.
        atexit.register(self.wait)

    def restore(self, like: Any, *, partial: bool = False, **options: Unpack[LoadOptions]) -> Any:
        """Reads the latest step, or the one in `step=`, as `splashdown.jax.restore` does."""
        _options.refuse_unknown(options, LoadOptions, "restore")
        self.wait()
        if len(self._chosen) == 1:
            options.setdefault("item", self._chosen[0])
        tree = with_warnings(self._run.open(_options.selection_in(options)))
        return restore_from(tree, like, partial, options)

    def metrics(self, step: int | None = None) -> dict[str, Any] | None:
        """The metrics of a step, by default the latest; None if it has none."""
        self.wait()
        text = self._run.json_items(step).get(METRICS)
        return None if text is None else dict(json.loads(text))

    def json_items(self, step: int | None = None) -> dict[str, Any]:
        """The JSON items of a step, by default the latest."""
        self.wait()
        texts = self._run.json_items(step)
        return {name: json.loads(text) for name, text in texts.items() if name != METRICS}

    def wait(self) -> None:
        """Waits until the last save is committed, and raises its error. Ctrl-C leaves it running."""
        if self._pending:
            wait([self._pending.outcome])
        self.close()

    def close(self) -> None:
        """As `wait`, but Ctrl-C stops the save and removes what it has written."""
        pending, self._pending = self._pending, None
        if pending:
            atexit.unregister(self.wait)
            pending.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _split(self, state: Any) -> Mapping[str, Any]:
        if len(self._trees) == 1:
            return {self._trees[0]: state}
        if not isinstance(state, Mapping) or set(state) != set(self._trees):
            raise ValueError(
                f"a step of this run holds the trees {', '.join(self._trees)}, so the state is a "
                "dict of those; `item` names others"
            )
        return state


def plain(value: Any) -> Any:
    """An array or a scalar of NumPy or JAX as JSON has it."""
    if not hasattr(value, "__array__"):
        raise TypeError(f"a `{type(value).__name__}` cannot be saved as JSON")
    return np.asarray(value).tolist()
