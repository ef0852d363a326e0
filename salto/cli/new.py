"""`salto new`."""

import shlex
from pathlib import Path

import click

from salto.cli.parameter_types import DirectoryPath
from salto.registry.registry import COMPONENT_KINDS


@click.command("new")
@click.argument("kind", type=click.Choice(COMPONENT_KINDS))
@click.argument("name")
@click.option(
    "--out", "output_directory", type=DirectoryPath(), metavar="DIR", help="a new directory (default: salto-NAME)"
)
def command(kind: str, name: str, output_directory: Path | None) -> None:
    """Generate an installable plugin with a test.

    NAME is lower-case words joined by hyphens, such as heat-plate.
    """
    from salto.registry.scaffold import create_plugin

    quoted_path = shlex.quote(str(create_plugin(kind, name, output_directory).resolve()))
    print(f"Wrote {quoted_path}. Next:\n\n    pip install -e {quoted_path}\n    salto check --{kind} {name}")
