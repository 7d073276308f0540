"""A number that a user computes from each step: by an expression, or by a Python function. It imports no JAX."""

import ast
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import simpleeval

from evorl_ext.errors import InputError, SimulatorError, suggest
from evorl_ext.formulas import ARITHMETIC, FUNCTIONS, LOGIC, TESTS, Formula
from evorl_ext.spaces import Actions, ObsSpec, action_dim

_QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""
_PART = rf"\.(?:\w+|`[^`]*`)|\[\s*(?:{_QUOTED})\s*\]"  # as in obs.temp, obs.`air flow` and obs["temp"]
_NAME = re.compile(rf"(?<![\w.])((?:[^\W\d]\w*|`[^`]*`)(?:{_PART})*)(?:\[([-\d:\s]+)\])?(?!\w)")
_GRAMMAR = ("and", "or", "not", "in", "if", "else", "True", "False")


class Transition(NamedTuple):
    """Steps in the environment's units. Every array has a row for each, and observations and actions are vectors."""

    obs: Any
    action: Any
    last_action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    info: Mapping[str, Any]


class Source(NamedTuple):
    """Where a name's numbers are in a `Transition`."""

    field: str
    entries: tuple[int, ...] = (0,)
    key: str | None = None  # of `info`

    def read(self, steps: Transition, xp: Any) -> Any:
        """As (step, entry). An entry of `info` that a step lacks is 0."""
        values = getattr(steps, self.field)
        if self.key is not None:
            values = values[self.key] if self.key in values else xp.zeros_like(steps.reward)
        rows = xp.reshape(values, (len(steps.reward), -1))[:, np.array(self.entries)]
        return rows.astype(np.float64 if xp is np else np.float32)


Names = dict[str, Source]


def names_of(spec: ObsSpec, actions: int, info: Iterable[str]) -> Names:
    """Those of a task with such observations, so many numbers in an action, and those keys of `info`."""
    names = {"reward": Source("reward"), "terminated": Source("terminated")}
    for field in ("obs", "next_obs"):
        names[field] = Source(field, tuple(range(spec.size)))
        for part, at in spec.places().items():
            if part.name:
                names[f"{field}.{part.name.replace('/', '.')}"] = Source(field, tuple(range(at.start, at.stop)))
    names |= {field: Source(field, tuple(range(actions))) for field in ("action", "last_action")}
    return names | {f"info.{key}": Source("info", key=key) for key in info}


def names_in(text: str) -> list[str]:
    """All that an expression names, written with dots, whether or not it exists."""
    return [_dotted(found[1]) for found in _NAME.finditer(text)]


def _dotted(written: str) -> str:
    return ".".join(part.strip("`'\"") for part in re.findall(rf"{_QUOTED}|\w+", written))


class StepExpression(Formula):
    """It works on each entry of a vector, and the results are added up."""

    FUNCTIONS = FUNCTIONS | {"sum": (1, "sum")}
    USAGE = f"Write arithmetic over a step, with {', '.join(FUNCTIONS)}. Inside {{...}}, put it in quotes."

    def __init__(self, key: str, text: str, names: Names, example: Transition) -> None:
        self._names, self._variables = names, dict[Source, str]()
        self._marked: list[tuple[str, str | None]] = []  # each name, and what stands in its brackets
        super().__init__(key, text)
        try:
            with np.errstate(all="ignore"):
                is_a_vector = np.shape(self._by_entry(example, np))[1:] not in ((), (1,))
        except ValueError:
            raise self._refusal("joins vectors of different sizes", "Pick entries, as in obs[0:2].") from None
        # Otherwise `reward - square(action)` would count the reward once for each action.
        has_a_sum = any(isinstance(node, ast.Name) and node.id == "sum" for node in ast.walk(self._tree))
        if is_a_vector and (has_a_sum or any(len(source.entries) == 1 for source in self._variables)):
            raise self._refusal(
                "mixes vectors and single numbers", "Say what to add up, as in reward - sum(square(action))."
            )
        self.reads_last_action = any(source.field == "last_action" for source in self._variables)

    def __call__(self, steps: Transition, xp: Any) -> Any:
        """A number for each step. `xp` is numpy or jax.numpy."""
        return _summed(xp, self._by_entry(steps, xp))[:, 0] + xp.zeros(len(steps.reward), np.float32)

    def _by_entry(self, steps: Transition, xp: Any) -> Any:
        values = {variable: source.read(steps, xp) for source, variable in self._variables.items()}
        return simpleeval.SimpleEval(*_operations(xp), values).eval(self._text, self._tree)

    def _with_marks(self, text: str) -> str:
        def mark(found: re.Match[str]) -> str:
            if found[0] in _GRAMMAR or text[found.end() :].lstrip().startswith("("):
                return found[0]
            self._marked.append((_dotted(found[1]), found[2]))
            return f" __name{len(self._marked) - 1} "

        return _NAME.sub(mark, text)

    def _variable(self, name: str, ahead: bool) -> ast.expr:
        index = None
        if mark := re.fullmatch(r"__name(\d+)", name):
            name, index = self._marked[int(mark[1])]
        if name == "pi" and name not in self._names:
            return ast.Constant(np.pi)
        if (source := self._names.get(name)) is None:
            known, near = list(self._names), suggest(name, self._names)
            listed = f"The names are {', '.join(known[:60])}{', ...' if len(known) > 60 else '.'}"
            mend = f"{near} {listed}" if near.endswith("?") else listed
            raise self._refusal(f"names '{name}', and a step has no such number", mend)
        if ahead and source.field != "obs":
            raise self._refusal(f"asks for the next {name}", "Only an observation has a next one.")
        source = source._replace(field="next_obs") if ahead else source
        source = source if index is None else source._replace(entries=self._picked(name, source.entries, index))
        return ast.Name(self._variables.setdefault(source, f"source{len(self._variables)}"))

    def _picked(self, name: str, entries: tuple[int, ...], index: str) -> tuple[int, ...]:
        ends, size = [int(end) if end.strip() else None for end in index.split(":")], len(entries)
        if len(ends) == 1 and ends[0] is not None and -size <= ends[0] < size:
            return (entries[ends[0]],)
        if len(ends) == 2 and all(abs(end or 0) <= size for end in ends) and entries[slice(*ends)]:
            return entries[slice(*ends)]
        raise self._refusal(f"asks for {name}[{index}]", f"{name} has {size} entries, counted from 0.")

    def _quoted(self, text: str, ahead: bool, may_be_text: bool) -> ast.expr:
        raise self._refusal("holds text", "A step has only numbers. Put an odd name in `backticks`.")


