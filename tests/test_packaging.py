"""SALTO as users install it: outside the checkout, from a wheel or a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import salto

ROOT = Path(__file__).parents[1]


def run_process(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_project(path):
    return tomllib.loads(path.read_text())["project"]


@pytest.mark.parametrize(
    "path",
    [
        ROOT / "pyproject.toml",
        *sorted(ROOT.glob("plugins/*/pyproject.toml")),
        *sorted(ROOT.glob("systems/*/pyproject.toml")),
    ],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_requirements_have_only_lower_bounds(path):
    project = read_project(path)
    requirement_lists = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    restricted = [
        text
        for requirements in requirement_lists
        for text in requirements
        if any(specifier.operator != ">=" for specifier in Requirement(text).specifier)
    ]
    assert restricted == (["numpy<2"] if project["name"] == "salto-escnn" else [])
    assert project["requires-python"] == ">=3.12"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_finds_a_source(origin, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "models", "salto-results"))
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    if origin == "wheel":
        run_process(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("salto_pde-*.whl")
    else:
        for git_arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
        ):
            run_process("git", *git_arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run_process(*pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", requirement)
    shutil.rmtree(source)

    settings = {"n": 48, "viscosity": 0.2, "width": 0.5, "time_step": 1 / 32}
    model = salto.train("burgers", settings=settings, trajectories=16, channels=1, progress=False)
    sensors = [(x, t) for x in (1, 2.5, 3, 4) for t in (0.4, 1)]
    model.predict(sensors, [(2.3, 0.7)], "solver").assign(sigma=1e-3).to_csv(tmp_path / "readings.csv")
    # A directory of links to the dependencies substitutes for a new environment, without reinstalling torch.
    (tmp_path / "dependencies").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "salto" not in path.name:
            (tmp_path / "dependencies" / path.name).symlink_to(path)
    paths = [str(tmp_path / "site"), str(tmp_path / "dependencies")]
    salto_command = [sys.executable, "-S", tmp_path / "site" / "bin" / "salto"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    version_output = run_process(*salto_command, "--version", cwd=tmp_path, env=environment)
    assert version_output == f"salto {read_project(ROOT / 'pyproject.toml')['version']}\n"
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    command_line = "run --system burgers --readings readings.csv --trajectories 32 --channels 1 --figures 0"
    run_process(*salto_command, *command_line.split(), *options, cwd=tmp_path, env=environment)
    sources = pd.read_csv(tmp_path / "salto-results" / "sources.csv")
    assert sources.loc[0, ["x", "intensity"]].tolist() == pytest.approx([2.3, 0.7], abs=5e-3)
