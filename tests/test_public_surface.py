"""Released names, signatures and flags keep working. No line of public_surface.txt may go or
change. A new name, or a signature that has gained optional arguments, is one more line."""

import ast
import inspect
import re
from pathlib import Path

import typer.main
from support import ROOT

import giveortake as gt
from giveortake._cli.app import Criterion, app
from giveortake._cli.fit import Family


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
            shown = getattr(parameter, "show_default", None)  # where the command fills it in
            default = shown if isinstance(shown, str) else parameter.default
            yield f"giveortake {name} {spellings} = {default}"
    for choices in (Family, Criterion):
        yield from (f"giveortake {choices.__name__} {choice}" for choice in choices)


def parameters(line):
    """The name, and the parameters of its signature as written."""
    name, _, inside = line.partition("(")
    return name, re.split(r", (?![^(]*\))", inside.removesuffix(")")) if inside[1:] else []


def keeps(now, before):
    """Whether every call that `before` allows still means the same."""
    (name, new), (old_name, old) = parameters(now), parameters(before)
    # One that was required may have gained a default.
    new = [own.partition("=")[0] if own.partition("=")[0] in old else own for own in new]
    added = [parameter for parameter in new if parameter not in old]

    def positional(some):
        return some[: some.index("*")] if "*" in some else some

    same_order = positional(new)[: len(positional(old))] == positional(old)
    optional = all("=" in parameter or parameter == "*" for parameter in added)
    return name == old_name and set(old) <= set(new) and same_order and optional


def test_what_breaks_a_call_is_told_from_what_does_not():
    before = "f(a, b=(1, 2), *, c=3)"
    assert keeps("f(a, b=(1, 2), d=None, *, e=0, c=3)", before)
    assert keeps("f(a=None, b=(1, 2), *, c=3)", before)
    for now in (
        "f(a, d=0, b=(1, 2), *, c=3)",
        "f(a, b=(1, 2), *, c=4)",
        "f(a, b=(1, 2), *, c=3, d)",
    ):
        assert not keeps(now, before)


def test_the_surface_is_as_pinned():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    current = [*names(), *flags()]
    assert [line for line in current if line not in pinned] == []
    assert [line for line in pinned if not any(keeps(now, line) for now in current)] == []


def test_type_checkers_see_every_lazy_name():
    tree = ast.parse(inspect.getsource(gt))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    imported = {name.asname: line.module for line in block.body for name in line.names}
    assert sorted(imported) == gt.__all__
    assert all(imported[name] == getattr(gt, name).__module__ for name in gt._HOMES)


def test_the_reference_names_it_all():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "files.md"))
    public = [name for module in (gt, gt.distributions, gt.nn, gt.plot) for name in module.__all__]
    public += re.findall(r"--[a-z-]+", " ".join(flags()))
    assert [name for name in public if name not in text] == []
