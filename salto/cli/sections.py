"""Help pages that list options under section titles."""

from collections import defaultdict
from typing import Any

import click


class SectionOption(click.Option):
    """An option that the help lists under the title `section`."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class SectionCommand(click.Command):
    """A command whose help groups its options by section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_section: defaultdict[str, list[tuple[str, str]]] = defaultdict(list, Options=[])
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                section = parameter.section if isinstance(parameter, SectionOption) else "Options"
                records_by_section[section].append(record)
        for section, records in records_by_section.items():
            with formatter.section(section):
                formatter.write_dl(records)
