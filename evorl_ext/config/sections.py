"""The config's sections, other than the agent's."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf, PositiveFloat, PositiveInt, field_serializer, field_validator, model_validator

from evorl_ext import plugins
from evorl_ext.config.reward import without_nulls
from evorl_ext.datasets.options import REFERENCE_SCORES, ReadOptions
from evorl_ext.errors import suggest
from evorl_ext.schema import Section

LONGEST_DISCOUNT = 1 - 2**-24  # the last float32 below 1


class Span(Section):
    low: float
    high: float

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) must not be above high ({self.high:g})")
        return self


class EnvOptions(Section):
    backend: Literal["generalized", "spring", "positional", "mjx"] | None = Field(
        None, description="brax's physics; unset is `generalized`. Backends are different tasks."
    )
    max_steps: PositiveInt | None = Field(
        None, description="The time limit; unset is the environment's own or a measured one, and 1,000 in brax."
    )
    hide_obs: tuple[int, ...] = Field((), description="Entries of the observation to hide, counted from 0.")
    kwargs: dict[str, Any] = Field(
        {},
        description="Fields of gymnax's `EnvParams` or of Playground's config, or a constructor's arguments.",
    )
    randomize: dict[str, Span] = Field(
        {}, description="Parameters of the simulator, each drawn for every episode from its `{low: , high: }`."
    )
    inspect_obs: bool = Field(
        True, description="Look for grids of categories and for text. False reads bytes as pixels, and leaves text out."
    )
    on_host: bool = Field(False, description="Step a simulator that is written in JAX between compiled calls.")
    workers: int | None = Field(
        None, ge=0, le=1024, description="Processes that step Gymnasium; 0 is none, and unset goes by a step's time."
    )
    timeout: PositiveFloat = Field(60.0, description="Seconds without an answer, after which a worker counts as hung.")

    _null_removes = field_validator("randomize", mode="before")(without_nulls)


class PopulationConfig(Section):
    size: PositiveInt = Field(8, description="Members.")
    layout: Literal["auto", "vmap", "map"] = Field(
        "auto", description="How a device runs its members; `auto` is `map` for PBT on a CPU, else `vmap`."
    )
    devices: int | None = Field(None, ge=1, le=4096, description="Most devices to use; unset is all.")


class CheckpointConfig(Section):
    every_seconds: float = Field(60.0, ge=0, description="Time between checkpoints; 0 saves whenever the host wakes.")
    keep: int = Field(2, ge=1, description="Checkpoints kept. With 1, a damaged one has nothing to fall back to.")


@dataclass(frozen=True, eq=False)
class InMemory:
    """Data that was given as an object."""

    source: Any

    def __str__(self) -> str:
        return "in memory"


class DataConfig(ReadOptions):
    path: Annotated[str, Field(min_length=1)] | InstanceOf[InMemory] | None = Field(
        None, description="A file, a Minari folder or id, or your own `Dataset`, arrays or DataFrame."
    )
    collect_episodes: PositiveInt | None = Field(
        None, description="With no `path`, record this many episodes of random actions."
    )
    normalize_obs: bool = Field(False, description="Centre observations and divide them by std + `obs_epsilon`.")
    obs_epsilon: PositiveFloat = Field(1e-3, description="What `normalize_obs` adds to each std.")
    reward_scale: PositiveFloat | Literal["return_range"] = Field(
        1.0, description="Multiplies rewards for training; `return_range` is 1000 / (best - worst return)."
    )
    reward_shift: float = Field(0.0, description="Is then added to them.")
    action_low: float | tuple[float, ...] | None = Field(
        None, description="Lower action bound with `env: null`; unset is the dataset's spec, or its least."
    )
    action_high: float | tuple[float, ...] | None = Field(
        None, description="Upper action bound with `env: null`; unset is the dataset's spec, or its greatest."
    )
    full_range: bool = Field(
        False, description="With no simulator, let actions go past the log's range to their bounds."
    )
    clip_actions: bool = Field(False, description="Clip actions that are well past their bounds, rather than stop.")
    reference_scores: str | tuple[float, float] | None = Field(
        None, description="The returns that normalise to 0 and 100, or a D4RL task; unset is the dataset's own."
    )

    @field_serializer("path")
    def _as_text(self, path: Any) -> str | None:
        return None if path is None else str(path)

    @field_validator("reference_scores")
    @classmethod
    def _known_scores(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in REFERENCE_SCORES:
            raise ValueError(f"unknown D4RL task '{value}'. {suggest(value, REFERENCE_SCORES)}")
        if isinstance(value, tuple) and value[0] >= value[1]:
            raise ValueError("the first score must be below the second")
        return value


class OnlineConfig(Section):
    num_envs: PositiveInt = Field(4, description="Environments per member.")
    fine_tune: bool = Field(False, description="An offline agent also acts in `env`, and learns from those steps.")
    history: int = Field(0, ge=0, le=1000, description="Past steps that the policy also sees, where state is hidden.")
    rollout_steps: PositiveInt = Field(128, description="PPO: steps of each environment in a rollout.")
    updates_per_step: PositiveInt = Field(1, description="Updates per step of a member's environments.")
    random_steps: int = Field(200, ge=0, description="Random steps in each environment before learning.")
    random_hold: PositiveInt = Field(1, description="Most steps for which one of those actions is held.")
    buffer_size: PositiveInt = Field(1_000_000, description="Transitions kept for replay, by all members together.")
    buffer_shards: PositiveInt | None = Field(
        None, description="Parts of it, each for some of the members; unset is one a device if it is over 2 GiB."
    )
    buffer: Literal["shared", "private"] = Field(
        "shared", description="Whether a member learns from everyone's steps or its own. A grid defaults to `private`."
    )


class FQEConfig(Section):
    discount: float = Field(0.99, ge=0, le=0.9999, description="The estimates' discount, the same for all members.")
    tau: float = Field(0.1, ge=1e-4, le=1, description="Its Polyak rate.")
    updates: PositiveInt | None = Field(None, description="Its updates in a round; unset is 3 / (tau (1 - discount)).")
    learning_rate: float = Field(1e-3, gt=0, description="Its first learning rate, which falls to 0.")
    hidden_sizes: tuple[PositiveInt, ...] = Field((64, 64), min_length=1, description="Its critics' widths.")
    batch_size: PositiveInt = Field(128, description="Its batch.")

    @property
    def budget(self) -> int:
        return self.updates or round(3 / (self.tau * (1 - self.discount)))


class FitnessConfig(Section):
    method: Literal["auto", "episodes", "fqe", "function", "none"] = Field(
        "auto", description="How members are ranked; `auto` is the first that can be of `function`, `episodes`, `fqe`."
    )
    function: plugins.Name | None = Field(None, description="Your own fitness: a function of a key and a policy.")
    episodes: PositiveInt = Field(
        32, description="Episodes per member: in each PBT round, or to choose the evolved winner."
    )
    in_training: bool = Field(
        False,
        description="With a simulator in Python, rank members by the episodes that they play as they train. "
        "`episodes` then counts only those of the play-off. With a replay buffer, every fourth environment stops "
        "exploring, and gives the fitness.",
    )
    test_episodes: int = Field(500, ge=1, description="Fresh episodes for the winner's score.")
    guards: bool = Field(
        True, description="With `fqe`: believe nothing outside the data, rank by models if they hold, give a verdict."
    )
    fqe: FQEConfig = FQEConfig()

    @model_validator(mode="after")
    def _function_and_method_agree(self) -> Self:
        if self.function is None and self.method == "function":
            raise ValueError("fitness.method=function needs fitness.function")
        if self.function is not None and self.method not in ("auto", "function"):
            raise ValueError(f"fitness.method={self.method} would not call fitness.function. Set fitness.method=auto")
        return self


class SpaceEntry(Section):
    """`{low: 1e-4, high: 1, scale: log}` or `{choices: [...]}`."""

    low: float | None = None
    high: float | None = None
    scale: Literal["linear", "log", "horizon"] = "linear"
    choices: tuple[Any, ...] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.choices is not None:
            if self.low is not None or self.high is not None or self.scale != "linear":
                raise ValueError("give either choices or a range, not both")
            if any(choice in self.choices[:i] for i, choice in enumerate(self.choices)):
                raise ValueError("a choice is listed twice")
        elif self.low is None or self.high is None:
            raise ValueError("give low and high, or choices")
        elif self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        elif self.scale == "log" and self.low <= 0:
            raise ValueError(f"a log scale needs low above 0, not {self.low:g}")
        elif self.scale == "horizon" and not 0 <= self.low < self.high <= LONGEST_DISCOUNT:
            raise ValueError("a horizon scale is that of 1 / (1 - value), so it needs values from 0 to below 1")
        return self

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The values that must be valid for all of them to be."""
        return self.choices or (self.low, self.high)


