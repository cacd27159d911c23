"""The states of Grain's iterators, in the files that Grain's own handler for Orbax has for them.

That handler takes only a folder. It is given a scratch one, so that the step's files still go
through our save and reach a bucket as ours do.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import jax

from .._errors import warn

Files: TypeAlias = dict[str, str]
"""Texts by their files' names."""


def handler_for(name: str, iterator: Any) -> Any:
    if not hasattr(iterator, "get_state"):
        raise TypeError(
            f"iterator `{name}`: a `{type(iterator).__name__}` has no state; "
            "give what `iter` makes of a data set or a data loader of Grain's"
        )
    from grain.python import PyGrainCheckpointHandler

    return PyGrainCheckpointHandler()


def files_of(name: str, iterator: Any) -> Files:
    """This process's files for the iterator as it is now."""
    with tempfile.TemporaryDirectory() as folder:
        handler_for(name, iterator).save(Path(folder), iterator)
        return {file.name: file.read_text() for file in Path(folder).iterdir()}


def restore(name: str, iterator: Any, files: Files) -> None:
    if own_file() not in files and type(iterator).__name__ == "ElasticIterator":
        # Over a `MapDataset`, all processes save one state, which serves for any number of them.
        states = set(files.values())
        if len(states) == 1 and not any(file.startswith("shard_") for file in files):
            files = {own_file(): states.pop()}
    with tempfile.TemporaryDirectory() as folder:
        for file, text in files.items():
            Path(folder, file).write_text(text)
        try:
            handler_for(name, iterator).restore(Path(folder), iterator)
        except ValueError as error:
            if own_file() in files:
                raise
            raise ValueError(not_of_this_job(name, files)) from error


def positions(iterators: dict[str, Files]) -> dict[str, Any]:
    """This process's state of each iterator, as JSON."""
    found = {}
    for name, files in iterators.items():
        if own_file() in files:
            found[name] = json.loads(files[own_file()])
        else:
            warn(not_of_this_job(name, files))
    return found


def own_file() -> str:
    return f"process_{jax.process_index()}-of-{jax.process_count()}.json"


def not_of_this_job(name: str, files: Files) -> str:
    example = min(file for file in files if file.startswith("process_"))
    return (
        f"iterator `{name}`: the step has {example} and no {own_file()}; "
        "only Grain's `ElasticIterator` goes on with another number of processes"
    )
