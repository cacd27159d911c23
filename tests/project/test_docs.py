"""The examples and the links in the README and the docs.

Each page runs from top to bottom in an empty folder that holds `fixtures/` and `models/`. Its `sh`
and `python` blocks must succeed, and its `console` blocks must print what they show, where a line
of `...` stands for any lines. A block under `<!-- not run: reason -->` only has its flags checked.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(<!-- not run: .+ -->\n+)?```(sh|console|python)\n((?:.*\n)*?)```$", re.MULTILINE
)
COMMAND = re.compile(r"^(?:\$ )?splashdown ([a-z]+)([^#|;&\n]*)", re.MULTILINE)
REACHES_OUT = re.compile(r"\w://|\b(?:pip|cargo|maturin|apt-get|git|curl) ")
LINK = re.compile(r"\]\((?!\w+://)([^)#]*)(?:#([^)]*))?\)")
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@each_page
def test_every_flag_exists(page, splashdown):
    help_of = functools.cache(lambda command: splashdown(command, "--help").stdout)
    for _, _, text in BLOCK.findall(page.read_text()):
        for command, rest in COMMAND.findall(text.replace("\\\n", " ")):
            flags = set(re.findall(r" (--[\w-]+)", rest))
            assert flags <= set(re.findall(r"--[\w-]+", help_of(command))), f"{command}{rest}"


@each_page
def test_the_examples_run(page, splashdown, fixtures, tmp_path):
    for folder in (fixtures, ROOT / "models"):
        shutil.copytree(folder, tmp_path / folder.name)
    env = os.environ | {"PATH": f"{splashdown.binary.parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*command, statuses=(0,)):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=tmp_path, env=env, timeout=600, check=False, **streams)
        assert done.returncode in statuses, f"{command[-1]}\n{done.stdout}"
        return done.stdout

    blocks = [(kind, text) for skip, kind, text in BLOCK.findall(page.read_text()) if not skip]
    python = [text for kind, text in blocks if kind == "python"]
    for kind, text in blocks:
        if kind == "sh":
            assert not REACHES_OUT.search(text), f"mark it as not run:\n{text}"
            run("bash", "-ec", text)
        elif kind == "console":
            for command, shown in re.findall(
                r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE
            ):
                assert not REACHES_OUT.search(command), f"mark it as not run:\n{text}"
                printed = run("bash", "-c", command, statuses=(0, 1, 2))
                assert re.fullmatch(pattern_of(shown), printed), f"{command}\n{printed}"
    if python:
        assert not REACHES_OUT.search("".join(python)), "mark what needs a network as not run"
        run(sys.executable, "-c", "".join(python))


@pytest.mark.parametrize("page", sorted({*ROOT.glob("*.md"), *PAGES}), ids=lambda page: page.stem)
def test_every_link_resolves(page):
    for path, anchor in LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in LINK.findall(prose_of(ROOT / "README.md"))}
    assert set(ROOT.glob("docs/*.md")) <= linked


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def pattern_of(shown):
    lines = shown.splitlines()
    return "".join(r"(?:.*\n)*" if line == "..." else rf"{re.escape(line)} *\n" for line in lines)
