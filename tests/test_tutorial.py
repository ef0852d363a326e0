"""The manual's examples and commands work as they are written there, and its links resolve."""

import json
import re
import runpy
import shlex
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

from salto.cli.main import cli, main

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]


def extract_commands(page_path):
    """Return the arguments of each `salto` command on a page."""
    text = page_path.read_text(encoding="utf-8").replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"^ *(?:scripts/)?salto (.+)", text, re.MULTILINE)]


def extract_python_blocks(page_path):
    return re.findall(r"```python\n(.*?)```", page_path.read_text(encoding="utf-8"), re.DOTALL)


def read_prose(page_path):
    return re.sub(r"```.*?```", "", page_path.read_text(encoding="utf-8"), flags=re.DOTALL)


def extract_anchors(page_path):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.+)", read_prose(page_path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("script_name", "page_name"),
    [("tutorial.py", "tutorial.md"), ("py_pde_channel.py", "your-solver.md"), ("unknown_width.py", "your-solver.md")],
)
def test_quoted_example_equals_its_script(script_name, page_name):
    _docstring, code = (EXAMPLES_DIRECTORY / script_name).read_text(encoding="utf-8").split('"""\n\n', 1)
    assert code in extract_python_blocks(DOCS_DIRECTORY / page_name)


def test_tutorial_script_finds_both_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = runpy.run_path(str(EXAMPLES_DIRECTORY / "tutorial.py"))
    estimated = namespace["posterior"].sources[["x", "intensity"]].to_numpy()
    assert estimated == pytest.approx(np.array([[2.2, 1.6], [4.0, 0.9]]), abs=0.05)
    assert (tmp_path / "line-results" / "posterior.nc").exists()

    _, adjoint_example = extract_python_blocks(DOCS_DIRECTORY / "tutorial.md")
    exec(adjoint_example, namespace)
    expected = namespace["model"].predict(namespace["sensors"], [[3.0, 0.5]], "solver")["anomaly"]
    assert namespace["anomalies"][0].tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_tutorial_commands_find_simulated_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_model_options = ["--set", "n=64", "--set", "viscosity=0.2", "--set", "width=0.4", "--trajectories", "48"]
    for arguments in extract_commands(DOCS_DIRECTORY / "tutorial.md"):
        extra_options = small_model_options if arguments[0] in ("run", "train") else []
        assert main(arguments + extra_options) == 0, arguments
    expected = pd.read_csv("salto-results/simulated-sources.csv")[["x", "intensity"]].to_numpy()
    for output_directory in ("estimate", "posterior"):
        estimated = pd.read_csv(f"{output_directory}/sources.csv")[["x", "intensity"]].to_numpy()
        assert estimated == pytest.approx(expected, abs=0.05)
    assert json.loads(Path("posterior/summary.json").read_text())["cases"][0]["count_probabilities"]["1"] > 0.8


def test_source_family_example_recovers_all_parameters():
    posterior = runpy.run_path(str(EXAMPLES_DIRECTORY / "unknown_width.py"))["main"](trajectories=64)
    (source,) = posterior.sources.to_dict("records")
    assert source["verdict"] == "found"
    for name, expected in {"x": 2.4, "spread": 0.55, "intensity": 1.1}.items():
        assert source[name] == pytest.approx(expected, abs=0.01)
        assert expected - 0.02 < source[f"{name}_low"] < source[name] < source[f"{name}_high"] < expected + 0.02


def test_every_documented_command_parses():
    commands = [arguments for page_path in PAGE_PATHS for arguments in extract_commands(page_path)]
    assert len(commands) > 25
    parent = click.Context(cli, **cli.context_settings)  # a command caches the help option of its first context
    for name, *arguments in commands:
        command = cli.get_command(parent, name)
        assert command is not None, name
        command.make_context(name, arguments, parent)  # raises UsageError for an unknown, missing or invalid option


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda page_path: page_path.name)
def test_relative_links_resolve(page_path):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page_path)):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        if not target_path.exists() or (anchor and anchor not in extract_anchors(target_path)):
            broken_links.append(link)
    assert broken_links == []
