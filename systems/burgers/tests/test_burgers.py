import numpy as np
import pandas as pd
import pytest
import torch
from salto_burgers.system import Burgers
from scipy.io import loadmat

import salto
from salto.forward.tables.tabulated import TabulatedMap


def tabulate_single_sources(model, sensors, sources, predicted):
    """Return `predicted` with the anomalies of single-source cases computed by the interpolation tables."""
    single_sources = sources.drop_duplicates("case", keep=False)
    forward_map = model.forward_map(sensors)
    assert isinstance(forward_map, TabulatedMap)
    tabulated = forward_map(torch.tensor(single_sources[["x", "intensity"]].to_numpy().copy())[:, None])
    predicted = predicted.copy()
    predicted.loc[predicted["case"].isin(single_sources["case"]), "anomaly"] = tabulated.flatten().numpy()
    return predicted


def test_the_solver_matches_cole_hopf():
    system = Burgers()
    x, viscosity, time = system.grid.mesh()[0].numpy(), system.viscosity, 0.8
    # In the frame of the mean flow, u = -2 viscosity (log θ)_x and θ obeys the heat equation.
    wavenumbers = np.fft.rfftfreq(len(x), 1 / len(x))
    spectrum = np.fft.rfft(np.exp(np.cos(3 * x) / (6 * viscosity))) * np.exp(
        -(viscosity * wavenumbers**2 + 1j * wavenumbers) * time
    )
    exact = 1 - 2 * viscosity * np.fft.irfft(1j * wavenumbers * spectrum) / np.fft.irfft(spectrum)
    assert system.advance(system.initial_state()[None], 0, time)[0, 0].numpy() == pytest.approx(exact, abs=2e-6)


def test_the_solver_matches_the_published_solution(shared_directory):
    data = loadmat(shared_directory / "data" / "solutions" / "burgers.mat")
    solution = torch.as_tensor(data["usol"].real.T.copy())
    final = Burgers(length=16.0, viscosity=0.1, time_step=0.01).advance(solution[0][None, None], 0, data["t"].max())
    assert (final[0, 0] - solution[-1]).abs().max() < 1e-7


def test_the_tangent_passes_taylor_and_dot_tests():
    system, generator = Burgers(), torch.Generator().manual_seed(0)
    state, direction = system.initial_state(), system.source.field(torch.tensor([[2.0, 1.0]], dtype=torch.float64))
    tangent, base = system.tangent(state, direction, 0, 0.5), system.advance(state[None], 0, 0.5)
    remainders = [
        (system.advance(state + size * direction, 0, 0.5) - base - size * tangent).norm() for size in (1e-2, 1e-3, 1e-4)
    ]
    assert [float(remainders[0] / remainders[1]), float(remainders[1] / remainders[2])] == pytest.approx(
        [100, 100], rel=0.03
    )
    cotangent = torch.randn(direction.shape, generator=generator, dtype=torch.float64)
    assert float((system.adjoint(state, cotangent, 0, 0.5) * direction).sum()) == pytest.approx(
        float((cotangent * tangent).sum()), rel=1e-12
    )


def test_the_solver_matches_the_benchmark_extract(load_extract):
    assert load_extract("burgers").compute_solver_error(Burgers()) < 1e-3  # per cent


def test_the_default_model_meets_the_extract_targets_with_and_without_tables(burgers_model, load_extract):
    extract = load_extract("burgers")
    predicted = burgers_model.predict(extract.sensors, extract.sources)
    extract.assert_meets_targets(predicted)
    extract.assert_meets_targets(tabulate_single_sources(burgers_model, extract.sensors, extract.sources, predicted))


def test_inversion_recovers_the_strong_sources_of_the_extract(burgers_model, load_extract):
    extract = load_extract("burgers")
    sensors = extract.sensors[extract.sensors["sensor"].str.startswith("series")]
    truth = extract.sources[extract.sources["case"].str.startswith("top")].head(8)
    values = extract.anomalies + extract.reference
    readings = pd.concat(
        sensors.assign(case=case, value=values.loc[case, sensors["sensor"]].to_numpy()) for case in truth["case"]
    )
    estimated = salto.invert(burgers_model, readings, solver_runs=0, progress=False).sources
    columns = ["x", "intensity"]
    assert estimated[columns].to_numpy() == pytest.approx(truth[columns].to_numpy(), abs=2e-3)


def test_the_default_model_meets_the_full_benchmark_with_and_without_tables(
    burgers_model, shared_directory, score_predictions
):
    directory = shared_directory / "benchmark" / "burgers"
    predicted = burgers_model.predict(directory / "sensors.csv", directory / "sources.csv")
    score_predictions("burgers", predicted)
    sources = pd.read_csv(directory / "sources.csv")
    score_predictions("burgers", tabulate_single_sources(burgers_model, directory / "sensors.csv", sources, predicted))


@pytest.mark.parametrize("layout", ["series", "standard"])
def test_inversion_is_as_good_as_brute_force(burgers_model, shared_directory, layout):
    directory = shared_directory / "benchmark" / "burgers"
    readings = pd.read_csv(directory / f"readings-top-{layout}.csv")
    sensors, truth = readings[readings["case"] == "top-0"], pd.read_csv(directory / "sources.csv")

    def compute_chi_squares(sources):
        misfits = (burgers_model.predict(sensors, sources, "solver")["value"] - readings["value"]) / readings["sigma"]
        return misfits.pow(2).groupby(readings["case"]).sum()

    estimate = salto.invert(burgers_model, readings, progress=False)
    assert (
        compute_chi_squares(estimate.sources) <= compute_chi_squares(truth[truth["case"].isin(readings["case"])]) + 2
    ).mean() >= 0.95
