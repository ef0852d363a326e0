"""posterior.nc: draws in the layout that ArviZ opens."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from salto.errors import SaltoError
from salto.inference.results import CaseResult
from salto.io.summary import SUMMARY_FORMAT
from salto.io.writing import POSTERIOR_FILE
from salto.parameters.layout import RELEASE_TIME

_EMPTY_SHAPE = (4, 4, 1)  # chains, draws and sources of a file with no case: ArviZ fails on zero chains or draws


def build_posterior_tree(results: Mapping[str, CaseResult], names: Sequence[str]) -> xr.DataTree:
    """Each parameter as (chain, draw, case, source), for the cases that have a posterior.

    All cases get the length of the longest chain. A shorter chain repeats each draw in proportion, which changes
    neither its distribution nor its effective sample size. A source that a case lacks is NaN.
    """
    draws = {
        case: each.posterior.draws.numpy() for case, each in results.items() if each.posterior and each.is_reportable
    }
    shapes = [events.shape[:3] for events in draws.values()] or [_EMPTY_SHAPE]
    chain_count, length, source_count = map(max, zip(*shapes, strict=True))
    values = np.full((len(names), chain_count, length, len(draws), source_count), np.nan)
    for index, events in enumerate(draws.values()):
        repeated = events[:, np.arange(length) * events.shape[1] // length]
        values[:, :, :, index, : events.shape[2]] = np.moveaxis(repeated, -1, 0)
    coordinates = {
        "chain": np.arange(chain_count),
        "draw": np.arange(length),
        "case": np.array(list(draws), dtype=str),
        "source": np.arange(1, source_count + 1),
    }
    variables = {name: (tuple(coordinates), part) for name, part in zip(names, values, strict=True)}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coordinates, {"inference_library": "salto"})})


def read_summary(directory: Path) -> dict[str, Any]:
    """Read `summary.json` from a directory that `sample` wrote."""
    path, hint = directory / "summary.json", "Give the directory that `salto sample` wrote."
    try:
        summary: dict[str, Any] = json.loads(path.read_bytes())
        if summary["format"] > SUMMARY_FORMAT:
            raise SaltoError(f"{path} has format {summary['format']}. Upgrade salto-pde to read it.", "posterior")
        is_complete = "model" in summary and all({"case", "verdict", "count"} <= set(each) for each in summary["cases"])
    except OSError as error:
        raise SaltoError(f"Cannot read {path}: {error.strerror}. {hint}", "posterior") from None
    except (ValueError, TypeError, KeyError):
        is_complete = False
    if not is_complete:
        raise SaltoError(f"{path} is damaged or not from SALTO. {hint}", "posterior")
    if not (directory / POSTERIOR_FILE).is_file():
        raise SaltoError(
            f"{directory} has no {POSTERIOR_FILE}, which `salto invert` does not write. {hint}", "posterior"
        )
    return summary


def read_draws(
    directory: Path, summary: Mapping[str, Any], source_names: Sequence[str], draw_count: int
) -> list[Tensor | None]:
    """Apply `extract_draws` to `posterior.nc` in `directory`."""
    path = directory / POSTERIOR_FILE
    try:
        with xr.open_dataset(path, group="posterior", engine="h5netcdf") as dataset:
            return extract_draws(dataset, summary, source_names, draw_count)
    except (OSError, ValueError, KeyError):
        message = f"{path} is damaged, or does not match the summary.json beside it. Run `salto sample` again."
        raise SaltoError(message, "posterior") from None


def extract_draws(
    dataset: xr.Dataset, summary: Mapping[str, Any], source_names: Sequence[str], draw_count: int
) -> list[Tensor | None]:
    """About `draw_count` evenly spaced events (draws, sources, parameters) for each case of `summary`.

    The entry of a case whose sampling did not converge is None. Raises `ValueError` or `KeyError` if the dataset lacks
    draws that the summary describes.
    """
    names, draws = [*source_names, *[RELEASE_TIME] * (RELEASE_TIME in dataset)], list[Tensor | None]()
    stride = max(1, dataset.sizes["chain"] * dataset.sizes["draw"] // draw_count)
    case_indices = {name: index for index, name in enumerate(dataset["case"].to_numpy().tolist())}
    if case_indices:
        thinned = dataset[names].isel(draw=slice(None, None, stride)).load().to_dataarray("parameter")
        values = torch.tensor(thinned.transpose("case", "chain", "draw", "source", "parameter").to_numpy())
    for case in summary["cases"]:
        if not case["count"]:
            draws.append(torch.zeros(1, 0, len(names), dtype=torch.float64))
        elif not case.get("sampling", {}).get("converged"):
            draws.append(None)
        else:
            index = case_indices[case["case"]]
            events = values[index, :, :, : case["count"]].flatten(0, 1)
            if events.shape[1] != case["count"] or not events.isfinite().all():
                raise ValueError(f"Case {case['case']!r} has no finite draws of {case['count']} sources.")
            draws.append(events)
    return draws
