"""A formula such as `rate ~ Vm * conc / (K + conc)`, read as arithmetic on a table's columns.

Its text is never run. Names and numbers become placeholders, Python's parser arranges them, and
the tree becomes calls of the operations that are listed here.
"""

import ast
import difflib
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from downslope._checks import InputError
from downslope.data.names import name_key, quoted, resolve_column, tidy

_MOST_CHARACTERS = 10_000
_MOST_TOKENS = 400  # Twenty peaks fit in this, and Python's stack holds any tree of it.
_ALIKE = 0.75  # difflib's ratio: one wrong letter in four
_SHORTEST_WORD = 3  # letters; a shorter name is a symbol, such as T or x0

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "ln": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "expit": special.expit,
    "erf": special.erf,
    "erfc": special.erfc,
    "gamma": special.gamma,
}
_CONSTANTS = {"pi": math.pi, "π": math.pi}
_SIGNS = {sign: sign for sign in ("+", "-", "*", "/", "**", "(", ")", ",", "~")}
_SIGNS |= {"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "=": "~", "〜": "~"}
_TOKEN = r"""
    (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? )
  | (?P<name> [^\W\d²³] (?:[^\W²³] | \.)* ) (?P<call> (?=[ ]?[(（]) )?
  | `(?P<marked> [^`]* )`
  | (?P<sign> \*\* | \S )
"""

Evaluate = Callable[[Mapping[str, Any]], Any]  # from the values of the names


class Side(NamedTuple):
    """One side of a formula, and its names in the order in which they first appear."""

    text: str
    evaluate: Evaluate
    columns: list[str]
    parameters: list[str]


class _Token(NamedTuple):
    kind: str  # sign, number, function, column or parameter
    text: str
    end: int  # in the formula


def read_formula(text: str, columns: Sequence[str], declared: Collection[str]) -> tuple[Side, Side]:
    """Its left and right side. `declared` names are parameters, however like a column they look."""
    text = tidy(text)
    tokens = _tokens(text[:_MOST_CHARACTERS], columns)
    if len(tokens) > _MOST_TOKENS or len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"a formula can have {_MOST_TOKENS} names, numbers and signs, in {_MOST_CHARACTERS:,}"
            " characters; use curve_fit in Python"
        )
    middles = [at for at, token in enumerate(tokens) if token[:2] == ("sign", "~")]
    if len(middles) != 1:
        raise InputError('a formula has two sides with one ~ between them, as in "y ~ a * x + b"')
    end = tokens[middles[0]].end
    left = _side(text[: end - 1].strip(), tokens[: middles[0]])
    right = _side(text[end:].strip(), tokens[middles[0] + 1 :])
    for name in left.parameters:
        raise InputError(
            f"there is no column {name!r}; did you mean {resolve_column(name, columns)!r}?"
        )
    used = [*left.columns, *right.columns]
    for name in right.parameters:
        if name not in declared and (meant := _meant(name, columns, used)):
            raise InputError(
                f"there is no column {name!r}; did you mean {meant!r}? If it is a parameter, rename"
                " it or give it a `start`"
            )
    for side, name in ((left, "left"), (right, "right")):
        if not side.columns:
            raise InputError(f"the {name} side has none of the columns {quoted(columns)}")
    if not right.parameters:
        raise InputError("every name is a column, so nothing is left to fit; try y ~ a * x + b")
    return left, right


def _tokens(text: str, columns: Sequence[str]) -> list[_Token]:
    """A column's name may hold spaces and signs, so the longest that fits is taken first."""
    written = [tidy(name) for name in columns if re.search(r"[^\W\d]", name)]
    choices = [re.escape(name) for name in sorted(written, key=len, reverse=True) if name in text]
    bare = rf"(?P<column> {'|'.join(choices)} ) (?![\w.] | [ ]?\() |" if choices else ""
    return [_token(match, columns) for match in re.finditer(bare + _TOKEN, text, re.VERBOSE)]


