"""How an agent declares its settings, its hyperparameters and its variants."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args, get_origin

from pydantic import Field, PositiveInt, field_validator

from evorl_ext.errors import suggest
from evorl_ext.schema import Section

if TYPE_CHECKING:
    from evorl_ext.agents.base import Agent

VARIANT_UPDATES = 1_000_000  # the length of run that variants' step counts were set for


def traced(default: Any, description: str, **bounds: Any) -> Any:
    """Declare a hyperparameter: a key that changes no shape, so it can differ by member."""
    return Field(default, description=description, json_schema_extra={"traced": True}, **bounds)


def code(options: Any, name: str) -> int:
    """The number that stands for `name`, one of a `Literal`'s options, in a compiled step."""
    return get_args(options).index(name)


LossWeighting = Literal["update", "loss"]


class AgentConfig(Section):
    """The `agent` section. Keys made with `traced` are hyperparameters; the others are compiled in."""

    ONLINE: ClassVar[bool] = False
    VARIANTS: ClassVar[dict[str, dict[str, Any]]] = {"default": {}}
    # Hyperparameters that are the run's length when unset.
    RUN_LENGTH: ClassVar[tuple[str, ...]] = ()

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

    def build(self, obs_dim: int, action_dim: int, unused: frozenset[str] = frozenset()) -> "Agent":
        """The agent. `unused` names hyperparameters that are 0 or unset for every member."""
        raise NotImplementedError

    def check_together(self, searched: Mapping[str, Sequence[Any]]) -> None:
        """Raise `ValueError` if hyperparameters can clash. `searched` has each searched one's extreme values."""

    def notes(self, updates: int, searched: Collection[str]) -> list[str]:
        """Settings that will not do what the user probably expects."""
        return [
            f"agent.{name} is {steps:,}, so the learning rate has finished falling well before the run's {updates:,} "
            f"updates. To follow the run's length, set agent.{name}=null."
            for name in self.RUN_LENGTH
            if (steps := getattr(self, name)) is not None and steps < updates
        ]

    @property
    def variants(self) -> tuple[str, ...]:
        return (self.variant,) if isinstance(self.variant, str) else self.variant

    @classmethod
    def hyperparameter_names(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.json_schema_extra]

    @classmethod
    def options(cls, name: str) -> tuple[Any, ...]:
        """The values of a hyperparameter that is not a number, in the order of their codes."""
        kind = cls.model_fields[name].annotation
        if kind is bool:
            return (False, True)
        return get_args(kind) if get_origin(kind) is Literal else ()

    @classmethod
    def is_integer(cls, name: str) -> bool:
        kind = cls.model_fields[name].annotation
        return int in (kind, *get_args(kind))

    @classmethod
    def encode(cls, name: str, value: Any) -> float:
        """A hyperparameter as the compiled step sees it: names as codes, unset as infinity."""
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
        return values | {name: updates for name in self.RUN_LENGTH if values[name] is None}

    def hyperparams(self, updates: int, variant: str | None = None) -> dict[str, float]:
        """`values`, encoded for `agent.init` and `agent.update`."""
        return {name: self.encode(name, value) for name, value in self.values(updates, variant).items()}


class ActorCriticConfig(AgentConfig):
    """What the built-in agents share."""

    hidden_sizes: tuple[PositiveInt, ...] = Field(
        (256, 256, 256), min_length=1, description="Widths of the hidden layers."
    )
    actor_hidden_sizes: tuple[PositiveInt, ...] | None = Field(
        None, min_length=1, description="The actor's widths, if they differ from `hidden_sizes`."
    )
    compute_dtype: Literal["float32", "bfloat16"] = Field(
        "float32", description="Of the products between hidden layers in training. Weights and policies stay float32."
    )

    discount: float = traced(0.99, "Discount; `discount_g` gives it as 1 - exp(-g).", ge=0, le=1)
    actor_loss_weight: float = traced(1.0, "Weight of the actor's loss.", ge=0)
    critic_loss_weight: float = traced(1.0, "Weight of the critics' loss.", ge=0)
    loss_weighting: LossWeighting = traced(
        "update", "Whether a loss weight multiplies the optimiser's step or the loss."
    )
    actor_grad_clip: float | None = traced(None, "Largest norm of the actor's gradient.", gt=0)
    critic_grad_clip: float | None = traced(None, "Largest norm of a critic gradient.", gt=0)
