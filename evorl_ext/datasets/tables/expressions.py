"""Arithmetic over a table's columns. It is checked whole, and then simpleeval works it out, which cannot run code."""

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
from evorl_ext.errors import InputError, suggest

_ARITHMETIC: dict[type, Any] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_ARITHMETIC |= {ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide}
_ARITHMETIC |= {ast.USub: np.negative, ast.UAdd: np.positive}
_TESTS: dict[type, Any] = {ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal}
_TESTS |= {ast.Gt: np.greater, ast.GtE: np.greater_equal}
_OF_ONE = ("abs", "sqrt", "square", "exp", "log", "log10", "sin", "cos", "tan", "tanh", "sign", "floor", "ceil")
_FUNCTIONS: dict[str, tuple[int, Any]] = {name: (1, getattr(np, name)) for name in _OF_ONE}  # with their arguments
_FUNCTIONS |= {"min": (2, np.minimum), "max": (2, np.maximum), "arctan2": (2, np.arctan2), "clip": (3, np.clip)}
_FUNCTIONS |= {"where": (3, np.where)}
_LOGIC = {"_and": lambda a, b: 1.0 * ((a != 0) & (b != 0)), "_or": lambda a, b: 1.0 * ((a != 0) | (b != 0))}
_COLLECTION = (ast.List, ast.Tuple, ast.Set)
_QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""


class Text(NamedTuple):
    """A column of text, whose cells are indices of `words`."""

    name: str
    codes: np.ndarray
    words: Sequence[str]


class Cell(NamedTuple):
    column: str
    ahead: bool  # it is the next row's


class Expression:
    """`data.reward` or `data.where`. Call it to work it out."""

    def __init__(self, key: str, text: str, names: Sequence[str]) -> None:
        """Raises `InputError` unless `text` is arithmetic over those columns."""
        self._key, self._text, self._names = key, text, [name for name in names if name.strip()]
        self.cells: dict[Cell, str] = {}  # what it reads, and its variable
        self.words: set[str] = set()  # those that it compares with
        self.warnings: dict[str, None] = {}
        self._marked: list[str] = []
        try:
            self._tree = self._checked(ast.parse(self._with_marks(text).strip(), mode="eval").body, False)
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("cannot be read as one expression") from None
        if not self.cells:
            raise self._refusal("names no column")

    @property
    def read_ahead(self) -> set[str]:
        """The columns of which it reads the next row."""
        return {cell.column for cell in self.cells if cell.ahead}

    def __call__(self, read: Callable[[Cell], Any]) -> np.ndarray:
        """`read` gives numbers, times or `Text`. The result is NaN where one of those is missing."""
        values = {variable: read(cell) for cell, variable in self.cells.items()}
        functions = {name: self._on_numbers(function) for name, (_, function) in _FUNCTIONS.items()}
        functions |= {name: self._on_numbers(function) for name, function in _LOGIC.items()}
        functions |= {f"_{kind.__name__}": functools.partial(self._compare, test) for kind, test in _TESTS.items()}
        operators = {kind: self._on_numbers(function) for kind, function in _ARITHMETIC.items()}
        with np.errstate(all="ignore"):
            result = simpleeval.SimpleEval(operators, functions, values).eval(self._text, self._tree)
        known = [~np.isnan(value.codes if isinstance(value, Text) else value) for value in values.values()]
        return np.where(np.all(known, axis=0), self._on_numbers(np.positive)(result), np.nan)

    def _refusal(self, problem: str, mend: str = "") -> InputError:
        usage = f"Write arithmetic over columns, with {', '.join(_FUNCTIONS)} and next. Put an odd name in `backticks`."
        return InputError(f'{self._key}: "{self._text[:200]}" {problem}. {mend or usage}')

    def _with_marks(self, text: str) -> str:
        """With a variable in place of each name that is not one."""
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

    def _column(self, name: str, ahead: bool) -> ast.expr:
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
            return self._column(name.removeprefix("next_"), True)
        if name == "pi":
            return ast.Constant(np.pi)
        raise self._refusal(f"names '{name}', and there is no such column", suggest(name, self._names))

    def _checked(self, node: ast.expr, ahead: bool, may_be_text: bool = False) -> ast.expr:
        """The same, in numbers, columns, operators and calls of our own functions."""

        def call(name: str, *arguments: ast.expr) -> ast.expr:
            return ast.Call(ast.Name(name), list(arguments), [])

        def joined(name: str, parts: Sequence[ast.expr]) -> ast.expr:
            return functools.reduce(lambda a, b: call(name, a, b), parts)

        def each(nodes: Sequence[ast.expr]) -> list[ast.expr]:
            return [self._checked(child, ahead) for child in nodes]

        def test(left: ast.expr, kind: ast.cmpop, right: ast.expr) -> ast.expr:
            if isinstance(kind, ast.In | ast.NotIn) and isinstance(right, _COLLECTION) and right.elts:
                within = joined("_or", [test(left, ast.Eq(), option) for option in right.elts])
                return within if isinstance(kind, ast.In) else call("_Eq", within, ast.Constant(0.0))
            if type(kind) not in _TESTS:
                raise self._refusal("is not arithmetic")
            is_word = isinstance(left, ast.Constant) and left.value not in self._names
            sides = self._checked(left, ahead, is_word), self._checked(right, ahead, not is_word)
            return call(f"_{type(kind).__name__}", *sides)

        match node:
            case ast.Constant(str(text)):
                self.words.add(text)
                return node if may_be_text else self._column(text, ahead)
            case ast.Constant(int(number) | float(number)):
                return ast.Constant(float(number))
            case ast.Name(name):
                return self._column(name, ahead)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as kind, right) if all(
                isinstance(side, ast.Compare | ast.BinOp) for side in (left, right)
            ):
                return joined("_and" if isinstance(kind, ast.BitAnd) else "_or", each([left, right]))
            case ast.BinOp(left, kind, right) if type(kind) in _ARITHMETIC:
                return ast.BinOp(self._checked(left, ahead), kind, self._checked(right, ahead))
            case ast.BinOp(_, ast.BitXor() | ast.BitAnd() | ast.BitOr()):
                raise self._refusal("has ^, & or |", "Write ** for a power, and join tests with 'and' or 'or'.")
            case ast.UnaryOp(ast.Not(), operand):
                return call("_Eq", self._checked(operand, ahead), ast.Constant(0.0))
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return ast.UnaryOp(sign, self._checked(operand, ahead))
            case ast.BoolOp(logic, parts):
                return joined("_and" if isinstance(logic, ast.And) else "_or", each(parts))
            case ast.Compare(left, kinds, rights):
                return joined("_and", list(map(test, [left, *rights], kinds, rights)))
            case ast.IfExp(condition, then, otherwise):
                return call("where", *each([condition, then, otherwise]))
            case ast.Call(ast.Name("next"), [argument], []) if not ahead:
                return self._checked(argument, True)
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments, []):
                return joined(name, each(arguments))
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                if len(arguments) != _FUNCTIONS[name][0]:
                    raise self._refusal(f"gives {name} {len(arguments)} value(s)", f"It takes {_FUNCTIONS[name][0]}.")
                return call(name, *each(arguments))
        raise self._refusal("is not arithmetic")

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
