"""How commands are parsed and shown: no flag is dropped in silence, and help fits a screen."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

_WIDEST = 100
# The width of the flags' column, which holds the longest flag with its value.
_FLAG_WIDTH = 30
# Typer's words for the type of a value, and its notes on a number's range.
_TERSE = {
    r"<int.*>|INTEGER.*": "N",
    r"<float.*>|FLOAT.*": "X",
    r"<str>": "TEXT",
    r"; x>=\d+|\s+\[x>=\d+\]|(?<=default: )\(|\)(?=\])": "",
}


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.width = min(shutil.get_terminal_size().columns, _WIDEST)
        words: list[str] = []
        panels: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.params:
            names, text = map(_terse, parameter.get_help_record(ctx) or ("", ""))
            if parameter.param_type_name == "argument":
                names, text = str(parameter.name).upper(), text.removesuffix("  [required]")
                words.append(names if parameter.required else f"[{names}]")
            heading = getattr(parameter, "rich_help_panel", None) or ""
            panels[heading] = [*panels.get(heading, []), (names.ljust(_FLAG_WIDTH), text)]
        formatter.write_usage(ctx.command_path, " ".join([*words, "[OPTIONS]"]))
        formatter.write_paragraph()
        formatter.write_text(self.help or "")
        for heading, lines in panels.items():
            formatter.write_paragraph()
            if heading:
                formatter.write_heading(heading)
            with formatter.indentation():
                formatter.write_dl(lines, col_max=_FLAG_WIDTH)


class OfExpressions(Command):
    """An expression may start with a minus, as a flag does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {name for parameter in self.params for name in parameter.opts}
        signed = [re.match(r"-[^-]", word) and word not in flags for word in args]
        words = [f" {word}" if own else word for word, own in zip(args, signed, strict=True)]
        return super().parse_args(ctx, words)


def _terse(text: str) -> str:
    for pattern, short in _TERSE.items():
        text = re.sub(pattern, short, text)
    return text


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
