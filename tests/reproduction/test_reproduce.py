import json
from dataclasses import replace

import pandas as pd
import pytest

from salto import SaltoError
from salto.cli.main import main
from salto.inference.evaluation import EventFamily
from salto.reproduction import paper
from salto.reproduction.config import QUICK_WORKLOAD, ExperimentConfig
from salto.reproduction.measurements import Measurement
from salto.reproduction.output import PAGE_FILE, PartResult, write_results
from salto.reproduction.run import PARTS, Part, run_experiments
from salto.reproduction.tables import CAPTIONS

SETTINGS = {"dimensions": 1, "n": 24, "width": 0.6, "time_step": 0.2}
OPTIONS = ["--quick", "--system", "reaction-diffusion", *(f"--set={key}={value}" for key, value in SETTINGS.items())]
CONFIG = ExperimentConfig("reaction-diffusion", SETTINGS, workload=QUICK_WORKLOAD)
CUSTOM_SYSTEM = """
import numpy as np
import salto

def Cooling():
    grid = salto.Grid([salto.Axis.cells(16, 0.0, 40.0)])

    def step(u, start, stop):
        return u / (1 + u * (stop - start))

    return salto.BlackBox(step, grid, np.zeros(16), salto.GaussianSource(grid, 6.0, 1.0), 0.5)
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study")
    assert main(["reproduce", *OPTIONS, "--out", str(output_directory)]) == 0
    return output_directory


def read_table(output_directory, name):
    return pd.read_csv(output_directory / "tables" / f"{name}.csv", dtype={"model": str, "column": str})


def test_quick_mode_fills_every_table_and_figure(output_directory):
    page = (output_directory / PAGE_FILE).read_text()
    assert "Skipped" not in page
    assert "Omitted" not in page
    assert "Not yet run" not in page
    for name in CAPTIONS:
        rows = read_table(output_directory, name)
        assert len(rows)
        assert rows["value"].between(0, 1e9).all()
        assert rows["paper"].isna().all()  # changed settings are another problem
    figures = {path.stem.rpartition("-")[2] for path in (output_directory / "figures").iterdir()}
    assert figures >= {"rollout", "blocks", "posterior", "sensitivity", "landscape", "channels", "bands"}
    assert page.count("<img") == len(figures)


def test_every_published_value_has_a_measurement(output_directory):
    for tables in paper.PUBLISHED_TABLES.values():
        for name, models in tables.items():
            measured = set(read_table(output_directory, name)[["model", "column"]].itertuples(index=False, name=None))
            for model, columns in models.items():
                quick = model.replace("50", "16") if name != "channels" else "1"
                assert {(quick, column) for column in columns} <= measured


def test_only_both_constraints_make_small_sources_exact(output_directory):
    tiny = read_table(output_directory, "bands").query("column == 'tiny'").set_index("model")["value"]
    assert tiny["small lift"] < tiny["linear"] < 1
    assert tiny[["unconstrained", "centering only", "anchoring only"]].min() > 3 * tiny["small lift"]


def test_the_lift_inverts_as_the_solver_does(output_directory):
    top = read_table(output_directory, "intensity").query("column == 'top'").set_index("model")["value"]
    assert top["lifted"] == pytest.approx(top["solver"], abs=0.5)
    assert top["linear"] > 5 * top["lifted"]


def test_a_finished_run_is_loaded_from_checkpoints(output_directory, capsys):
    before = read_table(output_directory, "cost")
    assert main(["reproduce", *OPTIONS, "--out", str(output_directory), "--json"]) == 0
    printed = capsys.readouterr()
    assert "Part " not in printed.err
    assert [each["value"] for each in json.loads(printed.out) if each["table"] == "cost"] == pytest.approx(
        list(before["value"])
    )


def test_resumes_unless_the_options_changed(output_directory, tmp_path):
    (tmp_path / "models").symlink_to(output_directory / "models")
    calls = []

    def build_counting_part(name):
        def measure(experiment):
            calls.append(name)
            yield Measurement("cost", name, "calls", len(calls))
            if len(calls) == 2:
                raise KeyboardInterrupt

        return Part(name, measure)

    parts = [build_counting_part("first"), build_counting_part("second")]
    with pytest.raises(KeyboardInterrupt):
        run_experiments([CONFIG], tmp_path, parts)
    assert "Not yet run: second" in (tmp_path / PAGE_FILE).read_text()
    assert [each["value"] for each in run_experiments([CONFIG], tmp_path, parts)] == [1, 3]
    next((tmp_path / "parts").glob("*first*")).write_text("{")
    assert [each["value"] for each in run_experiments([CONFIG], tmp_path, parts)] == [4, 3]
    changed = replace(CONFIG, workload=replace(QUICK_WORKLOAD, cases=7))
    assert [each["value"] for each in run_experiments([changed], tmp_path, parts)] == [5, 6]


@pytest.mark.parametrize("change", [{"seed": 1}, {"training": {"encoder": "cnn"}}, {"settings": {"n": 32}}])
def test_each_option_is_in_the_key(change):
    assert replace(CONFIG, **change).compute_key() != CONFIG.compute_key()


def test_inapplicable_parts_are_skipped_for_a_black_box(tmp_path):
    file = tmp_path / "<b>own.py"
    file.write_text(CUSTOM_SYSTEM)
    config = ExperimentConfig(f"{file}:Cooling", training={"encoder": "mlp", "iterations": 0}, workload=QUICK_WORKLOAD)

    def sample_distant_pair(experiment):
        yield experiment.sample_events("distant", 1, EventFamily((0.5, 1.0), 2, (50.0, 60.0)))

    parts = [part for part in PARTS if part.name in ("single sources", "blocks", "small lift")]
    rows = run_experiments([config], tmp_path, [*parts, Part("far pairs", sample_distant_pair)])
    assert {each["model"] for each in rows} == {"solver", "lifted", "linear", "small lift"}
    page = (tmp_path / PAGE_FILE).read_text()
    assert "Omitted quadratic" in page
    assert "Skipped far pairs. The source family" in page
    assert "&lt;b&gt;own.py" in page
    key = config.compute_key()
    file.write_text(CUSTOM_SYSTEM + "\n# edited")
    assert config.compute_key() != key


def test_measurements_are_shown_with_published_values(tmp_path):
    result = PartResult([vars(Measurement("late", "lifted", "top", 0.12345, 0.1, 0.2))])
    write_results(
        tmp_path, [(ExperimentConfig("kolmogorov"), {"part": result}), (ExperimentConfig("=other"), {"part": result})]
    )
    assert "0.123 [0.1, 0.2] (paper: 6.6)" in (tmp_path / PAGE_FILE).read_text()
    assert list(read_table(tmp_path, "late")["system"]) == ["kolmogorov", "'=other"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--system", "nothing"], "nothing"), (["--set", "m=3"], "no setting 'm'"), (["--encoder", "none"], "none")],
)
def test_invalid_options_fail_before_any_output(options, message, tmp_path, capsys):
    assert main(["reproduce", *options, "--out", str(tmp_path / "study")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_output_path_must_be_a_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SaltoError, match="is a file"):
        run_experiments([CONFIG], tmp_path / "file")


def test_a_checkpoint_from_version_0_1_0_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("salto.reproduction.config.version", lambda _: "0.1.0")
    row = {"table": "rollout", "model": "lifted", "column": "error", "value": 12.5, "low": None, "high": None}
    checkpoint = {"cells": [row], "pictures": {}, "remarks": ["A stored note."], "seconds": 1.0}
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "reaction-diffusion-rollout-9616a4f252a6bc16.json").write_text(json.dumps(checkpoint))
    rows = run_experiments([CONFIG], tmp_path, [part for part in PARTS if part.name == "rollout"])
    assert [each["value"] for each in rows] == [12.5]
    assert "A stored note." in (tmp_path / PAGE_FILE).read_text()
