"""CF time series in NetCDF files: orthogonal, incomplete or ragged, with dimensions in any order."""

import io
import math
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from salto.errors import SaltoError, format_option
from salto.io.format import Format
from salto.io.reading.messages import check_size, format_list, format_rename, quote_text
from salto.io.reading.table import ALIASES, AVERAGE_NAMES, AXES, BAD_FLAG, DEGREE_UNIT, Table, normalize_heading

_DEFAULT_FILLS = {"i2": -32767, "i4": 1 - 2**31, "i8": 2 - 2**63, "u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_CF_ATTRIBUTES = {  # in order of precedence
    "sensor": {"cf_role": "timeseries_id|trajectory_id"},
    "t": {"standard_name": "time", "axis": "T", "units": ".* since .*"},
    "latitude": {"standard_name": "latitude", "units": "degrees?_?(north|N)"},
    "longitude": {"standard_name": "longitude", "units": "degrees?_?(east|E)"},
    **{axis: {"standard_name": f"projection_{axis}_coordinate", "axis": axis.upper()} for axis in AXES},
}
_AVERAGE_ROLES = (*AVERAGE_NAMES, "latitude_end", "longitude_end")
_TIME_UNITS = re.compile(r" *(\w+) +since +(-?\d+(?:[-/]\d+){0,2}(?:[ T]+\d[\d:.]*)?) *(.*)", re.IGNORECASE)


def _find_variable(name: str, dataset: xr.Dataset, role: str, format: Format) -> str | None:
    """Find the variable for `role` by option, or else by CF attribute, or else by name."""
    attrs = {str(label): variable.attrs for label, variable in dataset.variables.items()}
    if renamed := format.renamed.get(role):
        if renamed in attrs:
            return renamed
        if role not in (
            *_CF_ATTRIBUTES,
            *_AVERAGE_ROLES,
        ):  # the others may describe another table, which `Table` checks
            hint = f"Give its exact name in {format_rename(role, 'VARIABLE')}"
            raise SaltoError(f"{name}: no variable {quote_text(renamed)} among {format_list(attrs)}. {hint}.")
    bounds = {each.get("bounds") for each in attrs.values()}
    averages = {format.renamed.get(each, each) for each in _AVERAGE_ROLES if each != role}
    labels = [label for label in attrs if label not in bounds | averages]
    if role in ("t", *AXES):
        quantities = {label: f"{each.get('units')} {each.get('standard_name')}" for label, each in attrs.items()}
        labels = [label for label in labels if not DEGREE_UNIT.search(quantities[label])]
    aliases = ("time", "datetime", *ALIASES["datetime"], "date") if role == "t" else ALIASES.get(role, ())
    named = [label for key in (*aliases, role) for label in labels if normalize_heading(label) == key]
    if role in labels and role not in ("sensor", "t"):
        return role
    for key, pattern in _CF_ATTRIBUTES.get(role, {}).items():
        marked = [label for label in labels if re.fullmatch(pattern, str(attrs[label].get(key)))]
        marked = [label for label in named if label in marked][:1] or marked
        marked = [label for label in marked if dataset[label].size > 1] or marked[:1]
        if len(marked) > 1:
            raise SaltoError(f"{name}: {format_list(marked)} could each be {role}. Set {format_rename(role, 'NAME')}.")
        if marked:
            return marked[0]
    return next(iter(named), None)


def _find_measured_variable(name: str, dataset: xr.Dataset, roles: dict[str, str], format: Format) -> str:
    """Find the only time series that is not a coordinate, a flag or bounds."""
    attrs = [variable.attrs for variable in dataset.variables.values()]
    excluded = {word for each in attrs for word in f"{each.get('bounds')} {each.get('ancillary_variables')}".split()}
    series = [str(label) for label, array in dataset.items() if set(dataset[roles["t"]].dims) <= set(array.dims)]
    series = [label for label in series if label not in excluded and label not in roles.values()]
    if format.field not in series and len(series) != 1:
        hint = f"Choose one with {format_rename('value', 'VARIABLE')}"
        raise SaltoError(f"{name} has the time series {format_list(series) or 'none'}. {hint}.")
    return str(format.field) if format.field in series else series[0]


def _parse_attribute(value: Any) -> NDArray[Any]:
    return np.array(value.replace(",", " ").split(), dtype=float) if isinstance(value, str) else np.atleast_1d(value)


