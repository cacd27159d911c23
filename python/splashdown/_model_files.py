"""The files that go beside a tree which holds a model of `splashdown.jax`."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from ._errors import warn


def files_of_model(tree: Any) -> dict[str, str]:
    """The text of the files that say what the model's weights cannot, such as its groups.

    An optimiser's moments are more models of the same kind. Files for one of two different models
    would mislead about the other, so then there are none.
    """
    # Nobody can hold such a model without having imported its module.
    if not (module := sys.modules.get("splashdown.jax._network")):
        return {}
    files = [model._architecture.files for model in instances_in(tree, module.Network)]
    if any(other != files[0] for other in files):
        warn(
            "the tree holds different models, so it is saved without their configurations; "
            "for a command, save each with its own `save`"
        )
        return {}
    return dict(files[0]) if files else {}


def instances_in(tree: Any, kind: type) -> Iterator[Any]:
    """JAX flattens only one level at a time, since it fails on a tree that holds itself, and on a
    dict whose keys cannot be sorted."""
    waiting = [tree]
    # The nodes are kept, so that no new one gets the `id` of one that was seen.
    seen = {}
    while waiting:
        node = waiting.pop()
        if id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, kind):
            yield node
        elif isinstance(node, dict):
            waiting.extend(node.values())
        else:
            waiting.extend(children_of(node))


def children_of(node: Any) -> list[Any]:
    """What JAX finds one level down. A leaf gives itself."""
    visits = itertools.count()
    return list(sys.modules["jax"].tree.leaves(node, lambda _: next(visits) > 0))
