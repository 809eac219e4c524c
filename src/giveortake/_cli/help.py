"""A command's help: one line for each flag, under headings, so that it fits a tall screen."""

from __future__ import annotations

import re
import shutil
from typing import Any

from typer.core import TyperCommand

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


def _terse(text: str) -> str:
    for pattern, short in _TERSE.items():
        text = re.sub(pattern, short, text)
    return text
