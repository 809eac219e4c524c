"""Reading arithmetic, such as a curve's formula, into steps. It is parsed, and never executed."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import quoted
from giveortake._model.operations import FUNCTIONS, OPERATIONS, SPELLINGS

# Far beyond any curve that is typed, and it bounds the work that a model file can ask for.
_LONGEST = 2000
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d][\w.]*|`[^`]+`)|(?P<sign>\*\*|[-+*/^(),])|(?P<other>\S))"
)
_LEFT_SIDE = re.compile(r"^\s*(?:\w+|`[^`]+`)\s*[=~]")
_TYPOGRAPHY = str.maketrans("−×·", "-**")
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}


class Step(NamedTuple):
    operation: str
    """A key of `OPERATIONS`, or "number" or "name"."""
    arguments: tuple[int, ...] = ()
    """The positions of earlier steps."""
    number: float = 0.0
    name: str = ""


@dataclass(frozen=True)
class Expression:
    steps: tuple[Step, ...]
    """The last one gives the result. Each name has one step."""

    @property
    def names(self) -> list[str]:
        """In the order in which they are written."""
        return [step.name for step in self.steps if step.operation == "name"]

    def results(self, values: Mapping[str, Any], held: Mapping[int, float] = {}) -> list[Any]:
        """Of every step, with NaN where one is undefined. A step may be `held` at a value."""
        results: list[Any] = []
        with np.errstate(all="ignore"):
            for at, step in enumerate(self.steps):
                if at in held:
                    results.append(np.float64(held[at]))
                elif step.arguments:
                    arguments = (results[earlier] for earlier in step.arguments)
                    results.append(OPERATIONS[step.operation].apply(*arguments))
                else:
                    results.append(values[step.name] if step.name else np.float64(step.number))
        return results

    def is_linear_in(self, names: Collection[str]) -> bool:
        """Whether the result is a sum of these names, each times something free of them all."""
        degrees: list[float] = []
        for step in self.steps:
            of_arguments = [degrees[at] for at in step.arguments]
            if step.operation == "name":
                degrees.append(1 if step.name in names else 0)
            elif step.operation in ("+", "-", "negative"):
                degrees.append(max(of_arguments))
            elif step.operation == "*":
                degrees.append(sum(of_arguments))
            elif step.operation == "/" and not of_arguments[1]:
                degrees.append(of_arguments[0])
            else:
                degrees.append(math.inf if any(of_arguments) else 0)
        return degrees[-1] <= 1


@lru_cache(maxsize=64)
def parse(text: str) -> Expression:
    """Names may be in backticks, `^` is a power, and a leading `y =` is passed over."""
    if len(text) > _LONGEST:
        raise ValueError(f"A formula has at most {_LONGEST:,} characters; got {len(text):,}.")
    tidied, names = _tidy(text)
    reader = _Reader(names)
    try:
        reader.read(ast.parse(tidied, mode="eval").body)
    except SyntaxError:
        raise ValueError(
            f"Cannot read the formula {text!r}. Check its brackets, write every product with *, "
            "and put a name with spaces in backticks."
        ) from None
    except (RecursionError, MemoryError):
        raise ValueError("The formula is nested too deeply.") from None
    return Expression(tuple(reader.positions))


def renamed(text: str, names: Mapping[str, str]) -> str:
    """The right side of a formula, to be shown, with some of its names replaced."""

    def replace(token: re.Match[str]) -> str:
        name = token["name"] or ""
        return token[0].replace(name, names[name]) if name in names else token[0]

    return _TOKEN.sub(replace, _LEFT_SIDE.sub("", text)).strip()


def _tidy(text: str) -> tuple[str, dict[str, str]]:
    """Only numbers, signs and stand-ins for the names reach Python's parser, so that `lambda`
    is a name like any other."""
    words: list[str] = []
    names: dict[str, str] = {}
    for token in _TOKEN.finditer(_LEFT_SIDE.sub("", text).translate(_TYPOGRAPHY)):
        if token["other"]:
            raise ValueError(
                f"A formula cannot hold {token['other']!r}, as {text!r} does. It takes numbers, "
                "names, + - * / ^, brackets and functions. Put an unusual name in backticks."
            )
        if token["name"]:
            words.append(f"name{len(names)}")
            names[words[-1]] = token["name"]
        else:
            words.append(token["number"] or token["sign"].replace("^", "**"))
    return " ".join(words), names


class _Reader:
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names
        self.positions: dict[Step, int] = {}

    def read(self, node: ast.expr) -> int:
        """The position of the step that gives this node. Equal parts share their steps."""
        return self.positions.setdefault(self._step(node), len(self.positions))

    def _step(self, node: ast.expr) -> Step:
        match node:
            case ast.Constant(value=int() | float() as number):
                return Step("number", number=float(str(number)))
            case ast.Name(id=key) if self.names[key] in ("pi", "π"):
                return Step("number", number=math.pi)
            case ast.Name(id=key):
                return Step("name", name=self.names[key].strip("`"))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._step(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Step("negative", (self.read(operand),))
            case ast.BinOp(ast.Name(id=key), ast.Pow(), exponent) if self.names[key] == "e":
                return Step("exp", (self.read(exponent),))
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return Step(_SIGNS[type(sign)], (self.read(left), self.read(right)))
            case ast.Call(ast.Name(id=key), arguments, []):
                function = _function(self.names[key], len(arguments))
                return Step(function, tuple(map(self.read, arguments)))
        raise SyntaxError


def _function(name: str, n_arguments: int) -> str:
    function = SPELLINGS.get(name.lower(), name.lower())
    if function not in FUNCTIONS:
        raise ValueError(
            f"A formula has no function {name!r}. Write a product with *, or use one of "
            f"{quoted(FUNCTIONS, len(FUNCTIONS))}."
        )
    needed = len(FUNCTIONS[function].pull_backs)
    if n_arguments != needed:
        raise ValueError(f"{name} takes {needed} argument(s); got {n_arguments}.")
    return function
