"""Generation of a new plugin from the files in `templates`."""

import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from salto.errors import SaltoError, build_option_error
from salto.registry.registry import get_registry


def create_plugin(kind: str, name: str, output_directory: Path | None = None) -> Path:
    """Write the distribution `salto-NAME` to `output_directory`, which must be new or empty, and return that path."""
    # The name is interpolated into Python, TOML and paths, so it must contain no character that is special in them.
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 40:
        raise SaltoError(f"A plugin name must be at most 40 lower-case letters, digits and hyphens, not {name!r}.")
    package = "salto_" + name.replace("-", "_")
    output_directory = output_directory or Path(f"salto-{name}")
    if name == "pde" or find_spec(package) or get_registry().find_entries(kind, name):
        raise SaltoError(f"The name {name!r} is used by an installed package or component. Choose another.")
    substitutions = {"kind": kind, "name": name, "package": package, "Class": f"{name}-{kind}".title().replace("-", "")}
    templates = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"{package}/__init__.py": "hooks",
        f"{package}/{kind}.py": kind,
        f"tests/test_{package}.py": "test",
    }
    try:
        if output_directory.exists() and any(output_directory.iterdir()):
            raise build_option_error("out", output_directory, "the directory isn't empty. Choose a new or empty one.")
        if not output_directory.parent.exists():
            output_directory.parent.mkdir(parents=True)
        # A partial plugin would block the next attempt, so the files are moved only when all are complete.
        parent_directory = output_directory if output_directory.exists() else output_directory.parent
        with TemporaryDirectory(prefix=".salto-", dir=parent_directory) as staging_directory:
            for path, template in templates.items():
                text = files(__package__).joinpath("templates", f"{template}.txt").read_text("utf-8")
                Path(staging_directory, path).parent.mkdir(exist_ok=True)
                Path(staging_directory, path).write_text(Template(text).substitute(substitutions), "utf-8")
            output_directory.mkdir(exist_ok=True)
            for entry in Path(staging_directory).iterdir():
                entry.rename(output_directory / entry.name)
    except OSError as error:
        raise build_option_error(
            "out", output_directory, f"cannot write there ({error.strerror}). Choose another directory."
        ) from None
    return output_directory
