"""Tables of sources."""

from collections.abc import Sequence

import pandas as pd

from salto.io.format import Format
from salto.io.reading.frames import POSITION_NAMES, finalize_frame, read_coordinates, require_columns
from salto.io.reading.load import TableLike, load_table
from salto.io.reading.messages import format_count, format_rename


def read_sources(
    source: TableLike, names: Sequence[str], format: Format = Format(), *, optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a frame with one row per source: `case` (by default "0"), its parameters, and `origin`.

    Args:
        source: A path, a data frame, a dictionary of columns, or an array with the columns `names`.
        names: The required parameters, such as `model.system.source.names`.
        format: The properties of the input that it does not state.
        optional: Further parameters, which are read if the table has them.
    """
    table = load_table(source, format, "sources", ("case", *names), lambda _: names)
    # `predict` reads its sensors with the same format, and they may have other headings for their positions.
    for name in sorted(table.drop_absent_renames(POSITION_NAMES)):
        table.notes.append(f"{table.name}: {format_rename(name, format.renamed[name])} does not apply to this table.")
    parameters = read_coordinates(table, [*names, *optional])
    frame = pd.DataFrame({"case": table.read_names("case", "0"), **parameters, "origin": table.origins})
    require_columns(table, frame, ("case", *names), optional)
    summary = f"{format_count(len(frame), 'source')} in {format_count(frame['case'].nunique(), 'case')}"
    return finalize_frame(frame, ("case", *names, *optional, "origin"), table.build_notes(summary))
