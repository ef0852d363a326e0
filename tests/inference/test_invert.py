import itertools
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto import SaltoError
from salto.errors import use_command_line_syntax
from salto.inference.iteration import Status
from salto.inference.mcmc.kernel import ConvergenceCriteria

ONE_SOURCE = [(2.2, 4.1, 1.4)]


def get_parameters(result):
    return result.sources[["x", "y", "intensity"]].to_numpy()


@pytest.fixture(scope="module")
def readings(small_model, sensor_table, simulate_readings):
    return simulate_readings(small_model, sensor_table, {"one": ONE_SOURCE})


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_interacting_sources_are_recovered_strongest_first(small_model, simulate_readings, count):
    sensors = [(x, y, t) for x in np.arange(0.3, 6, 1.05) for y in np.arange(0.2, 6, 1.05) for t in (0.3, 1.5)]
    truth = [(6.25, 0.8, 2.0), (2.0, 1.5, 1.6), (4.0, 3.9, 1.2), (1.4, 4.4, 0.8)][:count]
    estimate = salto.invert(
        small_model, simulate_readings(small_model, sensors, {"a": truth}, sigma=1e-3), count, progress=False
    )
    assert get_parameters(estimate) == pytest.approx(np.array(truth), abs=0.02)
    assert estimate.verdicts == {"a": "found"}


def test_the_solver_agrees_and_the_classical_adjoint_does_not(small_model, readings):
    lifted, solver, linear = (
        salto.invert(small_model, readings, method=name, progress=False) for name in ("lifted", "solver", "linear")
    )
    assert get_parameters(lifted) == pytest.approx(get_parameters(solver), abs=1e-3)
    assert abs(get_parameters(linear)[0, 2] - 1.4) > 0.3 and linear.verdicts == {"one": "not_explained"}


def test_a_tiny_source_is_found(small_model, sensor_table, simulate_readings):
    estimate = salto.invert(
        small_model, simulate_readings(small_model, sensor_table, {"a": [(2.2, 4.1, 1e-4)]}, sigma=1e-7), progress=False
    )
    assert get_parameters(estimate)[0] == pytest.approx((2.2, 4.1, 1e-4), rel=0.01)


def test_the_solver_corrects_a_poor_model_within_its_budget(small_model, poor_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"a": ONE_SOURCE}, sigma=1e-3)
    reference, uncorrected, corrected = (
        salto.sample(model, readings, solver_runs=runs, progress=False)
        for model, runs in ((small_model, 64), (poor_model, 0), (poor_model, 40))
    )
    ends = ["intensity_low", "intensity_high", "x_low", "x_high"]
    width = float((reference.sources["intensity_high"] - reference.sources["intensity_low"]).iloc[0])
    assert (uncorrected.sources[ends] - reference.sources[ends]).abs().max(axis=None) > width
    assert (corrected.sources[ends] - reference.sources[ends]).abs().max(axis=None) < 0.12 * width
    assert uncorrected.results["a"].solver_runs == 0 < corrected.results["a"].solver_runs <= 40


def test_mirror_images_are_both_reported(small_model, simulate_readings):
    line = [(x, 3.0, t) for x in (0.5, 2, 3.5, 5) for t in (0.5, 1, 1.5)]
    readings = simulate_readings(small_model, line, {"a": [(2.5, 4.2, 1.5)]})
    estimate, posterior = (
        salto.invert(small_model, readings, progress=False),
        salto.sample(small_model, readings, progress=False),
    )
    assert sorted(estimate.modes["y"]) == pytest.approx([1.8, 4.2], abs=0.1)
    assert estimate.verdicts == posterior.verdicts == {"a": "ambiguous"}
    assert float((posterior.draws.posterior["y"] % (2 * math.pi) > 3).mean()) == pytest.approx(0.5, abs=0.06)
    assert salto.invert(small_model, readings, solver_runs=1, progress=False).verdicts == {"a": "ambiguous"}
    narrowed = salto.sample(small_model, readings, prior={"y": (3, 0.5)}, progress=False)
    assert narrowed.verdicts == {"a": "found"} and get_parameters(narrowed)[0, 1] == pytest.approx(4.2, abs=0.1)


