"""The sections that say what is wanted: the reward's terms and their weights, and the limits."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, field_validator, model_validator

from evorl_ext.schema import Section

OWN_REWARD = "reward"  # the name and the expression of the only term, where none is given


def weight_name(term: str) -> str:
    """Of the hyperparameter that weighs a term or a limit's cost."""
    return f"weight_{term}"


def _as_text(value: Any) -> Any:
    return repr(value) if type(value) in (int, float) else value


def without_nulls(section: Any) -> Any:
    """A later layer takes an entry away, or all of them, with null."""
    if isinstance(section, Mapping):
        return {name: value for name, value in section.items() if value is not None}
    return {} if section is None else section


Formula = Annotated[str, BeforeValidator(_as_text), Field(min_length=1, max_length=2000)]


class WeightRange(Section):
    """`symlog` is a log scale over the three decades below `high`, and linear under them, so it can reach 0."""

    low: float
    high: float
    scale: Literal["linear", "log", "symlog"] = "linear"

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.scale == "log" and self.low <= 0:
            raise ValueError(f"a log scale needs low above 0, not {self.low:g}. The scale symlog can reach 0")
        return self


def _kind_of(weight: Any) -> str:
    if isinstance(weight, Mapping | WeightRange):
        return "range"
    return "schedule" if isinstance(weight, list | tuple) else "number"


Schedule = tuple[tuple[PositiveInt, float], ...]
Weight = Annotated[
    Annotated[float, Tag("number")] | Annotated[WeightRange, Tag("range")] | Annotated[Schedule, Tag("schedule")],
    Discriminator(_kind_of),
]


def ends_of(weight: Weight) -> list[float]:
    """The values that stand for all that it can take."""
    if isinstance(weight, WeightRange):
        return [weight.low, weight.high]
    return [value for _, value in weight] if isinstance(weight, tuple) else [weight]


class RewardConfig(Section):
    terms: dict[str, Formula] = Field(
        {}, description="Parts of the reward by name: expressions over a step, or functions. Unset is the task's own."
    )
    weights: dict[str, Weight] = Field(
        {},
        description="For a term or a limit: a number, `{low: , high: , scale: }`, or `[[round, value], ...]`. "
        "Unset is searched, around the inverse of its measured size.",
    )
    measured: tuple[str, ...] = Field((), description="The weights that were unset, and that the run filled in.")

    _null_removes = field_validator("terms", "weights", mode="before")(without_nulls)

    @property
    def searched(self) -> list[str]:
        """Terms. Only the ratios of weights count, so that of a single term is searched only if it is given a range."""
        unset = WeightRange(low=0, high=1) if len(self.terms) > 1 else None
        return [name for name in self.terms or [OWN_REWARD] if isinstance(self.weights.get(name, unset), WeightRange)]

    @model_validator(mode="after")
    def _schedules_rise(self) -> Self:
        for name, weight in self.weights.items():
            rounds = [round for round, _ in weight] if isinstance(weight, tuple) else [1]
            if rounds[:1] != [1] or rounds != sorted(set(rounds)):
                raise ValueError(f"weights.{name} is a schedule, whose rounds must start at 1 and rise")
        return self


class Limit(Section):
    cost: Formula = Field(description="What a step costs: an expression over it, or a function.")
    at_most: float = Field(description="The most that an episode's costs may add up to, in the mean over episodes.")

    @model_validator(mode="before")
    @classmethod
    def _has_no_other_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "at_least" in given:
            raise ValueError('there is no at_least. Turn both signs, as in {cost: "-info.yield", at_most: -30}')
        if isinstance(given, Mapping) and given.keys() - cls.model_fields.keys():
            raise ValueError("it takes only cost and at_most. Inside {...}, put a formula with a comma in quotes")
        return given
