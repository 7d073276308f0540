"""A whole run's config, and the checks that span its sections."""

import itertools
import math
import operator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from evorl_ext import plugins
from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.rungs import rungs
from evorl_ext.config.sections import (
    BudgetConfig,
    CheckpointConfig,
    DataConfig,
    EnvOptions,
    FitnessConfig,
    GridConfig,
    LogConfig,
    OnlineConfig,
    PBTConfig,
    PopulationConfig,
    RaceConfig,
)
from evorl_ext.reporter import Reporter
from evorl_ext.schema import INT32_MAX, Section
from evorl_ext.spaces import action_dim

if TYPE_CHECKING:
    from evorl_ext.workflows.trainer import Task, Trainer

MOST_FOR_PB2 = 128  # its cost grows with the cube of what it remembers
IN_A_PLAYOFF = 5  # at most, besides the policy that a run starts from
BLIND_BEHAVIOURS = 4  # at most, on the host: random actions, and three constant ones


def blind_episodes(test_episodes: int) -> int:
    """Of each of those."""
    return min(max(test_episodes // 5, 2), 10, test_episodes)


class Made(NamedTuple):
    """A config's task and agent, with its dataset if it has one."""

    task: "Task"
    agent: Any
    fingerprint: str | None = None
    returns: np.ndarray = np.zeros(0)  # of the dataset's whole episodes
    dataset: Any = None


class RunConfig(Section):
    """What every kind of run has."""

    ROUNDS_KEY: ClassVar[str]
    if TYPE_CHECKING:
        agent: Any = None  # each kind of run has its own

    description: str = Field("", description="A line about the run.")
    seed: int = Field(0, ge=0, description="Decides everything random.")
    env: str | None = Field(
        "auto",
        description="`gymnax:<id>`, `brax:<name>`, `playground:<name>`, `gymnasium:<id>`, "
        "`gymnasium:<module>:<id>`, `python:<module.name>`, null, or `auto` for the dataset's own.",
    )
    env_options: EnvOptions = EnvOptions()
    start_from: str | None = Field(None, min_length=1, description="A run folder, whose winner every member begins as.")
    population: PopulationConfig = PopulationConfig()
    fitness: FitnessConfig = FitnessConfig()
    budget: BudgetConfig = BudgetConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()

    @property
    def rounds(self) -> int:
        return operator.attrgetter(self.ROUNDS_KEY)(self)

    @property
    def rounds_per_call(self) -> int:
        """The most rounds to run before the host wakes."""
        return 1

    def with_rounds(self, rounds: int) -> Self:
        section, key = self.ROUNDS_KEY.split(".")
        return self.model_copy(update={section: getattr(self, section).model_copy(update={key: rounds})})

    def rungs(self, rounds: int) -> list[tuple[int, int]]:
        """The sizes that the population has in a run of `rounds`, and the rounds at each."""
        return [(self.population.size, rounds)]

    def turns(self, rounds: int) -> int:
        """A turn is one member's round."""
        return sum(size * count for size, count in self.rungs(rounds))

    def updates(self, turns: int) -> int:
        return turns

    def env_steps(self, turns: int) -> int | None:
        """Taken in training, by all members together; None until the environment is known."""
        return 0

    def scoring_episodes(self, turns: int) -> int:
        """The most that a run in a simulator on the host plays outside training."""
        return self.fitness.test_episodes + BLIND_BEHAVIOURS * blind_episodes(self.fitness.test_episodes)

    @property
    def gathers(self) -> bool:
        """Whether its members learn from steps of their own."""
        return True

    @property
    def varied(self) -> list[str]:
        """The hyperparameters that the config lets differ, by member or by round."""
        return []

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, in a form that `train` accepts."""
        whole = self.model_dump(
            mode="json", exclude={"fitness": set() if self.fitness.method == "fqe" else {"fqe", "guards"}}
        )
        if not self.budget.limits:
            del whole["budget"]
        if self.start_from is None:
            del whole["start_from"]
        return whole

    @property
    def own_objects(self) -> list[str]:
        """The `python:` names of the user's own parts."""
        whole = self.model_dump(mode="json")
        named = (whole["env"], whole["fitness"]["function"], *whole["agent"].values())
        return [name for name in named if isinstance(name, str) and name.startswith(plugins.PREFIX)]

    @property
    def on_host(self) -> bool:
        return (self.env or "").startswith("gymnasium:")

    def in_env(self, name: str | None) -> Self:
        """This run in another environment, with that one's default options; None changes nothing."""
        return self if name in (None, self.env) else self.model_copy(update={"env": name, "env_options": EnvOptions()})

    def require_env(self, who: str, or_auto: bool = False) -> None:
        if self.env is None or (self.env == "auto" and not or_auto):
            raise ValueError(f"env: {who} acts in a simulator. Name one, as in env=gymnax:Pendulum-v1")
        if self.fitness.method == "fqe":
            raise ValueError(f"fitness.method=fqe is for a run with no simulator, and {who} acts in one")

    @model_validator(mode="after")
    def _options_fit_the_env(self) -> Self:
        options, compiled = self.env_options, self.env not in (None, "auto") and not self.on_host
        for key in ("backend", "hide_obs"):
            if getattr(options, key) and not compiled:
                raise ValueError(
                    f"env_options.{key} is for gymnax and brax environments, and env is {self.env or 'null'}"
                )
        return self


class PBTRunConfig(RunConfig):
    """It has a subclass for each kind of experience that an agent can need."""

    ROUNDS_KEY: ClassVar[str] = "pbt.rounds"
    UNUSED_SECTION: ClassVar[str | None]
    GRID_DEFAULTS: ClassVar[dict[str, dict[str, Any]]] = {}
    SHARED_STATE: ClassVar[tuple[str, str]] = ("the search's state", "population.size")  # and what shrinks it

    agent: SerializeAsAny[AgentConfig]
    data: DataConfig = DataConfig()
    online: OnlineConfig = OnlineConfig()
    pbt: PBTConfig = PBTConfig()
    race: RaceConfig = RaceConfig()
    grid: GridConfig = GridConfig()

    def in_env(self, name: str | None) -> Self:
        moved = super().in_env(name)
        if moved.env_options == self.env_options or isinstance(self.data.reference_scores, str):
            return moved
        return moved.model_copy(update={"data": self.data.model_copy(update={"reference_scores": None})})

    @property
    def settings(self) -> list[dict[str, Any]]:
        """What members take in turn: a variant, and one of `pbt.starts` or one combination of a grid's values."""
        if self.pbt.starts:
            return [{"variant": self.agent.variants[0]} | start for start in self.pbt.starts]
        searched = self.pbt.space.get("variant")
        lists = {"variant": searched.extremes if searched else self.agent.variants} | self.grid.values
        return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]

    @property
    def variants(self) -> tuple[str, ...]:
        return tuple(setting["variant"] for setting in self.settings)

    @property
    def varied(self) -> list[str]:
        variant = ["variant"] if len(set(self.variants)) > 1 else []
        return list(dict.fromkeys([*variant, *self.started, *self.pbt.space, *self.grid.values, *self.pbt.schedule]))

    @property
    def started(self) -> list[str]:
        """The hyperparameters that `pbt.starts` sets, and that are not searched."""
        return list(dict.fromkeys(name for start in self.pbt.starts for name in start if name not in self.pbt.space))

    @property
    def run_length(self) -> tuple[str, ...]:
        """The hyperparameters that follow a race's length, which is known only as it goes."""
        unset = (name for name in self.agent.run_length_names() if getattr(self.agent, name) is None)
        return tuple(name for name in unset if name not in self.varied) if self.race.survivors else ()

    @property
    def is_sweep(self) -> bool:
        """Whether members differ only in their setting and their seed, so that they can be put in a table."""
        return self.pbt.exploit == "none" and not (self.pbt.space or self.pbt.starts or self.race.survivors)

    def rungs(self, rounds: int) -> list[tuple[int, int]]:
        return rungs(self.population.size, self.race.survivors or self.population.size, rounds, self.race.final_share)

    def updates(self, turns: int) -> int:
        return turns * self.pbt.updates_per_round

    @property
    def in_the_playoff(self) -> int:
        """At most. A policy that the run starts from is always held against the winner."""
        if self.fitness.method != "episodes":
            return 0
        return IN_A_PLAYOFF + bool(self.start_from) if self.pbt.winner == "playoff" else 2 * bool(self.start_from)

    def scoring_episodes(self, turns: int) -> int:
        rounds = turns * self.fitness.episodes * (self.fitness.method == "episodes")
        return super().scoring_episodes(turns) + rounds + self.in_the_playoff * self.fitness.test_episodes

    def notes(self) -> list[str]:
        return []

    def in_whole_rounds(self) -> Self:
        """With a round's length that its trainer can keep."""
        return self

    def on_devices(self, devices: int, row_bytes: int, resuming: bool) -> Self:
        """With what depends on their number filled in. `row_bytes` is a transition's size."""
        return self

    def built_agent(self, spaces: Any) -> Any:
        """For an environment, or whatever has one's `obs_spec` and `actions`."""
        from evorl_ext.config.agent_classes import build_agent  # it imports JAX

        self.agent.NEEDS.require(self.agent.name, spaces.actions.kind)
        agent = build_agent(self.agent, spaces.obs_spec, action_dim(spaces.actions), spaces.actions.counts)
        agent.check_search(self.possible())
        return agent

    def task(self, dataset: Any, env: Any, start: Any, reporter: Reporter) -> Made:
        raise NotImplementedError

    def trainer(self, agent: Any, typed: Any, env: Any) -> "Trainer":
        raise NotImplementedError

    def possible(self) -> dict[str, Any]:
        """For each hyperparameter, the values that stand for all that it can take."""
        scheduled = {name: [value for _, value in steps] for name, steps in self.pbt.schedule.items()}
        searched = {name: entry.extremes for name, entry in self.pbt.space.items()}
        if "discount_g" in searched:
            searched["discount"] = tuple(-math.expm1(-g) for g in searched["discount_g"])
        return self.fixed() | scheduled | searched

    def fixed(self) -> dict[str, list[Any]]:
        """Each hyperparameter that is not searched or scheduled, with its value in each setting."""
        moving = {"discount" if name == "discount_g" else name for name in (*self.pbt.space, *self.pbt.schedule)}
        moving |= {*self.run_length}
        rows = [
            self.agent.values(self.pbt.updates, setting["variant"], self.pbt.ramp_updates) | setting
            for setting in self.settings
        ]
        return {name: [row[name] for row in rows] for name in self.agent.hyperparameter_names() if name not in moving}

    def resolved(self) -> dict[str, Any]:
        whole = super().resolved()
        traced = self.agent.hyperparameter_names()
        elsewhere = {*self.pbt.space, *self.grid.values}
        static = {k: v for k, v in whole["agent"].items() if k not in traced and k not in elsewhere}
        # What differs between the variants is left to them.
        same = {name: values[0] for name, values in self.fixed().items() if len(set(values)) == 1}
        same = {name: value for name, value in same.items() if name not in self.started}
        whole["agent"] = static | {name: value for name, value in same.items() if name not in elsewhere}
        if len(set(self.variants)) > 1:  # so that extending the run does not take their ramps back
            whole["pbt"]["ramp_updates"] = self.pbt.ramp_updates or self.pbt.updates
        if not self.race.survivors:
            whole["pbt"]["warmup_rounds"] = self.pbt.warmup
            del whole["race"]
        if not self.pbt.starts:
            del whole["pbt"]["starts"]
        for name, values in self.fixed().items():
            for start, value in zip(whole["pbt"]["starts"], values, strict=True) if name in self.started else ():
                start[name] = value
        whole["pbt"]["space"] = {
            name: entry.model_dump(mode="json", include={"choices"} if entry.choices else {"low", "high", "scale"})
            for name, entry in self.pbt.space.items()
        }
        if not self.grid.active:
            del whole["grid"]
        whole.pop(str(self.UNUSED_SECTION), None)
        return whole

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.pbt.updates > INT32_MAX:
            raise ValueError("pbt.rounds times pbt.updates_per_round does not fit in 32 bits")
        if self.agent.DECLARED:
            self.agent.CLASS.Hyperparams.check_values(self.possible())
        if self.pbt.explore == "pb2" and not 2 <= self.population.size <= MOST_FOR_PB2:
            raise ValueError(
                f"pbt.explore=pb2 is for 2 to {MOST_FOR_PB2} members. Change population.size, or use perturb"
            )
        if self.race.survivors and (self.pbt.explore == "pb2" or self.grid.active or self.fitness.method == "none"):
            raise ValueError("race.survivors: a race needs a fitness, and goes with no grid and no pbt.explore=pb2")
        if self.pbt.starts and (len(self.agent.variants) > 1 or "variant" in self.pbt.space):
            raise ValueError("pbt.starts: members cannot take both these and the variants in turn. Use one variant")
        if self.env is None and self.fitness.method == "episodes":
            raise ValueError("fitness.method=episodes needs an env. Name one, or set fitness.method=fqe")
        if self.fitness.method == "none" and self.pbt.exploit != "none":
            raise ValueError("fitness.method=none ranks nobody, so it needs pbt.exploit=none")
        return self
