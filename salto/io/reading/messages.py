"""Errors and message fragments, whose length does not depend on the size of the input."""

from collections.abc import Iterable

import pandas as pd

from salto.errors import SaltoError, format_option

LIMITS = {"bytes": 1_000_000_000, "rows": 10_000_000, "readings": 10_000_000, "cells": 100_000_000, "columns": 100_000}


def check_size(name: str, count: int, unit: str) -> None:
    if count > LIMITS[unit]:
        raise SaltoError(f"{name}: more than the limit of {LIMITS[unit]:,} {unit}. Subsample the record, or split it.")


def raise_for_invalid_rows(rows: pd.DataFrame, template: str, hint: str) -> None:
    """Raise for the first of `rows`, if there is one. Its cells fill the placeholders of `template`."""
    if len(rows):
        others = f" ({len(rows):,} rows have this problem.)" if len(rows) > 1 else ""
        raise SaltoError(f"{rows['origin'].iloc[0]}: {template.format(**rows.iloc[0])}. {hint}.{others}")


def quote_text(text: object) -> str:
    return repr(str(text) if len(str(text)) <= 60 else str(text)[:57] + "...")


def format_list(items: Iterable[object]) -> str:
    names = list(items)
    return ", ".join(map(quote_text, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_rename(name: str, heading: str = "COLUMN") -> str:
    return format_option("rename", f"{name}={heading}")