def _summed(xp: Any, values: Any) -> Any:
    return xp.sum(xp.atleast_2d(values), axis=1, keepdims=True)


@functools.cache
def _operations(xp: Any) -> tuple[dict[type, Any], dict[str, Any]]:
    """The operators and the functions. A test gives 0 or 1."""
    functions: dict[str, Any] = {name: getattr(xp, called) for name, (_, called) in FUNCTIONS.items()} | LOGIC
    for kind, test in TESTS.items():
        functions[f"_{kind.__name__}"] = lambda a, b, test=getattr(xp, test): 1.0 * test(a, b)  # noqa: B008
    functions["sum"] = functools.partial(_summed, xp)
    return {kind: getattr(xp, called) for kind, called in ARITHMETIC.items()}, functions


class _WatchedStep(SimpleNamespace):
    """It notes whether `last_action` is asked for."""

    @functools.cached_property
    def last_action(self) -> Any:
        return self.unread_action


class StepFunction:
    """A user's function of one step, whose observations and actions have the simulator's own form."""

    def __init__(
        self, key: str, function: Callable[[Any], Any], spec: ObsSpec, actions: Actions, example: Transition
    ) -> None:
        self._key, self._function, self._spec, self._shape = key, function, spec, actions.shape
        parts = self._parts(example, 0)
        step = _WatchedStep(unread_action=parts.pop("last_action"), **parts)
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(step))
        except Exception as error:  # it is the user's own code
            raise InputError(
                f"{key}: calling it with a step fails: {error!r}. A step has {', '.join(Transition._fields)}, and "
                f"info has {', '.join(example.info) or 'nothing'}."
            ) from error
        if result.size != 1 or result.dtype.kind not in "fiub":
            raise InputError(f"{key} must return one number for a step.")
        self.reads_last_action = "last_action" in vars(step)

    def __call__(self, steps: Transition, xp: Any) -> Any:
        try:
            results = [self._function(SimpleNamespace(**self._parts(steps, row))) for row in range(len(steps.reward))]
        except Exception as error:
            if xp is np:
                raise SimulatorError(f"{self._key} failed at a step: {error!r}.") from error
            raise InputError(
                f"{self._key}: the simulator is compiled, and this cannot be traced ({type(error).__name__}). "
                "Write it with jax.numpy, or set env_options.on_host=true."
            ) from error
        return xp.stack([xp.asarray(result, np.float32).reshape(()) for result in results])

    def _parts(self, steps: Transition, row: int) -> dict[str, Any]:
        parts = {name: self._spec.nested(getattr(steps, name)[row]) for name in ("obs", "next_obs")}
        parts |= {name: getattr(steps, name)[row].reshape(self._shape) for name in ("action", "last_action")}
        info = {key: values[row] for key, values in steps.info.items()}
        return parts | {"reward": steps.reward[row], "terminated": steps.terminated[row], "info": info}


def example_step(spec: ObsSpec, actions: Actions, info: Iterable[str]) -> Transition:
    """A batch of one, to try a formula on."""
    obs, action, one = np.ones((1, spec.size), "f"), np.ones((1, action_dim(actions)), "f"), np.ones(1, "f")
    return Transition(obs, action, action, one, obs, one < 0, dict.fromkeys(info, one))