class PBTConfig(Section):
    rounds: PositiveInt = Field(20, description="Rounds of training and selection.")
    updates_per_round: PositiveInt = Field(1000, description="Updates per member and round.")
    ramp_updates: PositiveInt | None = Field(
        None, description="The length that variants' step counts are scaled to; unset is the run's."
    )
    warmup_rounds: int | None = Field(
        None, ge=0, description="First rounds, after which only diverged members are replaced; unset is a third of all."
    )
    exploit: Literal["truncation", "none"] = Field("truncation", description="`none` is a random search.")
    scheduler: plugins.Name | None = Field(
        None, description="Your own subclass of `Scheduler`, which decides in place of `exploit` and of a race."
    )
    explore: Literal["perturb", "scale", "pb2"] = Field("perturb", description="How a copy's values move.")
    winner: Literal["last", "best", "playoff"] = Field(
        "last", description="The fittest of the last round, of any round, or of a play-off on fresh episodes."
    )
    fraction: float = Field(0.2, gt=0, le=0.5, description="Share replaced, and share that can be a parent.")
    mutation_size: float = Field(0.2, ge=0, le=1, description="Largest step of `perturb` or `scale`.")
    resample_probability: float = Field(0.1, ge=0, le=1, description="Chance that `perturb` draws afresh.")
    space: dict[str, SpaceEntry] = Field({}, description="The searched hyperparameters.")
    starts: tuple[dict[str, Any], ...] = Field(
        (), description="Hyperparameters for the first members to start from, a set each. Others start near them."
    )
    schedule: dict[str, tuple[tuple[PositiveInt, Any], ...]] = Field(
        {}, description="For a hyperparameter, `[[round, value], ...]`: every member takes each value from that round."
    )

    @property
    def warmup(self) -> int:
        """Until learning takes off, fitness ranks fast learners low as often as high."""
        return max(self.rounds // 3, 1) if self.warmup_rounds is None else self.warmup_rounds

    @property
    def updates(self) -> int:
        return self.rounds * self.updates_per_round


class RaceConfig(Section):
    survivors: PositiveInt | None = Field(
        None, description="Members left at the end, or in a challenge those that train at once; unset is no race."
    )
    rule: Literal["halving", "challenge"] = Field(
        "halving", description="Halve the population, or let members take turns to challenge a leader."
    )
    grace: float = Field(
        0.2, ge=0, lt=1, description="In a challenge, the share of the budget in which member 0 keeps its lead."
    )
    final_share: float = Field(0.6, gt=0, lt=1, description="The share of all updates made after the last cut.")
    protect: bool | Literal["always"] = Field(
        True,
        description="Never overwrite member 0. Cut it only when it is clearly behind, or with `always`, never.",
    )
    rest: bool = Field(False, description="Until the baselines are beaten, only as many train as a rung has places.")
    restart: bool = Field(
        False, description="When the survivors of a halving race stall, the worst of them start again from the best."
    )
    margin: float = Field(
        0.3, ge=0, description="Clearly behind at first, as a share of the best member's lead over the baselines."
    )


class Measured(Section):
    start_seconds: float | None = Field(None, ge=0, description="Time outside the rounds: compiling and scoring.")
    round_seconds: tuple[PositiveFloat, ...] = Field((), description="A round's time, at each size of a race.")
    episode_steps: PositiveInt | None = Field(None, description="The time limit, by which steps count.")
    on_host: bool = Field(False, description="Whether the steps of scoring count too.")


class BudgetConfig(Section):
    updates: int | None = Field(None, ge=1, description="Most updates, by all members together.")
    env_steps: float | None = Field(
        None, ge=1, description="Most steps by all members: in training and, on the host, in scoring."
    )
    minutes: float | None = Field(None, gt=0, description="The run's wall time, compiling included.")
    measured: Measured = Measured()

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude={"measured"}, exclude_none=True)


class StopConfig(Section):
    at: float | None = Field(None, description="End the run once fresh episodes confirm this score.")
    patience: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="End it after no gain for this share of the budget, and for half of the run.",
    )


class GridConfig(Section):
    values: dict[str, tuple[Any, ...]] = Field(
        {}, description="For a hyperparameter or `variant`, its values. Every combination is trained."
    )
    seeds: PositiveInt | None = Field(None, description="Members for each combination; unset is 1 in a grid.")

    @property
    def active(self) -> bool:
        return bool(self.values or self.seeds)


class LogConfig(Section):
    tensorboard: bool = Field(False, description="Write events to `tensorboard/` in the run folder.")
    wandb: bool = Field(False, description="Log to Weights & Biases, which reads its own `WANDB_*` variables.")
    wandb_project: str = Field("evorl-ext", min_length=1, description="The project there.")
