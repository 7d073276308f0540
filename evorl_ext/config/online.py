"""A run whose agent gathers its own data: its checks, and its trainer."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from evorl_ext.agents import Agent
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.config.sections import DataConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.networks.normalize import Scaling
from evorl_ext.reporter import Reporter
from evorl_ext.workflows.online import OnlineTrainer
from evorl_ext.workflows.trainer import Task, Typed


class OnlineRunConfig(PBTRunConfig):
    UNUSED_SECTION: ClassVar[str] = "data"
    GRID_DEFAULTS: ClassVar[dict[str, dict[str, Any]]] = {
        "online": {"buffer": "private"}
    }  # or good settings would gather data for bad ones
    SHARED_STATE: ClassVar[tuple[str, str]] = ("the replay buffer", "online.buffer_size")

    @property
    def steps_per_round(self) -> int:
        """Of each training environment."""
        return math.ceil(self.pbt.updates_per_round / self.online.updates_per_step)

    def env_steps(self, turns: int) -> int:
        return self.online.num_envs * (self.population.size * self.online.random_steps + turns * self.steps_per_round)

    def notes(self) -> list[str]:
        size = self.population.size
        kept, gathered = self.online.buffer_size // size, self.env_steps(self.turns(self.rounds)) // size
        if size > 1 and self.online.buffer == "shared" and self.is_sweep:
            return [
                "The members learn from each other's steps, so their scores are not independent. "
                "Set online.buffer=private."
            ]
        if size > 1 and self.online.buffer == "private" and kept < gathered:
            return [f"Each member keeps the last {kept:,} of its {gathered:,} steps: its share of online.buffer_size."]
        return []

    def task(self, dataset: Dataset | None, env: Any, reporter: Reporter) -> tuple[Task, None, np.ndarray]:
        return Task(Scaling.of(env)), None, np.zeros(0)

    def trainer(self, agent: Agent, typed: Typed, env: Any) -> OnlineTrainer:
        online = dict(self.online)
        if private := online.pop("buffer") == "private":
            online["buffer_size"] //= self.population.size
        sizes = self.pbt.updates_per_round, self.agent.batch_size
        longest = int(max(self.possible()["n_step"])) if "n_step" in self.agent.DECLARED else 1
        return OnlineTrainer(agent, env, *sizes, private=private, max_n_step=longest, typed=typed, **online)

    @model_validator(mode="after")
    def _gathers_its_data(self) -> Self:
        name = self.agent.name
        if self.data != DataConfig():
            key = next(iter(self.data.model_dump(exclude_defaults=True)))
            raise ValueError(f"data.{key}: {name} gathers its own data. For a dataset, use an offline preset")
        self.require_compiled_env(name)
        if self.race.survivors is not None and self.online.buffer == "private":
            raise ValueError("online.buffer: in a race, the steps of a member that is cut serve the rest. Use shared")
        needed = self.population.size * self.online.num_envs * max(self.steps_per_round, self.online.random_steps)
        if self.online.buffer_size < needed:
            raise ValueError(
                f"online.buffer_size ({self.online.buffer_size:,}) cannot hold the {needed:,} steps "
                "that the population adds at once. Raise it"
            )
        return self
