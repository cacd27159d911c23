"""Cargo keeps cycles out from between the crates. This keeps them out from inside each."""

import graphlib
import re
from pathlib import Path

import pytest

CRATES = sorted((Path(__file__).parents[2] / "crates").glob("*/src/lib.rs"))


def first_names(code, root):
    """What follows `root::` in each path, also inside braces."""
    for found in re.finditer(rf"(?<![\w:]){root}::(\w+|\{{[^;]*\}})", code):
        inner = found[1].removeprefix("{")
        while (flat := re.sub(r"\{[^{}]*\}", "", inner)) != inner:
            inner = flat
        yield from (re.match(r"\s*(\w*)", part)[1] for part in inner.split(","))


@pytest.mark.parametrize("lib", CRATES, ids=lambda lib: lib.parent.parent.name)
def test_the_top_modules_of_a_crate_have_no_cycle(lib):
    root = lib.read_text()
    homes = {module: module for module in re.findall(r"\bmod (\w+);", root)}
    for module, names in re.findall(r"\buse (?:crate::|self::)?(\w+)::([^;]+);", root):
        if homes.get(module) == module:
            homes = dict.fromkeys(re.findall(r"\w+", names), module) | homes
    uses = {}
    for file in lib.parent.rglob("*.rs"):
        module = file.relative_to(lib.parent).parts[0].removesuffix(".rs")
        if module in homes and file.name != "tests.rs":
            code = re.sub(r"//.*", "", file.read_text().partition("#[cfg(test)]\nmod tests {")[0])
            used = {homes[name] for name in first_names(code, "crate") if name in homes}
            uses.setdefault(module, set()).update(used - {module})
    graphlib.TopologicalSorter(uses).prepare()
