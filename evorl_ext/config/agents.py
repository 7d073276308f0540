"""The `agent` section, which is derived from an agent's class, and the numbers that a search holds its values as."""

import dataclasses
import functools
import inspect
import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from pydantic import Field, create_model, field_validator

from evorl_ext import plugins
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section, options_of

if TYPE_CHECKING:
    from evorl_ext.agents import Needs
    from evorl_ext.agents.declare import Declared

VARIANT_UPDATES = 1_000_000  # the length of run that variants' step counts were set for


class AgentConfig(Section):
    """`agent_config` makes a subclass for each agent, with a key for each setting and hyperparameter."""

    CLASS: ClassVar[Any]
    NEEDS: ClassVar["Needs"]
    SETTINGS: ClassVar[tuple[str, ...]]
    PARTS: ClassVar[tuple[str, ...]]  # the settings that may name an object of the user's
    DECLARED: ClassVar[dict[str, "Declared"]]  # the hyperparameters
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
        name, values = self.CLASS.in_effect(values)
        return name or self.name, values

    @classmethod
    def hyperparameter_names(cls) -> list[str]:
        return list(cls.DECLARED)

    @classmethod
    def options(cls, name: str) -> tuple[Any, ...]:
        """The values of a hyperparameter that is not a number, in the order of their codes."""
        return options_of(cls.model_fields[name].annotation)

    @classmethod
    def run_length_names(cls) -> list[str]:
        """The hyperparameters that are the run's length when unset."""
        return [name for name, declared in cls.DECLARED.items() if declared.run_length]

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


def agent_config(name: object) -> type[AgentConfig]:
    """For a value of `agent.name`. Only this imports the agents, and with them JAX."""
    from evorl_ext.agents import built_in

    if str(name).startswith(plugins.PREFIX):
        return _config_of(plugins.find_class(str(name), "agent.name"), str(name))
    if str(name) not in built_in():
        raise InputError(f"agent.name: unknown agent '{name}'. {suggest(name, [*built_in(), 'rnn'])}")
    return _config_of(built_in()[str(name)], str(name))


@functools.cache
def _config_of(cls: Any, name: str) -> type[AgentConfig]:
    settings, hyperparams = _declared(cls, name)
    for key, declared in (settings | hyperparams).items():
        is_taken = key in ("name", "variant", "group", "discount_g") or key.startswith("_") or hasattr(AgentConfig, key)
        if is_taken or (key == "batch_size" and (key in hyperparams or type(declared.default) is not int)):
            raise InputError(f"agent.name: {name} cannot use the name '{key}', which the config needs. Rename it.")
    fields: Any = {key: _field(declared) for key, declared in (settings | hyperparams).items()}
    config = create_model(cls.__name__, __base__=AgentConfig, name=(str, name), **fields)
    config.CLASS, config.NEEDS, config.SETTINGS, config.DECLARED = cls, cls.needs, tuple(settings), hyperparams
    config.PARTS = tuple(key for key, declared in settings.items() if declared.part)
    config.VARIANTS = {"default": {}, **cls.variants}
    return config


def _field(declared: "Declared") -> tuple[Any, Any]:
    """A config holds a part's name, and null leaves it to the agent."""
    if not declared.part:
        return declared.field()
    if declared.names:
        return Literal[declared.names] | plugins.Name, Field(declared.default, description=declared.doc)
    return plugins.Name | None, Field(None, description=declared.doc)


def _declared(cls: Any, name: str) -> tuple[dict[str, "Declared"], dict[str, "Declared"]]:
    """Its settings and its hyperparameters."""
    from evorl_ext.agents import Agent, Hyperparams, Needs
    from evorl_ext.agents.base import OF_THE_TASK
    from evorl_ext.agents.declare import declarations

    if not issubclass(cls, Agent):
        raise InputError(
            f"agent.name: {name} must be a subclass of evorl_ext.agents.Agent. CHANGELOG.md shows how to make one of a "
            "plain class with HYPERPARAMS."
        )
    if "__dataclass_fields__" not in vars(cls) and inspect.get_annotations(cls):
        raise InputError(f"agent.name: {name} has fields, so it needs the decorator @dataclass(frozen=True).")
    if inspect.isabstract(cls):
        raise InputError(f"agent.name: {name} has no {min(cls.__abstractmethods__)} method.")
    needs = getattr(cls, "needs", None)
    if not isinstance(needs, Needs) or needs.experience not in ("dataset", "replay", "rollout"):
        raise InputError(
            f"agent.name: {name} must declare needs = Needs('dataset'), Needs('replay') or Needs('rollout')."
        )
    if not issubclass(getattr(cls, "Hyperparams", object), Hyperparams):
        raise InputError(f"agent.name: {name} must hold a subclass of evorl_ext.agents.Hyperparams as Hyperparams.")
    for kind in (cls, cls.Hyperparams):
        for field in dataclasses.fields(kind):
            if field.name not in declarations(kind) and field.name not in ("obs_dim", "action_dim"):
                raise InputError(f"agent.name: {name} needs a default for '{field.name}'.")
    settings = {key: value for key, value in declarations(cls).items() if key not in ("differentiable", *OF_THE_TASK)}
    return settings, declarations(cls.Hyperparams)
