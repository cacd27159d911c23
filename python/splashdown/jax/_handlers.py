"""The methods that `install` puts on Orbax's handlers of JAX's and NumPy's arrays.

Every route through Orbax ends in these two classes. Each method tries splashdown first, and calls
Orbax's own for whatever that does not understand.
"""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from . import _handler_read, _handler_write
from ._install import Settings, say_once
from ._orbax import ArrayHandler, NotUnderstood, NumpyHandler

Method: TypeAlias = Callable[..., Awaitable[Sequence[Any]]]


def replacements(settings: Settings) -> dict[tuple[type, str], Method]:
    methods: dict[tuple[type, str], Method] = {}
    for handler in ArrayHandler, NumpyHandler:
        methods[handler, "serialize"] = saving(handler.serialize, settings)
        methods[handler, "deserialize"] = restoring(handler.deserialize)
        methods[handler, "metadata"] = describing(handler.metadata)
    return methods


def saving(original: Method, settings: Settings) -> Method:
    @functools.wraps(original)
    async def serialize(self: Any, values: Any, infos: Any, args: Any = None) -> Sequence[Any]:
        try:
            if values:
                return [_handler_write.begin(self, values, infos, args, settings)]
        except NotUnderstood as reason:
            say_once(f"Orbax saves by itself, because {reason}")
        return await original(self, values, infos, args)

    return serialize


def restoring(original: Method) -> Method:
    @functools.wraps(original)
    async def deserialize(self: Any, infos: Any, args: Any = None) -> Sequence[Any]:
        values = await attempt(_handler_read.restore, self, infos, args) or {}
        if not values:
            return await original(self, infos, args)
        if left := [at for at in range(len(infos)) if at not in values]:
            theirs = await original(
                self, [infos[at] for at in left], args and [args[at] for at in left]
            )
            values.update(zip(left, theirs, strict=True))
        return [values[at] for at in range(len(infos))]

    return deserialize


def describing(original: Method) -> Method:
    @functools.wraps(original)
    async def metadata(self: Any, infos: Any) -> Sequence[Any]:
        return await attempt(_handler_read.describe, self, infos) or await original(self, infos)

    return metadata


async def attempt(read: Callable[..., Awaitable[Any]], handler: Any, infos: Any, *args: Any) -> Any:
    """None if it fails in any way. Reading changes nothing, so Orbax can then try for itself, and
    the program gets the values or the error that it would get without splashdown."""
    try:
        return await read(handler, infos, *args) if infos else None
    except NotUnderstood as reason:
        say_once(f"Orbax reads by itself, because {reason}")
    except Exception as error:  # noqa: BLE001
        say_once(f"Orbax reads by itself, because splashdown could not: {error}")
    return None
