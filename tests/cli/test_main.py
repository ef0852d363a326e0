"""Help, version, parsing and exit statuses."""

import dataclasses
import importlib.metadata
import os
import subprocess
import sys

import pytest

from salto.cli.library import build_format
from salto.cli.main import COMMAND_NAMES, cli
from salto.errors import build_option_error, format_option
from salto.io.format import Format

INVERT = "invert model --readings readings.csv --out results"


def parse_options(command_line):
    name, *arguments = command_line.split()
    return cli.get_command(None, name).make_context(name, arguments).params


def replace_plugins_callback(monkeypatch, error):
    def raise_error(**_):
        raise error()

    monkeypatch.setattr(cli.get_command(None, "plugins"), "callback", raise_error)


def test_version_is_that_of_the_distribution(run_cli):
    assert run_cli("--version") == (0, f"salto {importlib.metadata.version('salto-pde')}\n", "")


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_help_lists_the_command_and_all_its_options(run_cli, name):
    assert f"\n  {name} " in run_cli("-h")[1]
    status, output, errors = run_cli(f"{name} -h")
    assert (status, errors) == (0, "") and output.startswith(f"Usage: salto {name} ")
    flags = [flag for parameter in cli.get_command(None, name).params for flag in parameter.opts if flag[0] == "-"]
    assert flags and all(f"\n  {flag} " in output for flag in flags)


def test_help_completion_and_plugins_import_no_numerical_library():
    script = """
import os, sys
from salto.cli.main import COMMAND_NAMES, main

for arguments in (["--help"], ["--version"], ["plugins"], *([name, "--help"] for name in COMMAND_NAMES)):
    assert main(arguments) == 0
os.environ.update(_SALTO_COMPLETE="bash_complete", COMP_WORDS="salto run --system ", COMP_CWORD="3")
assert main([]) == 0
assert not (imported := {"torch", "numpy", "pandas"} & set(sys.modules)), imported
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "plain,burgers" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "Missing command"),
        ("options", "No such command 'options'"),
        ("new", "system, encoder, propagator"),
        ("evaluate", "MODEL"),
        ("train --out model", "--system"),
        ("train --out model --system", "requires an argument"),
        ("run --sys burgers", "--sys"),
        ("invert model --out results", "--readings"),
        (f"{INVERT} --count 5", "--count"),
        (f"{INVERT} --count auto", "--count"),
        (f"{INVERT} --release 1", "LOW:HIGH"),
        (f"{INVERT} --prior 1:2", "NAME=LOW:HIGH"),
        (f"{INVERT} --seed one", "--seed"),
        ("plugins \x1b[31m", "\\x1b[31m"),
    ],
)
def test_usage_error_prints_one_line_and_returns_2(run_cli, command_line, message):
    status, output, errors = run_cli(command_line)
    assert (status, output) == (2, "")
    assert message in errors and errors.endswith("--help`.\n") and len(errors.splitlines()) == 1


def test_salto_error_uses_command_line_syntax_and_returns_1(run_cli, monkeypatch):
    replace_plugins_callback(monkeypatch, lambda: build_option_error("solver_runs", 3, "too few."))
    assert run_cli("plugins") == (1, "", "salto: --solver-runs 3: too few.\n")
    assert format_option("solver_runs", 3) == "solver_runs=3"


def test_interrupt_prints_one_line_and_returns_130(run_cli, monkeypatch):
    replace_plugins_callback(monkeypatch, KeyboardInterrupt)
    status, _, errors = run_cli("plugins")
    assert status == 130 and errors.startswith("salto: interrupted") and len(errors.splitlines()) == 1


def test_unexpected_error_propagates(run_cli, monkeypatch):
    replace_plugins_callback(monkeypatch, EOFError)
    with pytest.raises(EOFError):
        run_cli("plugins")


@pytest.mark.parametrize("command_line", ["--help", "plugins", "plugins --json"])
def test_broken_pipe_is_silent_and_returns_0(command_line):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as closed_pipe:
        command = [sys.executable, "-m", "salto", *command_line.split()]
        result = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("separator", [" ", "="])
def test_negative_values_are_not_parsed_as_options(separator):
    options = parse_options(f"{INVERT} --release{separator}-1:0 --missing{separator}-999 --prior x=-2:-1")
    assert options["release"] == (-1, 0) and options["prior"] == {"x": (-2, -1)}
    assert build_format(options) == Format(missing=("-999",))


def test_settings_are_parsed_as_numbers_json_or_strings():
    settings = parse_options("check --set n=8 --set n=64 --set a=1e-3 --set b=[1,2] --set c=true --set d=x=y")[
        "settings"
    ]
    assert settings == {"n": 64, "a": 1e-3, "b": [1, 2], "c": True, "d": "x=y"} and type(settings["n"]) is int


@pytest.mark.parametrize(("argument", "expected"), [("", 1), ("--count 2", 2), ("--count auto", "auto")])
def test_sample_count_is_an_integer_or_auto(argument, expected):
    assert parse_options(f"sample model --readings readings.csv --out results {argument}")["count"] == expected


def test_every_format_field_is_an_option_with_the_same_default():
    options = parse_options(INVERT)
    assert {field.name for field in dataclasses.fields(Format)} <= options.keys()
    assert build_format(options) == Format()
