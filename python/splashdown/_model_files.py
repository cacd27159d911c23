"""Saving a tree that holds a model of `splashdown.jax`, so that it can be run from there."""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from ._errors import warn


def models_in(tree: Any) -> list[Any]:
    # Nobody can hold such a model without having imported its module.
    module = sys.modules.get("splashdown.jax._network")
    return list(instances_in(tree, module.Network)) if module else []


def files_of(models: list[Any]) -> dict[str, str]:
    """The text of the files that say what the models' weights cannot, such as their groups.

    An optimiser's moments are more models of the same kind. Files for one of two different models
    would mislead about the other, so then there are none.
    """
    files = [model._architecture.files for model in models]
    if any(other != files[0] for other in files):
        if any(model._architecture.about.get("needs_files") for model in models):
            raise ValueError(
                "the tree holds different models, so it has no place for a VAE's unusual groups or "
                "epsilon; save that VAE with its own `save`, and leave it out of the tree"
            )
        warn(
            "the tree holds different models, so it is saved without their configurations; "
            "for a command, save each with its own `save`"
        )
        return {}
    return dict(files[0]) if files else {}


def with_loaded_statistics(tree: Any, models: list[Any]) -> Any:
    """The `tree`, whose `models` have their latents' statistics as they were before any weight decay."""
    if not any(model._architecture.statistics for model in models):
        return tree
    jax = sys.modules["jax"]

    def mended(node: Any) -> Any:
        if isinstance(node, sys.modules["splashdown.jax._network"].Network):
            return node._with_loaded_statistics()
        if fields := fields_of(node):
            node = copy.copy(node)
            for name, value in fields.items():
                object.__setattr__(node, name, with_loaded_statistics(value, models))
        return node

    def is_leaf(node: Any) -> bool:
        # What an optimiser keeps in the shape of a model is saved as it is.
        return type(node).__module__.startswith(("optax.", "splashdown."))

    return jax.tree.map(mended, tree, is_leaf=is_leaf)


def fields_of(node: Any) -> dict[str, Any]:
    """The fields of a dataclass, which `splashdown.save` takes even if JAX does not know it."""
    if isinstance(node, type) or not dataclasses.is_dataclass(node):
        return {}
    if type(node).__module__.startswith("optax."):
        return {}
    return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}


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
            children = children_of(node)
            is_leaf = len(children) == 1 and children[0] is node
            waiting.extend(fields_of(node).values() if is_leaf else children)


def children_of(node: Any) -> list[Any]:
    """What JAX finds one level down. A leaf gives itself."""
    visits = itertools.count()
    return list(sys.modules["jax"].tree.leaves(node, lambda _: next(visits) > 0))
