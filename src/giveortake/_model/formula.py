"""Reading a model's formula, in the notation of Wilkinson and Rogers and of lme4.

Its text is parsed into terms, and never executed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from giveortake._core import limits
from giveortake._core.messages import find_column
from giveortake._model.expression import parse

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))"
    r"|(?P<name>[^\W\d][\w.]*|`[^`]+`)"
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<sign>\*\*|\|\||\S))"""
)
# As word processors and other keyboards write them. Each keeps its length, and so its place.
_TYPOGRAPHY = {"−": "-", "–": "-", "×": "*", "∼": "~", "˜": "~", "**": "^"}
_QUOTES = str.maketrans("“”‘’", "\"\"''")
_LONGEST, _DEEPEST = 20_000, 50
# So many characters to each side of a mistake are shown.
_SHOWN = 50
_FACTORS = ("C", "factor", "as.factor", "relevel")
_REFERENCE = re.compile(r"Treatment\(\s*(?:reference\s*=)?(.*)\)")
_HIGHEST_DEGREE, _MOST_KNOTS = 20, 200
# The penalty decides how wiggly a smooth is, so the knots only have to be enough.
_KNOTS = 20
_SAID_OTHERWISE = {
    "offset": "In place of offset(log(COLUMN)), give exposure= (--exposure COLUMN).",
    "cbind": "In place of cbind, put the successes before the ~, and give trials= (--trials).",
    "surv": "In place of Surv, put the time before the ~, and give --event or censored=.",
}


class Variable(NamedTuple):
    """What a term multiplies: a column, or a function of some."""

    label: str
    form: str
    """"column", "factor", "number", "scale", "poly", "raw" or "smooth"."""
    expression: str
    columns: tuple[tuple[str, str], ...]
    """Each name in the expression, with the column that it means."""
    size: int = 1
    """A degree, or a number of knots."""
    reference: str | None = None


Product = tuple[Variable, ...]


class RandomPart(NamedTuple):
    """`(terms | groups)`."""

    groups: tuple[str, ...]
    intercept: bool
    terms: list[Product]
    correlated: bool


@dataclass
class Terms:
    """A sum of products."""

    fixed: list[Product] = field(default_factory=list)
    random: list[RandomPart] = field(default_factory=list)
    intercept: bool | None = None
    """None unless it is written or taken away."""
    named: set[str] = field(default_factory=set)
    """The columns that the text names, also to take them away."""

    @property
    def variables(self) -> list[Variable]:
        terms = [*self.fixed, *(term for own in self.random for term in own.terms)]
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.random for name in own.groups))

    @property
    def inputs(self) -> list[str]:
        """The columns behind its variables."""
        return list(dict.fromkeys(name for own in self.variables for _, name in own.columns))


class Response(NamedTuple):
    name: str | None
    logged: bool = False


def read_response(text: str, columns: list[str] | None = None) -> Response:
    """The left side. Given `columns`, it must be one of them."""
    return _Parser(text, columns or []).response(checked=columns is not None)


def read_terms(text: str, columns: list[str], spoken_for: Collection[str] = ()) -> Terms:
    """The right side, with its products in the order of their degree. A dot stands for the
    columns that are not `spoken_for`, and name no groups."""

    def read(others: list[str]) -> Terms:
        parser = _Parser(text, columns, others)
        parser.response(checked=False)
        terms = parser.sum()
        parser.expect("")
        terms.named = parser.named
        return terms

    taken = {*spoken_for, *read([]).groups}
    terms = read([name for name in columns if name not in taken])
    terms.fixed.sort(key=len)
    return terms


