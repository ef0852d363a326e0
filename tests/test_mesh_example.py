"""The manual's scikit-fem example, with the default encoder."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "finite_element_mesh.py"


def test_the_example_finds_its_source():
    (estimate,) = runpy.run_path(str(EXAMPLE))["main"](trajectories=48).sources.to_dict("records")
    assert estimate["verdict"] == "found"
    assert [estimate[name] for name in ("x", "y", "intensity")] == pytest.approx([0.55, 0.3, 0.8], abs=0.02)


def test_the_manual_shows_the_example_as_it_is():
    assert EXAMPLE.read_text().partition('"""\n\n')[2] in (ROOT / "docs" / "meshes.md").read_text()
