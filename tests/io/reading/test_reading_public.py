"""Public sensor logs, if the shared directory is present."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings, read_sensors, read_sources

SHARED = Path(__file__).resolve().parents[4] / "shared"
LOGS = SHARED / "data" / "sensor-logs"

pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="needs ../shared")


@pytest.mark.parametrize(
    ("file", "layout", "columns"),
    [
        ("dambreak_gauges_h.txt", {"skiprows": 2}, {f"G{i}": i for i in range(1, 7)}),
        ("seaside_Wavegage.txt", {"skiprows": 1}, {f"wg{i}": i + 2 for i in range(1, 5)}),
        ("nist_helium_14400_LC_SLV.csv", {"skiprows": 1, "delimiter": ","}, {f"Sensor #{i}": i for i in range(1, 9)}),
    ],
)
def test_logs_with_headers(file, layout, columns):
    expected = np.loadtxt(LOGS / file, **layout)
    frame = read_readings(LOGS / file, {"sensor": list(columns), "x": list(columns.values())})
    assert len(frame) == len(expected) * len(columns)
    for sensor, column in columns.items():
        record = frame[frame["sensor"] == sensor]
        np.testing.assert_array_equal(record[["t", "value"]], expected[:, [0, column]])
        assert set(record["x"]) == {column}


@pytest.mark.parametrize("columns", ["t,value", "t,buoy"])
def test_headerless_log_keeps_every_distinct_reading(columns):
    path, buoy = LOGS / "dart_32412_notide.txt", {"sensor": ["buoy"], "x": [0]}
    with pytest.raises(SaltoError, match="--columns"):
        read_readings(path, buoy)
    frame = read_readings(path, buoy, Format(columns=columns))
    np.testing.assert_array_equal(frame[["t", "value"]], pd.DataFrame(np.loadtxt(path)).drop_duplicates())


def test_benchmark_tables():
    readers = {"readings-*": read_readings, "sensors": read_sensors, "sources": lambda p: read_sources(p, ["x"])}
    for pattern, read in readers.items():
        paths = sorted(SHARED.glob(f"benchmark/*/{pattern}.csv"))
        assert paths
        for path in paths:
            frame, expected = read(path), pd.read_csv(path, dtype=str)
            for name in frame.columns.intersection(expected.columns):
                assert frame[name].equals(expected[name].astype(frame[name].dtype))


def test_methane_log_with_positions_in_degrees():
    directory = SHARED / "data" / "metec"
    expected = pd.read_csv(directory / "sensors.csv").set_index("sensor")
    origin = tuple(expected.loc["E", ["latitude", "longitude"]])
    format = Format(origin="2022-05-09T00:00-06:00", time_unit="min", geographic_origin=origin)
    frame = read_readings(directory / "methane_ppm.csv", expected[["latitude", "longitude"]], format)
    assert len(frame) == pd.read_csv(directory / "methane_ppm.csv", index_col="time").count().sum()
    assert frame["t"].min() == 0
    positions = frame.groupby("sensor")[["x", "y"]].first().loc[expected.index]
    np.testing.assert_allclose(positions, expected[["x", "y"]] - expected.loc["E", ["x", "y"]], atol=0.5)
