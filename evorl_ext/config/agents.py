"""The `agent` section, and the float32 numbers that a search holds its hyperparameters as."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from pydantic import Field, field_validator

from evorl_ext.errors import suggest
from evorl_ext.schema import Section, options_of

if TYPE_CHECKING:
    from evorl_ext.agents import Needs
    from evorl_ext.agents.declare import Declared

TRACED: Any = {"traced": True}  # marks the field of a hyperparameter
VARIANT_UPDATES = 1_000_000  # the length of run that variants' step counts were set for


class AgentConfig(Section):
    """`agent_classes.py` makes a subclass for each agent, with a key for each setting and hyperparameter."""

    CLASS: ClassVar[Any]
    NEEDS: ClassVar["Needs"]
    SETTINGS: ClassVar[tuple[str, ...]]
    PARTS: ClassVar[tuple[str, ...]]  # the settings that may name an object of the user's
    DECLARED: ClassVar[dict[str, "Declared"]]  # the hyperparameters, where they are typed
    VARIANTS: ClassVar[dict[str, Any]]

    name: str
    variant: str | tuple[str, ...] = Field(
        "default", description="A named set of hyperparameter values, or a list that members take in turn."
    )
    batch_size: int = Field(256, ge=2, description="Transitions in an update.")

    @field_validator("variant", mode="before")
    @classmethod
    def _known_variants(cls, value: Any) -> Any:
        value = "default" if value is None else value
        names = value if isinstance(value, list | tuple) else [value]
        if not names:
            raise ValueError("the list is empty")
        for name in names:
            if not isinstance(name, str) or name not in cls.VARIANTS:
                raise ValueError(f"unknown variant '{name}'. {suggest(name, cls.VARIANTS)}")
        return value

    def notes(self, updates: int) -> list[str]:
        """Settings that will not do what the user probably expects."""
        return [
            f"agent.{name} is {steps:,}, so the learning rate has finished falling well before the run's {updates:,} "
            f"updates. To follow the run's length, set agent.{name}=null."
            for name in self.run_length_names()
            if (steps := getattr(self, name)) is not None and steps < updates
        ]

    @property
    def variants(self) -> tuple[str, ...]:
        return (self.variant,) if isinstance(self.variant, str) else self.variant

    def in_effect(self, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The agent that a member with these hyperparameters is, and the values that it reads."""
        name, values = self.CLASS.in_effect(values) if self.DECLARED else (None, values)
        return name or self.name, values

    @classmethod
    def hyperparameter_names(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.json_schema_extra]

    @classmethod
    def options(cls, name: str) -> tuple[Any, ...]:
        """The values of a hyperparameter that is not a number, in the order of their codes."""
        return options_of(cls.model_fields[name].annotation)

    @classmethod
    def run_length_names(cls) -> list[str]:
        """The hyperparameters that are the run's length when unset."""
        return [name for name, own in cls.DECLARED.items() if own.run_length]

    @classmethod
    def is_integer(cls, name: str) -> bool:
        kind = cls.model_fields[name].annotation
        return int in (kind, *get_args(kind))

    @classmethod
    def encode(cls, name: str, value: Any) -> float:
        """A hyperparameter as the search holds it: names as codes, unset as infinity."""
        if value is None:
            return math.inf
        options = cls.options(name)
        return float(options.index(value) if options else value)

    @classmethod
    def decode(cls, name: str, number: float) -> Any:
        if math.isinf(number):
            return None
        if options := cls.options(name):
            return options[int(number)]
        return int(number) if cls.is_integer(name) else number

    def values(self, updates: int, variant: str | None = None, ramp_updates: int | None = None) -> dict[str, Any]:
        """Every hyperparameter for a run of `updates`: what was set, else the variant's, else the default."""
        values = {name: getattr(self, name) for name in self.hyperparameter_names()}
        for name, value in self.VARIANTS[variant or self.variants[0]].items():
            if name not in self.model_fields_set:
                is_count = name.endswith("_steps")
                values[name] = max(1, round(value * (ramp_updates or updates) / VARIANT_UPDATES)) if is_count else value
        return values | {name: updates for name in self.run_length_names() if values[name] is None}

    def hyperparams(self, updates: int, variant: str | None = None) -> dict[str, float]:
        """`values`, encoded."""
        return {name: self.encode(name, value) for name, value in self.values(updates, variant).items()}
