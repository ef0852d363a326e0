"""What `invert` and `sample` return, and the directory that it is saved as."""

import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from salto.api.forecast import forecast
from salto.errors import SaltoError
from salto.inference.results import CaseResult
from salto.io.format import Format
from salto.io.geography import append_geographic_coordinates
from salto.io.reading import TableLike
from salto.io.summary import SUMMARY_FORMAT, build_mode_table, build_source_table, summarize_case
from salto.io.writing import POSTERIOR_FILE, check_output_directory, write_csv
from salto.report.plotted_case import PlottedCase
from salto.runtime.atomic import write_atomically

if TYPE_CHECKING:
    import xarray as xr


@dataclass(repr=False, eq=False)
class Estimate:
    """The least-squares estimates of a set of cases, as `invert` returns them.

    The results hold no model. Only `forecast` and the figures of `save` evaluate one, and a pickled copy has neither.
    """

    _has_intervals: ClassVar[bool] = False

    results: dict[str, CaseResult]
    parameter_names: list[str]
    metadata: dict[str, Any]
    format: Format
    get_plotted_case: Callable[[str], PlottedCase] | None = field(default=None)

    @cached_property
    def sources(self) -> pd.DataFrame:
        """The table `sources.csv`: the best fit of each case, with one row for each source."""
        table = build_source_table(self.results, self.parameter_names, has_intervals=self._has_intervals)
        return append_geographic_coordinates(table, self.format)

    @cached_property
    def modes(self) -> pd.DataFrame:
        """The table `modes.csv`: the best fit of each case, and every other event that fits about as well."""
        return append_geographic_coordinates(build_mode_table(self.results, self.parameter_names), self.format)

    @property
    def verdicts(self) -> dict[str, str]:
        """Each case's verdict code."""
        return {case: result.verdict.value for case, result in self.results.items()}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        sources: dict[str, list[Any]] = {case: [] for case in self.results}
        best_fits = [
            (case, source)
            for case, result in self.results.items()
            if result.is_reportable
            for source in result.events[0].tolist()
        ]
        table = pd.DataFrame([source for _, source in best_fits], columns=self.parameter_names)
        rows = append_geographic_coordinates(table, self.format).to_dict("records")
        for (case, _), source in zip(best_fits, rows, strict=True):
            sources[case].append(source)
        return {
            "format": SUMMARY_FORMAT,
            **self.metadata,
            "versions": {name: version(name) for name in ("salto-pde", "torch", "numpy")},
            "cases": [summarize_case(case, result, sources[case]) for case, result in self.results.items()],
        }

    def save(self, folder: str | os.PathLike[str], *, figures: int = 2) -> None:
        """Write the tables, the summary and the report. Earlier results are replaced only once these are complete.

        Args:
            folder: The output directory. It is created if necessary.
            figures: How many of the first cases the report has figures for.
        """
        directory = Path(folder)
        check_output_directory(directory)
        writers = self._build_writers(figures)
        with ExitStack() as stack:
            # The last file is committed first. Without summary.json, a rerun would refuse to overwrite the others.
            for name in sorted(writers, key="summary.json".__eq__):
                writers[name](stack.enter_context(write_atomically(directory / name)))
        if POSTERIOR_FILE not in writers:  # an earlier posterior would be taken for this result's
            (directory / POSTERIOR_FILE).unlink(missing_ok=True)

    def _build_writers(self, figure_count: int) -> dict[str, Callable[[Path], object]]:
        from salto.report.page import render_report  # matplotlib is slow to import

        plotted = list(map(self.get_plotted_case, list(self.results)[:figure_count])) if self.get_plotted_case else []
        page = render_report(self.summary, self.sources, plotted)
        return {
            "sources.csv": partial(write_csv, self.sources),
            "modes.csv": partial(write_csv, self.modes),
            "summary.json": lambda path: path.write_text(json.dumps(self.summary, indent=1), encoding="utf-8"),
            "report.html": lambda path: path.write_text(page, encoding="utf-8"),
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"get_plotted_case": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self.results)} case(s)\n{self.sources}"


class Posterior(Estimate):
    """An `Estimate` with draws, as `sample` returns it. Its `sources` have the ends of 95% intervals too."""

    _has_intervals = True

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The content of `posterior.nc`, which ArviZ accepts. Each parameter is (chain, draw, case, source)."""
        from salto.io.posterior_file import build_posterior_tree  # xarray is slow to import

        return build_posterior_tree(self.results, self.parameter_names)

    def forecast(
        self,
        sensors: TableLike | None = None,
        *,
        times: float | Sequence[float] | None = None,
        format: Format = Format(),
        solver_runs: int = 64,
        progress: bool = True,
    ) -> "pd.DataFrame | xr.Dataset":
        """Apply `salto.forecast` to this posterior and the model that it was sampled with.

        Args:
            sensors: A table with one row for each reading.
            times: The times of whole fields, in place of `sensors`.
            format: As for `salto.forecast`.
            solver_runs: As for `salto.forecast`.
            progress: As for `salto.forecast`.

        Returns:
            The median and the 95% band of each case: a data frame for `sensors`, or an xarray dataset for `times`.
        """
        if self.get_plotted_case is None:
            raise SaltoError("A pickled posterior has no model. Call salto.forecast(model, posterior, ...).")
        model = self.get_plotted_case(next(iter(self.results))).model
        return forecast(model, self, sensors, times=times, format=format, solver_runs=solver_runs, progress=progress)

    def _build_writers(self, figure_count: int) -> dict[str, Callable[[Path], object]]:
        buffer = io.BytesIO()  # HDF5 crashes the process if it writes to a full disk
        self.draws.to_netcdf(buffer, engine="h5netcdf")
        content = buffer.getvalue()
        return super()._build_writers(figure_count) | {POSTERIOR_FILE: lambda path: path.write_bytes(content)}
