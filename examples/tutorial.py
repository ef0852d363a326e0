"""From a system to a posterior: docs/tutorial.md in Python."""

import numpy as np
import pandas as pd

import salto

model = salto.train("reaction-diffusion", settings={"dimensions": 1, "n": 64}, trajectories=100)
model.save("line.salto")

# Five stations, each read four times. The readings are simulated with the nonlinear solver.
stations = {"a": 0.5, "b": 1.8, "c": 3.1, "d": 4.4, "e": 5.7}
sensors = pd.DataFrame([{"sensor": name, "x": x, "t": t} for name, x in stations.items() for t in (0.2, 0.6, 1, 1.5)])
truth = pd.DataFrame({"x": [2.2, 4.0], "intensity": [1.6, 0.9]})
readings = model.predict(sensors, truth, method="solver").drop(columns="anomaly")
readings["value"] += np.random.default_rng(0).normal(0, 0.005, len(readings))
readings["sigma"] = 0.005

posterior = salto.sample(model, readings, count="auto")
print(posterior.summary["cases"][0]["count_probabilities"])
print(posterior.sources)
posterior.save("line-results")
