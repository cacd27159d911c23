"""The command and Python have the same options, and messages spell each as its caller does."""

import inspect
import re
import typing
from pathlib import Path

import pytest
import splashdown as sd
from splashdown import _model, _options

CRATES = Path(__file__).parents[2] / "crates"
TABLE = CRATES / "base/src/options.rs"
NAMED = re.findall(r'^ +[A-Z_]+: "(.*)", "(.*)";$', TABLE.read_text(), re.MULTILINE)
FLAGS = {
    line.split()[0]: set(line.split()[1:])
    for line in (CRATES / "cli/src/flags_snapshot.txt").read_text().splitlines()
}
FUNCTIONS = {
    "convert": [sd.convert],
    "average": [sd.average],
    "verify": [sd.verify],
    "diff": [sd.diff],
    "history": [sd.history],
    "encode": [sd.Model, sd.Model.encode_files],
    "decode": [sd.Model, sd.Model.decode_files],
    "roundtrip": [sd.Model, sd.Model.roundtrip],
    "sample": [sd.Model, sd.Model.sample],
    "dataset": [sd.Model, sd.dataset],
    "train": [sd.train],
}


def keywords(*functions):
    found = set()
    for function in functions:
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                found |= typing.get_args(parameter.annotation)[0].__annotations__.keys()
            else:
                found.add(name)
    return found


def test_no_library_spells_a_flag_itself():
    for file in CRATES.glob("*/src/**/*"):
        if file.suffix in (".rs", ".toml") and file != TABLE and CRATES / "cli" not in file.parents:
            code = re.sub(r"(?m)^\s*(//|# ).*", "", file.read_text())
            assert not re.findall(r"(?<![-\w])--[a-z][-a-z]*|\w+=(?:True|False)", code), file


def test_a_command_and_its_function_both_have_each_option_that_messages_name():
    assert len(NAMED) > 30
    for spelling, in_python in NAMED:
        flag = re.search(r"-[-a-z]+", spelling)[0]
        call, keyword = re.match(r"(?:(\w+)\()?(\w+)", in_python).groups()
        commands = [name for name in ([call] if call else FUNCTIONS) if flag in FLAGS[name]]
        assert any(keyword in keywords(*FUNCTIONS[name]) for name in commands), spelling


@pytest.mark.parametrize(
    ("flags", "options", "said", "raised"),
    [
        ([], {}, "--force replaces", "`force=True` replaces"),
        (["--no-scan"], {"scan": False}, "--no-scan with", "`scan=False` with"),
        (["--max-shard-size=1MB"], {"max_shard_size": "1MB"}, "--to safet", '`to="safet'),
    ],
)
def test_each_face_hears_its_own_spelling(
    splashdown, fixtures, tmp_path, flags, options, said, raised
):
    source, taken = fixtures / "orbax/tiny", tmp_path / "taken.npz"
    taken.touch()
    assert said in splashdown("convert", source, taken, *flags, status=2).stderr
    with pytest.raises((ValueError, FileExistsError), match=raised):
        sd.convert(source, taken, **options)


@pytest.mark.parametrize("command", ["convert", "average", "verify", "diff", "history"])
def test_a_function_has_every_flag_of_its_command(command):
    only_printing = {"--help", "--json", "--html"} | (
        {"--force"} if command == "history" else set()
    )
    # `history` takes `--step` only to refuse it, and the others are aliases or Python's variables.
    elsewhere = {"--format", "--output", "--connections"} | (
        {"--step"} if command == "history" else set()
    )
    flags = {flag for flag in FLAGS[command] - only_printing - elsewhere if flag.startswith("--")}
    names = {flag[2:].removeprefix("no-").replace("-", "_") for flag in flags}
    assert names - keywords(*FUNCTIONS[command]) == set()


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return set().union(*map(choices, typing.get_args(annotation)))


@pytest.mark.parametrize(
    ("command", "flag", "annotation"),
    [
        ("convert", "--preset", _options.Preset),
        ("convert", "--to", _options.Format),
        ("convert", "--normalize", _options.RuleOptions.__annotations__["normalize"]),
        ("encode", "--normalize", _model.Normalization),
        ("encode", "--posterior", _model.Posterior),
        ("encode", "--precision", sd.Model.__init__.__annotations__["precision"]),
        ("sample", "--sampler", _model.SampleOptions.__annotations__["sampler"]),
    ],
)
def test_pythons_choices_are_the_commands(splashdown, command, flag, annotation):
    refusal = splashdown(command, flag, "?", status=2).stderr
    listed = re.search(r"possible values: (.*)\]", refusal)[1]
    assert choices(annotation) == set(listed.split(", "))


def test_convert_takes_the_spellings_of_the_other_commands(splashdown, fixtures, tmp_path):
    splashdown("convert", fixtures / "orbax/tiny", "-o", tmp_path / "out", "--format=safetensors")
    assert sd.open(tmp_path / "out").format == "safetensors"