def _decode_values(array: xr.DataArray) -> xr.DataArray:
    """Unpack the values, with NaN for fill values and those outside the valid range. Strip the padding of text."""
    raw, attrs = array.values, array.attrs
    if raw.dtype.kind in "SUO":
        text = np.char.decode(raw, "utf-8") if raw.dtype.kind == "S" else raw.astype(str)
        return array.copy(data=np.char.strip(text))
    decoded = xr.decode_cf(xr.Dataset({"array": array.variable.to_base_variable()}), decode_times=False)["array"]
    is_fill = raw == _DEFAULT_FLOAT_FILL
    if "_FillValue" not in attrs and "_Unsigned" not in attrs:
        is_fill |= raw == _DEFAULT_FILLS.get(raw.dtype.str[1:], np.nan)
    limits = dict(zip(("valid_min", "valid_max"), _parse_attribute(attrs.get("valid_range", [])), strict=False)) | attrs
    for key, is_beyond in (("valid_min", np.less), ("valid_max", np.greater)):
        limit = _parse_attribute(limits.get(key, np.nan))
        if raw.dtype.kind == "f":
            is_fill |= is_beyond(raw, limit.astype(raw.dtype))
        elif limit.dtype.kind == "f":  # limits apply to the packed values only if they have the packed type
            is_fill |= is_beyond(decoded.values, limit.astype(np.result_type(decoded.dtype, np.float32)))
        else:
            dtype = f"u{raw.itemsize}" if attrs.get("_Unsigned") == "true" else np.result_type(raw, limit)
            is_fill |= is_beyond(raw.astype(dtype), limit.astype(dtype))
    return decoded.where(~is_fill) if is_fill.any() else decoded


