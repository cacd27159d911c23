"""What hears a job's reports. crates/python/src/listener.rs calls it, on the caller's own thread."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ._errors import printable, warn

Progress: TypeAlias = Callable[[str, int, int], object]
"""It is called with a word for the work, such as `"encoding"`, how much is done, and the total."""


class StepMetrics(NamedTuple):
    """What a step of training came to."""

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float


@dataclass(frozen=True)
class Listener:
    progress: Progress | None = None
    callback: Callable[[StepMetrics], object] | None = None

    def note(self, message: str) -> None:
        logging.getLogger("splashdown").info("%s", printable(message))

    def warn(self, message: str) -> None:
        warn(message)

    def failed(self, message: str) -> None:
        warn(f"skipped {message}")

    def advanced(self, work: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(work, done, total)

    def stepped(self, step: int, loss: float, learning_rate: float, gradient_norm: float) -> bool:
        """Whether training is to stop here."""
        metrics = StepMetrics(step, loss, learning_rate, gradient_norm)
        return bool(self.callback and self.callback(metrics))
