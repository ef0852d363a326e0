"""`salto new` writes plugins that install, and work, outside this checkout."""

import site
import subprocess
import sys
import sysconfig
import venv

import pandas as pd
import pytest

from salto.cli.main import main
from salto.registry.registry import COMPONENT_KINDS

COMMAND_TEST_SOURCE = """
from salto.cli.main import main

def test_commands():
    assert main("check --system my-system --set n=24".split()) == 0
    components = "--system my-system --encoder my-encoder --propagator my-propagator --set n=24 --set horizon=0.7"
    assert main(f"run {components} --trajectories 48 --iterations 5 --steps 8 --out results".split()) == 0
"""


def test_new_plugins_install_pass_their_tests_and_run(tmp_path):
    # A new environment, which imports torch and SALTO from the current one to avoid downloading them.
    environment = tmp_path / "environment"
    venv.create(environment)
    paths = sysconfig.get_paths("venv", vars={"base": str(environment), "platbase": str(environment)})
    site_lines = [f"import site; site.addsitedir({directory!r})\n" for directory in site.getsitepackages()]
    (tmp_path / paths["purelib"] / "parent-environment.pth").write_text("".join(site_lines))

    def run_python(*arguments):
        command = [f"{paths['scripts']}/python", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    for kind in COMPONENT_KINDS:
        assert main(["new", kind, f"my-{kind}", "--out", str(tmp_path / kind)]) == 0
    run_python(
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        *(f"./{kind}" for kind in COMPONENT_KINDS),
    )
    assert subprocess.run([sys.executable, "-c", "import salto_my_system"], capture_output=True).returncode

    # The commands run in the same process as the plugins' tests, because importing torch is slow.
    (tmp_path / "test_commands.py").write_text(COMMAND_TEST_SOURCE)
    assert "4 passed" in run_python("-m", "pytest", *COMPONENT_KINDS, "test_commands.py")
    estimated, truth = (pd.read_csv(tmp_path / "results" / f"{name}.csv") for name in ("sources", "simulated-sources"))
    assert estimated.x[0] == pytest.approx(truth.x[0], abs=0.1)
    assert (tmp_path / "results" / "report.html").is_file()


@pytest.mark.parametrize("name", ["../up", 'a"b', "Heat", "1st", "two\n", "a--b", "burgers", "pde", "encoders"])
def test_malformed_or_used_name_is_rejected(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "system", name]) == 1
    assert "name" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_nonempty_output_directory_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text("mine")
    assert main(["new", "system", "heat", "--out", str(tmp_path)]) == 1
    assert "isn't empty" in capsys.readouterr().err
    assert (tmp_path / "pyproject.toml").read_text() == "mine"
