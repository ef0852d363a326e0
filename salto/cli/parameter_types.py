"""Parsing and shell completion of option values."""

import json
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

# The library validates paths and names, so that Python callers get the same errors. These types only complete them.
FILE_PATH = click.Path(readable=False, path_type=Path)


class DirectoryPath(click.Path):
    """A path that completes to directories."""

    def __init__(self) -> None:
        super().__init__(readable=False, path_type=Path)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="dir")]


class OpenChoice(click.types.StringParamType):
    """Any string, with `choices` shown in the help and offered as completions."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join(self.choices)}]"

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(choice) for choice in self.choices if choice.startswith(incomplete)]


class ComponentName(click.types.StringParamType):
    """The name of an installed component of one `kind`, or FILE.py:NAME."""

    name = "name"

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from salto.registry.registry import get_registry

        matches = [
            CompletionItem(entry.component.name, help=entry.component.summary)
            for entry in get_registry().entries
            if entry.kind == self.kind and entry.component.name.startswith(incomplete)
        ]
        return matches or [CompletionItem(incomplete, type="file")]


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is an integer, a float, JSON or else a string."""
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise click.BadParameter(f"expected KEY=VALUE, such as n=64, not {text!r}.")
    for parse_value in (int, float, json.loads):
        try:
            return key.strip(), parse_value(value)
        except ValueError:
            continue
    return key.strip(), value


def parse_interval(text: str) -> tuple[float, float]:
    """Parse LOW:HIGH."""
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise click.BadParameter(f"expected LOW:HIGH, such as 0.5:2, not {text!r}.") from None
    return low, high


def parse_prior(text: str) -> tuple[str, float | tuple[float, float] | str]:
    """Parse NAME=VALUE or NAME=LOW:HIGH. The library parses NAME=DISTRIBUTION:ARGUMENTS."""
    name, separator, prior = (each.strip() for each in text.partition("="))
    if separator and prior[:1].isalpha():
        return name, prior
    try:
        return name, float(prior)
    except ValueError:
        return parse_named_interval(text)


def parse_named_interval(text: str) -> tuple[str, tuple[float, float]]:
    """Parse NAME=LOW:HIGH."""
    name, separator, interval = text.partition("=")
    if not separator:
        raise click.BadParameter(f"expected NAME=LOW:HIGH, such as x=0.5:2, not {text!r}.")
    return name.strip(), parse_interval(interval)
