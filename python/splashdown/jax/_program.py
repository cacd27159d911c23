"""Running what the native half has recorded: a graph of operators, or a formula."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

import jax
import jax.numpy as jnp
from jax import Array

from .. import _native
from . import _compat
from ._operators import OPERATORS, PRODUCTS

Node: TypeAlias = dict[str, Any]
Formula: TypeAlias = float | str | list[Any]
"""A number, a variable's name, or the name of a function of `jax.numpy` and its arguments."""


class Program(TypedDict):
    """A graph. The inputs, the outputs and each node's operands are given by their ids."""

    inputs: list[int]
    nodes: list[Node]
    outputs: list[int]


def run(
    program: Program,
    weights: Mapping[str, Array],
    inputs: Sequence[Array],
    precision: Any,
    *,
    remat: bool = False,
) -> list[Array]:
    """The program's outputs. With `remat`, a gradient keeps only the input of each block."""
    values = dict(zip(program["inputs"], inputs, strict=True))

    def compute(nodes: list[Node]) -> dict[int, Array]:
        known = dict(values)
        for node in nodes:
            known[node["id"]] = apply(node, weights, known, precision)
        return {node["id"]: known[node["id"]] for node in nodes}

    for block in blocks(program["nodes"]):
        work = functools.partial(compute, block)
        values |= jax.checkpoint(work)() if remat else work()
    return [values[output] for output in program["outputs"]]


def blocks(nodes: list[Node]) -> Iterator[list[Node]]:
    """The nodes, cut after each sum, which is where a residual block ends."""
    start = 0
    for end, node in enumerate(nodes, 1):
        if node["op"] == "add" or end == len(nodes):
            yield nodes[start:end]
            start = end


def apply(
    node: Node, weights: Mapping[str, Array], values: Mapping[int, Array], precision: Any
) -> Array:
    fields = dict(node)
    del fields["id"]
    name = fields.pop("op")
    operands = [values[operand] for operand in fields.pop("operands")]
    for role, weight in fields.pop("weights", {}).items():
        stored = _compat.gathered(weights[weight["name"]])
        fields[role] = (stored[-1] if weight["last"] else stored).reshape(weight["shape"])
    if name in PRODUCTS:
        fields["precision"] = precision
    return OPERATORS[name](*operands, **fields)


def evaluate(formula: Formula, **variables: Array) -> Any:
    if isinstance(formula, list):
        function, *arguments = formula
        return getattr(jnp, function)(*(evaluate(it, **variables) for it in arguments))
    return variables[formula] if isinstance(formula, str) else formula


@functools.cache
def formulas() -> dict[str, Formula]:
    """The arithmetic of a VAE's posterior and of its normalisation."""
    return dict(json.loads(_native.Exported.formulas()))
