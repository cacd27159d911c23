"""How a long call is heard and limited. crates/python/src/calls.rs reads the current `Job`."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, Self, TypeAlias

from ._errors import printable, warn
from ._options import Size, in_bytes

Progress: TypeAlias = Callable[[str, int, int], object]
"""It is called with a word for the work, such as `"encoding"`, how much is done, and the total."""


class StepMetrics(NamedTuple):
    """What a step of training came to."""

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float


def log(level: str, message: str) -> None:
    # The import takes longer than a small `load`, which has nothing to log.
    import logging

    logging.getLogger("splashdown").log(getattr(logging, level), "%s", printable(message))


class Job:
    """Its methods hear what the native work reports, on the thread that called that.

    The native calls inside a `with` block are a part of it.
    """

    def __init__(
        self,
        progress: Progress | None = None,
        max_memory: int | None = None,
        callback: Callable[[StepMetrics], object] | None = None,
    ) -> None:
        self.progress = progress
        self.max_memory = max_memory
        self.callback = callback

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        current.reset(self._token)
        if isinstance(error, TypeError):
            name_unfit_argument(error)

    def note(self, message: str) -> None:
        log("INFO", message)

    def status(self, message: str) -> None:
        log("WARNING", message)

    def warn(self, message: str) -> None:
        warn(message)

    def failed(self, message: str) -> None:
        warn(f"skipped {message}")

    def advanced(self, work: str, done: int, total: int) -> None:
        if self.progress:
            # What the callback itself reads is no part of this job.
            with job():
                self.progress(work, done, total)

    def stepped(self, step: int, loss: float, learning_rate: float, gradient_norm: float) -> bool:
        """Whether training is to stop here."""
        metrics = StepMetrics(step, loss, learning_rate, gradient_norm)
        with job():
            return bool(self.callback and self.callback(metrics))


_UNFIT_FIELD = r".*failed to extract field \w+\.(?:\d+|(\w+))"
_UNOBSERVED = Job()
current = ContextVar("job", default=_UNOBSERVED)


def job(
    progress: Progress | None = None,
    max_memory: Size | None = None,
    callback: Callable[[StepMetrics], object] | None = None,
) -> Job:
    """Has the native calls inside a `with` block report to `progress` and stay within `max_memory`."""
    return Job(progress, in_bytes(max_memory), callback)


def name_unfit_argument(error: TypeError) -> None:
    """PyO3 names the Rust struct that an argument did not fit, which means nothing to the caller."""
    cause: BaseException = error
    field = None
    while cause.__cause__ and (found := re.match(_UNFIT_FIELD, str(cause))):
        field = found[1] or field
        cause = cause.__cause__
    if field is not None:
        raise TypeError(f"`{field}` cannot take this value: {cause}") from None