def _token(match: re.Match[str], columns: Sequence[str]) -> _Token:
    kind, word, end = match.lastgroup, match[0], match.end()
    if kind in ("column", "marked"):
        return _Token("column", resolve_column(match[kind], columns), end)
    if kind == "sign":  # East Asian keyboards type wide ones.
        if (sign := _SIGNS.get(unicodedata.normalize("NFKC", word))) is None:
            raise InputError(f"a formula cannot have {word!r}; its signs are + - * / ^ ( ) and ~")
        return _Token("sign", sign, end)
    if kind == "call":
        if word not in _FUNCTIONS:
            raise InputError(
                f"{word!r} comes before a bracket, but is no function; check the column's name, or"
                f" write * for a product. The functions are {', '.join(_FUNCTIONS)}"
            )
        return _Token("function", word, end)
    if word == "e" and match.string[end:].lstrip().startswith(("^", "**")):
        raise InputError("write exp(x) for e^x; if e is a parameter, rename it")
    return _Token("number" if kind == "number" or word in _CONSTANTS else "parameter", word, end)


def _side(text: str, tokens: list[_Token]) -> Side:
    words = (token.text if token.kind == "sign" else f"_{at}" for at, token in enumerate(tokens))
    try:
        evaluate = _compiled(ast.parse(" ".join(words), mode="eval").body, tokens)
    except SyntaxError:
        raise InputError(
            f"cannot read {text!r:.200} as arithmetic; check its brackets, the spelling of columns"
            " with spaces, and that each product has its *"
        ) from None
    columns, parameters = (
        [*dict.fromkeys(token.text for token in tokens if token.kind == kind)]
        for kind in ("column", "parameter")
    )
    return Side(text, evaluate, columns, parameters)


def _compiled(node: ast.expr, tokens: list[_Token]) -> Evaluate:
    match node:
        case ast.Name(placeholder):
            kind, text, _ = tokens[int(placeholder[1:])]
            if kind != "number":
                return operator.itemgetter(text)
            # NumPy's numbers overflow to infinity, where Python's would raise.
            number = np.float64(_CONSTANTS.get(text, text))
            return lambda _: number
        case ast.BinOp(left, sign, right):
            function, operands = _OPERATORS[type(sign)], [left, right]
        case ast.UnaryOp(unary, operand):
            function, operands = _OPERATORS[type(unary)], [operand]
        case ast.Call(ast.Name(placeholder), operands, []):
            if (name := tokens[int(placeholder[1:])].text) not in _FUNCTIONS:
                raise SyntaxError
            function = _FUNCTIONS[name]
            if len(operands) != (count := _FUNCTIONS[name].nin):
                raise InputError(f"{name}() takes {'two values' if count == 2 else 'one value'}")
        case _:
            raise SyntaxError
    first, *others = map(partial(_compiled, tokens=tokens), operands)
    if others:
        return lambda values: function(first(values), others[0](values))
    return lambda values: function(first(values))


def _meant(name: str, columns: Sequence[str], used: Sequence[str]) -> str | None:
    """The column of which `name` may be a misspelling or a short form.

    Beside a column that is in use, T and t are two names, and so are dose50 or b_dose and dose.
    """
    key, parts = _letters(name), re.split(r"[_.\d]+", name)
    scores: dict[str, float] = {}
    for column in columns:
        other = _letters(column)
        if column in used and (column in parts or len(key) < _SHORTEST_WORD):
            continue
        is_stem = column not in used and len(name) >= _SHORTEST_WORD and other.startswith(key)
        scores[column] = _ALIKE if is_stem else difflib.SequenceMatcher(None, key, other).ratio()
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best is not None and scores[best] >= _ALIKE else None


def _letters(name: str) -> str:
    """Hangul comes apart into its letters, so that one slip changes little."""
    return unicodedata.normalize("NFD", name_key(name))
