"""The grammar of a user's arithmetic. It is checked whole, and then simpleeval works it out, which cannot run code."""

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from evorl_ext.errors import InputError

# Each is called as numpy and jax.numpy call it.
ARITHMETIC: dict[type, str] = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
ARITHMETIC |= {ast.Pow: "power", ast.Mod: "mod", ast.FloorDiv: "floor_divide"}
ARITHMETIC |= {ast.USub: "negative", ast.UAdd: "positive"}
TESTS: dict[type, str] = {ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal"}
TESTS |= {ast.Gt: "greater", ast.GtE: "greater_equal"}
_OF_ONE = ("abs", "sqrt", "square", "exp", "log", "log10", "sin", "cos", "tan", "tanh", "sign", "floor", "ceil")
Functions = Mapping[str, tuple[int, str]]  # by the name that a user writes: how many values it takes, and numpy's name
FUNCTIONS = {name: (1, name) for name in _OF_ONE} | {"min": (2, "minimum"), "max": (2, "maximum")}
FUNCTIONS |= {"arctan2": (2, "arctan2"), "clip": (3, "clip"), "where": (3, "where")}
LOGIC = {"_and": lambda a, b: 1.0 * ((a != 0) & (b != 0)), "_or": lambda a, b: 1.0 * ((a != 0) | (b != 0))}
_COLLECTION = (ast.List, ast.Tuple, ast.Set)


class Formula(ABC):
    """A subclass says what its names mean, and works out `_tree`.

    That holds only numbers, variables, the operators of `ARITHMETIC`, and calls: of its functions, of `LOGIC`, and for
    each of `TESTS` of one such as `_Eq`.
    """

    FUNCTIONS: ClassVar[Functions] = FUNCTIONS
    USAGE: ClassVar[str]

    def __init__(self, key: str, text: str) -> None:
        """Raises `InputError` unless `text` is arithmetic over names that exist."""
        self._key, self._text = key, text
        try:
            self._tree = self._checked(ast.parse(self._with_marks(text).strip(), mode="eval").body, False)
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("cannot be read as one expression") from None

    @abstractmethod
    def _with_marks(self, text: str) -> str:
        """With a variable in place of each name that Python would not read as one."""

    @abstractmethod
    def _variable(self, name: str, ahead: bool) -> ast.expr:
        """What a name or a mark stands for. It is `ahead` within `next(...)`."""

    @abstractmethod
    def _quoted(self, text: str, ahead: bool, may_be_text: bool) -> ast.expr:
        """What words in quotes stand for. They `may_be_text` on one side of a comparison."""

    def _is_a_word(self, node: ast.expr) -> bool:
        """Whether the left side of a comparison is text, and not a name in quotes."""
        return isinstance(node, ast.Constant)

    def _refusal(self, problem: str, mend: str = "") -> InputError:
        return InputError(f'{self._key}: "{self._text[:200]}" {problem}. {mend or self.USAGE}')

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
            if type(kind) not in TESTS:
                raise self._refusal("is not arithmetic")
            is_word = self._is_a_word(left)
            sides = self._checked(left, ahead, is_word), self._checked(right, ahead, not is_word)
            return call(f"_{type(kind).__name__}", *sides)

        match node:
            case ast.Constant(str(text)):
                return self._quoted(text, ahead, may_be_text)
            case ast.Constant(int(number) | float(number)):
                return ast.Constant(float(number))
            case ast.Name(name):
                return self._variable(name, ahead)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as kind, right) if all(
                isinstance(side, ast.Compare | ast.BinOp) for side in (left, right)
            ):
                return joined("_and" if isinstance(kind, ast.BitAnd) else "_or", each([left, right]))
            case ast.BinOp(left, kind, right) if type(kind) in ARITHMETIC:
                return ast.BinOp(self._checked(left, ahead), kind, self._checked(right, ahead))
            case ast.BinOp(_, ast.BitXor() | ast.BitAnd() | ast.BitOr()):
                raise self._refusal("has ^, & or |", "Write ** for a power, and join tests with 'and' or 'or'.")
            case ast.UnaryOp(ast.Not(), operand):
                return call("_Eq", self._checked(operand, ahead), ast.Constant(0.0))
            case ast.UnaryOp(sign, operand) if type(sign) in ARITHMETIC:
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
            case ast.Call(ast.Name(name), arguments, []) if name in self.FUNCTIONS:
                if len(arguments) != (wanted := self.FUNCTIONS[name][0]):
                    raise self._refusal(f"gives {name} {len(arguments)} value(s)", f"It takes {wanted}.")
                return call(name, *each(arguments))
        raise self._refusal("is not arithmetic")