def test_known_sites(small_model, readings):
    posterior = salto.sample(small_model, readings, sites=[(1.0, 1.0), (2.2, 4.1), (2.6, 4.0)], progress=False)
    assert get_parameters(posterior)[0] == pytest.approx(ONE_SOURCE[0], abs=0.02)
    assert posterior.sources["x_low"][0] == posterior.sources["x_high"][0] == pytest.approx(2.2)


def test_a_source_at_the_last_site_is_not_its_own_alternative_mode(small_model, sensor_table, simulate_readings):
    sites = [(1.0, 1.0), (2.2, 4.1), (3.6, 3.0), (4.4, 3.4)]
    readings = simulate_readings(
        small_model, sensor_table, {str(case): [(*sites[-1], 1.5), (*sites[-2], 0.9)] for case in range(12)}
    )
    assert set(salto.invert(small_model, readings, 2, sites=sites, progress=False).verdicts.values()) == {"found"}


def test_an_interval_across_a_periodic_boundary_is_narrow(small_model, sensor_table, simulate_readings):
    row = salto.sample(
        small_model, simulate_readings(small_model, sensor_table, {"a": [(0.0, 3.0, 1.5)]}, sigma=0.01), progress=False
    ).sources.iloc[0]
    assert row["x_low"] < row["x"] < row["x_high"] < row["x_low"] + 0.1
    assert min(row["x"], 2 * math.pi - row["x"]) < 0.05


def test_draws_lie_about_the_estimate_when_the_prior_crosses_a_periodic_boundary(small_model, readings):
    posterior = salto.sample(small_model, readings, prior={"x": (5, 2.5)}, samples=100, progress=False)
    assert float(posterior.draws["posterior"]["x"].median()) == pytest.approx(ONE_SOURCE[0][0], abs=0.02)


def test_offsets_do_not_count_towards_a_relative_noise(small_model, readings):
    shifted = readings.assign(value=readings["value"] + 10 * readings["x"])
    plain, offset = (
        salto.invert(small_model, each, noise="2%", offsets=True, progress=False).summary["cases"][0]["chi_square"]
        for each in (readings, shifted)
    )
    assert offset == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize("with_sigma", [True, False])
def test_intervals_cover_the_truth(small_model, sensor_table, simulate_readings, with_sigma):
    truth = np.random.default_rng(1).uniform((0.3, 0.3, 0.1), (6, 6, 2.9), (40, 3))
    readings = simulate_readings(
        small_model, sensor_table, {str(index): [source] for index, source in enumerate(truth)}
    )
    table = salto.sample(
        small_model, readings if with_sigma else readings.drop(columns="sigma"), samples=300, progress=False
    ).sources
    low, high = (table[[f"{name}_{end}" for name in ("x", "y", "intensity")]].to_numpy() for end in ("low", "high"))
    assert 0.9 <= ((low <= truth) & (truth <= high)).mean() <= 0.99


def test_verdicts(small_model, sensor_table, simulate_readings, readings):
    other = salto.train(
        "reaction-diffusion",
        settings={"n": 20, "width": 0.7, "diffusivity": 0.2},
        trajectories=16,
        channels=1,
        progress=False,
    )
    cases = pd.concat(
        [
            simulate_readings(
                small_model, sensor_table, {"quiet": [(1, 1, 0)], "huge": [(2.2, 4.1, 6)], "edge": [(2.2, 4.1, 3.01)]}
            ),
            simulate_readings(other, sensor_table, {"other physics": ONE_SOURCE}),
            readings[:2].assign(case="too few"),
        ]
    )
    assert salto.invert(small_model, cases, progress=False).verdicts == {
        "quiet": "nothing_detected",
        "huge": "not_explained",
        "edge": "at_edge",
        "other physics": "not_explained",
        "too few": "ambiguous",
    }


