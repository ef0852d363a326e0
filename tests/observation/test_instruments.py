"""Which readings form one sensor's record."""

import numpy as np
import pandas as pd
import pytest

import salto
from salto import SaltoError
from salto.io.cases import build_case_batches

ANGLES = np.linspace(0, 9, 30)
TRACK = pd.DataFrame({"x": 3 + 1.5 * np.cos(ANGLES), "y": 3 + np.sin(ANGLES), "t": np.linspace(0.2, 1.5, 30)})


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", "one", 1), ("a", "two", 1), ("a", "three", 2)], [[2, 1]]),  # a renamed fixed sensor
        ([("a", "boat", 1), ("a", "boat", 2), ("a", "pier", 1), ("a", "pier", 1)], [[2, 2]]),
        ([("a", "boat", 1), ("a", "boat", 2), ("a", "ship", 1), ("a", "ship", 2)], [[2, 2]]),
        ([("a", "one", 1), ("a", "two", 2), ("b", "one", 2), ("b", "two", 3)], [[1, 1], [1, 1]]),
        ([("a", "one", 1), ("a", "one", 2), ("b", "one", 1), ("b", "two", 2)], [[2], [1, 1]]),
        ([("a", "one", 1), ("a", "two", 1), ("b", "one", 2), ("b", "two", 3)], [[2], [1, 1]]),
    ],
)
def test_a_sensor_moves_only_within_a_case(small_model, rows, expected):
    frame = pd.DataFrame(rows, columns=["case", "sensor", "x"]).assign(y=1.0, anomaly=0.1)
    frame["t"] = 0.25 * (1 + frame.groupby("case").cumcount())
    (batch,) = build_case_batches(salto.read_readings(frame), small_model, None, None, offsets=False)
    lengths = batch.observations.sum_by_sensor(batch.observations.weights)
    assert [sorted(row[row > 0].tolist(), reverse=True) for row in lengths] == expected


def test_a_moving_sensor_has_one_offset(small_model):
    readings = small_model.predict(TRACK.assign(sensor="drone"), [[2.4, 2.9, 1.3]]).drop(columns="anomaly")
    readings["value"] += 0.7
    estimate = salto.invert(small_model, readings, offsets=True, solver_runs=0, progress=False)
    assert estimate.sources.loc[0, ["x", "y", "intensity"]].tolist() == pytest.approx([2.4, 2.9, 1.3], abs=1e-3)


def test_offsets_of_an_unnamed_track_are_refused(small_model):
    with pytest.raises(SaltoError, match="give all the readings of a moving sensor one name"):
        salto.invert(small_model, TRACK.assign(value=0.1), offsets=True, progress=False)
