"""Finding the leaves of `like` in a file that has positions where `like` has names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .. import _native
from .._save import Key, jax_key
from . import _compat

# `numpy.savez` numbers its arguments with this prefix.
POSITION = re.compile(r"(?:arr_)?(\d+)")


def name_of(path: Any) -> str:
    return ".".join(str(jax_key(key)) for key in path)


def in_order(tree: _native.Checkpoint, count: int) -> list[str]:
    """The names of the saved leaves, to pair off with `count` leaves as JAX flattens them."""
    tree.check()
    location = tree.info()["location"]
    positions = {}
    for leaf in tree.leaves():
        if not leaf.dtype and leaf.kind != "string":
            continue
        numbers = [POSITION.fullmatch(str(key)) for key in leaf.path]
        if not all(numbers):
            raise ValueError(
                f"{location}: its leaves have names, such as `{leaf.name}`, and so no order; "
                "`rename` can make them those of `like`"
            )
        positions[leaf.name] = [int(number[1]) for number in numbers if number]
    if len(positions) != count:
        raise ValueError(
            f"{location}: it has {len(positions)} leaves without names and `like` has {count}, "
            "so nothing says which is which"
        )
    return sorted(positions, key=positions.__getitem__)


def of_named_tuples(tree: _native.Checkpoint, like: Any) -> dict[str, str]:
    """For the leaves of `like` below a named tuple that was saved as a plain one, their saved names.

    A pickle does not have the fields' names. A tuple whose length has changed is not matched, since
    nothing says which field is new.
    """
    saved = defaultdict[str, set[str]](set)
    for leaf in tree.leaves():
        branch = ""
        for key in leaf.path:
            saved[branch].add(str(key))
            branch += f"{key}."

    def visit(node: Any, name: str, saved_name: str) -> Iterator[tuple[str, str]]:
        if saved_name not in saved or not (below := children(node)):
            yield from ((name + rest, saved_name + rest) for rest in names_below(node))
            return
        is_named_tuple = isinstance(node, tuple) and hasattr(node, "_fields")
        is_numbered = is_named_tuple and saved[saved_name] == set(map(str, range(len(below))))
        for at, (key, child) in enumerate(below):
            yield from visit(child, f"{name}{key}.", f"{saved_name}{at if is_numbered else key}.")

    return {ours[:-1]: theirs[:-1] for ours, theirs in visit(like, "", "") if ours != theirs}


def children(node: Any) -> list[tuple[Key, Any]]:
    """Nothing for a leaf."""
    found = _compat.leaves_with_path(node, is_leaf=lambda it: it is not node)
    return [(jax_key(path[0]), child) for path, child in found if path]


def names_below(node: Any) -> list[str]:
    """Each key ends in a dot."""
    return [f"{name_of(path)}." if path else "" for path, _ in _compat.leaves_with_path(node)]
