"""Arithmetic over a table's columns. They may hold numbers, times or text."""

import ast
import functools
import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import simpleeval

from evorl_ext.datasets.roles import plain
from evorl_ext.datasets.tables.cells import WORDS
from evorl_ext.errors import suggest
from evorl_ext.formulas import ARITHMETIC, FUNCTIONS, LOGIC, TESTS, Formula

_QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""


class Text(NamedTuple):
    """A column of text, whose cells are indices of `words`."""

    name: str
    codes: np.ndarray
    words: Sequence[str]


class Cell(NamedTuple):
    column: str
    ahead: bool  # it is the next row's


class Expression(Formula):
    """`data.reward` or `data.where`. Call it to work it out."""

    USAGE = f"Write arithmetic over columns, with {', '.join(FUNCTIONS)} and next. Put an odd name in `backticks`."

    def __init__(self, key: str, text: str, names: Sequence[str]) -> None:
        """Raises `InputError` unless `text` is arithmetic over those columns."""
        self._names = [name for name in names if name.strip()]
        self.cells: dict[Cell, str] = {}  # what it reads, and its variable
        self.words: set[str] = set()  # those that it compares with
        self.warnings: dict[str, None] = {}
        self._marked: list[str] = []
        super().__init__(key, text)
        if not self.cells:
            raise self._refusal("names no column")

    @property
    def read_ahead(self) -> set[str]:
        """The columns of which it reads the next row."""
        return {cell.column for cell in self.cells if cell.ahead}

    def __call__(self, read: Callable[[Cell], Any]) -> np.ndarray:
        """`read` gives numbers, times or `Text`. The result is NaN where one of those is missing."""
        values = {variable: read(cell) for cell, variable in self.cells.items()}
        functions = {name: self._on_numbers(getattr(np, called)) for name, (_, called) in FUNCTIONS.items()}
        functions |= {name: self._on_numbers(function) for name, function in LOGIC.items()}
        for kind, test in TESTS.items():
            functions[f"_{kind.__name__}"] = functools.partial(self._compare, getattr(np, test))
        operators = {kind: self._on_numbers(getattr(np, called)) for kind, called in ARITHMETIC.items()}
        with np.errstate(all="ignore"):
            result = simpleeval.SimpleEval(operators, functions, values).eval(self._text, self._tree)
        known = [~np.isnan(value.codes if isinstance(value, Text) else value) for value in values.values()]
        return np.where(np.all(known, axis=0), self._on_numbers(np.positive)(result), np.nan)

    def _with_marks(self, text: str) -> str:
        odd = list(filter(_is_odd, self._names))
        bare = "".join(rf"|(?<![\w.]){re.escape(name)}(?!\w)" for name in sorted(odd, key=len, reverse=True))

        def mark(found: re.Match[str]) -> str:
            if found[0][0] in "'\"":
                return found[0]
            terms = re.split(r"\s*[-+*/]\s*", found[0])
            if len(terms) > 1 and all(term in self._names for term in terms):
                raise self._refusal(f"has '{found[0]}', which is a column and a sum", "Use `backticks` for names.")
            self._marked.append(found[0].strip("`"))
            return f" __column{len(self._marked) - 1} "

        return re.sub(_QUOTED + bare, mark, text)

    def _variable(self, name: str, ahead: bool) -> ast.expr:
        if (mark := re.fullmatch(r"__column(\d+)", name)) and int(mark[1]) < len(self._marked):
            name = self._marked[int(mark[1])]
        exact = [column for column in self._names if column == name]
        found = exact or [column for column in self._names if plain(column) == plain(name)]
        if len(found) > 1:
            raise self._refusal(f"names '{name}', and two columns are called so", "Rename or remove one.")
        if found and name == "pi" != found[0]:
            raise self._refusal(f"names pi, and a column is called '{found[0]}'", "Write that name, or 3.14159.")
        if found:
            return ast.Name(self.cells.setdefault(Cell(found[0], ahead), f"column{len(self.cells)}"))
        if not ahead and name.startswith("next_"):
            return self._variable(name.removeprefix("next_"), True)
        if name == "pi":
            return ast.Constant(np.pi)
        raise self._refusal(f"names '{name}', and there is no such column", suggest(name, self._names))

    def _quoted(self, text: str, ahead: bool, may_be_text: bool) -> ast.expr:
        self.words.add(text)
        return ast.Constant(text) if may_be_text else self._variable(text, ahead)

    def _is_a_word(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Constant) and node.value not in self._names

    def _on_numbers(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*values: Any) -> Any:
            for value in values:
                if isinstance(value, Text):
                    mend = f"Compare it, as in `{value.name}` == '{value.words[0]}'."
                    raise self._refusal(f"does arithmetic on '{value.name}', which is text", mend)
                if np.asarray(value).dtype.kind != "f":
                    raise self._refusal("does arithmetic on a time", "Compare it with one, such as '2026-01-31 08:00'.")
            return function(*values)

        return checked

    def _compare(self, test: Any, left: Any, right: Any) -> np.ndarray:
        if isinstance(left, str):
            return self._compare(lambda a, b: test(b, a), right, left)
        if isinstance(left, Text):
            if test(0, 1) != test(1, 0) or not isinstance(right, str | float | Text):
                raise self._refusal(f"compares '{left.name}', which is text, by size", "Use ==, != or in.")
            return 1.0 * test(*self._as_codes(left, right))
        if isinstance(right, str):
            try:
                right = _time(right) if np.asarray(left).dtype.kind == "M" else WORDS[right.lower()]
            except (KeyError, ValueError):
                mend = "Give a number without quotes, or a time as '2026-01-31 08:00'."
                raise self._refusal("compares numbers or times with other text", mend) from None
            return 1.0 * test(left, right)
        return 1.0 * self._on_numbers(test)(_as_stored(left, right), _as_stored(right, left))

    def _as_codes(self, text: Text, other: Any) -> tuple[Any, Any]:
        index = {word: code for code, word in enumerate(text.words)}
        if isinstance(other, Text):
            theirs = np.array([index.get(word, -1) for word in other.words])
            return text.codes, theirs[np.nan_to_num(other.codes).astype(int)]
        word = other if isinstance(other, str) else f"{other:g}"
        if word not in index:
            problem, hint = f"has '{word}', which '{text.name}' never is", suggest(word, text.words)
            if word.lower() in map(str.lower, text.words):
                raise self._refusal(problem, hint)
            self.warnings[f"{self._key} {problem}. {hint}"] = None
        return text.codes, index.get(word, -1)


def _is_odd(name: str) -> bool:
    """Whether Python would not read it as one name, and it is neither a number nor a word of the grammar."""
    if keyword.iskeyword(name):
        return name not in ("and", "or", "not", "in", "if", "else", "True", "False")
    return not (name.isidentifier() and name.isascii()) and bool(re.match(r"[^\W\d]|\d.*[^\W\deE]", name))


def _time(text: str) -> np.datetime64:
    return np.datetime64(pd.to_datetime(text, format="ISO8601", utc=True).tz_localize(None), "us")


def _as_stored(number: Any, column: Any) -> Any:
    """A column of 32-bit floats does not hold -999.9, but the nearest to it."""
    if isinstance(number, float) and number % 1 and isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return float(np.float32(number)) if np.array_equal(column.astype("f"), column, equal_nan=True) else number
    return number
