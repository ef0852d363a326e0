"""Scoring against the benchmark extracts in each system's `tests/benchmark/PROBLEM` directory.

An extract has the answers for all source families on the sensor layout `standard`, and for the family `top` also on
`series` and `late`. It keeps all 40 cases of each family, because the targets apply to medians over those. Cases and
sensors are named `FAMILY-INDEX` and `LAYOUT-INDEX`.

- `sensors.csv` and `sources.csv` are inputs of `salto predict`.
- `anomalies.csv` has the answers of a float64 solver on a finer grid, with one row per case and one
  column per sensor. Its row `reference` has the readings without a source.
- `targets.csv` has each family's maximum median relative error, in per cent, on the layout `standard`. The layout
  `series` is allowed twice as much. The column `late` is the target at 1.5 horizons, if there is one.
"""

import numpy as np
import pandas as pd
import pytest
import torch

SOLVER_CASES_PER_FAMILY = 5


def _strip_index(name):
    return name.rpartition("-")[0]


class BenchmarkExtract:
    def __init__(self, directory):
        self.sensors = pd.read_csv(directory / "sensors.csv")
        self.sources = pd.read_csv(directory / "sources.csv")
        self.anomalies = pd.read_csv(directory / "anomalies.csv", index_col="case")
        self.reference = self.anomalies.loc["reference"]
        self.anomalies = self.anomalies.drop("reference")
        self.targets = pd.read_csv(directory / "targets.csv", index_col="problem").iloc[0]

    def compute_errors(self, anomalies):
        """Return the relative L2 errors in per cent (case, layout) of `anomalies` (case, sensor), or NaN if unknown."""
        assert np.isfinite(anomalies.to_numpy()).all()
        expected = self.anomalies.loc[anomalies.index]
        differences = anomalies[expected.columns] - expected
        error, norm = (table.T.pow(2).groupby(_strip_index).sum(min_count=1).T for table in (differences, expected))
        return 100 * np.sqrt(error / norm)

    def assert_meets_targets(self, predictions):
        """Score a table from `Model.predict`."""
        anomalies = predictions.pivot(index="case", columns="sensor", values="anomaly")
        errors = self.compute_errors(anomalies.loc[self.anomalies.index])
        medians, targets = errors.groupby(_strip_index).median(), self.targets.drop("late")
        assert (medians.loc[targets.index, "standard"] <= targets).all(), medians
        assert medians.loc["top", "series"] <= 2 * targets["top"], medians
        if pd.notna(self.targets["late"]):
            assert medians.loc["top", "late"] <= self.targets["late"], medians

    def compute_solver_error(self, system):
        """Return the largest median error, in per cent, of the solver of `system` over all families and layouts."""
        cases = self.anomalies.groupby(_strip_index).head(SOLVER_CASES_PER_FAMILY).index
        sources = self.sources.set_index("case")
        fields = [system.source.field(torch.tensor(sources.loc[[case]].to_numpy().copy())).sum(0) for case in cases]
        states = system.initial_state() + torch.stack([torch.zeros_like(fields[0]), *fields])
        readings, start = {}, 0.0
        for stop, sensors in self.sensors.groupby("t"):
            states, start = system.advance(states, start, stop), stop
            for _, sensor in sensors.iterrows():
                values = states[:, 0]
                for name, axis in zip(system.grid.coordinates, system.grid.axes, strict=True):
                    weights = axis.interpolation(torch.tensor([sensor[name]], dtype=torch.float64))[0]
                    values = values.movedim(1, -1) @ weights
                readings[sensor["sensor"]] = (values[1:] - values[0]).numpy()
        anomalies = pd.DataFrame(readings, index=cases)
        return self.compute_errors(anomalies).groupby(_strip_index).median().max(axis=None)


@pytest.fixture
def load_extract(request):
    """Return a function that loads a problem's extract from beside the requesting test file."""
    return lambda problem: BenchmarkExtract(request.path.parent / "benchmark" / problem)
