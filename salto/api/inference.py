"""From readings to sources: `invert` and `sample`."""

from collections.abc import Mapping
from typing import Literal

from salto.api.model import Model
from salto.api.request import InferenceRequest, Readings
from salto.api.results import Estimate, Posterior
from salto.errors import build_option_error
from salto.inference.config import InferenceConfig
from salto.io.format import Format
from salto.io.reading import TableLike
from salto.parameters.assembly import PriorLike


def invert(
    model: Model,
    readings: Readings,
    count: int = 1,
    *,
    method: str = "lifted",
    sensors: TableLike | None = None,
    format: Format = Format(),
    noise: float | str | None = None,
    proportional_noise: float | str | None = None,
    offsets: bool = False,
    drift: bool = False,
    prior: Mapping[str, PriorLike] | None = None,
    sites: TableLike | None = None,
    release: tuple[float, float] | None = None,
    solver_runs: int = 64,
    scheduler: str | None = None,
    seed: int = 0,
    progress: bool = True,
    config: InferenceConfig | None = None,
) -> Estimate:
    """Find the weighted least-squares estimate of the sources in each case.

    Args:
        model: A model from `train` or `load`.
        readings: A path, data frame or array of readings, or a list of them.
        count: The number of sources in each case, from 1 to 4.
        method: The forward map: `lifted`, `linear` (the classical adjoint), `quadratic` or `solver`.
        sensors: A table of positions by sensor name, for readings that have none.
        format: How to read the files.
        noise: One standard error for all readings, such as `0.02`, or `"1%"` of each case's root-mean-square anomaly.
            It replaces the `sigma` column. With neither, the noise level is inferred. `"per-sensor"` infers a level for
            each sensor.
        proportional_noise: A share of each reading's anomaly, such as `"5%"`, that is added in quadrature to its sigma.
        offsets: Whether each sensor has an unknown constant offset.
        drift: Whether each sensor has an unknown offset that changes at an unknown constant rate.
        prior: By parameter name: a fixed value, a narrower `(low, high)` range, a torch or SciPy distribution, a text
            such as `"lognormal:1:2"`, or a `Prior`. With a distribution, the estimate maximizes the posterior density.
            Only the bounds of a `Prior` affect it.
        sites: A table of the only positions that a source can have.
        release: The earliest and latest release time, if that is unknown. The reference must be steady.
        solver_runs: The most runs of the true solver that may check and correct each case.
        scheduler: The address of a dask.distributed scheduler to distribute the cases over.
        seed: The seed of every random choice.
        progress: Whether to show progress on standard error.
        config: The algorithms and their tolerances.

    Returns:
        Each case's best fit, alternative modes and verdict.
    """
    request = InferenceRequest(
        count=count,
        method=method,
        sensors=sensors,
        format=format,
        noise=noise,
        proportional_noise=proportional_noise,
        offsets=offsets,
        drift=drift,
        prior=prior,
        sites=sites,
        release=release,
        solver_runs=solver_runs,
        scheduler=scheduler,
        seed=seed,
        progress=progress,
        config=config,
    )
    return request.run_inference(
        Estimate,
        model,
        readings,
        lambda inversion, _, executor: inversion.estimate_cases(executor),
        {"count": int(count)},
    )


def sample(
    model: Model,
    readings: Readings,
    count: int | Literal["auto"] = 1,
    *,
    samples: int = 1000,
    method: str = "lifted",
    sensors: TableLike | None = None,
    format: Format = Format(),
    noise: float | str | None = None,
    proportional_noise: float | str | None = None,
    offsets: bool = False,
    drift: bool = False,
    prior: Mapping[str, PriorLike] | None = None,
    sites: TableLike | None = None,
    release: tuple[float, float] | None = None,
    solver_runs: int = 64,
    scheduler: str | None = None,
    seed: int = 0,
    progress: bool = True,
    config: InferenceConfig | None = None,
) -> Posterior:
    """Sample the joint posterior of the sources in each case.

    Args:
        model: A model from `train` or `load`.
        readings: A path, data frame or array of readings, or a list of them.
        count: The number of sources in each case, from 1 to 4. With `"auto"`, each case is sampled at the most
            probable count from 0 to 3.
        samples: The least effective sample size of each parameter, from 100 to 100,000.
        method: As for `invert`.
        sensors: As for `invert`.
        format: As for `invert`.
        noise: As for `invert`.
        proportional_noise: As for `invert`.
        offsets: As for `invert`.
        drift: As for `invert`.
        prior: As for `invert`. A range is a uniform prior. The default is uniform over the source family's bounds.
        sites: As for `invert`. They have equal prior probabilities.
        release: As for `invert`. The prior is uniform over this range.
        solver_runs: As for `invert`.
        scheduler: As for `invert`.
        seed: The seed of every random choice. A case's random numbers depend only on this and on its name.
        progress: As for `invert`.
        config: As for `invert`.

    Returns:
        Each case's best fit, verdict, 95% intervals and draws.
    """
    if not 100 <= samples <= 100_000:
        raise build_option_error("samples", samples, "must be from 100 to 100,000.")
    request = InferenceRequest(
        count=1 if count == "auto" else count,
        method=method,
        sensors=sensors,
        format=format,
        noise=noise,
        proportional_noise=proportional_noise,
        offsets=offsets,
        drift=drift,
        prior=prior,
        sites=sites,
        release=release,
        solver_runs=solver_runs,
        scheduler=scheduler,
        seed=seed,
        progress=progress,
        config=config,
    )
    return request.run_inference(
        Posterior,
        model,
        readings,
        lambda inversion, names, executor: inversion.sample_cases(
            names, samples, executor, infer_count=count == "auto"
        ),
        {"count": count if count == "auto" else int(count), "samples": samples},
    )
