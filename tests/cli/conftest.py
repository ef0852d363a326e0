import shutil

import pandas as pd
import pytest

from salto.cli.main import main


@pytest.fixture
def run_cli(capsys):
    """Run a command line in this process, and return its exit status, standard output and standard error."""

    def run_command_line(command_line):
        return main(command_line.split()), *capsys.readouterr()

    return run_command_line


@pytest.fixture
def run_command(run_cli, tmp_path, monkeypatch, small_model_file, sensor_table, simulate_readings, small_model):
    """`run_cli`, in a working directory that holds a model, sensors, sources and readings."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_model_file, "model")
    sensor_table.to_csv("sensors.csv", index=False)
    pd.DataFrame({"case": ["a", "b"], "x": [2, 4], "y": [3, 5], "intensity": [1, 2]}).to_csv("events.csv", index=False)
    simulate_readings(small_model, sensor_table, {"a": [(2, 3, 1)]}).to_csv("readings.csv", index=False)

    return run_cli
