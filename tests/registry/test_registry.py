import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from salto.errors import SaltoError, use_command_line_syntax
from salto.registry import hooks
from salto.registry.spec import resolve_component

HOOK_TEMPLATE = (
    "from salto import Component, hookimpl\n@hookimpl\ndef {hook}():\n    return [Component({name!r}, {factory!r})]\n"
)
FAULTY_PLUGINS = {
    "crashing": "raise ImportError('no such library')",
    "exiting": "raise SystemExit(3)",
    "misspelt": HOOK_TEMPLATE.format(hook="salto_system", name="typo", factory="os:getcwd"),
    "unmarked": "def salto_systems():\n    return []",
    "duplicate": HOOK_TEMPLATE.format(hook="salto_systems", name="burgers", factory="os:getcwd"),
    "unimportable": HOOK_TEMPLATE.format(hook="salto_systems", name="unimportable", factory="absent_library:System"),
}


@pytest.fixture(scope="module")
def run_with_faulty_plugins(tmp_path_factory):
    site_directory = tmp_path_factory.mktemp("site")
    for name, code in FAULTY_PLUGINS.items():
        (site_directory / f"{name}_plugin.py").write_text(code)
        (info := site_directory / f"salto_{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: salto-{name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[salto]\n{name} = {name}_plugin\n")

    def run_salto(*arguments):
        command = [sys.executable, "-m", "salto", *arguments]
        search_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search_path}
        return subprocess.run(command, env=environment, cwd=site_directory, capture_output=True, text=True)

    return run_salto


def test_faulty_plugins_are_listed_and_do_not_affect_others(run_with_faulty_plugins):
    listing = json.loads(run_with_faulty_plugins("plugins", "--json").stdout)
    reasons = {failure["plugin"]: failure["reason"] for failure in listing["failed"]}
    assert set(reasons) == {"crashing", "exiting", "misspelt", "unmarked"}
    assert "no such library" in reasons["crashing"] and "salto_system" in reasons["misspelt"]
    assert ("encoder", "cascade") in {(component["kind"], component["name"]) for component in listing["components"]}
    text = run_with_faulty_plugins("plugins").stdout
    assert "salto-crashing 1.0 failed to load: ImportError: no such library" in text and "registered by both" in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("burgers", ["salto-duplicate 1.0", "salto-pde"]),
        ("nothing", ["Available: ", "kolmogorov", "pip install", "'crashing' failed"]),
        ("unimportable", ["salto-unimportable 1.0 failed to load", "absent_library"]),
    ],
)
def test_unusable_component_name_reports_the_cause(run_with_faulty_plugins, name, expected):
    result = run_with_faulty_plugins("train", "--system", name, "--out", "model")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(part in result.stderr for part in expected), result.stderr


@pytest.mark.parametrize("arguments", [["plugins"], ["--help"], ["run", "--help"]])
def test_help_and_listing_do_not_import_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "salto", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "salto.cli.main" in imported
    assert not imported & {"torch", "pandas", "numpy"}


@pytest.mark.parametrize(
    ("command_line", "expected"), [(False, 'settings={"encoder.depth": ...}'), (True, "--set encoder.depth=...")]
)
def test_setting_type_error_uses_the_callers_syntax(command_line, expected):
    with use_command_line_syntax(command_line), pytest.raises(SaltoError) as error:
        resolve_component("encoder", lambda context, depth=3: None, {"depth": 2.5})
    assert expected in str(error.value)


def test_every_hook_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    names = [name for name in vars(hooks) if name.startswith("salto_")]
    assert names and all(name in manual for name in names)