def label_of(term: Product) -> str:
    return ":".join(variable.label for variable in term)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class _Parser:
    """By recursive descent. As in R, `^` binds tightest, then `:`, then `*` and `/`."""

    def __init__(self, text: str, columns: list[str], others: Iterable[str] = ()) -> None:
        if not isinstance(text, str):
            raise ValueError(f"formula must be text, such as 'y ~ a + b'; got {text!r}.")
        limits.check_limit("characters in the formula", len(text), _LONGEST)
        self.text, self.columns, self.others = text, columns, list(others)
        self.tokens = []
        for found in _TOKEN.finditer(text.translate(_QUOTES)):
            kind = str(found.lastgroup)
            span = found.span(kind)
            word = text[slice(*span)] if kind == "name" else found[kind]
            self.tokens.append(_Token(kind, _TYPOGRAPHY.get(word, word), *span))
        self.tokens.append(_Token("end", "", len(text.rstrip()), len(text)))
        self.at = self.depth = 0
        self.named: set[str] = set()

    def response(self, checked: bool) -> Response:
        words = [token.text for token in self.tokens]
        if "~" not in words:
            self.fail("A formula needs a ~ after its target, as in y ~ a + b.", self.tokens[0])
        left = self.tokens[: words.index("~")]
        self.at = len(left) + 1
        logged = len(left) == 4 and words[0] in ("log", "ln") and words[1:4:2] == ["(", ")"]
        if not left:
            return Response(None)
        token = left[2 * logged]
        if words[1:2] == ["("] and words[0] in _SAID_OTHERWISE:
            self.fail(_SAID_OTHERWISE[words[0]], token)
        if len(left) != 1 + 3 * logged or token.kind != "name":
            self.fail(
                "Before the ~ stands one column, or its log(). Put a name with spaces or signs in "
                "backticks, and give any other function of the target a column of its own.",
                left[0],
            )
        return Response(self._column(token) if checked else token.text.strip("`"), logged)

    def sum(self) -> Terms:
        total, sign = Terms(), self._accept("+", "-") or "+"
        while sign:
            start, part = self._next, self._product()
            if sign == "+":
                total.fixed = _distinct([*total.fixed, *part.fixed])
                total.random += part.random
            else:
                self._only_fixed(part, start, intercept=True)
                gone = set(map(frozenset, part.fixed))
                total.fixed = [term for term in total.fixed if frozenset(term) not in gone]
            if part.intercept is not None:
                total.intercept = part.intercept == (sign == "+")
            sign = self._accept("+", "-")
        return total

    def expect(self, word: str) -> None:
        token = self._next
        if token.text == word:
            self.at += 1
        elif token.kind == "end":
            self.fail("A bracket is not closed.", token)
        elif token.text in ("|", "||"):
            self.fail("A random term goes in brackets, as in (1 | subject).", token)
        else:
            self.fail(
                f"{token.text!r} cannot stand here. Join terms with +, *, : or /, and put a name "
                "with spaces or signs in backticks.",
                token,
            )

    def fail(self, problem: str, token: _Token) -> NoReturn:
        start = max(token.start - _SHOWN, 0)
        shown = re.sub(r"\s", " ", self.text[start : token.start + _SHOWN])
        raise ValueError(f"{problem}\n    {shown}\n    {' ' * (token.start - start)}^")

    @property
    def _next(self) -> _Token:
        return self.tokens[self.at]

    def _accept(self, *signs: str) -> str:
        token = self._next
        if token.kind != "sign" or token.text not in signs:
            return ""
        self.at += 1
        return token.text

    def _product(self) -> Terms:
        start, left = self._next, self._interaction()
        while sign := self._accept("*", "/"):
            outer = self._only_fixed(left, start)
            inner = self._only_fixed(self._interaction(), start)
            if sign == "*":
                left = Terms(_distinct([*outer, *inner, *_crossed(outer, inner)]))
            else:
                whole = tuple(variable for term in outer for variable in term)
                left = Terms(_distinct([*outer, *_crossed([whole], inner)]))
        return left

    def _interaction(self) -> Terms:
        start, left = self._next, self._power()
        while self._accept(":"):
            first, second = self._only_fixed(left, start), self._only_fixed(self._power(), start)
            left = Terms(_crossed(first, second))
        return left

    def _power(self) -> Terms:
        start, base = self._next, self._primary()
        if not self._accept("^"):
            return base
        terms, degree = self._only_fixed(base, start), self._whole([self._next], 1, _HIGHEST_DEGREE)
        if len(terms) == 1 and start.text not in ("(", "."):  # R takes it as the variable itself
            power = f"{label_of(terms[0])}^{degree}"
            self.fail(f"^ crosses terms, as in (a + b)^2. For a power write I({power}).", start)
        self.at += 1
        found = terms
        for _ in range(min(degree, len(terms)) - 1):
            found = _distinct([*found, *_crossed(found, terms)])
        return Terms(found)

    def _primary(self) -> Terms:
        token = self._next
        self.at += 1
        if token.text == "(":
            return self._bracket(token)
        if token.text in ("0", "1"):
            return Terms(intercept=token.text == "1")
        if token.text == ".":
            return Terms([(_plain(name),) for name in self.others])
        if token.kind != "name":
            self.fail(
                "A column or a function should stand here. Arithmetic goes inside I(), and a name "
                "with spaces or signs in backticks.",
                token,
            )
        if self._accept("("):
            return Terms([self._call(token)])
        return Terms([(_plain(self._column(token)),)])

    def _bracket(self, start: _Token) -> Terms:
        self.depth += 1
        if self.depth > _DEEPEST:
            self.fail("The formula is nested too deeply.", start)
        found = self.sum()
        if bar := self._accept("|", "||"):
            terms = sorted(self._only_fixed(found, start, intercept=True), key=len)
            first, intercept = self._next, found.intercept is not False
            groups = self._only_fixed(self.sum(), first)
            if any(own.form not in ("column", "factor") for term in groups for own in term):
                self.fail("Only columns can name groups.", first)
            if any(own.form == "smooth" for term in terms for own in term):
                self.fail("A smooth cannot be random. Write s(x, by = group), or poly().", start)
            if not (terms or intercept):
                self.fail("Nothing varies between these groups. Write (1 | group).", start)
            names = [tuple(own.columns[0][1] for own in term) for term in groups]
            found = Terms(random=[RandomPart(own, intercept, terms, bar == "|") for own in names])
        self.expect(")")
        self.depth -= 1
        return found

    def _call(self, function: _Token) -> Product:
        name, (given, named) = function.text, self._arguments(function)
        label = " ".join(self.text[function.start : self.tokens[self.at - 1].end].split())
        variables: Product
        if name in _SAID_OTHERWISE:
            self.fail(_SAID_OTHERWISE[name], function)
        if name in _FACTORS:
            chosen = named.pop("ref", None) or named.pop("reference", None)
            chosen = chosen or (given.pop(1) if len(given) > 1 else None)
            column = self._one_column(given[0])
            variables = (_plain(column)._replace(form="factor", reference=self._level(chosen)),)
        elif name == "poly":
            degree = named.pop("degree", None) or (given.pop(1) if len(given) > 1 else None)
            if degree is None:
                self.fail("poly needs a degree, as in poly(x, 2).", function)
            raw = self._source(named.pop("raw")).upper() in ("T", "TRUE") if "raw" in named else 0
            size = self._whole(degree, 1, _HIGHEST_DEGREE)
            variables = (self._number(label, "raw" if raw else "poly", given[0], size),)
        elif name == "s":
            size = self._whole(named.pop("k"), 3, _MOST_KNOTS) if "k" in named else _KNOTS
            variables = (self._number(f"s({self._source(given[0])})", "smooth", given[0], size),)
            variables += (_plain(self._one_column(named.pop("by"))),) if "by" in named else ()
        elif name in ("I", "scale"):
            variables = (self._number(label, "number" if name == "I" else name, given[0]),)
        else:
            whole = self.tokens[self.tokens.index(function) : self.at]
            return (self._number(label, "number", whole),)
        for extra in [*given[1:], *named.values()]:
            self.fail(f"{name}() does not take this argument.", extra[0])
        return variables

    def _arguments(self, function: _Token) -> tuple[list[list[_Token]], dict[str, list[_Token]]]:
        """Up to the closing bracket: those without a name, and those with one."""
        parts: list[list[_Token]] = [[]]
        depth = 0
        while depth or self._next.text != ")":
            token = self._next
            if token.kind == "end":
                self.fail("This bracket is not closed.", function)
            depth += (token.text == "(") - (token.text == ")")
            if token.text == "," and not depth:
                parts.append([])
            else:
                parts[-1].append(token)
            self.at += 1
        self.at += 1
        named = {part[0].text: part[2:] for part in parts if part[2:] and part[1].text == "="}
        given = [part for part in parts if not (part[2:] and part[1].text == "=")]
        if not (given and all(given)):
            self.fail(f"{function.text}() lacks an argument.", function)
        return given, named

    def _number(self, label: str, form: str, tokens: list[_Token], size: int = 1) -> Variable:
        expression = " ".join(token.text for token in tokens)
        for token in tokens:
            if token.kind != "name" and token.kind != "number" and token.text not in "+-*/^(),":
                self.fail(f"Arithmetic cannot hold {token.text!r}.", token)
        try:
            names = parse(expression).names
        except ValueError as error:
            self._check_backticks(tokens[0])
            self.fail(str(error), tokens[0])
        if not names:
            self.fail("This names no column.", tokens[0])
        places = {token.text.strip("`"): token for token in reversed(tokens)}
        columns = tuple((name, self._column(places[name])) for name in names)
        return Variable(label, form, expression, columns, size)

    def _column(self, token: _Token) -> str:
        try:
            name = find_column(token.text.strip("`"), self.columns)
        except ValueError as error:
            self._check_backticks(token)
            self.fail(str(error), token)
        self.named.add(name)
        return name

    def _check_backticks(self, token: _Token) -> None:
        """Whether a column's name starts at the token, and goes on past it."""
        rest = self.text[token.start :]
        name = max((own for own in self.columns if rest.startswith(own)), key=len, default="")
        if len(name) > len(token.text):
            self.fail(f"Put the name {name!r} in backticks: `{name}`.", token)

    def _one_column(self, tokens: list[_Token]) -> str:
        if len(tokens) > 1 or tokens[0].kind != "name":
            self.fail("The name of one column should stand here.", tokens[0])
        return self._column(tokens[0])

    def _level(self, tokens: list[_Token] | None) -> str | None:
        if tokens is None:
            return None
        text = self._source(tokens).translate(_QUOTES)
        inside = _REFERENCE.fullmatch(text)
        text = inside[1].strip() if inside else text
        return text[1:-1] if text[1:] and text[0] == text[-1] and text[0] in "\"'`" else text

    def _whole(self, tokens: list[_Token], least: int, most: int) -> int:
        word = tokens[0].text
        if len(tokens) > 1 or not (word.isdecimal() and least <= float(word) <= most):
            self.fail(f"A whole number from {least} to {most} should stand here.", tokens[0])
        return int(word)

    def _source(self, tokens: list[_Token]) -> str:
        return self.text[tokens[0].start : tokens[-1].end]

    def _only_fixed(self, terms: Terms, start: _Token, intercept: bool = False) -> list[Product]:
        if terms.random:
            self.fail("A random term can only be added to the others, with +.", start)
        if terms.intercept is not None and not intercept:
            self.fail("0 and 1 can only be added or taken away.", start)
        return terms.fixed


def _plain(column: str) -> Variable:
    return Variable(column, "column", "x", (("x", column),))


def _crossed(first: list[Product], second: list[Product]) -> list[Product]:
    # Most products of a power are repeats, so more are allowed than will be kept.
    limits.check_limit("products of terms", len(first) * len(second), 50 * limits.FORMULA_TERMS)
    return _distinct([tuple(dict.fromkeys(a + b)) for a in first for b in second])


def _distinct(terms: list[Product]) -> list[Product]:
    found: dict[frozenset[Variable], Product] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    if len(found) > limits.FORMULA_TERMS:  # the expansion stops here, so the whole is not known
        raise ValueError(
            f"Too many terms in the formula: over the limit of {limits.FORMULA_TERMS:,}. Lower "
            "the power, or name fewer columns."
        )
    return list(found.values())
