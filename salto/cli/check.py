"""`salto check`."""

from typing import Any

import click

from salto.cli.library import select_keywords
from salto.cli.options import json_option, settings_option
from salto.cli.output import print_json
from salto.cli.parameter_types import ComponentName
from salto.errors import escape_control_characters


@click.command("check")
@click.option("--system", type=ComponentName("system"), help="see `salto plugins`; or FILE.py:NAME")
@click.option("--encoder", type=ComponentName("encoder"), help="tested on --system, or else on two small problems")
@click.option("--propagator", type=ComponentName("propagator"), help="tested in the same way as --encoder")
@settings_option
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Check a system, encoder or propagator against its contract."""
    from salto.conformance.kit import check

    report = check(**select_keywords(options, "system", "encoder", "propagator", "settings"))
    if as_json:
        print_json({"passed": bool(report), "findings": list(map(vars, report.findings))})
    else:
        for finding in report.findings:
            print(escape_control_characters(str(finding)))
    if not report:
        click.get_current_context().exit(1)
