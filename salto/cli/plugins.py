"""`salto plugins`."""

import click

from salto.cli.options import json_option
from salto.cli.output import print_json, print_table
from salto.errors import escape_control_characters


@click.command("plugins")
@json_option
def command(as_json: bool) -> None:
    """List the installed systems, encoders and propagators."""
    from salto.registry.registry import get_registry

    registry = get_registry()
    components = [
        {
            "kind": entry.kind,
            "name": entry.component.name,
            "distribution": entry.distribution,
            "summary": entry.component.summary,
        }
        for entry in registry.entries
    ]
    conflicts = sorted(
        {
            f"The {entry.kind} {entry.component.name!r} is registered by both "
            f"{' and '.join(owner.distribution for owner in owners)}."
            for entry in registry.entries
            if len(owners := registry.find_entries(entry.kind, entry.component.name)) > 1
        }
    )
    if as_json:
        failures = list(map(vars, registry.failures))
        return print_json({"components": components, "failed": failures, "clashes": conflicts})
    print_table([["kind", "name", "distribution", "summary"], *(list(component.values()) for component in components)])
    failure_messages = [
        f"The plugin {failure.plugin!r} from {failure.distribution} failed to load: {failure.reason}"
        for failure in registry.failures
    ]
    for message in (*failure_messages, *conflicts):
        print(escape_control_characters(message))
