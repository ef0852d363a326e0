"""Reading simulations that are already on disk, from NetCDF or NumPy files."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.lift.design import MAX_SOURCES, concatenate_events
from salto.lift.stored_runs import StoredRuns
from salto.runtime.devices import require_memory

type PathLike = str | os.PathLike[str]

_SUFFIXES = (".nc", ".nc4", ".cdf", ".npz")
_TIME_NAMES = ("t", "time", "times")
_STATES = "states"


def read_simulations(paths: PathLike | Sequence[PathLike], system: System) -> StoredRuns:
    """Read files, or directories of files, that each hold one run or several, at the same times."""
    files = [
        file
        for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
        for file in _list_files(Path(path))
    ]
    if not files:
        raise SaltoError("The list of simulations is empty.", "simulations")
    require_memory(
        4 * sum(file.stat().st_size for file in files), torch.device("cpu"), "Reading the simulations", "Give fewer."
    )
    parts = []
    for file in files:
        try:
            parts.append(_convert_variables(_load_variables(file, system), system, str(file)))
        except SaltoError as error:
            raise SaltoError(f"{file}: {error}", "simulations") from None
        times = parts[0].times
        if parts[-1].times.shape != times.shape or not torch.allclose(parts[-1].times, times, rtol=1e-5, atol=0):
            raise SaltoError(f"{file} has other times than {files[0]}. All runs must share them.", "simulations")
    events, labels = (
        concatenate_events(system, [part.events for part in parts]),
        [each for part in parts for each in part.labels],
    )
    return StoredRuns(events, times, torch.cat([part.states for part in parts]), labels)


def _list_files(path: Path) -> list[Path]:
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]
    if not files or not files[0].is_file() or files[0].suffix.lower() not in _SUFFIXES:
        raise SaltoError(f"{path} is not a .nc or .npz file, or a directory of such files.", "simulations")
    return files


def _load_variables(file: Path, system: System) -> dict[str, np.ndarray]:
    """The arrays by name. Named dimensions are put in the order of run, time and then the coordinates."""
    try:
        if file.suffix.lower() == ".npz":
            with np.load(file) as archive:
                return dict(archive)
        dataset = xr.load_dataset(file, decode_times=False, decode_timedelta=False)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SaltoError(f"the file cannot be read ({str(error).splitlines()[0]})") from None
    dimensions = {str(name).casefold(): name for name in dataset.dims}
    spatial = [dimensions[name] for name in system.grid.coordinates if name in dimensions]
    if len(spatial) == len(system.grid.coordinates):
        dataset = dataset.sortby([name for name in spatial if name in dataset.coords]).transpose(..., *spatial)
    variables = {str(name): np.asarray(value) for name, value in dataset.attrs.items()}
    for name, variable in dataset.variables.items():
        time = [dimensions[each] for each in _TIME_NAMES if dimensions.get(each) in variable.dims]
        runs = [each for each in variable.dims if str(each).casefold() in ("run", "runs", "case", "simulation")]
        variables[str(name)] = variable.transpose(*runs, *time, ...).to_numpy() if runs else variable.to_numpy()
    return variables


def _find_array(variables: Mapping[str, np.ndarray], *names: str) -> np.ndarray:
    """The first of `names` that is present. Letter case matters only where it distinguishes two arrays."""
    folded = {name.casefold(): name for name in variables}
    for name in names:
        if (found := name if name in variables else folded.get(name.casefold())) is not None:
            if variables[found].dtype.kind not in "fiu":
                raise SaltoError(f"{found!r} must hold numbers, not {variables[found].dtype}.")
            return variables[found]
    raise SaltoError(f"there is no {' or '.join(map(repr, names))} among {', '.join(variables) or 'its arrays'}.")


def _convert_variables(variables: Mapping[str, np.ndarray], system: System, label: str) -> StoredRuns:
    domain, family = system.grid, system.source
    times = torch.tensor(
        _find_array({name: each for name, each in variables.items() if name not in domain.fields}, *_TIME_NAMES).astype(
            float
        )
    )
    if times.ndim != 1 or len(times) < 3 or times[0] != 0 or not (times.diff() > 0).all():
        raise SaltoError("the times must be at least three numbers that increase from 0.")
    states = _gather_states(variables, system, len(times))
    # In NetCDF, `x` is usually the grid's coordinate, so a source's position has a prefix.
    columns = [_find_array(variables, f"source_{name}", name) for name in family.names]
    for name, column in zip(family.names, columns, strict=True):
        if (
            column.size != columns[family.intensity_index].size
            or column.size % len(states)
            or column.size > MAX_SOURCES * len(states)
        ):
            raise SaltoError(
                f"the parameter {name!r} has shape {column.shape}, but needs one value for each of {len(states)} runs "
                f"and up to {MAX_SOURCES} sources. If that name is the grid's coordinate, add 'source_{name}'."
            )
    events = torch.tensor(np.stack([column.reshape(len(states), -1) for column in columns], axis=-1).astype(float))
    is_absent = events[..., family.intensity_index].nan_to_num(0) == 0
    events[is_absent] = family.get_bounds(events)[0].index_fill(0, torch.tensor(family.intensity_index), 0)
    events = events.gather(1, is_absent.byte().argsort(dim=1, stable=True)[..., None].expand_as(events))
    states = torch.where(domain.inside, states, system.initial_state().to(states))  # obstacles are often masked
    labels = [f"{label}, run {index}" if len(states) > 1 else label for index in range(len(states))]
    is_valid = events.isfinite().flatten(1).all(1) & states.isfinite().flatten(1).all(1)
    if not is_valid.all():
        raise SaltoError(f"run {int(is_valid.byte().argmin())} has missing or infinite values. Remove that run.")
    return StoredRuns(events, times, states, labels)


def _gather_states(variables: Mapping[str, np.ndarray], system: System, time_count: int) -> torch.Tensor:
    """The states (runs, times, *state_shape), from one array for each field or from `states`."""
    field_count, *shape = system.grid.state_shape
    if field_count > 1 and not any(name.casefold() == _STATES for name in variables):
        arrays, shapes = [_find_array(variables, name) for name in system.grid.fields], [(time_count, *shape)]
    else:
        arrays = [_find_array(variables, _STATES, *system.grid.fields[: field_count == 1])]
        shapes = [(time_count, field_count, *shape), *[(time_count, *shape)] * (field_count == 1)]
    for array in arrays:
        if not any(expected in (array.shape, array.shape[1:]) for expected in shapes) or array.shape != arrays[0].shape:
            expected = ", ".join(map(str, shapes[-1]))
            raise SaltoError(
                f"the states have shape {array.shape}, but the system needs (runs, {expected}) or ({expected})."
            )
    fields = [
        torch.tensor(array.astype(float)).reshape(-1, time_count, field_count // len(arrays), *shape)
        for array in arrays
    ]
    return torch.cat(fields, dim=2)
