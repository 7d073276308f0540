"""A run whose agent learns from a replay buffer: its checks, and its trainer."""

import math
from typing import Any, ClassVar, Self

from pydantic import model_validator

from evorl_ext.agents import Agent
from evorl_ext.config.gathering import GatheringRunConfig
from evorl_ext.config.sections import OnlineConfig
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError
from evorl_ext.workflows.hosted import HostedOnline
from evorl_ext.workflows.online import OnlineTrainer
from evorl_ext.workflows.trainer import Typed

_LARGE = 2 * 2**30  # bytes


class OnlineRunConfig(GatheringRunConfig):
    ONLINE_KEYS: ClassVar[tuple[str, ...]] = tuple(
        key for key in OnlineConfig.model_fields if key not in ("rollout_steps", "fine_tune")
    )
    # Otherwise good settings would gather data for bad ones.
    GRID_DEFAULTS: ClassVar[dict[str, dict[str, Any]]] = {"online": {"buffer": "private"}}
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

    def on_devices(self, devices: int, row_bytes: int, resuming: bool) -> Self:
        online, size = self.online, self.population.size
        if online.buffer_shards is None and online.buffer == "shared" and not resuming and not size % devices:
            online = online.model_copy(
                update={"buffer_shards": devices if online.buffer_size * row_bytes > _LARGE else None}
            )
        if (shards := online.buffer_shards or 1) > 1 and shards % devices:
            raise InputError(
                f"online.buffer_shards is {shards}, and needs a population.devices that divides it, not {devices}."
            )
        return self.model_copy(update={"online": online})

    def trainer(self, agent: Agent, typed: Typed, env: Any) -> OnlineTrainer:
        online = self.online.model_dump(include={*OnlineRunConfig.ONLINE_KEYS})
        if private := online.pop("buffer") == "private":
            online["buffer_size"] //= self.population.size
        online["shards"] = online.pop("buffer_shards") or 1
        online["buffer_size"] //= online["shards"]
        sizes = self.pbt.updates_per_round, self.agent.batch_size
        longest = int(max(self.possible()["n_step"])) if "n_step" in self.agent.DECLARED else 1
        kind = HostedOnline if isinstance(env, HostEnv) else OnlineTrainer
        return kind(agent, env, *sizes, private=private, max_n_step=longest, typed=typed, **online)

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.race.survivors is not None and self.online.buffer == "private":
            raise ValueError("online.buffer: in a race, the steps of a member that is cut serve the rest. Use shared")
        if (shards := self.online.buffer_shards or 1) > 1 and (
            self.online.buffer == "private" or self.population.size % shards
        ):
            raise ValueError("online.buffer_shards is for a shared buffer, and must divide population.size")
        needed = self.population.size * self.online.num_envs * max(self.steps_per_round, self.online.random_steps)
        if self.online.buffer_size < needed:
            raise ValueError(
                f"online.buffer_size ({self.online.buffer_size:,}) cannot hold the {needed:,} steps "
                "that the population adds at once. Raise it"
            )
        return self
