"""The output directory: tables, figures and one HTML page."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from salto.io.cells import escape_text
from salto.io.writing import write_csv
from salto.report.page import TEMPLATES
from salto.report.plotting import encode_base64_png, use_style
from salto.reproduction import paper
from salto.reproduction.config import ExperimentConfig
from salto.reproduction.tables import CAPTIONS, build_text_rows, plot_tables
from salto.runtime.atomic import write_atomically

PAGE_FILE = "reproduction.html"
_NUMERIC_COLUMNS = ["value", "low", "high", "paper"]
_COLUMNS = ["system", "table", "model", "column", *_NUMERIC_COLUMNS]


@dataclass
class PartResult:
    """The outputs of one part, as JSON data. Each plot is its caption and a base64-encoded PNG."""

    measurements: list[dict[str, Any]] = field(default_factory=list)
    plots: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0


def write_results(
    directory: Path, experiments: Sequence[tuple[ExperimentConfig, Mapping[str, PartResult | None]]]
) -> list[dict[str, Any]]:
    """Write each experiment's parts, which are None if unfinished. Return all measurements with the paper's values."""
    sections, all_rows = [], list[dict[str, Any]]()
    for config, parts in experiments:
        results = [result for result in parts.values() if result]
        rows = [_add_published_value(config, row) for result in results for row in result.measurements]
        frame, all_rows = _build_frame(rows), all_rows + rows
        plots = {name: plot for result in results for name, plot in result.plots.items()}
        with use_style():
            plots |= {name: [CAPTIONS[name], encode_base64_png(figure)] for name, figure in plot_tables(frame).items()}
        for name, (_, image) in plots.items():
            with write_atomically(directory / "figures" / f"{config.slug}-{name}.png") as temporary_path:
                temporary_path.write_bytes(base64.b64decode(image))
        tables = {caption: frame[frame["table"] == name] for name, caption in CAPTIONS.items()}
        sections.append(
            {
                "config": config,
                "tables": {caption: build_text_rows(table) for caption, table in tables.items() if len(table)},
                "plots": plots.values(),
                "notes": [note for result in results for note in result.notes],
                "unfinished": [name for name, result in parts.items() if result is None],
                "minutes": sum(result.seconds for result in results) / 60,
            }
        )
    frame = _build_frame(all_rows)
    for name in CAPTIONS:  # an empty table is written too, to replace that of an earlier run
        table = frame[frame["table"] == name].drop(columns="table")
        with write_atomically(directory / "tables" / f"{name}.csv") as temporary_path:
            write_csv(table.assign(system=table["system"].map(escape_text)), temporary_path)
    template = TEMPLATES.from_string(files("salto.reproduction").joinpath(PAGE_FILE).read_text(encoding="utf-8"))
    with write_atomically(directory / PAGE_FILE) as temporary_path:
        temporary_path.write_text(template.render(sections=sections, version=version("salto-pde")), encoding="utf-8")
    return all_rows


def _add_published_value(config: ExperimentConfig, row: dict[str, Any]) -> dict[str, Any]:
    published = paper.PUBLISHED_TABLES.get(config.published_name, {}).get(row["table"], {}).get(row["model"], {})
    return {"system": config.system, **row, "paper": published.get(row["column"])}


def _build_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_NUMERIC_COLUMNS, float))
