"""A whole run's config, and the checks that span its sections."""

import math
import operator
from typing import Any, ClassVar, Self

from pydantic import Field, SerializeAsAny, model_validator

from evorl_ext.agents.config import AgentConfig
from evorl_ext.runs.config.sections import (
    CheckpointConfig,
    DataConfig,
    EnvOptions,
    FitnessConfig,
    OnlineConfig,
    PBTConfig,
    PopulationConfig,
)
from evorl_ext.schema import INT32_MAX, Section


class RunConfig(Section):
    """What every kind of run has."""

    ROUNDS_KEY: ClassVar[str]

    description: str = Field("", description="A line about the run.")
    seed: int = Field(0, ge=0, description="Decides everything random.")
    env: str | None = Field(
        "auto", description="`gymnax:<id>`, `brax:<name>`, `gymnasium:<id>`, null, or `auto` for the dataset's own."
    )
    env_options: EnvOptions = EnvOptions()
    population: PopulationConfig = PopulationConfig()
    fitness: FitnessConfig = FitnessConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()

    @property
    def rounds(self) -> int:
        return operator.attrgetter(self.ROUNDS_KEY)(self)

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, in a form that `train` accepts."""
        return self.model_dump(mode="json", exclude={"fitness": set() if self.fitness.method == "fqe" else {"fqe"}})

    @property
    def on_host(self) -> bool:
        return (self.env or "").startswith("gymnasium:")

    def in_env(self, name: str | None) -> Self:
        """This run in another environment, with that one's default options; None changes nothing."""
        return self if name in (None, self.env) else self.model_copy(update={"env": name, "env_options": EnvOptions()})

    def require_compiled_env(self, who: str) -> None:
        if self.env in (None, "auto") or self.on_host:
            raise ValueError(
                f"env: {who} acts inside the compiled step, so it needs an environment from gymnax or brax"
            )
        if self.fitness.method == "fqe":
            raise ValueError(f"fitness.method=fqe needs a dataset, and {who} has none")

    @model_validator(mode="after")
    def _options_fit_the_env(self) -> Self:
        options, compiled = self.env_options, self.env not in (None, "auto") and not self.on_host
        if options.kwargs and compiled:
            raise ValueError("env_options.kwargs is for Gymnasium environments")
        for key in ("backend", "hide_obs"):
            if getattr(options, key) and not compiled:
                raise ValueError(
                    f"env_options.{key} is for gymnax and brax environments, and env is {self.env or 'null'}"
                )
        return self


class PBTRunConfig(RunConfig):
    ROUNDS_KEY: ClassVar[str] = "pbt.rounds"

    agent: SerializeAsAny[AgentConfig]
    data: DataConfig = DataConfig()
    online: OnlineConfig = OnlineConfig()
    pbt: PBTConfig = PBTConfig()

    @property
    def variants(self) -> tuple[str, ...]:
        searched = self.pbt.space.get("variant")
        return searched.extremes if searched else self.agent.variants

    @property
    def steps_per_round(self) -> int:
        """Steps of each training environment."""
        return math.ceil(self.pbt.updates_per_round / self.online.updates_per_step)

    def fixed(self) -> dict[str, list[Any]]:
        """Each hyperparameter that is not searched, with its value in each variant."""
        searched = {"discount" if name == "discount_g" else name for name in self.pbt.space}
        rows = [self.agent.values(self.pbt.updates, variant) for variant in self.variants]
        return {name: [row[name] for row in rows] for name in rows[0] if name not in searched}

    def resolved(self) -> dict[str, Any]:
        whole = super().resolved()
        traced = self.agent.hyperparameter_names()
        static = {k: v for k, v in whole["agent"].items() if k not in traced and k not in self.pbt.space}
        # What differs between the variants is left to them.
        whole["agent"] = static | {name: values[0] for name, values in self.fixed().items() if len(set(values)) == 1}
        whole["pbt"]["space"] = {
            name: entry.model_dump(mode="json", include={"choices"} if entry.choices else {"low", "high", "scale"})
            for name, entry in self.pbt.space.items()
        }
        del whole["data" if self.agent.ONLINE else "online"]
        return whole

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.agent.ONLINE:
            self._check_online()
        else:
            self._check_offline()
        if self.pbt.updates > INT32_MAX:
            raise ValueError("pbt.rounds times pbt.updates_per_round does not fit in 32 bits")
        self.agent.check_together({name: entry.extremes for name, entry in self.pbt.space.items()})
        if self.env is None and self.fitness.method == "episodes":
            raise ValueError("fitness.method=episodes needs an env. Name one, or set fitness.method=fqe")
        if self.fitness.method == "none" and self.pbt.exploit != "none":
            raise ValueError("fitness.method=none ranks nobody, so it needs pbt.exploit=none")
        return self

    def _check_online(self) -> None:
        name = self.agent.name
        if self.data != DataConfig():
            key = next(iter(self.data.model_dump(exclude_defaults=True)))
            raise ValueError(f"data.{key}: {name} gathers its own data. For a dataset, use an offline preset")
        self.require_compiled_env(name)
        steps = max(self.steps_per_round, self.online.random_steps)
        needed = self.population.size * self.online.num_envs * steps
        if self.online.buffer_size < needed:
            raise ValueError(
                f"online.buffer_size ({self.online.buffer_size:,}) cannot hold the {needed:,} steps "
                "that the population adds at once. Raise it"
            )

    def _check_offline(self) -> None:
        name, data = self.agent.name, self.data
        if self.online != OnlineConfig():
            raise ValueError(f"online: {name} learns from a dataset, so this section has no effect. Remove it")
        if data.path is None and (data.collect_episodes is None or self.env in (None, "auto")):
            raise ValueError(f"data.path is not set, and {name} learns from a dataset. Add data.path=FILE")
