"""Write the model files in this directory, and their predictions. Run it with SALTO 0.1.0, which wrote format 1."""

import json
from pathlib import Path

import numpy as np

import salto

DIRECTORY = Path(__file__).parent
SENSORS = [[0.2, 0.0], [0.3, 0.35], [0.55, 1.0], [0.4, 1.3]]
SOURCES = [[0.3, 0.45], [0.45, 0.2]]
POINT_COUNT = 12


def advance_logistic(state, start, stop):
    """Solve u_t + 0.3 u_x = u (1 - u) on the unit circle in closed form."""
    grown = state / (state + (1 - state) * np.exp(start - stop))
    phases = np.exp(-0.6j * np.pi * np.arange(POINT_COUNT // 2 + 1) * (stop - start))
    return np.fft.irfft(np.fft.rfft(grown) * phases, POINT_COUNT)


def build_black_box(background):
    grid = salto.Grid([salto.Axis.circle(POINT_COUNT, 1.0)])
    source = salto.GaussianSource(grid, 0.15, 0.5)
    return salto.BlackBox(advance_logistic, grid, np.full(POINT_COUNT, background), source, 1.0)


UNSTEADY = {"n": 12, "viscosity": 0.5, "width": 1.0, "waves": 1, "time_step": 0.125}
STEADY = {"dimensions": 1, "n": 12, "width": 1.0}
CASES = {
    "cascade-low-rank": ("burgers", UNSTEADY, 1),
    "cascade-wavenumber": ("reaction-diffusion", STEADY, 1),
    "cnn-wavenumber": ("reaction-diffusion", STEADY | {"encoder.depth": 2}, 2),
    "mlp-dense": ("burgers", UNSTEADY, 6),
    "cascade-dense": (build_black_box(0.1), {}, 1),
    "cnn-low-rank": (build_black_box(0.0), {"encoder.depth": 1}, 2),
}


def predict_readings(model):
    return {
        method: model.predict(SENSORS, SOURCES, method)[["value", "anomaly", "model_error"]].to_numpy().tolist()
        for method in ("lifted", "linear")
    }


def train_model(name):
    (system, settings, channels), (encoder, propagator) = CASES[name], name.split("-", 1)
    options = {"trajectories": 16, "steps": 4, "iterations": 3, "check": False, "progress": False}
    return salto.train(system, settings=settings, encoder=encoder, propagator=propagator, channels=channels, **options)


if __name__ == "__main__":
    models = {name: train_model(name) for name in CASES}
    for name, model in models.items():
        model.save(DIRECTORY / f"{name}.salto")
    predictions = {name: predict_readings(model) for name, model in models.items()}
    (DIRECTORY / "predictions.json").write_text(json.dumps(predictions) + "\n")
