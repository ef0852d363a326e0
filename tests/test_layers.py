"""Each package imports only from itself and from the packages before it, and never from a plugin."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import salto

ROOT = Path(salto.__file__).parent
PACKAGE_ORDER = (
    "errors",
    "runtime",
    "registry",
    "domain",
    "sources",
    "dynamics",
    "observation",
    "parameters",
    "lift",
    "forward",
    "inference",
    "io",
    "report",
    "api",
    "conformance",
    "reproduction",
    "cli",
)
# The root package loads its names lazily, from packages up to this one.
LAST_EXPORTED_PACKAGE = "conformance"


def find_imports(source, package):
    """Yield the absolute name of everything that a module of `package` imports, at any depth of nesting."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_violations(source, package):
    allowed = PACKAGE_ORDER[: PACKAGE_ORDER.index(package.split(".")[1]) + 1]
    for name in find_imports(source, package):
        root, target, *_ = [*name.split("."), None]
        layer = target if target in PACKAGE_ORDER else LAST_EXPORTED_PACKAGE
        if root.startswith("salto_") or (root == "salto" and layer not in allowed):
            yield name


def test_every_module_belongs_to_a_listed_package():
    names = {path.relative_to(ROOT).parts[0] for path in ROOT.rglob("*.py")}
    assert {name.removesuffix(".py") for name in names} == {*PACKAGE_ORDER, "__init__", "__main__"}


@pytest.mark.parametrize("layer", PACKAGE_ORDER)
def test_a_package_imports_only_earlier_packages(layer):
    violations = [
        (str(path.relative_to(ROOT)), name)
        for path in (ROOT / layer).rglob("*.py")
        for name in find_violations(
            path.read_text(encoding="utf-8"), ".".join(path.parent.relative_to(ROOT.parent).parts)
        )
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from salto.lift.adjoint import Adjoint", ["salto.lift.adjoint.Adjoint"]),
        ("import os, salto.lift.adjoint as adjoint", ["salto.lift.adjoint"]),
        ("from salto import domain, lift", ["salto.lift"]),
        ("from salto import Model", ["salto.Model"]),
        ("import salto", ["salto"]),
        ("from ...lift import adjoint", ["salto.lift.adjoint"]),
        ("from ... import observation", ["salto.observation"]),
        ("def load_plugin():\n    import salto_burgers.system", ["salto_burgers.system"]),
        ("if TYPE_CHECKING:\n    from salto_encoders import cnn", ["salto_encoders.cnn"]),
        ("from . import solver\nfrom ..system import System\nimport salto.errors\nimport torch", []),
        ('"""\nfrom salto.cli import main\n"""', []),
    ],
)
def test_the_checker_reports_exactly_the_forbidden_imports(source, expected):
    assert list(find_violations(source, "salto.dynamics.checks")) == expected
