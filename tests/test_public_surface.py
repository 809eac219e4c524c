"""Released names, signatures and flags keep working. Lines may be added to public_surface.txt,
and a signature may gain optional arguments; nothing in it may go or change."""

import inspect
import re
from pathlib import Path

import typer.main
from support import ROOT

import giveortake as gt
from giveortake._cli.app import Criterion, Family, app


def signature(function):
    bare = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def members(name, kind):
    for member, value in inspect.getmembers(kind):
        owner = next((base for base in kind.__mro__ if member in vars(base)), object)
        generated = member.startswith("set_")  # by scikit-learn
        if not (member.startswith("_") or generated) and owner.__module__.startswith("giveortake"):
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def names():
    for module in (gt, gt.distributions, gt.nn, gt.plot):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if callable(value):
                yield full + signature(value)
            if inspect.isclass(value):
                yield from members(full, value)
    yield "reading options" + signature(gt._tables.options.ReadOptions)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            spellings = " ".join(parameter.opts + parameter.secondary_opts)
            yield f"giveortake {name} {spellings} = {parameter.default}"
    for choices in (Family, Criterion):
        yield from (f"giveortake {choices.__name__} {choice}" for choice in choices)


def test_the_surface_is_as_pinned():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert [*names(), *flags()] == pinned


def test_the_reference_names_it_all():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "files.md"))
    public = [name for module in (gt, gt.distributions, gt.nn, gt.plot) for name in module.__all__]
    public += re.findall(r"--[a-z-]+", " ".join(flags()))
    assert [name for name in public if name not in text] == []
