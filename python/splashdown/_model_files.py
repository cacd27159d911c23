"""The files that go beside a tree which holds a model of `splashdown.jax`."""

import sys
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
    nodes = sys.modules["jax"].tree.leaves(tree, lambda node: isinstance(node, module.Network))
    files = [node._architecture.files for node in nodes if isinstance(node, module.Network)]
    if any(other != files[0] for other in files):
        warn(
            "the tree holds different models, so it is saved without their configurations; "
            "for a command, save each with its own `save`"
        )
        return {}
    return dict(files[0]) if files else {}
