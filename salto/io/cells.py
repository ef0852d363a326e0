"""Names in CSV cells, protected from being run as spreadsheet formulas."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def escape_text(text: str) -> str:
    """The cell that holds `text`: with a leading apostrophe if a spreadsheet would evaluate it."""
    # Looking past apostrophes keeps the names =a and '=a apart.
    return "'" + text if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def unescape_text(cell: str) -> str:
    """The inverse of `escape_text`."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell
