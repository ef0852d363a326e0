"""docs/api.md is current, and the docstrings that it is generated from are complete."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import griffe
import pytest

import salto

generator = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "generate_api_reference.py")))
EXPORTS = generator.load_exports()


def find_documentation_faults(export):
    """Return a message for each missing docstring, undocumented or untyped parameter, and variadic parameter."""
    faults = []
    for definition in [export, *(generator.get_public_members(export) if export.is_class else [])]:
        if not definition.docstring:
            faults.append(f"{definition.path} has no docstring")
        elif generator.has_public_signature(definition):
            for parameter in generator.get_parameters(definition):
                if parameter.kind in (griffe.ParameterKind.var_positional, griffe.ParameterKind.var_keyword):
                    faults.append(f"{definition.path} has the variadic parameter {parameter.name}")
                elif parameter.annotation is None:
                    faults.append(f"{definition.path} has no type for {parameter.name}")
                elif parameter.name not in generator.get_described_names(definition):
                    faults.append(f"{definition.path} does not describe {parameter.name}")
    return faults


def test_committed_page_equals_generated_page():
    committed_page = generator.PAGE_PATH.read_text(encoding="utf-8")
    assert committed_page == generator.build_page(), "Run `python scripts/generate_api_reference.py`."


def test_page_has_one_section_for_each_export():
    assert sorted(re.findall(r"^### `(\w+)`$", generator.build_page(), re.MULTILINE)) == sorted(salto.__all__)


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export.name)
def test_export_documents_every_parameter(export):
    assert find_documentation_faults(export) == []


def test_incomplete_documentation_is_detected():
    source = '''
    class Solver:
        """A solver.

        Args:
            size: The size.
        """

        def __init__(self, size: int, order: int): ...

        def reset(self): ...

        def solve(self, state, **options: int):
            """Solve.

            Args:
                state: The state.
                **options: Anything.
            """
    '''
    with griffe.temporary_visited_module(source, docstring_parser="google") as module:
        assert find_documentation_faults(module["Solver"]) == [
            "module.Solver does not describe order",
            "module.Solver.reset has no docstring",
            "module.Solver.solve has no type for state",
            "module.Solver.solve has the variadic parameter options",
        ]