def _mask_flagged_values(array: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
    """Replace with NaN the values whose ancillary flags have a meaning such as bad or fail (CF section 3.5)."""
    for label in dataset.variables.keys() & str(array.attrs.get("ancillary_variables")).split():
        flags = dataset[label].variable
        masks, values = (_parse_attribute(flags.attrs.get(key, [])) for key in ("flag_masks", "flag_values"))
        for index, meaning in enumerate(str(flags.attrs.get("flag_meanings")).split()):
            if BAD_FLAG.match(meaning):
                bits = flags.astype(int) & int(masks[index]) if len(masks) else flags
                is_valid = bits != values[index] if len(values) else bits == 0
                array = array.where(is_valid | (flags == flags.attrs.get("_FillValue", np.nan)))
    return array


def _expand_ragged_arrays(name: str, dataset: xr.Dataset) -> xr.Dataset:
    """Repeat each station's variables for its observations, and drop unused slots (CF sections 9.3.3 and 9.3.4)."""
    for label, variable in dataset.variables.items():
        if sample := variable.attrs.get("sample_dimension"):
            counts = _decode_values(dataset[label]).fillna(0).values.astype(int)
            check_size(name, int(counts.sum()), "readings")
            station, indices = variable.dims[0], np.repeat(np.arange(variable.size), counts)
        elif station := variable.attrs.get("instance_dimension"):
            sample, indices = variable.dims[0], _decode_values(dataset[label]).fillna(-1).values.astype(int)
        else:
            continue
        if station not in dataset.variables:
            dataset = dataset.assign_coords({station: range(dataset.sizes[station])})
        dataset = dataset.drop_vars([label]).load().isel({sample: np.flatnonzero(indices >= 0)})
        return dataset.isel({station: xr.DataArray(indices[indices >= 0], dims=[sample])})
    return dataset


def _decode_times(name: str, array: xr.DataArray, units: re.Match[str], format: Format) -> tuple[xr.DataArray, str]:
    """Return the times on the clock of their reference date, and its zone, which xarray can misread."""
    unit, reference, zone = units.groups()
    if format.origin is None or format.time_unit is None:
        options = f"{format_option('origin', f'{reference} {zone}'.strip())} {format_option('time_unit', unit)}"
        raise SaltoError(f"{name} has calendar times. Define t = 0 and the unit of t, for example with {options}.")
    attrs = {"units": f"{unit} since {reference}", "calendar": array.attrs.get("calendar", "standard")}
    values = array.fillna(array.max()).values  # cftime cannot decode NaN
    decoded = xr.decode_cf(xr.Dataset({"array": (array.dims, values, attrs)}))["array"]
    if decoded.dtype.kind != "M":
        raise SaltoError(f"{name} does not use the standard calendar. Convert its times to it.")
    return decoded.where(array.variable.notnull()), zone or format.time_zone or "UTC"


def _find_window_bounds(dataset: xr.Dataset, time: str, measured: list[str]) -> dict[str, xr.DataArray]:
    """Return t and t_start from the bounds of `time`, if the readings are means over them (CF section 7.3)."""
    attrs, names = dataset[time].attrs, "|".join(map(re.escape, ("time", time, *map(str, dataset[time].dims))))
    methods = [str(dataset[label].attrs.get("cell_methods")) for label in measured]
    is_mean = any(re.search(rf"\b({names}): +(\w+: +)*mean\b(?! +(within|over))", each) for each in methods)
    if not is_mean or attrs.get("bounds") not in dataset.variables:
        return {}
    bounds = _decode_values(dataset[attrs["bounds"]])
    vertex = set(bounds.dims) - set(dataset[time].dims)
    inherited = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    return {"t": bounds.max(vertex).assign_attrs(inherited), "t_start": bounds.min(vertex).assign_attrs(inherited)}


def read_netcdf(name: str, content: bytes, format: Format, kind: str) -> Table:
    engine, buffer = "scipy" if content.startswith(b"CDF") else "h5netcdf", io.BytesIO(content)
    dataset = xr.open_dataset(buffer, engine=engine, mask_and_scale=False, decode_times=False, decode_coords=False)
    dataset = _expand_ragged_arrays(name, dataset)
    keys = ["case", "field", "sensor", *AXES, *(("latitude", "longitude") if format.is_georeferenced else ()), "t"]
    keys += _AVERAGE_ROLES if format.is_georeferenced else AVERAGE_NAMES
    measures = ["value", "anomaly", "sigma"] if kind == "readings" else []
    roles = {role: label for role in keys + measures if (label := _find_variable(name, dataset, role, format))}
    if measures and "t" not in roles:
        raise SaltoError(f"{name}: no time among {format_list(dataset.variables)}. Set {format_rename('t', 'NAME')}.")
    if measures and not roles.keys() & {"value", "anomaly"}:
        roles["value"] = _find_measured_variable(name, dataset, roles, format)
    measured = [roles[role] for role in ("value", "anomaly") if role in roles]
    spanned = dict.fromkeys(dim for label in measured or roles.values() for dim in dataset[label].dims)
    arrays = {role: dataset[label] for role, label in roles.items() if set(dataset[label].dims) <= set(spanned)}
    if "t" in arrays and "t_start" not in arrays:
        arrays |= _find_window_bounds(dataset, roles["t"], measured)
    labelled = [dim for role in keys if role in arrays for dim in arrays[role].dims]
    # Time varies fastest, as in a logger's record, whatever the order of the file's dimensions.
    dims = sorted(spanned, key=lambda dim: ("t" in arrays and dim in arrays["t"].dims, [*labelled, dim].index(dim)))
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    check_size(name, math.prod(sizes.values()), "readings")
    if not all(sizes.values()):
        raise SaltoError(f"{name} is empty. Give a file with at least one observation.")
    if unknown := [dim for dim in dims if dim not in labelled and sizes[dim] > 1]:
        hint = f"Set {format_rename('sensor', 'NAME')} or {format_option('geographic_origin')}, or keep one slice"
        raise SaltoError(f"{name}: no sensor name or coordinate varies along the dimension {unknown[0]!r}. {hint}.")

    notes = [f"{name}: took the readings from the variable {quote_text(label)}." for label in measured]
    table = Table(name, [], [], [name], format, notes)
    for index, (role, array) in enumerate(arrays.items()):
        table.units[index], decoded = str(array.attrs.get("units", "")), _decode_values(array)
        if role in ("t", "t_start") and (units := _TIME_UNITS.fullmatch(table.units[index])):
            decoded, zone = _decode_times(name, decoded, units, format)
            if table.time_zone not in ("", zone):
                raise SaltoError(f"{name}: the units of t and t_start have different time zones. Give them the same.")
            table.time_zone = zone
        elif role in measures:
            decoded = _mask_flagged_values(decoded, dataset)
        elif role in ("case", "field", "sensor") and array.dtype.kind in "iu":  # masking must not turn 7 into 7.0
            decoded = array.astype(str).where(decoded.variable.notnull(), "")
        table.headings.append(roles[role] if role in format.renamed and role in roles else role)
        table.columns.append(pd.Series(decoded.variable.set_dims(sizes).transpose(*dims).values.ravel()))
    for dim, size in sizes.items():
        table.origins = [f"{start}{i}" for start in (f"{each}, {dim} " for each in table.origins) for i in range(size)]
    return table
