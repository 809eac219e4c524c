"""The command line's group of commands, which lets no flag be dropped in silence."""

from __future__ import annotations

from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup


class Commands(TyperGroup):
    """Of a flag that takes one value and is given twice, the parser keeps only the last."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """As plain as each command's help."""
        formatter.write_usage(ctx.command_path, "COMMAND ... | --version")
        formatter.write_paragraph()
        formatter.write_text(self.help or "")
        summaries = [(name, (own.help or "").split("\n")[0]) for name, own in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(summaries)
        formatter.write_paragraph()
        formatter.write_text(f"{ctx.command_path} COMMAND --help lists a command's flags.")

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            lenient = typer.Context(command, resilient_parsing=True)  # errors are reported later
            given = command.make_parser(lenient).parse_args(list(rest))[2]
            for flag, count in Counter(given).items():
                if count > 1 and not flag.multiple:
                    _object_to(flag.opts[0], name)
        return name, command, rest


def _object_to(flag: str, command: str | None) -> None:
    if flag == "--target":  # the others would become inputs
        typer.echo(f"Error: {command} takes one --target.", err=True)
        raise typer.Exit(1)
    typer.echo(f"{flag} is given more than once. The last one counts.", err=True)
