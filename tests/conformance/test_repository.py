"""Every plugin in this repository passes the kit of third-party plugins, using only public names."""

import ast
from pathlib import Path

import pytest

import salto
from salto.registry.registry import get_registry

ROOT = Path(__file__).parents[2]
PACKAGES = sorted(ROOT.glob("plugins/*/salto_*")) + sorted(ROOT.glob("systems/*/salto_*"))
PACKAGE_NAMES = {package.name for package in PACKAGES}
# The UM-Bridge system needs a server, so its own tests run the kit.
ENTRIES = [
    e for e in get_registry().entries if e.component.factory.partition(".")[0] in PACKAGE_NAMES - {"salto_umbridge"}
]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.component.name)
def test_it_passes_the_kit(entry):
    report = salto.check(**{entry.kind: entry.component.name})
    report.require()
    assert {"dot test", "save and load"} <= {each.check for each in report.findings if each.status == "passed"}


def find_private_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("salto."))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "salto":
            yield from (each.name for each in node.names if node.module != "salto" or each.name not in salto.__all__)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "salto":
            yield from {node.attr} - set(salto.__all__)


def test_private_imports_are_recognised():
    source = "import salto.api.training\nfrom salto.lift import adjoint\nfrom salto import Grid, lift\nsalto.physics"
    assert list(find_private_imports(source)) == ["salto.api.training", "adjoint", "lift", "physics"]


@pytest.mark.parametrize("directory", [*PACKAGES, ROOT / "examples"], ids=lambda directory: directory.name)
def test_it_imports_only_public_names(directory):
    assert [
        (path.name, name) for path in directory.rglob("*.py") for name in find_private_imports(path.read_text())
    ] == []