def test_unconverged_sampling_gives_no_answer(small_model, readings, tmp_path):
    config = salto.InferenceConfig(convergence=ConvergenceCriteria(max_draws_per_ess=0))
    posterior = salto.sample(small_model, readings, samples=5000, progress=False, config=config)
    assert posterior.verdicts == {"one": "not_converged"}
    assert posterior.results["one"].posterior.status == Status.MAX_STEPS
    assert posterior.sources.empty and posterior.modes.empty and not posterior.summary["cases"][0]["sources"]
    posterior.save(tmp_path)
    assert "<img" not in (tmp_path / "report.html").read_text()


def test_noise_from_an_option_or_inferred(small_model, readings):
    without_sigma = readings.drop(columns="sigma")
    given, absolute, relative, inferred = (
        salto.invert(small_model, table, noise=noise, progress=False).summary["cases"][0]
        for table, noise in ((readings, None), (without_sigma, 0.008), (without_sigma, "1%"), (without_sigma, None))
    )
    assert absolute["chi_square"] == pytest.approx(given["chi_square"] / 4, rel=1e-3)
    assert relative["chi_square"] == pytest.approx(
        given["chi_square"] * 0.4**2 / readings["value"].pow(2).mean(), rel=1e-3
    )
    assert inferred["inferred_sigma"] == pytest.approx(0.004 * (given["chi_square"] / 24) ** 0.5, rel=1e-3)


def test_missing_readings_are_left_out_and_cases_do_not_affect_each_other(
    small_model, sensor_table, simulate_readings, readings
):
    incomplete = readings.assign(value=readings["value"].mask(readings.index % 5 == 0))
    batched = salto.invert(
        small_model,
        pd.concat([incomplete, simulate_readings(small_model, sensor_table, {"other": [(5, 5, 1)]})]),
        progress=False,
    )
    assert batched.summary["readings_left_out"] == 6 and batched.summary["cases"][0]["readings"] == 21
    assert get_parameters(batched)[:1] == pytest.approx(
        get_parameters(salto.invert(small_model, incomplete.dropna(), progress=False)), abs=2e-4
    )


def test_values_are_read_about_an_unsteady_reference(burgers_model, simulate_readings):
    readings = simulate_readings(
        burgers_model, [(x, t) for x in (1, 2.5, 3, 4) for t in (0.35, 0.9)], {"a": [(2.3, 0.7)]}, sigma=1e-4
    )
    assert salto.invert(burgers_model, readings, progress=False).sources.loc[
        0, ["x", "intensity"]
    ].tolist() == pytest.approx([2.3, 0.7], abs=2e-3)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"value": np.nan}, {}, "every reading is missing"),
        ({"sigma": 0.0}, {}, "sigma is 0"),
        ({"x": 7.0}, {}, r"row \d+: the sensor at x = 7, .* is outside the domain"),
        ({"t": 3.0}, {}, r'more than 1.5 horizons .*"horizon": 2.01'),
        ({"t": -1.0}, {}, "before the release"),
        ({"field": "salt"}, {}, "no field 'salt'"),
        ({}, {"prior": {"x": (1, 2, 3)}}, "give a .low, high. pair"),
        ({}, {"release": 2}, "release=2: "),
        ({}, {"format": {}}, "salto.Format"),
        ({}, {"count": 5}, "count=5: "),
        ({}, {"noise": "-1%"}, "noise='-1%': "),
        ({}, {"method": "magic"}, "method='magic': "),
        ({}, {"prior": {"intensity": (1, 9)}}, "max_intensity"),
        ({}, {"prior": {"depth": (1, 2)}}, "only x, y, intensity"),
        ({}, {"release": (1, 0)}, r"release=\(1.0, 0.0\): "),
    ],
)
def test_bad_input_names_its_cause(small_model, readings, change, options, message):
    with pytest.raises(SaltoError, match=message):
        salto.invert(small_model, readings.assign(**change), progress=False, **options)


def test_the_adjoint_may_first_be_used_in_inference_mode(small_model, sensor_table):
    adjoint, fields = (
        small_model.adjoint(sensor_table),
        small_model.system.source.field(torch.tensor(ONE_SOURCE, dtype=torch.float64)),
    )
    with torch.inference_mode():
        anomalies = adjoint(fields)
    torch.testing.assert_close(anomalies, small_model.adjoint(sensor_table)(fields))


