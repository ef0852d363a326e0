"""Printing results."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salto.errors import escape_control_characters

if TYPE_CHECKING:
    from salto.api.results import Estimate

_MAX_PRINTED_CASES = 20


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=1))


def print_table(rows: list[list[str]]) -> None:
    """Print `rows`, the first of which is the header. Markup and control characters in cells are not interpreted."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(Text(_escape_cell(cell)), overflow="fold") for cell in rows[0]), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows[1:]:
        table.add_row(*(Text(_escape_cell(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 240)
    with console.capture() as capture:  # rich's own write exits with status 1 on a broken pipe
        console.print(table)
    sys.stdout.write(capture.get())


def save_and_print_result(result: "Estimate", output_directory: Path, *, figure_count: int, as_json: bool) -> None:
    """Save `result` in `output_directory`, and print its summary."""
    result.save(output_directory, figures=max(figure_count, 0))
    print_result(result, output_directory, as_json=as_json)


def print_result(result: "Estimate", output_directory: Path, *, as_json: bool) -> None:
    """Print the notes and the summary of `result`, which was saved in `output_directory`."""
    from salto.inference.verdict import Verdict
    from salto.report import tables
    from salto.runtime.progress import print_note

    for text in result.metadata["notes"]:
        print_note(text)
    print_note(f"Wrote {output_directory / 'report.html'} and the tables beside it.")
    if as_json:
        return print_json(result.summary)
    cases, names = result.summary["cases"], tables.get_parameter_names(result.sources.columns)
    print_table(tables.build_case_rows(cases[:_MAX_PRINTED_CASES], result.sources, names))
    if len(cases) > _MAX_PRINTED_CASES:
        counts = Counter(Verdict(case["verdict"]).description for case in cases).most_common()
        print(f"{len(cases)} cases in all: {', '.join(f'{count} {label}' for label, count in counts)}.")
    for case in cases[:_MAX_PRINTED_CASES]:
        if case["verdict"] != Verdict.FOUND or case.get("faults") or len(cases) == 1:
            print(escape_control_characters(f"{case['case']}: {case['reason']}"))
    if comparison := result.metadata.get("comparison"):
        print_table(tables.build_comparison_rows(comparison, names))


def _escape_cell(text: str) -> str:
    """Escape what the terminal cannot show before the layout is computed, so that the columns stay aligned."""
    encoding = sys.stdout.encoding or "utf-8"
    return escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)
