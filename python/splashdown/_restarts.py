"""Starting a call again when a training loop has deleted the step that it was reading."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._errors import DamagedError
from ._options import absolute

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# What a step that is gone, or half gone, can raise.
FAILURES = OSError, DamagedError, ValueError, KeyError


def restarting(
    *sources: str,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorates a function whose arguments with the names `sources` may be runs."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Result:
            for value in (*args, *options.values()):
                if hasattr(value, "__next__"):
                    # A second attempt would find the iterator used up.
                    args = tuple(map(reusable, args))
                    options = {name: reusable(it) for name, it in options.items()}
                    break
            restarts = None
            while True:
                try:
                    return function(*args, **options)
                except FAILURES:
                    given = by_name(function, args, options)
                    restarts = restarts or _native.Restarts(locations(given, sources))
                    if not restarts.follows_last_error():
                        raise

        return call

    return decorate


def reusable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def by_name(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    return dict(zip(function.__code__.co_varnames, args, strict=False)) | dict(options)


def locations(arguments: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """The paths and URLs among the arguments with these names, each of which may be a list."""
    values = [arguments.get(name) for name in names]
    each = [
        it for value in values for it in (value if isinstance(value, list | tuple) else [value])
    ]
    return [absolute(it) for it in each if isinstance(it, str | os.PathLike) and os.fspath(it)]