@pytest.mark.parametrize(("count", "sigma"), [(2, 3e-4), (3, 1e-3)])
def test_the_mirror_image_of_several_sources_is_always_a_mode(small_model, simulate_readings, count, sigma):
    line = [(x, math.pi, t) for x in np.arange(0.3, 6, 0.78) for t in (0.3, 0.7, 1.1, 1.5)]
    random = np.random.default_rng(count)
    truth = random.uniform((0, 0.5, 0.6), (6.28, 1.3, 2), (12, count, 3))
    truth[..., 1] = math.pi + truth[..., 1] * random.choice([-1, 1], (12, count))
    readings = simulate_readings(small_model, line, {str(case): event for case, event in enumerate(truth)}, sigma=sigma)
    estimate = salto.invert(small_model, readings, count, progress=False)
    assert set(estimate.verdicts.values()) == {"ambiguous"}
    for case, modes in estimate.modes.groupby("case"):
        events = modes[["x", "y", "intensity"]].to_numpy().reshape(-1, count, 3)
        # Reflection in the sensors' line is an exact symmetry, so the reflection of a mode is a mode too.
        orders = np.array(list(itertools.permutations(range(count))))
        differences = (events[:, None, orders] - events[:, None] * (1, -1, 1) + math.pi) % (2 * math.pi) - math.pi
        errors = np.abs(differences).max(3)  # (modes, reflected modes, orders, parameters)
        if count == 2:
            assert errors[1:, 0].max(-1).min() < 0.1, case
        else:  # three close sources trade intensity along a flat valley, on which any mode may be the best
            assert errors[..., :2].max(-1).min() < 0.15, case
    draws = salto.sample(small_model, readings[readings["case"] == "0"], count, samples=300, progress=False).draws
    assert float(np.sin(draws.posterior["y"]).sum("source").mean()) == pytest.approx(0, abs=0.25)


def test_an_error_names_its_parameter_as_the_caller_spells_it(small_model, readings):
    with pytest.raises(SaltoError, match=r"^solver_runs=-1: ") as raised:
        salto.invert(small_model, readings, solver_runs=-1)
    assert raised.value.parameter == "solver_runs"
    with use_command_line_syntax(), pytest.raises(SaltoError, match=r"^--solver-runs -1: "):
        salto.invert(small_model, readings, solver_runs=-1)


def test_a_pickled_result_holds_no_model_and_can_be_saved(small_model, readings, tmp_path):
    posterior = salto.sample(small_model, readings, samples=100, progress=False)
    payload = pickle.dumps(posterior)
    assert not re.search(rb"salto\.(lift|forward|dynamics)|salto_reaction", payload)
    copy = pickle.loads(payload)
    copy.save(tmp_path)
    assert copy.summary == posterior.summary
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "sources.csv"), posterior.sources)


def test_a_strong_source_seen_by_few_sensors_without_sigma_is_not_an_all_clear(small_model, simulate_readings):
    sensors = [(1.5, 3.5, 1.5), (3.0, 3.4, 1.5), (1.6, 4.9, 1.5), (2.9, 4.8, 1.5)]
    readings = simulate_readings(small_model, sensors, {"a": ONE_SOURCE}).drop(columns="sigma")
    estimate = salto.invert(small_model, readings, progress=False)
    assert estimate.verdicts == {"a": "ambiguous"} and "too few independent readings" in estimate.results["a"].reason


@pytest.mark.parametrize("count", [1, "auto"])
def test_readings_of_exactly_zero_without_sigma_detect_nothing(small_model, sensor_table, count):
    posterior = salto.sample(small_model, sensor_table.assign(value=0.0), count, samples=100, progress=False)
    assert posterior.verdicts == {"0": "nothing_detected"}
    assert count != "auto" or posterior.results["0"].count_probabilities == [1, 0, 0, 0]


def test_python_lists_keep_double_precision(small_model, sensor_table):
    adjoint, fields = (
        small_model.adjoint(sensor_table),
        small_model.system.source.field(torch.tensor(ONE_SOURCE, dtype=torch.float64)),
    )
    assert torch.equal(adjoint(fields.tolist()), adjoint(fields))
