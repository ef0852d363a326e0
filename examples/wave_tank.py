"""Locate the piston of Hammack and Segur's (1978) wave tank from its gauges.

    python examples/wave_tank.py DIRECTORY [MODEL]

DIRECTORY contains Fig2bFixed.out to Fig2eFixed.out, from examples/notebooks/Hammack-Segur/ of the repository
WaterWavesModels/WaterWaves1D.jl. MODEL is trained and saved if it doesn't exist.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import salto

GAUGE_POSITIONS = {"b": 50.0, "c": 100.0, "d": 150.0, "e": 200.0}  # distance from the piston, in units of the depth


def read_gauge_files(data_directory: Path) -> pd.DataFrame:
    """Read the gauge files, whose columns are `t - x` and `1.5 η`, in units of the depth h and √(h/g)."""
    records = []
    for name, x in GAUGE_POSITIONS.items():
        retarded_time, scaled_elevation = np.loadtxt(data_directory / f"Fig2{name}Fixed.out", unpack=True)
        records.append(pd.DataFrame({"sensor": name, "x": x, "t": retarded_time + x, "value": scaled_elevation / 1.5}))
    return pd.concat(records, ignore_index=True)


def main(data_directory: Path, model_path: Path = Path("kdv.salto")) -> None:
    readings = read_gauge_files(data_directory)
    if not model_path.exists():
        salto.train("kdv").save(model_path)
    posterior = salto.sample(salto.load(model_path), readings)
    posterior.save("wave-tank")
    print(posterior.sources.T)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
