"""Training under a budget, beside two alternatives that use the solver directly.

    python benchmarks/few_runs.py FILE.py:NAME [--budgets 60 200]

SciPy's `RBFInterpolator` gets the whole budget, as single sources over the training range, and is fitted to one
layout's readings. `least_squares` starts from the centre of the bounds, and its runs are counted for each case.
"""

import argparse

import numpy as np
import torch
from harness import print_row
from ordinary_solvers import add_noise, build_problem, compute_relative_norms, get_matrix
from scipy.interpolate import RBFInterpolator
from scipy.optimize import least_squares
from scipy.stats import qmc

import salto

INVERTED_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("system")
    parser.add_argument("--budgets", type=int, nargs="+", default=[60, 200])
    arguments = parser.parse_args()
    print_row("budget", "lifted, %", "RBF, %", "runs a case: invert", "least_squares", "break-even cases", header=True)
    for budget in arguments.budgets:
        model = salto.train(arguments.system, budget=budget, progress=False)
        family, (sensors, sources) = model.system.source, build_problem(model.system)
        exact, solver = model.predict(sensors, sources, "solver"), model.forward_map(sensors, "solver")
        low, high = np.transpose([each.training or each.bounds for each in family.parameters])

        def solve_sources(points: np.ndarray, solver=solver, low=low, high=high) -> np.ndarray:
            return solver(torch.tensor(low + (high - low) * points)[:, None]).cpu().numpy()

        design, expected = qmc.Halton(len(low), seed=0).random(budget), get_matrix(exact)
        interpolator = RBFInterpolator(design, solve_sources(design), kernel="quintic")
        interpolated = interpolator((sources[family.names].to_numpy() - low) / (high - low))
        predictions = (get_matrix(model.predict(sensors, sources)), interpolated)
        errors = [100 * float(np.median(compute_relative_norms(each - expected, expected))) for each in predictions]
        readings = add_noise(exact, INVERTED_COUNT)
        own_runs = np.mean(
            [case["solver_runs"] for case in salto.invert(model, readings, progress=False).summary["cases"]]
        )
        fits = [
            least_squares(
                lambda point, row=row: solve_sources(point[None])[0] - row,
                np.full(len(low), 0.5),
                bounds=(0, 1),
                ftol=1e-4,
            )
            for row in readings["anomaly"].to_numpy().reshape(INVERTED_COUNT, -1)
        ]
        fit_runs = np.mean([fit.nfev + len(low) * fit.njev for fit in fits])
        print_row(budget, *errors, float(own_runs), float(fit_runs), int(np.ceil(budget / (fit_runs - own_runs))))


if __name__ == "__main__":
    main()
