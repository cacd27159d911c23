"""The steps of a training run."""

import json
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, Unpack

import numpy as np

from .. import _native, _options
from .._checkpoint import with_warnings
from .._options import LoadOptions, Location, absolute
from ._background import Background
from ._restore import restore_from
from ._save import TIMEOUT, new_job, snapshot, snapshot_for_msgpack

METRICS = "metrics"


class Manager:
    """Saves steps in the background, in a folder that Orbax's `CheckpointManager` can take over.

    Every process makes one, and calls `save` on it. One save runs at a time. Every method first
    waits for it, and raises its error in the thread that called `save`. `save`, `wait` and `close`
    also raise it in any other thread. If the program ends without hearing of it, its status is 1.

    With none of `keep`, `keep_every` and `keep_best`, all steps stay. Otherwise the latest stays,
    with each that one of them keeps. The others go once a new step is committed, unless they hold
    the last copy of an item or a file.

    Args:
        root: A folder that all processes see, or an `s3://` or `gs://` location.
        keep: How many of the latest steps to keep.
        keep_every: Keeps the steps that are multiples of it.
        keep_best: How many steps to keep for their `metric`. Steps without it stay too.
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
        self._saves: list[Background] = []
        self._saving = threading.RLock()
        # What is known of the run from the saves so far.
        self._latest: int | None = None
        self._accepted: set[tuple[frozenset[str], frozenset[str]]] = set()
        self._is_msgpack = False
        self._restored: int | None = None

    @property
    def steps(self) -> list[int]:
        """The finished steps, in ascending order."""
        self._wait_to_read()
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
                the metrics, they are the same in every process, or given by process 0 alone.
            force: Whether to replace a finished step of this number.

        Raises:
            FileExistsError: The step is saved already.
            ValueError: The run has later steps, or its own script could not read this one.
        """
        with self._saving:
            job = new_job(force, self._compress, self._timeout)
            self.wait()
            number = operator.index(step)
            if number < 0:
                raise ValueError(f"a step is not negative, as {number} is")
            if force:
                self._refuse_to_overwrite_in_turn(number)
            items = dict(json_items or {})
            if METRICS in items:
                raise ValueError("pass the item `metrics` as `metrics=`")
            if metrics is not None:
                items[METRICS] = dict(metrics)
            texts = {name: json.dumps(item, default=plain) for name, item in items.items()}

            # Listing a long run in a bucket would hold up the loop. So a save that only goes on
            # from the last one is checked in the background alone.
            names = frozenset(texts), frozenset(metrics or ())
            if self._latest is None or number <= self._latest or names not in self._accepted:
                self._is_msgpack = job.check(self._run, number, self._trees, texts)
                self._accepted.add(names)
            trees = {
                name: snapshot_for_msgpack(tree) if self._is_msgpack else snapshot(tree, copy=True)
                for name, tree in self._split(state).items()
            }

            def write() -> None:
                try:
                    job.step(self._run, number, trees, texts)
                except Exception as error:
                    error.add_note(f"This is the error of the background save of step {number}.")
                    raise
                finally:
                    # An error may be kept for long, and its traceback would keep the state.
                    trees.clear()

            self._latest = None if force else number
            self._saves = [*self._unsettled(), Background(job, write)]

    def restore(self, like: Any, *, partial: bool = False, **options: Unpack[LoadOptions]) -> Any:
        """Reads the latest step, or the one in `step=`, as `splashdown.jax.restore` does."""
        _options.refuse_unknown(options, LoadOptions, "restore")
        self._wait_to_read()
        if len(self._chosen) == 1:
            options.setdefault("item", self._chosen[0])
        tree = with_warnings(self._run.open(_options.selection_in(options)))
        state = restore_from(tree, like, partial, options)
        self._restored = options.get("step")
        return state

    def metrics(self, step: int | None = None) -> dict[str, Any] | None:
        """The metrics of a step, by default the latest; None if it has none."""
        self._wait_to_read()
        text = self._run.json_items(step).get(METRICS)
        return None if text is None else dict(json.loads(text))

    def json_items(self, step: int | None = None) -> dict[str, Any]:
        """The JSON items of a step, by default the latest."""
        self._wait_to_read()
        texts = self._run.json_items(step)
        return {name: json.loads(text) for name, text in texts.items() if name != METRICS}

    def wait(self) -> None:
        """Waits until the last save is committed, and raises its error. Ctrl-C leaves it running."""
        for save in self._unsettled():
            save.wait()
            save.report()

    def close(self) -> None:
        """As `wait`, but Ctrl-C stops the save and removes what it has written."""
        for save in self._unsettled():
            save.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_to_overwrite_in_turn(self, number: int) -> None:
        """A loop that has gone back would replace step after step, and a restart in the meantime
        would resume from the last of the old ones."""
        if self._restored is not None and self._restored < number:
            latest = max(self._run.steps(), default=0)
            if number < latest:
                raise ValueError(
                    f"step {number} goes on from step {self._restored}, but a restart would resume "
                    f"from step {latest}; move the later steps out of the folder, or save to a new one"
                )

    def _unsettled(self) -> list[Background]:
        return [save for save in self._saves if not save.is_settled]

    def _wait_to_read(self) -> None:
        """A thread that only watches the run is not the one to handle a failed save."""
        for save in self._unsettled():
            save.wait()
            if save.caller is threading.current_thread() or not save.caller.is_alive():
                save.report()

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
