import numpy as np
import pandas as pd
import pytest

import salto

CONFIG = salto.PlacementConfig(max_reading_count=256)


def test_placed_sensors_beat_random_ones_and_respect_the_region_and_the_existing_sensors(small_model):
    placed = salto.place(small_model, 5, progress=False, config=CONFIG)
    for seed in range(2):
        layout = np.column_stack([np.random.default_rng(seed).uniform(0, 6.28, (5, 2)), np.full(5, 1.5)])
        assert (
            placed.position_error
            < salto.place(small_model, 0, sensors=layout, progress=False, config=CONFIG).position_error
        )
    more = salto.place(
        small_model, 2, sensors=placed.sensors, region={"x": (1, 2)}, times=[0.5, 1.5], progress=False, config=CONFIG
    )
    assert more.sensors[:5].equals(placed.sensors) and more.sensors["x"][5:].between(1, 2).all()
    assert more.sensors["sensor"][5:].tolist() == ["placed-6"] * 2 + ["placed-7"] * 2
    assert more.position_error < placed.position_error


def test_a_layout_repeated_for_each_case_is_no_more_precise(small_model):
    layout = pd.DataFrame({"x": [1, 4, 1, 4], "y": [1, 1, 4, 4], "t": 1.5})
    once, twice = (
        salto.place(
            small_model, 0, sensors=pd.concat(layout.assign(case=case) for case in cases), progress=False, config=CONFIG
        )
        for cases in ("a", "ab")
    )
    assert twice.position_error == once.position_error and len(twice.sensors) == 4


def test_the_blind_zone_is_far_from_the_sensors(small_model):
    zones = salto.place(
        small_model, 0, sensors=[(1, 1, 1.5), (2, 1, 1.5), (1, 2, 1.5), (2, 2, 1.5)], progress=False, config=CONFIG
    ).blind_zones
    near, far = (zones[np.hypot(zones["x"] - at, zones["y"] - at) < 0.6]["position_error"] for at in (1.5, 4.6))
    assert far.min() > 5 * near.max()


def test_new_sensors_may_average_beside_existing_ones_of_any_kind(small_model):
    existing = pd.DataFrame({"x": [1, 4], "y": [1, 4], "t": 1.5, "x_end": [5, None], "y_end": [2, None]})
    options = {"noise": 0.01, "progress": False, "config": CONFIG}
    placed = salto.place(small_model, 2, sensors=existing, times=[1.0], duration=0.25, **options)
    assert placed.sensors["t_start"].fillna(-1).tolist() == [-1, -1, 0.75, 0.75]
    assert placed.sensors["x_end"].fillna(-1).tolist() == [5, -1, -1, -1]
    assessed = salto.place(small_model, 0, sensors=placed.sensors, **options)
    assert assessed.position_error == pytest.approx(placed.position_error, rel=1e-2)
    with pytest.raises(salto.SaltoError, match="duration=2: must be from 0 to the first reading time"):
        salto.place(small_model, 1, duration=2, **options)
