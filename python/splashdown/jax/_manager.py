"""The steps of a training run."""

import json
import logging
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, Unpack

import jax
import numpy as np

from .. import _job, _native, _options
from .._checkpoint import with_warnings
from .._errors import warn
from .._job import Progress
from .._model_files import models_in, with_loaded_statistics
from .._options import Compress, Globs, LoadOptions, Location, Size, absolute, in_bytes
from . import _grain
from ._background import Background
from ._restore import Matching, restore_from
from ._save import TIMEOUT, new_job, snapshot, snapshot_for_msgpack
from ._transfers import Transfers

METRICS = "metrics"


class Beside(NamedTuple):
    """What a step holds beside its trees, as texts, and the globs of their frozen leaves."""

    json: dict[str, str]
    iterators: dict[str, _grain.Files]
    custom_metadata: str | None
    frozen: tuple[str, ...]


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
        frozen: Globs for leaves that do not change, such as a LoRA run's base. A step shares their
            files with the one before by hard links. What has changed or cannot be linked is written.
        custom_metadata: JSON about the run as a whole. As in Orbax, a run that has some keeps it.
        compress: As for `save`.
        timeout: As for `save`.
        max_memory: As for `save`. Of a larger state, the excess is written before `save` returns.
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
        frozen: Globs = None,
        custom_metadata: Mapping[str, Any] | None = None,
        compress: Compress = True,
        timeout: float = TIMEOUT,
        max_memory: Size | None = None,
    ) -> None:
        for name, count in {"keep": keep, "keep_every": keep_every, "keep_best": keep_best}.items():
            if count is not None and count < 1:
                raise ValueError(f"`{name}` is at least 1, not {count}")
        best = None if keep_best is None else (keep_best, metric, mode)
        self._root = absolute(root)
        self._run = _native.Manager(self._root, keep, keep_every, best)
        self._chosen = _options.texts(item)
        self._trees = self._chosen or tuple(self._run.tree_names()) or ("default",)
        self._compress, self._timeout = compress, timeout
        self._frozen = _options.texts(frozen)
        self._max_memory = in_bytes(max_memory)
        self._saves: list[Background] = []
        self._saving = threading.RLock()
        # What is known of the run from the saves so far.
        self._latest: int | None = None
        self._accepted: set[tuple[frozenset[str], ...]] = set()
        self._is_msgpack = False
        # The step that `restore` was last asked for by its number, and the one it read last, unless
        # a save has come since.
        self._went_back_to: int | None = None
        self._just_restored: int | None = None
        if custom_metadata is not None and jax.process_index() == 0:
            self._describe_run(as_json(dict(custom_metadata)))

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
        iterators: Mapping[str, Any] | None = None,
        custom_metadata: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> None:
        """Starts to save a step, and returns once the state may be changed or donated.

        As in Orbax, the step that `restore` has just read is not saved again without `force`.

        Args:
            step: Its number.
            state: A pytree of arrays, PRNG keys, numbers and strings.
            metrics: Numbers by name.
            json_items: Other items of the step by name, such as the position in the data. Like
                the metrics, they are the same in every process, or given by process 0 alone.
            iterators: Grain's iterators by the names of their items. Each process gives its own.
            custom_metadata: JSON about the step, for `custom_metadata` here and in Orbax.
            force: Whether to replace a finished step of this number.

        Raises:
            FileExistsError: The step is saved already.
            ValueError: The run has later steps, or its own script could not read this one.
        """
        with self._saving:
            number = operator.index(step)
            models = models_in(state)
            job = new_job(f"{self._root}/{number}", models, force, self._compress, self._timeout)
            self.wait()
            if number < 0:
                raise ValueError(f"a step is not negative, as {number} is")
            is_restored = number == self._just_restored
            self._just_restored = None
            if force:
                self._refuse_to_overwrite_in_turn(number)
            elif is_restored and number in self._run.steps():
                logging.getLogger("splashdown").warning(
                    "step %d has just been restored, and is not saved again without `force=True`",
                    number,
                )
                return
            items = dict(json_items or {})
            if METRICS in items:
                raise ValueError("pass the item `metrics` as `metrics=`")
            if metrics is not None:
                items[METRICS] = dict(metrics)
            beside = Beside(
                {name: as_json(item) for name, item in items.items()},
                {name: _grain.files_of(name, it) for name, it in (iterators or {}).items()},
                None if custom_metadata is None else as_json(dict(custom_metadata)),
                self._frozen,
            )

            # Listing a long run in a bucket would hold up the loop. So a save that only goes on
            # from the last one is checked in the background alone.
            names = tuple(
                frozenset(it or ()) for it in (items, metrics, iterators, custom_metadata)
            )
            if self._latest is None or number <= self._latest or names not in self._accepted:
                self._is_msgpack = job.check(self._run, number, self._trees, beside)
                self._accepted.add(names)
            transfers = Transfers(self._max_memory)
            trees = self._snapshots(with_loaded_statistics(state, models), transfers)

            def write() -> None:
                try:
                    job.step(self._run, number, trees, beside)
                except Exception as error:
                    error.add_note(f"This is the error of the background save of step {number}.")
                    raise
                finally:
                    # An error may be kept for long, and its traceback would keep the state.
                    trees.clear()
                    transfers.close()

            self._latest = None if force else number
            self._saves = [*self._unsettled(), Background(job, write)]
            self._saves[-1].hold_caller(transfers.wait)

    def restore(
        self,
        like: Any = None,
        *,
        iterators: Mapping[str, Any] | None = None,
        partial: bool = False,
        grow: Globs = None,
        by_position: bool = False,
        progress: Progress | None = None,
        max_memory: Size | None = None,
        **options: Unpack[LoadOptions],
    ) -> Any:
        """Reads the latest step, or the one in `step=`, as `splashdown.jax.restore` does.

        Each of Grain's `iterators` is set to the position that the step has under its name.

        Raises:
            KeyError: There is no such step, or it has no iterator of such a name.
        """
        _options.refuse_unknown(options, LoadOptions, "restore")
        self._wait_to_read()
        selection = _options.selection_in(options)
        with _job.job(progress, max_memory):
            # Another job may add a step meanwhile, and all must come from one.
            step = self._run.find(selection.step)
            saved = self._iterators(step) if iterators else {}
            if absent := sorted((iterators or {}).keys() - saved.keys()):
                others = f"; it has {', '.join(saved)}" if saved else ""
                raise KeyError(f"step {step} has no iterator called `{absent[0]}`{others}")
            tree = with_warnings(self._run.open(selection._replace(step=step), self._chosen))
            state = restore_from(tree, like, Matching(partial, grow, by_position), options)
        for name, iterator in (iterators or {}).items():
            _grain.restore(name, iterator, saved[name])
        self._went_back_to = selection.step
        self._just_restored = step
        return state

    def metrics(self, step: int | None = None) -> dict[str, Any] | None:
        """The metrics of a step, by default the latest; None if it has none."""
        self._wait_to_read()
        text = self._run.json_items(step).get(METRICS)
        return None if text is None else dict(json.loads(text))

    def json_items(self, step: int | None = None) -> dict[str, Any]:
        """The JSON items of a step, by default the latest, with this process's iterators' states."""
        self._wait_to_read()
        step = self._run.find(step)
        texts = self._run.json_items(step)
        items = {name: json.loads(text) for name, text in texts.items() if name != METRICS}
        return items | _grain.positions(self._iterators(step))

    def custom_metadata(self, step: int | None = None) -> dict[str, Any] | None:
        """What `save` was given for a step, by default the latest; None if it has none."""
        self._wait_to_read()
        text = self._run.custom_metadata(step)
        return None if text is None else json.loads(text)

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

    def _iterators(self, step: int) -> dict[str, _grain.Files]:
        # To ask JAX for this process's number would start its back end, in a program that only watches.
        if not self._run.has_iterators(step):
            return {}
        return self._run.iterators(step, jax.process_index(), jax.process_count())

    def _describe_run(self, text: str) -> None:
        kept = self._run.describe_run(text)
        # As texts, unlike as values, two NaN are equal.
        if len({json.dumps(json.loads(it), sort_keys=True) for it in (text, kept)}) > 1:
            warn("the run keeps the `custom_metadata` that it has; `save` takes a step's own")

    def _refuse_to_overwrite_in_turn(self, number: int) -> None:
        """A loop that has gone back would replace step after step, and a restart in the meantime
        would resume from the last of the old ones."""
        if self._went_back_to is not None and self._went_back_to < number:
            latest = max(self._run.steps(), default=0)
            if number < latest:
                raise ValueError(
                    f"step {number} goes on from step {self._went_back_to}, but a restart would resume "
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

    def _snapshots(self, state: Any, transfers: Transfers) -> dict[str, Any]:
        trees = self._split(state).items()
        try:
            if self._is_msgpack:
                return {name: snapshot_for_msgpack(tree, transfers) for name, tree in trees}
            return {name: snapshot(tree, transfers, copy=True) for name, tree in trees}
        except BaseException:
            transfers.close()
            raise

    def _split(self, state: Any) -> Mapping[str, Any]:
        if len(self._trees) == 1:
            return {self._trees[0]: state}
        if not isinstance(state, Mapping) or set(state) != set(self._trees):
            raise ValueError(
                f"a step of this run holds the trees {', '.join(self._trees)}, so the state is a "
                "dict of those; `item` names others"
            )
        return state


def as_json(value: Any) -> str:
    return json.dumps(value, default=plain)


def plain(value: Any) -> Any:
    """An array or a scalar of NumPy or JAX as JSON has it."""
    if not hasattr(value, "__array__"):
        raise TypeError(f"a `{type(value).__name__}` cannot be saved as JSON")
    return np.asarray(value).tolist()
