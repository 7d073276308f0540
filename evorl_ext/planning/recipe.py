"""Fills in a recipe: a config whose values may be formulas, with changes for some kinds of task."""

import math
import re
from typing import Any, Literal

import simpleeval
from pydantic import Field

from evorl_ext.errors import InputError
from evorl_ext.planning.sizes import TaskFacts
from evorl_ext.schema import Section


class _Part(Section):
    why: list[str] = Field([], description="Lines of the printed plan, which may hold a `{name}`.")
    config: dict[str, Any] = Field({}, description="Keys of a config. In a `when`, null takes one away.")
    usual: dict[str, Any] = Field({}, description="The hyperparameters that members start from.")
    starts: list[dict[str, Any]] = Field([], description="Each member's changes to those.")


class _When(_Part):
    condition: str = Field(alias="if")


class Recipe(_Part):
    sizing: Literal["replay", "host", "rollout", "dataset"] | None = Field(None, description="How its agents learn.")
    let: dict[str, Any] = Field({}, description="More names for formulas.")
    when: list[_When] = Field([], description="Changes for some kinds of task, of which a later one wins.")


def filled(recipe: Recipe, task: TaskFacts, names: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The config, and the reasons for it."""
    functions = {
        **{function.__name__: function for function in (min, max, int)},
        "clip": lambda value, low, high: min(max(value, low), high),
        "two_digits": lambda value: float(f"{value:.2g}"),
        "discount": lambda steps: round(1 - 1 / steps, 6),  # the one that looks so many steps ahead
        # What to add to a std, so that the finest entry of an observation is not flattened.
        "epsilon": lambda usual: float(f"{usual * 10 ** math.ceil(math.log10(task.finest_scale)):.1g}"),
    }
    names = dict(names)

    def worked_out(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: worked_out(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(worked_out, value))
        if not (isinstance(value, str) and value.startswith("=")):
            return value
        try:
            return simpleeval.simple_eval(value[1:], names=names, functions=functions)
        except Exception as error:  # a formula may be a user's
            raise InputError(f"auto: cannot work out '{value}': {error}. The names are {', '.join(names)}.") from None

    for name, value in recipe.let.items():
        names[name] = worked_out(value)
    parts = [recipe, *(part for part in recipe.when if worked_out("=" + part.condition.removeprefix("=")))]
    config: dict[str, Any] = {}
    usual: dict[str, Any] = {}
    for part in parts:
        config, usual = _merged(config, worked_out(part.config)), _merged(usual, worked_out(part.usual))
    changes = worked_out(next((part.starts for part in reversed(parts) if part.starts), []))
    if changes:
        # A name that is usual only for another kind of task, or that was taken away for this one, is left out.
        unused = {name for part in (recipe, *recipe.when) for name in part.usual} - usual.keys()
        starts = [{name: value for name, value in (usual | change).items() if name not in unused} for change in changes]
        config = _merged(config, {"pbt": {"starts": starts}})

    def written(field: re.Match[str]) -> str:
        value = worked_out(f"={field[1]}")
        try:
            return format(value, field[2] or "")
        except (TypeError, ValueError) as error:
            raise InputError(f"auto.why: cannot write {field[0]}: {error}.") from None

    return config, [re.sub(r"\{(\w+)(?::([.,\w]*))?\}", written, line) for part in parts for line in part.why]


def _merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        elif value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged
